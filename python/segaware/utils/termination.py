"""Running cleanup code before SIGTERM or SIGHUP ends the process."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_SIGNALS = (signal.SIGTERM, signal.SIGHUP)


@contextmanager
def unwind_on_termination() -> Iterator[None]:
    """Run the block's `finally` clauses on SIGTERM or SIGHUP, then re-raise the signal.

    A signal that is ignored or already has a handler keeps it. Python delivers signals to the
    main thread only, so this has no effect in other threads.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    handled = [n for n in _SIGNALS if is_main_thread and signal.getsignal(n) == signal.SIG_DFL]
    received: list[int] = []

    def handle_signal(number: int, frame: FrameType | None) -> None:
        if not received:  # A second signal must not interrupt the cleanup.
            received.append(number)
            raise SystemExit(128 + number)

    try:
        for number in handled:
            signal.signal(number, handle_signal)
        yield
    finally:
        for number in handled:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])
