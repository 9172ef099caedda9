"""`deeplab`, `segaware-fc6` and `segaware`: DeepLab-LargeFOV with no, one or all windows masked."""

from collections.abc import Collection
from typing import Any

import caffe
from caffe import layers as L
from caffe import params as P
from segaware.nets.backbones.vgg import OUTPUT_STRIDE, VGG_LAYERS, add_vgg16
from segaware.nets.blocks import (
    HARDNESS_LR_MULT,
    SGD_HARDNESS_LR_MULT,
    BuildContext,
    SubsampledBlobCache,
    Top,
    add_class_loss,
    add_convolution,
    add_convolution_relu,
    add_pooling,
    make_param_spec,
    make_window_param,
)
from segaware.nets.embeddings import add_embedding
from segaware.nets.heads.guided import FilterWindow, add_gated_filter, add_scores

_WINDOWED_LAYERS = (*VGG_LAYERS, "fc6")
_FILTERABLE_LAYERS = (*_WINDOWED_LAYERS, "fc7")
_AVERAGE_POOLING = "pool5a"

# For SGD. These gradients are even smaller than that of a convolution's scalar hardness.
_PER_FILTER_LR_MULT, _POOLING_LR_MULT, _GATE_LR_MULT = 400, 1000, 100
# The fast embedding is not pretrained.
_EMBEDDING_LR_MULTS = {"fast": 10}

_HEAD_WINDOWS = {
    "bilateral": FilterWindow(kernel_size=9, dilation=4, iterations=4, hardness=3),
    "crf": FilterWindow(kernel_size=9, dilation=12, iterations=5, hardness=3),
}


def build_deeplab(context: BuildContext) -> None:
    _build_large_fov(context, masked_layers=(), mask_pooling=False)


def build_segaware_fc6(context: BuildContext) -> None:
    _build_large_fov(context, ("fc6",), mask_pooling=bool(context.options.mask_pooling))


def build_segaware(context: BuildContext) -> None:
    _build_large_fov(context, _WINDOWED_LAYERS, context.options.mask_pooling is not False)


def _build_large_fov(
    context: BuildContext, masked_layers: Collection[str], mask_pooling: bool
) -> None:
    spec, options, blobs = context.spec, context.options, SubsampledBlobCache(context.spec)
    filtered_layers = context.get_filtered_layers(_FILTERABLE_LAYERS)

    def add_layer(name: str, bottom: Top, num_output: int, input_stride: int, **window: int) -> Top:
        mask: dict[str, Any] = {
            "embedding": blobs.get_embedding(input_stride) if name in masked_layers else None,
            "per_filter": bool(options.per_filter),
            "hardness_lr_mult": _PER_FILTER_LR_MULT if options.per_filter else SGD_HARDNESS_LR_MULT,
        }
        if name == "fc6" and options.fc6_hardness is not None:
            # At the usual rate, the hardness would return to 0 before the weights had adapted.
            mask |= {"hardness": options.fc6_hardness, "hardness_lr_mult": HARDNESS_LR_MULT}
        features = add_convolution_relu(spec, name, bottom, num_output, **mask, **window)
        if name in filtered_layers:
            return add_gated_filter(spec, name, features, input_stride, gate_lr_mult=_GATE_LR_MULT)
        return features

    add_embedding(context, _EMBEDDING_LR_MULTS)
    top = add_vgg16(spec, add_layer)
    if mask_pooling:
        top = _add_masked_average(spec, top, blobs.get_embedding(OUTPUT_STRIDE))
    else:
        top = add_pooling(spec, _AVERAGE_POOLING, top, stride=1, method="AVE")
    top = add_layer("fc6", top, 1024, OUTPUT_STRIDE, dilation=12)
    spec.drop6 = L.Dropout(top, dropout_ratio=0.5, in_place=True)
    top = add_layer("fc7", spec.drop6, 1024, OUTPUT_STRIDE, kernel_size=1)
    spec.drop7 = L.Dropout(top, dropout_ratio=0.5, in_place=True)
    top = add_convolution(
        spec, "fc8", spec.drop7, context.class_count, kernel_size=1, lr_mult=10, weight_std=0.01
    )
    add_scores(spec, top, options.head, _HEAD_WINDOWS)
    add_class_loss(context)


def _add_masked_average(spec: caffe.NetSpec, bottom: Top, embedding: Top) -> Top:
    """At hardness 0 this equals Caffe's 3x3 average pooling, which also counts the padding."""
    window_sum = spec[_AVERAGE_POOLING] = L.SegAwareBilateral(
        bottom,
        embedding,
        convolution_param=make_window_param(3),
        seg_aware_param={"normalization": P.SegAware.MEAN, "hardness_filler": {"value": 0}},
        param=make_param_spec(_POOLING_LR_MULT),
    )
    spec[f"{_AVERAGE_POOLING}_mean"] = L.Power(window_sum, scale=1 / 9)
    return spec[f"{_AVERAGE_POOLING}_mean"]
