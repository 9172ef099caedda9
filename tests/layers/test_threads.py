"""The kernels partition their work correctly for any number of threads."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from layers import sweeps
from support.layer_harness import assert_matches, create_case_net, run_case

import caffe


def check_sweep_sample():
    caffe.init_log(2, True)
    assert caffe.threads() == int(os.environ["OMP_NUM_THREADS"])
    for case in sweeps.SMALL[::5] + sweeps.LARGE[::5]:
        print(case, flush=True)
        assert_matches(run_case(create_case_net(case, np.float32), case), case, np.float32)


@pytest.mark.large
@pytest.mark.parametrize("threads", [1, 3, 16])
def test_kernels_match_reference_for_any_thread_count(threads):
    settings = {"OMP_NUM_THREADS": str(threads)}
    settings["OPENBLAS_NUM_THREADS"] = "1"  # NumPy's own pool.
    script = "from layers.test_threads import *; check_sweep_sample()"
    process = subprocess.run(
        [sys.executable, "-c", script],
        cwd=Path(__file__).parents[1],
        env=os.environ | settings,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, f"{process.stdout.splitlines()[-1:]}\n{process.stderr}"
