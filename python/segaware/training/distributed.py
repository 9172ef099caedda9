"""The processes that train one run: a single process, or the ranks of an MPI job."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

import caffe
from segaware.nets.device import Device, use_device
from segaware.utils.errors import UserError
from segaware.utils.mpi_environment import read_mpi_environment

logger = logging.getLogger(__name__)


class ProcessGroup:
    """A group of one process, in which the collective operations change nothing."""

    rank = 0
    world_size = 1
    local_rank = 0  # Among the ranks of this machine.

    @property
    def is_main_process(self) -> bool:
        """Whether this is the process that logs, and writes the run directory."""
        return self.rank == 0

    def log_message(self, message: str, level: int = logging.INFO) -> None:
        if self.is_main_process:
            logger.log(level, message)

    def use_device(self, gpu: int | None, cpu: bool, precision: str) -> Device:
        """Select this rank's device. Either every rank has a GPU, or none has."""
        with self.synchronize_errors():
            device = use_device(gpu, cpu, precision, local_rank=self.local_rank)
        devices = self.gather_values(device)
        with self.synchronize_errors():
            for rank, other in enumerate(devices):
                if other.is_gpu != devices[0].is_gpu:
                    raise UserError(
                        f"all ranks need one type of device, but rank 0 has {devices[0].name} and "
                        f"rank {rank} has {other.name}. Repair the GPU, or pass `cpu`"
                    )
        return device

    def gather_values[T](self, value: T) -> list[T]:
        """Return every rank's `value`, on every rank."""
        return [value]

    def average_arrays(self, arrays: Iterable[NDArray[np.float32]]) -> None:
        """Replace each array with its mean over the ranks."""

    def broadcast_arrays(self, arrays: Iterable[NDArray[np.float32]]) -> None:
        """Replace each array with that of rank 0."""

    @contextmanager
    def synchronize_errors(self) -> Iterator[None]:
        """If the block fails on any rank, raise UserError on rank 0 and SystemExit on the rest."""
        yield


class MpiProcessGroup(ProcessGroup):
    def __init__(self) -> None:
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:
            raise UserError(
                f"training under mpirun or srun needs mpi4py and an MPI library ({error}); "
                "install segaware[mpi]"
            ) from None
        self._mpi, self._world = MPI, MPI.COMM_WORLD
        self.rank, self.world_size = self._world.rank, self._world.size
        self.has_synchronized_error = False
        if (launched_size := read_mpi_environment().world_size) not in (None, self.world_size):
            raise UserError(
                f"the launcher started {launched_size} ranks, but mpi4py sees {self.world_size}. "
                "Use the mpirun of mpi4py's MPI library, or give srun that library's --mpi type"
            )
        local_communicator = self._world.Split_type(MPI.COMM_TYPE_SHARED, key=self.rank)
        self.local_rank = local_communicator.rank
        local_communicator.Free()

    def gather_values[T](self, value: T) -> list[T]:
        return list(self._world.allgather(value))

    def average_arrays(self, arrays: Iterable[NDArray[np.float32]]) -> None:
        for array in arrays:
            self._world.Allreduce(self._mpi.IN_PLACE, array)
            array /= self.world_size

    def broadcast_arrays(self, arrays: Iterable[NDArray[np.float32]]) -> None:
        for array in arrays:
            self._world.Bcast(array)

    @contextmanager
    def synchronize_errors(self) -> Iterator[None]:
        message = ""
        try:
            yield
        except (UserError, OSError, caffe.CaffeError) as error:
            message = str(error) if self.is_main_process else f"rank {self.rank}: {error}"
        if message := next(filter(None, self.gather_values(message)), ""):
            self.has_synchronized_error = True
            raise UserError(message) if self.is_main_process else SystemExit(1)


@contextmanager
def join_process_group() -> Iterator[ProcessGroup]:
    """Yield the MPI job that started this process, or else a group of this process alone."""
    if read_mpi_environment().world_size == 1:
        yield ProcessGroup()
        return
    process_group = MpiProcessGroup()
    caffe.set_solver_count(process_group.world_size)
    caffe.set_solver_rank(process_group.rank)
    caffe.set_multiprocess(True)
    try:
        yield process_group
    except BaseException:
        if not process_group.has_synchronized_error:  # The other ranks would deadlock.
            from mpi4py.run import set_abort_status

            set_abort_status(1)
        raise
