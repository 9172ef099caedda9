"""What `evaluate_model` and `compare_models` score, with warnings about biased scores."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from segaware.data import Database
from segaware.evaluation.counts import ImageCounts
from segaware.evaluation.metrics import Scores
from segaware.evaluation.predictor import Predictor
from segaware.evaluation.results import ModelScores, Provenance
from segaware.evaluation.scoring import count_predictions, model_counts
from segaware.evaluation.training_overlap import (
    DataOverlap,
    count_overlap,
    describe_selection_images,
    is_best_snapshot,
)
from segaware.nets.providers import ScoreSource, describe_provider, get_snapshot
from segaware.refine.refiner import Unrefined
from segaware.utils.error_reporting import format_truncated_list

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ScoringSource:
    """A validated model or directory of predictions. Iterating over `counts` scores it."""

    provenance: Provenance
    counts: Iterable[ImageCounts]
    predictor: Predictor | None = None
    overlap: DataOverlap | None = None

    def compute_scores(self, database: Database) -> ModelScores:
        totals = Scores.create_from_counts(database.label_set.class_names, self.counts)
        if totals.never_predicted and self.predictor:
            names = format_truncated_list([repr(name) for name in totals.never_predicted])
            hint = "`segaware tune` fits score offsets, which can recover a rare class."
            if self.provenance.score_offsets:
                hint = "Its scores already include the tuned offsets."
            logger.warning("Warning: %s never predicts %s. %s", self.provenance.name, names, hint)
        return ModelScores(**vars(totals), provenance=self.provenance)


def create_scoring_source(
    model: str | Path | ScoreSource, predictor: Predictor | None, database: Database, progress: bool
) -> ScoringSource:
    name = str(model) if isinstance(model, str | Path) else describe_provider(model)
    if predictor is None:
        counts = count_predictions(Path(name), database, progress)
        return ScoringSource(Provenance(name, is_model=False), counts)
    counts = model_counts(predictor, database, progress)
    overlap = count_overlap(predictor, database)
    if overlap.tuned_count:
        logger.warning(
            "Warning: %s was tuned on %s of the %s images in %s, so its scores are optimistic",
            name,
            f"{overlap.tuned_count:,}",
            f"{len(database):,}",
            database.path,
        )
    warn_if_selected(describe_provider(predictor.model), overlap.selection_count, len(database))
    sharpener = predictor.sharpener
    refiner = sharpener.refiner if sharpener else None
    provenance = Provenance(
        name,
        is_model=True,
        snapshot=get_snapshot(predictor.model),
        trained_image_count=overlap.trained_count,
        refiner=None if isinstance(refiner, Unrefined) else refiner,
        score_offsets=sharpener.score_offsets if sharpener else None,
        is_best_snapshot=is_best_snapshot(predictor.model),
        selection_image_count=overlap.selection_count,
    )
    return ScoringSource(provenance, counts, predictor, overlap)


def warn_if_selected(name: str, selection_count: int | None, image_count: int) -> None:
    if selection_count != 0:
        description = describe_selection_images(selection_count, image_count)
        logger.warning("Warning: %s was %s", name, description)
