"""The difference between two models' scores, with confidence intervals by a paired bootstrap."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from segaware.checkpoints.model_directory import MODEL_METADATA_FILE
from segaware.evaluation.counts import (
    BOUNDARY,
    REGION_COUNT,
    TRIMAP_WIDTHS,
    WHOLE_IMAGE,
    ImageCounts,
)
from segaware.evaluation.metrics import Floats, compute_nan_mean, compute_ratio, convert_iou_to_dice
from segaware.utils.errors import UserError
from segaware.utils.paths import glob_directory, is_regular_file

CONFIDENCE = 0.95
_RESAMPLE_BATCH_SIZE = 100
# The columns of `_compute_statistics`: these, a column for each class of these, then the trimap.
_OVERALL_KEYS = "mean_iou", "pixel_accuracy", "class_accuracy", "boundary_iou"
_CLASS_KEYS = "class_iou", "class_dice", "class_precision", "class_recall"
_COUNTS_PER_CLASS = 1 + 2 * REGION_COUNT  # True pixels, intersections and unions.


@dataclass(frozen=True)
class Difference:
    """One score of A and of B, B's minus A's, and the confidence interval of that difference."""

    a: float
    b: float
    difference: float
    low: float
    high: float

    def to_dict(self) -> dict[str, float]:
        return {
            "a": self.a,
            "b": self.b,
            "difference": self.difference,
            "low": self.low,
            "high": self.high,
        }


class _Serializable(Protocol):
    def to_dict(self) -> dict[str, float]: ...


@dataclass(frozen=True)
class MetricSet[Value: _Serializable]:
    """One value for each score that is resampled. The names are those of `Scores`."""

    mean_iou: Value
    pixel_accuracy: Value
    class_accuracy: Value
    boundary_iou: Value
    class_iou: tuple[Value, ...]
    class_dice: tuple[Value, ...]
    class_precision: tuple[Value, ...]
    class_recall: tuple[Value, ...]
    trimap: dict[int, Value]

    def to_dict(self) -> dict[str, Any]:
        return {
            **{key: getattr(self, key).to_dict() for key in _OVERALL_KEYS},
            **{key: [value.to_dict() for value in getattr(self, key)] for key in _CLASS_KEYS},
            "trimap": {width: value.to_dict() for width, value in self.trimap.items()},
        }


@dataclass(frozen=True)
class Comparison(MetricSet[Difference]):
    image_count: int
    resample_count: int
    confidence: float
    class_names: tuple[str, ...]
    # Whether the intervals cover the seeds of both A and B, as well as the choice of images.
    covers_training_variance: bool = field(default=False, kw_only=True)

    def to_dict(self) -> dict[str, Any]:
        return {
            "images": self.image_count,
            "resamples": self.resample_count,
            "confidence": self.confidence,
            "covers_training_variance": self.covers_training_variance,
            "class_names": list(self.class_names),
            **MetricSet.to_dict(self),
        }


@dataclass(frozen=True, eq=False)
class Bootstrap:
    """The scores of one or more runs, and the runs' mean on each resample of the images."""

    scores: Floats  # Run x score.
    resampled_means: Floats  # Resample x score.
    image_classes: Any  # Sparse, image x class: nonzero if it is present or any run predicts it.

    @property
    def image_count(self) -> int:
        return int(self.image_classes.shape[0])


def is_model_path(path: Path) -> bool:
    """Return True for a run or a snapshot, and False for a directory of predictions."""
    patterns = "*.caffemodel", MODEL_METADATA_FILE
    return is_regular_file(path) or any(glob_directory(path, pattern) for pattern in patterns)


def compare_counts(
    class_names: tuple[str, ...],
    a: Sequence[ImageCounts],
    b: Sequence[ImageCounts],
    resample_count: int = 2000,
    seed: int = 0,
) -> Comparison:
    """Each resample draws images with replacement, and scores both models on the same draw."""
    runs = [resample_scores([counts], len(class_names), resample_count, seed) for counts in (a, b)]
    gains = runs[1].resampled_means - runs[0].resampled_means
    return create_comparison(
        class_names, runs[0], runs[1], compute_percentile_interval(gains, runs)
    )


def resample_scores(
    runs: Sequence[Sequence[ImageCounts]],
    class_count: int,
    resample_count: int = 2000,
    seed: int = 0,
) -> Bootstrap:
    """The draws depend only on `seed` and the image count, so separate calls are paired."""
    if (image_count := len(runs[0])) < 2:
        raise UserError(f"a confidence interval needs at least 2 images, got {image_count}")
    matrices = [_build_count_matrix(counts, class_count) for counts in runs]
    scores = np.concatenate([_compute_statistics(np.ones((1, image_count)), m) for m in matrices])
    random, probabilities = np.random.default_rng(seed), np.full(image_count, 1 / image_count)
    means = np.zeros((resample_count, scores.shape[1]))
    for start in range(0, resample_count, _RESAMPLE_BATCH_SIZE):
        batch = means[start : start + _RESAMPLE_BATCH_SIZE]
        draws = random.multinomial(image_count, probabilities, len(batch)).astype(np.float64)
        for matrix in matrices:
            batch += _compute_statistics(draws, matrix) / len(matrices)
    start = (1 + REGION_COUNT + WHOLE_IMAGE) * class_count
    unions = sum(matrix[:, start : start + class_count] for matrix in matrices)
    return Bootstrap(scores, means, unions)


def compute_percentile_interval(resampled: Floats, sources: Sequence[Bootstrap]) -> Floats:
    """Return the rows low and high, for values that were computed from `sources`."""
    tail = (1 - CONFIDENCE) / 2
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "All-NaN")  # A class that never occurs has no interval.
        interval: Floats = np.nanquantile(resampled, [tail, 1 - tail], axis=0)
    # A class that occurs in one image has the same scores in every draw, so its intervals would
    # have a misleading width of 0.
    image_classes: Any = sum(source.image_classes for source in sources)
    is_single = np.tile((image_classes > 0).sum(axis=0) == 1, len(_CLASS_KEYS))
    interval[:, len(_OVERALL_KEYS) + np.flatnonzero(is_single)] = np.nan
    return interval


def create_comparison(
    class_names: tuple[str, ...], a: Bootstrap, b: Bootstrap, interval: Floats
) -> Comparison:
    mean_a, mean_b = a.scores.mean(axis=0), b.scores.mean(axis=0)
    rows = np.stack([mean_a, mean_b, mean_b - mean_a, *interval], axis=1).tolist()
    return Comparison(
        **split_metrics([Difference(*row) for row in rows]),
        image_count=a.image_count,
        resample_count=len(a.resampled_means),
        confidence=CONFIDENCE,
        class_names=class_names,
    )


def split_metrics(values: Sequence[object]) -> dict[str, Any]:
    """Return the fields of a `MetricSet`, from one value for each score column."""
    start, stop = len(_OVERALL_KEYS), len(values) - len(TRIMAP_WIDTHS)
    by_class = batched(values[start:stop], (stop - start) // len(_CLASS_KEYS), strict=True)
    return {
        **dict(zip(_OVERALL_KEYS, values[:start], strict=True)),
        **dict(zip(_CLASS_KEYS, by_class, strict=True)),
        "trimap": dict(zip(TRIMAP_WIDTHS, values[stop:], strict=True)),
    }


def _build_count_matrix(images: Sequence[ImageCounts], class_count: int) -> Any:
    """Return a sparse row for each image: its classes' true pixels, intersections and unions."""
    from scipy import sparse  # Training imports this module, and must not need SciPy.

    values = [
        np.concatenate([image.confusion.sum(axis=1), image.overlaps.ravel()]) for image in images
    ]
    offsets = np.arange(_COUNTS_PER_CLASS)[:, None] * class_count
    columns = [(offsets + image.classes).ravel() for image in images]
    row_starts = np.cumsum([0, *map(len, values)])
    data = np.concatenate(values).astype(np.float64), np.concatenate(columns), row_starts
    return sparse.csr_array(data, shape=(len(images), _COUNTS_PER_CLASS * class_count))


def _compute_statistics(draws: Floats, count_matrix: Any) -> Floats:
    """Return every score, in `MetricSet`'s order, for each row of image multiplicities."""
    totals = (draws @ count_matrix).reshape(len(draws), _COUNTS_PER_CLASS, -1)
    true, (intersections, unions) = totals[:, 0], np.split(totals[:, 1:], 2, axis=1)
    iou, correct = compute_ratio(intersections, unions), intersections[:, WHOLE_IMAGE]
    mean_iou, recall = compute_nan_mean(iou), compute_ratio(correct, true)
    return np.column_stack(
        [
            mean_iou[:, WHOLE_IMAGE],
            compute_ratio(correct.sum(axis=1), true.sum(axis=1)),
            compute_nan_mean(recall),
            mean_iou[:, BOUNDARY],
            iou[:, WHOLE_IMAGE],
            convert_iou_to_dice(iou[:, WHOLE_IMAGE]),
            compute_ratio(correct, unions[:, WHOLE_IMAGE] - true + correct),
            recall,
            mean_iou[:, TRIMAP_WIDTHS],
        ]
    )
