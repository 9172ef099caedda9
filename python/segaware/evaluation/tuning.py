"""Fitting score offsets, and then a refiner's settings and state, to a database."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from typing import get_args

import numpy as np

from segaware.checkpoints.model_directory import MODEL_METADATA_FILE
from segaware.data import Database, LabelSet
from segaware.data.label_set import Labels
from segaware.evaluation.cross_validation import (
    MAX_FOLDS,
    ClassCounts,
    compute_class_iou,
    compute_metric,
    count_classes,
    cross_validate,
)
from segaware.evaluation.metrics import compute_nan_mean
from segaware.evaluation.output_cache import Arrays, open_disk_cache
from segaware.evaluation.predictor import Predictor, compute_argmax_labels
from segaware.evaluation.score_offsets import fit_score_offsets
from segaware.evaluation.scoring import check_same_classes, check_scorable
from segaware.evaluation.training_overlap import find_selection_images, find_trained_images
from segaware.evaluation.tuning_samples import MAX_GUIDANCE_BYTES, MAX_SCORE_BYTES, Crop, draw_crops
from segaware.nets.providers import (
    EmbeddingProvider,
    Provider,
    describe_provider,
    get_embedder,
    get_snapshot,
)
from segaware.nets.weights import compute_weights_digest
from segaware.ops import Array
from segaware.refine.refiner import FittingSample, Refiner, Unrefined
from segaware.refine.search import search_settings
from segaware.refine.sharpener import (
    EmbeddingArgument,
    ScoreOffsets,
    Sharpener,
    add_score_offsets,
    find_embedder,
    get_model_directory,
    require_embedder,
)
from segaware.refine.spec import parse_spec
from segaware.refine.tuning_file import (
    Metric,
    Tuning,
    compute_image_digest,
    compute_solver_digest,
    write_tuning,
)
from segaware.refine.windowed import Crf, RgbCrf
from segaware.utils.arguments import validate_count
from segaware.utils.error_reporting import format_truncated_list
from segaware.utils.errors import UserError
from segaware.utils.locking import lock_directory
from segaware.utils.progress import track_progress

# Receives each refiner that the search tries, and its score.
type TrialCallback = Callable[[Refiner, float], None]


@dataclass(frozen=True)
class Budget:
    """The number of randomly drawn `images`, and the maximum number of `trials`.

    With `images=None`, tuning draws 16 megapixels, or fewer if there are many classes.
    """

    images: int | None
    trials: int

    def __post_init__(self) -> None:
        if self.images is not None:
            validate_count("images", self.images)
        validate_count("trials", self.trials)


def fit(
    predictor: Predictor,
    database: Database,
    budget: Budget,
    spec: str | None = None,
    embedding: EmbeddingArgument = None,
    *,
    metric: Metric = "mean_iou",
    on_trial: TrialCallback | None = None,
    progress: bool = False,
    allow_trained_images: bool = False,
    use_offsets: bool = False,
) -> Tuning:
    """Return the best values of the settings that `spec` omits, even if they lower the metric.

    Nothing is stored. A refiner's state is fitted to all of the images, but each image is scored
    with a state that was fitted without it.

    Score offsets are fitted first, and `offset_validation` is their gain. With `use_offsets`, and
    if that gain is positive, the result has them, and the refiner is fitted and measured on top of
    them. The search then scores each image with offsets that were fitted without it.
    """
    if metric not in get_args(Metric):
        raise UserError(f"`metric` must be one of {', '.join(get_args(Metric))}, got {metric!r}")
    if on_trial is not None and not callable(on_trial):
        raise UserError(f"`on_trial` must be a function, got {type(on_trial).__name__}")
    model, label_set = predictor.model, predictor.model.label_set
    snapshot, directory = get_snapshot(model), get_model_directory(model)
    # Computed first, because a training may overwrite these files during the search.
    snapshot_digest = compute_weights_digest(snapshot) if snapshot else None
    solver_digest = compute_solver_digest(directory) if directory else None
    check_scorable(database)
    check_same_classes(label_set, database)
    embedder = find_embedder(model, embedding)
    initial, fixed_settings = _choose_initial_refiner(spec, embedder)
    require_embedder(initial, model, embedder)
    sharpener = Sharpener(initial, embedder if initial.needs_embedding else None)
    predictor = replace(predictor, sharpener=sharpener)
    if not allow_trained_images:
        _validate_not_trained(predictor, database)
    crops, image_digests = draw_crops(database, budget.images), set()

    def compute_scores(crop: Crop) -> Arrays:
        sample = database[crop.index]
        assert sample.labels is not None
        labels = sample.labels[crop.region]
        initial.validate_input(label_set, labels.shape[0], labels.shape[1], sample.id)
        image_digests.add(compute_image_digest(sample.image))
        return predictor.compute_scores(sample.image, sample.id, crop.region), labels

    def compute_guidance(crop: Crop) -> Arrays:
        sample = database[crop.index]
        image = sample.image[crop.region]
        maps = predictor.compute_embedding(image, sample.id) if initial.needs_embedding else None
        return (initial.compute_guidance(image, maps),)

    with (
        open_disk_cache(directory, MAX_SCORE_BYTES) as score_cache,
        open_disk_cache(directory, MAX_GUIDANCE_BYTES) as guidance_cache,
    ):

        def read_scores() -> Iterator[tuple[Array, Labels]]:
            for crop in crops:
                scores, labels = score_cache.get_arrays(crop.index, partial(compute_scores, crop))
                yield scores, labels

        def read_samples(fold_offsets: Sequence[ScoreOffsets | None]) -> Iterator[FittingSample]:
            for crop, (scores, labels), offsets in zip(crops, read_scores(), cycle(fold_offsets)):
                (guidance,) = guidance_cache.get_arrays(crop.index, partial(compute_guidance, crop))
                yield add_score_offsets(scores, offsets), labels, guidance

        samples = track_progress(read_samples([None]), len(crops), progress)
        raw = _count_folds([Unrefined()], samples, label_set)
        all_offsets, held_out = fit_score_offsets(read_scores(), len(crops), label_set, metric)
        shifted = _count_folds([Unrefined()], read_samples(held_out or [None]), label_set)
        offset_validation = cross_validate(raw, [shifted], metric)
        has_offsets = use_offsets and offset_validation and offset_validation.gain > 0
        score_offsets = all_offsets if has_offsets else None
        search_offsets: Sequence[ScoreOffsets | None] = held_out if has_offsets else [None]
        results: dict[Refiner, ClassCounts] = {Unrefined(): shifted if has_offsets else raw}
        fitted, states = initial.fit_state(read_samples([score_offsets]), len(crops), label_set)

        def count_refined(refiner: Refiner, offsets: Sequence[ScoreOffsets | None]) -> ClassCounts:
            fold_refiners = [refiner.load_state(state) for state in states] or [refiner]
            return _count_folds(fold_refiners, read_samples(offsets), label_set)

        def score_refiner(refiner: Refiner) -> float:
            if refiner not in results:
                results[refiner] = count_refined(refiner, search_offsets)
            score = float(compute_metric(results[refiner].sum(axis=0), metric))
            if on_trial:
                on_trial(refiner, score)
            return score

        if fitted != Unrefined():
            score_refiner(Unrefined())
        best, _ = search_settings(fitted, fixed_settings, score_refiner, budget.trials)
        before, after = results[Unrefined()], results[best]
        if score_offsets:  # The stored scores are those of the stored offsets.
            before = _count_folds([Unrefined()], read_samples([score_offsets]), label_set)
            after = count_refined(best, [score_offsets])
    selection_indices = find_selection_images(model, database)
    trials = [counts for refiner, counts in results.items() if refiner.name == best.name]
    separate_embedder: Provider | None = embedder
    return Tuning(
        best,
        embedding_snapshot=None if separate_embedder is model else get_snapshot(embedder),
        snapshot_name=snapshot.name if snapshot else describe_provider(model),
        database_path=str(database.path.resolve()),
        image_digests=frozenset(image_digests),
        unrefined_mean_iou=_compute_mean_iou(before),
        mean_iou=_compute_mean_iou(after),
        unrefined_pixel_accuracy=_compute_pixel_accuracy(before),
        pixel_accuracy=_compute_pixel_accuracy(after),
        metric=metric,
        cross_validation=cross_validate(results[Unrefined()], trials, metric),
        snapshot_digest=snapshot_digest,
        solver_digest=solver_digest,
        score_offsets=score_offsets,
        offset_validation=offset_validation,
        raw_mean_iou=_compute_mean_iou(raw),
        raw_pixel_accuracy=_compute_pixel_accuracy(raw),
        searched_spec=spec or initial.name,
        selection_image_count=(
            None
            if selection_indices is None
            else sum(crop.index in selection_indices for crop in crops)
        ),
    )


def fit_and_store(
    predictor: Predictor,
    database: Database,
    budget: Budget,
    spec: str | None = None,
    embedding: EmbeddingArgument = None,
    *,
    metric: Metric = "mean_iou",
    on_trial: TrialCallback | None = None,
    progress: bool = False,
) -> Tuning:
    """Fit, and store the result in the model's directory if it has one.

    `Tuning.disable_if_insignificant` decides whether the offsets and the refiner are retained.
    """

    def fit_with_validation() -> Tuning:
        arguments = predictor, database, budget, spec, embedding
        tuning = fit(
            *arguments, metric=metric, on_trial=on_trial, progress=progress, use_offsets=True
        )
        if tuning.cross_validation is None:
            raise UserError(
                f"{database.path}: cross-validation needs at least 2 labeled images, got 1"
            )
        return tuning.disable_if_insignificant()

    directory = get_model_directory(predictor.model)
    if directory is None:
        return fit_with_validation()
    if (embedder := get_embedder(embedding)) is not None and get_snapshot(embedder) is None:
        raise UserError(
            f"{directory}: a stored tuning needs a run or a snapshot as `embedding`, got "
            f"{describe_provider(embedder)}; segaware.evaluation.tuning.fit stores nothing"
        )
    # Training locks the directory itself, and a run may be tuned while it trains.
    error_message = f"{directory}: another process is tuning this run"
    with lock_directory(directory / MODEL_METADATA_FILE, error_message):
        tuning = fit_with_validation()
        write_tuning(directory, tuning)
    return tuning


def _validate_not_trained(predictor: Predictor, database: Database) -> None:
    if indices := find_trained_images(predictor, database):
        sample_ids = format_truncated_list([database.ids[index] for index in indices])
        raise UserError(
            f"{database.path}: the model or its embedding was trained on {len(indices):,} of these "
            f"{len(database):,} images ({sample_ids}). Tune on a database without them."
        )


def _count_folds(
    refiners: Sequence[Refiner], samples: Iterable[FittingSample], label_set: LabelSet
) -> ClassCounts:
    """Return each fold's counts. Samples are assigned round-robin to folds and to `refiners`."""
    folds: dict[int, ClassCounts] = {}
    for index, ((scores, labels, guidance), refiner) in enumerate(zip(samples, cycle(refiners))):
        prediction = compute_argmax_labels(refiner.refine_scores(scores, guidance))
        fold = index % MAX_FOLDS
        folds[fold] = folds.get(fold, 0) + count_classes(labels, prediction, label_set)
    return np.stack(list(folds.values()))


def _compute_mean_iou(folds: ClassCounts) -> float:
    return float(compute_nan_mean(compute_class_iou(folds.sum(axis=0))))


def _compute_pixel_accuracy(folds: ClassCounts) -> float:
    return float(compute_metric(folds.sum(axis=0), "pixel_accuracy"))


def _choose_initial_refiner(
    spec: str | None, embedder: EmbeddingProvider | None
) -> tuple[Refiner, Collection[str]]:
    """Return the search's initial refiner, and the settings that it must not change."""
    if spec is None:
        return RgbCrf() if embedder is None else Crf(), ()
    parsed = parse_spec(spec)
    return parsed.refiner, parsed.explicit_settings
