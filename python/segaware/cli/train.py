"""`segaware train`."""

import argparse
from pathlib import Path

from segaware.cli.device import add_device_options
from segaware.cli.options import add_net_options, format_model_table, get_option_values


def add_commands(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = subparsers.add_parser(
        "train",
        help="train a model, or resume a run",
        description="Train into a run directory. Under `mpirun`, the ranks share each batch.",
        epilog=format_model_table(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("model", nargs="?", metavar="MODEL_OR_SOLVER", help="a model below, or a solver.prototxt")
    add("--data", dest="database", type=Path, metavar="DB", help="the training set")
    add("--out", dest="output_directory", type=Path, metavar="RUN", help="the new run's directory")
    add(
        "--val",
        dest="validation_database",
        type=Path,
        metavar="DB",
        help="a set to score at each snapshot",
    )
    add(
        "--weights",
        action="append",
        default=[],
        metavar="W",
        help="start from 'imagenet', a run or a snapshot; if repeated, a later one overrides",
    )
    add("--reinit", action="append", default=[], metavar="LAYER", help="do not load this layer")
    add(
        "--resume",
        type=Path,
        metavar="RUN",
        help="continue a run from its latest snapshot, or from a snapshot inside it",
    )
    add_net_options(parser)
    add_device_options(parser)
    parser.set_defaults(handler=_run_train)


def _run_train(args: argparse.Namespace) -> None:
    from segaware.api import train_model

    train_model(
        args.model,
        database=args.database,
        output_directory=args.output_directory,
        validation_database=args.validation_database,
        weights=args.weights,
        reinit=args.reinit,
        resume=args.resume,
        gpu=args.gpu,
        cpu=args.cpu,
        precision=args.precision or (None if args.resume else "float32"),
        progress=True,
        **get_option_values(args),
    )
