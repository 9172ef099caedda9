"""Estimating what a search over refiners gains on images that did not influence its choice."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from segaware.data.label_set import Labels, LabelSet
from segaware.evaluation.metrics import Floats, compute_nan_mean, compute_ratio, compute_t_quantile
from segaware.refine.tuning_file import CrossValidation, Metric

MAX_FOLDS = 20
CONFIDENCE = 0.95

# The last two axes are (true pixels, intersection, union) x class.
ClassCounts = NDArray[np.int64]
_TRUE, _INTERSECTION, _UNION = range(3)


def count_classes(ground_truth: Labels, prediction: Labels, label_set: LabelSet) -> ClassCounts:
    is_scored = ground_truth != label_set.void_label
    expected, actual = ground_truth[is_scored], prediction[is_scored]
    true, predicted, correct = (
        np.bincount(labels, minlength=label_set.class_count)
        for labels in (expected, actual, expected[expected == actual])
    )
    return np.stack([true, correct, true + predicted - correct])


def compute_class_iou(counts: ClassCounts) -> Floats:
    return compute_ratio(counts[..., _INTERSECTION, :], counts[..., _UNION, :])


def compute_metric(counts: ClassCounts, metric: Metric) -> Floats:
    """The mean IoU is over the classes that occur in the ground truth.

    Otherwise, erasing a few false pixels of an absent class would remove a 0 from the mean. That
    is a large gain on a few images, and none on a set in which the class occurs.
    """
    true = counts[..., _TRUE, :]
    if metric == "pixel_accuracy":
        return compute_ratio(counts[..., _INTERSECTION, :].sum(axis=-1), true.sum(axis=-1))
    return compute_nan_mean(np.where(true > 0, compute_class_iou(counts), np.nan))


def cross_validate(
    unrefined: ClassCounts, trials: Sequence[ClassCounts], metric: Metric
) -> CrossValidation | None:
    """Score each fold with the trial that is best on the others. The counts' first axis is folds.

    The lower bound is a one-sided t interval, with the jackknife's standard error over folds.
    """
    fold_count = len(unrefined)
    if fold_count < 2:
        return None
    best_trials = np.argmax([_score_other_folds(trial, metric) for trial in trials], axis=0)
    refined = np.stack([trials[trial][fold] for fold, trial in enumerate(best_trials)])
    before, after = unrefined.sum(axis=0), refined.sum(axis=0)
    gain = float(compute_metric(after, metric) - compute_metric(before, metric))
    jackknife = _score_other_folds(refined, metric) - _score_other_folds(unrefined, metric)
    standard_error = math.sqrt((fold_count - 1) * jackknife.var())
    lower_bound = gain - float(compute_t_quantile(fold_count - 1, CONFIDENCE)) * standard_error
    return CrossValidation(fold_count, gain, lower_bound, _list_iou(before), _list_iou(after))


def _score_other_folds(counts: ClassCounts, metric: Metric) -> Floats:
    return compute_metric(counts.sum(axis=0) - counts, metric)


def _list_iou(counts: ClassCounts) -> tuple[float | None, ...]:
    pairs = zip(compute_class_iou(counts), counts[_TRUE], strict=True)
    return tuple(float(iou) if true_pixels else None for iou, true_pixels in pairs)
