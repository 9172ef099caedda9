"""An update that does not fit in memory gets one message, and leaves no run."""

import re
import resource

import pytest
from support.cli import (
    extract_error_message,
    run_cli_expecting_error,
    start_cli_process,
    wait_for_process,
)
from support.training import build_train_command

import caffe
from segaware.utils import memory


def test_crop_past_memory_limit_is_refused(shapes_database, tmp_path):
    process = start_cli_process(
        *build_train_command(shapes_database, tmp_path / "run", "--crop", 4097, model="deeplab"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (8 * 10**9,) * 2),
    )
    message = extract_error_message(wait_for_process(process).stderr)
    gigabytes = float(re.search(r"crop 4097 needs at least ([\d.]+) GB", message)[1])
    assert gigabytes > 2 * 64 * 4097**2 * 4 / 1e9  # conv1_1 and conv1_2 alone.
    assert not (tmp_path / "run").exists()


def test_blob_past_index_range_is_refused(shapes_database, tmp_path):
    options = "--crop", 4097, "--batch", 200, "--iter-size", 1
    message = run_cli_expecting_error(
        *build_train_command(shapes_database, tmp_path / "run", *options)
    )
    assert "a blob is limited to 2^31 values" in message
    gigabytes = float(re.search(r"needs at least ([\d.]+) GB", message)[1])
    assert gigabytes > 200 * (3 + 8) * 4097**2 * 4 / 1e9  # The image and the embedding alone.
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("has_other_file", [False, True])
def test_allocation_failure_in_first_update_removes_run(
    shapes_database, tmp_path, monkeypatch, has_other_file
):
    def fail_allocation(solver, iteration_count):
        raise caffe.CaffeError("Check failed: error == cudaSuccess (2 vs. 0) out of memory")

    run = tmp_path / "run"
    if has_other_file:
        run.mkdir()
        (run / "notes.txt").touch()
    monkeypatch.setattr(caffe._caffe.Solver, "step", fail_allocation)
    assert "but the device ran out of memory" in run_cli_expecting_error(
        *build_train_command(shapes_database, run)
    )
    assert sorted(tmp_path.rglob("*")) == [run, run / "notes.txt"] * has_other_file


@pytest.mark.parametrize(
    ("membership", "limit_file"),
    [("0::/a/b", "a/memory.max"), ("4:memory:/a/b", "memory/a/memory.limit_in_bytes")],
)
def test_memory_limit_follows_ancestor_cgroup(tmp_path, monkeypatch, membership, limit_file):
    (tmp_path / "cgroup").write_text(membership + "\n")
    path = tmp_path / limit_file
    (path.parent / "b").mkdir(parents=True)
    path.write_text("1000000\n")
    (path.parent / "b" / path.name).write_text("max\n")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "_CGROUP_MEMBERSHIP", tmp_path / "cgroup")
    assert memory.read_memory_limit() == 1000000
