"""The CUDA build's host code, against the mock runtime and driver in mocks/."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.build_paths import require_build_artifact
from support.cli import extract_error_message, start_cli_process, wait_for_process

pytestmark = pytest.mark.cuda

MOCKS = Path(__file__).parent / "mocks"
PRELUDE = """
import ctypes, os
import numpy as np
import caffe
caffe.init_log(2, True)
mock = ctypes.CDLL(os.environ["LD_PRELOAD"])
def get_variable(name):
    return ctypes.c_int.in_dll(mock, name)
"""
SOLVER = """
base_lr: 0.1 lr_policy: "fixed"
net_param { layer { name: "data" type: "Input" top: "data" input_param { shape { dim: 3 } } } }
"""


def compile_mock(source_name, library):
    cache = require_build_artifact("CMakeCache.txt").read_text()
    nvcc = re.search(r"CMAKE_CUDA_COMPILER:\w+=(.*)", cache)[1]
    options = ["-shared", "-Xcompiler=-fPIC", "-cudart=none", "-cudadevrt=none"]
    subprocess.run([nvcc, *options, "-o", library, MOCKS / source_name], check=True)
    return library


@pytest.fixture(name="run_with_mock_runtime", scope="module")
def create_mock_runtime_runner(tmp_path_factory):
    directory = tmp_path_factory.mktemp("runtime")
    (directory / "solver.prototxt").write_text(SOLVER)
    environment = os.environ | {"LD_PRELOAD": compile_mock("runtime.cpp", directory / "mock.so")}

    def run_script(script):
        command = [sys.executable, "-c", PRELUDE + script]
        result = subprocess.run(
            command, cwd=directory, env=environment, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        return result.stdout.split()

    return run_script


def test_outdated_driver_is_reported(shapes_database, tmp_path):
    compile_mock("old_driver.cpp", tmp_path / "libcuda.so.1")
    search_path = os.pathsep.join([str(tmp_path), *filter(None, [os.getenv("LD_LIBRARY_PATH")])])
    command = (
        "train",
        "small",
        "--data",
        shapes_database,
        "--out",
        tmp_path / "run",
        "--iterations",
        0,
    )
    environment = {"LD_LIBRARY_PATH": search_path}
    cause = "the NVIDIA driver is for CUDA 11.4, and this build is for CUDA 1"

    assert cause in extract_error_message(
        wait_for_process(start_cli_process(*command, "--gpu", 0, env=environment)).stderr
    )
    by_default = wait_for_process(start_cli_process(*command, env=environment))
    assert by_default.returncode == 0
    assert re.search(f"Running on the CPU .*{cause}", by_default.stderr)


def test_solver_made_in_cpu_mode_steps_in_gpu_mode(run_with_mock_runtime):
    script = """
solver, timer = caffe.get_solver("solver.prototxt"), caffe.Timer()
caffe.set_mode_gpu()
solver.step(1)
timer.start()
caffe.set_mode_cpu()
print(solver.iter, timer.ms)
"""
    assert run_with_mock_runtime(script) == ["1", "7.0"]


def test_solver_is_freed_after_a_cuda_fault(run_with_mock_runtime):
    script = """
caffe.set_mode_gpu()
solver = caffe.get_solver("solver.prototxt")
solver.step(1)
get_variable("has_faulted").value = 1
del solver
print("freed")
"""
    assert run_with_mock_runtime(script) == ["freed"]


def test_ops_use_only_pageable_and_pooled_memory(run_with_mock_runtime):
    script = """
from segaware import ops
caffe.set_mode_gpu()
array = np.ones((3, 8, 8), np.float32)
result = ops.bilateral(array, array)
for name in ("pinned_allocation_count", "unpooled_allocation_count", "download_count"):
    print(get_variable(name).value)
del result
print(mock.count_device_allocations())
"""
    assert run_with_mock_runtime(script) == ["0", "0", "1", "0"]


def test_concatenated_diffs_take_one_transfer_and_stay_on_the_gpu(run_with_mock_runtime):
    script = """
caffe.set_mode_gpu()
blobs = caffe._caffe.BlobVec()
for size in (2, 1, 3):
    blobs.add_blob(size)
    blobs[-1].diff[...] = size
    blobs[-1]._gpu_diff_ptr  # Makes the GPU's copy the current one, as a backward pass does.
for name in ("pinned_allocation_count", "upload_count"):
    get_variable(name).value = 0
print(*caffe._caffe.concatenate_diffs(list(blobs)).astype(int))
[blob._gpu_diff_ptr for blob in blobs]
for name in ("pinned_allocation_count", "upload_count", "download_count"):
    print(get_variable(name).value)
"""
    assert run_with_mock_runtime(script) == [*"221333", "0", "0", "1"]
