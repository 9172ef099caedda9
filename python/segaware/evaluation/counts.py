"""The pixel counts of one image, from which every score is computed."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from segaware.data.label_set import Labels, LabelSet
from segaware.data.run_length import find_runs

TRIMAP_WIDTHS = range(1, 41)
# The regions in which classes' overlaps are counted. Region w is the trimap band of half-width w.
WHOLE_IMAGE = 0
BOUNDARY = TRIMAP_WIDTHS[-1] + 1
REGION_COUNT = BOUNDARY + 1
BOUNDARY_DIAGONAL_FRACTION = 0.02


@dataclass(frozen=True)
class ImageCounts:
    """Covers only the `classes` that occur, so its size is not quadratic in the class count."""

    classes: NDArray[np.intp]
    confusion: NDArray[np.int64]  # Ground truth x prediction.
    overlaps: NDArray[np.int64]  # (Intersection, union) x region x class.


def count_pixels(ground_truth: Labels, prediction: Labels, label_set: LabelSet) -> ImageCounts:
    """`prediction` must hold a class wherever `ground_truth` does."""
    void = label_set.void_label
    # Predictions on void pixels must not affect any score, even through the boundaries they make.
    prediction = np.where(ground_truth == void, ground_truth, prediction)
    width = max(1, round(BOUNDARY_DIAGONAL_FRACTION * math.hypot(*ground_truth.shape)))
    max_distance = TRIMAP_WIDTHS[-1] + 1
    region_codes = (
        compute_boundary_distance(ground_truth, max_distance) << 2
        | _compute_boundary_mask(ground_truth, width) << 1
        | _compute_boundary_mask(prediction, width)
    )
    # Counting runs of identical pixels is several times faster than counting the pixels.
    starts, lengths = find_runs(ground_truth, prediction, region_codes)
    is_scored = ground_truth.ravel()[starts] != void
    starts, lengths = starts[is_scored], lengths[is_scored]
    run_labels = np.stack([ground_truth.ravel()[starts], prediction.ravel()[starts]])
    classes = np.flatnonzero(np.bincount(run_labels.ravel()))
    true, predicted = np.searchsorted(classes, run_labels)
    codes = region_codes.ravel()[starts]
    distances, on_true_boundary, on_predicted_boundary = codes >> 2, codes >> 1 & 1, codes & 1

    confusion = np.zeros((len(classes), len(classes)), np.int64)
    np.add.at(confusion, (true, predicted), lengths)
    is_correct = true == predicted

    def count_runs(labels: NDArray[np.intp], mask: NDArray[Any] | bool) -> NDArray[np.int64]:
        """Return the pixel counts of the runs in `mask`, as boundary distance x class."""
        bins = distances.astype(np.intp) * len(classes) + labels
        totals = np.bincount(bins, lengths * mask, (max_distance + 1) * len(classes))
        return totals.astype(np.int64).reshape(max_distance + 1, len(classes))

    unions = count_runs(true, True) + count_runs(predicted, ~is_correct)
    overlaps = np.stack([count_runs(true, is_correct), unions]).cumsum(axis=1)
    overlaps[:, WHOLE_IMAGE] = overlaps[:, max_distance]
    both = count_runs(true, is_correct & on_true_boundary & on_predicted_boundary)
    either = count_runs(true, on_true_boundary) + count_runs(predicted, on_predicted_boundary)
    overlaps[:, BOUNDARY] = both.sum(axis=0), (either - both).sum(axis=0)
    return ImageCounts(classes, confusion, overlaps)


def compute_boundary_distance(labels: Labels, max_distance: int) -> NDArray[np.uint8]:
    """Return each pixel's Chebyshev distance to a different label, clipped to `max_distance`."""
    interior = ~_find_edges(labels)
    distance = np.ones(labels.shape, np.uint8)
    for _ in range(max_distance - 1):
        distance += interior.view(np.uint8)
        interior = _erode_mask(interior, 1)
    return distance


def _find_edges(labels: Labels) -> NDArray[np.bool_]:
    """Return the mask of the pixels that have a different label among their 8 neighbors."""
    horizontal, vertical = labels[:, 1:] != labels[:, :-1], labels[1:] != labels[:-1]
    row_edges = np.zeros(labels.shape, bool)
    row_edges[:, 1:] = horizontal
    row_edges[:, :-1] |= horizontal
    edges = row_edges.copy()
    edges[1:] |= row_edges[:-1] | vertical
    edges[:-1] |= row_edges[1:] | vertical
    return edges


def _erode_mask(mask: NDArray[np.bool_], step: int) -> NDArray[np.bool_]:
    """Keep the pixels whose 8 neighbors at distance `step` are all set or outside the image."""
    rows = mask.copy()
    rows[:, step:] &= mask[:, :-step]
    rows[:, :-step] &= mask[:, step:]
    eroded = rows.copy()
    eroded[step:] &= rows[:-step]
    eroded[:-step] &= rows[step:]
    return eroded


def _compute_boundary_mask(labels: Labels, width: int) -> NDArray[np.uint8]:
    """Return 1 within `width` of a different label or the image's border (Cheng et al., 2021)."""
    interior = ~_find_edges(labels)
    eroded = 0
    while eroded < width - 1:
        step = min(eroded + 1, width - 1 - eroded)  # Doubling leaves no gaps, even at the border.
        interior = _erode_mask(interior, step)
        eroded += step
    boundary_mask = np.ones(labels.shape, np.uint8)
    boundary_mask[width:-width, width:-width] = ~interior[width:-width, width:-width]
    return boundary_mask
