"""An object in a process of its own, with its own libraries, thread pool and peak memory."""

import importlib
import multiprocessing
import os
import signal
import subprocess
import sys
from multiprocessing.connection import Connection
from typing import Any, Self

import segaware
from segaware.utils.errors import UserError
from segaware.utils.memory import is_allocation_failure

# Imports this copy of segaware by its path, and nothing beside it: another interpreter can use
# neither this environment's compiled packages nor, perhaps, an installed segaware.
_BOOTSTRAP = """
import importlib.util, sys
spec = importlib.util.spec_from_file_location("segaware", sys.argv[1])
sys.modules["segaware"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["segaware"])
from segaware.bench.worker import serve_calls
serve_calls(int(sys.argv[2]), sys.argv[3])
"""


class OutOfMemoryError(UserError):
    """A worker's allocation failed, on the host or the GPU, or the kernel killed the worker."""


class Worker:
    """The class is given as "module.Name", so that only the new process imports the module.

    `python` names another interpreter. By default it is this one, with this process's sys.path.
    """

    def __init__(self, class_path: str, python: str | None = None) -> None:
        self._name = class_path.rpartition(".")[2]
        self._connection, worker_connection = multiprocessing.Pipe()
        with worker_connection:
            descriptor = worker_connection.fileno()
            interpreter = [python, "-E"] if python else [sys.executable]
            arguments = [segaware.__file__, str(descriptor), class_path]
            self._process = subprocess.Popen(
                [*interpreter, "-P", "-c", _BOOTSTRAP, *arguments],
                stdin=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                pass_fds=[descriptor],
            )

    def call_method(self, method: str, *arguments: object) -> Any:
        try:
            self._connection.send((method, arguments))
            error, result = self._connection.recv()
        except (EOFError, ConnectionError):
            process = f"the process that runs {self._name}"
            if self._process.wait() == -signal.SIGKILL:
                raise OutOfMemoryError(f"{process} was killed: is there enough memory?") from None
            raise UserError(f"{process} stopped unexpectedly") from None
        if error is not None:
            raise error
        return result

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()


def serve_calls(descriptor: int, class_path: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent reports it, and ends this process.
    connection = Connection(descriptor)
    module, _, name = class_path.rpartition(".")
    instance = None
    while True:
        try:
            method, arguments = connection.recv()
        except EOFError:
            return
        try:
            instance = instance or getattr(importlib.import_module(module), name)()
            connection.send((None, getattr(instance, method)(*arguments)))
        except (UserError, RuntimeError, MemoryError, OSError, ImportError) as error:
            connection.send((_convert_error(error), None))


def _convert_error(error: Exception) -> UserError:
    message = str(error) or type(error).__name__
    return OutOfMemoryError(message) if is_allocation_failure(error) else UserError(message)
