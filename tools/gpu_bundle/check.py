"""Test, train and time segaware on this machine's GPU, and write one file of results.

Run it with the Python that has PyTorch, 3.12 or later. That interpreter runs the benchmark's
baseline, and the bundle's interpreter runs everything else.
"""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from steps import BUNDLE, PYTHON, Step, run_step

SEGAWARE = [PYTHON, "-m", "segaware"]
PYTEST = [PYTHON, "-m", "pytest", "-q", "--tb=short", "--maxfail=20", "-p", "no:cacheprovider"]
PROBE = "import caffe; caffe.set_mode_gpu(); print(caffe.gpu_name(0))"
WRITE_CROPS = """
import sys, pathlib
from segaware.data import write_database
from segaware.demo.shapes import LABEL_SET, make_samples
write_database(pathlib.Path(sys.argv[1]), LABEL_SET, make_samples(8, 321, seed=0))
"""
SWEEP_TEST = "test_matches_the_reference"
CONVOLUTIONS = ("conv3", "conv5", "fc6", "conv1")
# Upstream's tests of the layers that our nets use, and of the code that our patches change.
UPSTREAM_SUITES = (
    *("Benchmark", "BlobMath", "Common", "ConcatLayer", "EltwiseLayer", "Gemm", "GPUMathFunctions"),
    *("InnerProductLayer", "NeuronLayer", "PowerLayer", "SoftmaxWithLossLayer", "SplitLayer"),
    *("BatchNormLayer", "BiasLayer", "DeconvolutionLayer", "ScaleLayer"),
    *("SyncedMemory", "PoolingLayer", "ConvolutionLayer"),
)


def query_used_mib() -> int:
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return sum(map(int, subprocess.run(query, capture_output=True, check=True).stdout.split()))


def sum_kernel_microseconds(ncu_log: str) -> dict[str, float]:
    """Return each kernel's total time in Nsight Compute's CSV log, longest first."""
    totals: Counter[str] = Counter()
    for record in csv.DictReader(line for line in ncu_log.splitlines() if line.startswith('"')):
        name = record["Kernel Name"].partition("(")[0].removeprefix("void ")
        totals[name] += float(record["Metric Value"].replace(",", ""))
    return {name: round(nanoseconds / 1000, 1) for name, nanoseconds in totals.most_common()}


@dataclass(frozen=True)
class Check:
    scratch_directory: Path
    deadline: float
    on_gpu: bool

    @property
    def device_options(self) -> list[str]:
        return ["--gpu", "0"] if self.on_gpu else ["--cpu"]

    @property
    def precisions(self) -> list[str]:
        return ["tf32", "float32"] if self.on_gpu else ["float32"]

    @property
    def workload_options(self) -> list[str]:
        return ["--gpu", "0", "--batch", "8"] if self.on_gpu else ["--size", "17"]

    def run_tests(self) -> Iterator[Step]:
        """Run the tests concurrently, since none is timed, in 30% of the remaining time."""
        now = time.monotonic()
        deadline = now + 0.3 * (self.deadline - now)
        backend = {"SEGAWARE_TEST_BACKEND": "gpu"} if self.on_gpu else {}
        run = partial(run_step, deadline=deadline, OMP_NUM_THREADS="1", **backend)

        def run_pytest(name: str, *arguments: str, tool: str = "", **variables: str) -> Step:
            command = [
                *PYTEST,
                *arguments,
                "--basetemp",
                self.scratch_directory / name.replace(" ", "-"),
            ]
            if tool and self.on_gpu:
                options = ["--kernel-name", "kns=segaware", "--error-exitcode", "1"]
                command = ["compute-sanitizer", "--tool", tool, *options, *command]
            return run(name, command, **variables)

        def run_layer_tests(name: str, selection: str, tool: str = "", **variables: str) -> Step:
            selection = f"gpu and ({selection})" if self.on_gpu else selection
            size = ["-m", "not large"] if tool or not self.on_gpu else []
            return run_pytest(name, "tests/layers", "-k", selection, *size, tool=tool, **variables)

        sanitizer_selection = f"{SWEEP_TEST} and float"
        small_workspace = {"SEGAWARE_GPU_PANEL_BYTES": "30000"}
        # Index 2 of a suite with four types is float on the GPU. Others have one type or two.
        suites = ":".join(f"{suite}Test*" for suite in UPSTREAM_SUITES)
        excluded = "*/1.*:*/3.*:*Gradient3D*" + ("" if self.on_gpu else ":*GPU*:*/2.*:*BrewMode")
        upstream = [BUNDLE / "upstream_tests", f"--gtest_filter={suites}-{excluded}"]
        demo = [*SEGAWARE, "demo", *self.device_options, "--out", self.scratch_directory / "demo"]
        steps = [
            partial(run_layer_tests, "layer sweeps", SWEEP_TEST),
            partial(run_layer_tests, "other layer tests", f"not {SWEEP_TEST}"),
            partial(
                run_layer_tests, "small workspace", f"{SWEEP_TEST} and Conv", **small_workspace
            ),
            partial(
                run_layer_tests, "memcheck", sanitizer_selection, "memcheck", **small_workspace
            ),
            partial(
                run_layer_tests,
                "racecheck",
                f"{sanitizer_selection} and (Loss or Conv)",
                "racecheck",
            ),
            partial(run_pytest, "exact resume and faults", "tests/training/test_faults.py"),
            partial(run_pytest, "training", "tests/training", "-k", "not test_faults"),
            partial(run, "upstream tests", upstream),
            partial(run, "demo", demo),
        ]
        with ThreadPoolExecutor(len(steps) if self.on_gpu else 1) as pool:
            yield from pool.map(lambda step: step(), steps)

    def run_benchmark(self, precision: str, compiled: str, *workloads: str) -> Step:
        name = f"{' '.join(workloads)} in {precision}" + ", compiled" * (compiled != "none")
        json_path = self.scratch_directory / f"{name}.json"
        command = [*SEGAWARE, "bench", *workloads, *self.workload_options]
        command += ["--precision", precision]
        command += ["--pytorch-python", sys.executable, "--rounds", "3", "--compile", compiled]
        step = run_step(name, [*command, "--json", json_path], self.deadline)
        # After a timeout, the file has the workloads that finished, or does not exist.
        with suppress(OSError, ValueError):
            step.measurements = json.loads(json_path.read_text())
        return step

    def time_convolutions(self) -> Iterator[Step]:
        for precision in self.precisions:
            yield self.run_benchmark(precision, "none", *CONVOLUTIONS)

    def time_nets(self) -> Iterator[Step]:
        for precision in self.precisions:
            yield self.run_benchmark(precision, "none", "segaware", "deeplab", "residual")

    def time_filters(self) -> Iterator[Step]:
        yield self.run_benchmark("float32", "none", "filter", "loss")

    def time_untuned_shapes(self) -> Iterator[Step]:
        yield self.run_benchmark(self.precisions[0], "none", "untuned")

    def time_compiled_baseline(self) -> Iterator[Step]:
        yield self.run_benchmark(self.precisions[0], "best", *CONVOLUTIONS, "loss", "filter")

    def measure_training_memory(self) -> Iterator[Step]:
        """Train the thesis's net at its batch size, and poll the driver's memory usage."""
        name, database = "batch of 30", self.scratch_directory / "crops"
        step = run_step(name, [PYTHON, "-c", WRITE_CROPS, database], self.deadline)
        if step.outcome != "passed":
            yield step
            return
        train = [
            *SEGAWARE,
            "train",
            "segaware",
            "--data",
            database,
            "--out",
            self.scratch_directory / "run",
        ]
        train += [*self.device_options, "--batch", "30", "--iterations", "4"]
        train += ["--crop", "321" if self.on_gpu else "17"]
        readings = [query_used_mib()] if self.on_gpu else []
        with ThreadPoolExecutor() as pool:
            training = pool.submit(run_step, name, train, self.deadline)
            while readings and not training.done():
                readings.append(query_used_mib())
                time.sleep(0.2)
        step = training.result()
        step.measurements["peak_mib"] = max(readings) - readings[0] if readings else None
        yield step

    def time_kernels(self) -> Iterator[Step]:
        """Profile one forward and backward pass of the whole net with Nsight Compute."""
        for precision in self.precisions if self.on_gpu else ():
            log = self.scratch_directory / f"kernels-{precision}.csv"
            command = ["ncu", "--csv", "--print-units", "base", "--log-file", log]
            command += ["--metrics", "gpu__time_duration.sum", "--profile-from-start", "off"]
            command += ["--clock-control", "none", "--cache-control", "none"]
            command += [PYTHON, "workloads.py", "profile", "segaware", "--precision", precision]
            name = f"kernels of segaware in {precision}"
            step = run_step(name, [*command, *self.workload_options], self.deadline)
            text = log.read_text() if log.exists() else ""
            step.measurements["microseconds"] = sum_kernel_microseconds(text)
            if step.outcome == "passed" and not step.measurements["microseconds"]:
                step.outcome = "failed"
            if step.outcome == "failed":
                step.output += text[-2000:]
            yield step

    def sweep_workspace(self) -> Iterator[Step]:
        for precision in self.precisions:
            command = [PYTHON, "workloads.py", "sweep", *CONVOLUTIONS, *self.workload_options]
            name = f"workspace sweep in {precision}"
            step = run_step(name, [*command, "--precision", precision], self.deadline)
            if step.outcome == "passed":
                step.measurements["milliseconds"] = json.loads(step.output.splitlines()[-1])
            yield step


# In order of importance, because the deadline may expire before the last ones run.
STAGES = {
    "tests": Check.run_tests,
    "convolutions": Check.time_convolutions,
    "nets": Check.time_nets,
    "kernels": Check.time_kernels,
    "memory": Check.measure_training_memory,
    "filters": Check.time_filters,
    "workspace": Check.sweep_workspace,
    "untuned": Check.time_untuned_shapes,
    "compiled": Check.time_compiled_baseline,
}


def run_stages(check: Check, names: list[str]) -> Iterator[Step]:
    if check.on_gpu:
        probe = run_step("device", [PYTHON, "-c", PROBE], check.deadline)
        yield probe
        if probe.outcome != "passed":
            return
    for name in names:
        yield from STAGES[name](check)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--stages", nargs="+", choices=STAGES, default=list(STAGES), help="default: all")
    add("--out", type=Path, default=Path("gpu-result.json"), metavar="FILE")
    add("--seconds", type=float, default=570, help="the time limit (default: 570)")
    add("--cpu", action="store_true", help="do a dry run on the CPU, with small inputs")
    args = parser.parse_args()
    commit = (BUNDLE / "commit.txt").read_text().strip()
    steps: list[Step] = []

    def write_results() -> None:
        results = {"commit": commit, "steps": [*map(asdict, steps)]}
        try:
            args.out.write_text(json.dumps(results, indent=1))
        except OSError as error:
            sys.exit(f"cannot write {args.out}: {error.strerror}")

    write_results()
    with tempfile.TemporaryDirectory() as directory:
        check = Check(Path(directory), time.monotonic() + args.seconds, not args.cpu)
        for step in run_stages(check, args.stages):
            steps.append(step)
            write_results()
            last_line = step.output.strip().rpartition("\n")[2]
            print(f"{step.name}: {step.outcome} in {step.seconds} s. {last_line}", flush=True)
    print(f"Results: {args.out}")
    return any(step.outcome != "passed" for step in steps)


if __name__ == "__main__":
    sys.exit(main())
