"""The subject of a report: a model or a directory of predictions that has been scored."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from segaware.data import Database, Sample
from segaware.data.label_mapping import LabelMapping
from segaware.data.label_set import Labels
from segaware.data.masks import read_mask
from segaware.data.prediction_masks import choose_prediction_mapping
from segaware.evaluation import Predictor, Scores
from segaware.evaluation.counts import WHOLE_IMAGE, ImageCounts
from segaware.evaluation.metrics import Floats, compute_nan_mean, compute_ratio
from segaware.evaluation.scoring import list_prediction_files
from segaware.evaluation.training_overlap import (
    DataOverlap,
    count_overlap,
    describe_selection_images,
    describe_trained_images,
    is_best_snapshot,
)
from segaware.nets.providers import EmbeddingProvider, get_snapshot
from segaware.refine.refiner import Unrefined


@dataclass(frozen=True)
class Subject:
    path: str | Path
    database: Database
    counts: Sequence[ImageCounts]  # One for each image of `database`.
    predictor: Predictor | None = None  # If None, `path` is a directory of predictions.
    overlap: DataOverlap | None = None  # If None, it is computed when needed.

    @cached_property
    def scores(self) -> Scores:
        return Scores.create_from_counts(self.database.label_set.class_names, self.counts)

    @cached_property
    def image_iou(self) -> Floats:
        """The mean IoU of each image. It is NaN for an image that is entirely void."""
        overlaps = (image.overlaps[:, WHOLE_IMAGE] for image in self.counts)
        return np.array([compute_nan_mean(compute_ratio(*overlap)) for overlap in overlaps])

    @property
    def embedder(self) -> EmbeddingProvider | None:
        return self.predictor.embedder if self.predictor else None

    @property
    def embedder_key(self) -> Hashable:
        """Equal for subjects that share an embedder, or whose embedders share a snapshot."""
        snapshot = get_snapshot(self.embedder)
        return snapshot.resolve() if snapshot else id(self.embedder)

    def describe_method(self) -> list[str]:
        """Return phrases for everything other than `path` that the scores depend on."""
        if (predictor := self.predictor) is None:
            return ["a directory of predictions"]
        snapshot = get_snapshot(predictor.model)
        notes = [snapshot.name] if snapshot and snapshot != Path(self.path) else []
        if predictor.scales != (1,):
            notes.append(f"scales {', '.join(f'{scale:g}' for scale in predictor.scales)}")
        if predictor.mirror:
            notes.append("with mirror images")
        if predictor.sharpener and predictor.sharpener.score_offsets:
            notes.append("with tuned score offsets")
        if predictor.sharpener and not isinstance(predictor.sharpener.refiner, Unrefined):
            notes.append(f"sharpened by {predictor.sharpener.refiner}")
        overlap = self.overlap or count_overlap(predictor, self.database)
        if overlap.tuned_count:
            notes.append(f"tuned on {overlap.tuned_count:,} of these images, so optimistic")
        notes.append(describe_trained_images(overlap.trained_count, len(self.database)))
        if is_best_snapshot(predictor.model):
            notes.append(describe_selection_images(overlap.selection_count, len(self.database)))
        return notes

    def get_prediction(self, index: int, sample: Sample) -> Labels:
        if self.predictor:
            return self.predictor.labels(sample.image, sample.id)
        return read_mask(self._prediction_files[index], self._label_mapping)

    @cached_property
    def _label_mapping(self) -> LabelMapping:
        return choose_prediction_mapping(self.database, self._prediction_files)

    @cached_property
    def _prediction_files(self) -> list[Path]:
        return list_prediction_files(Path(self.path), self.database)
