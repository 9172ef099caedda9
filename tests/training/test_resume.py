"""A resume checks its snapshot and its database, and never overwrites later results."""

import json
import shutil
from dataclasses import replace

import pytest
from support.cli import run_cli, run_cli_expecting_error
from support.training import (
    compute_version_1_fingerprint,
    read_flat_weights,
    read_losses,
    run_training,
)

from caffe.proto import caffe_pb2
from segaware.data import Database, write_database
from segaware.nets.model import Model


@pytest.fixture(name="finished_run", scope="module")
def create_finished_run(shapes_database, tmp_path_factory):
    return run_training(
        shapes_database, tmp_path_factory.mktemp("run"), "--snapshot-every", 2, model="small"
    )


@pytest.fixture(name="run")
def copy_finished_run(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "run")


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def remove_files(directory, pattern):
    for path in directory.glob(pattern):
        path.unlink()


@pytest.mark.parametrize("pattern", ["*.solverstate", "*_4.solverstate"])
def test_resume_refuses_after_states_were_deleted(run, pattern):
    remove_files(run, pattern)
    expected = read_files(run)
    message = run_cli_expecting_error("train", "--resume", run)
    assert "small_iter_4.caffemodel: cannot be resumed, because its .solverstate is" in message
    assert read_files(run) == expected


@pytest.mark.parametrize("marker", ["small_iter_2.partial", "small_iter_2.solverstate.partial"])
def test_resume_restarts_after_interrupted_first_snapshot(run, finished_run, marker):
    remove_files(run, "*_4.*")
    (run / "small_iter_2.solverstate").rename(run / marker)
    assert "starts again" in run_cli("train", "--resume", run)
    assert read_flat_weights(run).tobytes() == read_flat_weights(finished_run).tobytes()
    assert not list(run.glob("*.partial"))


def drop_classifier(content):
    net = caffe_pb2.NetParameter.FromString(content)
    return caffe_pb2.NetParameter(
        layer=[layer for layer in net.layer if layer.name != "classifier"]
    ).SerializeToString()


@pytest.mark.parametrize(
    "corrupt_bytes",
    [
        lambda content: b"",
        lambda content: bytes(len(content)),
        lambda content: content[: len(content) // 2].ljust(len(content), b"\0"),
        drop_classifier,
    ],
)
def test_resume_refuses_snapshot_that_lacks_layers(run, corrupt_bytes):
    remove_files(run, "*_4.*")
    snapshot = run / "small_iter_2.caffemodel"
    snapshot.write_bytes(corrupt_bytes(snapshot.read_bytes()))
    expected = read_files(run)
    assert str(snapshot) in run_cli_expecting_error("train", "--resume", run)
    assert read_files(run) == expected


@pytest.mark.parametrize("suffix", [".caffemodel", ".solverstate"])
def test_resume_from_latest_snapshot_by_name(run, finished_run, suffix):
    remove_files(run, "*_4.*")
    run_cli("train", "--resume", run / f"small_iter_2{suffix}")
    assert read_flat_weights(run).tobytes() == read_flat_weights(finished_run).tobytes()
    assert not (run / "superseded.1").exists()


def test_resume_from_earlier_snapshot_keeps_later_ones(run, finished_run):
    (run / "small_iter_4.solverstate").write_bytes(b"corrupt")
    before = read_files(run)
    assert "superseded.1" in run_cli("train", "--resume", run / "small_iter_2.solverstate")
    assert read_flat_weights(run).tobytes() == read_flat_weights(finished_run).tobytes()
    assert read_losses(run) == read_losses(finished_run)
    archived = read_files(run / "superseded.1")
    for name in ("small_iter_4.caffemodel", "small_iter_4.solverstate", "metrics.jsonl"):
        assert archived[name] == before[name]
    assert Model.load(run / "superseded.1").snapshot.name == "small_iter_4.caffemodel"
    missing = run / "small_iter_3.caffemodel"
    assert f"{missing}: does not exist" in run_cli_expecting_error("train", "--resume", missing)


def test_resume_refuses_database_with_other_pixels(run, shapes_database, tmp_path):
    with Database(shapes_database) as database:
        samples = [replace(sample, labels=sample.labels[::-1]) for sample in database]
        write_database(tmp_path / "flipped", database.label_set, samples)
    message = run_cli_expecting_error("train", "--resume", run, "--data", tmp_path / "flipped")
    assert "is not the database that this run used" in message


def test_run_of_format_version_1_resumes(run, finished_run, shapes_database):
    remove_files(run, "*_4.*")
    (run / "training_images.json").unlink()
    fields = json.loads((run / "run.json").read_text())
    del fields["weights_digests"]
    fields["data"]["fingerprint"] = compute_version_1_fingerprint(shapes_database)
    (run / "run.json").write_text(json.dumps(fields | {"format_version": 1}))
    run_cli("train", "--resume", run)
    assert read_flat_weights(run).tobytes() == read_flat_weights(finished_run).tobytes()
    migrated, expected = (json.loads((d / "run.json").read_text()) for d in (run, finished_run))
    assert migrated["data"]["fingerprint"] == expected["data"]["fingerprint"]
