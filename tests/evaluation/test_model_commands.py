"""`segaware eval`, `predict` and `compare`, with a real net."""

import json
import tarfile

import numpy as np
import pytest
from PIL import Image
from support.cli import run_cli, run_cli_expecting_error
from support.data_files import (
    build_dataset,
    make_gray_image,
    make_image,
    make_labels,
    make_orientation_exif,
    save_image,
    write_text,
)

from segaware.data import LabelSet, Sample, write_database
from segaware.data.sources.voc_classes import VOC
from segaware.evaluation.predictions import create_label_image

SIZES = {"a": (20, 31), "b c": (33, 17), "sub/é": (9, 9)}


@pytest.fixture(scope="module", name="root")
def create_root(tmp_path_factory):
    """A directory with images and masks with VOC's classes, their database, and a run."""
    root = tmp_path_factory.mktemp("model")
    write_text(root / "classes.txt", "\n".join(VOC.class_names))
    for name, size in SIZES.items():
        labels = make_labels([0, 7, 15, 255], *size)
        image = np.uint8(labels[..., None] * [12, 5, 30]) // 2 + make_image(*size) // 2
        save_image(np.rot90(image), root / f"images/{name}.jpg", exif=make_orientation_exif(6))
        save_image(make_gray_image(labels), root / f"masks/{name}.png")
    save_image(make_image(*SIZES["a"])[..., 0], root / "images/a.jpg")
    build_dataset("folder", root, root / "db")
    options = "--iterations", 60, "--batch", 2, "--crop", 17
    run_cli("train", "small", "--data", root / "db", "--out", root / "run", *options)
    return root


@pytest.mark.parametrize("averaging", [[], ["--scales", "0.75,1,1.5", "--mirror"]])
def test_eval_equals_predict_then_score(root, tmp_path, averaging):
    data, model = ("--data", root / "db"), (root / "run", *averaging)
    run_cli("eval", *model, *data, "--json", tmp_path / "eval.json")
    expected = json.loads((tmp_path / "eval.json").read_text())
    assert expected.pop("snapshot") == str(root / "run/small_iter_60.caffemodel")
    assert expected.pop("trained_images") == len(SIZES)
    assert np.count_nonzero(np.sum(expected["confusion"], axis=0)) > 1
    for name, inputs in {"files": [root / "images"], "records": data}.items():
        run_cli("predict", model[0], *inputs, *model[1:], "--out", tmp_path / name)
        run_cli("score", tmp_path / name, *data, "--json", tmp_path / "score.json")
        assert json.loads((tmp_path / "score.json").read_text()) == expected


@pytest.mark.parametrize(
    "name", ["run/small_iter_60.caffemodel", "db/data.mdb", "run/model.json", "run/run.json"]
)
@pytest.mark.parametrize("command", ["eval", "score", "compare"])
def test_json_does_not_overwrite_other_file_types(root, command, name):
    before, models = (root / name).read_bytes(), [root / "run"] * (1 + (command == "compare"))
    message = run_cli_expecting_error(
        command, *models, "--data", root / "db", "--json", root / name
    )
    assert f"{name}: exists" in message and (root / name).read_bytes() == before


def test_report_overwrites_only_reports(root, tmp_path):
    command = "eval", root / "run", "--data", root / "db", "--report", tmp_path / "index.html"
    for _ in range(2):
        run_cli(*command)
    write_text(tmp_path / "index.html", "<!doctype html><p>Home")
    assert "index.html: exists" in run_cli_expecting_error(*command)
    assert (tmp_path / "index.html").read_text() == "<!doctype html><p>Home"


def test_predict_accepts_options_before_images(root, tmp_path):
    run_cli("predict", root / "run", "--out", tmp_path, root / "images/b c.jpg")
    image = Image.open(tmp_path / "b c.png")
    assert (image.mode, image.size) == ("P", (17, 33))
    assert image.getpalette()[45:48] == [192, 128, 128]


def test_label_image_is_16_bit_gray_above_256_classes():
    label_set = LabelSet.from_names([str(label) for label in range(300)])
    assert np.array(create_label_image(np.array([[299]], np.uint16), label_set)).tolist() == [[299]]


def test_predict_overwrites_only_its_own_files(root, tmp_path):
    for _ in range(2):
        run_cli("predict", root / "run", root / "images/a.jpg", "--out", tmp_path)
    before = (root / "masks/a.png").read_bytes()
    message = run_cli_expecting_error(
        "predict", root / "run", root / "images", "--out", root / "masks"
    )
    assert "a.png: exists, and segaware did not write it" in message
    assert (root / "masks/a.png").read_bytes() == before


def test_predict_excludes_output_directory_from_inputs(root, tmp_path):
    save_image(make_image(), tmp_path / "a.jpg")
    for _ in range(2):
        run_cli("predict", root / "run", tmp_path, "--out", tmp_path / "out")
    assert list((tmp_path / "out").iterdir()) == [tmp_path / "out/a.png"]


def test_predict_rejects_duplicate_ids(root, tmp_path):
    images = root / "images/a.jpg", save_image(make_image(), tmp_path / "a.bmp")
    message = run_cli_expecting_error("predict", root / "run", *images, "--out", tmp_path / "out")
    assert "would all be written to a.png" in message


def test_predict_continues_after_unreadable_image(root, tmp_path):
    images = write_text(tmp_path / "bad.jpg", "?"), root / "images/a.jpg"
    message = run_cli_expecting_error("predict", root / "run", *images, "--out", tmp_path / "out")
    assert "bad.jpg: is not an image" in message
    assert (tmp_path / "out/a.png").exists()


def test_predict_writes_voc_submission(root, tmp_path):
    command = "predict", root / "run", root / "images/a.jpg"
    run_cli(*command, "--out", tmp_path)
    run_cli(*command, "--voc-submission", tmp_path / "results.tgz")
    with tarfile.open(tmp_path / "results.tgz", "r:gz") as archive:
        assert archive.getnames() == ["results/VOC2012/Segmentation/comp6_test_cls/a.png"]
        assert (
            archive.extractfile(archive.getmembers()[0]).read() == (tmp_path / "a.png").read_bytes()
        )
    assert "exists" in run_cli_expecting_error(
        *command, "--voc-submission", tmp_path / "results.tgz"
    )


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["a", "b"], "has 2 classes, but the model has 21"),
        (VOC.class_names[::-1], "is class 20 here"),
    ],
)
def test_eval_rejects_mismatched_classes(root, tmp_path, names, cause):
    write_database(
        tmp_path / "db", LabelSet.from_names(names), [Sample("a", make_image(), make_labels([0]))]
    )
    assert cause in run_cli_expecting_error("eval", root / "run", "--data", tmp_path / "db")


def test_compare_accepts_runs_snapshots_and_predictions(root, tmp_path):
    run_cli("predict", root / "run", "--data", root / "db", "--out", tmp_path / "p")
    for model in (root / "run", next((root / "run").glob("*_iter_60.caffemodel"))):
        run_cli(
            "compare", model, tmp_path / "p", "--data", root / "db", "--json", tmp_path / "c.json"
        )
        mean_iou = json.loads((tmp_path / "c.json").read_text())["mean_iou"]
        assert mean_iou["a"] > 0 == mean_iou["difference"]
