"""The geometry of one layer: output size, stride, offset and receptive field along one axis.

Everything here is in pixels of the layer's first bottom. `axis` is 0 for y and 1 for x.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from caffe.proto import caffe_pb2
from segaware.graph.traits import (
    Layer,
    SpatialRule,
    get_iteration_count,
    get_spatial_rule,
    get_traits,
)
from segaware.graph.windows import parse_window


@dataclass(frozen=True)
class GridAxis:
    """Element i is centered on `offset + i * stride` of a parent grid.

    The last element is at most `overhang` past the parent's last.
    """

    offset: Fraction = Fraction(0)
    stride: Fraction = Fraction(1)
    overhang: Fraction = Fraction(0)

    def compose_with(self, child: GridAxis) -> GridAxis:
        """Express `child`, which is relative to this grid, relative to this grid's parent."""
        return GridAxis(
            self.offset + self.stride * child.offset,
            self.stride * child.stride,
            self.overhang + self.stride * child.overhang,
        )


@dataclass(frozen=True)
class AxisTransform:
    """Top element i lies on `grid`, and reads the bottom within `radius` of its center."""

    grid: GridAxis = GridAxis()
    radius: Fraction = Fraction(0)


def is_global_pooling(layer: Layer) -> bool:
    return bool(layer.pooling_param.global_pooling)


def compute_axis_transform(layer: Layer, axis: int) -> AxisTransform | None:
    """Return None if the transform is unknown, or depends on the sizes of the bottoms."""
    if is_global_pooling(layer):
        return None
    match rule := get_spatial_rule(layer):
        case SpatialRule.POINTWISE | SpatialRule.BROADCAST:
            return AxisTransform()
        case SpatialRule.FILTER:
            window = parse_window(layer)[axis]
            extra_radius = get_traits(layer.type).get_extra_radius(layer)
            radius = max(window.kernel // 2 * window.dilation, extra_radius)
            return AxisTransform(radius=Fraction(radius * get_iteration_count(layer)))
        case SpatialRule.WINDOW | SpatialRule.POOLING:
            window = parse_window(layer)[axis]
            margin = Fraction(window.excess_padding, 2)
            rounding = window.stride - 1 if rule is SpatialRule.POOLING and _rounds_up(layer) else 0
            grid = GridAxis(-margin, Fraction(window.stride), margin + rounding)
            return AxisTransform(grid, Fraction(window.extent, 2))
        case SpatialRule.TRANSPOSED_WINDOW | SpatialRule.UNPOOLING:
            window = parse_window(layer)[axis]
            margin = Fraction(window.excess_padding, 2 * window.stride)
            grid = GridAxis(margin, Fraction(1, window.stride), -margin)
            return AxisTransform(grid, Fraction(window.extent, 2 * window.stride))
        case SpatialRule.CROP:
            return AxisTransform(GridAxis(Fraction(get_crop_offset(layer, axis) or 0)))
        case SpatialRule.INTERPOLATION if len(layer.bottom) == 1 and not layer.interp_param.height:
            param = layer.interp_param
            stride = Fraction(max(1, param.shrink_factor), max(1, param.zoom_factor))
            return compute_interpolation_transform(layer, stride)
    return None


def compute_interpolation_transform(layer: Layer, stride: Fraction) -> AxisTransform:
    """Return the transform of an Interp that samples its bottom at intervals of `stride`."""
    shift = Fraction(0) if layer.interp_param.align_corners else (stride - 1) / 2
    # Sample positions are multiples of 1 / denominator, and each reads the two nearest elements.
    denominator = max(stride.denominator, shift.denominator)
    grid = GridAxis(shift - layer.interp_param.pad_beg, stride)
    return AxisTransform(grid, 1 - Fraction(1, denominator))


def compute_sampling_interval(layer: Layer, bottom_size: int, top_size: int) -> Fraction | None:
    """Return the actual stride of an Interp at these sizes, or None if `top_size` is 1."""
    param = layer.interp_param
    has_factors = len(layer.bottom) == 1 and not param.height
    if has_factors and (param.mode == param.SUBSAMPLE or not param.align_corners):
        return Fraction(max(1, param.shrink_factor), max(1, param.zoom_factor))
    cropped_size = bottom_size + param.pad_beg + param.pad_end
    if not param.align_corners:
        return Fraction(cropped_size, top_size)
    return Fraction(cropped_size - 1, top_size - 1) if top_size > 1 else None


def get_crop_offset(layer: Layer, axis: int) -> int | None:
    """Return a Crop's offset, or None if it does not crop `axis`."""
    param = layer.crop_param
    if axis + 2 < param.axis % 4:
        return None
    offsets = list(param.offset)[-2:] or [0]
    return int(offsets[-1] if axis else offsets[0])


def compute_output_size(layer: Layer, axis: int, bottom_sizes: Sequence[int | None]) -> int | None:
    """Return the top's size, or None if it is unknown. None in `bottom_sizes` means unknown."""
    rule, size = get_spatial_rule(layer), bottom_sizes[0]
    match rule:
        case SpatialRule.UNKNOWN:
            return None
        case SpatialRule.POINTWISE | SpatialRule.FILTER:
            return next(filter(None, bottom_sizes), None)
        case SpatialRule.BROADCAST:
            return size
        case SpatialRule.UNPOOLING:
            return bottom_sizes[2]
        case SpatialRule.CROP:
            return size if get_crop_offset(layer, axis) is None else bottom_sizes[1]
        case SpatialRule.INTERPOLATION:
            return _compute_interpolated_size(layer.interp_param, axis, bottom_sizes)
    if is_global_pooling(layer):
        return 1
    if size is None:
        return None
    window = parse_window(layer)[axis]
    if rule is SpatialRule.TRANSPOSED_WINDOW:
        return (size - 1) * window.stride + 1 - window.excess_padding
    is_pooling = rule is SpatialRule.POOLING
    rounding = window.stride - 1 if is_pooling and _rounds_up(layer) else 0
    output_size = (size - 1 + window.excess_padding + rounding) // window.stride + 1
    # If either axis is padded, Pooling drops a last window that starts in the padding.
    is_padded = is_pooling and any(other.pad for other in parse_window(layer))
    return output_size - (is_padded and (output_size - 1) * window.stride >= size + window.pad)


def _rounds_up(layer: Layer) -> bool:
    return bool(layer.pooling_param.round_mode == layer.pooling_param.CEIL)


def _compute_interpolated_size(
    param: caffe_pb2.InterpParameter, axis: int, bottom_sizes: Sequence[int | None]
) -> int | None:
    if len(bottom_sizes) > 1:
        return bottom_sizes[1]
    if param.height:
        return int(param.width if axis else param.height)
    if bottom_sizes[0] is None:
        return None
    cropped_size = bottom_sizes[0] + param.pad_beg + param.pad_end
    if not param.align_corners:
        return int(cropped_size * param.zoom_factor // max(1, param.shrink_factor))
    return int((cropped_size - 1) // max(1, param.shrink_factor) * param.zoom_factor + 1)
