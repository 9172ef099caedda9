"""`multiscale`: the same stages, with shared weights, on each level of an image pyramid."""

from caffe import layers as L
from segaware.nets.backbones.image_pyramid import add_pyramid
from segaware.nets.blocks import BuildContext, FeatureMap, Top
from segaware.nets.dictionary import Layers, Stage
from segaware.nets.embeddings import add_embedding
from segaware.nets.models.scene import SceneNetBuilder, merge_layers

DEFAULT_LAYERS = Layers(
    stages=(Stage(24, stride=2), Stage(32, convolutions=2), Stage(64, convolutions=3, pool=1)),
    pooling="max",
    classifier="two-layer",
    hidden=96,
    dropout=0.1,
    pyramid="laplacian",
    levels=4,
)


def build_multiscale(context: BuildContext) -> None:
    layers = merge_layers(context.model_name, DEFAULT_LAYERS, context.options.layers)
    assert layers.stages and layers.levels
    spec, builder = context.spec, SceneNetBuilder(context, layers)
    add_embedding(context)
    images = add_pyramid(spec, layers.levels, laplacian=layers.pyramid == "laplacian")
    level_outputs: list[Top] = []
    for level, image in enumerate(images):
        features, suffix = FeatureMap(image, 2**level), f"_level{level}" if level else ""
        for number, stage in enumerate(layers.stages, start=1):
            features = builder.add_block(f"stage{number}", features, stage, stage.stride, suffix)
            name = f"pool{number}{suffix}"
            features, _ = builder.add_pooling(name, features, stage, with_mask=False)
        top = features.top
        if level_outputs:
            top = spec[f"zoom{suffix}"] = L.Interp(top, level_outputs[0])
        level_outputs.append(top)
    spec.features = L.Concat(*level_outputs)
    builder.add_classifier(spec.features)
