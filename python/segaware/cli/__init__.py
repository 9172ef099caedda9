"""The `segaware` program. Each module parses one group of commands and calls the library.

A module's `add_commands(subparsers)` sets a `handler` default that takes the parsed arguments. It
imports the library only inside that handler, so that `--help` starts at once.
"""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence

from segaware.cli import bench, convert, data, demo, evaluate, net, recipe, train, tune, upgrade
from segaware.cli.messages import collect_flags, print_log_records, replace_parameter_names
from segaware.utils.errors import UserError

_COMMANDS = (demo, data, net, train, evaluate, tune, recipe, convert, upgrade, bench)


class _ShowVersion(argparse.Action):
    """Importing the metadata reader takes as long as the rest of `--help`, so only this does it."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"segaware {version('segaware')}")
        parser.exit()


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="segaware",
        description="Segmentation-aware networks on Caffe: from a data set to a scored model.",
    )
    parser.add_argument(
        "--version",
        action=_ShowVersion,
        nargs=0,
        default=argparse.SUPPRESS,
        help="show program's version number and exit",
    )
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in _COMMANDS:
        module.add_commands(subparsers)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return the exit status."""
    parser = build_parser()
    args = parser.parse_args(argv)
    flags = collect_flags(parser, args.handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For names outside the locale.
    try:
        with print_log_records(flags):
            status: int = args.handler(args) or 0
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # As after `| head`. The flush at exit would raise it again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        print("segaware: interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    except _list_reportable_errors() as error:
        message = replace_parameter_names(_describe_error(error), flags)
        print(f"segaware: error: {message}", file=sys.stderr)
        return 1


def _list_reportable_errors() -> tuple[type[Exception], ...]:
    # Only a command that imported Caffe can raise its error; the others need not pay for it.
    caffe = sys.modules.get("caffe")
    return (UserError, OSError, *([caffe.CaffeError] if caffe else []))


def _describe_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    return str(error)
