"""`segaware net`."""

import argparse
import shlex
from pathlib import Path

from segaware.cli.options import add_net_options, format_model_table, get_option_values
from segaware.nets.registry import MODELS


def add_commands(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = subparsers.add_parser(
        "net",
        help="write a model's prototxt files",
        description="Write train.prototxt, deploy.prototxt and solver.prototxt for `caffe train`.",
        epilog=format_model_table(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("model", choices=MODELS, metavar="MODEL", help="one of the models below")
    add("--data", dest="database", type=Path, required=True, metavar="DB", help="the training set")
    add(
        "--out",
        dest="output_directory",
        type=Path,
        required=True,
        metavar="DIR",
        help="the output directory",
    )
    add(
        "--val",
        dest="validation_database",
        type=Path,
        metavar="DB",
        help="add a TEST phase, with which Caffe prints the mean IoU on this set",
    )
    add(
        "--draw", type=Path, metavar="FILE", help="draw the net to an .svg, .png, .pdf or .dot file"
    )
    add("--overwrite", action="store_true", help="replace existing files that differ")
    add_net_options(parser)
    parser.set_defaults(handler=_write_net)


def _write_net(args: argparse.Namespace) -> None:
    from segaware.api import generate_net
    from segaware.checkpoints.model_directory import SOLVER_FILE, TRAIN_NET_FILE

    definition = generate_net(
        args.model,
        database=args.database,
        validation_database=args.validation_database,
        **get_option_values(args),
    )
    definition.write_prototxts(args.output_directory, overwrite=args.overwrite)
    solver_path = shlex.quote(str(args.output_directory / SOLVER_FILE))
    print(f"Wrote {args.output_directory}. To train: caffe train -solver {solver_path}")
    if definition.solver.test_iter:
        net_path = shlex.quote(str(args.output_directory / TRAIN_NET_FILE))
        print(
            f"To score a snapshot: caffe test -model {net_path} -weights SNAPSHOT "
            f"-iterations {definition.solver.test_iter[0]}"
        )
    if args.draw:
        definition.draw_net(args.draw)
        print(f"Wrote {args.draw}")
