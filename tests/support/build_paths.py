"""The paths of the repository, its installed programs and its build artifacts."""

import sys
from pathlib import Path

import pytest

import caffe

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = Path(sys.executable).parent


def require_build_artifact(name):
    """Return a path in the build directory of `import caffe`, or skip if it is not built."""
    path = Path(caffe.__file__).resolve().parents[2] / name
    if not path.exists():
        pytest.skip(f"{path} is not built: run tools/test")
    return path
