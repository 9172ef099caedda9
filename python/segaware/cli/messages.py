"""Shows the library's log records and errors in the command line's terms.

The library writes a parameter's name in backticks, as in "`crop_size` must be positive". Here it
becomes the flag that sets that parameter.
"""

import argparse
import logging
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import override


def collect_flags(parser: argparse.ArgumentParser, handler: object) -> dict[str, str]:
    """Map parameter names to flags. Those of the command that `handler` runs take precedence."""
    flags: dict[str, str] = {}
    commands = sorted(_walk_parsers(parser), key=lambda one: one.get_default("handler") is handler)
    for command in commands:
        for action in reversed(command._actions):
            long_flags = [flag for flag in action.option_strings if flag.startswith("--")]
            flags |= {flag[2:].replace("-", "_"): flag for flag in long_flags}
            if long_flags:
                flags[action.dest] = long_flags[0]
    return flags


def _walk_parsers(parser: argparse.ArgumentParser) -> Iterator[argparse.ArgumentParser]:
    yield parser
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for subparser in action.choices.values():
                yield from _walk_parsers(subparser)


def replace_parameter_names(message: str, flags: Mapping[str, str]) -> str:
    return re.sub(r"`(\w+)`", lambda match: flags.get(match[1], match[0]), message)


class _TerminalHandler(logging.Handler):
    """Unlike StreamHandler, lets a BrokenPipeError reach `main`."""

    def __init__(self, flags: Mapping[str, str]) -> None:
        super().__init__()
        self._flags = flags

    @override
    def emit(self, record: logging.LogRecord) -> None:
        stream = sys.stderr if record.levelno >= logging.WARNING else sys.stdout
        print(replace_parameter_names(record.getMessage(), self._flags), file=stream, flush=True)


@contextmanager
def print_log_records(flags: Mapping[str, str]) -> Iterator[None]:
    """Print the library's INFO records on stdout, and its warnings on stderr."""
    logger, handler = logging.getLogger("segaware"), _TerminalHandler(flags)
    previous_level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
