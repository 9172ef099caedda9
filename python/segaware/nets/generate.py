"""Generating the train net and the solver of a model in the registry."""

import pkgutil
from collections.abc import Collection, Sequence
from dataclasses import fields, replace
from typing import cast

import caffe
from caffe import layers as L
from caffe.proto import caffe_pb2
from segaware.graph.crop import CropShape, set_crop_shape
from segaware.graph.input_alignment import InputAlignment, compute_net_stride
from segaware.nets import imagenet
from segaware.nets.blocks import BuildContext
from segaware.nets.definition import Definition, split_batch
from segaware.nets.embeddings import EMBEDDINGS
from segaware.nets.options import EmbeddingType, Options
from segaware.nets.prior_bias import set_prior_bias
from segaware.nets.registry import MODELS, ModelSpec, TrainingDefaults, get_model_spec
from segaware.nets.weights import Weights, read_weights, select_sources
from segaware.utils.errors import UserError

_SNAPSHOT_INTERVAL = 500
# A micro-batch of this many pixels keeps `segaware` within about 4 GB. A larger batch is split.
_MAX_MICRO_BATCH_PIXELS = 5 * 321 * 321


def generate_definition(name: str, class_count: int, options: Options) -> Definition:
    """Return the model's layers and default solver, to which `configure_definition` is applied."""
    model = get_model_spec(name)
    validate_applicable_options(name, options)
    options = replace(options, loss=options.loss or model.defaults.loss)
    spec = caffe.NetSpec()
    spec.data, spec.label = _create_data_layer(model.defaults, class_count)
    build = pkgutil.resolve_name(f"segaware.nets.models.{model.builder}")
    build(BuildContext(spec, name, class_count, options, model.select_embedding(options)))
    net = spec.to_proto()
    net.name = name
    set_prior_bias(net, model.defaults.prior_bias)
    definition = Definition(name, net, _create_solver(model.defaults))
    crop = CropShape.create_from_size(options.crop_size or model.defaults.crop_size)
    if model.has_variable_stride:
        crop = CropShape(*map(InputAlignment(compute_net_stride(net.layer)).align_size, crop))
    set_crop_shape(definition.data_layer, crop)
    batch_size = options.batch_size or model.defaults.batch_size
    max_micro_batch_size = max(1, _MAX_MICRO_BATCH_PIXELS // crop.pixel_count)
    definition.set_micro_batches(*split_batch(batch_size, max_micro_batch_size))
    return definition


def generate_for_weights(
    name: str, class_count: int, options: Options, sources: Sequence[str], reinit: Collection[str]
) -> tuple[Definition, list[Weights], Options]:
    """Read the initial weights in `sources`, and generate a definition that fits them.

    A trained embedding determines the branch's type and dimension and is frozen, unless `options`
    say otherwise. The returned options include those choices.
    """
    model = get_model_spec(name)
    net = generate_definition(name, class_count, options).net
    weights = [read_weights(source, net=net) for source in sources]
    if model.select_embedding(options):
        options = _match_trained_embedding(model, options, weights, reinit)
    return generate_definition(name, class_count, options), weights, options


def validate_applicable_options(name: str, options: Options) -> None:
    """Raise UserError for an option that would have no effect on the model or solver `name`."""
    model = MODELS.get(name)
    for option in (field.name for field in fields(options)):
        names = [key for key, x in MODELS.items() if option in (*x.options, *x.embedding_options)]
        if getattr(options, option) is None or not names:
            continue
        if model is None or name not in names:
            raise UserError(f"`{option}` applies to {', '.join(names)}; not to {name}")
        if option in model.options:
            continue
        if (embedding_type := model.select_embedding(options)) is None:
            triggers = " or ".join(f"`{trigger}`" for trigger in model.embedding_triggers)
            raise UserError(f"`{option}` applies to an embedding; not to {name} without {triggers}")
        types = [key for key, embedding in EMBEDDINGS.items() if option in embedding.options]
        if types and embedding_type not in types:
            raise UserError(
                f"`{option}` applies to `embedding_type` {' or '.join(types)}; not to the "
                f"{embedding_type} embedding of {name}"
            )


def _match_trained_embedding(
    model: ModelSpec, options: Options, weights: Sequence[Weights], reinit: Collection[str]
) -> Options:
    selected = select_sources(weights, reinit)
    trained_dims = {
        embedding_type: len(selected[layer].layers[layer][0])
        for embedding_type, embedding in EMBEDDINGS.items()
        if (layer := embedding.projection_layer) and layer in selected
    }
    embedding_type = model.select_embedding(options)
    assert embedding_type is not None
    if options.embedding_type is None and trained_dims and embedding_type not in trained_dims:
        embedding_type = next(iter(trained_dims))
        options = replace(options, embedding_type=cast(EmbeddingType, embedding_type))
    is_trained = embedding_type in trained_dims
    if is_trained:
        dim = options.embedding_dim or trained_dims[embedding_type]
        options = replace(options, embedding_dim=dim)
    if not all(
        "tune_embedding" in names
        for names in (model.embedding_options, EMBEDDINGS[embedding_type].options)
    ):
        return options
    if options.tune_embedding is None:
        return replace(options, tune_embedding=not is_trained)
    if not options.tune_embedding and not is_trained:
        raise UserError(
            "turning `tune_embedding` off would freeze an untrained embedding; "
            "give a run of the model 'embedding' to `weights`"
        )
    return options


def _create_data_layer(defaults: TrainingDefaults, class_count: int) -> tuple[object, object]:
    scale_range = dict(zip(("min_scale", "max_scale"), defaults.scale or (), strict=False))
    # `configure_definition` replaces the zeros when it has a database's pixel counts.
    sampling = {"class_crop_probability": [0] * class_count} if defaults.rare_class_crops else {}
    tops: tuple[object, object] = L.SegData(
        ntop=2,
        **scale_range,
        **sampling,
        transform_param={
            "mirror": True,
            "mean_value": list(imagenet.PREPROCESSING.mean),
            "scale": imagenet.PREPROCESSING.scale,
        },
    )
    return tops


def _create_solver(defaults: TrainingDefaults) -> caffe_pb2.SolverParameter:
    return caffe_pb2.SolverParameter(
        type=defaults.solver_type,
        base_lr=defaults.lr,
        lr_policy="poly",
        power=0.9,
        max_iter=defaults.max_iter,
        momentum=0.9,
        snapshot=_SNAPSHOT_INTERVAL,
        display=20,
        average_loss=20,
        **defaults.solver_fields,
    )
