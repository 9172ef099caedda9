"""`small` and `small-segaware`: nets of DeepLab's shape that train in seconds."""

from caffe import layers as L
from segaware.nets.blocks import (
    BuildContext,
    SubsampledBlobCache,
    Top,
    add_class_loss,
    add_convolution,
    add_convolution_relu,
    add_pooling,
)
from segaware.nets.embeddings import add_embedding
from segaware.nets.heads.guided import SMALL_HEAD_WINDOWS, add_gated_filter, add_scores

_FILTERABLE_LAYERS = ("small1", "small2", "small3", "small4")
_CHANNEL_COUNTS = (16, 16, 32)
_OUTPUT_STRIDE = 8
# The models' learning rate is too high for a pretrained branch.
_EMBEDDING_LR_MULTS = {"vgg": 0.1}


def build_small(context: BuildContext) -> None:
    _build_small_net(context, seg_aware=False)


def build_small_segaware(context: BuildContext) -> None:
    _build_small_net(context, seg_aware=True)


def _build_small_net(context: BuildContext, seg_aware: bool) -> None:
    spec, options = context.spec, context.options
    filtered_layers = context.get_filtered_layers(_FILTERABLE_LAYERS)

    def add_optional_filter(name: str, features: Top, stride: int) -> Top:
        if name not in filtered_layers:
            return features
        add_embedding(context, _EMBEDDING_LR_MULTS)
        return add_gated_filter(spec, name, features, stride)

    top = spec.data
    for number, channel_count in enumerate(_CHANNEL_COUNTS, start=1):
        top = add_convolution_relu(spec, f"small{number}", top, channel_count)
        top = add_optional_filter(f"small{number}", top, 2 ** (number - 1))
        top = add_pooling(spec, f"pool{number}", top, stride=2)
    # After the trunk, so that one seed gives both models the same initial trunk weights.
    add_embedding(context, _EMBEDDING_LR_MULTS)
    embedding = SubsampledBlobCache(spec).get_embedding(_OUTPUT_STRIDE) if seg_aware else None
    top = add_convolution_relu(
        spec, "small4", top, 32, embedding=embedding, per_filter=bool(options.per_filter)
    )
    top = add_optional_filter("small4", top, _OUTPUT_STRIDE)
    spec.drop4 = L.Dropout(top, dropout_ratio=0.1, in_place=True)
    top = add_convolution(
        spec, "classifier", spec.drop4, context.class_count, kernel_size=1, weight_std=0.01
    )
    add_scores(spec, top, options.head or ("bilateral" if seg_aware else None), SMALL_HEAD_WINDOWS)
    add_class_loss(context)
