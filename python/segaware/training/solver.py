"""Caffe's solver, with updates synchronized across a process group and checked for divergence."""

import math
import re
import weakref
from pathlib import Path

import numpy as np

import caffe
from caffe.proto import caffe_pb2
from segaware.graph.crop import CropShape, get_crop_shape, set_crop_shape
from segaware.graph.prototxt import filter_layers_by_phase, format_absolute_path
from segaware.graph.traits import get_traits
from segaware.nets.definition import Definition, split_batch
from segaware.training.batch_statistics import list_batch_statistics_layers
from segaware.training.distributed import ProcessGroup
from segaware.training.memory import (
    InsufficientMemoryError,
    check_host_memory,
    estimate_update_bytes,
)
from segaware.utils.caffe_logging import disable_caffe_logging
from segaware.utils.errors import UserError
from segaware.utils.memory import is_allocation_failure

# The message of RequireFiniteWeights, which Caffe calls before it writes a snapshot.
_NON_FINITE_WEIGHTS = re.compile(r"training diverged: (.* are not finite)")
_PROBE_CROP_SIZE = 1025  # k * stride + 1 for every stride.


class NonFiniteError(Exception):
    """The message names the first layer that produced a NaN or an infinity."""


class Solver:
    def __init__(
        self, definition: Definition, run_directory: Path, process_group: ProcessGroup
    ) -> None:
        self._process_group = process_group
        # `definition`, with this rank's partition of the batch.
        self.rank_definition = _partition_batch(definition, process_group.world_size)
        self._solver = _create_within_size_limit(self.rank_definition, run_directory)
        self.net = self._solver.net
        self.net.share_diffs()
        self._learnable_blobs = _list_learnable_blobs(self.net, definition)
        # A non-finite gradient at a layer's top always reaches its bias. Checking only blobs of one
        # axis costs one small transfer, and leaves the weights' gradients on the GPU.
        self._monitored_blobs = [blob for blob in self._learnable_blobs if len(blob.shape) == 1]
        self._statistics_blobs = [
            blob
            for name in list_batch_statistics_layers(definition)
            for blob in self.net.params[name]
        ]
        self._loss = math.nan
        self._is_tracing = False
        proxy = weakref.proxy(self)  # Caffe never releases a callback, which would leak the net.
        self._solver.add_callback(lambda: None, lambda: proxy._synchronize_update())
        # Reading the learning rate also makes Caffe check `lr_policy`, before anything is written.
        if definition.solver.max_iter and not 0 <= self.learning_rate < math.inf:
            raise UserError(
                f"{definition.name}: the solver's first learning rate is {self.learning_rate}"
            )

    @property
    def iteration(self) -> int:
        return int(self._solver.iter)

    @property
    def learning_rate(self) -> float:
        return float(self._solver.lr)

    def get_hardness(self) -> dict[str, float]:
        """Return the mean hardness of each segmentation-aware layer."""
        return {
            name: float(list(layer.blobs)[index].data.mean())
            for name, layer in self.net.layer_dict.items()
            if (index := get_traits(layer.type).hardness_index) is not None
        }

    def broadcast_weights(self) -> None:
        """Copy the weights of rank 0 to every rank, since each ran the fillers independently."""
        self._process_group.broadcast_arrays(
            blob.data for blobs in self.net.params.values() for blob in blobs
        )

    def step(self) -> float:
        """Apply one update and return its loss, or raise NonFiniteError before applying it."""
        try:
            self._solver.step(1)
        except NonFiniteError:
            causes = filter(None, self._process_group.gather_values(self._find_non_finite_layer()))
            raise NonFiniteError(next(causes, "the loss or its gradient is not finite")) from None
        except (caffe.CaffeError, MemoryError) as error:
            if is_allocation_failure(error):
                required_bytes = estimate_update_bytes(self.net)
                cause = "the device ran out of memory"
                raise InsufficientMemoryError(self.rank_definition, required_bytes, cause) from None
            raise
        return self._loss

    def check_host_memory(self) -> None:
        check_host_memory(self.rank_definition, self.net)

    def write_snapshot(self) -> None:
        """Raise NonFiniteError, and write nothing, if a weight is not finite."""
        try:
            self._solver.snapshot()
        except caffe.CaffeError as error:
            if match := _NON_FINITE_WEIGHTS.search(str(error)):
                raise NonFiniteError(match[1]) from None
            raise

    def restore_state(self, state: Path) -> None:
        try:
            self._solver.restore(format_absolute_path(state))
        except caffe.CaffeError as error:
            raise UserError(
                f"{state}: cannot be restored ({error}); pass an earlier snapshot as `resume`"
            ) from None

    def _synchronize_update(self) -> None:
        """Caffe calls this after the backward passes, and before it applies the update."""
        if self._is_tracing:
            raise NonFiniteError
        group = self._process_group
        group.average_arrays(blob.diff for blob in self._learnable_blobs)
        # Running statistics are linear in the batch statistics, so their mean covers every rank's
        # images. Averaging at every update keeps the rounding independent of snapshot iterations.
        group.average_arrays(blob.data for blob in self._statistics_blobs)
        self._loss = sum(group.gather_values(self._solver.smoothed_loss)) / group.world_size
        monitored_diffs = caffe._caffe.concatenate_diffs(self._monitored_blobs)
        if not math.isfinite(self._loss) or not np.isfinite(monitored_diffs).all():
            raise NonFiniteError

    def _find_non_finite_layer(self) -> str:
        """Repeat the failed iteration, which draws the same samples, and check every layer."""
        # Indices are used because the names of layers and blobs need not be unique.
        net = self.net
        names, blobs = list(net._layer_names), list(net._blobs)

        def check_outputs(index: int) -> None:
            if not all(np.isfinite(blobs[top].data).all() for top in net._top_ids(index)):
                raise NonFiniteError(
                    f"layer {names[index]} is the first whose output is not finite"
                )

        def check_gradients(index: int) -> None:
            inputs = [*(blobs[i] for i in net._bottom_ids(index)), *net.layers[index].blobs]
            if not all(np.isfinite(blob.diff).all() for blob in inputs):
                raise NonFiniteError(
                    f"layer {names[index]} is the first whose gradient is not finite"
                )

        for blob in blobs:  # Diffs also store the loss weights, which must be kept.
            blob.diff[~np.isfinite(blob.diff)] = 0
        net.after_forward(check_outputs)
        net.after_backward(check_gradients)
        self._is_tracing = True
        try:
            self._solver.step(1)
        except NonFiniteError as error:
            return str(error)
        return ""


def _partition_batch(definition: Definition, world_size: int) -> Definition:
    """Return one rank's partition of each batch, in micro-batches no larger than `definition`'s."""
    if definition.batch_size % world_size:
        raise UserError(
            f"`batch_size` must be a multiple of the {world_size} ranks, "
            f"got {definition.batch_size}"
        )
    partition = definition.copy()
    max_micro_batch_size = definition.data_layer.seg_data_param.batch_size
    partition.set_micro_batches(
        *split_batch(definition.batch_size // world_size, max_micro_batch_size)
    )
    return partition


def _create_caffe_solver(definition: Definition, run_directory: Path) -> caffe.SGDSolver:
    param = definition.copy().solver
    param.net_param.CopyFrom(definition.net)
    param.snapshot_prefix = str(Path(format_absolute_path(run_directory)) / definition.name)
    param.snapshot, param.display, param.average_loss = 0, 0, 1  # TrainingLoop does these.
    disable_caffe_logging()
    return caffe.get_solver(param)


def _create_within_size_limit(definition: Definition, run_directory: Path) -> caffe.SGDSolver:
    """If a blob exceeds Caffe's limit, estimate the required memory from a smaller crop."""
    try:
        return _create_caffe_solver(definition, run_directory)
    except caffe.CaffeError as error:
        crop = get_crop_shape(definition.data_layer)
        if "blob size exceeds INT_MAX" not in str(error) or not crop:
            raise
    probe = definition.copy()
    probe.data_layer.seg_data_param.batch_size = 1
    probe_crop = CropShape(*(min(size, _PROBE_CROP_SIZE) for size in crop))
    set_crop_shape(probe.data_layer, probe_crop)
    micro_batch_size = definition.data_layer.seg_data_param.batch_size
    pixel_ratio = micro_batch_size * crop.pixel_count / probe_crop.pixel_count
    probe_net = _create_caffe_solver(probe, run_directory).net
    required_bytes = estimate_update_bytes(probe_net, pixel_ratio)
    raise InsufficientMemoryError(definition, required_bytes, "a blob is limited to 2^31 values")


def _list_learnable_blobs(net: caffe.Net, definition: Definition) -> list[caffe._caffe.Blob]:
    """A blob that several layers share is listed once."""
    blobs = {}
    for layer in filter_layers_by_phase(definition.net, caffe_pb2.TRAIN):
        if get_traits(layer.type).has_running_statistics:
            continue
        for index, blob in enumerate(net.params.get(layer.name, ())):
            param = layer.param[index] if index < len(layer.param) else caffe_pb2.ParamSpec()
            if param.lr_mult:
                blobs[param.name or (layer.name, index)] = blob
    return list(blobs.values())
