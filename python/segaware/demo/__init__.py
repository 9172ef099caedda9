"""`segaware demo`: a plain and a segmentation-aware net, trained alike on synthetic shapes."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from matplotlib.figure import Figure

from segaware.api import evaluate_model, train_model
from segaware.data import Database, write_database
from segaware.demo.shapes import LABEL_SET, make_samples
from segaware.evaluation import Scores, colourise
from segaware.evaluation.tuned_model import TunedModel
from segaware.nets.options import Options
from segaware.training.checks import check_writable
from segaware.utils.atomic_write import RESERVED_NAME, open_atomic
from segaware.utils.paths import path_exists

_MODEL_NAMES = {"plain": "small", "segmentation-aware": "small-segaware"}
_TRAINING_DATABASE, _VALIDATION_DATABASE, _FIGURE_FILE = "train.lmdb", "val.lmdb", "demo.png"
_IMAGE_SIZE = 97
_TRAINING_IMAGE_COUNT, _VALIDATION_IMAGE_COUNT, _DISPLAYED_IMAGE_COUNT = 200, 40, 4


@dataclass(frozen=True)
class DemoResult:
    scores: dict[str, Scores]  # By the net's title.
    figure_path: Path


def run_demo(
    output_directory: str | Path, max_iter: int | None = None, seed: int | None = None
) -> DemoResult:
    """Train both nets on the same crops in the same order, and score them on other images."""
    Options(max_iter=max_iter, seed=seed)  # Validates them before anything is written.
    check_writable(Path(output_directory))
    directory = _find_unused_directory(Path(output_directory))
    training, validation = directory / _TRAINING_DATABASE, directory / _VALIDATION_DATABASE
    write_database(training, LABEL_SET, make_samples(_TRAINING_IMAGE_COUNT, _IMAGE_SIZE, seed=0))
    write_database(
        validation, LABEL_SET, make_samples(_VALIDATION_IMAGE_COUNT, _IMAGE_SIZE, seed=1)
    )
    models = {
        title: train_model(
            name,
            database=training,
            output_directory=directory / name,
            max_iter=max_iter,
            seed=seed,
            progress=True,
        )
        for title, name in _MODEL_NAMES.items()
    }
    with Database(validation) as database:
        result = DemoResult(
            {title: evaluate_model(model, database) for title, model in models.items()},
            directory / _FIGURE_FILE,
        )
        _write_figure(result, models, database)
    return result


def _find_unused_directory(directory: Path) -> Path:
    """Return `directory`, or a new subdirectory if the demo would overwrite files in it."""
    outputs = _TRAINING_DATABASE, _VALIDATION_DATABASE, _FIGURE_FILE, *_MODEL_NAMES.values()
    if not any(path_exists(directory / name) for name in outputs):
        return directory
    candidates = (directory / f"again-{number}" for number in count(1))
    return next(path for path in candidates if not path_exists(path))


def _write_figure(result: DemoResult, models: Mapping[str, TunedModel], database: Database) -> None:
    """Draw one row for each of the first images of `database`."""
    titles = ["image", "ground truth"]
    titles += [f"{title}\nmean IoU {100 * result.scores[title].mean_iou:.1f}" for title in models]
    figure = Figure(figsize=(2.2 * len(titles), 2.3 * _DISPLAYED_IMAGE_COUNT), layout="constrained")
    for index, row in enumerate(figure.subplots(_DISPLAYED_IMAGE_COUNT, len(titles))):
        sample = database[index]
        assert sample.labels is not None
        label_maps = [sample.labels, *(net.predict_labels(sample.image) for net in models.values())]
        images = [sample.image, *(colourise(labels, LABEL_SET) for labels in label_maps)]
        for axes, image, title in zip(row, images, titles, strict=True):
            axes.imshow(image, interpolation="nearest")
            axes.set_axis_off()
            if index == 0:
                axes.set_title(title)
    with open_atomic(result.figure_path, RESERVED_NAME) as file:
        figure.savefig(file, format="png")
