"""The environment variables of each MPI launcher, and the assignment of GPUs to ranks."""

import os
import re
import sys

import pytest
from support.cli import (
    extract_error_message,
    run_cli_expecting_error,
    start_cli_process,
    wait_for_process,
)
from support.training import build_train_command
from training.test_mpi import ENVIRONMENT, MPIRUN, needs_mpi

from segaware.utils.mpi_environment import MpiEnvironment, read_mpi_environment

SLURM_STEP = {"SLURM_NTASKS": "4", "SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "3"}
# Two GPUs, on which Caffe stays in CPU mode. Selecting one prints it; FAILING_GPU fails.
MOCK_GPUS = """
import os, caffe
def set_device(index):
    if str(index) == os.environ["FAILING_GPU"]:
        raise caffe.CaffeError(f"cannot use GPU {index}: uncorrectable ECC error")
    print(f"rank {os.environ['PMIX_RANK']} selected GPU {index}.", flush=True)
caffe._caffe.has_cuda, caffe.gpu_count, caffe.gpu_name = lambda: True, lambda: 2, lambda _: "mock"
caffe.set_device, caffe.set_mode_gpu = set_device, caffe.set_mode_cpu
os.environ.pop("OMPI_COMM_WORLD_LOCAL_RANK")  # srun sets no such variable.
"""


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, MpiEnvironment(0, 1)),
        (
            {"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "2"} | SLURM_STEP,
            MpiEnvironment(1, 2),
        ),
        ({"PMI_RANK": "3", "PMI_SIZE": "4"} | SLURM_STEP, MpiEnvironment(3, 4)),
        ({"PMIX_RANK": "3"} | SLURM_STEP, MpiEnvironment(3, 4)),
        (SLURM_STEP, MpiEnvironment(3, 4)),
        ({"PMIX_RANK": "3"}, MpiEnvironment(3, None)),
        ({"SLURM_NTASKS": "4", "SLURM_PROCID": "0"}, MpiEnvironment(0, 1)),
        (SLURM_STEP | {"SLURM_PROCID": "0", "SLURM_PTY_PORT": "40000"}, MpiEnvironment(0, 1)),
    ],
    ids=["none", "mpirun", "srun pmi2", "srun pmix", "srun", "pmix", "sbatch", "srun --pty"],
)
def test_mpi_environment_gives_rank_and_world_size(variables, expected, monkeypatch):
    monkeypatch.setattr(os, "environ", variables)
    assert read_mpi_environment() == expected


@needs_mpi
def test_tasks_that_mpi_does_not_join_are_refused(shapes_database, tmp_path):
    result = wait_for_process(
        start_cli_process(
            *build_train_command(shapes_database, tmp_path / "run"), env=ENVIRONMENT | SLURM_STEP
        )
    )
    assert "started 4 ranks, but mpi4py sees 1" in extract_error_message(result.stderr)
    assert not (tmp_path / "run").exists()


def test_recipe_is_refused_under_srun(shapes_database, tmp_path, monkeypatch):
    for name, value in SLURM_STEP.items():
        monkeypatch.setenv(name, value)
    options = ("--data", shapes_database, "--val", shapes_database, "--out", tmp_path)
    assert "runs in one process" in run_cli_expecting_error("recipe", "thesis", *options)


def train_on_mock_gpus(database, directory, failing_gpu="", setup=""):
    (directory / "sitecustomize.py").write_text(MOCK_GPUS + setup)
    search_path = os.pathsep.join([str(directory), *sys.path])
    environment = ENVIRONMENT | {"PYTHONPATH": search_path, "FAILING_GPU": failing_gpu}
    return wait_for_process(
        start_cli_process(
            *build_train_command(database, directory / "run"), launcher=MPIRUN, env=environment
        )
    )


@needs_mpi
@pytest.mark.parametrize(
    "setup", ["", 'os.environ.pop("OMPI_COMM_WORLD_SIZE")'], ids=["mpirun", "pmix alone"]
)
def test_ranks_train_together_each_on_its_own_gpu(shapes_database, tmp_path, setup):
    result = train_on_mock_gpus(shapes_database, tmp_path, setup=setup)
    assert result.returncode == 0, result.stderr
    selections = re.findall(r"rank (\d) selected GPU (\d)", result.stdout)
    assert set(selections) == {("0", "0"), ("1", "1")}
    assert result.stdout.count("on 2 ranks") == 1


@needs_mpi
@pytest.mark.parametrize("rank", ["0", "1"])
def test_failing_gpu_stops_job(shapes_database, tmp_path, rank):
    result = train_on_mock_gpus(shapes_database, tmp_path, failing_gpu=rank)
    assert result.returncode == 1
    message = extract_error_message(result.stderr)
    assert f"rank {rank} has the CPU" in message
    assert "uncorrectable ECC error" in message
    assert "Running on" not in result.stdout + result.stderr
    assert not (tmp_path / "run").exists()
