"""This process's rank and world size, from the variables of mpirun or srun, without loading MPI."""

import os
from dataclasses import dataclass

# Rank and world size under Open MPI, under PMI (MPICH, Intel MPI and `srun --mpi=pmi2`), and in any
# other Slurm step. SLURM_NTASKS is unsuitable: it is also set for a batch script (one process).
_RANK_AND_SIZE_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


@dataclass(frozen=True)
class MpiEnvironment:
    rank: int = 0
    world_size: int | None = 1  # None if only MPI knows it.


def read_mpi_environment() -> MpiEnvironment:
    for rank_variable, size_variable in _RANK_AND_SIZE_VARIABLES:
        # Of the tasks of `srun --pty bash`, only the first has a terminal and keeps running.
        is_interactive = size_variable.startswith("SLURM") and "SLURM_PTY_PORT" in os.environ
        if size_variable in os.environ and not is_interactive:
            return MpiEnvironment(
                int(os.environ.get(rank_variable, 0)), int(os.environ[size_variable])
            )
    if "PMIX_RANK" in os.environ:
        return MpiEnvironment(int(os.environ["PMIX_RANK"]), None)
    return MpiEnvironment()
