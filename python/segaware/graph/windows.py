"""Parsing a layer's sliding window."""

from collections.abc import Sequence
from dataclasses import dataclass

from caffe.proto import caffe_pb2
from segaware.graph.traits import SpatialRule, get_traits
from segaware.utils.errors import UserError


@dataclass(frozen=True)
class WindowAxis:
    """A window along one axis."""

    kernel: int
    stride: int
    pad: int
    dilation: int

    @property
    def extent(self) -> int:
        """The distance from the first tap to the last."""
        return self.dilation * (self.kernel - 1)

    @property
    def excess_padding(self) -> int:
        """The total padding, minus the total that preserves the size at stride 1."""
        return 2 * self.pad - self.extent


def parse_window(layer: caffe_pb2.LayerParameter) -> tuple[WindowAxis, WindowAxis]:
    """Return the window of `layer` along y and along x."""
    is_pooling = get_traits(layer.type).spatial_rule in (SpatialRule.POOLING, SpatialRule.UNPOOLING)
    param = layer.pooling_param if is_pooling else layer.convolution_param
    set_fields = {descriptor.name for descriptor, _ in param.ListFields()}

    def read_axis_values(field: str, prefix: str, default: int) -> Sequence[int]:
        if set_fields & {f"{prefix}_h", f"{prefix}_w"}:
            return getattr(param, f"{prefix}_h"), getattr(param, f"{prefix}_w")
        value = getattr(param, field, ())
        values = [value] if isinstance(value, int) else list(value) or [default]
        return values[0], values[-1]

    y, x = map(
        WindowAxis,
        read_axis_values("kernel_size", "kernel", 0),
        read_axis_values("stride", "stride", 1),
        read_axis_values("pad", "pad", 0),
        read_axis_values("dilation", "dilation", 1),
        strict=True,
    )
    if not all(axis.kernel and axis.stride and axis.dilation for axis in (y, x)):
        raise UserError(f"layer {layer.name}: needs a kernel size, stride and dilation above 0")
    return y, x
