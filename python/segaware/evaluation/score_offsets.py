"""Fitting a constant offset to each class's score. With two classes, this fits the threshold."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from segaware.data.label_set import Labels, LabelSet
from segaware.evaluation.cross_validation import compute_metric
from segaware.evaluation.metrics import Floats
from segaware.ops import Array
from segaware.refine.search import MIN_GAIN
from segaware.refine.sharpener import ScoreOffsets
from segaware.refine.tuning_file import Metric

# It divides `MAX_FOLDS`, so that all images of one of the search's folds have the same offsets.
OFFSET_FOLDS = 5
# The time is proportional to the number of sampled scores, which is pixels times classes.
_SAMPLED_SCORES, _MAX_SAMPLED_SCORES = 1_500_000, 10_000_000
_MIN_SAMPLED_PIXELS = 30_000
_MAX_ROUNDS = 4
_STEP_SIZES = np.geomspace(0.005, 50, 100)
# The candidate changes of one offset, in ascending order. Later rounds refine a large step.
_STEPS = np.concatenate([-_STEP_SIZES[::-1], [0], _STEP_SIZES])


@dataclass(frozen=True)
class PixelSample:
    scores: NDArray[np.float32]  # Class x pixel.
    labels: NDArray[np.intp]
    weights: Floats  # The number of the image's pixels that each one represents.


def fit_score_offsets(
    images: Iterable[tuple[Array, Labels]], image_count: int, label_set: LabelSet, metric: Metric
) -> tuple[ScoreOffsets, list[ScoreOffsets]]:
    """Return the offsets that maximize `metric` on all `images`, and n more for cross-validation.

    Offsets k are fitted without images k, k + n, k + 2n, ... With one image, n is 0. Each image is
    read once, and only a sample of its pixels is retained.
    """
    random = np.random.default_rng(0)
    score_count = max(_SAMPLED_SCORES, _MIN_SAMPLED_PIXELS * label_set.class_count)
    total = min(score_count, _MAX_SAMPLED_SCORES) // label_set.class_count
    samples = [
        sample_pixels(scores, labels, label_set.void_label, total // image_count, random)
        for scores, labels in images
    ]
    fold_count = min(OFFSET_FOLDS, len(samples)) if len(samples) > 1 else 0
    fold_offsets = [
        _maximize_metric([x for i, x in enumerate(samples) if i % fold_count != fold], metric)
        for fold in range(fold_count)
    ]
    return _maximize_metric(samples, metric), fold_offsets


def sample_pixels(
    scores: Array, labels: Labels, void_label: int, pixel_count: int, random: np.random.Generator
) -> PixelSample:
    """Draw about `pixel_count` pixels, stratified by class so that a rare class is represented."""
    flat_labels = labels.ravel()
    sizes = np.bincount(flat_labels[flat_labels != void_label])
    classes = sorted(np.flatnonzero(sizes), key=sizes.__getitem__)
    drawn, weights = [], []
    for position, label in enumerate(classes):  # A small class leaves its quota to the larger ones.
        count = min(int(sizes[label]), max(1, pixel_count // (len(classes) - position)))
        drawn.append(random.choice(np.flatnonzero(flat_labels == label), count, replace=False))
        weights.append(np.full(count, sizes[label] / count))
        pixel_count -= count
    rows, columns = np.unravel_index(np.concatenate(drawn), labels.shape)
    return PixelSample(
        np.asarray(scores[:, rows, columns], np.float32),
        labels[rows, columns].astype(np.intp),
        np.concatenate(weights),
    )


def _maximize_metric(samples: list[PixelSample], metric: Metric) -> ScoreOffsets:
    """Run coordinate ascent on the classes that occur. Their offsets are centered on 0.

    An absent class has offset 0, and its scores are ignored. Otherwise the optimum would suppress
    it, and it would never be predicted in other images.
    """
    classes, labels = np.unique(np.concatenate([x.labels for x in samples]), return_inverse=True)
    scores = np.concatenate([x.scores[classes] for x in samples], axis=1)
    pixels = PixelSample(scores, labels, np.concatenate([x.weights for x in samples]))
    offsets = np.zeros(len(samples[0].scores))
    predictions, maxima = scores.argmax(axis=0), scores.max(axis=0)
    for _ in range(_MAX_ROUNDS if len(classes) > 1 else 0):
        previous = offsets.copy()
        for index, label in enumerate(classes):
            # Remove this class from the running argmax, choose its step, and add it back.
            selected = np.flatnonzero(predictions == index)
            others = scores[:, selected]
            others[index] = -np.inf
            predictions[selected], maxima[selected] = others.argmax(axis=0), others.max(axis=0)
            step = _choose_step(pixels, index, predictions, maxima, metric)
            offsets[label] += step
            scores[index] += np.float32(step)
            predictions[scores[index] > maxima] = index
            np.maximum(maxima, scores[index], out=maxima)
        if np.array_equal(offsets, previous):
            break
    offsets[classes] -= offsets[classes].mean()
    return tuple(offsets.round(4).tolist())


def _choose_step(
    pixels: PixelSample,
    label: int,
    other_predictions: NDArray[np.intp],
    other_maxima: NDArray[np.float32],
    metric: Metric,
) -> float:
    """Return the best of `_STEPS` for class `label`, given the best other class of each pixel.

    A pixel is predicted as `label` for every step above its margin. So cumulative histograms of
    the margins give the counts of all steps at once.
    """
    class_count, bin_count = len(pixels.scores), len(_STEPS) + 1
    bins = np.searchsorted(_STEPS, other_maxima - pixels.scores[label], side="right")
    cells = bins * class_count + other_predictions

    def count_predictions(weights: Floats, label_weights: Floats) -> Floats:
        """Sum `label_weights` where `label` is predicted, else `weights`, as step x class."""
        histogram = np.bincount(cells, weights, bin_count * class_count).reshape(bin_count, -1)
        counts: Floats = histogram.sum(axis=0) - histogram.cumsum(axis=0, dtype=np.float64)[:-1]
        counts[:, label] = np.bincount(bins, label_weights, bin_count).cumsum()[:-1]
        return counts

    labels, weights = pixels.labels, pixels.weights
    predicted = count_predictions(weights, weights)
    correct = count_predictions(
        weights * (labels == other_predictions), weights * (labels == label)
    )
    true = np.broadcast_to(np.bincount(labels, weights), correct.shape)
    values = compute_metric(np.stack([true, correct, true + predicted - correct], axis=1), metric)
    if values.max() < values[len(_STEP_SIZES)] + MIN_GAIN:
        return 0.0
    best_steps = _STEPS[values == values.max()]
    return float(best_steps[np.abs(best_steps).argmin()])
