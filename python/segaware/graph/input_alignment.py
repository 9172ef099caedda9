"""The input sizes at which a net's blobs fit together and lie on the input's pixels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from segaware.graph.crop import get_crop_shape
from segaware.graph.receptive_field import (
    BlobFields,
    SizeMismatchError,
    compute_blob_strides,
    compute_receptive_fields,
)
from segaware.graph.traits import Layer, SpatialRule, get_spatial_rule

# Every net is padded for at least DeepLab's stride.
MIN_STRIDE = 8
MAX_STRIDE = 256
DEFAULT_INPUT_SIZE = 321
# Added to the declared size to obtain one at which no blob is degenerate.
_PROBE_MARGIN = 1024


@dataclass(frozen=True)
class InputAlignment:
    """The net accepts sizes of `k * stride + remainder` that are at least `min_size`."""

    stride: int = MIN_STRIDE
    remainder: int = 1
    min_size: int = 1
    # It accepts no such series of sizes, and can run only at its declared size.
    is_fixed_size: bool = False

    def align_size(self, size: int) -> int:
        """Return the smallest accepted size that is at least `size`, if there is a series."""
        if self.is_fixed_size:
            return size
        size = max(size, self.min_size)
        return size + (self.remainder - size) % self.stride


def get_declared_size(layers: Sequence[Layer]) -> int:
    """Return the width of the Input layer or of SegData's crop, or else the default."""
    for layer in layers:
        if layer.type == "Input" and layer.input_param.shape and layer.input_param.shape[0].dim:
            return int(layer.input_param.shape[0].dim[-1])
        if layer.type == "SegData":
            return crop.width if (crop := get_crop_shape(layer)) else DEFAULT_INPUT_SIZE
    return DEFAULT_INPUT_SIZE


def compute_net_stride(layers: Sequence[Layer]) -> int:
    """Return the smallest input shift that moves every blob by a whole number of elements."""
    blob_strides = compute_blob_strides(layers)
    strides = [stride for pair in blob_strides.values() for stride in pair]
    for layer in layers:
        # An Interp with both factors has an implicit grid between the shrink and the zoom.
        if get_spatial_rule(layer) is SpatialRule.INTERPOLATION and layer.bottom:
            factor = max(1, layer.interp_param.shrink_factor)
            strides += [stride * factor for stride in blob_strides.get(layer.bottom[0], ())]
    return math.lcm(*(stride.numerator for stride in strides))


def compute_input_alignment(layers: Sequence[Layer], output: str | None = None) -> InputAlignment:
    """Find the input sizes for the layers of one phase of a train net or a deploy net.

    With `output`, that blob must also be at least as large as the input.
    """
    stride = math.lcm(MIN_STRIDE, compute_net_stride(layers))
    if stride > MAX_STRIDE:  # Padding for a pooling pyramid's stride could double the input.
        stride = math.gcd(stride, MAX_STRIDE)
    declared_size = get_declared_size(layers)
    valid_alignments = []
    for remainder in dict.fromkeys((1, declared_size % stride, 0)):
        alignment = InputAlignment(stride, remainder)
        if fields := _try_size(layers, compute_probe_size(layers, alignment), output):
            valid_alignments.append(alignment)
            if not any(field.is_stretched for pair in fields.values() for field in pair):
                break
    else:
        if not valid_alignments:
            return InputAlignment(stride, is_fixed_size=True)
        alignment = valid_alignments[0]
    min_size = alignment.align_size(1)
    while not _try_size(layers, min_size, output):
        min_size += stride
    return InputAlignment(stride, alignment.remainder, min_size)


def compute_probe_size(layers: Sequence[Layer], alignment: InputAlignment) -> int:
    """Return an aligned size that is representative of large inputs."""
    return alignment.align_size(get_declared_size(layers) + _PROBE_MARGIN)


def _try_size(
    layers: Sequence[Layer], input_size: int, output: str | None
) -> dict[str, BlobFields] | None:
    try:
        fields = compute_receptive_fields(layers, input_size)
    except SizeMismatchError:
        return None
    output_sizes = [field.size for field in fields.get(output or "", ()) if field.size]
    return fields if all(size >= input_size for size in output_sizes) else None
