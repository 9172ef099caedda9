"""Slow reference implementations of the metrics, written directly from their definitions."""

import numpy as np
from scipy import ndimage

VOID = 255


def compute_mean_iou(pairs, masks):
    """`pairs` has each image's (ground truth, prediction), and `masks` the pixels to count."""
    expected, actual = [], []
    for (ground_truth, prediction), mask in zip(pairs, masks, strict=True):
        is_scored = mask & (ground_truth != VOID)
        expected.append(ground_truth[is_scored])
        actual.append(prediction[is_scored])
    expected, actual = np.concatenate(expected), np.concatenate(actual)
    ious = [
        np.sum((expected == c) & (actual == c)) / np.sum((expected == c) | (actual == c))
        for c in {*expected, *actual}
    ]
    return np.mean(ious) if ious else np.nan


def compute_trimap_mask(ground_truth, half_width):
    size = 2 * half_width + 1
    minimum = ndimage.minimum_filter(ground_truth, size, mode="nearest")
    return minimum != ndimage.maximum_filter(ground_truth, size, mode="nearest")


def compute_boundary_iou(pairs, label):
    """As in Cheng et al., a boundary is a mask minus its erosion, with zero padding."""
    intersection = union = 0
    for ground_truth, prediction in pairs:
        width = max(1, round(0.02 * np.hypot(*ground_truth.shape)))
        a, b = (
            mask & ~ndimage.binary_erosion(mask, np.ones((3, 3)), width)
            for mask in (ground_truth == label, (prediction == label) & (ground_truth != VOID))
        )
        intersection, union = intersection + np.sum(a & b), union + np.sum(a | b)
    return intersection / union if union else np.nan
