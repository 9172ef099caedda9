"""The options that choose how scores are refined."""

import argparse
from pathlib import Path

SPEC_HELP = (
    "none, bilateral, rgb, crf, rgb-crf, superpixels, graph-cut, purity or pydensecrf, "
    "with any settings, as in bilateral:kernel=9,dilation=4"
)


def add_refine_options(parser: argparse.ArgumentParser, model_letters: str = "") -> None:
    """Each of `model_letters` adds an option for the SPEC of one model."""
    add = parser.add_argument_group("sharpening").add_argument
    add("--refine", metavar="SPEC", help=f"{SPEC_HELP}; or tuned (the default, after `tune`)")
    for letter in model_letters:
        add(f"--refine-{letter}", metavar="SPEC", help=f"the same, for {letter.upper()} alone")
    add(
        "--no-offsets",
        dest="offsets",
        action="store_false",
        help="omit the score offsets that `tune` stored, which otherwise apply with every SPEC",
    )
    add_embedding_option(parser)


def add_embedding_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--embedding",
        type=Path,
        metavar="RUN",
        help="sharpen with this run's embedding (default: the one tuned with, or the model's own)",
    )
