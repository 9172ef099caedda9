"""SIGINT and SIGTERM as requests to stop training after the current iteration."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType


class _BlockInterrupted(BaseException):
    """Raised by the signal handler inside `StopRequest.allow_interruption`."""


class StopRequest:
    def __init__(self) -> None:
        self.signal = 0  # The number of the last signal received.
        self._is_interruptible = False

    @contextmanager
    def handle_signals(self) -> Iterator[None]:
        # Python delivers signals to the main thread only.
        is_main_thread = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()
        previous_handlers = {
            number: signal.signal(number, self._handle_signal) for number in numbers
        }
        try:
            yield
        finally:
            for number, handler in previous_handlers.items():
                signal.signal(number, handler)

    @contextmanager
    def allow_interruption(self) -> Iterator[None]:
        """Leave the block immediately on a signal. Use it for long work that a resume repeats."""
        with suppress(_BlockInterrupted):
            self._is_interruptible = True
            try:
                yield
            finally:
                self._is_interruptible = False

    def _handle_signal(self, number: int, frame: FrameType | None) -> None:
        self.signal = number
        if self._is_interruptible:
            self._is_interruptible = False
            raise _BlockInterrupted
