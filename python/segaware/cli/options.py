"""The options that `net` and `train` share. Each `dest` is a field of `Options`."""

import argparse
from dataclasses import fields
from pathlib import Path
from typing import cast, get_args

from segaware.nets.options import CHOICES, ClassWeighting, Options, OptionValues
from segaware.nets.registry import MODELS


def format_model_table() -> str:
    rows = ["models, with their defaults:"]
    for name, model in MODELS.items():
        defaults = model.defaults
        rows.append(
            f"  {name:16}{model.summary} ({defaults.solver_type} at {defaults.lr:g}, "
            f"{defaults.max_iter} x {defaults.batch_size} crops of {defaults.crop_size})"
        )
    return "\n".join(rows)


def add_net_options(parser: argparse.ArgumentParser) -> None:
    _add_solver_options(parser)
    _add_sample_options(parser)
    _add_class_balance_options(parser)
    _add_architecture_options(parser)
    _add_embedding_options(parser)


def _add_solver_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("schedule").add_argument
    add(
        "--iterations",
        dest="max_iter",
        type=int,
        metavar="N",
        help="the number of updates; the learning rate's schedule is scaled to it",
    )
    add(
        "--batch",
        dest="batch_size",
        type=int,
        metavar="B",
        help="images per update, over all micro-batches and ranks",
    )
    add("--iter-size", type=int, metavar="N", help="micro-batches per batch, to save memory")
    add("--lr", type=float, metavar="X", help="the initial learning rate")
    add("--lr-steps", type=int, metavar="N", help="N equal stages, each at 0.1 of the last's rate")
    add(
        "--warmup-iter",
        type=int,
        metavar="N",
        help="raise the learning rate linearly over the first N updates (default: the model's)",
    )
    add("--seed", type=int, metavar="N", help="the random seed (default: 0)")
    add(
        "--snapshot-every",
        dest="snapshot_interval",
        type=int,
        metavar="N",
        help="updates between snapshots (default: 500)",
    )


def _add_sample_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("samples").add_argument
    add(
        "--crop",
        dest="crop_size",
        type=_parse_crop_size,
        metavar="S|HxW",
        help="the size of a crop, or its height and width, each rounded up to k * stride + 1",
    )
    add("--scale", type=float, nargs=2, metavar=("MIN", "MAX"), help="resize at random (0.5 1.5)")
    add("--mirror", action=argparse.BooleanOptionalAction, help="flip at random (default: yes)")


def _add_class_balance_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("rare classes").add_argument
    add(
        "--rare-class-crops",
        action=argparse.BooleanOptionalAction,
        help="take some crops around pixels of rare classes (default: the model's)",
    )
    add(
        "--prior-bias",
        action=argparse.BooleanOptionalAction,
        help="start the classifier's bias at the classes' log frequencies (default: the model's)",
    )
    add("--loss", choices=CHOICES["loss"], help="the loss on the scores (default: the model's)")
    add(
        "--class-weights",
        type=_parse_class_weights,
        metavar="W",
        help="of the cross-entropy: 'balanced', the softer 'sqrt', or as 1,5,0.5",
    )
    add(
        "--compensate-weights",
        action=argparse.BooleanOptionalAction,
        help="keep --class-weights from biasing the predictions (default: yes)",
    )


def _add_architecture_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("architecture").add_argument
    add("--backbone", choices=CHOICES["backbone"], help="of deeplab-resnet (default: resnet18)")
    add(
        "--output-stride",
        type=int,
        choices=CHOICES["output_stride"],
        help="of the backbone; 8 resolves more detail, and is slower (default: 16)",
    )
    add(
        "--batch-statistics",
        choices=CHOICES["batch_statistics"],
        help="whether BatchNorm keeps its stored statistics (default), or uses each micro-batch's",
    )
    add("--layers", type=Path, metavar="TOML", help="a layer dictionary: depth, filters and sizes")
    add("--seg-aware", action="store_const", const=True, help="add an embedding, and masks from it")
    add(
        "--output",
        dest="output_blob",
        metavar="BLOB",
        help="the blob to predict from, in a net with several losses",
    )


def _add_embedding_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("embedding").add_argument
    add(
        "--embedding-type",
        choices=CHOICES["embedding_type"],
        help="the thesis's branch, or a four-layer one (default: the model's, or as loaded)",
    )
    add(
        "--embedding-dim",
        type=int,
        metavar="E",
        help="its channel count (default: 64 for vgg and 12 for fast, or as loaded)",
    )
    add(
        "--supervision",
        choices=CHOICES["supervision"],
        help="losses on all layers (default), or on the final embedding alone",
    )
    add(
        "--tune-embedding",
        action=argparse.BooleanOptionalAction,
        help="train the embedding with the net (default: unless --weights has a trained one)",
    )
    add = parser.add_argument_group("layers that the embedding guides").add_argument
    add("--head", choices=CHOICES["head"], help="a trained layer that sharpens the scores")
    add("--per-filter", action="store_const", const=True, help="a hardness for each masked filter")
    add(
        "--mask-pooling",
        action=argparse.BooleanOptionalAction,
        help="mask the average pooling before fc6 (default: in segaware, not in segaware-fc6)",
    )
    add("--fc6-hardness", type=float, metavar="X", help="its initial value; it then learns slowly")
    add(
        "--filter-after",
        action="extend",
        type=lambda text: [name.strip() for name in text.split(",")],
        metavar="LAYER,...",
        help="a bilateral filter on these layers' feature maps",
    )


def get_option_values(args: argparse.Namespace) -> OptionValues:
    """Return the keyword arguments for `generate_net` or `train_model`."""
    return cast(OptionValues, {field.name: getattr(args, field.name) for field in fields(Options)})


def _parse_crop_size(text: str) -> int | tuple[int, int]:
    height, separator, width = text.lower().partition("x")
    try:
        return (int(height), int(width)) if separator else int(text)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected a size such as 321 or 257x513, got {text!r}"
        ) from None


def _parse_class_weights(text: str) -> tuple[float, ...] | str:
    if text in get_args(ClassWeighting):
        return text
    try:
        return tuple(map(float, text.split(",")))
    except ValueError:
        raise argparse.ArgumentTypeError(
            "expected 'balanced', 'sqrt', or numbers between commas"
        ) from None
