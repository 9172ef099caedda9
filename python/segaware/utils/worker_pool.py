"""Mapping a function over items in worker processes, in order and in bounded memory."""

import copy
import math
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.context import SpawnContext, SpawnProcess
from types import ModuleType
from typing import Any

import caffe
from segaware.utils.errors import UserError

_ITEMS_PER_TASK = 4
_TASKS_PER_WORKER = 3
_function: Callable[[Any], Any]  # Set in each worker.


def map_in_workers[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], worker_count: int | None = None
) -> Generator[Result | UserError]:
    """Yield each item's result, or the `UserError` that `function` raised for it.

    `worker_count` defaults to `caffe.threads()`, which follows affinity and the cgroup quota.
    Workers are spawned, because a fork can deadlock on a lock that a thread of tqdm or Caffe
    holds. `function` is pickled once for each worker, and must not be defined in `__main__`.
    """
    task_count = math.ceil(len(items) / _ITEMS_PER_TASK)
    worker_count = min(worker_count or caffe.threads(), task_count // _TASKS_PER_WORKER)
    if worker_count <= 1:
        yield from (capture_user_error(function, item) for item in items)
        return
    pool = ProcessPoolExecutor(worker_count, _WorkerContext(), _initialize_worker, (function,))
    buffer_size = worker_count * _TASKS_PER_WORKER - 1  # Excludes the task that is being yielded.
    try:
        yield from pool.map(_process_item, items, chunksize=_ITEMS_PER_TASK, buffersize=buffer_size)
    except BrokenProcessPool as error:
        raise UserError(
            "a worker process was killed, probably for lack of memory. Try `worker_count` 1."
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


def capture_user_error[Item, Result](
    function: Callable[[Item], Result], item: Item
) -> Result | UserError:
    try:
        return function(item)
    except UserError as error:
        return copy.copy(error)  # Without the traceback, which would keep the image alive.


class _WorkerProcess(SpawnProcess):
    def start(self) -> None:
        # A spawned process executes the parent's `__main__`, which would repeat a calling script
        # that has no `__name__` guard. An empty module gives it nothing to execute.
        main_module = sys.modules["__main__"]
        # The worker inherits the mask, so only the parent handles Ctrl-C, even during start-up.
        signal_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            sys.modules["__main__"] = ModuleType("__main__")
            super().start()
        finally:
            sys.modules["__main__"] = main_module
            signal.pthread_sigmask(signal.SIG_SETMASK, signal_mask)


class _WorkerContext(SpawnContext):
    Process = _WorkerProcess


def _initialize_worker(function: Callable[[Any], Any]) -> None:
    global _function
    _function = function
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _process_item(item: Any) -> Any:
    return capture_user_error(_function, item)
