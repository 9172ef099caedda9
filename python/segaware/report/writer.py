"""Rendering the HTML page. Each section has a size limit, so that the total is under 20 MB."""

import os
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2

from segaware.evaluation.comparison import Comparison
from segaware.evaluation.comparison_tables import (
    SINGLE_RUN_NOTE,
    create_group_tables,
    create_pair_tables,
    label_models,
    list_group_notes,
    list_pair_notes,
)
from segaware.evaluation.formatting import OVERALL_METRICS, format_percent
from segaware.evaluation.results import GroupComparison, ModelComparison
from segaware.report import confusion, gallery
from segaware.report.charts import compute_interval_span, create_trimap_charts
from segaware.report.embedding import create_embedding_sections, select_diverse_images
from segaware.report.subject import Subject
from segaware.utils.atomic_write import define_marked_type, write_file
from segaware.utils.error_reporting import format_truncated_list

MAX_NAME_LENGTH = 120
_MAX_DISPLAYED_GROUPS = 6  # `page/style.css` has a color for each letter from A to F.
# The marker is in the head of `page/base.html`.
REPORT_HTML = define_marked_type(
    "a report",
    b"img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'\">\n"
    b'<link rel="icon" href="data:,">',
)


def write_evaluation(subject: Subject, path: str | Path) -> None:
    subjects = {"": subject}
    write_page(
        path,
        "evaluation.html",
        subjects,
        embeddings=create_embedding_sections(subjects),
        scores=subject.scores,
        charts=create_trimap_charts({"": subject.scores.trimap}),
        galleries=gallery.create_evaluation_galleries(subject),
    )


def write_comparison(a: Subject, b: Subject, comparison: Comparison, path: str | Path) -> None:
    subjects, tables, notes = {"A": a, "B": b}, [], []
    if isinstance(comparison, ModelComparison):
        tables, notes = create_pair_tables(comparison), list_pair_notes(comparison)
    write_page(
        path,
        "comparison.html",
        subjects,
        embeddings=create_embedding_sections(subjects),
        comparison=comparison,
        tables=tables,
        notes=notes,
        interval_span=compute_interval_span(comparison.class_iou),
        charts=create_trimap_charts(
            {"A": a.scores.trimap, "B": b.scores.trimap}, comparison.trimap
        ),
        galleries=gallery.create_comparison_galleries(a, b),
    )


def write_group_comparison(
    models: Sequence[Subject], comparison: GroupComparison, path: str | Path
) -> None:
    """The tables cover all `models`. The figures show the first run of each of the first groups."""
    groups = comparison.groups[:_MAX_DISPLAYED_GROUPS]
    subjects = {group.name: models[group.indices[0]] for group in groups}
    names = _abbreviate_paths({str(index): Path(x.path) for index, x in enumerate(models)})
    displayed = list(subjects.values())
    samples = [
        gallery.PredictedSample.create_from_subjects(displayed, index)
        for index in select_diverse_images(displayed[0])
    ]
    classes = confusion.select_largest_classes([*comparison.models], confusion.MAX_LISTED_CLASSES)
    curves = {
        group.name: {width: estimate.mean for width, estimate in group.scores.trimap.items()}
        for group in groups
    }
    write_page(
        path,
        "groups.html",
        subjects,
        embeddings={},
        runs=[(label, names[str(i)], models[i]) for i, label in label_models(comparison).items()],
        groups=groups,
        tables=create_group_tables(comparison, list(names.values()), classes),
        notes=list_group_notes(comparison),
        charts=create_trimap_charts(curves),
        galleries={
            "Predictions": [
                gallery.create_gallery_entry(displayed, x, [*subjects]) for x in samples
            ]
        },
    )


def write_page(
    path: str | Path, template: str, subjects: dict[str, Subject], **variables: Any
) -> None:
    """Render `template`. The keys of `subjects` are consecutive letters, or "" for only one."""
    scores = [subject.scores for subject in subjects.values()]
    database = next(iter(subjects.values())).database
    matrix_classes = confusion.select_largest_classes(scores, confusion.MAX_MATRIX_CLASSES)
    matrices = {
        key: confusion.create_confusion_table(subjects[key].scores, matrix_classes)
        for key in (min(subjects), max(subjects))
    }
    page = _create_environment().get_template(template)
    text = page.render(
        variables,
        subjects=subjects,
        paths=_abbreviate_paths({key: Path(subject.path) for key, subject in subjects.items()}),
        database_name=_abbreviate_paths({"": database.path})[""],
        database=database,
        label_set=database.label_set,
        overall_metrics=OVERALL_METRICS,
        single_run_note=SINGLE_RUN_NOTE,
        listed_classes=confusion.select_largest_classes(scores, confusion.MAX_LISTED_CLASSES),
        class_fractions=scores[0].confusion.sum(axis=1) / scores[0].confusion.sum(),
        matrices=matrices,
        version=version("segaware"),
    )
    # A path need not be UTF-8.
    write_file(Path(path), text.encode(errors="backslashreplace"), REPORT_HTML)


def _abbreviate_paths(paths: dict[str, Path]) -> dict[str, str]:
    """Return the shortest suffixes that distinguish the paths. The rest is private."""
    parts = {key: Path(os.path.normpath(path.absolute())).parts[1:] for key, path in paths.items()}

    def find_suffix(components: tuple[str, ...]) -> tuple[str, ...]:
        other_paths = set(parts.values()) - {components}
        lengths = (
            n
            for n in range(1, len(components))
            if all(components[-n:] != other[-n:] for other in other_paths)
        )
        return components[-next(lengths, len(components)) :]

    return {key: "/".join(find_suffix(components)) for key, components in parts.items()}


def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("segaware.report", "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        format_percent=format_percent,
        truncate_name=_truncate_name,
        format_truncated_list=format_truncated_list,
    )
    return environment


def _truncate_name(name: object) -> str:
    text, half = str(name), MAX_NAME_LENGTH // 2
    return text if len(text) <= MAX_NAME_LENGTH else f"{text[: half - 1]}…{text[-half:]}"
