"""The CUDA build of the fork: what it does without a GPU, and how its kernels compile."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import caffe

pytestmark = pytest.mark.cuda

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = Path(sys.executable).parent
SOLVER = """
base_lr: 0.1 lr_policy: "fixed" max_iter: 3 random_seed: 1 snapshot_after_train: false
net_param {
  layer { name: "data" type: "ImageData" top: "data" top: "label"
          image_data_param { source: "images.txt" batch_size: 2 } }
  layer { name: "conv" type: "SegAwareConv" bottom: "data" bottom: "data" top: "conv"
          convolution_param { num_output: 2 kernel_size: 3 } }
  layer { name: "loss" type: "SoftmaxWithLoss" bottom: "conv" bottom: "label" top: "loss" }
}
"""


@pytest.fixture(scope="module", autouse=True, name="cmake_cache")
def read_cmake_cache():
    cache = (Path(caffe.__file__).resolve().parents[2] / "CMakeCache.txt").read_text()
    assert "CMAKE_CUDA_COMPILER" in cache, "this is not a CUDA build: run tools/test --cuda"
    return cache


@pytest.fixture(name="run_without_gpu")
def create_runner_without_gpu(tmp_path):
    """Runs a command with every GPU hidden, beside a solver whose data layer prefetches."""
    (tmp_path / "solver.prototxt").write_text(SOLVER)
    (tmp_path / "black.ppm").write_bytes(b"P6 3 3 255\n" + bytes(27))
    (tmp_path / "images.txt").write_text("black.ppm 1\n")

    def run_command(*command):
        hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
        return subprocess.run(command, cwd=tmp_path, env=hidden, capture_output=True, text=True)

    return run_command


def test_cuda_build_trains_on_cpu_without_warning(run_without_gpu):
    script = """
import caffe
caffe.init_log(1, True)
solver = caffe.get_solver("solver.prototxt")
solver.step(3)
caffe.synchronize()
print(caffe.gpu_count(), solver.net.params["conv"][1].data[1] > 0)
"""
    result = run_without_gpu(sys.executable, "-c", script)
    assert (result.returncode, result.stdout, result.stderr) == (0, "0 True\n", "")


@pytest.mark.parametrize("call", ["set_mode_gpu()", "set_device(0)", "gpu_name(0)"])
def test_pycaffe_refuses_a_missing_gpu_and_stays_on_the_cpu(run_without_gpu, call):
    script = f"""
import caffe
try:
    caffe.{call}
except caffe.CaffeError as error:
    print(error)
caffe.get_solver("solver.prototxt").step(1)
"""
    result = run_without_gpu(sys.executable, "-c", script)
    assert result.returncode == 0, result.stderr
    assert re.fullmatch(r"cannot use GPU 0: no (NVIDIA driver|CUDA-capable) .*\n", result.stdout)


@pytest.mark.parametrize(
    "command",
    [
        "caffe train -solver solver.prototxt -gpu 0",
        "caffe train -solver solver.prototxt -gpu all",
        "caffe device_query -gpu 0",
        "segaware demo --gpu 0",
    ],
)
def test_programs_reject_missing_gpu(run_without_gpu, command):
    program, *arguments = command.split()
    result = run_without_gpu(PROGRAMS / program, *arguments)
    assert result.returncode == 1
    assert re.search(r"(?i)gpu 0: .*\bno\b", result.stderr.splitlines()[-1]), result.stderr
    assert "Traceback" not in result.stderr


def test_no_kernel_spills_or_uses_local_memory(cmake_cache, tmp_path):
    nvcc = re.search(r"CMAKE_CUDA_COMPILER:\w+=(.*)", cmake_cache)[1]
    command = [nvcc, "-std=c++17", "-arch=sm_90", "-cubin", "-Xptxas=-v", "-o", tmp_path / "cubin"]
    report = subprocess.run(
        [*command, ROOT / "src/cuda/table.cu"], capture_output=True, text=True, check=True
    ).stderr
    kernels = dict(re.findall(r"Function properties for (\w+)\n\s*(.*)", report))
    assert len(kernels) >= 40
    clean = "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads"
    assert {name: use for name, use in kernels.items() if use != clean} == {}
