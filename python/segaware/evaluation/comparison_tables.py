"""The tables and notes of a comparison of models, for the terminal and for the report."""

import math
from collections.abc import Sequence

from segaware.evaluation.comparison import CONFIDENCE, Difference
from segaware.evaluation.formatting import DISPLAYED_TRIMAP_WIDTHS, OVERALL_METRICS, format_percent
from segaware.evaluation.results import GroupComparison, ModelComparison, RunGroup
from segaware.evaluation.seed_groups import Estimate
from segaware.evaluation.table import Table
from segaware.utils.error_reporting import format_truncated_list
from segaware.utils.tables import format_text_table, sanitize_text

_SETTINGS_CAPTION = "Settings that differ"
_INTERVAL_TITLE = f"{CONFIDENCE:.0%} interval"
SINGLE_RUN_NOTE = (
    "This is one run against one run: the intervals cover the choice of images, and leave out the "
    "variance of training. Compare several seeds of each setting to cover it."
)


def format_comparison(comparison: GroupComparison) -> str:
    """Return the output of `segaware compare`."""
    if isinstance(comparison, ModelComparison):
        labels = {0: "A", 1: "B"}
        tables = [table.format_text() for table in create_pair_tables(comparison)]
        tables.append(_format_pair_scores(comparison))
        notes = [SINGLE_RUN_NOTE, *list_pair_notes(comparison)]
    else:
        labels, names = label_models(comparison), [x.provenance.name for x in comparison.models]
        classes = range(len(comparison.models[0].class_names))
        tables = [table.format_text() for table in create_group_tables(comparison, names, classes)]
        notes = list_group_notes(comparison)
    models = ((label, comparison.models[index]) for index, label in labels.items())
    sources = (f"{label}: {x.provenance.format_summary(x.image_count)}" for label, x in models)
    return "\n\n".join(["\n".join(sources), *tables, "\n".join(map(sanitize_text, notes))])


def _format_difference(score: Difference) -> list[str]:
    """Return the cells of the difference, its interval, and a * if the interval excludes 0."""
    marker = "*" if score.low > 0 or score.high < 0 else ""
    return [format_percent(score.difference, "+"), _format_interval(score, "+"), marker]


def create_pair_tables(comparison: ModelComparison) -> list[Table]:
    """Return the table of the settings that differ, if any does."""
    rows = [[name, *values] for name, values in comparison.settings.items()]
    return [Table(_SETTINGS_CAPTION, ["", "A", "B"], rows, range(3))] if rows else []


def list_pair_notes(comparison: ModelComparison) -> list[str]:
    notes = _list_never_predicted(comparison, "AB")
    if len(comparison.groups) == 1:
        estimate = comparison.groups[0].scores.mean_iou
        notes.append(
            "A and B differ only in seed, so their difference is the variance of training. Their "
            f"mean IoU is {_format_estimate(estimate)} (mean and standard deviation), with a "
            f"{_INTERVAL_TITLE} of {_format_interval(estimate)} over seeds and images."
        )
    if comparison.a.score_offsets != comparison.b.score_offsets and (
        comparison.a.refiner != comparison.b.refiner
    ):
        notes.append(
            "A and B have different score offsets, so the difference is not the refiner's alone."
        )
    return notes


def create_group_tables(
    comparison: GroupComparison, names: Sequence[str], classes: Sequence[int]
) -> list[Table]:
    """Return the settings, the scores of the models `names`, and each group's for `classes`."""
    groups, tables = comparison.groups, []
    if comparison.settings:
        rows = [
            [name, *(", ".join(dict.fromkeys(values[i] for i in x.indices)) for x in groups)]
            for name, values in comparison.settings.items()
        ]
        header = ["", *(group.name for group in groups)]
        tables.append(Table(_SETTINGS_CAPTION, header, rows, range(len(header))))
    rows = [
        [
            label,
            names[index],
            *(
                format_percent(getattr(comparison.models[index], key))
                for key in OVERALL_METRICS.values()
            ),
        ]
        for index, label in label_models(comparison).items()
    ]
    tables.append(Table("Each model", ["", "model", *OVERALL_METRICS], rows, (0, 1)))
    return [*tables, *(_create_group_table(comparison, group, classes) for group in groups)]


def list_group_notes(comparison: GroupComparison) -> list[str]:
    labels = label_models(comparison)
    notes = _list_never_predicted(comparison, [labels[index] for index in sorted(labels)])
    if any(len(group.indices) > 1 for group in comparison.groups):
        notes.append(
            "Runs that differ only in seed are a group, shown as mean ± standard deviation. Their "
            "intervals cover the variance of training and the choice of images."
        )
    if names := [group.name for group in comparison.groups if len(group.indices) == 1]:
        notes.append(
            f"An interval that involves a single run ({', '.join(names)}) leaves out the variance "
            "of training of that run. Compare several seeds of each setting to cover it."
        )
    if len(comparison.groups) > 1:
        notes.append("* The interval of the difference excludes 0.")
    return notes


def label_models(comparison: GroupComparison) -> dict[int, str]:
    """Map each model's index to a label such as A1, or A in a group of one, in group order."""
    return {
        index: f"{group.name}{number if len(group.indices) > 1 else ''}"
        for group in comparison.groups
        for number, index in enumerate(group.indices, start=1)
    }


def _format_pair_scores(comparison: ModelComparison) -> str:
    sections = [
        list(zip(comparison.class_names, comparison.class_iou, strict=True)),
        [(f"trimap {width}", comparison.trimap[width]) for width in DISPLAYED_TRIMAP_WIDTHS],
        [(name, getattr(comparison, key)) for name, key in OVERALL_METRICS.items()],
    ]
    rows = [["", "A", "B", "B - A", _INTERVAL_TITLE, ""]]
    for section in sections:
        rows += [
            [name, format_percent(score.a), format_percent(score.b), *_format_difference(score)]
            for name, score in section
        ]
        rows.append([])
    return (
        f"{format_text_table(rows)}\n* The interval excludes 0. From "
        f"{comparison.resample_count:,} paired resamples of {comparison.image_count:,} images."
    )


def _create_group_table(
    comparison: GroupComparison, group: RunGroup, classes: Sequence[int]
) -> Table:
    class_names = comparison.models[0].class_names
    metrics: list[tuple[str, str, int | None]] = [
        (f"{title} of {class_names[label]}", key, label)
        for title, key in (("IoU", "class_iou"), ("Dice", "class_dice"))
        for label in classes
    ]
    metrics += [(title, key, None) for title, key in OVERALL_METRICS.items()]
    header, rows = ["", group.name, _INTERVAL_TITLE], []
    if group.comparison:
        header += [f"{group.name} - A", _INTERVAL_TITLE, ""]
    for title, key, label in metrics:
        estimate, *differences = (
            getattr(scores, key) if label is None else getattr(scores, key)[label]
            for scores in (group.scores, group.comparison)
            if scores
        )
        row = [title, _format_estimate(estimate), _format_interval(estimate)]
        rows.append(row + [cell for each in differences for cell in _format_difference(each)])
    run_count = len(group.indices)
    caption = f"{group.name}: {f'{run_count} seeds' if run_count > 1 else 'a single run'}"
    return Table(caption, header, rows)


def _list_never_predicted(comparison: GroupComparison, labels: Sequence[str]) -> list[str]:
    return [
        f"Present but never predicted by {label}: {format_truncated_list(model.never_predicted)}"
        for label, model in zip(labels, comparison.models, strict=True)
        if model.never_predicted
    ]


def _format_estimate(estimate: Estimate) -> str:
    spread = "" if math.isnan(estimate.std) else f" ± {format_percent(estimate.std)}"
    return format_percent(estimate.mean) + spread


def _format_interval(score: Estimate | Difference, sign: str = "") -> str:
    low, high = format_percent(score.low, sign), format_percent(score.high, sign)
    return "-" if math.isnan(score.low) else f"{low} to {high}"
