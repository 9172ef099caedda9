"""The kernels' thread pool, in a program of its own so that a deadlock is only a timeout."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from support.build_paths import ROOT

SOURCE = Path(__file__).with_name("thread_pool_checks.cpp")
CHECK_NAMES = re.findall(r'\{"(\w+)", Check', SOURCE.read_text())


@pytest.fixture(scope="module", name="executable")
def build_executable(tmp_path_factory):
    path = tmp_path_factory.mktemp("thread_pool") / "checks"
    sources = [SOURCE, ROOT / "src/cpu/threads.cpp"]
    subprocess.check_call(["g++", "-std=c++17", "-pthread", f"-I{ROOT}/src", *sources, "-o", path])
    return path


@pytest.mark.parametrize("thread_count", [2, 5])
@pytest.mark.parametrize("name", CHECK_NAMES)
def test_thread_pool(executable, name, thread_count):
    environment = os.environ | {"OMP_NUM_THREADS": str(thread_count)}
    subprocess.check_call([executable, name], env=environment, timeout=120)
