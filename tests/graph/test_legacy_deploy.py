"""A faulty deploy net of release 0.2.0 is replaced or refused. All others are used as they are."""

import json

import numpy as np
import pytest
from graph.helpers import format_interp
from support.cli import run_cli, run_cli_expecting_error
from support.plain_nets import format_crop, format_layer

from segaware.nets.model import Model

IMAGE = np.random.default_rng(0).integers(0, 256, (21, 30, 3), np.uint8)
INPUT = format_layer("data", "Input", "", "input_param { shape { dim: [1, 3, 17, 17] } }")
SOLVER = 'net: "train.prototxt" base_lr: 0.01 lr_policy: "fixed" max_iter: 2'
LIVE_STATISTICS = "batch_norm_param { use_global_stats: false }"


def format_conv(name, bottom, window="kernel_size: 1"):
    param = f'convolution_param {{ num_output: 4 {window} weight_filler {{ type: "xavier" }} }}'
    return format_layer(name, "Convolution", bottom, param)


def format_loss(scores, labels="label", weight=1):
    settings = f"loss_weight: {weight} propagate_down: [true, false]"
    return format_layer(f"{scores}_loss", "SoftmaxWithLoss", f"{scores} {labels}", settings)


def format_zoom(blob):
    return format_layer("zoom_scores", "Interp", f"{blob} data", top="scores")


UNPADDED = format_conv("a", "data", "kernel_size: 7")
NORMALIZED = format_layer("norm", "BatchNorm", "data", LIVE_STATISTICS) + format_conv("a", "norm")
FIRST, SECOND = format_conv("a", "data"), format_conv("b", "data")
COARSE = format_conv("scores", "data", "kernel_size: 1 stride: 2")
RENAMED_COARSE = COARSE.replace('top: "scores"', 'top: "coarse_scores"')

# The layers of a train net after SegData, and those of 0.2.0's deploy net after Input.
FAULTY_NETS = {
    "cropped labels": (
        UNPADDED + format_crop("target", "label a", 3) + format_loss("a", "target"),
        UNPADDED + format_zoom("a"),
    ),
    "side output": (
        FIRST + format_conv("b", "a") + format_loss("b") + format_loss("a"),
        FIRST + format_zoom("a"),
    ),
    "batch statistics": (NORMALIZED + format_loss("a"), NORMALIZED + format_zoom("a")),
}
CORRECT_NETS = {
    "full resolution": (FIRST + format_loss("a"), FIRST + format_zoom("a")),
    "zoom by a factor": (
        COARSE + format_interp("up", "scores", "zoom_factor: 2") + format_loss("up"),
        RENAMED_COARSE + format_zoom("coarse_scores"),
    ),
    "zoom to the labels": (
        COARSE + format_interp("up", "scores label") + format_loss("up"),
        RENAMED_COARSE + format_zoom("coarse_scores"),
    ),
}


@pytest.fixture(name="train_run")
def create_run_trainer(shapes_database, tmp_path):
    def train_run(layers, *options):
        settings = "seg_data_param { batch_size: 2 } transform_param { crop_size: 17 scale: 0.01 }"
        data = format_layer("data", "SegData", "", settings, top="data label")
        (tmp_path / "train.prototxt").write_text(data + layers)
        (solver := tmp_path / "solver.prototxt").write_text(SOLVER)
        run_cli("train", solver, "--data", shapes_database, "--out", tmp_path / "run", *options)
        return tmp_path / "run"

    return train_run


def convert_to_legacy_run(run, deploy_layers):
    metadata = json.loads((run / "model.json").read_text())
    del metadata["deploy_version"]
    (run / "model.json").write_text(json.dumps(metadata))
    (run / "deploy.prototxt").write_text(INPUT + deploy_layers)


def list_layer_names(run):
    return [layer.name for layer in Model.load(run).layers]


@pytest.mark.parametrize("name", FAULTY_NETS)
def test_faulty_net_is_rebuilt(name, train_run, caplog):
    train_layers, deploy_layers = FAULTY_NETS[name]
    run = train_run(train_layers)
    expected = Model.load(run).scores(IMAGE)
    convert_to_legacy_run(run, deploy_layers)
    np.testing.assert_array_equal(Model.load(run).scores(IMAGE), expected)
    assert "an earlier release generated it incorrectly" in caplog.text
    (run / "train.prototxt").unlink()  # The snapshot also describes the train net.
    np.testing.assert_array_equal(Model.load(run).scores(IMAGE), expected)
    assert (run / "deploy.prototxt").read_text() == INPUT + deploy_layers


@pytest.mark.parametrize("name", CORRECT_NETS)
def test_correct_net_is_kept(name, train_run, caplog):
    train_layers, deploy_layers = CORRECT_NETS[name]
    convert_to_legacy_run(run := train_run(train_layers), deploy_layers)
    assert list_layer_names(run)[-1] == "zoom_scores"
    assert "earlier release" not in caplog.text


def test_edited_net_is_kept(train_run):
    train_layers, deploy_layers = FAULTY_NETS["batch statistics"]
    run = train_run(train_layers)
    convert_to_legacy_run(run, deploy_layers.replace("zoom_scores", "my_zoom"))
    assert list_layer_names(run) == ["data", "norm", "a", "my_zoom"]


def test_new_run_keeps_an_edit_that_equals_the_legacy_net(train_run):
    train_layers, deploy_layers = FAULTY_NETS["batch statistics"]
    run = train_run(train_layers)
    (run / "deploy.prototxt").write_text(INPUT + deploy_layers)
    assert not Model.load(run).layers[1].batch_norm_param.use_global_stats


def test_main_head_is_kept(train_run):
    layers = FIRST + SECOND + format_loss("a", weight=0.4) + format_loss("b")
    convert_to_legacy_run(run := train_run(layers, "--output", "b"), SECOND + format_zoom("b"))
    assert list_layer_names(run) == ["data", "b", "zoom_scores"]


def test_auxiliary_head_is_refused_with_a_working_remedy(train_run, shapes_database, tmp_path):
    layers = FIRST + SECOND + format_loss("a") + format_loss("b", weight=0.4)
    run = train_run(layers, "--output", "a")
    expected = Model.load(run).scores(IMAGE)
    convert_to_legacy_run(run, SECOND + format_zoom("b"))
    message = run_cli_expecting_error("eval", run, "--data", shapes_database)
    assert "set --output to one of b, a" in message or "set --output to one of a, b" in message
    assert "--iterations 0" in message
    options = "--weights", run, "--iterations", 0, "--output", "a", "--out", tmp_path / "copy"
    run_cli("train", run / "solver.prototxt", "--data", shapes_database, *options)
    np.testing.assert_array_equal(Model.load(tmp_path / "copy").scores(IMAGE), expected)
