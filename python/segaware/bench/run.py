"""A whole benchmark: the selected workloads, on one device, in each precision."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import product
from pathlib import Path

from segaware.bench.measure import Baseline, describe_hardware, measure_workload, start_baseline
from segaware.bench.report import Measurement, Report
from segaware.bench.worker import OutOfMemoryError
from segaware.bench.workloads import BenchmarkConfig, Device, Workload
from segaware.utils.atomic_write import define_json_type, validate_output_path, write_file

logger = logging.getLogger(__name__)
_BENCHMARK_JSON = define_json_type("a benchmark's results", "command", "hardware", "rows")


def run_benchmark(
    workloads: Sequence[Workload],
    devices: Sequence[Device],
    config: BenchmarkConfig,
    command: str,
    with_pytorch: bool = True,
    json_path: Path | None = None,
    pytorch_python: str | None = None,
) -> Report:
    """`json_path` is rewritten after each workload, so that an interrupted run keeps its results.

    A workload that runs out of memory goes into the report's `out_of_memory`, and the rest run.
    """
    hardware, *_ = (describe_hardware(device) for device in devices)
    if json_path:
        validate_output_path(json_path, _BENCHMARK_JSON)  # Before any workload runs.
    measurements: list[Measurement] = []
    out_of_memory: list[str] = []
    with ExitStack() as stack:

        def restart_baseline() -> Baseline | None:
            stack.close()
            if not with_pytorch:
                return None
            return stack.enter_context(start_baseline(devices[0].gpu_index, pytorch_python))

        baseline = restart_baseline()
        versions = baseline.versions if baseline else {}
        torch, onnxruntime = versions.get("torch"), versions.get("onnxruntime")
        report = Report(command, hardware, torch, measurements, out_of_memory, onnxruntime)
        jobs = list(product(devices, workloads))
        for number, (device, workload) in enumerate(jobs, 1):
            # A warning goes to stderr, which keeps stdout a Markdown document.
            logger.warning("[%d/%d] %s, in %s", number, len(jobs), workload.name, device.precision)
            try:
                measurements.append(measure_workload(workload, device, config, baseline))
            except OutOfMemoryError as error:
                out_of_memory.append(f"{error} (in {device.precision})")
                baseline = restart_baseline()  # It may be the process that was killed.
            if json_path:
                write_file(json_path, report.to_json(), _BENCHMARK_JSON)
    return report
