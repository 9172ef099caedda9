"""Selecting the classes that fit on a page, and the confusion matrix among them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from segaware.evaluation import Scores
from segaware.evaluation.metrics import compute_ratio

MAX_LISTED_CLASSES = 1000
MAX_MATRIX_CLASSES = 32
_MAX_MISCLASSIFICATIONS = 8


@dataclass(frozen=True)
class Misclassification:
    ground_truth: int
    prediction: int
    pixel_count: int
    fraction_of_class: float


@dataclass(frozen=True)
class ConfusionTable:
    """Has a row for each of `classes`. If `has_others`, a last column sums the other classes."""

    classes: list[int]
    has_others: bool
    pixel_counts: list[list[int]]
    fractions: list[list[float]]  # Of the pixels of the row's class.
    misclassifications: list[Misclassification]  # The largest, among all classes.


def select_largest_classes(scores: list[Scores], limit: int) -> list[int]:
    """Rank by ground-truth and then predicted pixel count, and return the top in label order."""
    true_counts = scores[0].confusion.sum(axis=1)
    predicted_counts = np.sum([each.confusion.sum(axis=0) for each in scores], axis=0)
    return sorted(np.lexsort((-predicted_counts, -true_counts))[:limit].tolist())


def create_confusion_table(scores: Scores, classes: list[int]) -> ConfusionTable:
    true_counts = scores.confusion.sum(axis=1)
    counts = scores.confusion[np.ix_(classes, classes)]
    has_others = len(classes) < len(true_counts)
    if has_others:
        counts = np.column_stack([counts, true_counts[classes] - counts.sum(axis=1)])
    fractions = np.nan_to_num(compute_ratio(counts, true_counts[classes, None]))
    largest = _list_largest_misclassifications(scores.confusion, true_counts)
    return ConfusionTable(classes, has_others, counts.tolist(), fractions.tolist(), largest)


def _list_largest_misclassifications(
    confusion: NDArray[np.int64], true_counts: NDArray[np.int64]
) -> list[Misclassification]:
    rows, columns = np.nonzero(confusion)
    cells = np.column_stack([rows, columns, confusion[rows, columns]])[rows != columns]
    largest = cells[np.argsort(-cells[:, 2], kind="stable")[:_MAX_MISCLASSIFICATIONS]]
    return [
        Misclassification(row, column, count, count / true_counts[row])
        for row, column, count in largest.tolist()
    ]
