"""Runs the benchmark's workloads, forward and backward, in one process and without a baseline."""

import argparse
import ctypes
import json
import os
import tempfile
from pathlib import Path

import caffe
from segaware.bench.caffe_backend import CaffeBackend
from segaware.bench.job import Job
from segaware.bench.nets import build_net
from segaware.bench.workloads import WORKLOADS, Device
from segaware.graph.prototxt import serialize_prototxt

WORKSPACE_MIB = (16, 32, 128, 512, 2048)


def prepare_backend(name: str, args: argparse.Namespace) -> CaffeBackend:
    with tempfile.TemporaryDirectory() as directory:
        job = Job(Path(directory), True, Device(args.gpu, args.precision))
        job.prototxt.write_text(
            serialize_prototxt(build_net(WORKLOADS[name].resize_input(args.size, args.batch), True))
        )
        backend = CaffeBackend()
        backend.prepare_job(job)
    return backend


def sweep_workspace(args: argparse.Namespace) -> None:
    """Print the milliseconds of each workload for each limit on the workspace, as JSON."""
    milliseconds: dict[str, dict[str, float]] = {}
    for name in args.workloads:
        backend = prepare_backend(name, args)
        for mib in WORKSPACE_MIB:
            os.environ["SEGAWARE_GPU_PANEL_BYTES"] = str(mib << 20)
            backend.run_pass()
            milliseconds.setdefault(name, {})[f"{mib} MiB"] = round(1000 * backend.time_pass(), 3)
    print(json.dumps(milliseconds))


def profile_pass(args: argparse.Namespace) -> None:
    """Run one warm pass of each workload inside the range that a profiler records."""
    runtime = ctypes.CDLL(caffe._caffe.__file__)  # Finds the CUDA runtime that Caffe is linked to.
    for name in args.workloads:
        backend = prepare_backend(name, args)
        runtime.cudaProfilerStart()
        backend.run_pass()
        runtime.cudaProfilerStop()


def main() -> None:
    actions = {"sweep": sweep_workspace, "profile": profile_pass}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=actions)
    parser.add_argument("workloads", nargs="+", choices=WORKLOADS)
    parser.add_argument("--gpu", type=int)
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--size", type=int)
    parser.add_argument("--batch", type=int)
    args = parser.parse_args()
    actions[args.action](args)


if __name__ == "__main__":
    main()
