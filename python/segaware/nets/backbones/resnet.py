"""Dilated ResNets with timm's structure, and torchvision's ImageNet weights for them.

A convolution has its PyTorch module's name, with underscores for dots. Its BatchNorm, Scale and
ReLU run in place, which lets the engine fuse them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

import caffe
from caffe import layers as L
from segaware.nets.blocks import (
    FeatureMap,
    Top,
    add_convolution,
    add_pooling,
    add_relu,
    make_param_spec,
)
from segaware.nets.imagenet import LayerBlobs, PretrainedWeights, TensorReader, adapt_input_weights


@dataclass(frozen=True)
class _Architecture:
    block_counts: tuple[int, int, int, int]
    has_bottlenecks: bool
    # Of the Hugging Face repository timm/<name>.tv_in1k.
    revision: str

    @property
    def expansion(self) -> int:
        return 4 if self.has_bottlenecks else 1

    def has_projection(self, stage_number: int, block_index: int) -> bool:
        """Return whether the block's shortcut is a convolution."""
        return block_index == 0 and (stage_number > 1 or self.has_bottlenecks)


_ARCHITECTURES = {
    "resnet18": _Architecture((2, 2, 2, 2), False, "bbd144b3e5565108aad885f145491d11bc6ce807"),
    "resnet34": _Architecture((3, 4, 6, 3), False, "1b7b21cca82ff974d341713f777bf740c2db38c4"),
    "resnet50": _Architecture((3, 4, 6, 3), True, "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa"),
    "resnet101": _Architecture((3, 4, 23, 3), True, "main"),
}
_STEM = "stem_conv"
_STAGE_WIDTHS = (64, 128, 256, 512)
# PyTorch's momentum of 0.1. Caffe's default of 0.999 would lag far behind a short run's weights.
_MOVING_AVERAGE_FRACTION = 0.9


def add_resnet(
    spec: caffe.NetSpec, name: str, output_stride: int, frozen_statistics: bool
) -> list[FeatureMap]:
    """Add the ResNet `name`, and return the outputs of its four stages.

    A stage that would exceed `output_stride` is dilated instead of strided.
    """
    architecture = _ARCHITECTURES[name]
    builder = _ResNetBuilder(spec, architecture, frozen_statistics)
    top = builder.add_normalized_convolution(_STEM, spec.data, 64, kernel_size=7, stride=2)
    top = add_pooling(spec, "stem_pool", add_relu(spec, _STEM, top), stride=2)
    outputs, total_stride, dilation = [], 4, 1
    stages = zip(_STAGE_WIDTHS, architecture.block_counts, strict=True)
    for number, (width, block_count) in enumerate(stages, start=1):
        stride, first_dilation = 1 if number == 1 else 2, dilation
        if total_stride * stride > output_stride:
            stride, dilation = 1, dilation * stride
        total_stride *= stride
        for index in range(block_count):
            top = builder.add_block(number, index, top, stride, first_dilation, dilation)
            stride, first_dilation = 1, dilation
        outputs.append(FeatureMap(top, total_stride, width * architecture.expansion))
    return outputs


@dataclass(frozen=True)
class _ResNetBuilder:
    spec: caffe.NetSpec
    architecture: _Architecture
    frozen_statistics: bool

    def add_block(
        self,
        stage_number: int,
        block_index: int,
        bottom: Top,
        stride: int,
        first_dilation: int,
        dilation: int,
    ) -> Top:
        """Add a residual block. Its first 3x3 convolution has `stride` and `first_dilation`."""
        name, width = f"layer{stage_number}_{block_index}", _STAGE_WIDTHS[stage_number - 1]
        channel_count = width * self.architecture.expansion
        first_window = {"stride": stride, "dilation": first_dilation}
        *inner_windows, last_window = (
            ({"kernel_size": 1}, first_window, {"kernel_size": 1})
            if self.architecture.has_bottlenecks
            else (first_window, {"dilation": dilation})
        )
        shortcut = top = bottom
        if self.architecture.has_projection(stage_number, block_index):
            shortcut = self.add_normalized_convolution(
                f"{name}_downsample", bottom, channel_count, kernel_size=1, stride=stride
            )
        for number, window in enumerate(inner_windows, start=1):
            top = self.add_normalized_convolution(f"{name}_conv{number}", top, width, **window)
            top = add_relu(self.spec, f"{name}_conv{number}", top)
        # Without pretrained weights each block starts as the identity, so that the activations do
        # not grow with the depth.
        last_name = f"{name}_conv{len(inner_windows) + 1}"
        top = self.add_normalized_convolution(last_name, top, channel_count, gain=0, **last_window)
        self.spec[name] = L.Eltwise(shortcut, top)
        return add_relu(self.spec, name, self.spec[name])

    def add_normalized_convolution(
        self,
        name: str,
        bottom: Top,
        num_output: int,
        *,
        kernel_size: int = 3,
        stride: int = 1,
        dilation: int = 1,
        gain: float = 1,
    ) -> Top:
        """Add Convolution, BatchNorm and Scale. `gain` is the initial value of the scale."""
        spec = self.spec
        top = add_convolution(
            spec,
            name,
            bottom,
            num_output,
            kernel_size=kernel_size,
            stride=stride,
            dilation=dilation,
            bias_term=False,
        )
        top = spec[f"{name}_bn"] = L.BatchNorm(
            top,
            in_place=True,
            param=[make_param_spec(0)] * 3,
            batch_norm_param=(
                {"use_global_stats": True}
                if self.frozen_statistics
                else {"moving_average_fraction": _MOVING_AVERAGE_FRACTION}
            ),
        )
        spec[f"{name}_scale"] = L.Scale(
            top,
            in_place=True,
            param=[make_param_spec(1)] * 2,
            bias_term=True,
            filler={"value": gain},
        )
        return spec[f"{name}_scale"]


def _list_modules(architecture: _Architecture) -> Iterator[tuple[str, str, str]]:
    """Yield each convolution's layer name, its PyTorch module, and its BatchNorm2d module."""
    yield _STEM, "conv1", "bn1"
    for stage_number, block_count in enumerate(architecture.block_counts, start=1):
        for index in range(block_count):
            name, module = f"layer{stage_number}_{index}", f"layer{stage_number}.{index}"
            if architecture.has_projection(stage_number, index):
                yield f"{name}_downsample", f"{module}.downsample.0", f"{module}.downsample.1"
            for number in (1, 2, 3) if architecture.has_bottlenecks else (1, 2):
                yield f"{name}_conv{number}", f"{module}.conv{number}", f"{module}.bn{number}"


def _convert_weights(architecture: _Architecture, read_tensor: TensorReader) -> LayerBlobs:
    layers = {}
    for name, convolution, norm in _list_modules(architecture):
        mean, variance, gain, bias = (
            read_tensor(f"{norm}.{key}")
            for key in ("running_mean", "running_var", "weight", "bias")
        )
        layers[name] = [read_tensor(f"{convolution}.weight")]
        # Caffe divides the mean and the variance by the third blob.
        layers[f"{name}_bn"] = [mean, variance, np.ones(1, np.float32)]
        layers[f"{name}_scale"] = [gain, bias]
    layers[_STEM] = [adapt_input_weights(layers[_STEM][0])]
    return layers


def _describe_weights(name: str, architecture: _Architecture) -> PretrainedWeights:
    modules = list(_list_modules(architecture))
    return PretrainedWeights(
        f"timm/{name}.tv_in1k",
        architecture.revision,
        module_names=frozenset(module for _, *pair in modules for module in pair),
        layer_names=frozenset(
            layer + suffix for layer, *_ in modules for suffix in ("", "_bn", "_scale")
        ),
        convert=partial(_convert_weights, architecture),
    )


PRETRAINED_WEIGHTS = tuple(_describe_weights(*entry) for entry in _ARCHITECTURES.items())
