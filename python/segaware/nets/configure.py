"""Applying a database and the user's options to a definition."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from numbers import Integral
from pathlib import Path

from caffe.proto import caffe_pb2
from segaware.data import Database
from segaware.data.label_set import UINT8_VOID, UINT16_VOID
from segaware.graph.crop import CropShape, set_crop_shape
from segaware.graph.input_alignment import compute_input_alignment
from segaware.graph.outputs import list_class_losses, select_output
from segaware.graph.prototxt import filter_layers_by_phase, format_absolute_path
from segaware.nets.class_balance import compute_class_weights, compute_crop_probabilities
from segaware.nets.definition import Definition
from segaware.nets.generate import generate_definition
from segaware.nets.options import INT32_MAX, ClassWeighting, Options
from segaware.nets.prior_bias import set_prior_bias
from segaware.utils.errors import UserError

_DEFAULT_CLASS_COUNT = 21  # PASCAL VOC's.
_DEFAULT_DATABASE_PATH = "train.lmdb"


@dataclass(frozen=True)
class DataLayerConfig:
    """The properties of a database that a net depends on."""

    path: str
    void_label: int
    class_pixels: Sequence[int]
    has_instance_labels: bool = False

    @classmethod
    def create_from_database(cls, database: Database) -> DataLayerConfig:
        path = format_absolute_path(database.path)
        return cls(
            path,
            database.label_set.void_label,
            database.info.class_pixels,
            database.instance_labels,
        )


def create_model_definition(
    name: str, options: Options, class_count: int | None = None, database: str | Path | None = None
) -> Definition:
    """Generate and configure the model `name`. Without a `database`, it reads train.lmdb."""
    if database is None:
        return _create_without_database(name, options, class_count)
    with Database(Path(database)) as opened_database:
        label_set = opened_database.label_set
        if class_count not in (None, label_set.class_count):
            raise UserError(
                f"{database}: has {label_set.class_count} classes, but `class_count` is "
                f"{class_count!r}"
            )
        definition = generate_definition(name, label_set.class_count, options)
        require_labels(definition, opened_database)
        config = DataLayerConfig.create_from_database(opened_database)
    return replace(configure_definition(definition, config, options), label_set=label_set)


def _create_without_database(name: str, options: Options, class_count: int | None) -> Definition:
    class_count = _DEFAULT_CLASS_COUNT if class_count is None else class_count
    if not (isinstance(class_count, Integral) and 2 <= int(class_count) <= UINT16_VOID):
        raise UserError(f"`class_count` must be from 2 to {UINT16_VOID}, got {class_count!r}")
    if isinstance(weighting := options.class_weights, str):
        raise UserError(f"`class_weights` {weighting!r} needs the pixel counts of a `database`")
    void_label = UINT8_VOID if class_count <= UINT8_VOID else UINT16_VOID
    config = DataLayerConfig(_DEFAULT_DATABASE_PATH, void_label, (0,) * class_count)
    return configure_definition(
        generate_definition(name, int(class_count), options), config, options
    )


def write_model(
    name: str,
    database: str | Path,
    output_directory: str | Path,
    options: Options,
    overwrite: bool = False,
) -> None:
    """Write the files of the model `name` for `database`, for `caffe train` or for editing."""
    definition = create_model_definition(name, options, database=database)
    definition.write_prototxts(output_directory, overwrite=overwrite)


def configure_definition(
    definition: Definition, source: DataLayerConfig, options: Options
) -> Definition:
    """Return a copy that reads `source`. Options that are None leave it unchanged."""
    definition = replace(
        definition.copy(), output_blob=options.output_blob or definition.output_blob
    )
    _set_schedule(definition, options)
    _set_batch_size(definition, options)
    _set_transform(definition, options)
    _set_source(definition, source)
    _set_class_crops(definition, source, options.rare_class_crops)
    if options.prior_bias is not None:
        set_prior_bias(definition.net, options.prior_bias)
    if options.class_weights is not None:
        _set_class_weights(definition, source, options.class_weights)
    _set_weight_compensation(definition, options)
    if options.output_blob is not None:
        select_output(definition.net, options.output_blob)  # Raises UserError for an invalid blob.
    return definition


def find_class_losses(definition: Definition) -> list[caffe_pb2.LayerParameter]:
    return list_class_losses(filter_layers_by_phase(definition.net, caffe_pb2.TRAIN))


def require_labels(definition: Definition, database: Database) -> None:
    if not database.info.is_labeled:
        raise UserError(f"{database.path}: has no labels to train or validate on")
    if database.info.instance_labels and find_class_losses(definition):
        raise UserError(
            f"{database.path}: its labels number objects, not classes, so it can train only an "
            "embedding"
        )


def _set_schedule(definition: Definition, options: Options) -> None:
    solver = definition.solver
    if options.max_iter and solver.max_iter > 0:
        _scale_lr_policy(solver, Fraction(options.max_iter, solver.max_iter))
    for field, value in (
        ("max_iter", options.max_iter),
        ("base_lr", options.lr),
        ("warmup_iter", options.warmup_iter),
        ("random_seed", options.seed),
        ("snapshot", options.snapshot_interval),
    ):
        if value is not None:
            setattr(solver, field, value)
    if options.lr_steps is not None:
        solver.ClearField("power")
        solver.lr_policy, solver.gamma = "step", 0.1
        solver.stepsize = max(1, -(-solver.max_iter // options.lr_steps))
    if solver.random_seed < 0:  # Caffe would seed from the clock, and resuming would be inexact.
        solver.random_seed = 0


def _scale_lr_policy(solver: caffe_pb2.SolverParameter, factor: Fraction) -> None:
    """Keep the learning rate the same function of iteration / `max_iter`."""

    def scale_iteration(iteration: int) -> int:
        return min(math.ceil(iteration * factor), INT32_MAX)

    if solver.HasField("stepsize"):
        solver.stepsize = scale_iteration(solver.stepsize)
    solver.stepvalue[:] = list(map(scale_iteration, solver.stepvalue))
    if solver.lr_policy == "exp" and solver.gamma > 0:  # gamma ^ iteration
        solver.gamma **= float(1 / factor)
    elif solver.lr_policy in ("inv", "sigmoid"):  # Functions of gamma * iteration.
        solver.gamma /= float(factor)


def _set_batch_size(definition: Definition, options: Options) -> None:
    batch_size = options.batch_size or definition.batch_size
    iter_size = options.iter_size or definition.solver.iter_size
    if batch_size % iter_size:
        raise UserError(
            f"`batch_size` {batch_size} cannot be split into `iter_size` {iter_size} equal "
            "micro-batches"
        )
    definition.set_micro_batches(batch_size // iter_size, iter_size)


def _set_transform(definition: Definition, options: Options) -> None:
    layer = definition.data_layer
    if options.crop_size is not None:
        train_layers = list(filter_layers_by_phase(definition.net, caffe_pb2.TRAIN))
        alignment = compute_input_alignment(train_layers)
        crop = CropShape.create_from_size(options.crop_size)
        set_crop_shape(layer, CropShape(*map(alignment.align_size, crop)))
    if options.mirror is not None:
        layer.transform_param.mirror = options.mirror
    if options.scale is not None:
        layer.seg_data_param.min_scale, layer.seg_data_param.max_scale = options.scale


def _set_source(definition: Definition, source: DataLayerConfig) -> None:
    definition.data_layer.seg_data_param.source = source.path
    for layer in definition.find_layers("Im2Parity"):
        layer.im2parity_param.ignore_label = source.void_label
    for layer in find_class_losses(definition):
        loss = layer.loss_param
        ignores_class = 0 <= loss.ignore_label < len(source.class_pixels)
        if not (loss.HasField("ignore_label") and ignores_class):
            loss.ignore_label = source.void_label


def _set_class_crops(
    definition: Definition, source: DataLayerConfig, is_enabled: bool | None
) -> None:
    """By default, compute the probabilities only if the data layer has zeros for them."""
    probabilities = definition.data_layer.seg_data_param.class_crop_probability
    if is_enabled and source.has_instance_labels:
        raise UserError(f"`rare_class_crops` needs classes, but {source.path} numbers objects")
    if is_enabled is False:
        del probabilities[:]
    elif is_enabled or (probabilities and not any(probabilities)):
        probabilities[:] = compute_crop_probabilities(source.class_pixels)


def _set_class_weights(
    definition: Definition,
    source: DataLayerConfig,
    class_weights: tuple[float, ...] | ClassWeighting,
) -> None:
    losses = definition.find_layers("SoftmaxWithLoss")
    if not losses:
        hint = "; use `loss` cross-entropy+dice" if definition.find_layers("DiceLoss") else ""
        raise UserError(
            f"`class_weights` weights the cross-entropy, but {definition.name} has no "
            f"SoftmaxWithLoss{hint}"
        )
    if isinstance(class_weights, str):
        class_weights = compute_class_weights(source.class_pixels, class_weights)
    if len(class_weights) != len(source.class_pixels):
        raise UserError(
            f"`class_weights` gives {len(class_weights)} weights, but there are "
            f"{len(source.class_pixels)} classes"
        )
    for layer in losses:
        layer.softmax_with_loss_param.class_weight[:] = class_weights


def _set_weight_compensation(definition: Definition, options: Options) -> None:
    """By default, compensate the weights that `options` sets, but not a user's own net's."""
    layers = definition.find_layers("SoftmaxWithLoss")
    params = [x.softmax_with_loss_param for x in layers if x.softmax_with_loss_param.class_weight]
    if options.compensate_weights and not params:
        raise UserError("`compensate_weights` needs `class_weights`")
    for param in params:
        if options.compensate_weights is False:
            param.ClearField("compensate_weights")
        elif options.compensate_weights or options.class_weights is not None:
            param.compensate_weights = True
