"""Building a database from a data set's files."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from segaware.data.downscaling import downscale_sample
from segaware.data.images import EncodedImage, encode_image_file
from segaware.data.label_set import Labels, LabelSet
from segaware.data.records import DatabaseInfo, EncodedRecord, encode_record
from segaware.data.writer import write_records
from segaware.utils.arguments import validate_count
from segaware.utils.error_reporting import format_truncated_list, raise_collected_errors
from segaware.utils.errors import FileError, UserError
from segaware.utils.paths import path_exists
from segaware.utils.progress import track_progress
from segaware.utils.worker_pool import capture_user_error, map_in_workers

_MAX_LISTED_MISSING_FILES = 3


@dataclass(frozen=True, slots=True)
class SkippedAnnotation:
    name: str
    cause: str


@dataclass(frozen=True, slots=True)
class PartialLabels:
    """An image's labels, and the annotations that could not be rasterized."""

    labels: Labels
    skipped: Sequence[SkippedAnnotation]


@dataclass(frozen=True, slots=True)
class LabelFile:
    """The path of an image's labels, and the function that reads them."""

    path: Path
    read_labels: Callable[[Path], Labels | PartialLabels]


@dataclass(frozen=True, slots=True)
class SampleFiles:
    id: str
    image_path: Path
    label_file: LabelFile | None


@dataclass(frozen=True)
class DatasetIndex:
    """The paths of a data set's samples. The files have not been read yet."""

    description: str
    label_set: LabelSet
    samples: Sequence[SampleFiles]
    errors: Sequence[UserError] = ()  # From indexing. They are reported with the decoding errors.
    instance_labels: bool = False
    validate_totals: Callable[[DatabaseInfo], None] | None = None
    # Called after the last image, with the annotations that could not be rasterized.
    report_skipped: Callable[[DatabaseInfo, Sequence[SkippedAnnotation]], None] | None = None


def build_database(
    dataset: DatasetIndex,
    path: Path | str,
    *,
    max_size: int | None = None,
    overwrite: bool = False,
    worker_count: int | None = None,
    progress: bool = False,
) -> DatabaseInfo:
    """Write the database, or write nothing and raise one error that lists every invalid file.

    Samples whose height or width exceeds `max_size` are downscaled.
    """
    if max_size is not None:
        validate_count("max_size", max_size)
    _validate_locations(dataset.samples)
    info = DatabaseInfo(dataset.label_set, dataset.description, dataset.instance_labels)
    if max_size:
        info.description += f", at most {max_size} pixels per axis"
    encode = partial(_encode_sample, dataset.label_set, dataset.instance_labels, max_size)
    with closing(map_in_workers(encode, dataset.samples, worker_count)) as results:

        def generate_records() -> Iterator[EncodedRecord]:
            errors = list(dataset.errors)
            skipped: list[SkippedAnnotation] = []
            for result in track_progress(results, len(dataset.samples), progress):
                if isinstance(result, UserError):
                    errors.append(result)
                elif isinstance(result, list):
                    errors.extend(result)
                elif not errors:
                    skipped += result[1]
                    yield result[0]
            raise_collected_errors(errors, "no database was written")
            if dataset.validate_totals:
                dataset.validate_totals(info)
            if dataset.report_skipped:
                dataset.report_skipped(info, skipped)

        write_records(Path(path), info, generate_records(), overwrite)
    return info


def _validate_locations(samples: Sequence[SampleFiles]) -> None:
    """Raise one error, instead of one per file, if no image or no label file exists."""
    image_paths = [sample.image_path for sample in samples]
    label_paths = [sample.label_file.path for sample in samples if sample.label_file]
    for description, paths in (("images", image_paths), ("label files", label_paths)):
        if len(paths) > _MAX_LISTED_MISSING_FILES and not any(map(path_exists, paths)):
            raise UserError(
                f"none of the {len(paths):,} {description} exists, so the directory or the split "
                f"is wrong. Expected {format_truncated_list(paths, 2)}."
            )


def _encode_sample(
    label_set: LabelSet, instance_labels: bool, max_size: int | None, sample: SampleFiles
) -> tuple[EncodedRecord, Sequence[SkippedAnnotation]] | list[UserError]:
    image = capture_user_error(encode_image_file, sample.image_path)
    result = (
        capture_user_error(sample.label_file.read_labels, sample.label_file.path)
        if sample.label_file
        else None
    )
    if isinstance(image, UserError) or isinstance(result, UserError):
        return [part for part in (image, result) if isinstance(part, UserError)]
    labels = result.labels if isinstance(result, PartialLabels) else result
    skipped = result.skipped if isinstance(result, PartialLabels) else ()
    if sample.label_file and labels is not None and labels.shape != image.shape:
        raise FileError(
            sample.label_file.path, _describe_size_mismatch(sample.image_path, image, labels)
        )
    if max_size:
        image, labels = downscale_sample(image, labels, max_size)
    return encode_record(sample.id, image, labels, label_set, instance_labels), skipped


def _describe_size_mismatch(image_path: Path, image: EncodedImage, labels: Labels) -> str:
    (height, width), (label_height, label_width) = image.shape, labels.shape
    sizes = f"the labels are {label_width}x{label_height}, but {image_path} is {width}x{height}"
    if image.is_transposed and (label_width, label_height) == (height, width):
        return f"{sizes} after its EXIF rotation. Rotate the labels too, or remove the EXIF tag."
    return f"{sizes}. Save both at the same size, and resize labels by nearest neighbor only."
