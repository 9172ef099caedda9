"""A solver follows `--iterations`, and a net's input follows its initial weights."""

import re

import numpy as np
import pytest
from support.cli import run_cli, run_cli_expecting_error
from support.training import build_train_command, read_losses, run_training, write_custom_solver

from caffe.proto import caffe_pb2
from segaware.checkpoints.logs import read_log
from segaware.data import Database, LabelSet, Sample, write_database
from segaware.nets.model import Model


@pytest.mark.parametrize(
    ("policy", "compute_factor"),
    [
        ('"step" gamma: 0.1 stepsize: 400', lambda i: 0.1 ** (i // 400)),
        (
            '"multistep" gamma: 0.1 stepvalue: [600, 1000]',
            lambda i: 0.1 ** ((i >= 600) + (i >= 1000)),
        ),
        ('"exp" gamma: 0.999', lambda i: 0.999**i),
        ('"inv" gamma: 0.01', lambda i: (1 + 0.01 * i) ** -0.9),
        ('"sigmoid" gamma: 0.01 stepsize: 600', lambda i: 1 / (1 + np.exp(-0.01 * (i - 600)))),
    ],
)
def test_iterations_scales_lr_policy(shapes_database, tmp_path, policy, compute_factor):
    solver = write_custom_solver(
        shapes_database, tmp_path / "net", edit_solver=lambda s: s.replace('"poly"', policy)
    )
    assert "max_iter: 1200" in solver.read_text()
    run = run_training(shapes_database, tmp_path / "run", "--iterations", 6, model=solver)
    actual = [entry["lr"] for entry in read_log(run / "metrics.jsonl")]
    expected = [0.003 * compute_factor(i) for i in range(0, 1200, 200)]
    assert actual == pytest.approx(expected, rel=1e-3)


def change_preprocessing(net):
    return re.sub(r"scale: 0\.01\d+", "scale: 0.002", net.replace("103.53", "50"))


@pytest.mark.parametrize("model", ["small", "small-segaware", "multiscale"])
def test_net_adopts_preprocessing_of_its_weights(shapes_database, tmp_path, model):
    solver = write_custom_solver(
        shapes_database, tmp_path / "net", edit_net=change_preprocessing, model=model
    )
    source = run_training(shapes_database, tmp_path / "source", model=solver)
    run = run_training(
        shapes_database, tmp_path / "run", "--weights", source, "--iterations", 0, model=model
    )
    with Database(shapes_database) as database:
        image = database[0].image
    assert Model.load(run).metadata.preprocessing.scale == pytest.approx(0.002)
    np.testing.assert_array_equal(Model.load(run).scores(image), Model.load(source).scores(image))


def test_conflicting_preprocessing_is_refused(shapes_database, tmp_path):
    solver = write_custom_solver(
        shapes_database, tmp_path / "net", edit_net=change_preprocessing, model="small"
    )
    source = run_training(shapes_database, tmp_path / "source", model=solver)
    arguments = build_train_command(shapes_database, tmp_path / "run", "--weights", source)
    message = run_cli_expecting_error(*arguments)
    assert "times 0.002, but layer small_emb1 expects" in message
    assert "--reinit small1" in message
    assert not (tmp_path / "run").exists()
    run_cli(*arguments, "--reinit", "small1")
    preprocessing = Model.load(tmp_path / "run").metadata.preprocessing
    assert preprocessing.mean[0] == pytest.approx(103.53)


def test_net_adopts_transform_of_foreign_data_layer(shapes_database, tmp_path):
    foreign = caffe_pb2.NetParameter()
    foreign.layers.add(name="data", type="DATA", transform_param={"mean_value": [104, 117, 123]})
    layer = foreign.layers.add(name="small1")
    layer.blobs.add(num=16, channels=3, height=3, width=3, data=np.zeros(432))
    layer.blobs.add(num=1, channels=1, height=1, width=16, data=np.zeros(16))
    (tmp_path / "foreign.caffemodel").write_bytes(foreign.SerializeToString())
    run = run_training(
        shapes_database,
        tmp_path / "run",
        "--weights",
        tmp_path / "foreign.caffemodel",
        model="small",
    )
    preprocessing = Model.load(run).metadata.preprocessing
    assert (preprocessing.mean, preprocessing.scale) == ((104, 117, 123), 1)


def test_sigmoid_loss_ignores_void_and_needs_two_classes(shapes_database, tmp_path):
    def use_sigmoid_loss(net):
        net = net.replace("SoftmaxWithLoss", "SigmoidCrossEntropyLoss")
        return re.sub(r" +ignore_label: \d+\n", "", net).replace(
            "num_output: 4\n", "num_output: 1\n"
        )

    solver = write_custom_solver(
        shapes_database, tmp_path / "net", edit_net=use_sigmoid_loss, model="small"
    )
    assert "has 4 classes, but layer loss" in run_cli_expecting_error(
        *build_train_command(shapes_database, tmp_path / "a", model=solver)
    )
    sample = Sample("void", np.full((17, 17, 3), 9, np.uint8), np.full((17, 17), 255, np.uint16))
    write_database(tmp_path / "db", LabelSet.from_names(["a", "b"]), [sample])
    assert read_losses(run_training(tmp_path / "db", tmp_path / "b", model=solver)) == [0] * 4
