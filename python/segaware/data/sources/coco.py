"""MS COCO (Lin et al., 2014), and any set in its JSON format."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Literal

from segaware.data.build import DatasetIndex, LabelFile, SampleFiles, SkippedAnnotation
from segaware.data.label_set import (
    INSTANCE_LABEL_SET,
    LabelSet,
    is_void_synonym,
    normalize_class_name,
)
from segaware.data.records import DatabaseInfo
from segaware.data.sources.coco_index import CocoImage, CocoIndex, read_index
from segaware.data.sources.coco_masks import NORMALIZED_CAUSE, AnnotationRasterizer
from segaware.data.sources.layout import find_root
from segaware.data.sources.voc_classes import VOC
from segaware.data.text_files import derive_sample_id, read_ids
from segaware.utils.error_reporting import format_truncated_list
from segaware.utils.errors import FileError, UserError
from segaware.utils.paths import glob_directory, is_regular_file

logger = logging.getLogger(__name__)

_COCO_NAMES = {
    "aeroplane": "airplane",
    "diningtable": "dining table",
    "motorbike": "motorcycle",
    "pottedplant": "potted plant",
    "sofa": "couch",
    "tvmonitor": "tv",
}
_PREFIXES = ("instances_", "image_info_")  # The latter files have no annotations.
_BACKGROUND_NAMES = ("background", "bg")
_MIN_SUSPICIOUS_CROWDS = 3
_MAX_REPORTED_CAUSES = 10


def index_coco_dataset(
    source: Path,
    split: str | None = None,
    voc_classes: bool = False,
    instances: bool = False,
    image_directory: Path | None = None,
    crowds: Literal["void", "objects"] | None = None,
) -> DatasetIndex:
    """`source` is COCO's root directory, or one annotation file.

    `crowds` selects how annotations with `iscrowd` are labeled. None means void, but raises an
    error if the flags look unintended.
    """
    id_file = Path(split) if split and is_regular_file(Path(split)) else None
    if is_regular_file(source):
        if split and not id_file:
            raise UserError(f"`split` must be a file of ids for one annotation file, got '{split}'")
        files, name = [source], source.stem
    else:
        files = _find_annotation_files(source, None if id_file else split or "train")
        name = "+".join(_get_split_name(path) for path in files)
    indexes = [read_index(path) for path in files]
    if any(index.categories != indexes[0].categories for index in indexes):
        raise FileError(
            format_truncated_list(files), "their categories differ. Build each separately."
        )
    label_set, labels = _map_categories(indexes[0], voc_classes)
    if instances:
        void_label, label_set = label_set.void_label, INSTANCE_LABEL_SET
        labels = {
            category: INSTANCE_LABEL_SET.void_label if label == void_label else label
            for category, label in labels.items()
        }
    samples: list[SampleFiles] = []
    samples_by_id: dict[str, SampleFiles] = {}
    errors: list[UserError] = []
    for index in indexes:
        if crowds is None:
            _validate_crowds(index)
        directory = image_directory or _find_image_directory(index)
        for image in index.images:
            label_file = None
            if index.annotations:
                rasterizer = AnnotationRasterizer(
                    *image[1:],
                    index.annotations.get(image.id, ()),
                    labels,
                    label_set.void_label,
                    number_objects=instances,
                    crowds_are_void=crowds != "objects",
                )
                label_file = LabelFile(index.path, rasterizer)
            samples.append(
                SampleFiles(_derive_image_id(image), directory / image.file_name, label_file)
            )
            if id_file:
                samples_by_id[samples[-1].id] = samples[-1]
                samples_by_id.setdefault(str(image.id), samples[-1])
    if id_file:
        sample_ids = read_ids(id_file, samples_by_id.__contains__)
        if samples_by_id.keys().isdisjoint(sample_ids):
            raise FileError(
                split, f"none of its ids, such as '{sample_ids[0]}', is an image in {name}"
            )
        errors += [
            FileError(split, f"there is no image '{sample_id}' in {name}")
            for sample_id in sample_ids
            if sample_id not in samples_by_id
        ]
        samples, name = (
            [samples_by_id[sample_id] for sample_id in sample_ids if sample_id in samples_by_id],
            id_file.stem,
        )
    orphans = [orphan for index in indexes for orphan in _list_orphan_annotations(index)]
    report = partial(_report_skipped, orphans, _count_annotations(samples))
    description = f"COCO, {name}" + (", VOC's classes" if voc_classes else "")
    return DatasetIndex(description, label_set, samples, errors, instances, report_skipped=report)


def _derive_image_id(image: CocoImage) -> str:
    return "/".join(
        part for part in derive_sample_id(image.file_name).split("/") if part.strip(".")
    )


def _get_split_name(path: Path) -> str:
    return path.stem.removeprefix(_PREFIXES[0]).removeprefix(_PREFIXES[1])


def _find_annotation_files(source: Path, split: str | None) -> list[Path]:
    """Return the files of `split`, or all for None. `val` matches `val2017` if that is unique."""
    directory = find_root(source, "COCO", "annotations") / "annotations"
    files = sorted(
        path for prefix in _PREFIXES for path in glob_directory(directory, f"{prefix}*.json")
    )
    if not files:
        raise FileError(
            directory, "contains no instances_*.json. Pass the JSON file as the source."
        )
    if split is None:
        return [path for path in files if path.name.startswith(_PREFIXES[0])] or files
    by_name = {_get_split_name(path): path for path in files}
    if split not in by_name and split.startswith("trainval"):
        year = split.removeprefix("trainval")
        return [
            *_find_annotation_files(source, f"train{year}"),
            *_find_annotation_files(source, f"val{year}"),
        ]
    matches = [name for name in by_name if split in (name, name.rstrip("0123456789"))]
    if split not in by_name and len(matches) != 1:
        raise UserError(
            f"`split` {split}: expected one of the splits in {directory}: "
            f"{format_truncated_list([*by_name], 12)}"
        )
    return [by_name.get(split) or by_name[matches[0]]]


def _map_categories(
    index: CocoIndex, voc_classes: bool
) -> tuple[LabelSet, dict[object, int | None]]:
    """Return the label set, and each category's label. Categories with one name share a class."""
    categories = {
        category: "background" if normalize_class_name(name) in _BACKGROUND_NAMES else name
        for category, name in index.categories.items()
    }
    if voc_classes:
        label_set, names = VOC, [_COCO_NAMES.get(name, name) for name in VOC.class_names]
        if missing := [name for name in names[1:] if name not in categories.values()]:
            raise FileError(
                index.path, f"lacks some of VOC's classes: {format_truncated_list(missing)}"
            )
    else:
        names = list(dict.fromkeys(["background", *categories.values()]))
        names = [name for name in names if not is_void_synonym(name)]
        label_set = LabelSet.from_names(names)
    labels = {name: label for label, name in enumerate(names)}
    return label_set, {
        category: label_set.void_label if is_void_synonym(name) else labels.get(name)
        for category, name in categories.items()
    }


def _validate_crowds(index: CocoIndex) -> None:
    """Detect `iscrowd` set on every RLE. A real crowd accompanies objects of its category."""
    total = crowd_count = isolated_count = 0
    has_rle_object = False
    for annotations in index.annotations.values():
        objects = [annotation for annotation in annotations if not annotation.is_crowd]
        object_categories = {annotation.category for annotation in objects}
        has_rle_object = has_rle_object or any(annotation.is_rle for annotation in objects)
        total += len(annotations)
        crowd_count += len(annotations) - len(objects)
        isolated_count += sum(a.category not in object_categories for a in annotations)
    is_mostly_isolated = isolated_count >= max(_MIN_SUSPICIOUS_CROWDS, crowd_count / 2)
    if 2 * crowd_count > total or (is_mostly_isolated and not has_rle_object):
        raise FileError(
            index.path,
            f"{crowd_count:,} of its {total:,} annotations have iscrowd=1, and would "
            "be void. Some tools mark every RLE mask as a crowd: use `crowds` objects to keep "
            "them as objects, or `crowds` void if they are crowds.",
        )


def _list_orphan_annotations(index: CocoIndex) -> list[SkippedAnnotation]:
    image_ids = {image.id for image in index.images}
    return [
        SkippedAnnotation(
            f"{index.path}: annotation {annotation.id} of image {image_id!r}",
            "the file does not list its image",
        )
        for image_id, annotations in index.annotations.items()
        if image_id not in image_ids
        for annotation in annotations
    ]


def _count_annotations(samples: Sequence[SampleFiles]) -> int:
    rasterizers = (sample.label_file.read_labels for sample in samples if sample.label_file)
    return sum(
        len(rasterizer.annotations)
        for rasterizer in rasterizers
        if isinstance(rasterizer, AnnotationRasterizer)
    )


def _report_skipped(
    orphans: Sequence[SkippedAnnotation],
    annotation_count: int,
    info: DatabaseInfo,
    skipped: Sequence[SkippedAnnotation],
) -> None:
    """Log the skipped annotations. Raise an error if the cause affects the whole file."""
    names_by_cause: Mapping[str, list[str]] = defaultdict(list)
    for annotation in (*skipped, *orphans):
        names_by_cause[annotation.cause].append(annotation.name)
    if not names_by_cause:
        return
    groups = sorted(names_by_cause.items(), key=lambda group: -len(group[1]))
    lines = [
        f"\n  {format_truncated_list(names, 3)}: {cause}"
        for cause, names in groups[:_MAX_REPORTED_CAUSES]
    ]
    count, total = len(skipped) + len(orphans), annotation_count + len(orphans)
    summary = f"{count:,} of {total:,} annotations cannot be drawn"
    if count == total or 2 * len(names_by_cause.get(NORMALIZED_CAUSE, ())) >= total:
        raise UserError(f"{summary}, so no database was written:{''.join(lines)}")
    logger.warning("%s. Their bounding boxes are void:%s", summary, "".join(lines))
    info.description += f" ({summary})"


def _find_image_directory(index: CocoIndex) -> Path:
    parent, split = index.path.resolve().parent, _get_split_name(index.path).replace("-dev", "")
    names = (split, f"images/{split}", "images", "")
    directories = [base / name for name in names for base in (parent, parent.parent)]
    for directory in directories:
        if any(is_regular_file(directory / image.file_name) for image in index.images[:20]):
            return directory
    raise FileError(
        index.path, "cannot find its images. Specify their directory with `image_directory`."
    )
