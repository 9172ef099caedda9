"""Metrics over a whole data set."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from segaware.evaluation.counts import (
    BOUNDARY,
    REGION_COUNT,
    TRIMAP_WIDTHS,
    WHOLE_IMAGE,
    ImageCounts,
)

Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False, repr=False)
class Scores:
    """Fractions of 1. A score with a denominator of 0 is NaN, and is excluded from means."""

    class_names: tuple[str, ...]
    image_count: int
    confusion: NDArray[np.int64]  # Ground truth x prediction.
    overlaps: NDArray[np.int64]  # (Intersection, union) x region x class.

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} of {self.image_count} images: mean_iou={self.mean_iou:.4f}, "
            f"pixel_accuracy={self.pixel_accuracy:.4f}>"
        )

    @classmethod
    def create_from_counts(
        cls, class_names: tuple[str, ...], images: Iterable[ImageCounts]
    ) -> Scores:
        class_count, image_count = len(class_names), 0
        confusion = np.zeros((class_count, class_count), np.int64)
        overlaps = np.zeros((2, REGION_COUNT, class_count), np.int64)
        for image in images:
            confusion[np.ix_(image.classes, image.classes)] += image.confusion
            overlaps[..., image.classes] += image.overlaps
            image_count += 1
        return cls(class_names, image_count, confusion, overlaps)

    @property
    def class_iou(self) -> Floats:
        return compute_ratio(*self.overlaps[:, WHOLE_IMAGE])

    @property
    def mean_iou(self) -> float:
        return float(compute_nan_mean(self.class_iou))

    @property
    def pixel_accuracy(self) -> float:
        return float(compute_ratio(self.confusion.trace(), self.confusion.sum()))

    @property
    def class_recall(self) -> Floats:
        return compute_ratio(self.confusion.diagonal(), self.confusion.sum(axis=1))

    @property
    def class_precision(self) -> Floats:
        return compute_ratio(self.confusion.diagonal(), self.confusion.sum(axis=0))

    @property
    def class_dice(self) -> Floats:
        """The Dice coefficient of each class, which is also its F1 score."""
        return convert_iou_to_dice(self.class_iou)

    @property
    def mean_dice(self) -> float:
        return float(compute_nan_mean(self.class_dice))

    @property
    def never_predicted(self) -> tuple[str, ...]:
        """The names of the classes that are in the ground truth, but in no prediction."""
        is_missed = self.confusion.any(axis=1) & ~self.confusion.any(axis=0)
        return tuple(self.class_names[label] for label in np.flatnonzero(is_missed))

    @property
    def class_accuracy(self) -> float:
        return float(compute_nan_mean(self.class_recall))

    @property
    def trimap(self) -> dict[int, float]:
        means = compute_nan_mean(compute_ratio(*self.overlaps))
        return {width: float(means[width]) for width in TRIMAP_WIDTHS}

    @property
    def class_boundary_iou(self) -> Floats:
        return compute_ratio(*self.overlaps[:, BOUNDARY])

    @property
    def boundary_iou(self) -> float:
        return float(compute_nan_mean(self.class_boundary_iou))

    def to_dict(self) -> dict[str, Any]:
        return {
            "images": self.image_count,
            "mean_iou": self.mean_iou,
            "pixel_accuracy": self.pixel_accuracy,
            "class_accuracy": self.class_accuracy,
            "boundary_iou": self.boundary_iou,
            "mean_dice": self.mean_dice,
            "class_names": list(self.class_names),
            "class_iou": self.class_iou.tolist(),
            "class_dice": self.class_dice.tolist(),
            "class_precision": self.class_precision.tolist(),
            "class_recall": self.class_recall.tolist(),
            "never_predicted": list(self.never_predicted),
            "class_boundary_iou": self.class_boundary_iou.tolist(),
            "trimap": self.trimap,
            "confusion": self.confusion.tolist(),
        }


def compute_ratio(
    numerator: NDArray[Any] | np.integer, denominator: NDArray[Any] | np.integer
) -> Floats:
    with np.errstate(invalid="ignore"):
        return np.asarray(np.true_divide(numerator, denominator), np.float64)


def convert_iou_to_dice(iou: Floats) -> Floats:
    return 2 * iou / (1 + iou)


def compute_t_quantile(degrees_of_freedom: Floats | int, probability: float) -> Floats:
    from scipy.special import stdtrit  # Training imports this module, and must not need SciPy.

    return np.asarray(stdtrit(degrees_of_freedom, probability), np.float64)


def compute_nan_mean(values: Floats) -> Floats:
    """Return the mean of the non-NaN values along the last axis, or NaN if there are none."""
    return compute_ratio(np.nansum(values, axis=-1), np.sum(~np.isnan(values), axis=-1))
