"""Invalid input is refused before the first iteration, and leaves no run directory."""

import shutil
import subprocess
import sys
import zlib
from dataclasses import replace
from pathlib import Path

import lmdb
import numpy as np
import pytest
from support.cli import run_cli, run_cli_expecting_error
from support.training import build_train_command, run_training, write_custom_solver

from caffe.proto import caffe_pb2
from segaware.data import LabelSet, write_database
from segaware.data.records import append_checksum, strip_checksum
from segaware.demo.shapes import LABEL_SET, make_samples

FIVE_CLASSES = LabelSet.from_names("abcde")


@pytest.fixture(name="get_error_message")
def create_error_message_getter(shapes_database, tmp_path):
    def get_error_message(*options, database=shapes_database, **model):
        message = run_cli_expecting_error(
            *build_train_command(database, tmp_path / "run", *options, **model)
        )
        assert not (tmp_path / "run").exists()
        return message

    return get_error_message


def create_database(path, label_set=LABEL_SET, samples=None, **keywords):
    write_database(path, label_set, samples or make_samples(2, 20, seed=0), **keywords)
    return path


def test_class_count_mismatch_is_refused(get_error_message, shapes_database, tmp_path):
    solver = write_custom_solver(shapes_database, tmp_path / "net")
    five_class_database = create_database(tmp_path / "five", FIVE_CLASSES)
    assert f"{five_class_database}: has 5 classes, but the net gives 4" in get_error_message(
        database=five_class_database, model=solver
    )
    assert f"{five_class_database}: has 5 classes, but the model has 4" in get_error_message(
        "--val", five_class_database
    )


def test_label_out_of_range_is_refused_by_segaware_and_caffe(
    get_error_message, shapes_database, tmp_path
):
    database, key = shutil.copytree(shapes_database, tmp_path / "bad"), b"0000000006"
    with (
        lmdb.open(str(database), 2**24, lock=False) as environment,
        environment.begin(write=True) as transaction,
    ):
        record = caffe_pb2.SegRecord.FromString(strip_checksum(key, transaction.get(key)))
        record.labels = zlib.compress(np.full((40, 40), 38, "<u2").tobytes())
        transaction.put(key, append_checksum(key, record.SerializeToString()))
    assert "0-0006 has the label 38, but the classes are 0 to 3" in get_error_message(
        database=database
    )

    program = Path(sys.executable).with_name("caffe")
    solver = write_custom_solver(database, tmp_path / "net")
    result = subprocess.run([program, "train", "-solver", solver], capture_output=True, text=True)
    assert result.returncode != 0
    assert "label 38" in result.stderr


def test_database_without_class_labels_is_refused(get_error_message, tmp_path):
    unlabeled_samples = [replace(sample, labels=None) for sample in make_samples(2, 20, seed=0)]
    unlabeled_database = create_database(tmp_path / "unlabeled", samples=unlabeled_samples)
    assert "has no labels" in get_error_message(database=unlabeled_database)
    assert "has no labels" in get_error_message("--val", unlabeled_database)
    instance_database = create_database(tmp_path / "objects", instance_labels=True)
    assert "number objects, not classes" in get_error_message(database=instance_database)
    run_cli(
        *build_train_command(
            instance_database, tmp_path / "run", "--iterations", 1, model="embedding"
        )
    )


def test_unmatched_or_misshapen_weights_are_refused(get_error_message, tmp_path):
    other_run = run_training(create_database(tmp_path / "five", FIVE_CLASSES), tmp_path / "other")
    assert "iter_4.caffemodel: matches no layer" in get_error_message(
        "--weights", other_run, model="embedding"
    )
    message = get_error_message("--weights", other_run)
    assert "layer classifier has shape 5x32x1x1 + 5, but the net's has 4x32x1x1 + 4" in message
    assert "--reinit classifier" in message


def serialize_nan_weights():
    net = caffe_pb2.NetParameter()
    net.layer.add(name="small1").blobs.add(shape={"dim": [1]}, data=[np.nan])
    return net.SerializeToString()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("empty.caffemodel", b"", "holds no weights"),
        ("text.caffemodel", b"<html>Not found</html>", "not a binary .caffemodel"),
        ("cut.caffemodel", serialize_nan_weights()[:-2], "truncated"),
        ("nan.caffemodel", serialize_nan_weights(), "layer small1 holds NaN"),
        ("alone.solverstate", b"", "alone.caffemodel does not exist"),
        ("other.safetensors", b"\2\0\0\0\0\0\0\0{}", "not the model.safetensors of a model"),
    ],
)
def test_invalid_weights_file_is_refused(get_error_message, tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    message = get_error_message("--weights", tmp_path / name)
    assert message.startswith(str(tmp_path / name))
    assert cause in message


def test_used_output_directory_is_refused(shapes_database, tmp_path):
    run, net = (
        run_training(shapes_database, tmp_path / "run"),
        write_custom_solver(shapes_database, tmp_path / "net").parent,
    )
    before = {path: path.read_bytes() for path in tmp_path.glob("*/*")}
    assert f"--resume {run}" in run_cli_expecting_error(*build_train_command(shapes_database, run))
    assert "already contains model.json" in run_cli_expecting_error(
        *build_train_command(shapes_database, net)
    )
    assert {path: path.read_bytes() for path in tmp_path.glob("*/*")} == before


def test_unwritable_output_directory_is_refused(shapes_database, tmp_path):
    (tmp_path / "file").touch()
    for output_directory in (tmp_path / "file", tmp_path / "file" / "run"):
        assert f"{output_directory}: cannot be written" in run_cli_expecting_error(
            *build_train_command(shapes_database, output_directory)
        )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--batch", 0), "--batch must be from 1"),
        (("--iterations", -1), "--iterations must be from 0"),
        (("--crop", 100_000), "--crop must be from 9 to 4097"),
        (("--lr", "nan"), "--lr must be a positive number"),
        (("--seed", -1), "--seed must be from 0"),
        (("--scale", 2, 1), "--scale must be (min, max) with"),
        (("--batch", 5, "--iter-size", 2), "cannot be split"),
        (("--class-weights", "1,2"), "gives 2 weights, but"),
        (("--class-weights", "1,1,1,-1"), "not negative"),
        (("--supervision", "final"), "applies to embedding"),
        (("--reinit", "fc9"), "no layer with weights named fc9"),
        (("--weights", "nowhere"), "nowhere: no such run or snapshot"),
    ],
)
def test_invalid_option_is_refused(get_error_message, options, cause):
    assert cause in get_error_message(*options)


def test_freezing_untrained_embedding_is_refused(get_error_message):
    assert "would freeze an untrained" in get_error_message("--no-tune-embedding", model="segaware")


@pytest.mark.parametrize(
    ("edits", "cause"),
    [
        ({"edit_solver": lambda text: text + "base_rate: 1"}, 'no field named "base_rate"'),
        ({"edit_solver": lambda text: text.replace("train.proto", "gone.proto")}, "does not exist"),
        ({"edit_solver": lambda text: text.replace("poly", "polly")}, "polly"),
        ({"edit_net": lambda text: text.replace('"SegData"', '"Data"')}, "one SegData layer"),
        ({"edit_net": lambda text: text.replace('"ReLU"', '"Relu"')}, "Unknown layer type: Relu"),
    ],
)
def test_invalid_solver_or_net_is_refused(
    get_error_message, shapes_database, tmp_path, edits, cause
):
    assert cause in get_error_message(
        model=write_custom_solver(shapes_database, tmp_path / "net", **edits)
    )


def test_unknown_model_is_refused(get_error_message):
    assert "neither a solver file nor a model (deeplab-resnet, deeplab, " in get_error_message(
        model="deeplap"
    )
