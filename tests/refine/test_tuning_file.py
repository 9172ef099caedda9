"""The keys of tuning.json, which must not change when the code is renamed."""

import json
from dataclasses import replace

from segaware.refine.classifier import Classifier
from segaware.refine.regional import Purity
from segaware.refine.tuning_file import CrossValidation, Tuning, read_tuning, write_tuning

DOCUMENT = {
    "format_version": 4,
    "refiner": "purity:scale=30,size=30,sigma=0.8,detail=0.25,trust=1",
    "embedding": None,
    "snapshot": "small_iter_2.caffemodel",
    "data": "/data/caf\udce9.lmdb",
    "images": ["0a", "1b"],
    "unrefined_mean_iou": 0.1,
    "mean_iou": 0.2,
    "unrefined_pixel_accuracy": 0.3,
    "pixel_accuracy": 0.4,
    "metric": "pixel_accuracy",
    "classifier": {"class_names": ["a"], "weights": [0.5] * 25},
    "cross_validation": {
        "fold_count": 2,
        "gain": 0.5,
        "lower_bound": -0.5,
        "unrefined_class_iou": [None],
        "class_iou": [0.6],
    },
    "snapshot_digest": "2c",
    "solver_digest": "3d",
    "offsets": [-1.5],
    "offset_validation": {
        "fold_count": 3,
        "gain": 0.7,
        "lower_bound": 0.6,
        "unrefined_class_iou": [0.1],
        "class_iou": [0.8],
    },
    "raw_mean_iou": 0.05,
    "raw_pixel_accuracy": 0.25,
    "searched": "purity",
    "selection_images": 1,
}
TUNING = Tuning(
    Purity(detail=0.25, classifier=Classifier(("a",), (0.5,) * 25)),
    embedding_snapshot=None,
    snapshot_name="small_iter_2.caffemodel",
    database_path="/data/caf\udce9.lmdb",
    image_digests=frozenset(["1b", "0a"]),
    unrefined_mean_iou=0.1,
    mean_iou=0.2,
    unrefined_pixel_accuracy=0.3,
    pixel_accuracy=0.4,
    metric="pixel_accuracy",
    cross_validation=CrossValidation(2, 0.5, -0.5, (None,), (0.6,)),
    snapshot_digest="2c",
    solver_digest="3d",
    score_offsets=(-1.5,),
    offset_validation=CrossValidation(3, 0.7, 0.6, (0.1,), (0.8,)),
    raw_mean_iou=0.05,
    raw_pixel_accuracy=0.25,
    searched_spec="purity",
    selection_image_count=1,
)


def test_write_tuning_uses_pinned_keys(tmp_path):
    write_tuning(tmp_path, TUNING)
    assert json.loads((tmp_path / "tuning.json").read_text()) == DOCUMENT


def test_read_tuning_uses_pinned_keys(tmp_path):
    (tmp_path / "tuning.json").write_text(json.dumps(DOCUMENT))
    assert read_tuning(tmp_path) == TUNING


def test_read_tuning_accepts_version_3_without_offsets(tmp_path):
    keys = list(DOCUMENT)
    document = {key: DOCUMENT[key] for key in keys[: keys.index("offsets")]}
    (tmp_path / "tuning.json").write_text(json.dumps(document | {"format_version": 3}))
    added = "score_offsets", "offset_validation", "raw_mean_iou", "raw_pixel_accuracy"
    expected = replace(TUNING, **dict.fromkeys(added), searched_spec=None, selection_image_count=0)
    assert read_tuning(tmp_path) == expected
