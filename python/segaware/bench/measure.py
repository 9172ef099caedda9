"""Checks a workload, and then times the backends in alternation, each in a process of its own."""

import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from google.protobuf.json_format import MessageToDict

import caffe
from caffe.proto import caffe_pb2
from segaware.bench import nets
from segaware.bench.job import Job
from segaware.bench.report import CAFFE_COLUMN, Measurement, Timing
from segaware.bench.system_info import read_processor_name
from segaware.bench.worker import Worker
from segaware.bench.workloads import BenchmarkConfig, Device, Workload
from segaware.graph.prototxt import serialize_prototxt
from segaware.graph.traits import uses_batch_statistics
from segaware.nets.device import use_device
from segaware.utils.errors import UserError

_CAFFE_BACKEND = "segaware.bench.caffe_backend.CaffeBackend"
_TORCH_BACKEND = "segaware.bench.torch_backend.TorchBackend"
# An idle thread pool spins for some milliseconds, and would take a core from the next backend.
_COOLDOWN_SECONDS = 0.05


@dataclass(frozen=True)
class Baseline:
    worker: Worker
    versions: dict[str, str]  # Of "torch", and of "onnxruntime" if it is installed.


@contextmanager
def start_baseline(gpu_index: int | None, python: str | None = None) -> Iterator[Baseline | None]:
    """Yield None unless the interpreter `python` has PyTorch, and that can use the device."""
    if python is None and find_spec("torch") is None:
        yield None
        return
    with Worker(_TORCH_BACKEND, python) as worker:
        try:
            versions = worker.call_method("configure_library", caffe.threads(), gpu_index)
        except UserError as error:
            raise UserError(f"{python or sys.executable}: cannot run PyTorch: {error}") from None
        yield Baseline(worker, versions) if versions else None


def describe_hardware(device: Device) -> str:
    """Raise UserError for a device or a precision that the machine lacks."""
    name = use_device(device.gpu_index, device.gpu_index is None, device.precision).name
    return f"{read_processor_name()}, on {name}"


def measure_workload(
    workload: Workload, device: Device, config: BenchmarkConfig, baseline: Baseline | None
) -> Measurement:
    try:
        forward, forward_backward = (
            _time_direction(workload, backward, device, config, baseline)
            for backward in (False, True)
        )
    except UserError as error:
        raise type(error)(f"{workload.name}: {error}") from None
    return Measurement(workload.name, str(workload), device.precision, forward, forward_backward)


def _time_direction(
    workload: Workload,
    backward: bool,
    device: Device,
    config: BenchmarkConfig,
    baseline: Baseline | None,
) -> Timing:
    net, plain_net = nets.build_net(workload, backward), nets.build_plain_net(workload, backward)
    with ExitStack() as stack:

        def start_caffe(net: caffe_pb2.NetParameter) -> tuple[Job, Worker]:
            directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="segaware-bench-"))
            is_live = any(uses_batch_statistics(layer, caffe_pb2.TEST) for layer in net.layer)
            job = Job(Path(directory), backward, device, backward and workload.has_update, is_live)
            job.prototxt.write_text(serialize_prototxt(net))
            worker = stack.enter_context(Worker(_CAFFE_BACKEND))
            worker.call_method("prepare_job", job)
            return job, worker

        job, worker = start_caffe(net)
        peak_bytes = worker.call_method("get_peak_bytes") if device.gpu_index is None else None
        worker.call_method("save_arrays")
        timers = {CAFFE_COLUMN: partial(worker.call_method, "time_pass")}
        variants, trials = {}, {}
        if plain_net is not None and workload.is_whole_net:
            timers["plain_net"] = partial(start_caffe(plain_net)[1].call_method, "time_pass")
        if baseline:
            call = baseline.worker.call_method
            call("prepare_job", job, worker.call_method("count_unrolled_bytes"))
            _try_variants(call, workload, net, plain_net, config)
            variants, trials = call("get_best_variants"), call("get_trials")
            timers |= {column: partial(call, "time_pass", column) for column in variants}
        reference = "PyTorch" if "eager" in variants else _compare_with_other_kernels(job)
        rounds_ms: dict[str, list[float]] = {column: [] for column in timers}
        for _ in range(config.round_count):
            for column, timer in timers.items():
                time.sleep(_COOLDOWN_SECONDS)
                rounds_ms[column].append(1000 * timer())
        if baseline:
            baseline.worker.call_method("release_memory")
    return Timing(rounds_ms, peak_bytes, reference, variants, trials)


def _try_variants(
    call: Callable[..., Any],
    workload: Workload,
    net: caffe_pb2.NetParameter,
    plain_net: caffe_pb2.NetParameter | None,
    config: BenchmarkConfig,
) -> None:
    layers = _convert_to_dicts(net)
    call("try_eager", layers)
    if config.compiled == "all" or (config.compiled == "best" and not workload.is_whole_net):
        call("try_compiled", layers, config.compiled == "all")
    if plain_net is not None:
        call("try_plain", _convert_to_dicts(plain_net))
    elif workload.is_whole_net:
        call("try_onnx_runtime", layers)


def _convert_to_dicts(net: caffe_pb2.NetParameter) -> list[dict[str, Any]]:
    """Return the layers other than inputs, in a form that a process without Caffe can read."""
    layers = (layer for layer in net.layer if layer.bottom)
    return [MessageToDict(layer, preserving_proto_field_name=True) for layer in layers]


def _compare_with_other_kernels(job: Job) -> str | None:
    """Without PyTorch, check the results against another instruction set, if there is one."""
    current = caffe.instruction_set() if job.device.gpu_index is None else None
    other: str | None = next((name for name in caffe.instruction_sets() if name != current), None)
    if other is None:
        return None
    with Worker(_CAFFE_BACKEND) as worker:
        worker.call_method("prepare_job", replace(job, device=Device(instruction_set=other)))
        if mismatch := worker.call_method("find_mismatch", job):
            raise UserError(f"the results disagree with the {other} kernels': {mismatch}")
    return f"the {other} kernels"
