"""Runs that are killed or cannot write must resume to the weights of an uninterrupted run."""

import os
import resource
import signal

import numpy as np
import pytest
from support import cli
from support.cli import (
    extract_error_message,
    run_cli,
    run_cli_expecting_error,
    start_cli_process,
    wait_for_process,
)
from support.training import (
    build_train_command,
    convert_to_sgd,
    read_flat_weights,
    read_losses,
    run_training,
    wait_until,
    write_custom_solver,
)

from segaware.checkpoints.logs import read_log
from segaware.checkpoints.model_directory import index_snapshots
from segaware.nets.model import Model
from segaware.training import loop

# Scale, crop, mirror, dropout, two micro-batches, and several epochs of Adam.
MAX_ITER = 200
JOB_OPTIONS = (
    "--iterations",
    MAX_ITER,
    "--batch",
    4,
    "--iter-size",
    2,
    "--scale",
    0.5,
    1.5,
    "--seed",
    3,
)


@pytest.fixture(name="uninterrupted_run", scope="module")
def create_uninterrupted_run(shapes_database, tmp_path_factory):
    return run_training(shapes_database, tmp_path_factory.mktemp("uninterrupted"), *JOB_OPTIONS)


def resume_and_compare(run, uninterrupted_run):
    run_cli("train", "--resume", run)
    final_name = f"small-segaware_iter_{MAX_ITER}.caffemodel"
    assert (
        read_flat_weights(run / final_name).tobytes()
        == read_flat_weights(uninterrupted_run / final_name).tobytes()
    )
    assert read_losses(run) == read_losses(uninterrupted_run)
    assert not list_partial_snapshots(run) and not list(run.glob(".*.partial"))


def list_partial_snapshots(run, infix="."):
    names = [path.name for path in run.glob(f"*_iter_*{infix}*")]
    return [name for name in names if not name.endswith((".caffemodel", ".solverstate"))]


def kill_when(condition, process):
    """Suspend `process`, check that `condition` still holds, and kill it in that state."""

    def suspend_if_condition():
        if not condition():
            return False
        os.kill(process.pid, signal.SIGSTOP)
        os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        if condition():
            return True
        os.kill(process.pid, signal.SIGCONT)
        return False

    try:
        wait_until(suspend_if_condition, process)
    finally:
        process.kill()
    assert wait_for_process(process).returncode == -signal.SIGKILL


def test_resume_after_kills_in_mid_snapshot_is_bit_identical(
    shapes_database, uninterrupted_run, tmp_path
):
    process = start_cli_process(
        *build_train_command(shapes_database, tmp_path, *JOB_OPTIONS, "--snapshot-every", 3)
    )
    kill_when(
        lambda: len(read_losses(tmp_path)) > 3 and list_partial_snapshots(tmp_path, "caffemodel"),
        process,
    )
    assert Model.load(tmp_path).snapshot.exists()
    (tmp_path / "small-segaware_iter_1.caffemodel.partial").touch()  # No snapshot will replace it.
    (tmp_path / ".segaware-1.partial").touch()
    iteration_count = len(read_losses(tmp_path))
    process = start_cli_process("train", "--resume", tmp_path)
    kill_when(
        lambda: (
            len(read_losses(tmp_path)) > iteration_count
            and list_partial_snapshots(tmp_path, "state")
        ),
        process,
    )
    assert max(index_snapshots(tmp_path)) > max(index_snapshots(tmp_path, ".solverstate"))
    resume_and_compare(tmp_path, uninterrupted_run)


def test_resume_after_kills_before_and_between_snapshots(
    shapes_database, uninterrupted_run, tmp_path
):
    process = start_cli_process(
        *build_train_command(
            shapes_database,
            tmp_path,
            *JOB_OPTIONS,
            "--snapshot-every",
            45,
            "--val",
            shapes_database,
        )
    )
    kill_when((tmp_path / "run.json").exists, process)
    assert not index_snapshots(tmp_path)
    process = start_cli_process("train", "--resume", tmp_path)
    kill_when(lambda: len(read_losses(tmp_path)) > 45 and len(read_losses(tmp_path)) % 45, process)
    resume_and_compare(tmp_path, uninterrupted_run)
    validated_iterations = [entry["iteration"] for entry in read_log(tmp_path / "validation.jsonl")]
    assert validated_iterations == [45, 90, 135, 180, 200]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_writes_snapshot_and_exits(
    shapes_database, uninterrupted_run, tmp_path, signal_number
):
    process = start_cli_process(*build_train_command(shapes_database, tmp_path, *JOB_OPTIONS))
    wait_until(lambda: read_losses(tmp_path), process)
    process.send_signal(signal.SIGSTOP)
    try:
        assert "another process is training" in run_cli_expecting_error(
            "train", "--resume", tmp_path
        )
    finally:
        process.send_signal(signal_number)
        process.send_signal(signal.SIGCONT)
    result = wait_for_process(process)
    assert result.returncode == 128 + signal_number
    assert f"segaware train --resume {tmp_path}" in result.stdout
    assert (
        list(index_snapshots(tmp_path, ".solverstate"))
        == [len(read_losses(tmp_path))]
        != [MAX_ITER]
    )
    resume_and_compare(tmp_path, uninterrupted_run)


def stop_in_validation(monkeypatch, shapes_database, run):
    """Leave a run of JOB_OPTIONS at its snapshot of iteration 50."""

    def interrupt_validation(snapshot, database):
        signal.raise_signal(signal.SIGINT)
        raise AssertionError("the signal did not end the validation")

    with monkeypatch.context() as patch:
        patch.setattr(loop, "validate_snapshot", interrupt_validation)
        options = ("--snapshot-every", 50, "--val", shapes_database)
        assert (
            cli.invoke_cli(
                *build_train_command(shapes_database, run, *JOB_OPTIONS, *options)
            ).returncode
            == 130
        )


def test_signal_interrupts_validation_and_resume_repeats_it(shapes_database, tmp_path, monkeypatch):
    stop_in_validation(monkeypatch, shapes_database, tmp_path)
    run_cli("train", "--resume", tmp_path)
    assert read_log(tmp_path / "validation.jsonl")[0]["iteration"] == 50


@pytest.mark.parametrize("failing_write", ["caffemodel", "solverstate", "logs"])
def test_full_disk_keeps_last_snapshot_intact(
    shapes_database, uninterrupted_run, tmp_path, monkeypatch, failing_write
):
    stop_in_validation(monkeypatch, shapes_database, tmp_path)
    expected_files = {path: path.read_bytes() for path in tmp_path.glob("*_iter_50.*")}
    failing_file = (
        "metrics.jsonl" if failing_write == "logs" else f"small-segaware_iter_50.{failing_write}"
    )
    limit = (tmp_path / failing_file).stat().st_size + (500 if failing_write == "logs" else -500)
    result = wait_for_process(
        start_cli_process(
            *("train", "--resume", tmp_path),
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
        )
    )
    assert result.returncode == 1
    message = extract_error_message(result.stderr)
    assert "File too large" in message
    assert (
        "the logs" if failing_write == "logs" else "iter_50.caffemodel. Free disk space"
    ) in message
    assert {path: path.read_bytes() for path in expected_files} == expected_files
    assert list(index_snapshots(tmp_path, ".solverstate")) == [50]
    resume_and_compare(tmp_path, uninterrupted_run)


def test_divergence_stops_run_and_keeps_last_valid_snapshot(shapes_database, tmp_path):
    solver, run = (
        write_custom_solver(shapes_database, tmp_path / "net", edit_solver=convert_to_sgd),
        tmp_path / "run",
    )
    options = ("--lr", 300, "--iterations", 100, "--snapshot-every", 1)
    message = run_cli_expecting_error(
        *build_train_command(shapes_database, run, *options, model=solver)
    )
    iteration_count = len(read_losses(run))
    assert 1 < iteration_count < 20
    assert np.isfinite(read_losses(run)).all()
    assert (run / "curves.png").exists()
    assert f"diverged after {iteration_count} iterations: " in message
    last_valid_model = Model.load(index_snapshots(run)[iteration_count - 1])
    assert f"The last valid snapshot is {last_valid_model.snapshot}" in message
    assert np.isfinite(last_valid_model.scores(np.zeros((9, 9, 3), np.uint8))).all()


@pytest.mark.parametrize(
    ("layer_type", "cause"),
    [('"Log"', "output"), ('"Power" power_param { power: 0.5 }', "gradient")],
)
def test_divergence_error_names_first_non_finite_layer(
    shapes_database, tmp_path, layer_type, cause
):
    """A ReLU gives zeros: their logarithm is infinite, and so is the slope of their root."""

    def insert_failing_layer(net):
        layer = f'layer {{ name: "failing" bottom: "small4" top: "bad" type: {layer_type} }}\n'
        before, separator, after = net.partition('layer {\n  name: "classifier"')
        return before + layer + separator + after.replace('bottom: "small4"', 'bottom: "bad"')

    solver = write_custom_solver(shapes_database, tmp_path / "net", edit_net=insert_failing_layer)
    message = run_cli_expecting_error(
        *build_train_command(shapes_database, tmp_path / "run", "--iter-size", 2, model=solver)
    )
    assert f"after 0 iterations: layer failing is the first whose {cause} is not finite" in message
    assert not index_snapshots(tmp_path / "run")
