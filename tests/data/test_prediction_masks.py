"""Predictions keep their classes when they are reused as masks, or scored."""

import io
import tarfile
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from support.data_files import (
    assert_labels,
    build_dataset,
    make_gray_image,
    make_image,
    make_labels,
    save_image,
    write_text,
)

from segaware import UserError
from segaware.data import LabelSet
from segaware.evaluation import Predictor, score_predictions
from segaware.evaluation.predictions import (
    PredictionInputs,
    create_label_image,
    write_predictions,
    write_submission,
)

CLASS_LISTS = {
    "void\nroad\nsky\ntree": [1, 2, 3],
    "0 background\n255 road": [0, 255],
    "0 void\n7 road\n23 sky": [7, 23],
    "0 a\n1000 b\n2000 c": [0, 1000, 2000],
    "void #ffffff\nroad #ff0000\nsky #0000ff": [1, 2],
    "a\nb\nc": [0, 1, 2],
}


def build_masks(root, classes, masks):
    write_text(root / "classes.txt", classes)
    for name, mask in masks.items():
        save_image(make_image(), root / f"images/{name}.png")
        save_image(mask, root / f"masks/{name}.png")
    return build_dataset("folder", root, root / "db")


def create_predictor(label_set, labels):
    scores = np.eye(label_set.class_count, dtype=np.float32)[labels].transpose(2, 0, 1)
    return Predictor(SimpleNamespace(label_set=label_set, scores=lambda image: scores))


@pytest.mark.parametrize("classes", CLASS_LISTS)
def test_predictions_round_trip(tmp_path, classes):
    values = np.array(CLASS_LISTS[classes], np.uint16)
    labels = make_labels(range(len(values)))
    database = build_masks(tmp_path / "set", classes, {"a": values[labels]})
    predictor = create_predictor(database.label_set, labels)
    write_predictions(predictor, PredictionInputs.create_from_database(database), tmp_path / "out")
    assert score_predictions(tmp_path / "out", database).mean_iou == 1
    assert score_predictions(tmp_path / "set/masks", database).mean_iou == 1
    with Image.open(tmp_path / "out/a.png") as image:
        np.testing.assert_array_equal(image, values[labels])
        masks = {"edited": image.copy(), "scripted": np.array(image)}
    rebuilt = build_masks(tmp_path / "again", classes, masks)
    assert_labels(rebuilt, dict.fromkeys(masks, labels))


def test_prediction_of_a_model_without_mask_values_round_trips(tmp_path):
    labels = make_labels([0, 1])
    prediction = create_label_image(labels, LabelSet.from_names(["road", "sky"]))
    database = build_masks(tmp_path, "void\nroad\nsky", {"a": prediction})
    assert_labels(database, {"a": labels})
    assert score_predictions(tmp_path / "masks", database).mean_iou == 1


def test_score_uses_one_numbering_for_the_directory(tmp_path):
    labels = {"a": make_labels([1]), "b": make_labels([0, 1, 2])}
    masks = {name: make_gray_image(array + 1) for name, array in labels.items()}
    database = build_masks(tmp_path, "void\nroad\nsky\ntree", masks)
    assert score_predictions(tmp_path / "masks", database).mean_iou == 1
    for name, array in labels.items():
        save_image(make_gray_image(array), tmp_path / f"labels/{name}.png")
    assert score_predictions(tmp_path / "labels", database).mean_iou == 1
    save_image(make_gray_image(make_labels([1, 2])), tmp_path / "labels/b.png")
    with pytest.raises(UserError, match="could be the labels 0 to 2 or the masks' values 1, 2, 3"):
        score_predictions(tmp_path / "labels", database)


def test_voc_submission_contains_labels(tmp_path):
    labels = make_labels([0, 20])
    classes = "\n".join(["void", *(f"c{label}" for label in range(21))])
    database = build_masks(tmp_path, classes, {"a": make_gray_image(labels + 1)})
    predictor = create_predictor(database.label_set, labels)
    write_submission(
        predictor, PredictionInputs.create_from_database(database), tmp_path / "results.tgz"
    )
    with tarfile.open(tmp_path / "results.tgz") as archive:
        content = archive.extractfile(archive.next()).read()
    np.testing.assert_array_equal(Image.open(io.BytesIO(content)), labels)
