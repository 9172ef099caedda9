"""Reading and loading VGG-16's ImageNet weights, runs and snapshots."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub
import numpy as np
import pytest
from nets.helpers import (
    require_cached_weights,
)
from safetensors.numpy import load_file, save_file
from support.cli import (
    extract_error_message,
    run_cli,
    run_cli_expecting_error,
    start_cli_process,
    wait_for_process,
)
from support.training import build_train_command, run_training

from caffe.proto import caffe_pb2
from segaware.data import Database
from segaware.nets import imagenet
from segaware.nets.backbones.vgg import VGG16_WEIGHTS
from segaware.nets.model import Model
from segaware.nets.weights import read_weights


@pytest.fixture(scope="module", name="vgg16_file")
def write_vgg16_file(tmp_path_factory):
    """Write a file with timm's keys. Only the embedding's five layers have their true shapes."""
    shapes = {f"features.{index}": (1, 1, 3, 3) for index in (12, 14, 17, 19, 21, 24, 26, 28)}
    channels = (3, 64, 64, 128, 128, 256)
    for layer, index in enumerate((0, 2, 5, 7, 10)):
        shapes[f"features.{index}"] = (channels[layer + 1], channels[layer], 3, 3)
    shapes |= {"pre_logits.fc1": (8, 2, 7, 7), "pre_logits.fc2": (8, 8, 1, 1)}
    random = np.random.default_rng(0)
    tensors = {}
    for key, shape in shapes.items():
        tensors[f"{key}.weight"] = random.normal(0, 0.05, shape).astype(np.float32)
        tensors[f"{key}.bias"] = random.normal(0, 0.05, shape[0]).astype(np.float32)
    path = tmp_path_factory.mktemp("vgg16") / "model.safetensors"
    save_file(tensors, path)
    return path


def test_first_convolution_matches_torchvision_output(vgg16_file):
    image = np.random.default_rng(1).integers(0, 256, (3, 3, 3), np.uint8)
    normalized_image = (image / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    expected = np.einsum(
        "fcyx,yxc->f", load_file(vgg16_file)["features.0.weight"], normalized_image
    )
    layers = VGG16_WEIGHTS.read_layers(vgg16_file)
    for name in ("conv1_1", "emb1_1"):
        actual = np.einsum(
            "fcyx,cyx->f", layers[name][0], imagenet.PREPROCESSING.transform_image(image)
        )
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_imagenet_weights_fill_all_pretrained_layers(shapes_database, tmp_path):
    require_cached_weights(VGG16_WEIGHTS)
    options = ("--weights", "imagenet", "--iterations", 1)
    stdout = run_cli(*build_train_command(shapes_database, tmp_path, *options, model="segaware"))
    assert "from their fillers: emb_fuse1, emb_fuse2, emb_fuse3, fc8\n" in stdout
    assert "The embedding trains with the net" in stdout


def test_download_error_suggests_local_file(shapes_database, tmp_path, monkeypatch):
    def raise_connection_error(*args, **kwargs):
        raise ConnectionError("no route")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", raise_connection_error)
    message = run_cli_expecting_error(
        *build_train_command(shapes_database, tmp_path, "--weights", "imagenet")
    )
    assert "no route" in message
    assert "give that file to --weights" in message


@pytest.mark.parametrize("status", [403, 404])
def test_http_error_is_not_blamed_on_connection(shapes_database, tmp_path, status):
    requested_paths = []

    class ErrorHandler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            requested_paths.append(self.path)
            self.send_error(status)

        do_GET = do_HEAD

    with HTTPServer(("127.0.0.1", 0), ErrorHandler) as server:
        threading.Thread(target=server.serve_forever).start()
        environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "home"),
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "no_proxy": "127.0.0.1",
        }
        try:
            arguments = build_train_command(
                shapes_database, tmp_path / "run", "--weights", "imagenet"
            )
            message = extract_error_message(
                wait_for_process(start_cli_process(*arguments, env=environment)).stderr
            )
        finally:
            server.shutdown()
    assert f"the server answered {status}" in message
    assert "connection" not in message
    assert (
        f"/{VGG16_WEIGHTS.repository}/resolve/{VGG16_WEIGHTS.revision}/model.safetensors"
        in requested_paths
    )


@pytest.fixture(scope="module", name="embedding_run")
def train_embedding_run(shapes_database, vgg16_file, tmp_path_factory):
    options = ("--weights", vgg16_file, "--embedding-dim", 8, "--val", shapes_database)
    return run_training(
        shapes_database, tmp_path_factory.mktemp("embedding"), *options, model="embedding"
    )


def test_embedding_validation_reports_distances(embedding_run):
    entry = json.loads((embedding_run / "validation.jsonl").read_text())
    assert 0 < entry["same_distance"] < entry["different_distance"]


def test_imagenet_does_not_replace_trained_embedding(
    shapes_database, vgg16_file, embedding_run, tmp_path
):
    options = ("--weights", embedding_run, "--weights", vgg16_file, "--iterations", 0)
    loaded = read_weights(
        str(run_training(shapes_database, tmp_path, *options, model="embedding"))
    ).layers
    for name, blobs in read_weights(embedding_run).layers.items():
        np.testing.assert_array_equal(loaded[name][0], blobs[0])


def test_masked_net_loads_baseline_and_embedding(shapes_database, embedding_run, tmp_path):
    baseline = run_training(
        shapes_database, tmp_path / "baseline", "--iterations", 0, model="deeplab"
    )
    options = ("--weights", baseline, "--weights", embedding_run, "--iterations", 1, "--seed", 5)
    options += ("--batch", 1, "--crop", 97)  # In a smaller crop, fc6 has only its center tap.
    stdout = run_cli(
        *build_train_command(
            shapes_database, tmp_path / "run", *options, "--lr", 1e-7, model="segaware"
        )
    )
    assert "Not loaded" not in stdout
    assert "Not used" not in stdout
    assert "Hardness not loaded, so starting from its filler: conv1_1, conv1_2," in stdout
    assert "The embedding is frozen" in stdout
    model = Model.load(tmp_path / "run")
    for name, blobs in read_weights(embedding_run).layers.items():
        np.testing.assert_array_equal(model.net.params[name][0].data, blobs[0])
    hardness = json.loads((tmp_path / "run" / "hardness.json").read_text())["hardness"]
    assert len(hardness) == 15
    for name, value in hardness.items():
        assert model.net.params[name][-1].data[0] == value != 0
    with Database(shapes_database) as database:
        image = database[0].image
    np.testing.assert_allclose(model.scores(image), Model.load(baseline).scores(image), atol=2e-3)


def test_tune_embedding_updates_loaded_embedding(shapes_database, embedding_run, tmp_path):
    options = ("--weights", embedding_run, "--tune-embedding", "--iterations", 1)
    tuned = read_weights(
        str(run_training(shapes_database, tmp_path, *options, model="segaware-fc6"))
    ).layers
    for name, blobs in read_weights(embedding_run).layers.items():
        assert not np.array_equal(tuned[name][0], blobs[0])


def test_load_report_lists_unmatched_layers(shapes_database, tmp_path):
    masked_run = run_training(shapes_database, tmp_path / "aware")
    state = masked_run / "small-segaware_iter_4.solverstate"
    options = ("--weights", state, "--reinit", "classifier", "--iterations", 0)
    stdout = run_cli(
        *build_train_command(shapes_database, tmp_path / "plain", *options, model="small")
    )
    source = state.with_suffix(".caffemodel")
    assert stdout.splitlines()[:4] == [
        f"Loaded from {source}: small1, small2, small3, small4",
        f"Not used from {source}: small_emb1, embedding, classifier, scores",
        "Not loaded, so starting from their fillers: classifier",
        "Hardness dropped, as these are plain convolutions here: small4",
    ]
    source_layers, loaded_layers = (
        read_weights(run).layers for run in (masked_run, tmp_path / "plain")
    )
    np.testing.assert_array_equal(loaded_layers["small4"][0], source_layers["small4"][0])
    assert not np.array_equal(loaded_layers["classifier"][0], source_layers["classifier"][0])


def test_legacy_caffemodel_loads_with_preprocessing_note(shapes_database, tmp_path):
    legacy_net = caffe_pb2.NetParameter()
    layer = legacy_net.layers.add(name="small1")
    layer.blobs.add(num=16, channels=3, height=3, width=3, data=np.arange(432))
    layer.blobs.add(num=1, channels=1, height=1, width=16, data=np.arange(16))
    (tmp_path / "old.caffemodel").write_bytes(legacy_net.SerializeToString())
    options = ("--weights", tmp_path / "old.caffemodel", "--iterations", 0)
    assert "was trained on this net's input: BGR" in run_cli(
        *build_train_command(shapes_database, tmp_path / "run", *options)
    )
    net = Model.load(tmp_path / "run").net
    np.testing.assert_array_equal(net.params["small1"][0].data.ravel(), np.arange(432))
