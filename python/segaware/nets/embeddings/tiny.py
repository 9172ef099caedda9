"""A two-layer embedding, which the small and scene-labeling nets always train jointly."""

import caffe
from segaware.nets.blocks import add_convolution, add_convolution_relu, add_pair_loss

DEFAULT_DIM = 8


def add_tiny_embedding(spec: caffe.NetSpec, dim: int, lr_mult: float) -> None:
    top = add_convolution_relu(spec, "small_emb1", spec.data, 16, lr_mult=lr_mult)
    add_convolution(
        spec, "embedding", top, dim, kernel_size=1, lr_mult=lr_mult, weight_std=0.1, bias_term=False
    )


def add_loss(spec: caffe.NetSpec, loss_weight: float) -> None:
    add_pair_loss(spec, "embedding", spec.embedding, spec.label, 3, loss_weight)
