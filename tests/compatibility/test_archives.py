"""Files that earlier revisions wrote still open, score and resume, and keep their stored keys.

`generate_archive.py` writes the archives. These tests use only the command line and public names.
"""

import hashlib
import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from support.cli import run_cli

from caffe.proto import caffe_pb2
from segaware.data import Database
from segaware.nets.model import Model

ARCHIVE_DIRECTORY = Path(__file__).parent / "archives"
NEWEST_ARCHIVE = "database-v2"
FULL_ARCHIVES = ["release-0.2.0", NEWEST_ARCHIVE]
ALL_ARCHIVES = ["tuning-v1", *FULL_ARCHIVES]
# Instruction sets round differently, which can change the label of a few of the 6,400 pixels.
METRIC_TOLERANCE = 0.002
METRICS = ("mean_iou", "pixel_accuracy", "class_accuracy", "boundary_iou", "class_iou")


@pytest.fixture(name="enter_archive")
def provide_archive_extractor(tmp_path, monkeypatch):
    """The function extracts an archive, changes to its directory, and returns `expected.json`."""

    def enter_archive(name):
        with tarfile.open(ARCHIVE_DIRECTORY / f"{name}.tar.xz") as archive:
            archive.extractall(tmp_path / name, filter="data")
        monkeypatch.chdir(tmp_path / name)
        return read_json("expected.json")

    yield enter_archive
    shutil.rmtree(tmp_path)  # An extracted archive takes 43 MB.


def run_command(command):
    run_cli(*command.split())


def read_json(path):
    return json.loads(Path(path).read_text())


def read_json_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def hash_array(array):
    return None if array is None else hashlib.sha256(array.tobytes()).hexdigest()[:16]


def stat_files(directory, *patterns):
    """Return values that change if a matching file is rewritten, even with the same content."""
    paths = [path for pattern in patterns for path in Path(directory).glob(pattern)]
    assert paths
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in paths}


def list_key_paths(value, prefix=""):
    """Return every key of a JSON value as a path, such as `/data/fingerprint`."""
    if isinstance(value, list):
        return {path for item in value for path in list_key_paths(item, f"{prefix}[]")}
    if not isinstance(value, dict):
        return set()
    return {
        path
        for key, item in value.items()
        for path in (f"{prefix}/{key}", *list_key_paths(item, f"{prefix}/{key}"))
    }


def assert_keys_preserved(expected_directory, actual_directory):
    """Every JSON file must still be written, with all of its keys. New keys are allowed."""
    paths = [*Path(expected_directory).rglob("*.json"), *Path(expected_directory).rglob("*.jsonl")]
    assert paths
    for path in paths:
        read = read_json if path.suffix == ".json" else read_json_lines
        actual_path = Path(actual_directory, path.relative_to(expected_directory))
        missing_keys = list_key_paths(read(path)) - list_key_paths(read(actual_path))
        assert not missing_keys, f"{actual_path} lacks {sorted(missing_keys)}"


def assert_run_scores(run_directory, expected, score_tolerance=1e-4):
    run_command(f"eval {run_directory} --data val.lmdb --json scores.json")
    actual, evaluation = read_json("scores.json"), expected["evaluation"]
    assert list_key_paths(evaluation) <= list_key_paths(actual)
    for key in evaluation.keys() & {"refine", "images", "class_names", "trained_images"}:
        assert actual[key] == evaluation[key], f"{run_directory}: {key}"
    for key in METRICS:
        np.testing.assert_allclose(
            actual[key], evaluation[key], atol=METRIC_TOLERANCE, err_msg=f"{run_directory}: {key}"
        )
    with Database("val.lmdb") as database:
        scores = Model.load(Path(run_directory)).scores(database[0].image)
    np.testing.assert_allclose(
        scores[:, ::13, ::13], expected["scores"], score_tolerance, score_tolerance
    )


def list_result_rows(recipe_directory):
    keys = ("run", "refine", "held_out", "mean_iou", "pixel_accuracy", "confusion")
    systems = read_json(f"{recipe_directory}/results.json")["systems"]
    return {name: {key: row[key] for key in keys} for name, row in systems.items()}


@pytest.mark.parametrize(
    ("message_type", "expected"),
    [
        (caffe_pb2.SegRecord, "1 id, 2 height, 3 width, 4 image, 5 labels"),
        (caffe_pb2.SegDatabaseInfo.SizeCount, "1 height, 2 width, 3 count"),
        (
            caffe_pb2.SegDatabaseInfo,
            "1 format_version, 2 count, 3 class_name, 4 palette, 5 void_label, 6 labelled, "
            "7 instance_labels, 8 class_pixels, 9 void_pixels, 10 description, 11 size, "
            "16 mask_value",
        ),
    ],
)
def test_database_messages_keep_field_numbers(message_type, expected):
    actual = {f"{field.number} {field.name}" for field in message_type.DESCRIPTOR.fields}
    assert actual >= set(expected.split(", "))


@pytest.mark.parametrize("archive", ALL_ARCHIVES)
def test_databases_return_recorded_samples(enter_archive, archive):
    for path, expected in enter_archive(archive)["databases"].items():
        with Database(path) as database:
            label_set = json.loads(json.dumps(vars(database.label_set)))
            assert label_set.items() >= expected["label_set"].items()
            assert database.info.description == expected["description"]
            assert list(database.info.class_pixels) == expected["class_pixels"]
            samples = [[s.id, hash_array(s.image), hash_array(s.labels)] for s in database]
            assert samples == expected["samples"]
        run_command(f"data info {path}")


@pytest.mark.parametrize("archive", ALL_ARCHIVES)
def test_runs_and_tunings_reproduce_recorded_scores(enter_archive, archive):
    for run_directory, expected in enter_archive(archive)["runs"].items():
        assert_run_scores(run_directory, expected)


@pytest.mark.parametrize("archive", ALL_ARCHIVES)
def test_finished_run_resumes_without_training(enter_archive, archive):
    enter_archive(archive)
    expected = stat_files("runs/finished", "*.caffemodel")
    run_command("train --resume runs/finished")
    assert stat_files("runs/finished", "*.caffemodel") == expected


@pytest.mark.parametrize("archive", FULL_ARCHIVES)
def test_interrupted_run_resumes_to_recorded_result(enter_archive, archive):
    expected = enter_archive(archive)["resumed"]
    metadata = read_json("runs/interrupted/run.json")
    earlier_entries = read_json_lines("runs/interrupted/metrics.jsonl")
    run_command("train --resume runs/interrupted")

    entries = read_json_lines("runs/interrupted/metrics.jsonl")
    assert entries[: len(earlier_entries)] == earlier_entries
    np.testing.assert_allclose([entry["loss"] for entry in entries], expected["losses"], 1e-3)
    assert_run_scores("runs/interrupted", expected, score_tolerance=1e-2)
    rewritten = read_json("runs/interrupted/run.json")
    assert rewritten["options"].items() >= metadata["options"].items()
    assert [start["iteration"] for start in rewritten["starts"]] == [0, len(earlier_entries)]
    for key in ("model", "weights", "reinit", "precision", "loading"):
        assert rewritten[key] == metadata[key]


@pytest.mark.parametrize("archive", FULL_ARCHIVES)
def test_finished_recipe_repeats_no_training_and_keeps_results(enter_archive, archive):
    command = enter_archive(archive)["commands"]["recipe"]
    patterns = ["*/*.caffemodel", "*/run.json", "data/*/data.mdb"]
    if archive == NEWEST_ARCHIVE:  # The measurements of 0.2.0 do not identify their database.
        patterns += ["scores/*/*.json", "*/choice.json"]
    expected_files, expected_rows = stat_files("recipe", *patterns), list_result_rows("recipe")
    stage_keys = read_json("recipe/recipe.json")["stages"].keys()
    run_command(f"{command} --out recipe")
    assert stat_files("recipe", *patterns) == expected_files
    assert list_result_rows("recipe") == expected_rows
    assert read_json("recipe/recipe.json")["stages"].keys() == stage_keys


@pytest.mark.parametrize("archive", FULL_ARCHIVES)
def test_interrupted_recipe_resumes_without_retraining(enter_archive, archive):
    command = enter_archive(archive)["commands"]["recipe"]
    directory, log = "recipe-interrupted", "recipe-interrupted/multiscale-final/metrics.jsonl"
    patterns = ("multiscale-gaussian/*", "multiscale-laplacian/*", "data/*/data.mdb")
    expected_files, (first_entry,) = stat_files(directory, *patterns), read_json_lines(log)
    run_command(f"{command} --out {directory}")
    assert stat_files(directory, *patterns) == expected_files
    assert read_json_lines(log)[:-1] == [first_entry]
    assert list_result_rows(directory).keys() == list_result_rows("recipe").keys()
    expected_stages = read_json("recipe/recipe.json")["stages"]
    assert read_json(f"{directory}/recipe.json")["stages"].keys() == expected_stages.keys()


def test_new_runs_and_tunings_keep_stored_keys(enter_archive):
    commands = enter_archive(NEWEST_ARCHIVE)["commands"]
    Path("runs").rename("old-runs")
    run_command(commands["train"])
    run_command(commands["train_interrupted"])
    run_command("tune runs/finished --data val.lmdb --refine rgb-crf --trials 2")
    assert_keys_preserved("old-runs/tuned-rgb", "runs/finished")
    assert_keys_preserved("old-runs/interrupted", "runs/interrupted")
    for name in ("model.json", "training_images.json"):
        actual = read_json(f"runs/finished/{name}")
        for key, value in read_json(f"old-runs/finished/{name}").items():
            if isinstance(value, dict):
                assert actual[key].items() >= value.items()
            else:
                assert actual[key] == value
    expected, actual = (read_json(f"{path}/finished/run.json") for path in ("old-runs", "runs"))
    assert actual["options"].items() >= expected["options"].items()
    assert actual["data"]["fingerprint"] == expected["data"]["fingerprint"]


def test_new_recipe_keeps_stored_keys_and_holdout_split(enter_archive):
    command = enter_archive(NEWEST_ARCHIVE)["commands"]["recipe"]
    run_command(f"{command} --out new-recipe")
    # The keys of these depend on which refiner wins. `scores/` has the same file types.
    for path in ("multiscale/tuning.json", "conv-deconv/tuning.json"):
        Path("recipe", path).unlink()
    expected_results = read_json("recipe/results.json")
    Path("recipe/results.json").unlink()
    assert_keys_preserved("recipe", "new-recipe")
    actual_results = read_json("new-recipe/results.json")
    assert expected_results.keys() <= actual_results.keys()
    assert list_key_paths(expected_results["systems"]) <= list_key_paths(actual_results["systems"])
    expected, actual = (read_json(f"{path}/recipe.json") for path in ("recipe", "new-recipe"))
    assert actual["terms"].items() >= expected["terms"].items()
    for part in ("data/fit", "data/held-out"):
        assert Database(f"new-recipe/{part}").ids == Database(f"recipe/{part}").ids
