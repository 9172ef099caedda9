"""`segaware net --val`: Caffe's own programs print the scores of `segaware eval`."""

import csv
import re
import subprocess

import numpy as np
import pytest
from support.build_paths import PROGRAMS
from support.cli import run_cli, run_cli_expecting_error
from support.training import read_flat_weights

import caffe
import segaware
from caffe.proto import caffe_pb2
from segaware.data import LabelSet, Sample, write_database
from segaware.demo.shapes import LABEL_SET, make_samples
from segaware.graph.prototxt import filter_layers_by_phase
from segaware.nets.registry import MODELS
from segaware.nets.validation_phase import compute_test_interval

IMAGE_SHAPES = [(40, 40), (33, 17), (26, 39), (3, 5), (18, 34)]
# After so little training, the predictions are varied, and sensitive to the padding.
OPTIONS = "--iterations", 2, "--snapshot-every", 1, "--lr", 1e-4, "--batch", 2, "--crop", 25


@pytest.fixture(scope="module", name="validation_database")
def create_validation_database(tmp_path_factory):
    samples = []
    for sample, (height, width) in zip(make_samples(5, 40, seed=1), IMAGE_SHAPES, strict=True):
        labels = sample.labels[:height, :width].copy()
        labels[: 2 if samples else height] = LABEL_SET.void_label  # The first image is all void.
        samples.append(Sample(sample.id, sample.image[:height, :width].copy(), labels))
    path = tmp_path_factory.mktemp("validation") / "val.lmdb"
    write_database(path, LABEL_SET, samples)
    return path


def run_caffe(*arguments):
    command = [PROGRAMS / "caffe", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stderr


@pytest.fixture(scope="module", name="trained_directory", params=["small", "small-segaware"])
def train_with_caffe(request, shapes_database, validation_database, tmp_path_factory):
    directory = tmp_path_factory.mktemp("net")
    databases = "--data", shapes_database, "--val", validation_database
    output = run_cli("net", request.param, *databases, "--out", directory, *OPTIONS)
    assert f"-iterations {len(IMAGE_SHAPES)}\n" in output
    log = run_caffe("train", "-solver", directory / "solver.prototxt")
    (directory / "caffe.log").write_text(log)
    return directory


def get_snapshot(directory, iteration):
    (path,) = directory.glob(f"*_iter_{iteration}.caffemodel")
    return path


def test_caffe_train_prints_eval_scores_in_every_test_pass(trained_directory, validation_database):
    log = (trained_directory / "caffe.log").read_text()
    expected = [
        segaware.evaluate_model(get_snapshot(trained_directory, iteration), validation_database)
        for iteration in (1, 2)
    ]
    assert expected[0].mean_iou != expected[1].mean_iou
    assert np.count_nonzero(expected[1].confusion.sum(axis=0)) > 1
    outputs = re.findall(r"Test net output #\d+: (\w+) = (\S+)", log)
    assert [name for name, _ in outputs] == ["mean_iou", "pixel_accuracy"] * 2
    values = [value for scores in expected for value in (scores.mean_iou, scores.pixel_accuracy)]
    assert [float(value) for _, value in outputs] == pytest.approx(values, abs=1e-6)
    class_iou = dict(re.findall(r"IoU of (.+): (\S+)", log))
    for name, value in zip(LABEL_SET.class_names, expected[1].class_iou, strict=True):
        assert float(class_iou.get(name, "nan")) == pytest.approx(value, abs=1e-6, nan_ok=True)


def test_caffe_test_prints_eval_scores(trained_directory, validation_database):
    snapshot = get_snapshot(trained_directory, 2)
    command = "test", "-model", trained_directory / "train.prototxt", "-weights", snapshot
    log = run_caffe(*command, "-iterations", len(IMAGE_SHAPES))
    expected = segaware.evaluate_model(snapshot, validation_database).mean_iou
    assert float(re.search(r"\] mean_iou = (\S+)", log)[1]) == pytest.approx(expected, abs=1e-6)
    assert "Set -iterations" not in log
    assert "Set -iterations or test_iter to 5" in run_caffe(*command, "-iterations", 7)


def test_parse_log_reads_both_phases(trained_directory, validation_database, tmp_path):
    def parse_log(path):
        command = [PROGRAMS / "parse_log.py", path, tmp_path / "csv"]
        return subprocess.run(command, capture_output=True, text=True)

    def read_rows(name):
        return list(csv.DictReader((tmp_path / "csv" / name).read_text().splitlines()))

    assert parse_log(trained_directory / "caffe.log").returncode == 0
    (train_row, *_), test_rows = read_rows("caffe.log.train"), read_rows("caffe.log.test")
    assert float(train_row["NumIters"]) == 0 and float(train_row["loss"]) > 0
    assert [float(row["NumIters"]) for row in test_rows] == [1, 2]
    assert 0 <= float(test_rows[0]["Seconds"]) <= float(test_rows[1]["Seconds"]) < 600
    expected = segaware.evaluate_model(trained_directory, validation_database).mean_iou
    assert float(test_rows[-1]["mean_iou"]) == pytest.approx(expected, abs=1e-6)
    result = parse_log(trained_directory / "solver.prototxt")
    assert result.returncode == 1 and result.stderr.startswith("parse_log.py: error: ")


def test_segaware_train_ignores_the_phase(trained_directory, shapes_database, tmp_path):
    name = get_snapshot(trained_directory, 2).name.partition("_iter")[0]
    run_cli("net", name, "--data", shapes_database, "--out", tmp_path / "plain", *OPTIONS)
    runs = tmp_path / "actual", tmp_path / "expected"
    for directory, run in zip((trained_directory, tmp_path / "plain"), runs, strict=True):
        solver = directory / "solver.prototxt"
        run_cli("train", solver, "--data", shapes_database, "--out", run)
    np.testing.assert_array_equal(*map(read_flat_weights, runs))
    assert len({(run / "deploy.prototxt").read_text() for run in runs}) == 1
    assert segaware.load_model(runs[0]).scores(np.zeros((9, 12, 3), np.uint8)).shape == (4, 9, 12)


def test_phase_follows_the_preprocessing_of_initial_weights(shapes_database, tmp_path):
    options = {"database": shapes_database, "max_iter": 0, "batch_size": 1, "crop_size": 17}
    source = segaware.generate_net("small", **options)
    source.data_layer.transform_param.scale = 0.5
    weights = segaware.train_model(source, output_directory=tmp_path / "source", **options)
    definition = segaware.generate_net("small", validation_database=shapes_database, **options)
    segaware.train_model(definition, output_directory=tmp_path / "run", weights=weights, **options)
    assert (tmp_path / "run/train.prototxt").read_text().count(" scale: 0.5\n") == 2


def test_converted_net_keeps_the_phase(shapes_database, validation_database, tmp_path):
    databases = "--data", shapes_database, "--val", validation_database
    run_cli("net", "small", *databases, "--out", tmp_path, *OPTIONS)
    run_cli("convert", tmp_path / "train.prototxt", "--out", tmp_path / "masked")
    path = str(tmp_path / "masked/train.prototxt")
    assert "loss" in caffe.Net(path, caffe.TRAIN).forward()
    net = caffe.Net(path, caffe.TEST)
    for _ in IMAGE_SHAPES:
        assert net.forward().keys() == {"mean_iou", "pixel_accuracy"}


@pytest.mark.parametrize("name", [name for name in MODELS if name != "embedding"])
def test_phase_preserves_train_and_deploy_nets(name, shapes_database, validation_database):
    def list_train_layers(definition):
        layers = list(filter_layers_by_phase(definition.copy().net, caffe_pb2.TRAIN))
        for layer in layers:
            layer.ClearField("include")
        return layers

    expected = segaware.generate_net(name, database=shapes_database)
    actual = segaware.generate_net(
        name, database=shapes_database, validation_database=validation_database
    )
    assert actual.build_deploy_net() == expected.build_deploy_net()
    assert list_train_layers(actual) == list_train_layers(expected)


@pytest.mark.parametrize(
    ("name", "options"),
    [("multiscale", {}), ("conv-deconv", {}), ("deeplab-resnet", {"backbone": "resnet18"})],
)
def test_phase_computes_the_deploy_net_scores(
    name, options, shapes_database, validation_database, tmp_path
):
    definition = segaware.generate_net(
        name, database=shapes_database, validation_database=validation_database, **options
    )
    definition.write_prototxts(tmp_path)
    net = caffe.Net(definition.net, caffe.TEST)
    assert net.outputs == ["mean_iou", "pixel_accuracy"]
    for layer_name, layer in net.layer_dict.items():
        if layer.type == "BatchNorm":
            net.params[layer_name][1].data[:] = net.params[layer_name][2].data[:] = 1
    net.save(str(snapshot := tmp_path / "test.caffemodel"))
    model = segaware.load_model(snapshot)
    with segaware.data.Database(validation_database) as database:
        for sample in database:
            net.forward()
            actual, expected = net.blobs["val_unpadded_scores"].data[0], model.scores(sample.image)
            np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())


def test_unusable_validation_sets_are_rejected(shapes_database, validation_database, tmp_path):
    command = "--data", shapes_database, "--out", tmp_path / "net", "--val"
    message = run_cli_expecting_error("net", "embedding", *command, validation_database)
    assert "--val: embedding has no class scores" in message
    sample = Sample("a", np.zeros((4, 4, 3), np.uint8), np.zeros((4, 4), np.uint16))
    label_set = LabelSet(("a", "b"), ((0, 0, 0), (1, 1, 1)), 255)
    write_database(tmp_path / "two.lmdb", label_set, [sample])
    message = run_cli_expecting_error("net", "small", *command, tmp_path / "two.lmdb")
    assert "has 2 classes, but the model has 4" in message
    assert not (tmp_path / "net").exists()


@pytest.mark.parametrize(
    ("max_iter", "snapshot_interval", "expected"),
    [(20000, 500, 500), (1200, 500, 600), (499, 500, 499), (1009, 500, 1009), (8, 0, 8), (0, 5, 1)],
)
def test_interval_divides_max_iter(max_iter, snapshot_interval, expected):
    assert compute_test_interval(max_iter, snapshot_interval) == expected
