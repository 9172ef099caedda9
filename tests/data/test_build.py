"""A build writes a complete database or nothing, even after an error or a kill."""

import os
import resource
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from support.cli import CLI_COMMAND, run_cli_expecting_error
from support.data_files import (
    build_dataset,
    make_dataset_directory,
    make_gray_image,
    make_image,
    save_image,
    write_text,
)

from segaware.data import Database

SAMPLE_IDS = [f"{number:02}" for number in range(40)]


def read_directory_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def test_build_replaces_database_only_with_overwrite(tmp_path):
    make_dataset_directory(tmp_path / "old", ["old"])
    make_dataset_directory(tmp_path / "new", ["new"])
    reader = build_dataset("folder", tmp_path / "old", tmp_path / "db")
    write_text(tmp_path / "db/notes.txt", "user file")
    assert "--overwrite" in run_cli_expecting_error(
        "data", "build", "folder", tmp_path / "new", tmp_path / "db"
    )
    assert Database(tmp_path / "db").ids == ("old",)
    assert build_dataset("folder", tmp_path / "new", tmp_path / "db", "--overwrite").ids == ("new",)
    assert reader.ids == ("old",)
    assert sorted(path.name for path in (tmp_path / "db").iterdir()) == ["data.mdb", "notes.txt"]


@pytest.mark.parametrize("target", [".", "images", "classes.txt"])
def test_overwrite_rejects_path_that_is_not_a_database(tmp_path, target):
    make_dataset_directory(tmp_path)
    before = read_directory_tree(tmp_path)
    message = run_cli_expecting_error(
        "data", "build", "folder", tmp_path, tmp_path / target, "--overwrite"
    )
    assert "is not a database" in message
    assert read_directory_tree(tmp_path) == before


def test_build_accepts_empty_directory_or_missing_parents(tmp_path):
    make_dataset_directory(tmp_path)
    (tmp_path / "empty").mkdir()
    assert len(build_dataset("folder", tmp_path, tmp_path / "empty")) == 2
    assert len(build_dataset("folder", tmp_path, tmp_path / "x/y/db")) == 2


@pytest.mark.parametrize("worker_count", [1, 2])
def test_build_reports_every_invalid_file_and_keeps_old_database(tmp_path, worker_count):
    make_dataset_directory(tmp_path, SAMPLE_IDS)
    build_dataset("folder", tmp_path, tmp_path / "db")
    (tmp_path / "masks/03.png").unlink()
    (tmp_path / "images/07.png").unlink()
    write_text(tmp_path / "images/11.png", "not an image")
    write_text(tmp_path / "masks/11.png", "")
    save_image(make_gray_image(np.zeros((5, 5))), tmp_path / "masks/20.png")
    save_image(make_gray_image(np.full((12, 16), 9)), tmp_path / "masks/39.png")
    before = read_directory_tree(tmp_path)
    options = "--overwrite", "--workers", worker_count
    lines = run_cli_expecting_error(
        "data", "build", "folder", tmp_path, tmp_path / "db", *options
    ).splitlines()
    expected = [
        "6 errors",
        "images/03.png: has no mask. Add",
        "masks/07.png: has no image",
        "images/11.png: is not an image",
        "masks/11.png: is not an image",
        "masks/20.png: the labels are 5x5, but",
        "masks/39.png: has values",
    ]
    assert all(part in line for part, line in zip(expected, lines, strict=True))
    assert read_directory_tree(tmp_path) == before


def test_build_reports_shared_cause_once(tmp_path):
    make_dataset_directory(tmp_path, SAMPLE_IDS)
    for name in SAMPLE_IDS:
        save_image(make_gray_image(np.full((12, 16), 9)), tmp_path / f"masks/{name}.png")
    message = run_cli_expecting_error("data", "build", "folder", tmp_path, tmp_path / "db")
    assert all(f"masks/{name}.png" in message for name in SAMPLE_IDS)
    assert message.count("has values that match no class") == 1
    assert "has values that match no class" in message.splitlines()[1]


def test_build_result_is_independent_of_worker_count(tmp_path):
    make_dataset_directory(tmp_path, SAMPLE_IDS)
    for worker_count in "13":
        build_dataset("folder", tmp_path, tmp_path / worker_count, "--workers", worker_count)
    assert (tmp_path / "1/data.mdb").read_bytes() == (tmp_path / "3/data.mdb").read_bytes()


def test_build_leaves_no_files_if_disk_is_full(tmp_path):
    make_dataset_directory(tmp_path)
    save_image(make_image(300, 300), tmp_path / "images/a.png")
    save_image(make_gray_image(np.ones((300, 300))), tmp_path / "masks/a.png")
    before = read_directory_tree(tmp_path)
    result = subprocess.run(
        [*CLI_COMMAND, "data", "build", "folder", tmp_path, tmp_path / "db"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert "db: cannot write the database" in result.stderr
    assert "Traceback" not in result.stderr
    assert read_directory_tree(tmp_path) == before


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def test_killed_build_leaves_no_database_or_workers_and_can_be_repeated(tmp_path):
    make_dataset_directory(tmp_path, SAMPLE_IDS)
    # Opening a FIFO that has no writer blocks the build partway through.
    (tmp_path / "images/30.png").unlink()
    os.mkfifo(tmp_path / "images/30.png")
    command = ["data", "build", "folder", tmp_path, tmp_path / "db", "--workers", "2"]
    with subprocess.Popen([*CLI_COMMAND, *command], stdout=subprocess.PIPE) as process:
        try:
            children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
            wait_until(lambda: (tmp_path / ".db.building/data.mdb").exists())
            # Two workers, and multiprocessing's resource tracker.
            wait_until(lambda: not children.exists() or len(children.read_text().split()) >= 3)
            assert "another process is building" in run_cli_expecting_error(*command)
        finally:
            process.kill()
        process.communicate(timeout=60)  # The pipe closes only after every worker has exited.
    assert not (tmp_path / "db").exists()
    (tmp_path / "images/30.png").unlink()
    save_image(make_image(), tmp_path / "images/30.png")
    assert len(build_dataset("folder", tmp_path, tmp_path / "db")) == 40
    assert not (tmp_path / ".db.building").exists()
