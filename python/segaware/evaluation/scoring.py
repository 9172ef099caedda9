"""Scoring a model, or a directory of predictions, against a database."""

import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from segaware.data.database import Database, DatabaseArgument, open_database
from segaware.data.label_mapping import LabelMapping
from segaware.data.label_set import Labels, LabelSet
from segaware.data.masks import read_mask
from segaware.data.prediction_masks import choose_prediction_mapping
from segaware.data.sources.layout import find_image_files, require_directory
from segaware.evaluation.counts import ImageCounts, count_pixels
from segaware.evaluation.formatting import SCORES_JSON, write_scores_json
from segaware.evaluation.image_csv import SCORES_CSV, write_image_csv
from segaware.evaluation.metrics import Scores
from segaware.evaluation.predictor import Predictor, create_predictor
from segaware.nets.providers import ScoreSource
from segaware.utils.arguments import convert_to_path
from segaware.utils.atomic_write import FileType, validate_output_path
from segaware.utils.error_reporting import raise_collected_errors
from segaware.utils.errors import FileError, UserError
from segaware.utils.progress import track_progress
from segaware.utils.worker_pool import map_in_workers


def evaluate(
    model: ScoreSource | Predictor, database: Database, *, progress: bool = False
) -> Scores:
    """Score every image at its own size.

    A model is refined with its stored tuning, as by `segaware eval`. A `Predictor` is used as is.
    """
    predictor = model if isinstance(model, Predictor) else create_predictor(model)
    counts = model_counts(predictor, database, progress)
    return Scores.create_from_counts(database.label_set.class_names, counts)


def score_predictions(
    directory: Path | str,
    database: DatabaseArgument,
    *,
    json_path: Path | str | None = None,
    csv_path: Path | str | None = None,
    progress: bool = False,
) -> Scores:
    """Score the files `<id>.png` in `directory`, as `segaware score` does."""
    directory = convert_to_path("directory", directory)
    validate_output_paths(json_path=(json_path, SCORES_JSON), csv_path=(csv_path, SCORES_CSV))
    with open_database(database) as opened:
        counts: Iterable[ImageCounts] = count_predictions(directory, opened, progress)
        if csv_path:
            counts = list(counts)
            write_image_csv(Path(csv_path), opened, counts)
        scores = Scores.create_from_counts(opened.label_set.class_names, counts)
    if json_path:
        write_scores_json(scores.to_dict(), Path(json_path))
    return scores


def validate_output_paths(**outputs: tuple[Path | str | None, FileType]) -> None:
    """Raise `UserError` unless each parameter's path is unset, or is writable and distinct."""
    parameters: dict[Path, str] = {}
    for name, (path, file_type) in outputs.items():
        if path is not None:
            path = convert_to_path(name, path)
            if (other := parameters.setdefault(path.resolve(), name)) != name:
                raise UserError(f"{path}: is named for both `{other}` and `{name}`")
            validate_output_path(path, file_type)


def model_counts(predictor: Predictor, database: Database, progress: bool) -> Iterator[ImageCounts]:
    """Yield each image's counts. The classes are validated at once, before any iteration."""
    check_scorable(database)
    check_same_classes(predictor.model.label_set, database)

    def count_samples() -> Iterator[ImageCounts]:
        for sample in track_progress(database, len(database), progress):
            assert sample.labels is not None
            prediction = predictor.labels(sample.image, sample.id)
            yield count_pixels(sample.labels, prediction, database.label_set)

    return count_samples()


def count_predictions(directory: Path, database: Database, progress: bool) -> Iterator[ImageCounts]:
    """Yield each image's counts. `directory` is validated at once, before any iteration."""
    check_scorable(database)
    paths = list_prediction_files(directory, database)
    count_file = partial(_count_file, database, choose_prediction_mapping(database, paths))

    def count_files() -> Iterator[ImageCounts]:
        errors = []
        with closing(map_in_workers(count_file, list(enumerate(paths)))) as results:
            for result in track_progress(results, len(paths), progress):
                if isinstance(result, UserError):
                    errors.append(result)
                else:
                    yield result
        raise_collected_errors(errors, "nothing was scored")

    return count_files()


def list_prediction_files(directory: Path, database: Database) -> list[Path]:
    """Return the path of each image's prediction, or its expected path if it is missing."""
    require_directory(directory)
    paths_by_id = {
        sample_id: path
        for sample_id, paths in find_image_files(directory).items()
        for path in paths
        if path.suffix.lower() == ".png"
    }
    if paths_by_id.keys().isdisjoint(database.ids):
        raise UserError(
            f"{directory}: has no prediction for {database.path}, such as {database.ids[0]}.png"
        )
    return [paths_by_id.get(name, directory / f"{name}.png") for name in database.ids]


def check_scorable(database: Database) -> None:
    if not database.is_labeled:
        raise UserError(f"{database.path}: has no labels to score against. Use `segaware predict`.")
    if database.instance_labels:
        raise UserError(
            f"{database.path}: labels objects, not classes. Build it without --instances."
        )
    if not any(database.info.class_pixels):
        raise UserError(f"{database.path}: every pixel is void, so there is nothing to score")


def check_same_classes(label_set: LabelSet, database: Database) -> None:
    """Raise `UserError` unless `database` has the classes of a model's `label_set`, in order."""
    names = database.label_set.class_names
    if label_set.class_count != len(names):
        raise UserError(
            f"{database.path}: has {len(names)} classes, but the model has {label_set.class_count}"
        )
    keys = [_normalize_class_name(name) for name in names]
    for label, name in enumerate(label_set.class_names):
        if (key := _normalize_class_name(name)) != keys[label]:
            cause = (
                f"'{name}' is class {keys.index(key)} here, but class {label} of the model"
                if key in keys
                else f"class {label} is '{names[label]}' here, but '{name}' in the model"
            )
            raise UserError(
                f"{database.path}: {cause}. Build the database with the model's class list."
            )


def _normalize_class_name(name: str) -> str:
    return "".join(unicodedata.normalize("NFC", name).casefold().split())


def _count_file(database: Database, mapping: LabelMapping, job: tuple[int, Path]) -> ImageCounts:
    index, path = job
    ground_truth, prediction = database.read_labels(index), read_mask(path, mapping)
    assert ground_truth is not None
    if prediction.shape != ground_truth.shape:
        raise FileError(
            path,
            f"is {_format_size(prediction)}, but its image is {_format_size(ground_truth)}. "
            "Save predictions at each image's own size.",
        )
    void = database.label_set.void_label
    if ((prediction == void) & (ground_truth != void)).any():
        raise FileError(path, f"predicts void ({void}) for labeled pixels. Give each a class.")
    return count_pixels(ground_truth, prediction, database.label_set)


def _format_size(labels: Labels) -> str:
    return f"{labels.shape[1]}x{labels.shape[0]}"
