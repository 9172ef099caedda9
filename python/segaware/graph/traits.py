"""The table of layer traits. To support a new layer type in Python, add one row to it."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

from caffe.proto import caffe_pb2

type Layer = caffe_pb2.LayerParameter

SEG_AWARE_CONV = "SegAwareConv"
SEG_AWARE_BILATERAL = "SegAwareBilateral"
SEG_AWARE_CRF = "SegAwareCRF"


class SpatialRule(Enum):
    """How a top's size, stride, offset and receptive field follow from the bottoms'."""

    UNKNOWN = auto()
    POINTWISE = auto()  # The top has the grid of the bottoms, which have one size.
    BROADCAST = auto()  # The top has the first bottom's grid. Other bottoms may have any shape.
    FILTER = auto()  # As POINTWISE, but a centered window is applied one or more times.
    WINDOW = auto()  # A sliding window, with `Convolution`'s output size.
    POOLING = auto()  # A sliding or global window, with `Pooling`'s output size.
    TRANSPOSED_WINDOW = auto()
    UNPOOLING = auto()  # The transpose of POOLING, to the size of the last bottom.
    CROP = auto()
    INTERPOLATION = auto()


@dataclass(frozen=True)
class LayerTraits:
    spatial_rule: SpatialRule = SpatialRule.UNKNOWN
    # False if this layer's parameters, such as its axis, make `spatial_rule` inapplicable.
    follows_rule: Callable[[Layer], bool] = lambda layer: True
    # False if an output element depends on more than the rule's window, as with image statistics.
    is_local: Callable[[Layer], bool] = lambda layer: True
    # For FILTER: the default of `seg_aware_param.iterations`, and the radius of a second window.
    default_iterations: int = 1
    get_extra_radius: Callable[[Layer], int] = lambda layer: 0
    # The floats of internal buffers for each top pixel, given the tap and input channel counts.
    count_buffer_floats: Callable[[Layer, int, int], int] = lambda layer, taps, channels: 0
    # The index of the hardness among the parameter blobs. None if the layer has no mask.
    hardness_index: int | None = None
    # The index of the bottom between whose pixels it computes distances.
    embedding_index: int | None = None
    is_loss: bool = False
    # For a loss on per-pixel class scores, the function that converts them to probabilities.
    class_activation: Literal["softmax", "sigmoid"] | None = None
    # It has no bottoms, and reads its tops from files or from the caller's arrays.
    is_data_source: bool = False
    # Its weights define the units of its top.
    is_projection: bool = False
    # Its top is its first bottom resampled, in the same units.
    is_resampling: bool = False
    # Its tops share the data of its bottom.
    shares_memory: bool = False
    # Its parameter blobs are running statistics, which the forward pass updates.
    has_running_statistics: bool = False

    @property
    def is_seg_aware(self) -> bool:
        return self.hardness_index is not None


def get_traits(layer_type: str) -> LayerTraits:
    """Return the row for `layer_type`, or the defaults for a type that this Caffe lacks."""
    return LAYER_TRAITS.get(layer_type, _UNKNOWN)


def get_spatial_rule(layer: Layer) -> SpatialRule:
    traits = get_traits(layer.type)
    return traits.spatial_rule if traits.follows_rule(layer) else SpatialRule.UNKNOWN


def get_iteration_count(layer: Layer) -> int:
    """Return how many times a FILTER layer applies its window."""
    if layer.seg_aware_param.HasField("iterations"):
        return int(layer.seg_aware_param.iterations)
    return get_traits(layer.type).default_iterations


def uses_batch_statistics(layer: Layer, phase: int) -> bool:
    """Return whether `layer` normalizes by the current batch, not by its stored statistics."""
    if not get_traits(layer.type).has_running_statistics:
        return False
    if layer.batch_norm_param.HasField("use_global_stats"):
        return not layer.batch_norm_param.use_global_stats
    return bool((layer.phase if layer.HasField("phase") else phase) == caffe_pb2.TRAIN)


def _is_channel_axis(*axes: int) -> bool:
    return all(axis % 4 == 1 for axis in axes)


def _is_2d_window(layer: Layer) -> bool:
    param = layer.convolution_param
    return _is_channel_axis(param.axis) and len(param.kernel_size) <= 2


def _is_per_channel(param: caffe_pb2.ScaleParameter | caffe_pb2.BiasParameter) -> bool:
    return param.num_axes == 0 or (param.num_axes == 1 and _is_channel_axis(param.axis))


def _count_normalization_floats(layer: Layer, taps: int, channels: int) -> int:
    return 2 * channels


_UNKNOWN = LayerTraits()
_POINTWISE = LayerTraits(SpatialRule.POINTWISE)
_LOSS = LayerTraits(is_loss=True)
_DATA_SOURCE = LayerTraits(is_data_source=True)

LAYER_TRAITS: dict[str, LayerTraits] = {
    SEG_AWARE_CONV: LayerTraits(
        SpatialRule.WINDOW,
        count_buffer_floats=lambda layer, taps, channels: 2 * taps,
        hardness_index=-1,
        embedding_index=1,
        is_projection=True,
    ),
    SEG_AWARE_BILATERAL: LayerTraits(
        SpatialRule.FILTER,
        count_buffer_floats=lambda layer, taps, channels: 2 * taps + channels,
        hardness_index=-1,
        embedding_index=1,
    ),
    SEG_AWARE_CRF: LayerTraits(
        SpatialRule.FILTER,
        default_iterations=5,
        get_extra_radius=lambda layer: layer.seg_aware_crf_param.spatial_kernel_size // 2,
        count_buffer_floats=lambda layer, taps, channels: (
            2 * (taps + layer.seg_aware_crf_param.spatial_kernel_size**2 + 1) + 3 * channels
        ),
        hardness_index=-2,
        embedding_index=1,
    ),
    "Convolution": LayerTraits(
        SpatialRule.WINDOW,
        follows_rule=_is_2d_window,
        count_buffer_floats=lambda layer, taps, channels: (
            taps * channels * (layer.convolution_param.engine == layer.convolution_param.CAFFE)
        ),
        is_projection=True,
    ),
    "Deconvolution": LayerTraits(
        SpatialRule.TRANSPOSED_WINDOW,
        follows_rule=_is_2d_window,
        count_buffer_floats=lambda layer, taps, channels: taps * layer.convolution_param.num_output,
        is_projection=True,
    ),
    "InnerProduct": LayerTraits(is_projection=True),
    "Im2col": LayerTraits(SpatialRule.WINDOW, follows_rule=_is_2d_window),
    "Im2Dist": LayerTraits(SpatialRule.WINDOW, embedding_index=0),
    "Im2Parity": LayerTraits(SpatialRule.WINDOW),
    "Pooling": LayerTraits(SpatialRule.POOLING, is_resampling=True),
    "NormPool": LayerTraits(SpatialRule.POOLING),
    "Unpool": LayerTraits(SpatialRule.UNPOOLING, follows_rule=lambda layer: len(layer.bottom) == 3),
    "Interp": LayerTraits(SpatialRule.INTERPOLATION, is_resampling=True),
    "Crop": LayerTraits(
        SpatialRule.CROP, follows_rule=lambda layer: len(layer.bottom) == 2, is_resampling=True
    ),
    "Split": LayerTraits(SpatialRule.POINTWISE, is_resampling=True, shares_memory=True),
    "Reshape": LayerTraits(shares_memory=True),
    "Flatten": LayerTraits(shares_memory=True),
    "Concat": LayerTraits(
        SpatialRule.POINTWISE,
        follows_rule=lambda layer: _is_channel_axis(
            layer.concat_param.axis, layer.concat_param.concat_dim
        ),
    ),
    "Slice": LayerTraits(
        SpatialRule.POINTWISE,
        follows_rule=lambda layer: _is_channel_axis(
            layer.slice_param.axis, layer.slice_param.slice_dim
        ),
    ),
    "Tile": LayerTraits(
        SpatialRule.POINTWISE, follows_rule=lambda layer: _is_channel_axis(layer.tile_param.axis)
    ),
    "ArgMax": LayerTraits(
        SpatialRule.POINTWISE, follows_rule=lambda layer: _is_channel_axis(layer.argmax_param.axis)
    ),
    "Softmax": LayerTraits(
        SpatialRule.POINTWISE, is_local=lambda layer: _is_channel_axis(layer.softmax_param.axis)
    ),
    "BatchNorm": LayerTraits(
        SpatialRule.POINTWISE,
        is_local=lambda layer: not uses_batch_statistics(layer, caffe_pb2.TEST),
        has_running_statistics=True,
        count_buffer_floats=_count_normalization_floats,
    ),
    "LRN": LayerTraits(
        SpatialRule.POINTWISE,
        is_local=lambda layer: layer.lrn_param.norm_region == layer.lrn_param.ACROSS_CHANNELS,
        count_buffer_floats=_count_normalization_floats,
    ),
    "MVN": LayerTraits(SpatialRule.POINTWISE, is_local=lambda layer: False),
    "Scale": LayerTraits(
        SpatialRule.BROADCAST,
        is_local=lambda layer: len(layer.bottom) == 1 and _is_per_channel(layer.scale_param),
        count_buffer_floats=_count_normalization_floats,
    ),
    "Bias": LayerTraits(
        SpatialRule.BROADCAST,
        is_local=lambda layer: len(layer.bottom) == 1 and _is_per_channel(layer.bias_param),
    ),
    **dict.fromkeys(("AbsVal", "BNLL", "Clip", "Dropout", "ELU", "Eltwise", "Exp"), _POINTWISE),
    **dict.fromkeys(("Log", "PReLU", "Power", "ReLU", "Sigmoid", "Swish", "TanH"), _POINTWISE),
    "Threshold": _POINTWISE,
    "SoftmaxWithLoss": LayerTraits(is_loss=True, class_activation="softmax"),
    "DiceLoss": LayerTraits(is_loss=True, class_activation="softmax"),
    "SigmoidCrossEntropyLoss": LayerTraits(is_loss=True, class_activation="sigmoid"),
    **dict.fromkeys(("ContrastiveLoss", "EuclideanLoss", "HingeLoss", "InfogainLoss"), _LOSS),
    **dict.fromkeys(("EmbeddingLoss", "MultinomialLogisticLoss"), _LOSS),
    **dict.fromkeys(("SegData", "Data", "HDF5Data", "ImageData", "MemoryData"), _DATA_SOURCE),
    "WindowData": _DATA_SOURCE,
    # PadToStride only precedes a net: `compute_input_alignment` gives its parameters.
    **dict.fromkeys(("MeanIoU", "PadToStride"), _UNKNOWN),
    **dict.fromkeys(("Input", "DummyData", "Parameter", "Accuracy", "BatchReindex"), _UNKNOWN),
    **dict.fromkeys(("Embed", "Filter", "HDF5Output", "LSTM", "LSTMUnit"), _UNKNOWN),
    **dict.fromkeys(("Python", "RNN", "Reduction", "SPP", "Silence"), _UNKNOWN),
}
