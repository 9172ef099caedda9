"""A four-layer embedding that runs at stride 2, and trains from scratch with Adam at 3e-3."""

import caffe
from caffe import layers as L
from segaware.nets.blocks import (
    SubsampledBlobCache,
    add_convolution,
    add_convolution_relu,
    add_pair_loss,
)

DEFAULT_DIM = 12
FUSING_LAYER = "fast_emb_fuse"

_STRIDE = 2
_CHANNEL_COUNT = 24
_DILATIONS = (1, 1, 2, 4)
# Gives initial distances of about 1 on natural images, between the two margins of the loss.
_FUSING_STD = 0.03
_LOSS_DILATIONS = (1, 3, 8)


def add_fast_embedding(spec: caffe.NetSpec, dim: int, lr_mult: float) -> None:
    top, features = spec.data, []
    for number, dilation in enumerate(_DILATIONS, start=1):
        top = add_convolution_relu(
            spec,
            f"fast_emb{number}",
            top,
            _CHANNEL_COUNT,
            stride=_STRIDE if number == 1 else 1,
            dilation=dilation,
            lr_mult=lr_mult,
        )
        features.append(top)
    spec.fast_emb_concat = L.Concat(*features)
    fused = add_convolution(
        spec,
        FUSING_LAYER,
        spec.fast_emb_concat,
        dim,
        kernel_size=1,
        lr_mult=lr_mult,
        weight_std=_FUSING_STD,
        bias_term=False,  # A bias would cancel in every distance.
    )
    spec.embedding = L.Interp(fused, spec.data)


def add_losses(spec: caffe.NetSpec, total_weight: float) -> None:
    labels = SubsampledBlobCache(spec).get_labels(_STRIDE)
    weight = total_weight / len(_LOSS_DILATIONS)
    for dilation in _LOSS_DILATIONS:
        add_pair_loss(spec, f"fast_emb_d{dilation}", spec[FUSING_LAYER], labels, dilation, weight)
