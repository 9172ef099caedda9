"""`segaware recipe`."""

import argparse
from dataclasses import fields
from pathlib import Path

from segaware.cli.device import add_device_options, select_device
from segaware.recipes.config import RECIPES, RecipeConfig
from segaware.utils.errors import UserError
from segaware.utils.mpi_environment import read_mpi_environment


def add_commands(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    recipe_lines = (f"  {name:17}{spec.summary}" for name, spec in RECIPES.items())
    parser = subparsers.add_parser(
        "recipe",
        help="run all experiments of a paper",
        description="Train, tune and score a paper's systems. The same command resumes.",
        epilog="\n".join(["recipes:", *recipe_lines]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("recipe", choices=RECIPES, metavar="NAME", help="one of the recipes below")
    for flag, parameter, metavar, description in (
        ("--data", "database", "DB", "the database to train and tune on"),
        ("--val", "validation_database", "DB", "the database to report scores on"),
        ("--out", "output_directory", "DIR", "a new directory, or one to resume"),
    ):
        add(flag, dest=parameter, type=Path, required=True, metavar=metavar, help=description)
    add("--plan", action="store_true", help="print the plan with time estimates, and stop")
    add = parser.add_argument_group("size").add_argument
    add("--length", type=float, metavar="X", help="train every net X times as long (default: 1)")
    for flag, parameter, metavar, description in (
        ("--batch", "batch_size", "B", "the batch size of every net"),
        ("--crop", "crop_size", "S", "the crop size of every net"),
        ("--seed", "seed", "N", "the random seed of every net (default: 0)"),
        ("--trials", "max_trials", "N", f"trials per tuning (default: {RecipeConfig.max_trials})"),
    ):
        add(flag, dest=parameter, type=int, metavar=metavar, help=description)
    add = parser.add_argument_group("thesis").add_argument
    add("--full", action="store_true", help="add the rows that need further training")
    add("--schedule", choices=["short", "thesis"], help="hours on a CPU (default), or the thesis's")
    add(
        "--coco",
        dest="coco_database",
        type=Path,
        metavar="DB",
        help="the database that the thesis's schedule pretrains on",
    )
    add(
        "--weights", metavar="W", help="initial weights other than 'imagenet', such as a local copy"
    )
    add_device_options(parser)
    parser.set_defaults(handler=_run_command)


def _run_command(args: argparse.Namespace) -> int:
    values = {field.name: getattr(args, field.name) for field in fields(RecipeConfig)}
    config = RecipeConfig(**{name: value for name, value in values.items() if value is not None})
    mpi_environment = read_mpi_environment()
    if mpi_environment.rank > 0 or (mpi_environment.world_size or 1) > 1:
        raise UserError("a recipe runs in one process; start it without mpirun, or with srun -n 1")
    from segaware.recipes.runner import run_recipe
    from segaware.recipes.stage import RecipeInterruptedError

    try:
        run_recipe(config, select_device(args), args.plan)
    except RecipeInterruptedError as error:
        print("To resume the whole recipe, run the same command again.")
        return 128 + error.signal
    return 0
