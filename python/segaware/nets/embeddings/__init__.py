"""The embedding branches. Each adds the blob `embedding`, at the input's size."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import caffe
from segaware.nets.blocks import BuildContext
from segaware.nets.embeddings import fast, tiny, vgg


@dataclass(frozen=True)
class EmbeddingSpec:
    # Takes the NetSpec, the dimension and `lr_mult`.
    add_layers: Callable[[caffe.NetSpec, int, float], None]
    # Takes the NetSpec and the sum of the loss weights.
    add_losses: Callable[[caffe.NetSpec, float], None]
    default_dim: int
    # Which of `embedding_dim`, `tune_embedding` and `supervision` apply to this branch.
    options: tuple[str, ...] = ()
    # The layer that identifies a trained branch in a snapshot. It has one filter per dimension.
    projection_layer: str | None = None
    # Adds the losses on intermediate layers, which `supervision` controls.
    add_side_losses: Callable[[caffe.NetSpec], None] | None = None


EMBEDDINGS: Mapping[str, EmbeddingSpec] = {
    "vgg": EmbeddingSpec(
        vgg.add_vgg_embedding,
        vgg.add_final_losses,
        vgg.DEFAULT_DIM,
        ("embedding_dim", "tune_embedding", "supervision"),
        vgg.FIRST_FUSING_LAYER,
        vgg.add_side_losses,
    ),
    "fast": EmbeddingSpec(
        fast.add_fast_embedding,
        fast.add_losses,
        fast.DEFAULT_DIM,
        ("embedding_dim", "tune_embedding"),
        fast.FUSING_LAYER,
    ),
    "tiny": EmbeddingSpec(tiny.add_tiny_embedding, tiny.add_loss, tiny.DEFAULT_DIM),
}


def add_embedding(
    context: BuildContext, lr_mults: Mapping[str, float] | None = None, loss_weight: float = 1
) -> None:
    """Add the branch that `context` selects, unless it selects none or the net already has it.

    `lr_mults` adapts each type of branch to the model's solver. The default multiplier is 1.
    """
    spec, options = context.spec, context.options
    if context.embedding_type is None or "embedding" in spec.tops:
        return
    embedding = EMBEDDINGS[context.embedding_type]
    is_frozen = options.tune_embedding is False
    lr_mult = 0 if is_frozen else (lr_mults or {}).get(context.embedding_type, 1)
    embedding.add_layers(spec, options.embedding_dim or embedding.default_dim, lr_mult)
    if not is_frozen:
        # At hardness 0 the class loss sends the embedding no gradient, so it needs its own losses.
        embedding.add_losses(spec, loss_weight)
