"""`train --val`: the count of trained images, and an embedding's distances on large images."""

import tracemalloc

import numpy as np
import pytest
from support.cli import run_cli
from support.training import build_train_command, run_training

from segaware.checkpoints.logs import read_log
from segaware.data import Database, Sample, write_database
from segaware.demo.shapes import LABEL_SET, make_samples
from segaware.nets import tiling
from segaware.nets.model import Model
from segaware.training.curves import plot_curves
from segaware.training.validation import format_validation, validate_snapshot


def test_validation_counts_trained_images(shapes_database, tmp_path):
    with Database(shapes_database) as database:
        samples = [database[2], *make_samples(2, 40, seed=9)]
    write_database(tmp_path / "val", LABEL_SET, samples)
    stdout = run_cli(
        *build_train_command(shapes_database, tmp_path / "run", "--val", tmp_path / "val")
    )
    assert "; 1 of 3 images were trained on" in stdout
    (entry,) = read_log(tmp_path / "run" / "validation.jsonl")
    assert (entry["trained_images"], entry["images"]) == (1, 3)


def test_embedding_is_validated_in_tiles_with_whole_image_result(
    shapes_database, tmp_path, monkeypatch
):
    model = Model.load(
        run_training(shapes_database, tmp_path / "run", "--iterations", 0, model="embedding")
    )
    generator = np.random.default_rng(0)
    image = generator.integers(0, 256, (270, 350, 3), np.uint8)
    labels = generator.choice(np.array([0, 1, 255], np.uint16), image.shape[:2])
    write_database(tmp_path / "val", LABEL_SET, [Sample("large", image, labels)])
    untiled_embedding, same, different = model.embedding(image), [], []
    for embedding, rows in ((untiled_embedding, labels), (untiled_embedding.mT, labels.T)):
        distances = np.abs(embedding[:, 5:] - embedding[:, :-5]).sum(0)
        is_valid = (rows[5:] != 255) & (rows[:-5] != 255)
        same.extend(distances[is_valid & (rows[5:] == rows[:-5])].tolist())
        different.extend(distances[is_valid & (rows[5:] != rows[:-5])].tolist())

    monkeypatch.setattr(tiling, "MEMORY_BUDGET_BYTES", 1)
    tracemalloc.start()
    try:
        actual = validate_snapshot(model.snapshot, tmp_path / "val")
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert actual["same_distance"] == pytest.approx(np.mean(same), rel=1e-5)
    assert actual["different_distance"] == pytest.approx(np.mean(different), rel=1e-5)
    assert peak_bytes < untiled_embedding.nbytes / 2


def test_format_validation_names_lowest_and_never_predicted_classes():
    entry = {"mean_iou": 0.45, "images": 2, "trained_images": 0}
    for key, values in (
        ("class_iou", [0.9, None, 0.0]),
        ("class_dice", [0.95, None, 0.0]),
        ("class_precision", [0.9, None, None]),
        ("class_recall", [1.0, None, 0.0]),
    ):
        entry[key] = dict(zip(["road", "absent", "pedestrian"], values, strict=True))
    assert format_validation(entry).splitlines() == [
        "mean_iou 0.4500; 0 of 2 images were trained on",
        "  Lowest class: pedestrian, with iou 0.0000, dice 0.0000, recall 0.0000",
        "  Present but never predicted: pedestrian",
    ]


def test_plot_curves_accepts_earlier_entries_without_class_scores():
    earlier = {"iteration": 1, "mean_iou": 0.1}
    later = {
        "iteration": 2,
        "mean_iou": 0.2,
        "mean_dice": 0.3,
        "class_iou": {"$^$": 0.2, "b": None},
    }
    assert plot_curves([{"iteration": 1, "loss": 1.0}], [earlier, later]).startswith(b"\x89PNG")
