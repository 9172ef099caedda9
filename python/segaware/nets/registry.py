"""The registry of models. To add one, write a module in `models/` and an entry in `MODELS`.

This module does not import Caffe, so that `segaware --help` is fast: entries refer to their
builders and backbones by name.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from segaware.nets.options import Loss, Options
from segaware.utils.errors import UserError


@dataclass(frozen=True)
class TrainingDefaults:
    """A model's solver and samples, where `Options` does not override them."""

    solver_type: Literal["SGD", "Adam"]
    lr: float
    max_iter: int
    batch_size: int
    crop_size: int
    scale: tuple[float, float] | None = None
    # Further fields of SolverParameter. `clip_gradients` applies to the batch's mean gradient.
    solver_fields: Mapping[str, float] = field(default_factory=dict)
    loss: Loss = "cross-entropy"
    rare_class_crops: bool = False
    prior_bias: bool = False


@dataclass(frozen=True)
class ModelSpec:
    summary: str
    # "module:function" in `models/`. The function takes a `BuildContext`, and adds the layers
    # that follow the data layer.
    builder: str
    defaults: TrainingDefaults
    # The fields of `Options` that change this model's layers.
    options: tuple[str, ...] = ()
    # The same, for fields that apply only if the net has an embedding.
    embedding_options: tuple[str, ...] = ()
    # The options that give the net an embedding. Empty if it always has one.
    embedding_triggers: tuple[str, ...] = ()
    # Returns the key in `EMBEDDINGS` to use unless `Options.embedding_type` is set.
    select_default_embedding: Callable[[Options], str] = lambda options: "vgg"
    # The modules in `backbones/` whose `PRETRAINED_WEIGHTS` can initialize this model.
    pretrained_backbones: tuple[str, ...] = ("vgg",)
    # Whether the options determine the stride, so that the default crop needs alignment too.
    has_variable_stride: bool = False

    def select_embedding(self, options: Options) -> str | None:
        """Return the type of the net's embedding, or None if `options` give it none."""
        values = [getattr(options, name) for name in self.embedding_triggers]
        if values and not any(value and value != "none" for value in values):
            return None
        return options.embedding_type or self.select_default_embedding(options)


def _select_scene_embedding(options: Options) -> str:
    # The VGG embedding costs many times what these nets do, so it is used only on request.
    return "tiny" if options.embedding_dim is None and options.tune_embedding is None else "vgg"


_EMBEDDING_OPTIONS = ("embedding_type", "embedding_dim", "tune_embedding")
_GUIDED_LAYER_OPTIONS = ("head", "filter_after")
_MASKED_DEEPLAB_OPTIONS = (*_GUIDED_LAYER_OPTIONS, "per_filter", "mask_pooling", "fc6_hardness")

_DEEPLAB_DEFAULTS = TrainingDefaults("SGD", 2e-3, 6000, 10, 321, None, {"weight_decay": 5e-4})
_SMALL_DEFAULTS = TrainingDefaults("Adam", 3e-3, 1200, 4, 65)
# These nets have no normalization layers, and a batch of a few scenes can give a huge gradient.
_SCENE_SOLVER_FIELDS = {"momentum2": 0.99, "clip_gradients": 1, "weight_decay": 1e-4}
_SCENE_DEFAULTS = TrainingDefaults("Adam", 2.5e-3, 30000, 4, 193, (0.6, 1.1), _SCENE_SOLVER_FIELDS)

MODELS: Mapping[str, ModelSpec] = {
    "deeplab-resnet": ModelSpec(
        "DeepLab v3+ on a ResNet",
        "deeplab_resnet:build_deeplab_resnet",
        TrainingDefaults(
            "Adam",
            5e-5,
            4000,
            4,
            321,
            (0.75, 1.4),
            {"warmup_iter": 30},
            loss="cross-entropy+dice",
            rare_class_crops=True,
            prior_bias=True,
        ),
        options=("loss", "backbone", "output_stride", "batch_statistics", "seg_aware"),
        embedding_options=_EMBEDDING_OPTIONS,
        embedding_triggers=("seg_aware",),
        select_default_embedding=lambda options: "fast",
        pretrained_backbones=("resnet", "vgg"),
    ),
    "deeplab": ModelSpec(
        "DeepLab-LargeFOV on VGG-16",
        "deeplab:build_deeplab",
        _DEEPLAB_DEFAULTS,
        options=("loss", *_GUIDED_LAYER_OPTIONS),
        embedding_options=_EMBEDDING_OPTIONS,
        embedding_triggers=_GUIDED_LAYER_OPTIONS,
    ),
    "embedding": ModelSpec(
        "the pixel embedding, alone",
        "embedding:build_embedding",
        TrainingDefaults("Adam", 4e-4, 2000, 4, 129),
        embedding_options=("embedding_type", "embedding_dim", "supervision"),
    ),
    "segaware-fc6": ModelSpec(
        "deeplab with fc6 segmentation-aware",
        "deeplab:build_segaware_fc6",
        replace(_DEEPLAB_DEFAULTS, lr=1e-3),
        options=("loss", *_MASKED_DEEPLAB_OPTIONS),
        embedding_options=_EMBEDDING_OPTIONS,
    ),
    "segaware": ModelSpec(
        "deeplab with 15 windows masked",
        "deeplab:build_segaware",
        replace(_DEEPLAB_DEFAULTS, lr=1e-3),
        options=("loss", *_MASKED_DEEPLAB_OPTIONS),
        embedding_options=_EMBEDDING_OPTIONS,
    ),
    "small": ModelSpec(
        "a small plain net, for trials",
        "small:build_small",
        _SMALL_DEFAULTS,
        options=("loss", *_GUIDED_LAYER_OPTIONS),
        embedding_options=_EMBEDDING_OPTIONS,
        embedding_triggers=_GUIDED_LAYER_OPTIONS,
        select_default_embedding=lambda options: "tiny",
    ),
    "small-segaware": ModelSpec(
        "the same, masked and filtered",
        "small:build_small_segaware",
        _SMALL_DEFAULTS,
        options=("loss", *_GUIDED_LAYER_OPTIONS, "per_filter"),
        embedding_options=_EMBEDDING_OPTIONS,
        select_default_embedding=lambda options: "tiny",
    ),
    "multiscale": ModelSpec(
        "one net on each level of a pyramid",
        "multiscale:build_multiscale",
        _SCENE_DEFAULTS,
        options=("loss", "layers", "seg_aware"),
        embedding_options=(*_EMBEDDING_OPTIONS, "head", "per_filter"),
        embedding_triggers=("seg_aware",),
        select_default_embedding=_select_scene_embedding,
        has_variable_stride=True,
    ),
    "conv-deconv": ModelSpec(
        "pooling, then unpooling by its masks",
        "conv_deconv:build_conv_deconv",
        replace(_SCENE_DEFAULTS, lr=2e-3),
        options=("loss", "layers", "seg_aware"),
        embedding_options=(*_EMBEDDING_OPTIONS, "head", "per_filter"),
        embedding_triggers=("seg_aware",),
        select_default_embedding=_select_scene_embedding,
        has_variable_stride=True,
    ),
}


def get_model_spec(name: str) -> ModelSpec:
    if name not in MODELS:
        raise UserError(f"{name}: no such model; the models are {', '.join(MODELS)}")
    return MODELS[name]
