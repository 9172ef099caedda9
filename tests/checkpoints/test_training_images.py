"""Which images of a database a model was trained on."""

import json
import shutil
from dataclasses import replace

import pytest
from PIL import Image
from support.cli import run_cli
from support.training import compute_version_1_fingerprint, run_training

from segaware.checkpoints.training_images import TRAINING_IMAGES_FILE, find_trained_indices
from segaware.data import Database, write_database
from segaware.demo.shapes import LABEL_SET, make_samples

SAMPLES = list(make_samples(6, 24, seed=3))


def write_subset(path, indices):
    """The ids differ between databases, so only the pixels identify an image."""
    samples = [replace(SAMPLES[index], id=f"{path.name}{index}") for index in indices]
    write_database(path, LABEL_SET, samples, overwrite=True)
    return path


@pytest.fixture(name="database")
def open_database(tmp_path):
    with Database(write_subset(tmp_path / "all", range(6))) as database:
        yield database


def test_run_records_its_images_and_those_of_its_weights(database, tmp_path):
    first = run_training(write_subset(tmp_path / "a", [4, 1]), tmp_path / "first", model="small")
    second = run_training(
        write_subset(tmp_path / "b", [2]), tmp_path / "second", "--weights", first
    )
    assert find_trained_indices(first, database) == [1, 4]
    for path in (first, tmp_path / "a", tmp_path / "b"):
        shutil.rmtree(path)
    assert find_trained_indices(second, database) == [1, 2, 4]


def test_jpeg_matches_lossless_copy_of_its_pixels(tmp_path):
    for name in ("images", "masks"):
        (tmp_path / "set" / name).mkdir(parents=True)
    Image.fromarray(SAMPLES[0].image).save(tmp_path / "set/images/a.jpg")
    Image.fromarray(SAMPLES[0].labels.astype("uint8")).save(tmp_path / "set/masks/a.png")
    (tmp_path / "classes.txt").write_text("\n".join(LABEL_SET.class_names))
    jpegs = tmp_path / "jpegs"
    run_cli(
        "data", "build", "folder", tmp_path / "set", jpegs, "--classes", tmp_path / "classes.txt"
    )
    with Database(jpegs) as database:
        write_database(tmp_path / "pngs", LABEL_SET, [SAMPLES[1], database[0]])
    with Database(tmp_path / "pngs") as database:
        assert find_trained_indices(run_training(jpegs, tmp_path / "run"), database) == [1]


def test_run_of_release_0_2_uses_its_database_while_that_is_unchanged(database, tmp_path):
    run = run_training(write_subset(tmp_path / "a", [0, 3]), tmp_path / "run")
    (run / TRAINING_IMAGES_FILE).unlink()
    fields = json.loads((run / "run.json").read_text())
    fields["data"]["fingerprint"] = compute_version_1_fingerprint(tmp_path / "a")
    (run / "run.json").write_text(json.dumps(fields))
    assert find_trained_indices(run, database) == [0, 3]
    write_subset(tmp_path / "a", [5])
    assert find_trained_indices(run, database) is None


def test_caffe_train_directory_uses_source_of_train_net(database, tmp_path):
    run_cli("net", "small", "--data", write_subset(tmp_path / "a", [5]), "--out", tmp_path / "net")
    assert find_trained_indices(tmp_path / "net", database) == [5]
    shutil.rmtree(tmp_path / "a")
    assert find_trained_indices(tmp_path / "net", database) is None


def test_moved_caffe_train_directory_uses_its_own_train_net(database, tmp_path):
    run_cli("net", "small", "--data", write_subset(tmp_path / "a", [5]), "--out", tmp_path / "net")
    moved = (tmp_path / "net").rename(tmp_path / "moved")
    assert find_trained_indices(moved, database) == [5]
    run_cli("net", "small", "--data", write_subset(tmp_path / "b", [2]), "--out", tmp_path / "net")
    assert find_trained_indices(moved, database) == [5]
