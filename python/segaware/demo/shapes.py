"""A synthetic data set. A shape's texture is its class; its color and outline are random."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from segaware.data import LabelSet, Sample

LABEL_SET = LabelSet(
    ("background", "rows", "columns", "checks"),
    ((40, 44, 52), (230, 159, 0), (86, 180, 233), (0, 158, 115)),
)

_SHAPES_PER_IMAGE = 3
_TEXTURE_CONTRAST = 70
_NOISE_STD = 8


def make_samples(count: int, size: int, seed: int) -> Iterator[Sample]:
    """Generate `count` labeled images of `size` x `size` pixels."""
    rng = np.random.default_rng(seed)
    return (_make_sample(f"{seed}-{index:04}", size, rng) for index in range(count))


def _make_sample(sample_id: str, size: int, rng: np.random.Generator) -> Sample:
    y, x = np.indices((size, size))
    textures = (y // 2 % 2, x // 2 % 2, (y // 2 + x // 2) % 2)
    image = np.full((size, size, 3), _make_color(rng))
    labels = np.zeros((size, size), np.uint16)
    for label in rng.integers(1, LABEL_SET.class_count, _SHAPES_PER_IMAGE):
        mask = _make_shape_mask(size, rng)
        texture = _TEXTURE_CONTRAST * (textures[label - 1][mask] - 0.5)
        image[mask] = _make_color(rng) + texture[:, None]
        labels[mask] = label
    image += rng.normal(0, _NOISE_STD, image.shape)
    return Sample(sample_id, image.clip(0, 255).astype(np.uint8), labels)


def _make_color(rng: np.random.Generator) -> NDArray[np.float64]:
    return rng.uniform(40, 215, 3)


def _make_shape_mask(size: int, rng: np.random.Generator) -> NDArray[np.bool_]:
    """Return a disk whose radius varies sinusoidally with the angle."""
    y, x = np.indices((size, size)) - size * rng.uniform(0.15, 0.85, (2, 1, 1))
    lobe_count, phase = rng.integers(3, 8), rng.uniform(0, 2 * np.pi)
    modulation = rng.uniform(0.2, 0.5) * np.cos(lobe_count * np.arctan2(y, x) + phase)
    return np.asarray(np.hypot(y, x) < size * rng.uniform(0.14, 0.22) * (1 + modulation))
