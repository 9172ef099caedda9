"""Builds the layers that resample the embedding onto a blob's grid."""

import math
from collections.abc import Iterable
from fractions import Fraction
from typing import Any

from segaware.convert.layers import Layer, copy_state_rules, create_layer, serialize_state_rules
from segaware.graph.geometry import Grid, NetGeometry
from segaware.graph.layer_geometry import GridAxis
from segaware.graph.names import make_unique_name


class EmbeddingAligner:
    """Resamples the embedding once per grid. Sizes come from blobs, so they follow a reshape."""

    def __init__(self, embedding: str, geometry: NetGeometry, used_names: Iterable[str]) -> None:
        self._embedding, self._geometry = embedding, geometry
        self._used_names = set(used_names)
        self._aligned_blobs: dict[tuple[Grid, tuple[bytes, bytes]], str] = {}

    def align_to_blob(self, blob: str, consumer: Layer) -> tuple[str, list[Layer]]:
        """Return the embedding on the grid of `blob`, and new layers that must precede `consumer`.

        The geometry must already contain the layers that compute `blob` and the embedding.
        """
        return self._align_to_grid(self._geometry.get_grid(blob), consumer)

    def _align_to_grid(self, grid: Grid, consumer: Layer) -> tuple[str, list[Layer]]:
        if grid == self._geometry.get_grid(self._embedding):
            return self._embedding, []
        for rules in (serialize_state_rules(Layer()), serialize_state_rules(consumer)):
            if aligned_blob := self._aligned_blobs.get((grid, rules)):
                return aligned_blob, []
        # The image's grid has no parent. A net's own embedding may have to be upsampled to it.
        source, layers = (
            self._align_to_grid(grid.parent, consumer) if grid.parent else (self._embedding, [])
        )

        def add_layer(suffix: str, layer_type: str, bottoms: list[str], **fields: Any) -> str:
            name = make_unique_name(f"{self._embedding}_{suffix}_{grid.blob}", self._used_names)
            self._used_names.add(name)
            layers.append(create_layer(name, layer_type, bottoms, **fields))
            return name

        if grid.axes and all(axis.stride.denominator == 1 for axis in grid.axes):
            strides = _collapse_equal_axes(int(axis.stride) for axis in grid.axes)
            pads, offsets = map(
                _collapse_equal_axes, zip(*map(_compute_pad_and_offset, grid.axes), strict=True)
            )
            if any(pads) or max(strides) > 1:
                # With a 1x1 window, Im2col only pads and subsamples.
                window = {"kernel_size": [1], "stride": strides, "pad": pads}
                source = add_layer("around", "Im2col", [source], convolution_param=window)
            crop_param = {"offset": offsets}
            aligned_blob = add_layer("at", "Crop", [source, grid.blob], crop_param=crop_param)
        else:
            aligned_blob = add_layer("at", "Interp", [source, grid.blob])
        copy_state_rules(consumer, layers)
        self._aligned_blobs[grid, serialize_state_rules(consumer)] = aligned_blob
        return aligned_blob, layers


def _compute_pad_and_offset(axis: GridAxis) -> tuple[int, int]:
    """Return the Im2col pad and the Crop offset that place the samples on `axis`."""
    first_pixel = math.ceil(axis.offset - Fraction(1, 2))
    min_pad = max(0, math.ceil(axis.overhang + first_pixel - axis.offset))
    offset = max(0, math.ceil((min_pad + first_pixel) / axis.stride))
    return int(offset * axis.stride - first_pixel), offset


def _collapse_equal_axes(pair: Iterable[int]) -> list[int]:
    return list(dict.fromkeys(pair))
