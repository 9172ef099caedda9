"""Upstream Caffe's own tests, on our build."""

import re
import subprocess
import sys

from support.build_paths import require_build_artifact

import caffe

# Upstream's tests call two aliases that unittest no longer has.
UNITTEST_MAIN = """
import unittest
unittest.TestCase.assertEquals = unittest.TestCase.assertEqual
unittest.TestCase.assertRaisesRegexp = unittest.TestCase.assertRaisesRegex
unittest.main(module=None)
"""


def test_unit_tests():
    # Upstream's own `runtest` leaves out the same tests where there is no GPU.
    without_gpu = [] if caffe.gpu_count() else ["--gtest_filter=-*GPU*"]
    result = subprocess.run(
        [require_build_artifact("bin/upstream_tests"), *without_gpu],
        cwd=require_build_artifact("upstream"),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, re.sub(r"(?m)^\[ *(RUN|OK|-+) *\].*\n", "", result.stdout)
    assert int(re.search(r"\[  PASSED  \] (\d+) tests", result.stdout)[1]) >= 1162


def test_pycaffe_tests(tmp_path):
    command = [
        sys.executable,
        "-c",
        UNITTEST_MAIN,
        "discover",
        require_build_artifact("upstream/python/caffe/test"),
    ]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-4000:]
    assert "Ran 52 tests" in result.stderr
    assert result.stderr.rstrip().endswith("\nOK")
