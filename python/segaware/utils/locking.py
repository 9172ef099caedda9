"""Exclusive advisory locks on directories."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from segaware.utils.errors import UserError


@contextmanager
def lock_directory(directory: Path, error_message: str) -> Iterator[None]:
    """Lock `directory`, or raise `UserError(error_message)` if another process holds the lock.

    The kernel releases the lock when this process exits, even after SIGKILL.
    """
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(error_message) from None
        except OSError:
            pass  # Some network file systems have no locks.
        yield
    finally:
        os.close(descriptor)
