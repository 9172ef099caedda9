"""Selecting the images that tuning uses, within the size limits of its caches."""

from dataclasses import dataclass

import numpy as np

from segaware.data import Database
from segaware.data.label_set import Labels
from segaware.nets.tiling import Region

# About 200 images of Stanford Background, or 85 of VOC.
_DEFAULT_PIXELS = 16 * 10**6
MAX_SCORE_BYTES = 2 * 10**9
MAX_GUIDANCE_BYTES = 4 * 10**9
# A larger image is cropped, so that the scores of this many fit MAX_SCORE_BYTES.
_MIN_CACHED_IMAGES = 8


@dataclass(frozen=True)
class Crop:
    """A region of the database's image `index`: all of it, unless its scores are too large."""

    index: int
    region: Region


def draw_crops(database: Database, image_count: int | None) -> list[Crop]:
    """Return a seeded random sample of the images that have a labeled pixel."""
    label_set, random = database.label_set, np.random.default_rng(0)
    cached_pixels = MAX_SCORE_BYTES // (4 * label_set.class_count + 2)  # Scores and a label.
    crops: list[Crop] = []
    pixel_count = 0
    for index in random.permutation(len(database)):
        if len(crops) == image_count or (image_count is None and pixel_count >= _DEFAULT_PIXELS):
            break
        labels = database.read_labels(index)
        assert labels is not None
        if (labels == label_set.void_label).all():
            continue
        max_pixels = max(1, cached_pixels // _MIN_CACHED_IMAGES)
        region = _draw_region(labels, label_set.void_label, max_pixels, random)
        pixel_count += labels[region].size
        if image_count is None and crops and pixel_count > cached_pixels:
            break
        crops.append(Crop(int(index), region))
    return sorted(crops, key=lambda crop: crop.index)


def _draw_region(
    labels: Labels, void_label: int, max_pixels: int, random: np.random.Generator
) -> Region:
    """Return a region of at most `max_pixels`, around a random labeled pixel."""
    height, width = labels.shape
    if labels.size <= max_pixels:
        return slice(0, height), slice(0, width)
    crop_height = min(height, max(int(max_pixels**0.5), max_pixels // width))
    crop_width = min(width, max_pixels // crop_height)
    y, x = divmod(int(random.choice(np.flatnonzero(labels != void_label))), width)
    top = min(max(0, y - crop_height // 2), height - crop_height)
    left = min(max(0, x - crop_width // 2), width - crop_width)
    return slice(top, top + crop_height), slice(left, left + crop_width)
