"""Two real ranks on this machine, under Open MPI, communicating through shared memory."""

import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from support.cli import (
    extract_error_message,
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

from segaware.checkpoints.model_directory import index_snapshots

needs_mpi = pytest.mark.skipif(
    not (shutil.which("mpirun") and importlib.util.find_spec("mpi4py")),
    reason="needs Open MPI's mpirun and mpi4py",
)
MPIRUN = ("mpirun", "-n", "2", "--oversubscribe", "--allow-run-as-root", "--bind-to", "none")
ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
}
JOB_OPTIONS = (
    "--batch",
    4,
    "--scale",
    0.3,
    1.5,
    "--iterations",
    100,
    "--snapshot-every",
    5,
    "--lr",
    2e-3,
)


def start_ranks(*args):
    return start_cli_process(*args, launcher=MPIRUN, env=ENVIRONMENT)


def find_rank_pid(mpirun, rank):
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # Any other process may exit during the scan.
            if f"PPid:\t{mpirun.pid}\n" in (process / "status").read_text():
                variables = (process / "environ").read_bytes().split(b"\0")
                if f"OMPI_COMM_WORLD_RANK={rank}".encode() in variables:
                    return int(process.name)
    raise AssertionError(f"mpirun has no rank {rank}")


@pytest.fixture(name="solver", scope="module")
def write_sgd_solver(shapes_database, tmp_path_factory):
    return write_custom_solver(
        shapes_database, tmp_path_factory.mktemp("net"), edit_solver=convert_to_sgd
    )


@pytest.fixture(name="uninterrupted_run", scope="module")
def create_uninterrupted_run(shapes_database, solver, tmp_path_factory):
    run = tmp_path_factory.mktemp("ranks")
    result = wait_for_process(
        start_ranks(*build_train_command(shapes_database, run, *JOB_OPTIONS, model=solver))
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("on 2 ranks") == 1
    return run


@needs_mpi
def test_two_ranks_match_one_process_to_rounding(
    shapes_database, solver, uninterrupted_run, tmp_path
):
    single_process_run = run_training(
        shapes_database, tmp_path / "single", *JOB_OPTIONS, model=solver
    )
    initial = read_flat_weights(
        run_training(shapes_database, tmp_path / "start", "--iterations", 0, model=solver)
    )
    actual, expected = (
        read_flat_weights(index_snapshots(run)[10]) - initial
        for run in (uninterrupted_run, single_process_run)
    )
    assert np.linalg.norm(actual - expected) < 1e-3 * np.linalg.norm(expected)
    np.testing.assert_allclose(
        read_losses(uninterrupted_run)[:10], read_losses(single_process_run)[:10], rtol=1e-5
    )


@needs_mpi
def test_job_ends_when_rank_is_killed_or_stopped_and_resumes(
    shapes_database, solver, uninterrupted_run, tmp_path
):
    job = start_ranks(*build_train_command(shapes_database, tmp_path, *JOB_OPTIONS, model=solver))
    wait_until(lambda: index_snapshots(tmp_path, ".solverstate"), job)
    os.kill(find_rank_pid(job, 1), signal.SIGKILL)
    assert wait_for_process(job).returncode != 0
    iteration_count = len(read_losses(tmp_path))
    assert iteration_count < 100

    job = start_ranks("train", "--resume", tmp_path)
    wait_until(lambda: len(read_losses(tmp_path)) > iteration_count, job)
    os.kill(find_rank_pid(job, 1), signal.SIGTERM)
    assert "Stopped" in wait_for_process(job).stdout
    assert max(index_snapshots(tmp_path, ".solverstate")) == len(read_losses(tmp_path)) < 100

    assert wait_for_process(start_ranks("train", "--resume", tmp_path)).returncode == 0
    assert read_flat_weights(tmp_path).tobytes() == read_flat_weights(uninterrupted_run).tobytes()


@needs_mpi
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--batch", 3), "--batch must be a multiple of the 2 ranks"),
        (("--lr", 1e6), "is the first whose"),
    ],
)
def test_failure_ends_every_rank_with_one_message(
    shapes_database, solver, tmp_path, options, cause
):
    result = wait_for_process(
        start_ranks(
            *build_train_command(shapes_database, tmp_path, *JOB_OPTIONS, *options, model=solver)
        )
    )
    assert result.returncode == 1
    assert cause in extract_error_message(result.stderr)


def test_ranks_without_mpi4py_do_not_each_train_alone(shapes_database, tmp_path, monkeypatch):
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "2")
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    assert "needs mpi4py" in run_cli_expecting_error(
        *build_train_command(shapes_database, tmp_path)
    )


@needs_mpi
def test_two_ranks_average_weights_that_layers_share(shapes_database, tmp_path):
    def use_sgd(text):
        return text.replace('"Adam"', '"SGD"')

    solver = write_custom_solver(
        shapes_database, tmp_path / "net", edit_solver=use_sgd, model="multiscale"
    )
    job = ("--iterations", 2, "--lr", 0.02)
    result = wait_for_process(
        start_ranks(*build_train_command(shapes_database, tmp_path / "ranks", *job, model=solver))
    )
    assert result.returncode == 0, result.stderr
    single_process_run = run_training(shapes_database, tmp_path / "single", *job, model=solver)
    initial = read_flat_weights(
        run_training(shapes_database, tmp_path / "start", "--iterations", 0, model=solver)
    )
    actual, expected = (
        read_flat_weights(run) - initial for run in (tmp_path / "ranks", single_process_run)
    )
    assert np.linalg.norm(actual - expected) < 1e-3 * np.linalg.norm(expected)


@needs_mpi
def test_train_model_returns_same_model_on_every_rank(shapes_database, tmp_path):
    script = """
import sys, segaware
model = segaware.train_model(
    "small", database=sys.argv[1], output_directory=sys.argv[2], max_iter=2, crop_size=17
)
sys.stdout.write(f"{model.snapshot.name} {model.net.params['classifier'][0].data.sum()}\\n")
"""
    command = [*MPIRUN, sys.executable, "-c", script, shapes_database, tmp_path]
    result = subprocess.run(
        command, env=os.environ | ENVIRONMENT, capture_output=True, text=True, timeout=120
    )
    assert result.returncode == 0, result.stderr
    first_line, second_line = result.stdout.splitlines()
    assert first_line == second_line and first_line.startswith("small_iter_2.caffemodel")
    assert json.loads((tmp_path / "run.json").read_text())["starts"][0]["ranks"] == 2
