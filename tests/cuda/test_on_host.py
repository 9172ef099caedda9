"""The CUDA kernels, run on the host harness in host/, and faults that it must catch."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.cuda

ROOT = Path(__file__).resolve().parents[2]
HARNESS = ROOT / "tests/cuda/host"
KERNEL_NAMES = re.findall(r"\(\*(\w+)\)\(", (ROOT / "src/kernels.hpp").read_text())


def run_command(*command, **environment):
    return subprocess.run(
        command,
        cwd=ROOT,
        env=os.environ | {"ASAN_OPTIONS": "detect_leaks=0"} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def build_harness(build_directory, kernels):
    for command in (
        ["cmake", "-S", HARNESS, "-B", build_directory, "-G", "Ninja", f"-DKERNELS={kernels}"],
        ["cmake", "--build", build_directory],
    ):
        result = run_command(*command)
        assert result.returncode == 0, result.stdout
    return build_directory


def run_layer_tests(harness, selection="cuda-host", **environment):
    # Python is not built with the sanitizer, whose runtime must come first and find C++'s `throw`.
    compiler = os.environ.get("CXX", "c++")
    runtimes = [
        run_command(compiler, f"-print-file-name={name}").stdout.strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    return run_command(
        *(sys.executable, "-m", "pytest", "tests/layers", "-qx", "--capture=sys"),
        *("-p", "cuda_host", "-p", "no:cacheprovider", "-m", "not large", "-k", selection),
        PYTHONPATH=os.pathsep.join([str(HARNESS), *filter(None, [os.environ.get("PYTHONPATH")])]),
        LD_PRELOAD=" ".join(runtimes),
        SEGAWARE_TEST_BACKEND="cuda-host",
        SEGAWARE_CUDA_HOST=str(harness / "libcuda_host.so"),
        **environment,
    )


def assert_passed(result, min_count):
    assert result.returncode == 0, result.stdout[-8000:]
    assert int(re.search(r"(\d+) passed", result.stdout)[1]) >= min_count


@pytest.fixture(scope="module", name="harness")
def create_harness():
    return build_harness(ROOT / "build/cuda-host", ROOT / "src")


@pytest.fixture(name="inject_fault")
def create_fault_injector(tmp_path):
    """Builds the harness with one piece of one kernel file replaced."""

    def build_with_fault(name, original, replacement):
        source = shutil.copytree(ROOT / "src", tmp_path / "src") / "cuda" / name
        assert original in source.read_text()
        source.write_text(source.read_text().replace(original, replacement, 1))
        return build_harness(tmp_path / "build", tmp_path / "src")

    return build_with_fault


def test_layer_tests_pass(harness):
    assert_passed(run_layer_tests(harness), min_count=600)


# The narrowest im2col chunks, which split rows and images anywhere, and slightly wider ones.
@pytest.mark.parametrize("workspace_bytes", ["1", "30000"])
def test_convolution_matches_reference_across_chunks(harness, workspace_bytes):
    selection = "cuda-host and test_matches_the_reference and Conv"
    result = run_layer_tests(harness, selection, SEGAWARE_GPU_PANEL_BYTES=workspace_bytes)
    assert_passed(result, min_count=160)


def test_norm_pooling_matches_reference_with_one_plane_per_chunk(harness):
    result = run_layer_tests(harness, "cuda-host and both_tops", SEGAWARE_GPU_PANEL_BYTES="1")
    assert_passed(result, min_count=40)


def test_every_kernel_indexes_past_2_to_the_32_entries(harness):
    assert run_command(harness / "huge_arrays").stdout.split() == KERNEL_NAMES


def test_harness_detects_loss_that_reads_only_the_first_image(inject_fault):
    harness = inject_fault("losses.cuh", "index = thread.image * hinge.entries + i", "index = i")
    result = run_layer_tests(harness, "cuda-host and EmbeddingLoss")
    assert re.search(r"FAILED .*EmbeddingLoss", result.stdout), result.stdout
    assert "Not equal to tolerance" in result.stdout


def test_harness_detects_missing_barrier(inject_fault):
    harness = inject_fault("sums.cuh", "    __syncthreads();\n  }", "  }")
    result = run_layer_tests(harness, "cuda-host and EmbeddingLoss")
    assert "Not equal to tolerance" in result.stdout


def test_harness_detects_write_past_the_end(inject_fault):
    harness = inject_fault("distances.cuh", "thread.item >= grid.items", "thread.item > grid.items")
    result = run_layer_tests(harness, "cuda-host and Im2Dist")
    assert "heap-buffer-overflow" in result.stdout


def test_harness_detects_32_bit_index(inject_fault):
    harness = inject_fault(
        "filter.cuh",
        "(Index{thread.image} * shape.channels + first) * plane",
        "(thread.image * shape.channels + first) * int(plane)",
    )
    assert "signed integer overflow" in run_command(harness / "huge_arrays").stdout
