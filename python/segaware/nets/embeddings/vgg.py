"""The thesis's embedding (section 3.2.1), on the first five layers of VGG-16."""

import caffe
from caffe import layers as L
from segaware.nets.blocks import (
    SubsampledBlobCache,
    add_convolution,
    add_convolution_relu,
    add_pair_loss,
    add_pooling,
)

DEFAULT_DIM = 64
FIRST_FUSING_LAYER = "emb_fuse1"

# For each scale: its channel count, and for each layer the typical L1 distance between ImageNet
# features four pixels apart. Dividing by that distance lets all layers use the same margins.
_TRUNK = (
    (64, {"emb1_1": 16, "emb1_2": 32}),
    (128, {"emb2_1": 128, "emb2_2": 160}),
    (256, {"emb3_1": 512}),
)
# With these, the three scales contribute equally to an initial embedding with distances near 1.
_SCALE_COEFFICIENTS = (0.05, 0.0125, 0.00625)
_FUSING_STD = 0.03
_FUSING_LR_MULT = 10

_FINAL_DILATIONS = (2, 5, 12)
_SIDE_LOSS_DILATION = 4
_SIDE_LOSS_WEIGHT = 0.1


def add_vgg_embedding(spec: caffe.NetSpec, dim: int, lr_mult: float) -> None:
    """Add the blob `embedding`, at the input's size.

    The thesis upsamples all five layers and fuses them with one 1x1 convolution. The two steps
    commute, so each scale is fused first, and only `dim` channels are upsampled.
    """
    top, projections = spec.data, []
    for scale, (channel_count, layer_names) in enumerate(_TRUNK, start=1):
        if scale > 1:
            top = add_pooling(spec, f"emb_pool{scale - 1}", top, stride=2)
        features = []
        for name in layer_names:
            top = add_convolution_relu(spec, name, top, channel_count, lr_mult=lr_mult)
            features.append(top)
        concatenation = top
        if len(features) > 1:
            concatenation = spec[f"emb_concat{scale}"] = L.Concat(*features)
        projection = add_convolution(
            spec,
            f"emb_fuse{scale}",
            concatenation,
            dim,
            kernel_size=1,
            lr_mult=_FUSING_LR_MULT * lr_mult,
            weight_std=_FUSING_STD,
            bias_term=False,  # A bias would cancel in every distance.
        )
        if scale > 1:
            projection = spec[f"emb_zoom{scale}"] = L.Interp(projection, spec.data)
        projections.append(projection)
    spec.embedding = L.Eltwise(*projections, coeff=list(_SCALE_COEFFICIENTS))


def add_final_losses(spec: caffe.NetSpec, total_weight: float = 1) -> None:
    weight = total_weight / len(_FINAL_DILATIONS)
    for dilation in _FINAL_DILATIONS:
        add_pair_loss(spec, f"embedding_d{dilation}", spec.embedding, spec.label, dilation, weight)


def add_side_losses(spec: caffe.NetSpec) -> None:
    for level, (_, distance_units) in enumerate(_TRUNK):
        labels = SubsampledBlobCache(spec).get_labels(2**level)
        for name, unit in distance_units.items():
            features = spec[f"{name}_relu"]
            add_pair_loss(
                spec, name, features, labels, _SIDE_LOSS_DILATION, _SIDE_LOSS_WEIGHT, unit
            )
