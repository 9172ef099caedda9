"""The size and receptive field of each blob, for an input of a given size."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from segaware.graph.layer_geometry import (
    AxisTransform,
    GridAxis,
    compute_axis_transform,
    compute_interpolation_transform,
    compute_output_size,
    compute_sampling_interval,
    get_crop_offset,
)
from segaware.graph.traits import Layer, SpatialRule, get_spatial_rule, get_traits


class SizeMismatchError(Exception):
    """A layer cannot run at this input size."""


@dataclass(frozen=True)
class ReceptiveField:
    """One axis of a blob, in input pixels. A field is None if it is unknown or undefined."""

    size: int | None = None
    # None if `size` does not grow with the input's, as after global pooling.
    grid: GridAxis | None = None
    # Element i is determined by the input pixels at these offsets from `i * stride`, provided that
    # they are all inside the input. None if it depends on the whole input.
    bounds: tuple[Fraction, Fraction] | None = None
    # An Interp scaled it by a factor that depends on the input's size, so `grid` is approximate.
    is_stretched: bool = False

    @property
    def radius(self) -> int | None:
        """The distance from input pixel `i * stride` to the farthest one that affects element i."""
        return None if self.bounds is None else math.ceil(max(-self.bounds[0], self.bounds[1]))


type BlobFields = tuple[ReceptiveField, ReceptiveField]  # Along y and x.

UNKNOWN_FIELDS: BlobFields = (ReceptiveField(), ReceptiveField())


def list_input_blobs(layers: Iterable[Layer]) -> list[str]:
    """Return the blobs that have the input's size: the image, then SegData's labels if any."""
    for layer in layers:
        if layer.type in ("Input", "SegData"):
            return list(layer.top if layer.type == "SegData" else layer.top[:1])
    return ["data"]  # The net declares its input in the legacy `input` field.


def compute_receptive_fields(
    layers: Sequence[Layer],
    input_size: int | None,
    overrides: Mapping[str, BlobFields] | None = None,
) -> dict[str, BlobFields]:
    """Return each blob's fields for a square input. `layers` must be those of one phase.

    A blob in `overrides` takes that value instead of the computed one. Raise SizeMismatchError if
    a layer cannot run at `input_size`. If that is None, only the grids are computed.
    """
    input_field = ReceptiveField(input_size, GridAxis(), (Fraction(0), Fraction(0)))
    fields = dict.fromkeys(list_input_blobs(layers), (input_field, input_field))
    for layer in layers:
        bottoms = [fields.get(name, UNKNOWN_FIELDS) for name in layer.bottom]
        if get_traits(layer.type).class_activation:
            for axis in (0, 1):
                _validate_equal_sizes(layer, [bottom[axis] for bottom in bottoms])
        # A convolution with several tops maps each bottom to the top of the same index.
        is_pairwise = len(layer.top) == len(bottoms) > 1
        for index, top in enumerate(layer.top if bottoms else ()):
            sources = bottoms[index : index + 1] if is_pairwise else bottoms
            y, x = (
                _propagate_field(layer, axis, [source[axis] for source in sources], input_size)
                for axis in (0, 1)
            )
            fields[top] = (overrides or {}).get(top, (y, x))
    return fields


def compute_blob_strides(layers: Sequence[Layer]) -> dict[str, tuple[Fraction, Fraction]]:
    """Return the y and x strides of the blobs whose size grows with the input's."""
    fields = compute_receptive_fields(layers, None)
    return {
        name: (y.grid.stride, x.grid.stride) for name, (y, x) in fields.items() if y.grid and x.grid
    }


def _propagate_field(
    layer: Layer, axis: int, bottoms: list[ReceptiveField], input_size: int | None
) -> ReceptiveField:
    rule = get_spatial_rule(layer)
    size = input_size and compute_output_size(layer, axis, [bottom.size for bottom in bottoms])
    if size is not None and size < 1:
        raise SizeMismatchError(f"layer {layer.name} has an empty top")
    transform = compute_axis_transform(layer, axis)
    if rule is SpatialRule.INTERPOLATION:
        top = _interpolate_field(layer, transform, bottoms, size)
    elif transform is None:
        return ReceptiveField(size)
    else:
        source = _merge_fields(_select_data_bottoms(layer, axis, bottoms))
        top = _apply_transform(source, transform, size)
    is_local = get_traits(layer.type).is_local(layer)
    if not (input_size and top.size and top.grid and top.bounds and is_local):
        return replace(top, bounds=None)
    # A later window reads zeros beyond this blob's ends. Widen the bounds so that the range of
    # each such position extends outside the input, even if this layer cropped the blob.
    end_margin = input_size - top.size * top.grid.stride
    return replace(top, bounds=(min(top.bounds[0], Fraction(0)), max(top.bounds[1], end_margin)))


def _select_data_bottoms(
    layer: Layer, axis: int, bottoms: list[ReceptiveField]
) -> list[ReceptiveField]:
    """Return the bottoms on the first one's grid, without size references, and validate sizes."""
    match get_spatial_rule(layer):
        case SpatialRule.BROADCAST:
            return bottoms[:1]
        case SpatialRule.CROP:
            offset, source, reference = get_crop_offset(layer, axis), *bottoms
            if offset is not None and source.size and source.size < offset + (reference.size or 0):
                raise SizeMismatchError(f"layer {layer.name} crops outside its bottom")
            return bottoms[:1]
        case SpatialRule.UNPOOLING:
            bottoms = bottoms[:2]
    _validate_equal_sizes(layer, bottoms)
    return bottoms


def _validate_equal_sizes(layer: Layer, bottoms: list[ReceptiveField]) -> None:
    if len(sizes := sorted({bottom.size for bottom in bottoms if bottom.size})) > 1:
        raise SizeMismatchError(f"layer {layer.name} has bottoms of different sizes: {sizes}")


def _merge_fields(fields: list[ReceptiveField]) -> ReceptiveField:
    """Return the field of an elementwise function of blobs that have `fields`."""
    if len(fields) == 1:
        return fields[0]
    merged = next((field for field in fields if field.grid), fields[0])
    merged = replace(merged, is_stretched=any(field.is_stretched for field in fields))
    bounds = [field.bounds for field in fields if field.bounds]
    if len(bounds) < len(fields) or len({field.grid and field.grid.stride for field in fields}) > 1:
        return replace(merged, bounds=None)
    return replace(merged, bounds=(min(low for low, _ in bounds), max(high for _, high in bounds)))


def _apply_transform(
    source: ReceptiveField, transform: AxisTransform, size: int | None
) -> ReceptiveField:
    if source.grid is None:
        return ReceptiveField(size)
    if transform == AxisTransform():
        return replace(source, size=size)
    stride, offset, bounds = source.grid.stride, transform.grid.offset, source.bounds
    if bounds:
        low, high = stride * (offset - transform.radius), stride * (offset + transform.radius)
        bounds = bounds[0] + low, bounds[1] + high
    return ReceptiveField(
        size, source.grid.compose_with(transform.grid), bounds, source.is_stretched
    )


def _interpolate_field(
    layer: Layer, transform: AxisTransform | None, bottoms: list[ReceptiveField], size: int | None
) -> ReceptiveField:
    source = bottoms[0]
    if len(bottoms) == 2:
        if source.grid is None or bottoms[1].grid is None:
            return replace(bottoms[1], bounds=None)
        stride = bottoms[1].grid.stride / source.grid.stride
        transform = compute_interpolation_transform(layer, stride)
    if transform is None:
        return ReceptiveField(size)
    top = _apply_transform(source, transform, size)
    if not (size and source.size):
        return replace(top, bounds=None)
    if compute_sampling_interval(layer, source.size, size) in (None, transform.grid.stride):
        return top
    return replace(top, bounds=None, is_stretched=True)
