"""Superpixels, their borders, and sums over them. Regions are numbered from 0, without gaps."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, sparse, special
from skimage import segmentation

from segaware.data.label_set import Pixels
from segaware.ops import Array

Regions = NDArray[np.int32]
Indices = NDArray[np.intp]

# The softmax works on this many scores at a time, so that its temporaries stay in the cache.
_SOFTMAX_BLOCK_SIZE = 2**16


def compute_superpixels(image: Pixels, scale: float, size: int, sigma: float) -> Regions:
    """Return H x W region indices, by Felzenszwalb and Huttenlocher's method (2004)."""
    height, width = image.shape[:2]
    if scale == 0 and size == 1:  # Nothing would merge.
        return np.arange(height * width, dtype=np.int32).reshape(height, width)
    regions: Regions = segmentation.felzenszwalb(image, scale, sigma, size).astype(np.int32)
    return regions


def compute_distributions(scores: Array) -> Array:
    """Return the softmax of C x H x W `scores`, as pixel x class."""
    class_count, height, width = scores.shape
    result = np.empty((height, width, class_count), np.float32)
    rows = max(1, _SOFTMAX_BLOCK_SIZE // (class_count * width))
    for top in range(0, height, rows):
        block = slice(top, top + rows)
        result[block] = special.softmax(scores[:, block], 0).transpose(1, 2, 0)
    return result.reshape(-1, class_count)


def sum_by_group(
    values: NDArray[Any], groups: NDArray[np.integer], group_count: int = 0
) -> NDArray[Any]:
    """Return the sum of each group's rows of `values`. `group_count` allows for empty groups."""
    rows, group_count = len(values), group_count or int(groups.max()) + 1
    membership = np.ones(rows, values.dtype), groups.ravel(), np.arange(rows + 1, dtype=np.int32)
    sums: NDArray[Any] = sparse.csc_matrix(membership, (group_count, rows)) @ values
    return sums


def normalize_rows(sums: Array) -> Array:
    """Divide each row by its sum."""
    fractions: Array = sums / sums.sum(axis=1, keepdims=True)
    return fractions


def broadcast_to_pixels(table: Array, regions: NDArray[np.integer]) -> Array:
    """Return C x H x W scores from a region x class `table`."""
    scores: Array = table.take(regions, axis=0)
    return scores.transpose(2, 0, 1)


def find_border_pairs(regions: Regions) -> tuple[Indices, Indices]:
    """Return the flat indices of each pair of 4-adjacent pixels in different regions."""
    width = regions.shape[1]
    rows, columns = np.nonzero(regions[:, :-1] != regions[:, 1:])
    left, upper = rows * width + columns, np.flatnonzero(regions[:-1] != regions[1:])
    return np.concatenate([left, upper]), np.concatenate([left + 1, upper + width])


def compute_gradients(image: Pixels, blur: float, first: Indices, second: Indices) -> Array:
    """Return the L2 distance of each pixel pair's colors (0 to 1), after a Gaussian `blur`."""
    colors = ndimage.gaussian_filter(image / np.float32(255), (blur, blur, 0)).reshape(-1, 3)
    norms: Array = np.linalg.norm(colors[first] - colors[second], axis=1)
    return norms


def find_unique_pairs(
    first: NDArray[np.integer], second: NDArray[np.integer]
) -> tuple[Indices, Indices, Indices]:
    """Return the distinct unordered pairs, and each input pair's index among them."""
    low, high = np.minimum(first, second).astype(np.intp), np.maximum(first, second)
    base = int(high.max(initial=0)) + 1
    pairs, inverse = np.unique(low * base + high, return_inverse=True)
    return pairs // base, pairs % base, inverse
