"""The API selects the device that the commands select. These tests mock pycaffe's GPU functions."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support.training import run_training

import caffe
import segaware
from segaware.nets import device


@pytest.fixture(scope="module", name="run")
def create_run(shapes_database, tmp_path_factory):
    return run_training(shapes_database, tmp_path_factory.mktemp("run"), "--iterations", 0)


@pytest.fixture(name="gpu_indices")
def mock_two_gpus(run, monkeypatch):
    """Return the list of the arguments of `caffe.set_device`. Nets still run on the CPU."""
    gpu_indices = []
    monkeypatch.setattr(device, "_selected_device", None)
    monkeypatch.setattr(caffe._caffe, "has_cuda", lambda: True)
    monkeypatch.setattr(caffe, "gpu_count", lambda: 2)
    monkeypatch.setattr(caffe, "gpu_name", lambda index: "mock")
    monkeypatch.setattr(caffe, "set_device", gpu_indices.append)
    monkeypatch.setattr(caffe, "set_mode_gpu", lambda: None)
    return gpu_indices


def test_load_model_selects_gpu_by_default(run, gpu_indices):
    segaware.load_model(run)
    assert gpu_indices == [0]


def test_evaluate_model_selects_gpu_for_a_path(run, shapes_database, gpu_indices):
    segaware.evaluate_model(run, shapes_database)
    assert gpu_indices == [0]


def test_load_model_keeps_selected_cpu(run, gpu_indices):
    device.use_device(cpu=True)
    segaware.load_model(run)
    assert gpu_indices == []


def test_load_model_applies_selected_gpu_in_another_thread(run, gpu_indices):
    device.use_device(gpu=1)
    with ThreadPoolExecutor() as pool:
        pool.submit(segaware.load_model, run).result()
    assert gpu_indices == [1, 1]
