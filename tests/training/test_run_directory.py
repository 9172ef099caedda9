"""The files of a run, and resuming one that was copied or moved."""

import json
import shutil
import struct

import pytest
from PIL import Image
from support.cli import invoke_cli, run_cli, run_cli_expecting_error
from support.training import build_train_command, read_flat_weights, read_losses, run_training
from tensorboardX.proto import event_pb2

from segaware.checkpoints.logs import read_log
from segaware.data import Database, write_database
from segaware.demo.shapes import LABEL_SET, make_samples
from segaware.evaluation import evaluate
from segaware.nets.model import Model
from segaware.training.log import read_hardness


@pytest.fixture(name="project_directory", scope="module")
def create_project_directory(shapes_database, tmp_path_factory):
    """Return a directory that contains a database and a finished run."""
    directory = tmp_path_factory.mktemp("project")
    data = shutil.copytree(shapes_database, directory / "db")
    run_training(data, directory / "run", "--val", data, "--snapshot-every", 2, "--lr", 0.01)
    return directory


def read_event_scalars(directory):
    """TensorBoard's records are a length, a checksum, an event and a checksum."""
    (path,) = directory.glob("events.out.tfevents.*")
    data, scalars = path.read_bytes(), {}
    while data:
        (length,) = struct.unpack_from("<Q", data)
        event, data = event_pb2.Event.FromString(data[12 : 12 + length]), data[16 + length :]
        for value in event.summary.value:
            scalars.setdefault(value.tag, []).append(value.simple_value)
    return scalars


def test_run_directory_records_settings_and_metrics(project_directory):
    directory, model = project_directory / "run", Model.load(project_directory / "run")
    metadata = json.loads((directory / "run.json").read_text())
    assert (metadata["model"], metadata["options"]["lr"]) == ("small-segaware", 0.01)
    assert metadata["starts"][0]["versions"].keys() >= {"segaware", "caffe", "python", "numpy"}
    assert "base_lr: 0.01\n" in (directory / "solver.prototxt").read_text()

    metrics = read_log(directory / "metrics.jsonl")
    assert [entry["iteration"] for entry in metrics] == [1, 2, 3, 4]
    rates = [0.01 * (1 - iteration / 4) ** 0.9 for iteration in range(4)]
    assert [entry["lr"] for entry in metrics] == pytest.approx(rates)

    validation = read_log(directory / "validation.jsonl")
    assert [entry["iteration"] for entry in validation] == [2, 4]
    with Database(project_directory / "db") as database:
        assert validation[-1]["mean_iou"] == evaluate(model, database).mean_iou

    hardness_blobs = {
        "small4": model.net.params["small4"][2],
        "scores": model.net.params["scores"][0],
    }
    assert json.loads((directory / "hardness.json").read_text()) == {
        "iteration": 4,
        "hardness": {name: blob.data[0] for name, blob in hardness_blobs.items()},
    }
    assert read_hardness(directory).keys() == hardness_blobs.keys()
    assert read_hardness(project_directory) == {}
    with Image.open(directory / "curves.png") as curves:
        assert curves.size == (3 * 500, 400)

    events = read_event_scalars(directory)
    assert events["train/loss"] == read_losses(directory)
    assert events["val/mean_iou"] == pytest.approx([entry["mean_iou"] for entry in validation])
    assert events["hardness/small4"][-1] == hardness_blobs["small4"].data[0]


def test_training_shows_progress_bar(shapes_database, tmp_path):
    assert "4/4" in invoke_cli(*build_train_command(shapes_database, tmp_path)).stderr


def copy_without_last_snapshot(source, target):
    shutil.copytree(source, target)
    for path in target.glob("*_iter_4.*"):
        path.unlink()
    return target


def test_copied_run_resumes_in_its_own_directory(project_directory, tmp_path):
    before = {path: path.read_bytes() for path in (project_directory / "run").iterdir()}
    copy = copy_without_last_snapshot(project_directory / "run", tmp_path / "l'été 2")
    run_cli("train", "--resume", copy)
    assert (
        read_flat_weights(copy).tobytes() == read_flat_weights(project_directory / "run").tobytes()
    )
    assert read_event_scalars(copy) == read_event_scalars(project_directory / "run")
    assert {path: path.read_bytes() for path in (project_directory / "run").iterdir()} == before


def test_resume_finds_moved_database_or_asks_for_it(shapes_database, tmp_path):
    data = shutil.copytree(shapes_database, tmp_path / "here" / "db")
    complete_run = run_training(data, tmp_path / "here" / "whole", "--snapshot-every", 2)
    expected = read_flat_weights(complete_run).tobytes()
    copy_without_last_snapshot(complete_run, tmp_path / "here" / "run")
    detached_run = copy_without_last_snapshot(complete_run, tmp_path / "alone")
    moved_directory = (tmp_path / "here").rename(tmp_path / "there")
    run_cli("train", "--resume", moved_directory / "run")
    assert read_flat_weights(moved_directory / "run").tobytes() == expected

    resume_command = ("train", "--resume", detached_run)
    assert (
        f"{data}: does not exist; pass the path of the run's database as --data"
        in run_cli_expecting_error(*resume_command)
    )
    write_database(tmp_path / "other", LABEL_SET, make_samples(7, 40, seed=1))
    assert "is not the database that this run used" in run_cli_expecting_error(
        *resume_command, "--data", tmp_path / "other"
    )
    run_cli(*resume_command, "--data", moved_directory / "db")
    assert read_flat_weights(detached_run).tobytes() == expected


def test_resume_of_finished_run_changes_nothing(project_directory, tmp_path):
    copy = shutil.copytree(project_directory / "run", tmp_path / "run")
    run_cli("train", "--resume", copy)
    for name in ("metrics.jsonl", "validation.jsonl", "small-segaware_iter_4.caffemodel"):
        assert (copy / name).read_bytes() == (project_directory / "run" / name).read_bytes()


def test_resume_refuses_invalid_run_or_changed_options(project_directory, tmp_path):
    assert "not a run directory" in run_cli_expecting_error("train", "--resume", tmp_path)
    copy = shutil.copytree(project_directory / "run", tmp_path / "run")
    assert "omit --lr, --seed." in run_cli_expecting_error(
        "train", "--resume", copy, "--lr", 1, "--seed", 0
    )
    (copy / "small-segaware_iter_4.solverstate").write_bytes(b"corrupt")
    assert "iter_4.solverstate: cannot be restored" in run_cli_expecting_error(
        "train", "--resume", copy
    )
    (copy / "run.json").write_text('{"format_version": 3}')
    assert "format version 3" in run_cli_expecting_error("train", "--resume", copy)
