"""`segaware convert`."""

import argparse
import logging
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from segaware.convert import ConversionResult


logger = logging.getLogger(__name__)


def add_commands(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = subparsers.add_parser(
        "convert",
        help="make any net's convolutions segmentation-aware",
        description="Attach the embedding branch to a Caffe net, mask its convolutions, and "
        "transfer its weights. At hardness 0 the outputs do not change.",
    )
    add_file_options(parser)
    add_argument = parser.add_argument_group("convolutions").add_argument
    add_argument(
        "--layers",
        action="extend",
        type=lambda text: [name.strip() for name in text.split(",") if name.strip()] or [text],
        default=[],
        metavar="NAMES",
        help="names or patterns, as in 'fc6,conv5_*' (default: all that are larger than 1x1)",
    )
    add_argument(
        "--hardness", type=float, default=0, metavar="X", help="the initial hardness (default: 0)"
    )
    add_argument("--per-filter", action="store_true", help="learn a hardness for each filter")
    add_argument(
        "--reinit",
        action="append",
        default=[],
        metavar="LAYER",
        help="do not transfer this layer's weights",
    )
    add_argument = parser.add_argument_group("embedding").add_argument
    add_argument(
        "--weights",
        dest="embedding_weights",
        action="append",
        default=[],
        metavar="W",
        help="a run or snapshot with a trained embedding, or 'imagenet' to initialize one",
    )
    add_argument(
        "--embedding-dim",
        type=int,
        metavar="E",
        help="its channel count (default: 64, or as loaded)",
    )
    add_argument(
        "--tune-embedding",
        action=argparse.BooleanOptionalAction,
        help="let it train with the net (default: unless --weights has a trained one)",
    )
    add_argument(
        "--image", metavar="BLOB", help="its input (default: the first convolution's input)"
    )
    add_argument("--labels", metavar="BLOB", help="labels at the image's size, for its losses")
    add_argument(
        "--input-scale",
        type=float,
        metavar="X",
        help="the scale applied to pixel values of 0 to 255 (default: the data layer's, or else 1)",
    )
    add_argument(
        "--seed",
        type=int,
        default=0,
        metavar="N",
        help="the seed of its initial weights (default: 0)",
    )
    parser.set_defaults(handler=_run_convert)


def add_file_options(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument("prototxt", type=Path, metavar="NET.prototxt", help="a train, test or deploy net")
    add_argument(
        "caffemodel", type=Path, nargs="?", metavar="WEIGHTS.caffemodel", help="its weights"
    )
    add_argument(
        "--out",
        dest="output_directory",
        type=Path,
        required=True,
        metavar="DIR",
        help="the output directory",
    )
    add_argument("--overwrite", action="store_true", help="replace the results of an earlier call")


def write_and_report(result: ConversionResult, args: argparse.Namespace) -> None:
    paths = result.write(args.output_directory, args.overwrite)
    for note in result.notes:
        logger.info("%s", note)  # The log handler replaces parameter names by flags.
    print(f"Wrote {' and '.join(map(str, paths))}")


def _run_convert(args: argparse.Namespace) -> None:
    from segaware.convert import Settings, convert

    settings = Settings(**{field.name: getattr(args, field.name) for field in fields(Settings)})
    write_and_report(
        convert(args.prototxt, args.caffemodel, settings, args.embedding_weights), args
    )
