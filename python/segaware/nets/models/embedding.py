"""`embedding`: an embedding branch and its losses, without a classifier."""

from segaware.nets.blocks import BuildContext
from segaware.nets.embeddings import EMBEDDINGS, add_embedding

# The model's learning rate suits the pretrained VGG branch.
_EMBEDDING_LR_MULTS = {"fast": 7.5}


def build_embedding(context: BuildContext) -> None:
    assert context.embedding_type is not None
    add_embedding(context, _EMBEDDING_LR_MULTS)
    add_side_losses = EMBEDDINGS[context.embedding_type].add_side_losses
    if add_side_losses and context.options.supervision != "final":
        add_side_losses(context.spec)
