"""The training stages of the recipe `thesis`."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from segaware.data import Database
from segaware.evaluation.scoring import check_scorable
from segaware.nets.options import Options
from segaware.nets.schedules import SCHEDULES, Schedule
from segaware.recipes.config import RecipeConfig
from segaware.recipes.training_stage import TrainingStage


@dataclass(frozen=True)
class ThesisNets:
    config: RecipeConfig

    @property
    def schedule(self) -> Schedule:
        return SCHEDULES[self.config.schedule]

    @cached_property
    def pretraining(self) -> TrainingStage | None:
        if (options := self.schedule.pretraining) is None:
            return None
        return self._create_pretraining_stage("deeplab-coco", "deeplab", options)

    @cached_property
    def baseline(self) -> TrainingStage:
        weights, options = (self.pretraining or self.config.weights,), self.schedule.baseline
        return TrainingStage(self.config, "deeplab", "deeplab", options, weights, self._reinit)

    @cached_property
    def control(self) -> TrainingStage:
        """Trains with the masked nets' schedule, on the same crops in the same order."""
        options = replace(self.schedule.fine_tuning, tune_embedding=None)
        weights = (self.pretraining or self.baseline,)
        return TrainingStage(self.config, "control", "deeplab", options, weights, self._reinit)

    def create_embedding_stage(self, name: str = "embedding", **overrides: Any) -> TrainingStage:
        options = replace(self.schedule.embedding, **overrides)
        return self._create_pretraining_stage(name, "embedding", options)

    def create_guided_stage(self, name: str, model: str, **overrides: Any) -> TrainingStage:
        """Return the control's stage for a model with layers that the embedding guides."""
        options = self.schedule.fine_tuning
        options = replace(options, tune_embedding=bool(options.tune_embedding), **overrides)
        weights = (*self.control.weights, self.create_embedding_stage())
        return replace(self.control, name=name, model=model, options=options, weights=weights)

    def _create_pretraining_stage(self, name: str, model: str, options: Options) -> TrainingStage:
        """Start from `config.weights`, and train on `coco_database` if there is one."""
        weights, database = (self.config.weights,), self.config.coco_database
        return TrainingStage(self.config, name, model, options, weights, database=database)

    @cached_property
    def _reinit(self) -> tuple[str, ...]:
        """The classifier that was trained on COCO is reusable only for the same classes."""
        if self.config.coco_database is None:
            return ()
        with Database(self.config.coco_database) as coco, Database(self.config.database) as target:
            check_scorable(coco)
            return () if coco.label_set.class_names == target.label_set.class_names else ("fc8",)
