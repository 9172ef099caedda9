"""`segaware tune`."""

import argparse
from pathlib import Path

from segaware.cli.device import select_device
from segaware.cli.evaluate import add_database_option, add_model_options, get_predictor_arguments
from segaware.cli.refine import SPEC_HELP, add_embedding_option

_METRIC_TITLES = {"mean-iou": "mean IoU", "pixel-accuracy": "pixel accuracy"}


def add_commands(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = subparsers.add_parser(
        "tune",
        help="fit offsets and sharpening to a run's scores",
        description="Fit an offset to each class's score, then search for the best sharpening, and "
        "store both with the run. eval, predict and compare then use them by default.",
    )
    add = parser.add_argument
    add("model", type=Path, metavar="RUN_OR_SNAPSHOT")
    add_database_option(parser, "labeled images that the net was not trained on")
    add(
        "--refine",
        metavar="SPEC",
        help=f"{SPEC_HELP}. Explicit settings stay fixed, and none fits only the offsets "
        "(default: crf, or rgb-crf if there is no embedding)",
    )
    add_embedding_option(parser)
    add(
        "--metric",
        choices=_METRIC_TITLES,
        default="mean-iou",
        help="the metric to maximize (default: %(default)s)",
    )
    add(
        "--images",
        dest="image_count",
        type=int,
        metavar="N",
        help="use N random images (default: up to 16 megapixels)",
    )
    add(
        "--trials",
        dest="max_trials",
        type=int,
        default=40,
        metavar="N",
        help="the maximum number of settings to try (default: %(default)s)",
    )
    add_model_options(parser)
    parser.set_defaults(handler=_run_tune)


def _run_tune(args: argparse.Namespace) -> None:
    from segaware.api import load_model, tune_refiner
    from segaware.evaluation.formatting import describe_stored_tuning, format_tuning
    from segaware.evaluation.training_overlap import describe_selection_images
    from segaware.refine.tuning_file import TUNING_FILE

    title = _METRIC_TITLES[args.metric]

    def print_trial(refiner: object, score: float) -> None:
        print(f"{title} {100 * score:6.2f}  {refiner}", flush=True)

    select_device(args)
    model = load_model(args.model, snapshot=args.snapshot)
    tuning = tune_refiner(
        model,
        args.database,
        metric=args.metric.replace("-", "_"),
        image_count=args.image_count,
        max_trials=args.max_trials,
        on_trial=print_trial,
        progress=True,
        **get_predictor_arguments(args),
    )
    selection = ""
    if model.is_best_snapshot:
        counts = tuning.selection_image_count, len(tuning.image_digests)
        selection = f"; {describe_selection_images(*counts)}"
    print(f"\nSnapshot: {model.snapshot}{selection}\n")
    print(format_tuning(tuning, model.label_set.class_names, title))
    print(f"Stored {describe_stored_tuning(tuning)} in {model.directory / TUNING_FILE}")
