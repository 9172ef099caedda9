"""Scoring a snapshot during training."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from segaware.checkpoints.logs import LogEntry
from segaware.checkpoints.training_images import find_trained_indices
from segaware.data import Database
from segaware.data.label_set import Labels
from segaware.evaluation import Predictor, evaluate
from segaware.nets.model import FeatureMaps, Model
from segaware.nets.tiling import split_into_tiles
from segaware.training.log import COUNT_KEYS, IMAGE_COUNT, TRAINED_IMAGE_COUNT
from segaware.utils.error_reporting import format_truncated_list
from segaware.utils.tables import sanitize_text

_PAIR_OFFSET = 5
_OVERALL_KEYS = "mean_iou", "pixel_accuracy", "class_accuracy", "mean_dice"
# In the log, each of these maps class names to scores.
_CLASS_KEYS = "class_iou", "class_dice", "class_precision", "class_recall"


def validate_snapshot(snapshot: Path, database_path: Path) -> LogEntry:
    """Score the deploy net, whose BatchNorm layers use their stored statistics."""
    model = Model.load(snapshot)
    with Database(database_path) as database:
        scores = (_score_classes if model.has_classes else _compute_pair_distances)(model, database)
        trained_indices = find_trained_indices(model.directory, database)
        trained_count = None if trained_indices is None else len(trained_indices)
        return {**scores, IMAGE_COUNT: len(database), TRAINED_IMAGE_COUNT: trained_count}


def format_validation(result: LogEntry) -> str:
    """Return the overall scores, then a line for the worst class and any never predicted."""
    text = _format_values({key: value for key, value in result.items() if key not in COUNT_KEYS})
    if (trained_count := result[TRAINED_IMAGE_COUNT]) is None:
        text += "; the run's training images are unknown"
    else:
        text += f"; {trained_count:,} of {result[IMAGE_COUNT]:,} images were trained on"
    recalls = result.get("class_recall", {})
    if present := [name for name, recall in recalls.items() if recall is not None]:
        worst = min(present, key=result["class_iou"].get)
        values = {key.removeprefix("class_"): result[key][worst] for key in _CLASS_KEYS}
        text += f"\n  Lowest class: {sanitize_text(worst)}, with {_format_values(values)}"
    if missed := [name for name in present if result["class_precision"][name] is None]:
        text += f"\n  Present but never predicted: {sanitize_text(format_truncated_list(missed))}"
    return text


def _format_values(values: LogEntry) -> str:
    return ", ".join(
        f"{key} {value:.4f}" for key, value in values.items() if isinstance(value, int | float)
    )


def _score_classes(model: Model, database: Database) -> LogEntry:
    scores = evaluate(Predictor(model), database)  # Without the run's tuning.
    entry = {key: getattr(scores, key) for key in _OVERALL_KEYS}
    for key in _CLASS_KEYS:
        pairs = zip(scores.class_names, getattr(scores, key).tolist(), strict=True)
        entry[key] = {name: None if math.isnan(value) else value for name, value in pairs}
    return entry


def _compute_pair_distances(model: Model, database: Database) -> dict[str, float | None]:
    """Return the embedding's mean L1 distance over pixel pairs with equal and unequal labels."""
    requirements = model.tiling_requirements
    if requirements:  # A pair's second pixel may be outside the tile, and the embedding is copied.
        floats_per_pixel = requirements.floats_per_pixel + model.net.blobs["embedding"].channels
        requirements = replace(
            requirements,
            receptive_radius=requirements.receptive_radius + _PAIR_OFFSET,
            floats_per_pixel=floats_per_pixel,
        )
    sums = np.zeros((2, 2))
    for sample in database:
        assert sample.labels is not None
        height, width = sample.labels.shape
        for tile in split_into_tiles(height, width, requirements):
            embedding = model.embedding(sample.image[tile.input_region])
            labels = sample.labels[tile.input_region]
            void_label, (rows, columns) = database.label_set.void_label, tile.valid_region
            sums += _sum_vertical_pairs(embedding, labels, void_label, rows, columns)
            sums += _sum_vertical_pairs(embedding.mT, labels.T, void_label, columns, rows)
            del embedding  # It would otherwise stay allocated during the next tile's pass.
    same, different = (float(total / count) if count else None for total, count in sums.T)
    return {"same_distance": same, "different_distance": different}


def _sum_vertical_pairs(
    embedding: FeatureMaps, labels: Labels, void_label: int, rows: slice, columns: slice
) -> NDArray[np.float64]:
    """Return [total distance, count] x [same label, different labels].

    A pair is counted if its upper pixel is in `rows` and `columns`.
    """
    stop = max(rows.start, min(rows.stop, len(labels) - _PAIR_OFFSET))
    upper = slice(rows.start, stop), columns
    lower = slice(rows.start + _PAIR_OFFSET, stop + _PAIR_OFFSET), columns
    distances = np.zeros_like(labels[upper], np.float32)
    for channel in embedding:
        distances += np.abs(channel[upper] - channel[lower])
    is_valid = (labels[upper] != void_label) & (labels[lower] != void_label)
    is_different = (labels[upper] != labels[lower])[is_valid]
    totals = np.bincount(is_different, distances[is_valid], minlength=2)
    return np.array([totals, np.bincount(is_different, minlength=2)], np.float64)
