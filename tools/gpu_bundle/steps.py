"""Runs one command of the bundle's check until a deadline, and records its outcome and output."""

import os
import signal
import subprocess
import sysconfig
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

BUNDLE = Path(__file__).resolve().parent
PYTHON = BUNDLE / "python/bin/python3"
CUDA_HOME = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))


@dataclass
class Step:
    name: str
    outcome: Literal["passed", "failed", "timed out"]
    seconds: float
    output: str
    measurements: dict[str, Any] = field(default_factory=dict)


def create_environment() -> dict[str, str]:
    """Return the environment of the bundle's interpreter, without any PYTHON* variable."""
    environment = {name: value for name, value in os.environ.items() if name[:6] != "PYTHON"}
    # PyTorch's copies of CUDA's libraries come first, as it needs exactly those.
    wheels = sorted(Path(sysconfig.get_path("platlib"), "nvidia").glob("*/lib"))
    libraries = [*wheels, CUDA_HOME / "lib64", os.getenv("LD_LIBRARY_PATH")]
    programs = [os.getenv("PATH"), CUDA_HOME / "bin"]
    return environment | {
        "LD_LIBRARY_PATH": os.pathsep.join(map(str, filter(None, libraries))),
        "PATH": os.pathsep.join(map(str, filter(None, programs))),
        "PYTHONNOUSERSITE": "1",
        "PYTHONUNBUFFERED": "1",
    }


def run_step(name: str, command: Sequence[str | Path], deadline: float, **variables: str) -> Step:
    start = time.monotonic()
    if start >= deadline:
        return Step(name, "timed out", 0, "")
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            process = subprocess.Popen(
                command,
                cwd=BUNDLE,
                env=create_environment() | variables,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        except OSError as error:
            return Step(name, "failed", 0, str(error))
        try:
            outcome = "failed" if process.wait(deadline - start) else "passed"
        except subprocess.TimeoutExpired:
            outcome = "timed out"
        finally:
            with suppress(ProcessLookupError):  # Also kill its child processes.
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        log.seek(0)
        return Step(name, outcome, round(time.monotonic() - start, 1), log.read()[-20_000:])
