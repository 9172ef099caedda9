"""How to bring a net's output onto the input pixels that it was trained to predict."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from segaware.graph.input_alignment import (
    InputAlignment,
    compute_input_alignment,
    compute_probe_size,
    get_declared_size,
)
from segaware.graph.outputs import map_scores_to_labels
from segaware.graph.receptive_field import (
    UNKNOWN_FIELDS,
    BlobFields,
    ReceptiveField,
    SizeMismatchError,
    compute_receptive_fields,
)
from segaware.graph.topology import find_ancestor_layers, trace_first_bottoms
from segaware.graph.traits import Layer, SpatialRule, get_spatial_rule
from segaware.utils.errors import UserError


@dataclass(frozen=True)
class Stretch:
    """Resize the output to the input's size, corner to corner."""


@dataclass(frozen=True)
class PadAndCrop:
    """Pad the input on all sides, zoom the output, and crop it to the input at `offsets` (y, x)."""

    padding: int
    zoom_factor: int
    offsets: tuple[int, int]
    input_alignment: InputAlignment  # The training crop's size may not be an accepted one.


def plan_output_alignment(
    layers: Sequence[Layer], blob: str, train_layers: Sequence[Layer]
) -> Stretch | PadAndCrop | None:
    """Return the transform that `blob` needs, or None if it already has the input's pixels.

    `layers` compute `blob` from an Input. A loss compares element i of its scores with element i
    of its labels, so the labels' geometry in `train_layers` is where the scores belong.
    """
    alignment = compute_input_alignment(layers, blob)
    if alignment.is_fixed_size:
        alignment = compute_input_alignment(layers)
    declared_size = get_declared_size(layers)
    size = declared_size if alignment.is_fixed_size else compute_probe_size(layers, alignment)
    labels = map_scores_to_labels(train_layers)
    if blob in labels:  # Otherwise it inherits its position from the scores that it is made from.
        labels = {blob: labels[blob]}
    try:
        trained_fields = _locate_trained_scores(layers, train_layers, labels, size)
        fields = compute_receptive_fields(layers, size, trained_fields).get(blob, UNKNOWN_FIELDS)
    except SizeMismatchError:
        return Stretch()  # The net cannot run at its own size, which Caffe reports in detail.
    has_cropped_labels = any(
        _is_cropped(train_layers, labels[scores])
        or any(field.grid and field.grid.offset >= field.grid.stride for field in pair)
        for scores, pair in trained_fields.items()
    )
    axes = [(field.size, field.grid) for field in fields if field.size and field.grid]
    stride = axes[0][1].stride if axes else Fraction(1)
    has_integer_stride = (
        [grid.stride for _, grid in axes] == [stride, stride]
        and stride.denominator == 1
        and not any(field.is_stretched for field in fields)
    )
    if has_cropped_labels and not has_integer_stride:
        raise UserError(
            f"{blob} cannot be aligned with the image: the labels are cropped, and the scores or "
            "the labels are resized by a factor that is not one fixed integer"
        )
    # Without a grid, the size is fixed: the net is then applied in windows of its declared size.
    has_input_size = all(field.size == (size if axes else declared_size) for field in fields)
    if has_input_size and not has_cropped_labels:
        return None
    # The input pixels before the output's first element, and after its last.
    offsets = [math.floor(grid.offset) for _, grid in axes]
    end_margins = [size - 1 - math.floor(g.offset) - (count - 1) * g.stride for count, g in axes]
    if not (has_integer_stride and any((*offsets, *end_margins))):
        return Stretch()
    # A multiple of the net's stride preserves the accepted input sizes.
    margin = max(0, *offsets, *map(math.ceil, end_margins))
    padding = margin + -margin % alignment.stride
    if padding and alignment.is_fixed_size:
        raise UserError(
            f"{blob} does not cover the image, and the input cannot be padded because the net "
            f"runs only at size {declared_size}; give each Interp a second bottom, not a fixed size"
        )
    y, x = (padding - offset for offset in offsets)
    return PadAndCrop(padding, int(stride), (y, x), alignment)


def _locate_trained_scores(
    layers: Sequence[Layer],
    train_layers: Sequence[Layer],
    label_blobs: Mapping[str, str],
    size: int,
) -> dict[str, BlobFields]:
    """Return the fields of each key of `label_blobs` that is in `layers`, on its labels' grid."""
    fields = compute_receptive_fields(layers, size)
    located = {}
    for scores, labels in label_blobs.items():
        if scores not in fields:
            continue
        label_layers = find_ancestor_layers(train_layers, labels)
        label_fields = compute_receptive_fields(label_layers, size).get(labels, UNKNOWN_FIELDS)
        y, x = map(_assign_label_grid, fields[scores], label_fields, strict=True)
        if y and x:
            located[scores] = y, x
        elif _is_cropped(label_layers, labels):
            raise UserError(
                f"{scores} cannot be aligned with the image: its labels {labels} are cropped, and "
                "the two blobs do not have the same known stride"
            )
    return located


def _assign_label_grid(scores: ReceptiveField, labels: ReceptiveField) -> ReceptiveField | None:
    if scores.grid and labels.grid and scores.grid.stride == labels.grid.stride:
        return replace(scores, grid=labels.grid, is_stretched=labels.is_stretched)
    return None


def _is_cropped(layers: Sequence[Layer], blob: str) -> bool:
    chain = set(trace_first_bottoms(layers, blob))
    return any(
        get_spatial_rule(layer) is SpatialRule.CROP and chain.intersection(layer.top)
        for layer in layers
    )
