"""`segaware data build` and `segaware data info`."""

import argparse
from pathlib import Path
from typing import Any

from segaware.utils.errors import UserError

# The arguments of `data build` that are not passed to the data set's reader.
_COMMON_ARGUMENTS = ("handler", "dataset_type", "database", "max_size", "overwrite", "worker_count")
# For each data set type: its title, the help for SOURCE, and its default split.
_DATASET_TYPES = {
    "voc": ("PASCAL VOC", "VOCdevkit or VOC2012", "train"),
    "sbd": ("the Semantic Boundaries Dataset", "the directory of img/ and cls/", "train"),
    "coco": ("MS COCO", "the directory of annotations/, or a JSON file", "train"),
    "stanford": ("Stanford Background", "iccv09Data or its parent", "all images"),
    "camvid": ("CamVid", "the directory of train/ and trainannot/", "train"),
    "cityscapes": ("Cityscapes", "the directory of leftImg8bit/ and gtFine/", "train"),
    "folder": ("your own images and masks", "the directory of images/ and masks/", "all images"),
    "list": ("a DeepLab list file", "the list file", "all images"),
}


def add_commands(subparsers: Any) -> None:
    parser = subparsers.add_parser("data", help="build or describe a database")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    build = commands.add_parser("build", help="build a database from a data set")
    type_parsers = build.add_subparsers(title="data set types", metavar="TYPE", required=True)
    _add_reader_options({name: _add_dataset_parser(type_parsers, name) for name in _DATASET_TYPES})
    info = commands.add_parser("info", help="show a database's sizes and classes")
    info.add_argument("database", type=Path, metavar="DB")
    info.add_argument("--sheet", type=Path, metavar="FILE.png", help="draw a contact sheet")
    info.set_defaults(handler=_run_info)


def _add_dataset_parser(subparsers: Any, dataset_type: str) -> argparse.ArgumentParser:
    title, source_help, default_split = _DATASET_TYPES[dataset_type]
    parser: argparse.ArgumentParser = subparsers.add_parser(
        dataset_type, help=title, description=f"Build a database from {title}."
    )
    parser.add_argument("source", type=Path, metavar="SOURCE", help=source_help)
    parser.add_argument("database", type=Path, metavar="DB", help="the directory to create")
    parser.add_argument(
        "--split",
        metavar="NAME_OR_ID_FILE",
        help=f"a split or a file of ids (default: {default_split})",
    )
    parser.add_argument(
        "--max-size", type=int, metavar="N", help="downscale images whose longer axis exceeds N"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace a database at DB")
    parser.add_argument(
        "--workers",
        dest="worker_count",
        type=int,
        metavar="N",
        help="worker processes (default: one per usable core)",
    )
    parser.set_defaults(handler=_run_build, dataset_type=dataset_type)
    return parser


def _add_reader_options(parsers: dict[str, argparse.ArgumentParser]) -> None:
    """Each `dest` is a parameter of that data set type's function in `READERS`."""
    sbd_help = "add SBD's labels; the default split becomes train_aug"
    _add_directory_option(parsers["voc"], "--sbd", "sbd_directory", sbd_help)

    coco = parsers["coco"]
    coco.add_argument("--voc-classes", action="store_true", help="keep only VOC's 20 classes")
    coco.add_argument(
        "--instances", action="store_true", help="label objects, not classes, to train embeddings"
    )
    coco.add_argument(
        "--crowds",
        choices=["void", "objects"],
        help="how to label annotations with iscrowd=1 (default: void, unless they look unintended)",
    )
    for parser in (coco, parsers["folder"]):
        _add_directory_option(parser, "--images", "image_directory", "the directory of the images")

    mask_group = parsers["folder"].add_mutually_exclusive_group()
    _add_directory_option(mask_group, "--masks", "mask_directory", "the directory of the masks")
    mask_group.add_argument(
        "--unlabelled", dest="unlabeled", action="store_true", help="store only the images"
    )

    root_help = "the directory that the listed paths start from, or that they were moved to"
    _add_directory_option(parsers["list"], "--root", "root_directory", root_help)
    for dataset_type, fallback in (("folder", ""), ("list", ", or else VOC's classes")):
        parsers[dataset_type].add_argument(
            "--classes",
            dest="class_list_path",
            type=Path,
            metavar="FILE",
            help=f"the class list (default: classes.txt{fallback})",
        )


def _add_directory_option(parser: Any, flag: str, dest: str, help_text: str) -> None:
    parser.add_argument(flag, dest=dest, type=Path, metavar="DIR", help=help_text)


def _run_build(args: argparse.Namespace) -> None:
    from segaware.data.build import build_database
    from segaware.data.readers import READERS
    from segaware.data.staging import validate_database_target
    from segaware.data.summary import describe_database

    if args.split == "":  # An unset shell variable must not select every image.
        raise UserError("--split is empty. Pass a split or a file of ids, or omit the option.")
    validate_database_target(args.database, args.overwrite)  # Indexing can take minutes.
    options = {name: value for name, value in vars(args).items() if name not in _COMMON_ARGUMENTS}
    info = build_database(
        READERS[args.dataset_type](**options),
        args.database,
        max_size=args.max_size,
        overwrite=args.overwrite,
        worker_count=args.worker_count,
        progress=True,
    )
    print(f"Wrote {args.database}\n{describe_database(info)}")


def _run_info(args: argparse.Namespace) -> None:
    from segaware.data import Database
    from segaware.data.summary import describe_database, write_contact_sheet

    with Database(args.database) as database:
        print(describe_database(database.info))
        if args.sheet:
            write_contact_sheet(database, args.sheet)
            print(f"\nWrote {args.sheet}")
