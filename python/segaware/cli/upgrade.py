"""`segaware upgrade`."""

import argparse

from segaware.cli.convert import add_file_options, write_and_report


def add_commands(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = subparsers.add_parser(
        "upgrade",
        help="upgrade a net of the 2017 fork or of DeepLab v2",
        description="Upgrade a net and weights of the 2017 segaware fork or of DeepLab v2's Caffe. "
        "Im2col chains become fused layers. Every difference in the outputs is reported.",
    )
    add_file_options(parser)
    parser.add_argument(
        "--deploy",
        metavar="BLOB",
        help="keep only the layers that compute this blob, and replace the data layer by an Input",
    )
    parser.set_defaults(handler=_run_upgrade)


def _run_upgrade(args: argparse.Namespace) -> None:
    from segaware.upgrade import upgrade

    write_and_report(upgrade(args.prototxt, args.caffemodel, args.deploy), args)
