"""Indexing users' own masks with their class list, for the types `folder` and `list`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from segaware.data.build import DatasetIndex
from segaware.data.label_mapping import LabelMapping
from segaware.data.masks import find_largest_palette
from segaware.data.records import DatabaseInfo
from segaware.data.sources.pairing import ImageMaskPair, create_sample_files
from segaware.utils.errors import UserError
from segaware.utils.paths import is_regular_file

CLASS_LIST_NAMES = ("classes.txt", "classes.csv")


def find_class_list(*directories: Path) -> Path | None:
    paths = (directory / name for directory in directories for name in CLASS_LIST_NAMES)
    return next((path for path in paths if is_regular_file(path)), None)


def index_custom_masks(
    description: str,
    pairs: Sequence[ImageMaskPair],
    mapping: LabelMapping,
    errors: Sequence[UserError],
) -> DatasetIndex:
    if not mapping.color_to_label:
        palette = find_largest_palette(
            (pair.mask_path for pair in pairs if pair.mask_path), mapping
        )
        mapping = replace(mapping, shared_palette=palette)
    samples = create_sample_files(pairs, mapping)
    validate = partial(_validate_has_foreground, mapping)
    return DatasetIndex(description, mapping.label_set, samples, errors, validate_totals=validate)


def _validate_has_foreground(mapping: LabelMapping, info: DatabaseInfo) -> None:
    if info.void_pixels and not any(info.class_pixels[1:]) and not mapping.is_void_declared:
        raise UserError(
            f"every mask contains only '{mapping.label_set.class_names[0]}' and void, according to "
            f"{mapping.source_name}. If 255 is a class, write a class list with the lines "
            "'0 background' and '255 object', and pass it as `class_list_path`. If it is void, "
            "add the line '255 void'."
        )
