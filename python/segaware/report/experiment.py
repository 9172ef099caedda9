"""The report of an experiment with several subjects: one page, and figures for a paper."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from PIL import Image

from segaware.evaluation.comparison import compare_counts
from segaware.evaluation.output_cache import OutputCache
from segaware.evaluation.table import Table
from segaware.report import embedding, figures
from segaware.report.charts import compute_interval_span, create_experiment_charts
from segaware.report.gallery import PredictedSample, create_gallery_entry
from segaware.report.subject import Subject
from segaware.report.writer import write_page
from segaware.utils.atomic_write import validate_replaceable
from segaware.utils.error_reporting import report_file_errors
from segaware.utils.errors import UserError
from segaware.utils.png_output import PNG_OUTPUT, save_png

__all__ = ["Table", "write_experiment"]

_MAX_CACHE_BYTES = 600_000_000  # Outputs that do not fit are recomputed.


def write_experiment(
    folder: str | Path,
    title: str,
    notes: Sequence[str],
    tables: Sequence[Table],
    subjects: Mapping[str, Subject],
) -> None:
    """Write `report.html` and `figures/`. Order `subjects` from the reference to the best."""
    _validate_subjects(subjects)
    output_directory, cache = Path(folder), OutputCache(_MAX_CACHE_BYTES)
    names = dict(zip(figures.LETTERS, subjects, strict=False))
    by_letter = {letter: _attach_cache(subjects[name], cache) for letter, name in names.items()}
    first, *_, last = ordered_subjects = list(by_letter.values())
    label_set = first.database.label_set
    comparison = compare_counts(label_set.class_names, first.counts, last.counts)
    curves = {letter: subject.scores.trimap for letter, subject in by_letter.items()}
    charts = create_experiment_charts(curves, comparison.trimap)
    indices = embedding.select_diverse_images(first)
    samples = [PredictedSample.create_from_subjects(ordered_subjects, index) for index in indices]
    entries = [create_gallery_entry(ordered_subjects, sample, list(subjects)) for sample in samples]
    with_embedder = _filter_by_last_embedder(by_letter)
    write_page(
        output_directory / "report.html",
        "experiment.html",
        by_letter,
        embeddings=embedding.create_embedding_sections(with_embedder),
        title=title,
        notes=notes,
        tables=tables,
        names=names,
        comparison=comparison,
        interval_span=compute_interval_span(comparison.class_iou),
        charts=charts,
        galleries={"Predictions": entries},
    )
    first_sample = first.database[indices[0]]
    images = {
        "trimap": figures.draw_trimap_figure(first_sample, label_set.void_label, charts, names),
        "predictions": figures.draw_predictions_figure(samples, list(subjects), label_set),
    }
    if with_embedder:
        images |= _draw_embedding_figures(with_embedder[max(with_embedder)], indices)
    for name in ("trimap", "predictions", "embeddings", "masks"):
        _replace_figure(output_directory / "figures" / f"{name}.png", images.get(name))


def _validate_subjects(subjects: Mapping[str, Subject]) -> None:
    max_count = len(figures.LETTERS)
    if not 2 <= len(subjects) <= max_count:
        raise UserError(f"`subjects` must have 2 to {max_count} entries, got {len(subjects)}")
    database = next(iter(subjects.values())).database
    for name, subject in subjects.items():
        if subject.database.ids != database.ids or len(subject.counts) != len(database):
            raise UserError(f"{name}: was not scored on the images of {database.path}")


def _attach_cache(subject: Subject, cache: OutputCache) -> Subject:
    return replace(subject, predictor=subject.predictor and subject.predictor.attach_cache(cache))


def _filter_by_last_embedder(subjects: Mapping[str, Subject]) -> dict[str, Subject]:
    """Return the subjects that share the embedder of the last subject that has one."""
    keys = {
        letter: subject.embedder_key
        for letter, subject in subjects.items()
        if subject.embedder is not None
    }
    return {letter: subjects[letter] for letter, key in keys.items() if key == keys[max(keys)]}


def _draw_embedding_figures(subject: Subject, indices: Sequence[int]) -> dict[str, Image.Image]:
    norm, _ = embedding.get_mask_settings(subject)
    # A generator, so that only the first view's embedding stays in memory.
    views = (embedding.EmbeddingView.create_from_subject(subject, index) for index in indices)
    first = next(views)
    pairs = [(first.image, first.colors), *((view.image, view.colors) for view in views)]
    return {
        "embeddings": figures.draw_embeddings_figure(pairs),
        "masks": figures.draw_masks_figure(first, subject.database.label_set.void_label, norm),
    }


def _replace_figure(path: Path, figure: Image.Image | None) -> None:
    """If `figure` is None, remove a previous report's file, which would be taken as current."""
    if figure:
        save_png(figure, path)
        return
    with report_file_errors(path, "remove it"), suppress(UserError):
        validate_replaceable(path, PNG_OUTPUT)
        path.unlink(missing_ok=True)
