"""A train net with its solver, whether generated or read from a user's files."""

import copy
from dataclasses import dataclass
from pathlib import Path

from caffe.proto import caffe_pb2
from segaware.checkpoints.model_directory import (
    DEPLOY_NET_FILE,
    RUN_METADATA_FILE,
    SOLVER_FILE,
    TRAIN_NET_FILE,
    index_snapshots,
)
from segaware.checkpoints.model_metadata import ModelMetadata, write_model_metadata
from segaware.checkpoints.solver_files import read_train_net
from segaware.data import LabelSet
from segaware.graph.deploy import build_deploy_net
from segaware.graph.drawing import NET_DRAWING, render_net
from segaware.graph.preprocessing import Preprocessing
from segaware.graph.prototxt import (
    filter_layers_by_phase,
    format_absolute_path,
    read_prototxt,
    serialize_prototxt,
)
from segaware.utils.arguments import convert_to_path
from segaware.utils.atomic_write import RESERVED_NAME, write_file
from segaware.utils.errors import UserError
from segaware.utils.paths import create_directory, path_exists

# The solver's fields for files, devices and test nets. Each use of a definition sets its own.
_ENVIRONMENT_FIELDS = (
    *("net", "net_param", "train_net", "train_net_param", "train_state"),
    *("test_net", "test_net_param", "test_state", "test_iter", "test_interval"),
    *("snapshot_prefix", "snapshot_format", "solver_mode", "device_id"),
)


@dataclass(frozen=True)
class Definition:
    """`net` and `solver` are Caffe's own messages, and can be edited in place."""

    name: str
    net: caffe_pb2.NetParameter
    solver: caffe_pb2.SolverParameter
    # The blob of `net` that the deploy net predicts from. None selects the final one.
    output_blob: str | None = None
    # The classes of the database that the definition was generated for, if any.
    label_set: LabelSet | None = None

    def copy(self) -> Definition:
        return copy.deepcopy(self)

    def find_layers(self, layer_type: str) -> list[caffe_pb2.LayerParameter]:
        """Return the TRAIN-phase layers of `layer_type`."""
        layers = filter_layers_by_phase(self.net, caffe_pb2.TRAIN)
        return [layer for layer in layers if layer.type == layer_type]

    def get_layer(self, name: str) -> caffe_pb2.LayerParameter:
        """Return the TRAIN-phase layer `name`. Editing it changes `net`."""
        layers = {layer.name: layer for layer in filter_layers_by_phase(self.net, caffe_pb2.TRAIN)}
        if name not in layers:
            raise UserError(f"{self.name}: has no layer {name!r}; it has {', '.join(layers)}")
        return layers[name]

    @property
    def data_layer(self) -> caffe_pb2.LayerParameter:
        return self.find_layers("SegData")[0]

    @property
    def batch_size(self) -> int:
        """The number of images in one update."""
        return int(self.data_layer.seg_data_param.batch_size * self.solver.iter_size)

    def set_micro_batches(self, micro_batch_size: int, iter_size: int) -> None:
        if self.solver.clip_gradients > 0:
            # Caffe clips the sum of the micro-batches' gradients, before it takes their mean.
            self.solver.clip_gradients *= iter_size / self.solver.iter_size
        self.data_layer.seg_data_param.batch_size = micro_batch_size
        self.solver.iter_size = iter_size

    def build_deploy_net(self) -> caffe_pb2.NetParameter:
        return build_deploy_net(self.net, self.output_blob)

    def draw_net(self, output_path: str | Path) -> None:
        """Draw `net` to an .svg, .png or .pdf file with Graphviz, or write its .dot source."""
        path = convert_to_path("output_path", output_path)
        write_file(path, render_net(self.net, path), NET_DRAWING)

    def write_prototxts(self, output_directory: str | Path, *, overwrite: bool = False) -> None:
        """Write train.prototxt, deploy.prototxt and solver.prototxt for `caffe train`.

        With a `label_set`, also write model.json, which makes the snapshots loadable as a model.
        Without `overwrite`, raise UserError if a prototxt file exists and has other content.
        """
        directory = convert_to_path("output_directory", output_directory)
        if index_snapshots(directory) or path_exists(directory / RUN_METADATA_FILE):
            raise UserError(
                f"{directory}: holds a run, whose nets would be lost; choose another "
                "`output_directory`"
            )
        for file_name, text in serialize_prototxts(self, directory).items():
            path = directory / file_name
            if not overwrite and path_exists(path) and path.read_bytes() != text.encode():
                raise UserError(f"{path}: exists, and may contain your edits; pass `overwrite`")
        write_model_directory(directory, self, self.label_set, is_relocatable=False)


def serialize_prototxts(definition: Definition, directory: Path | None = None) -> dict[str, str]:
    """Return the text of each file. The solver's paths are in `directory`, or else relative."""
    base = Path(format_absolute_path(directory)) if directory else Path()
    solver = copy.deepcopy(definition.solver)
    solver.net = str(base / TRAIN_NET_FILE)
    solver.snapshot_prefix = str(base / definition.name)
    return {
        TRAIN_NET_FILE: serialize_prototxt(definition.net),
        DEPLOY_NET_FILE: serialize_prototxt(definition.build_deploy_net()),
        SOLVER_FILE: serialize_prototxt(solver),
    }


def write_model_directory(
    directory: Path, definition: Definition, label_set: LabelSet | None, is_relocatable: bool
) -> None:
    """Write the prototxt files and, if there is a `label_set`, model.json.

    Caffe resolves paths against the working directory, so it can run a relocatable solver only
    from `directory`.
    """
    texts = serialize_prototxts(definition, None if is_relocatable else directory)
    create_directory(directory)
    for file_name, text in texts.items():
        write_file(directory / file_name, text, RESERVED_NAME)
    if label_set is not None:
        preprocessing = Preprocessing.create_from_data_layer(definition.data_layer)
        write_model_metadata(directory, ModelMetadata(definition.name, label_set, preprocessing))


def split_batch(batch_size: int, max_micro_batch_size: int) -> tuple[int, int]:
    """Return the largest micro-batch size that divides `batch_size`, and its `iter_size`."""
    sizes = range(1, min(batch_size, max_micro_batch_size) + 1)
    micro_batch_size = max(size for size in sizes if batch_size % size == 0)
    return micro_batch_size, batch_size // micro_batch_size


def read_definition(solver_path: Path) -> Definition:
    """Read a solver and its train net."""
    return create_definition(read_prototxt(solver_path, caffe_pb2.SolverParameter()), solver_path)


def create_definition(solver: caffe_pb2.SolverParameter, solver_path: Path) -> Definition:
    """Read the train net of `solver`, which was read from `solver_path` and is modified."""
    net = read_train_net(solver, solver_path)
    for field in _ENVIRONMENT_FIELDS:
        solver.ClearField(field)
    definition = Definition(net.name if net.name.replace("-", "").isalnum() else "net", net, solver)
    data_layers = definition.find_layers("SegData")
    if len(data_layers) != 1 or len(data_layers[0].top) != 2:
        raise UserError(
            f"{solver_path}: the train net needs exactly one SegData layer, with two tops, "
            "to read the database"
        )
    if definition.batch_size < 1:
        raise UserError(f"{solver_path}: iter_size and the net's batch_size must be at least 1")
    return definition
