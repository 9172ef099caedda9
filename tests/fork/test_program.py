"""The `caffe` program, as pip installs it and as CMake builds it."""

import os
import re
import subprocess

import pytest
from support.build_paths import PROGRAMS, require_build_artifact

NET = """
layer { name: "data" type: "DummyData" top: "x" top: "target" dummy_data_param {
  shape { dim: 2 dim: 3 dim: 6 dim: 6 } shape { dim: 2 dim: 1 dim: 4 dim: 4 }
  data_filler { type: "gaussian" } data_filler { value: 2 } } }
layer { name: "conv" type: "SegAwareConv" bottom: "x" bottom: "x" top: "y"
  convolution_param { num_output: 1 kernel_size: 3 } }
layer { name: "loss" type: "EuclideanLoss" bottom: "y" bottom: "target" top: "loss" }
"""
SOLVER = """net: "net.prototxt" base_lr: 0.005 lr_policy: "fixed" max_iter: 100 random_seed: 1
snapshot_prefix: "model"
"""


@pytest.fixture(params=["pip", "cmake"], name="run")
def create_program_runner(request, tmp_path):
    program = PROGRAMS / "caffe" if request.param == "pip" else require_build_artifact("bin/caffe")
    (tmp_path / "net.prototxt").write_text(NET)
    (tmp_path / "solver.prototxt").write_text(SOLVER)
    environment = os.environ | {
        "GLOG_minloglevel": "0",
        "GLOG_logtostderr": "1",
        "PYTHONPATH": os.pathsep.join([os.environ.get("PYTHONPATH", ""), str(tmp_path)]),
    }
    return lambda line: subprocess.run(
        [program, *line.split()], cwd=tmp_path, env=environment, capture_output=True, text=True
    )


def test_train_test_and_time(run):
    assert run("train -solver solver.prototxt").returncode == 0
    tested = run("test -model net.prototxt -weights model_iter_100.caffemodel")
    # The untrained loss is 32.
    assert float(re.search(r"Loss: (\S+)", tested.stderr)[1]) < 0.1
    assert "Average Backward pass" in run("time -model net.prototxt -iterations 2").stderr


def test_invalid_input_gives_one_message(run):
    result = run("train -solver absent.prototxt")
    assert result.returncode == 1
    assert result.stderr == "caffe: absent.prototxt: No such file or directory\n"


@pytest.mark.parametrize("run", ["pip"], indirect=True)
def test_python_layers(run, tmp_path):
    (tmp_path / "talk.py").write_text(
        "import caffe\n"
        "class Talk(caffe.Layer):\n"
        "    def reshape(self, bottom, top): pass\n"
        "    def forward(self, bottom, top): print(self.param_str, bottom[0].data.shape)\n"
    )
    (tmp_path / "net.prototxt").write_text(
        NET + 'layer { name: "t" type: "Python" bottom: "y" '
        'python_param { module: "talk" layer: "Talk" param_str: "saw" } }'
    )
    result = run("train -solver solver.prototxt")
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("saw (2, 1, 4, 4)") == 100


@pytest.mark.parametrize("run", ["pip"], indirect=True)
@pytest.mark.parametrize(
    ("layer", "cause"), [('"Log"', "output"), ('"Power" power_param { power: 0.5 }', "gradient")]
)
def test_train_stops_before_non_finite_update(run, tmp_path, layer, cause):
    """`y` starts at 0, where the logarithm and the slope of the square root are infinite."""
    culprit = f'layer {{ name: "culprit" bottom: "y" top: "z" type: {layer} }}\n'
    net = NET.replace('bottom: "y"', 'bottom: "z"')
    loss = 'layer { name: "loss"'
    (tmp_path / "net.prototxt").write_text(net.replace(loss, culprit + loss))
    result = run("train -solver solver.prototxt")
    assert result.returncode == 1
    assert f"after 0 iterations: the {cause} of layer culprit is not finite" in result.stderr
    assert not list(tmp_path.glob("model_iter_*"))


@pytest.mark.parametrize("run", ["pip"], indirect=True)
def test_train_never_saves_non_finite_weights(run, tmp_path):
    solver = SOLVER.replace("0.005", "3e38").replace("max_iter: 100", "max_iter: 1")
    (tmp_path / "solver.prototxt").write_text(solver)
    result = run("train -solver solver.prototxt")
    assert result.returncode == 1
    assert "the weights of layer conv are not finite" in result.stderr
    assert not list(tmp_path.glob("model_iter_*"))


@pytest.mark.parametrize("run", ["pip"], indirect=True)
def test_train_refuses_to_resume_from_empty_weights(run, tmp_path):
    assert run("train -solver solver.prototxt").returncode == 0
    (tmp_path / "model_iter_100.caffemodel").write_bytes(b"")
    result = run("train -solver solver.prototxt -snapshot model_iter_100.solverstate")
    assert result.returncode == 1
    assert "model_iter_100.caffemodel': it has no weights for layer conv" in result.stderr
