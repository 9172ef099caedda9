"""`conv-deconv`: an encoder that pools, and a decoder that unpools by the encoder's masks."""

from dataclasses import replace

from caffe import layers as L
from segaware.nets.blocks import BuildContext, FeatureMap
from segaware.nets.dictionary import Block, Layers, Stage
from segaware.nets.embeddings import add_embedding
from segaware.nets.models.scene import SceneNetBuilder, make_pooling_param, merge_layers

DEFAULT_LAYERS = Layers(
    stages=(
        Stage(32, kernel=5, stride=4, mirror_kernel=3),
        Stage(48, convolutions=2),
        Stage(64, convolutions=2),
    ),
    pooling="max",
    classifier="linear",
    hidden=64,
    dropout=0.1,
    code=Block(96, convolutions=3),
)


def build_conv_deconv(context: BuildContext) -> None:
    layers = merge_layers(context.model_name, DEFAULT_LAYERS, context.options.layers)
    spec, builder = context.spec, SceneNetBuilder(context, layers)
    stages, code = layers.stages, layers.code
    assert stages and code
    add_embedding(context)
    features, encoder_stages = FeatureMap(spec.data, 1), []
    for number, stage in enumerate(stages, start=1):
        skip = builder.add_block(f"stage{number}", features, stage, stage.stride)
        features, mask = builder.add_pooling(f"pool{number}", skip, stage, with_mask=True)
        encoder_stages.append((number, stage, skip, mask, features))
    features = builder.add_block("code", features, code)
    # Each channel is unpooled by the mask of the same channel, so the channel counts must match.
    projection = replace(code, filters=stages[-1].filters, kernel=1, convolutions=1)
    features = builder.add_block("decode", features, projection)
    for number, stage, skip, mask, pooled in reversed(encoder_stages):
        top = features.top
        if features.stride != pooled.stride:  # The next stage began with a strided convolution.
            top = spec[f"zoom{number}"] = L.Interp(top, pooled.top)
        if mask is not None:
            top = L.Unpool(top, mask, skip.top, pooling_param=make_pooling_param(stage))
            spec[f"unpool{number}"] = top
        top = spec[f"concat{number}"] = L.Concat(top, skip.top)
        filter_count = stages[max(0, number - 2)].filters
        kernel_size = stage.mirror_kernel or stage.kernel
        mirror = Block(filter_count, 1, kernel_size, stage.weight_scale, stage.bias_scale)
        features = builder.add_block(f"mirror{number}", FeatureMap(top, skip.stride), mirror)
    builder.add_classifier(features.top)
