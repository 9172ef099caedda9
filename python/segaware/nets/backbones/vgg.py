"""VGG-16 as DeepLab-LargeFOV uses it, and torchvision's ImageNet weights for it."""

from collections.abc import Callable
from typing import NamedTuple

import caffe
from segaware.nets.blocks import Top, add_pooling
from segaware.nets.imagenet import LayerBlobs, PretrainedWeights, TensorReader, adapt_input_weights


class _Stage(NamedTuple):
    layer_names: tuple[str, ...]
    channel_count: int
    dilation: int
    pooling_stride: int


_STAGES = (
    _Stage(("conv1_1", "conv1_2"), 64, 1, 2),
    _Stage(("conv2_1", "conv2_2"), 128, 1, 2),
    _Stage(("conv3_1", "conv3_2", "conv3_3"), 256, 1, 2),
    _Stage(("conv4_1", "conv4_2", "conv4_3"), 512, 1, 1),
    _Stage(("conv5_1", "conv5_2", "conv5_3"), 512, 2, 1),
)
VGG_LAYERS = tuple(name for stage in _STAGES for name in stage.layer_names)
OUTPUT_STRIDE = 8

_FEATURE_INDICES = (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28)
_MODULE_BY_LAYER = {
    **{name: f"features.{i}" for name, i in zip(VGG_LAYERS, _FEATURE_INDICES, strict=True)},
    "fc6": "pre_logits.fc1",
    "fc7": "pre_logits.fc2",
}
# The trunk of the VGG embedding is a second copy of the first five layers.
_EMBEDDING_LAYERS = {name.replace("conv", "emb"): name for name in VGG_LAYERS[:5]}


def add_vgg16(spec: caffe.NetSpec, add_layer: Callable[..., Top]) -> Top:
    """Add the five stages, and return `pool5`.

    `add_layer(name, bottom, channel_count, input_stride, dilation=...)` adds each convolution.
    """
    top, stride = spec.data, 1
    for number, stage in enumerate(_STAGES, start=1):
        for name in stage.layer_names:
            top = add_layer(name, top, stage.channel_count, stride, dilation=stage.dilation)
        top = add_pooling(spec, f"pool{number}", top, stage.pooling_stride)
        stride *= stage.pooling_stride
    return top


def _convert_weights(read_tensor: TensorReader) -> LayerBlobs:
    layers = {}
    for name, module in _MODULE_BY_LAYER.items():
        weights, bias = read_tensor(f"{module}.weight"), read_tensor(f"{module}.bias")
        # LargeFOV keeps every fourth channel of fc6 and fc7, and 3x3 of fc6's 7x7 taps.
        if name == "fc6":
            weights, bias = weights[::4, :, ::3, ::3].copy(), bias[::4]
        elif name == "fc7":
            weights, bias = weights[::4, ::4].copy(), bias[::4]
        layers[name] = [weights, bias]
    layers["conv1_1"][0] = adapt_input_weights(layers["conv1_1"][0])
    return layers | {name: layers[source] for name, source in _EMBEDDING_LAYERS.items()}


VGG16_WEIGHTS = PretrainedWeights(
    "timm/vgg16.tv_in1k",
    "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
    module_names=frozenset(_MODULE_BY_LAYER.values()),
    layer_names=frozenset({*_MODULE_BY_LAYER, *_EMBEDDING_LAYERS}),
    convert=_convert_weights,
)
PRETRAINED_WEIGHTS = (VGG16_WEIGHTS,)
