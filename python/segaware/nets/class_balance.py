"""Class weights and crop probabilities that counter a training set's class imbalance."""

from collections.abc import Sequence

import numpy as np

from segaware.nets.options import ClassWeighting

# Without a limit, a class with few pixels would dominate the gradient whenever it appeared.
_MAX_CLASS_WEIGHT = 10
# A class is rare if it has less than this fraction of the mean pixel count of a class.
_RARITY_THRESHOLD = 0.5


def compute_class_weights(
    class_pixels: Sequence[int], weighting: ClassWeighting
) -> tuple[float, ...]:
    """Return weights proportional to 1 / frequency ("balanced") or its square root, up to a limit.

    Before the limit, the mean weight of a pixel is 1.
    """
    pixel_counts = np.array(class_pixels, np.float64)
    exponent = 1 if weighting == "balanced" else 0.5
    weighted_count = np.sum(pixel_counts[pixel_counts > 0] ** (1 - exponent))
    scale = pixel_counts.sum() / max(1, weighted_count)
    weights = np.minimum(scale / np.maximum(pixel_counts, 1) ** exponent, _MAX_CLASS_WEIGHT)
    return tuple(weights.tolist())


def compute_crop_probabilities(class_pixels: Sequence[int]) -> tuple[float, ...]:
    """Return SegData's `class_crop_probability`.

    Of C classes that occur, one at the rarity threshold gets 0, and the probability rises linearly
    to 1 / C as its pixel count falls to 0.
    """
    class_count = sum(pixel_count > 0 for pixel_count in class_pixels)
    threshold = _RARITY_THRESHOLD * sum(class_pixels) / max(1, class_count)
    return tuple(
        (1 - pixel_count / threshold) / class_count if 0 < pixel_count < threshold else 0.0
        for pixel_count in class_pixels
    )
