"""`segaware demo`."""

import argparse
from pathlib import Path

from segaware.cli.device import add_device_options, select_device


def add_commands(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    summary = "train a plain and a segmentation-aware net on synthetic shapes, and compare them"
    parser = subparsers.add_parser("demo", help=summary, description=summary.capitalize() + ".")
    add = parser.add_argument
    add(
        "--out",
        dest="output_directory",
        type=Path,
        default=Path("segaware-demo"),
        metavar="DIR",
        help="the output directory (default: %(default)s)",
    )
    add("--iterations", dest="max_iter", type=int, metavar="N", help="iterations for each net")
    add("--seed", type=int, metavar="N", help="the random seed of both nets (default: 0)")
    add_device_options(parser)
    parser.set_defaults(handler=_run_command)


def _run_command(args: argparse.Namespace) -> None:
    from segaware.demo import run_demo
    from segaware.utils.tables import format_text_table

    select_device(args)
    result = run_demo(args.output_directory, args.max_iter, args.seed)
    rows = [
        [title, f"{100 * scores.mean_iou:.1f}", f"{100 * scores.pixel_accuracy:.1f}"]
        for title, scores in result.scores.items()
    ]
    print(f"\n{format_text_table([['', 'mean IoU', 'pixel accuracy'], *rows])}")
    print(f"\nFigure: {result.figure_path}")
