"""Converted nets train, and load trained embeddings."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file
from support.cli import run_cli, run_cli_expecting_error
from support.plain_nets import (
    assert_close,
    compute_outputs,
    format_fcn,
    format_input,
    format_layer,
    load_net,
    save_net,
)

import caffe
from segaware.checkpoints.logs import read_log
from segaware.convert import Settings, convert
from segaware.nets.model import Model
from segaware.nets.weights import read_weights

MEAN, SCALE = (100, 110, 120), 0.02
BODY = format_fcn(30)
SOLVER = 'net: "train.prototxt" type: "Adam" base_lr: 0.003 lr_policy: "fixed" random_seed: 1 '


def format_train_net(database, scale=SCALE):
    transform = f"transform_param {{ crop_size: 25 mean_value: {list(MEAN)} scale: {scale} }}"
    source = f'seg_data_param {{ source: "{database}" }} {transform}'
    loss = format_layer(
        "loss", "SoftmaxWithLoss", "score label", "loss_param { ignore_label: 255 }"
    )
    return format_layer("data", "SegData", "", source, top="data label") + BODY + loss


@pytest.fixture(name="converted_directory")
def create_converted_directory(tmp_path, shapes_database):
    files = save_net(tmp_path, format_train_net(shapes_database), "train")
    run_cli("convert", *files, "--out", tmp_path / "out", "--embedding-dim", 8)
    return tmp_path / "out"


@pytest.fixture(scope="module", name="embedding_run")
def create_embedding_run(tmp_path_factory, shapes_database):
    run_directory = tmp_path_factory.mktemp("embedding") / "run"
    options = ["--iterations", "1", "--batch", "1", "--crop", "33", "--embedding-dim", "6"]
    run_cli("train", "embedding", "--data", shapes_database, "--out", run_directory, *options)
    return run_directory


def assert_trained(before, after):
    before, after = read_weights(str(before)).layers, read_weights(str(after)).layers
    for name in before:
        has_changed = [np.any(a != b) for a, b in zip(after[name], before[name], strict=True)]
        assert all(has_changed) if name != "emb_input" else not any(has_changed), name


def test_caffe_train_updates_all_weights(converted_directory):
    (converted_directory / "solver.prototxt").write_text(
        SOLVER + 'max_iter: 3 snapshot_prefix: "fcn"'
    )
    executable = Path(sys.executable).with_name("caffe")
    command = [executable, "train", "-solver", "solver.prototxt", "-weights", "train.caffemodel"]
    process = subprocess.run(command, cwd=converted_directory, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr[-2000:]
    assert_trained(
        converted_directory / "train.caffemodel", converted_directory / "fcn_iter_3.caffemodel"
    )


def test_segaware_train_reduces_loss_and_writes_model(
    converted_directory, shapes_database, tmp_path
):
    solver, run_directory = converted_directory / "solver.prototxt", tmp_path / "run"
    solver.write_text(SOLVER + "max_iter: 40 display: 10 average_loss: 10")
    weights = converted_directory / "train.caffemodel"
    run_cli(
        "train", solver, "--data", shapes_database, "--out", run_directory, "--weights", weights
    )
    losses = [entry["loss"] for entry in read_log(run_directory / "metrics.jsonl")]
    assert losses[-1] < 0.8 * losses[0]
    assert_trained(weights, run_directory)
    assert Model.load(run_directory).scores(np.zeros((30, 21, 3), np.uint8)).shape == (4, 30, 21)


def test_hardness_moves_under_default_sgd(converted_directory, shapes_database, tmp_path):
    solver, run_directory = converted_directory / "solver.prototxt", tmp_path / "run"
    solver.write_text(SOLVER.replace('type: "Adam"', "momentum: 0.9") + "max_iter: 20")
    weights = converted_directory / "train.caffemodel"
    run_cli(
        "train", solver, "--data", shapes_database, "--out", run_directory, "--weights", weights
    )
    hardness = json.loads((run_directory / "hardness.json").read_text())["hardness"]
    assert max(map(abs, hardness.values())) > 5e-4, hardness


def test_embedding_losses_are_train_phase_only(converted_directory):
    assert load_net(converted_directory / "train.prototxt").outputs == ["loss"]
    assert len(load_net(converted_directory / "train.prototxt", phase=caffe.TRAIN).outputs) == 4


@pytest.mark.parametrize(
    ("setting", "factor"),
    [("normalization: FULL", 1), ("normalize: false", 25 * 25), ("normalization: NONE", 25 * 25)],
)
def test_embedding_losses_follow_class_loss_normalization(
    tmp_path, shapes_database, setting, factor
):
    gradients = []
    for name, extra in (("mean", ""), ("other", setting)):
        text = format_train_net(shapes_database).replace(
            "ignore_label: 255", f"ignore_label: 255 {extra}"
        )
        result = convert(*save_net(tmp_path, text, name), Settings(embedding_dim=4))
        caffe.set_random_seed(1)
        net = load_net(*result.write(tmp_path / "out"), phase=caffe.TRAIN)
        net.forward()
        net.backward()
        gradients.append(np.abs(net.params["emb_fuse1"][0].diff).sum())
    assert gradients[0] > 0 and gradients[1] == pytest.approx(factor * gradients[0], rel=1e-3)


def test_class_loss_backpropagates_through_alignment_layers(tmp_path):
    files = save_net(
        tmp_path,
        format_input(1, 3, 20, 23)
        + BODY
        + format_layer("loss", "Reduction", "score", "loss_weight: 1"),
    )
    for name in ("conv1", "conv3", "fc6", "smooth"):
        settings = Settings([name], hardness=0.5, embedding_dim=4)
        net = load_net(*convert(*files, settings).write(tmp_path / name))
        compute_outputs(net)
        net.backward()
        assert np.abs(net.params["emb_fuse1"][0].diff).max() > 0


@pytest.mark.parametrize("scale", [1, SCALE])
def test_trained_embedding_is_independent_of_input_scale(
    tmp_path, shapes_database, embedding_run, scale
):
    """A deploy net declares no input scale, so the train net's weights must contain it."""
    files = save_net(tmp_path, format_train_net(shapes_database, scale), "train")
    stdout = run_cli("convert", *files, "--out", tmp_path / "out", "--weights", embedding_run)
    assert "6 channels" in stdout and "frozen" in stdout
    deploy, _ = save_net(tmp_path, format_input(1, 3, 25, 33) + BODY, "deploy")
    weights = tmp_path / "out/train.caffemodel"
    net = load_net(*convert(deploy, weights).write(tmp_path / "out"))
    image = np.random.default_rng(0).integers(0, 256, (25, 33, 3), np.uint8)
    net.forward(data=((image[..., ::-1] - np.array(MEAN)) * scale).transpose(2, 0, 1)[None])
    assert_close(net.blobs["embedding"].data[0], Model.load(embedding_run).embedding(image))


def test_convert_rejects_preprocessing_mismatch(tmp_path, shapes_database):
    prototxt, _ = save_net(tmp_path, format_train_net(shapes_database), "train")
    snapshot = tmp_path / "snapshot.caffemodel"
    load_net(prototxt, phase=caffe.TRAIN).save(str(snapshot))
    assert convert(prototxt, snapshot).weights
    prototxt.write_text(format_train_net(shapes_database, scale=1))
    message = run_cli_expecting_error("convert", prototxt, snapshot, "--out", tmp_path / "out")
    assert f"{snapshot}: was trained on" in message and "times 0.02, but" in message
    assert not (tmp_path / "out").exists()
    assert "conv1" not in convert(prototxt, snapshot, Settings(reinit=["conv1"])).weights


def test_adapter_from_other_converted_net_is_recomputed(tmp_path, shapes_database):
    first = save_net(tmp_path, format_train_net(shapes_database), "first")
    _, source_weights = convert(*first).write(tmp_path / "out")
    second = save_net(tmp_path, format_train_net(shapes_database, scale=1), "second")
    actual, expected = (
        convert(*second, embedding_weights=[source_weights]).weights,
        convert(*second).weights,
    )
    assert np.array_equal(actual["emb_input"], expected["emb_input"])
    assert "EmbeddingLoss" in str(convert(first[0], source_weights).net)


def test_trained_embedding_is_frozen_by_default(tmp_path, shapes_database, embedding_run):
    files = save_net(tmp_path, format_train_net(shapes_database), "train")
    for tune_embedding in (None, True):
        net = convert(*files, Settings(tune_embedding=tune_embedding), [embedding_run]).net
        (first,) = (layer for layer in net.layer if layer.name == "emb1_1")
        assert bool(first.param[0].lr_mult) == ("EmbeddingLoss" in str(net)) == bool(tune_embedding)
    message = run_cli_expecting_error(
        "convert", *files, "--out", tmp_path / "out", "--no-tune-embedding"
    )
    assert "would freeze an untrained embedding" in message
    message = run_cli_expecting_error(
        "convert", *files, "--out", tmp_path / "out", "--weights", files[1]
    )
    assert f"{files[1]}: contains no embedding" in message


def test_imagenet_weights_initialize_only_embedding(tmp_path):
    rng, tensors = np.random.default_rng(0), {}
    widths = {0: (64, 3), 2: (64, 64), 5: (128, 64), 7: (128, 128), 10: (256, 128)}
    keys = {
        f"features.{i}": widths.get(i, (1, 1)) for i in (*widths, 12, 14, 17, 19, 21, 24, 26, 28)
    }
    for key, shape in (keys | {"pre_logits.fc1": (4, 1), "pre_logits.fc2": (4, 4)}).items():
        tensors[f"{key}.weight"] = rng.random((*shape, 3, 3), np.float32)
        tensors[f"{key}.bias"] = rng.random(shape[0], np.float32)
    save_file(tensors, tmp_path / "vgg.safetensors")
    files = save_net(tmp_path, format_input(1, 3, 9, 9) + BODY)
    weights = convert(*files, embedding_weights=[tmp_path / "vgg.safetensors"]).weights
    assert np.array_equal(weights["emb2_1"][0], tensors["features.5.weight"])
    assert np.array_equal(weights["fc6"][0], load_net(*files).params["fc6"][0].data)
