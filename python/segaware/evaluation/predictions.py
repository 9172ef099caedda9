"""Writing a model's predictions: a directory of PNGs, or a VOC submission."""

import io
import tarfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from segaware.data.database import Database
from segaware.data.images import read_image
from segaware.data.label_set import UINT16_VOID, VOID_COLOR, Labels, LabelSet, Pixels
from segaware.data.records import validate_sample_id
from segaware.data.sources.layout import find_image_files
from segaware.data.sources.voc_classes import VOC
from segaware.data.text_files import derive_sample_id
from segaware.evaluation.predictor import Predictor
from segaware.utils.atomic_write import FileType, open_atomic, validate_replaceable
from segaware.utils.error_reporting import (
    format_truncated_list,
    raise_collected_errors,
)
from segaware.utils.errors import FileError, UserError
from segaware.utils.paths import create_directory, is_directory, path_exists
from segaware.utils.png_output import PNG_OUTPUT, save_png, write_png
from segaware.utils.progress import track_progress
from segaware.utils.worker_pool import capture_user_error

_SUBMISSION = FileType("a submission", lambda file: False)  # Never replaced.


@dataclass(frozen=True)
class PredictionInputs:
    """The ids of the images to predict, and a function that reads the image at an index."""

    ids: Sequence[str]
    load_image: Callable[[int], Pixels]

    @classmethod
    def create_from_database(cls, database: Database) -> PredictionInputs:
        for sample_id in database.ids:
            validate_sample_id(sample_id)
        return cls(database.ids, lambda index: database[index].image)

    @classmethod
    def create_from_paths(
        cls, paths: Sequence[Path], excluded_directory: Path | None = None
    ) -> PredictionInputs:
        """Collect files, and the images in directories except those in `excluded_directory`."""
        files_by_id: dict[str, dict[Path, Path]] = {}
        errors = []
        for path in paths:
            images = _find_images(path, excluded_directory)
            if not images:
                cause = "contains no images" if path_exists(path) else "does not exist"
                errors.append(FileError(path, cause))
            for sample_id, file in images:
                files_by_id.setdefault(sample_id, {})[file.resolve()] = file
        errors += [
            FileError(
                format_truncated_list([*files.values()]),
                f"would all be written to {sample_id}.png. Predict them separately.",
            )
            for sample_id, files in files_by_id.items()
            if len(files) > 1
        ]
        raise_collected_errors(errors, "nothing was predicted")
        image_paths = [file for files in files_by_id.values() for file in files.values()]
        return cls(list(files_by_id), lambda index: read_image(image_paths[index]))


def write_predictions(
    predictor: Predictor,
    inputs: PredictionInputs,
    output_directory: Path,
    *,
    progress: bool = False,
) -> None:
    """Write `<id>.png` for every readable image, then raise an error for the unreadable ones."""
    validate_png = partial(validate_replaceable, file_type=PNG_OUTPUT)
    paths = (output_directory / f"{sample_id}.png" for sample_id in inputs.ids)
    errors = (capture_user_error(validate_png, path) for path in paths)
    raise_collected_errors([error for error in errors if error], "nothing was predicted")
    create_directory(output_directory)
    label_set = predictor.model.label_set
    for sample_id, image in _predict_label_images(predictor, inputs, label_set, progress):
        save_png(image, output_directory / f"{sample_id}.png")


def write_submission(
    predictor: Predictor,
    inputs: PredictionInputs,
    archive_path: Path,
    task: str = "comp6_test",
    *,
    progress: bool = False,
) -> None:
    """Write a .tgz archive for VOC 2012's evaluation server."""
    if (class_count := predictor.model.label_set.class_count) != VOC.class_count:
        raise UserError(
            f"{archive_path}: a VOC submission needs 21 classes, but the model has {class_count}"
        )
    if path_exists(archive_path):
        raise UserError(f"{archive_path}: exists. Remove it, or choose another name.")
    label_set = replace(predictor.model.label_set, mask_values=())  # The server expects 0 to 20.
    directory = f"results/VOC2012/Segmentation/{task}_cls"
    with (
        open_atomic(archive_path, _SUBMISSION) as file,
        tarfile.open(fileobj=file, mode="w:gz") as archive,
    ):
        for sample_id, image in _predict_label_images(predictor, inputs, label_set, progress):
            buffer = io.BytesIO()
            write_png(image, buffer)
            member = tarfile.TarInfo(f"{directory}/{sample_id}.png")
            member.size, member.mtime = buffer.tell(), int(time.time())
            buffer.seek(0)
            archive.addfile(member, buffer)


def create_label_image(labels: Labels, label_set: LabelSet) -> Image.Image:
    """Return a palette image of the classes' mask values, or 16-bit gray if one is over 255."""
    values: Sequence[int] = label_set.mask_values
    if not values or min(values) < 0 or max(values) > UINT16_VOID:  # A PNG cannot store those.
        values = range(label_set.class_count)
    if max(values) > 255:
        return Image.fromarray(np.array(values, np.uint16)[labels])
    image = Image.fromarray(np.array(values, np.uint8)[labels])
    # A full palette keeps the file at 8 bits per pixel, which other tools expect.
    # `LabelMapping.map_prediction_palette` relies on this layout.
    class_colors = dict(zip(values, label_set.palette, strict=True))
    colors = [class_colors.get(index, VOID_COLOR) for index in range(256)]
    image.putpalette([channel for color in colors for channel in color])
    return image


def _find_images(path: Path, excluded_directory: Path | None) -> list[tuple[str, Path]]:
    """Return the id and path of each image. Only a subdirectory of `path` is ever excluded."""
    if not is_directory(path):
        return [(derive_sample_id(path.name), path)] if path_exists(path) else []
    images = [(name, file) for name, files in find_image_files(path).items() for file in files]
    excluded = excluded_directory.resolve() if excluded_directory else None
    if excluded is None or path.resolve() not in excluded.parents:
        return images
    return [(name, file) for name, file in images if excluded not in file.resolve().parents]


def _predict_label_images(
    predictor: Predictor, inputs: PredictionInputs, label_set: LabelSet, progress: bool
) -> Iterator[tuple[str, Image.Image]]:
    errors = []
    for index, sample_id in track_progress(enumerate(inputs.ids), len(inputs.ids), progress):
        image = capture_user_error(inputs.load_image, index)
        if isinstance(image, UserError):
            errors.append(image)
        else:
            yield sample_id, create_label_image(predictor.labels(image, sample_id), label_set)
    raise_collected_errors(errors, "these images have no prediction")
