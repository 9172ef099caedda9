"""The options that select the device on which a net runs."""

import argparse
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from segaware.nets.device import Device


def add_device_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("device")
    exclusive_group = group.add_mutually_exclusive_group()
    exclusive_group.add_argument(
        "--gpu", type=int, metavar="N", help="run on this GPU (default: a GPU if one works)"
    )
    exclusive_group.add_argument("--cpu", action="store_true", help="run on the CPU")
    group.add_argument(
        "--precision",
        choices=["float32", "tf32", "bf16"],
        help="the arithmetic of convolutions (default: float32)",
    )


def select_device(args: argparse.Namespace) -> Device:
    """Make the requested device Caffe's current one, and print its name."""
    from segaware.nets.device import use_device

    device = use_device(args.gpu, args.cpu, args.precision or "float32")
    print(f"Running on {device}", file=sys.stderr)
    return device
