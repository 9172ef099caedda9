"""The checks that precede the first iteration."""

import math
import tempfile
from collections.abc import Iterable
from pathlib import Path

from tqdm import tqdm

import caffe
from caffe.proto import caffe_pb2
from segaware.checkpoints.model_directory import (
    DEPLOY_NET_FILE,
    MODEL_METADATA_FILE,
    RUN_METADATA_FILE,
    SOLVER_FILE,
    TRAIN_NET_FILE,
    index_snapshots,
)
from segaware.checkpoints.training_images import TRAINING_IMAGES_FILE
from segaware.data import Database, LabelSet
from segaware.evaluation.scoring import check_same_classes, check_scorable
from segaware.graph.crop import get_crop_shape
from segaware.graph.deploy import validate_deploy_net
from segaware.graph.outputs import SCORES
from segaware.graph.prototxt import filter_layers_by_phase
from segaware.graph.traits import get_traits
from segaware.nets.configure import find_class_losses, require_labels
from segaware.nets.definition import Definition
from segaware.nets.weights import format_shapes
from segaware.training.distributed import ProcessGroup
from segaware.training.log import LOG_FILES
from segaware.utils.errors import UserError
from segaware.utils.paths import path_exists

# With the snapshots and the event files, these are all the files of a run.
RUN_FILES = (
    MODEL_METADATA_FILE,
    TRAIN_NET_FILE,
    DEPLOY_NET_FILE,
    SOLVER_FILE,
    TRAINING_IMAGES_FILE,
    *LOG_FILES,
    RUN_METADATA_FILE,
)


def check_output_directory_unused(output_directory: Path) -> None:
    """No existing file may be overwritten, or mistaken for a file of the new run."""
    if path_exists(output_directory / RUN_METADATA_FILE):
        raise UserError(
            f"{output_directory}: already contains a run; continue it with `resume` "
            f"{output_directory}, or choose another `output_directory`"
        )
    run_paths = [output_directory / name for name in RUN_FILES]
    for path in (
        *run_paths,
        *index_snapshots(output_directory).values(),
        *index_snapshots(output_directory, ".solverstate").values(),
    ):
        if path_exists(path):
            raise UserError(
                f"{output_directory}: already contains {path.name}; choose another "
                "`output_directory`"
            )


def check_writable(directory: Path) -> None:
    existing_ancestor = next(
        path for path in (directory, *directory.absolute().parents) if path_exists(path)
    )
    try:
        tempfile.TemporaryFile(dir=existing_ancestor).close()
    except OSError as error:
        raise UserError(f"{directory}: cannot be written: {error.strerror}") from None


def check_labels(database: Database, process_group: ProcessGroup, progress: bool) -> None:
    """Read every label map, so that a label out of range fails before training starts."""
    if database.instance_labels:
        return
    class_count, void_label = database.label_set.class_count, database.label_set.void_label
    indices = range(process_group.rank, len(database), process_group.world_size)
    has_bar = progress and process_group.is_main_process
    for index in tqdm(indices, "Checking labels", delay=2, leave=False, disable=not has_bar):
        labels = database.read_labels(index)
        assert labels is not None
        if (invalid_labels := labels[(labels >= class_count) & (labels != void_label)]).size:
            raise UserError(
                f"{database.path}: {database.ids[index]} has the label {invalid_labels[0]}, but "
                f"the classes are 0 to {class_count - 1} and void is {void_label}; build the "
                "database again"
            )


def check_class_count(net: caffe.Net, definition: Definition, database: Database) -> None:
    class_count = database.label_set.class_count
    for loss in find_class_losses(definition):
        channel_count = net.blobs[loss.bottom[0]].shape[1]
        if get_traits(loss.type).class_activation == "sigmoid" and channel_count == 1:
            if class_count != 2:
                raise UserError(
                    f"{database.path}: has {class_count} classes, but layer {loss.name} takes one "
                    "logit, which separates 2; use a SoftmaxWithLoss"
                )
        elif channel_count != class_count:
            raise UserError(
                f"{database.path}: has {class_count} classes, but the net gives {channel_count} "
                f"({loss.bottom[0]}, into layer {loss.name}); set the last layer's num_output"
            )


def check_deployable(
    deploy_net: caffe_pb2.NetParameter, train_net: caffe.Net, database: Database
) -> None:
    """Check that Caffe accepts `deploy_net`, and that training produces all of its weights."""
    params = validate_deploy_net(deploy_net, database.label_set.class_count).params
    trained_shapes = {name: _list_shapes(blobs) for name, blobs in train_net.params.items()}
    layers = {layer.name: layer for layer in deploy_net.layer}
    trained_layers = [layer for name, layer in layers.items() if name in trained_shapes]
    shared_names = {param.name for layer in trained_layers for param in layer.param if param.name}
    for name, blobs in params.items():
        shares_all_blobs = sum(x.name in shared_names for x in layers[name].param) == len(blobs)
        if not shares_all_blobs and (shapes := _list_shapes(blobs)) != trained_shapes.get(name):
            raise UserError(
                f"{deploy_net.name or 'net'}: the deploy net needs weights of shape "
                f"{format_shapes(shapes)} for layer {name}, but the TRAIN phase has no such layer"
            )


def _list_shapes(blobs: Iterable[caffe._caffe.Blob]) -> list[tuple[int, ...]]:
    return [tuple(blob.shape) for blob in blobs]


def check_void_label_ignored(definition: Definition, database: Database) -> None:
    """A loss has one `ignore_label`. If that is a class, the loss must never receive void."""
    void_label, data_layer = database.label_set.void_label, definition.data_layer
    crop, min_scale = get_crop_shape(data_layer), data_layer.seg_data_param.min_scale
    min_height, min_width = (
        math.floor(min(sizes) * min_scale + 0.5)
        for sizes in zip(*database.info.size_counts, strict=True)
    )
    if database.info.pixel_counts[void_label]:
        cause, remedy = f"{database.path} has void pixels", ""
    elif crop and (crop.height > min_height or crop.width > min_width):
        cause = f"a crop of {crop} pads the smallest image with void"
        is_square = crop.height == crop.width
        max_size = min(min_height, min_width) if is_square else f"{min_height}x{min_width}"
        remedy = f", or use a `crop_size` of at most {max_size}"
    else:
        return
    label_blobs = _find_label_blobs(definition)
    for loss in find_class_losses(definition):
        ignore_label = loss.loss_param.ignore_label
        if ignore_label != void_label and label_blobs.intersection(loss.bottom[1:]):
            raise UserError(
                f"{definition.name}: layer {loss.name} ignores class {ignore_label} instead of the "
                f"void label {void_label}, but {cause}. Remove its ignore_label and give that "
                f"class a weight of 0 in `class_weights`{remedy}"
            )


def _find_label_blobs(definition: Definition) -> set[str]:
    """Return the blobs that contain the database's label values, possibly cropped or resized."""
    label_blobs = {definition.data_layer.top[1]}
    for layer in filter_layers_by_phase(definition.net, caffe_pb2.TRAIN):
        if get_traits(layer.type).is_resampling and label_blobs.intersection(layer.bottom[:1]):
            label_blobs.update(layer.top)
        elif layer.bottom:
            label_blobs.difference_update(layer.top)
    return label_blobs


def check_validation_set(
    path: Path, definition: Definition, deploy_net: caffe_pb2.NetParameter, label_set: LabelSet
) -> None:
    with Database(path) as database:
        require_labels(definition, database)
        if any(SCORES in layer.top for layer in deploy_net.layer):
            check_scorable(database)
            check_same_classes(label_set, database)
