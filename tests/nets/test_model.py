"""Loading a run as a Model, and the images that it accepts."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from support.cli import run_cli
from support.training import run_training

import caffe
from caffe.proto import caffe_pb2
from segaware import UserError
from segaware.checkpoints.model_metadata import read_model_metadata
from segaware.data import Database, write_database
from segaware.demo.shapes import LABEL_SET, make_samples
from segaware.graph.prototxt import read_prototxt, serialize_prototxt
from segaware.nets.model import Model


@pytest.fixture(scope="module", name="trained_run")
def create_trained_run(shapes_database, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("model") / "run"
    return run_training(shapes_database, run_directory, "--iterations", 10, "--snapshot-every", 9)


@pytest.fixture(name="copied_run")
def copy_run(trained_run, tmp_path):
    return shutil.copytree(trained_run, tmp_path / "copy")


def test_load_resolves_a_run_and_a_solverstate_to_a_caffemodel(trained_run):
    assert Model.load(trained_run).snapshot.name == "small-segaware_iter_10.caffemodel"
    state = trained_run / "small-segaware_iter_9.solverstate"
    assert Model.load(state).snapshot == state.with_suffix(".caffemodel")
    assert Model.load(trained_run).label_set == LABEL_SET


def test_scores_match_caffe_on_the_padded_image(trained_run):
    model = Model.load(trained_run)
    net = caffe.Net(str(trained_run / "deploy.prototxt"), caffe.TEST, weights=str(model.snapshot))
    random = np.random.default_rng(0)
    for (height, width), padded in (((30, 19), (33, 25)), ((1, 1), (1, 1)), ((9, 42), (9, 49))):
        image = random.integers(0, 256, (height, width, 3), np.uint8)
        net.blobs["data"].reshape(1, 3, *padded)
        net.blobs["data"].data[...] = 0
        net.blobs["data"].data[0, :, :height, :width] = (
            model.metadata.preprocessing.transform_image(image)
        )
        expected = net.forward()["scores"][0, :, :height, :width]
        np.testing.assert_allclose(model.scores(image), expected, atol=1e-6)


def test_preprocessing_matches_the_data_layer(tmp_path):
    write_database(tmp_path / "db", LABEL_SET, make_samples(1, 17, seed=0))
    options = ("--crop", 17, "--batch", 1, "--no-mirror")
    run_cli("net", "small", "--data", tmp_path / "db", "--out", tmp_path, *options)
    net = caffe.Net(str(tmp_path / "train.prototxt"), caffe.TRAIN)
    net.forward()
    with Database(tmp_path / "db") as database:
        actual = read_model_metadata(tmp_path).preprocessing.transform_image(database[0].image)
    np.testing.assert_allclose(actual, net.blobs["data"].data[0], atol=1e-6)


def test_load_rejects_a_deploy_net_that_drops_a_hardness(copied_run):
    deploy = copied_run / "deploy.prototxt"
    deploy.write_text(deploy.read_text().replace('name: "scores"', 'name: "filter"'))
    with pytest.raises(UserError, match=r"does not match .*deploy.prototxt in filter"):
        Model.load(copied_run)


@pytest.mark.parametrize("name", ["model.json", "deploy.prototxt"])
def test_load_names_a_missing_file(copied_run, name):
    (copied_run / name).unlink()
    with pytest.raises(UserError, match=name):
        Model.load(copied_run)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps({"format_version": 2}), "format version 2.*upgrade"),
        (json.dumps({"format_version": 1}), "corrupt"),
        ("[]", "corrupt"),
        ("{", "corrupt"),
    ],
)
def test_load_rejects_newer_or_corrupt_metadata(copied_run, text, cause):
    (copied_run / "model.json").write_text(text)
    with pytest.raises(UserError, match=cause):
        Model.load(copied_run)


def test_image_may_be_a_path_a_pil_image_or_an_array(trained_run, tmp_path):
    model, path = Model.load(str(trained_run)), tmp_path / "image.png"
    array = np.random.default_rng(0).integers(0, 256, (9, 12, 3), np.uint8)
    Image.fromarray(array).save(path)
    for image in (path, str(path), Image.fromarray(array)):
        np.testing.assert_array_equal(model.scores(image), model.scores(array))
        assert model.embedding(image).shape == (model.embedding_dim, 9, 12)


@pytest.mark.parametrize(
    "image", [np.zeros((9, 9, 3)), np.zeros((9, 9), np.uint8), np.zeros((3, 9, 9), np.uint8), None]
)
def test_other_image_types_are_rejected(trained_run, image):
    with pytest.raises(UserError, match="H x W x 3"):
        Model.load(trained_run).scores(image)


def test_load_warns_about_batch_statistics(copied_run, caplog):
    with (copied_run / "deploy.prototxt").open("a") as file:
        file.write(
            'layer { name: "norm" type: "BatchNorm" bottom: "data" top: "norm" '
            "batch_norm_param { use_global_stats: false } }"
        )
    caffe.Net(str(copied_run / "deploy.prototxt"), caffe.TEST).save(
        str(snapshot := copied_run / "norm.caffemodel")
    )
    Model.load(snapshot)
    assert "layer norm normalizes each image by its own statistics" in caplog.text


def test_scores_smaller_than_the_input_are_rejected(shapes_database, tmp_path):
    run_cli("net", "small", "--data", shapes_database, "--out", tmp_path)
    deploy_path = tmp_path / "deploy.prototxt"
    deploy_net = read_prototxt(deploy_path, caffe_pb2.NetParameter())
    deploy_net.layer[-1].bottom.pop()
    deploy_net.layer[-1].interp_param.zoom_factor = 2
    deploy_path.write_text(serialize_prototxt(deploy_net))
    caffe.Net(deploy_net, caffe.TEST).save(str(tmp_path / "small_iter_0.caffemodel"))
    with pytest.raises(UserError, match="expected scores to have the size of data"):
        Model.load(tmp_path).scores(np.zeros((40, 40, 3), np.uint8))
