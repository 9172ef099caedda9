"""Splitting a large image into overlapping tiles that reproduce the whole image's result."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, starmap

from segaware.graph.input_alignment import (
    MAX_STRIDE,
    MIN_STRIDE,
    InputAlignment,
    compute_net_stride,
    compute_probe_size,
)
from segaware.graph.memory import estimate_peak_floats
from segaware.graph.receptive_field import UNKNOWN_FIELDS, compute_receptive_fields
from segaware.graph.traits import Layer

Region = tuple[slice, slice]
# A tile's input range and output range along one axis.
type _Segment = tuple[slice, slice]

# With the weights, the image and its labels, this keeps a prediction under 4 GB.
MEMORY_BUDGET_BYTES = 2_800_000_000
# A tile of this many halos per side recomputes a tenth of its area. A larger one saves little.
_MAX_HALOS_PER_SIDE = 40
_MIN_SIDE_LIMIT = 1024


@dataclass(frozen=True)
class TilingRequirements:
    """The context and the memory that a computation needs for each pixel of an image.

    Shifting the input by a multiple of `stride`, a power of 2, shifts the result equally.
    """

    receptive_radius: int
    floats_per_pixel: float
    stride: int = MIN_STRIDE

    @property
    def halo(self) -> int:
        return math.ceil(self.receptive_radius / self.stride) * self.stride


@dataclass(frozen=True)
class Tile:
    """Running on the image's `input_region` gives the correct result in its `output_region`."""

    input_region: Region
    output_region: Region

    @property
    def valid_region(self) -> Region:
        """`output_region`, relative to the origin of `input_region`."""
        y, x = (
            slice(inner.start - outer.start, inner.stop - outer.start)
            for outer, inner in zip(self.input_region, self.output_region, strict=True)
        )
        return y, x


def compute_tiling_requirements(
    layers: Sequence[Layer],
    alignment: InputAlignment,
    outputs: Sequence[str],
    channel_counts: Mapping[str, int],
) -> TilingRequirements | None:
    """Return the requirements of a deploy net's `outputs`, or None if they cannot be tiled."""
    if alignment.is_fixed_size or MAX_STRIDE % compute_net_stride(layers):
        return None
    fields = compute_receptive_fields(layers, compute_probe_size(layers, alignment))
    radius = 0
    for field in (field for name in outputs for field in fields.get(name, UNKNOWN_FIELDS)):
        if field.radius is None:
            return None
        radius = max(radius, field.radius)
    floats = estimate_peak_floats(layers, channel_counts)
    return TilingRequirements(radius, floats, alignment.stride)


def split_into_tiles(
    height: int, width: int, requirements: TilingRequirements | None
) -> list[Tile]:
    """Return the tiles of least total area that fit the memory budget.

    Without `requirements`, the one tile is the whole image.
    """
    if requirements is None:
        whole_image = slice(0, height), slice(0, width)
        return [Tile(whole_image, whole_image)]
    halo, stride = requirements.halo, requirements.stride
    efficient_area = max(_MAX_HALOS_PER_SIDE * halo, _MIN_SIDE_LIMIT) ** 2
    # Exceed the budget rather than make an output region narrower than the halo.
    min_area = (3 * halo + 2 * stride + 1) ** 2
    budget_area = MEMORY_BUDGET_BYTES / (4 * requirements.floats_per_pixel)
    max_area = max(min_area, min(efficient_area, budget_area))
    candidates = []
    for rows in _generate_partitions(height, halo, stride):
        tile_height = _compute_max_length(rows)
        feasible_columns = (
            partition
            for partition in _generate_partitions(width, halo, stride)
            if tile_height * _compute_max_length(partition) <= max_area
        )
        if columns := next(feasible_columns, None):
            candidates.append((rows, columns))
            if len(columns) == 1 or tile_height**2 < max_area / 4:
                break  # More rows would only increase the overlap.
    rows, columns = min(candidates, key=lambda pair: math.prod(map(_compute_total_length, pair)))
    return _combine_segments(rows, columns)


def split_into_windows(height: int, width: int, window_shape: tuple[int, int]) -> list[Tile]:
    """Cover the image with windows for a fixed-size net. The last of each axis may overlap."""
    rows, columns = (
        [
            (
                slice(max(0, min(start, size - length)), min(size, start + length)),
                slice(start, min(size, start + length)),
            )
            for start in range(0, size, length)
        ]
        for size, length in zip((height, width), window_shape, strict=True)
    )
    return _combine_segments(rows, columns)


def compute_enclosing_tile(
    output_region: Region, height: int, width: int, requirements: TilingRequirements | None
) -> Tile:
    """Return the one tile that gives the correct result in `output_region`."""
    halo = requirements.halo if requirements else max(height, width)
    stride = requirements.stride if requirements else MIN_STRIDE
    y, x = (
        _compute_input_range(output_range, size, halo, stride)
        for output_range, size in zip(output_region, (height, width), strict=True)
    )
    return Tile((y, x), output_region)


def _combine_segments(rows: list[_Segment], columns: list[_Segment]) -> list[Tile]:
    return [Tile((y[0], x[0]), (y[1], x[1])) for y in rows for x in columns]


def _generate_partitions(size: int, halo: int, stride: int) -> Iterator[list[_Segment]]:
    """Yield partitions of an axis into 1, 2, 3... segments of nearly equal input length."""
    yield [(slice(0, size), slice(0, size))]
    inner_steps = (size - 2 * halo) // stride
    for count in range(2, inner_steps * stride // max(stride, halo // 2) + 1):
        boundaries = (halo + inner_steps * index // count * stride for index in range(1, count))
        output_ranges = starmap(slice, pairwise([0, *boundaries, size]))
        yield [(_compute_input_range(r, size, halo, stride), r) for r in output_ranges]


def _compute_input_range(output_range: slice, size: int, halo: int, stride: int) -> slice:
    """Return a range that starts at a multiple of `stride`, so that all grids match the image's.

    Its length is `k * stride + 1`, unless it ends at `size`.
    """
    start = output_range.start - output_range.start % stride
    stop = output_range.stop + -output_range.stop % stride
    return slice(max(0, start - halo), min(size, stop + halo + 1))


def _compute_max_length(segments: list[_Segment]) -> int:
    return max(int(input_range.stop - input_range.start) for input_range, _ in segments)


def _compute_total_length(segments: list[_Segment]) -> int:
    return sum(input_range.stop - input_range.start for input_range, _ in segments)
