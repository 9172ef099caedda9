"""The embedding as colors (thesis Figure 3.2), and the data of the mask viewer (Figure 3.3)."""

import base64
import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from segaware.data.label_set import Labels, Pixels
from segaware.evaluation.counts import compute_boundary_distance
from segaware.graph.traits import SpatialRule, get_traits
from segaware.nets.model import FeatureMaps, Model
from segaware.nets.providers import get_snapshot, get_tiling_requirements
from segaware.nets.tiling import Region, compute_enclosing_tile
from segaware.report.images import InlineImage
from segaware.report.subject import Subject

_IMAGE_COUNT = 4
# The total for all viewers of a page, before base64 encoding adds a third.
_MAX_VIEWER_BYTES = 9_000_000
_MAX_DISPLAY_SIZE = 640  # The height and width of the displayed region of an image.
_MAX_SCENE_PIXELS = 400 * 300
_MIN_SCENE_PIXELS = 200 * 150  # Below this size, the number of scenes is reduced instead.
_QUANTIZATION_LEVELS = 2**16 - 1  # With 8 bits, the error would be visible at a high hardness.


@dataclass(frozen=True)
class EmbeddingSection:
    name: str
    norm: str
    hardness: float  # The slider's initial value.
    image_pairs: list[tuple[str, list[InlineImage]]]  # A sample's id, its image and its embedding.
    scenes: list[dict[str, Any]]  # The image regions that viewer.js shows.


@dataclass(frozen=True)
class EmbeddingView:
    """The displayed region of a sample, with its embedding."""

    id: str
    region: Region
    image: Pixels
    labels: Labels
    embedding: FeatureMaps
    colors: Pixels

    @classmethod
    def create_from_subject(cls, subject: Subject, index: int) -> EmbeddingView:
        predictor, embedder, sample = subject.predictor, subject.embedder, subject.database[index]
        assert predictor and embedder is not None and sample.labels is not None
        height, width = sample.labels.shape
        region = select_display_region(sample.labels)
        tile = compute_enclosing_tile(region, height, width, get_tiling_requirements(embedder))
        embedding = predictor.compute_embedding(sample.image[tile.input_region], sample.id)
        embedding = embedding[:, *tile.valid_region]
        image, labels = sample.image[region], sample.labels[region]
        return cls(sample.id, region, image, labels, embedding, project_to_rgb(embedding))


def create_embedding_sections(subjects: Mapping[str, Subject]) -> dict[str, EmbeddingSection]:
    """Return one section per distinct embedder, under the concatenated keys of its subjects."""
    groups: dict[Hashable, list[str]] = {}
    for key, subject in subjects.items():
        if subject.embedder is not None:
            groups.setdefault(subject.embedder_key, []).append(key)
    max_bytes = _MAX_VIEWER_BYTES // max(1, len(groups))
    return {
        "".join(keys): _create_section(subjects[keys[-1]], max_bytes) for keys in groups.values()
    }


def select_display_region(labels: Labels) -> Region:
    """Return the whole image or, if it is large, the region with the most edges."""
    height, width = (min(size, _MAX_DISPLAY_SIZE) for size in labels.shape)
    return _find_max_edge_region(labels, height, width)


def project_to_rgb(embedding: FeatureMaps) -> Pixels:
    """Map the first three principal components to red, green and blue, each at full contrast."""
    channels, height, width = embedding.shape
    centered = embedding.reshape(channels, -1)
    centered = centered - centered.mean(axis=1, keepdims=True)
    subsample = centered[:, :: max(1, height * width // 20_000) | 1].astype(np.float64)
    axes = np.linalg.eigh(subsample @ subsample.T)[1][:, ::-1][:, :3]
    components = axes.T.astype(np.float32) @ centered
    low, high = np.percentile(components, [1, 99], axis=1, keepdims=True)
    # The lower bound keeps a component that is only rounding error from showing as noise.
    spread = np.maximum(high - low, max(1e-3 * (high - low).max(), 1e-30))
    colors = np.full((3, height * width), 0.5)
    colors[: len(components)] += (components - (low + high) / 2) / spread
    return np.asarray(np.rint(255 * colors.clip(0, 1)), np.uint8).T.reshape(height, width, 3)


def select_diverse_images(subject: Subject) -> list[int]:
    """Return the images with the highest ground-truth class entropy, which favors no model."""

    def compute_entropy(index: int) -> float:
        areas = subject.counts[index].confusion.sum(axis=1)
        fractions = areas[areas > 0] / max(1, areas.sum())
        return float(-(fractions * np.log(fractions)).sum())

    return sorted(range(len(subject.counts)), key=compute_entropy, reverse=True)[:_IMAGE_COUNT]


def get_mask_settings(subject: Subject) -> tuple[str, float]:
    """Return the norm and hardness of the last mask: the refiner's, or else the net's.

    Of a net's layers, only a final filter gives its hardness. The default is L1 with hardness 1.
    """
    sharpener = subject.predictor.sharpener if subject.predictor else None
    if sharpener and sharpener.embedder is not None:
        return "L1", sharpener.refiner.settings.get("hardness") or 1.0
    model = subject.embedder
    if not isinstance(model, Model):
        return "L1", 1.0
    for layer in reversed(model.layers):
        if (traits := get_traits(layer.type)).hardness_index is not None:
            hardness = 0.0
            if traits.spatial_rule is SpatialRule.FILTER:
                hardness = model.net.params[layer.name][traits.hardness_index].data.item()
            norm = layer.seg_aware_param.Norm.Name(layer.seg_aware_param.norm)
            return norm, hardness if hardness > 0 else 1.0
    return "L1", 1.0


def _create_section(subject: Subject, max_bytes: int) -> EmbeddingSection:
    indices = select_diverse_images(subject)
    image_pairs = []
    scenes: list[dict[str, Any]] = []
    for index in indices:
        view = EmbeddingView.create_from_subject(subject, index)
        panels = [("Image", view.image), ("Embedding", view.colors)]
        image_pairs.append((view.id, [InlineImage.create_from_pixels(*panel) for panel in panels]))
        # A pixel takes 2 bytes per embedding channel, and 3 each for the image and the colors.
        max_pixels = max_bytes // (2 * len(view.embedding) + 6)
        scene_count = min(len(indices), max(1, max_pixels // _MIN_SCENE_PIXELS))
        if len(scenes) < scene_count:
            scenes.append(_serialize_scene(view, min(_MAX_SCENE_PIXELS, max_pixels // scene_count)))
    # The rest of the snapshot's path is private to the author.
    snapshot = get_snapshot(subject.embedder)
    name = "/".join(snapshot.parts[-2:]) if snapshot else type(subject.embedder).__name__
    return EmbeddingSection(name, *get_mask_settings(subject), image_pairs, scenes)


def _find_max_edge_region(labels: Labels, height: int, width: int) -> Region:
    """Search a grid of `height` x `width` regions for the one with the most label boundaries."""
    edges = compute_boundary_distance(labels, 2) == 1
    tops, lefts = (
        np.unique(np.linspace(0, extent - size, 5 + 2 * extent // size, dtype=int)).tolist()
        for extent, size in zip(labels.shape, (height, width), strict=True)
    )
    regions = [(slice(y, y + height), slice(x, x + width)) for y in tops for x in lefts]
    return max(regions, key=lambda region: np.count_nonzero(edges[region]))


def _compute_scene_size(labels: Labels, max_pixels: int) -> tuple[int, int]:
    """Return a height and width that fit in `labels`, in the ratio 3:4 if possible."""
    height, width = labels.shape
    row_count = min(height, max(1, math.isqrt(max_pixels * 3 // 4), max_pixels // width))
    return row_count, min(width, max(1, max_pixels // row_count))


def _serialize_scene(view: EmbeddingView, max_pixels: int) -> dict[str, Any]:
    """Encode a region of `view` at full resolution, in H x W x C order.

    Each channel's offset is dropped, because it cancels in every distance.
    """
    height, width = _compute_scene_size(view.labels, max_pixels)
    rows, columns = _find_max_edge_region(view.labels, height, width)
    values = view.embedding[:, rows, columns].transpose(1, 2, 0).astype(np.float64)
    values -= values.min(axis=(0, 1))
    scale = float(values.max()) / _QUANTIZATION_LEVELS or 1.0
    return {
        "top": view.region[0].start + rows.start,
        "left": view.region[1].start + columns.start,
        "height": height,
        "width": width,
        "scale": scale,
        "image": _encode_base64(view.image[rows, columns]),
        "colors": _encode_base64(view.colors[rows, columns]),
        "embedding": _encode_base64(np.rint(values / scale).astype("<u2")),
    }


def _encode_base64(array: NDArray[Any]) -> str:
    return base64.b64encode(array.tobytes()).decode()
