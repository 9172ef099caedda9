"""Choosing how the values in a directory of predictions map to a database's labels."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from segaware.data.database import Database
from segaware.data.decoders import read_palette
from segaware.data.label_mapping import LabelMapping
from segaware.data.label_set import Labels
from segaware.data.masks import read_mask
from segaware.utils.error_reporting import format_truncated_list
from segaware.utils.errors import FileError, UserError


def choose_prediction_mapping(database: Database, paths: Sequence[Path]) -> LabelMapping:
    """Return the mapping for labels (0 to N-1), or the one for the database's `mask_values`.

    `paths[i]` is the prediction for sample `i`. One numbering applies to all of them, and the
    first file that is valid in only one numbering decides it.
    """
    label_set = database.label_set
    label_mapping = LabelMapping.create_from_label_set(label_set, str(database.path))
    if not label_set.mask_values:
        return label_mapping
    # The masks' void values are not stored. Void on a labeled pixel is an error in any case.
    values = dict.fromkeys([*range(256), *label_mapping.value_to_label], label_set.void_label)
    values |= {value: label for label, value in enumerate(label_set.mask_values)}
    value_mapping = replace(label_mapping, value_to_label=values)
    ambiguous_path = None
    for index, path in enumerate(paths):
        if _has_prediction_palette(path, label_mapping):
            continue
        target = database.read_labels(index)
        assert target is not None
        by_label = _read_scored_pixels(path, label_mapping, target)
        by_value = _read_scored_pixels(path, value_mapping, target)
        if by_label is not None and by_value is not None:
            if not np.array_equal(by_label, by_value):
                ambiguous_path = ambiguous_path or path
        elif by_label is not None or by_value is not None:
            return value_mapping if by_label is None else label_mapping
    if ambiguous_path:
        raise FileError(
            ambiguous_path,
            f"its values could be the labels 0 to {label_set.class_count - 1} or "
            f"the masks' values {format_truncated_list(label_set.mask_values)}, and no other "
            "prediction resolves the ambiguity. Save the predictions as RGB, in the colors of "
            f"{database.path}.",
        )
    return label_mapping


def _has_prediction_palette(path: Path, mapping: LabelMapping) -> bool:
    try:
        return mapping.map_prediction_palette(read_palette(path)) is not None
    except UserError:
        return False


def _read_scored_pixels(path: Path, mapping: LabelMapping, target: Labels) -> Labels | None:
    """Return the labels where `target` is not void, or None if the file is invalid."""
    try:
        labels = read_mask(path, mapping)
    except UserError:
        return None  # Scoring reports this error.
    if labels.shape != target.shape:
        return None
    scored = labels[target != mapping.label_set.void_label]
    return None if (scored == mapping.label_set.void_label).any() else scored
