"""The NEON kernels, cross-compiled and emulated, equal the ones that the layer tests check."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.build_paths import ROOT, require_build_artifact

DRIVER = [Path(__file__).with_name("kernel_results.cpp"), "-std=c++17", "-pthread", f"-I{ROOT}/src"]


def run_kernel_program(*command):
    output = subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "1"})
    numbers = np.frombuffer(output)
    while numbers.size:
        count, width = numbers[:2].astype(int)
        yield numbers[2 : 2 + count], {4: 2e-5, 8: 1e-12}[width]
        numbers = numbers[2 + count :]


@pytest.mark.neon
def test_neon_kernels(tmp_path):
    native, emulated = tmp_path / "native", tmp_path / "emulated"
    subprocess.check_call(
        ["g++", *DRIVER, require_build_artifact("libsegaware_kernels.a"), "-lhwy", "-o", native]
    )
    sources = [ROOT / f"src/cpu/{name}.cpp" for name in ("table", "dispatch", "threads")]
    target = [
        "HWY_COMPILE_ONLY_STATIC",
        "HWY_BASELINE_TARGETS=HWY_NEON",
        "SEGAWARE_TABLE=TableNEON",
    ]
    options = ["-O1", "-static", *(f"-D{macro}" for macro in target)]
    subprocess.check_call(["aarch64-linux-gnu-g++", *DRIVER, *sources, *options, "-o", emulated])

    pairs = list(
        zip(run_kernel_program(native), run_kernel_program("qemu-aarch64", emulated), strict=True)
    )
    assert len(pairs) > 100
    for index, ((expected, tolerance), (actual, _)) in enumerate(pairs):
        largest = np.abs(expected).max()
        assert np.abs(actual - expected).max() <= tolerance * largest and largest > 0, index
