"""`segaware eval`, `score`, `compare` and `predict`."""

import argparse
from pathlib import Path
from typing import Any

from segaware.cli.device import add_device_options, select_device
from segaware.cli.refine import add_refine_options
from segaware.utils.errors import UserError


def add_commands(subparsers: Any) -> None:
    evaluate = subparsers.add_parser("eval", help="score a model on a database")
    evaluate.add_argument("model", type=Path, metavar="RUN_OR_SNAPSHOT")
    _add_scoring_options(evaluate)
    _add_csv_option(evaluate)
    _add_report_option(evaluate)
    add_model_options(evaluate)
    add_refine_options(evaluate)
    evaluate.set_defaults(handler=_run_eval)

    score = subparsers.add_parser("score", help="score a directory of predictions")
    score.add_argument(
        "predictions", type=Path, metavar="PREDICTIONS_DIR", help="<id>.png, gray or palette"
    )
    _add_scoring_options(score)
    _add_csv_option(score)
    score.set_defaults(handler=_run_score)

    compare = subparsers.add_parser(
        "compare",
        help="test whether models outscore a baseline",
        description="Compare each model with the first. Runs that differ only in seed are grouped, "
        "and their intervals also cover the variance of training.",
    )
    compare.add_argument(
        "baseline", type=Path, metavar="A", help="a run, a snapshot or a directory of predictions"
    )
    compare.add_argument("others", type=Path, nargs="+", metavar="B", help="one or more of those")
    _add_scoring_options(compare)
    _add_report_option(compare)
    add_model_options(compare)
    add_refine_options(compare, model_letters="ab")
    compare.set_defaults(handler=_run_compare)

    predict = subparsers.add_parser("predict", help="write a model's labels as palette PNGs")
    predict.add_argument("model", type=Path, metavar="RUN_OR_SNAPSHOT")
    predict.add_argument(
        "images", type=Path, nargs="*", metavar="IMAGE", help="files or directories"
    )
    add_database_option(predict, "predict a database's images", required=False)
    output = predict.add_mutually_exclusive_group(required=True)
    output.add_argument(
        "--out",
        dest="output_directory",
        type=Path,
        metavar="DIR",
        help="the directory for <id>.png",
    )
    output.add_argument(
        "--voc-submission", type=Path, metavar="FILE.tgz", help="write an archive for VOC's server"
    )
    predict.add_argument(
        "--voc-task",
        choices=["comp5_test", "comp5_val", "comp6_test", "comp6_val"],
        default="comp6_test",
        help="the archive's competition and split (default: %(default)s)",
    )
    add_model_options(predict)
    add_refine_options(predict)
    predict.set_defaults(handler=_run_predict)


def add_database_option(
    parser: argparse.ArgumentParser, description: str, *, required: bool = True
) -> None:
    parser.add_argument(
        "--data", dest="database", type=Path, required=required, metavar="DB", help=description
    )


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--snapshot",
        choices=["best", "last"],
        help="a run's snapshot with the highest validation mean IoU, or its last (the default)",
    )
    parser.add_argument(
        "--scales",
        type=_parse_scales,
        default=(1.0,),
        metavar="S,S,...",
        help="average over these scales of the image, as in 0.75,1,1.25",
    )
    parser.add_argument("--mirror", action="store_true", help="average with the mirror image")
    add_device_options(parser)


def get_predictor_arguments(args: argparse.Namespace) -> dict[str, Any]:
    names = "refine", "embedding", "scales", "mirror", "offsets"
    return {name: getattr(args, name) for name in names if name in args}


def _add_scoring_options(parser: argparse.ArgumentParser) -> None:
    add_database_option(parser, "the ground truth")
    parser.add_argument(
        "--json", dest="json_path", type=Path, metavar="FILE", help="write every score to this file"
    )


def _add_csv_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--csv", dest="csv_path", type=Path, metavar="FILE", help="write a row for each image"
    )


def _add_report_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--report",
        dest="report_path",
        type=Path,
        metavar="FILE.html",
        help="write a page of scores and images",
    )


def _parse_scales(text: str) -> tuple[float, ...]:
    try:
        return tuple(float(scale) for scale in text.split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected numbers such as 0.75,1,1.25, got '{text}'"
        ) from None


def _run_eval(args: argparse.Namespace) -> None:
    from segaware.api import evaluate_model
    from segaware.evaluation.formatting import format_scores

    select_device(args)
    scores = evaluate_model(
        args.model,
        args.database,
        snapshot=args.snapshot,
        json_path=args.json_path,
        csv_path=args.csv_path,
        report_path=args.report_path,
        progress=True,
        **get_predictor_arguments(args),
    )
    print(f"Snapshot: {scores.provenance.format_summary(scores.image_count)}")
    print(f"\n{format_scores(scores)}")


def _run_score(args: argparse.Namespace) -> None:
    from segaware.evaluation import score_predictions
    from segaware.evaluation.formatting import format_scores

    scores = score_predictions(
        args.predictions,
        args.database,
        json_path=args.json_path,
        csv_path=args.csv_path,
        progress=True,
    )
    print(format_scores(scores))


def _run_compare(args: argparse.Namespace) -> None:
    from segaware.api import compare_models
    from segaware.evaluation.comparison import is_model_path
    from segaware.evaluation.comparison_tables import format_comparison

    models = [args.baseline, *args.others]
    if any(map(is_model_path, models)):
        select_device(args)
    comparison = compare_models(
        models,
        args.database,
        snapshot=args.snapshot,
        refine_a=args.refine_a,
        refine_b=args.refine_b,
        json_path=args.json_path,
        report_path=args.report_path,
        progress=True,
        **get_predictor_arguments(args),
    )
    print(format_comparison(comparison))


def _run_predict(args: argparse.Namespace) -> None:
    from segaware.api import load_model
    from segaware.data import Database
    from segaware.evaluation.predictions import (
        PredictionInputs,
        write_predictions,
        write_submission,
    )

    if bool(args.images) == bool(args.database):
        raise UserError("name either the images to predict, or a database with --data")
    if args.database:
        inputs = PredictionInputs.create_from_database(Database(args.database))
    else:
        inputs = PredictionInputs.create_from_paths(args.images, args.output_directory)
    select_device(args)
    model = load_model(args.model, snapshot=args.snapshot)
    predictor = model.get_predictor(**get_predictor_arguments(args))
    if args.output_directory:
        write_predictions(predictor, inputs, args.output_directory, progress=True)
    else:
        write_submission(predictor, inputs, args.voc_submission, args.voc_task, progress=True)
    destination = args.output_directory or args.voc_submission
    noun = "prediction" if len(inputs.ids) == 1 else "predictions"
    print(f"Snapshot: {model.snapshot}\nWrote {len(inputs.ids):,} {noun} to {destination}")
