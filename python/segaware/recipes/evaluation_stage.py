"""The stage that tunes refiners on the holdout split, and scores on the validation database."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, override

import numpy as np

from segaware.data import Database, Sample
from segaware.data.label_set import Labels, Pixels
from segaware.evaluation import Predictor
from segaware.evaluation.counts import ImageCounts, count_pixels
from segaware.evaluation.output_cache import open_disk_cache
from segaware.evaluation.predictor import compute_argmax_labels
from segaware.evaluation.tuning import Budget, fit
from segaware.evaluation.tuning_samples import MAX_GUIDANCE_BYTES
from segaware.nets.device import Device
from segaware.nets.model import FeatureMaps, Model
from segaware.nets.providers import OutputName, compute_outputs, get_snapshot
from segaware.recipes.experiment import Experiment
from segaware.recipes.stage import RecipeStage
from segaware.recipes.training_stage import TrainingStage
from segaware.refine.sharpener import Sharpener, choose_sharpener
from segaware.refine.tuning_file import Metric
from segaware.utils.progress import track_progress

if TYPE_CHECKING:
    from segaware.recipes.time_estimation import TimeEstimator

logger = logging.getLogger(__name__)

# A rough mean over the refiners on one core, which is accurate enough for the plan.
_REFINER_SECONDS_PER_PIXEL = 4e-7


@dataclass(frozen=True)
class EvaluationStage(RecipeStage):
    """`experiments` share one net, which runs once per image for all of them."""

    experiments: tuple[Experiment, ...]
    metric: Metric = "mean_iou"

    @property
    @override
    def key(self) -> str:
        return f"fit and score {self.experiments[0].net.name}"

    @property
    @override
    def title(self) -> str:
        return f"tune and evaluate {self.experiments[0].net.name}"

    @override
    def is_complete(self) -> bool:
        return not self._list_pending_experiments()

    @override
    def estimate_seconds(self, estimator: TimeEstimator) -> float:
        seconds, pixel_counts = 0.0, dict[TrainingStage, float]()
        for experiment in self._list_pending_experiments():
            holdout = 0 if experiment.is_tuned() else estimator.holdout_pixel_count
            validation = estimator.validation_pixel_count
            for stage in experiment.training_stages:
                pixel_counts[stage] = max(pixel_counts.get(stage, 0), holdout + validation)
            if experiment.refiner_spec != "none":
                refined_pixel_count = self.config.max_trials / 2 * holdout + validation
                seconds += refined_pixel_count * _REFINER_SECONDS_PER_PIXEL
        return seconds + sum(
            estimator.estimate_inference_seconds(stage, pixel_count)
            for stage, pixel_count in pixel_counts.items()
        )

    @override
    def run_remaining_work(self, device: Device) -> None:
        experiments = self._list_pending_experiments()
        model = Model.load(experiments[0].net.run_directory)
        self._tune_refiners(model, [each for each in experiments if not each.is_tuned()])
        self._evaluate_experiments(model, experiments)

    def _list_pending_experiments(self) -> list[Experiment]:
        return [experiment for experiment in self.experiments if not experiment.is_evaluated()]

    def _tune_refiners(self, model: Model, experiments: Sequence[Experiment]) -> None:
        with (
            Database(self.config.holdout_split) as holdout,
            # The outputs for the holdout split can take gigabytes.
            open_disk_cache(self.config.output_directory, MAX_GUIDANCE_BYTES) as cache,
        ):
            predictor = Predictor(model).attach_cache(cache)
            for experiment in experiments:
                tuning = fit(
                    predictor,
                    holdout,
                    Budget(None, self.config.max_trials),
                    experiment.refiner_spec,
                    experiment.embedding.run_directory if experiment.embedding else None,
                    metric=self.metric,
                    # `HoldoutStage` excludes them, but a recipe of version 1 keeps its split.
                    allow_trained_images=True,
                )
                experiment.save_tuning(tuning)
                message = "%s: %.2f on the holdout split, with %s"
                logger.info(message, experiment.name, 100 * tuning.score, tuning.refiner)

    def _evaluate_experiments(self, model: Model, experiments: Sequence[Experiment]) -> None:
        embedders = {
            stage: Model.load(stage.run_directory)
            for stage in {experiment.embedding for experiment in experiments}
            if stage
        }
        accumulators = []
        for experiment in experiments:
            embedder = embedders[experiment.embedding] if experiment.embedding else None
            sharpener = choose_sharpener(model, experiment.load_tuning(), embedder)
            accumulators.append(_ResultAccumulator(sharpener))
        with Database(self.config.validation_database) as database:
            for sample in track_progress(database, len(database), progress=True):
                _evaluate_sample(model, accumulators, sample)
        for experiment, accumulator in zip(experiments, accumulators, strict=True):
            experiment.save_evaluation(accumulator.counts, float(np.median(accumulator.seconds)))


def create_experiment_stages(
    experiments: Sequence[Experiment], metric: Metric = "mean_iou"
) -> list[RecipeStage]:
    """Return each required stage once, in dependency order, evaluating each net early."""
    stages: list[RecipeStage] = []

    def add_with_dependencies(stage: TrainingStage | str) -> None:
        if isinstance(stage, TrainingStage) and stage not in stages:
            for source in stage.weights:
                add_with_dependencies(source)
            stages.append(stage)

    for net in dict.fromkeys(experiment.net for experiment in experiments):
        group = tuple(experiment for experiment in experiments if experiment.net == net)
        for experiment in group:
            for stage in experiment.training_stages:
                add_with_dependencies(stage)
        stages.append(EvaluationStage(net.config, group, metric))
    return stages


@dataclass
class _ResultAccumulator:
    sharpener: Sharpener | None
    counts: list[ImageCounts] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)

    def predict_labels(
        self, image: Pixels, scores: FeatureMaps, embedding: FeatureMaps | None
    ) -> Labels:
        refined = self.sharpener(image, scores, embedding) if self.sharpener else scores
        return compute_argmax_labels(refined)


def _evaluate_sample(
    model: Model, accumulators: Sequence[_ResultAccumulator], sample: Sample
) -> None:
    """Run each net once. An experiment's time includes every pass that it would need alone."""
    assert sample.labels is not None
    height, width = sample.labels.shape
    sharpeners = [each.sharpener for each in accumulators if each.sharpener]
    for sharpener in sharpeners:
        sharpener.refiner.validate_input(model.label_set, height, width, sample.id)
    names: list[OutputName] = ["scores"]
    if any(sharpener.embedder is model for sharpener in sharpeners):
        names.append("embedding")
    (scores, *model_embedding), scoring_seconds = _time_call(
        partial(compute_outputs, model, sample.id, sample.image, *names)
    )
    embeddings = {get_snapshot(model): (model_embedding, 0.0)}
    for accumulator in accumulators:
        embedding, embedding_seconds = None, 0.0
        if accumulator.sharpener and (embedder := accumulator.sharpener.embedder):
            if (snapshot := get_snapshot(embedder)) not in embeddings:
                embeddings[snapshot] = _time_call(
                    partial(compute_outputs, embedder, sample.id, sample.image, "embedding")
                )
            (embedding,), embedding_seconds = embeddings[snapshot]
        labels, refiner_seconds = _time_call(
            partial(accumulator.predict_labels, sample.image, scores, embedding)
        )
        accumulator.counts.append(count_pixels(sample.labels, labels, model.label_set))
        accumulator.seconds.append(scoring_seconds + embedding_seconds + refiner_seconds)


def _time_call[Result](function: Callable[[], Result]) -> tuple[Result, float]:
    start = time.perf_counter()
    return function(), time.perf_counter() - start
