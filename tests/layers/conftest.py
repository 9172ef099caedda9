"""Chooses where the layers run: on each instruction set, and on the GPU if there is one.

SEGAWARE_TEST_BACKEND restricts them to `gpu`, or to one name for `caffe.set_instruction_set`.
"""

import os

import numpy as np
import pytest

import caffe


def pytest_configure(config):
    config.addinivalue_line("markers", "large: too much arithmetic for an emulated device")


def list_backends():
    if selected_backend := os.environ.get("SEGAWARE_TEST_BACKEND"):
        return [selected_backend]
    return [*caffe.instruction_sets(), *(["gpu"] if caffe.gpu_count() > 0 else [])]


@pytest.fixture(autouse=True, scope="session")
def silence_logging():
    caffe.init_log(2, True)


@pytest.fixture(params=list_backends(), name="backend")
def select_backend(request):
    previous_instruction_set = caffe.instruction_set()
    if request.param == "gpu":
        caffe.set_mode_gpu()
    else:
        caffe.set_mode_cpu()
        caffe.set_instruction_set(request.param)
    yield request.param
    caffe.set_mode_cpu()
    caffe.set_instruction_set(previous_instruction_set)


@pytest.fixture(params=[np.float32, np.float64], ids=["float", "double"], name="dtype")
def select_dtype(request, backend):
    """Each precision on each backend."""
    return request.param
