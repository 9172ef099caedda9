"""Formatting scores as text and as JSON."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from segaware.evaluation.metrics import Scores
from segaware.utils.atomic_write import FileType, define_json_type, write_file
from segaware.utils.error_reporting import format_truncated_list
from segaware.utils.tables import format_text_table

if TYPE_CHECKING:
    from segaware.refine.tuning_file import CrossValidation, Tuning

_DESCRIPTION = "a JSON file of scores"
_JSON_TYPES = (
    define_json_type(_DESCRIPTION, "mean_iou", "trimap"),
    define_json_type(_DESCRIPTION, "settings", "models", "groups"),
)


def _is_scores_json(file: BinaryIO) -> bool:
    for json_type in _JSON_TYPES:
        file.seek(0)
        if json_type.matches_file(file):
            return True
    return False


SCORES_JSON = FileType(_DESCRIPTION, _is_scores_json)
DISPLAYED_TRIMAP_WIDTHS = (1, 2, 5, 10, 20, 40)
OVERALL_METRICS = {
    "mean IoU": "mean_iou",
    "pixel accuracy": "pixel_accuracy",
    "class accuracy": "class_accuracy",
    "Boundary IoU": "boundary_iou",
}
CLASS_METRICS = {
    "IoU": "class_iou",
    "Dice": "class_dice",
    "precision": "class_precision",
    "recall": "class_recall",
    "Boundary IoU": "class_boundary_iou",
}


def format_scores(scores: Scores) -> str:
    columns = zip(*(getattr(scores, key) for key in CLASS_METRICS.values()), strict=True)
    by_class = [
        [name, *map(format_percent, values)]
        for name, values in zip(scores.class_names, columns, strict=True)
    ]
    trimap = [
        ["trimap half-width", *map(str, DISPLAYED_TRIMAP_WIDTHS)],
        ["mean IoU in band", *(format_percent(scores.trimap[w]) for w in DISPLAYED_TRIMAP_WIDTHS)],
    ]
    overall = [
        [name, format_percent(getattr(scores, key))] for name, key in OVERALL_METRICS.items()
    ]
    overall.insert(1, ["mean Dice", format_percent(scores.mean_dice)])
    parts = [format_text_table([["class", *CLASS_METRICS], *by_class])]
    if scores.never_predicted:
        parts.append(
            f"Present but never predicted: {format_truncated_list(scores.never_predicted)}"
        )
    if absent := [name for name, iou, *_ in by_class if iou == format_percent(math.nan)]:
        names = format_truncated_list(absent)
        parts.append(f"Left out of the means, as neither present nor predicted: {names}")
    parts += [
        format_text_table(trimap),
        format_text_table([["images", f"{scores.image_count:,}"], *overall]),
    ]
    return "\n\n".join(parts)


def format_tuning(tuning: Tuning, class_names: Sequence[str], metric_title: str) -> str:
    """Return each class's cross-validated IoU, and the gains of the offsets and of the refiner."""
    offsets, refining = tuning.offset_validation, tuning.cross_validation
    assert offsets is not None and refining is not None
    header = ["cross-validated IoU", "raw", "with offsets"]
    columns = [offsets.unrefined_class_iou, offsets.class_iou]
    gains = [_format_gain("The offsets", offsets, "the raw scores")]
    if tuning.searched_spec != "none":
        header.append("sharpened")
        columns.append(refining.class_iou)
        baseline = "the offsets" if offsets.gain > 0 else "the raw scores"
        gains.append(_format_gain("The refiner", refining, baseline))
    rows = [
        [name, *(format_percent(math.nan if iou is None else iou) for iou in values)]
        for name, *values in zip(class_names, *columns, strict=True)
        if values[0] is not None
    ]
    title = f"Cross-validated gain in {metric_title}, on {len(tuning.image_digests):,} images:"
    return "\n".join([format_text_table([header, *rows]), "", title, *gains])


def describe_stored_tuning(tuning: Tuning) -> str:
    """Name the offsets and the refiner that `tuning` retains."""
    offsets = "the offsets" if tuning.score_offsets else "no offsets (no significant gain)"
    refiner, validation = tuning.refiner, tuning.cross_validation
    if tuning.searched_spec == "none":
        return f"{offsets} and no refiner"
    if validation is None or validation.lower_bound <= 0:
        return f"{offsets} and no refiner (no significant gain)"
    state = f" with its {refiner.state_name}" if refiner.get_state() else ""
    return f"{offsets} and the refiner {refiner}{state}"


def _format_gain(subject: str, validation: CrossValidation, baseline: str) -> str:
    gain, bound = format_percent(validation.gain, "+"), format_percent(validation.lower_bound, "+")
    return f"  {subject}: {gain} over {baseline}, and at least {bound} with 95% confidence."


def write_scores_json(
    fields: dict[str, Any], path: Path, file_type: FileType = SCORES_JSON
) -> None:
    write_file(path, serialize_json(fields), file_type)


def serialize_json(fields: dict[str, Any]) -> bytes:
    """Write one top-level key per line. NaN, which JSON lacks, becomes null."""
    sanitized = json.loads(json.dumps(fields), parse_constant=lambda _: None)
    lines = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in sanitized.items())
    return ("{\n" + ",\n".join(lines) + "\n}\n").encode()


def format_percent(fraction: float, sign: str = "") -> str:
    return "-" if math.isnan(fraction) else f"{100 * fraction:{sign}.2f}"
