"""The results of `evaluate_model` and `compare_models`: scores, and what produced them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from segaware.evaluation.comparison import (
    Comparison,
    MetricSet,
    compare_counts,
    resample_scores,
)
from segaware.evaluation.counts import ImageCounts
from segaware.evaluation.metrics import Scores
from segaware.evaluation.run_settings import Settings, find_differing_settings, group_by_seed
from segaware.evaluation.seed_groups import Estimate, compare_groups, summarize_group
from segaware.evaluation.training_overlap import describe_selection_images, describe_trained_images
from segaware.refine.refiner import Refiner
from segaware.refine.sharpener import ScoreOffsets


@dataclass(frozen=True)
class Provenance:
    """The model, or the directory of predictions, that was scored."""

    name: str  # The path as passed, a loaded model's snapshot, or another object's class name.
    is_model: bool
    snapshot: Path | None = None
    trained_image_count: int | None = None  # None if the training images are unknown.
    refiner: Refiner | None = None
    score_offsets: ScoreOffsets | None = None
    is_best_snapshot: bool = False
    # The scored images that selected the best snapshot. None if those are unknown.
    selection_image_count: int | None = 0

    def format_summary(self, image_count: int) -> str:
        if not self.is_model:
            return self.name
        overlap = describe_trained_images(self.trained_image_count, image_count)
        if self.is_best_snapshot:
            overlap += f"; {describe_selection_images(self.selection_image_count, image_count)}"
        return f"{self.snapshot or self.name}; {overlap}"

    def to_dict(self) -> dict[str, Any]:
        if not self.is_model:
            return {}
        fields: dict[str, Any] = {
            "snapshot": str(self.snapshot) if self.snapshot else None,
            "trained_images": self.trained_image_count,
        }
        if self.is_best_snapshot:
            fields["selection_images"] = self.selection_image_count
        if self.score_offsets:
            fields["offsets"] = list(self.score_offsets)
        return fields | ({"refine": str(self.refiner)} if self.refiner else {})


@dataclass(frozen=True, eq=False, repr=False)
class ModelScores(Scores):
    provenance: Provenance

    def to_dict(self) -> dict[str, Any]:
        """Return the fields that `segaware eval --json` writes."""
        return self.provenance.to_dict() | super().to_dict()


@dataclass(frozen=True)
class RunGroup:
    """Models that differ only in seed. Any other model is a group of one."""

    name: str  # A, B, ...
    indices: tuple[int, ...]  # Into the compared models.
    scores: MetricSet[Estimate]
    comparison: Comparison | None  # This group (b) against the first (a). None for the first.

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "models": list(self.indices),
            "covers_training_variance": len(self.indices) > 1,
            **self.scores.to_dict(),
            "comparison": self.comparison.to_dict() if self.comparison else None,
        }


@dataclass(frozen=True)
class GroupComparison:
    models: tuple[ModelScores, ...]
    settings: dict[str, tuple[str, ...]]  # Only those that differ, with a value for each model.
    groups: tuple[RunGroup, ...]

    def to_dict(self) -> dict[str, Any]:
        """Return the fields that `segaware compare --json` writes."""
        return {
            "settings": {name: list(values) for name, values in self.settings.items()},
            "models": [{"name": x.provenance.name} | x.to_dict() for x in self.models],
            "groups": [group.to_dict() for group in self.groups],
        }


@dataclass(frozen=True)
class ModelComparison(Comparison, GroupComparison):
    """The result for two models, which also has B's scores minus A's as attributes."""

    a: Provenance
    b: Provenance

    def to_dict(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"a": self.a.name, "b": self.b.name}
        for suffix, provenance in ("a", self.a), ("b", self.b):
            fields |= {f"{key}_{suffix}": value for key, value in provenance.to_dict().items()}
        return fields | Comparison.to_dict(self) | GroupComparison.to_dict(self)


def compare_scored_models(
    models: Sequence[ModelScores],
    counts: Sequence[Sequence[ImageCounts]],
    settings: Sequence[Settings],
) -> GroupComparison:
    """Each argument has one item for each model. For two models, return a `ModelComparison`."""
    class_names, groups, baseline = models[0].class_names, list[RunGroup](), None
    for indices in group_by_seed(settings):
        runs = resample_scores([counts[index] for index in indices], len(class_names))
        comparison = compare_groups(class_names, baseline, runs) if baseline else None
        name = _format_group_name(len(groups))
        groups.append(RunGroup(name, tuple(indices), summarize_group(runs), comparison))
        baseline = baseline or runs
    result = GroupComparison(tuple(models), find_differing_settings(settings), tuple(groups))
    if len(models) != 2:
        return result
    pair = groups[-1].comparison or compare_counts(class_names, counts[0], counts[1])
    a, b = (model.provenance for model in models)
    return ModelComparison(**vars(result), **vars(pair), a=a, b=b)


def _format_group_name(index: int) -> str:
    """Return A to Z, then AA, AB, ..."""
    quotient, remainder = divmod(index, len(ascii_uppercase))
    return (_format_group_name(quotient - 1) if quotient else "") + ascii_uppercase[remainder]
