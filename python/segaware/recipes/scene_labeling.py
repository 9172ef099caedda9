"""`segaware recipe scene-labelling`: two nets from scratch, each with three labeling strategies.

Each net has two variants, which get equal short trials. The variant with the higher score on the
holdout split then continues training.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import override

from segaware.evaluation.formatting import format_percent
from segaware.nets.device import Device
from segaware.nets.dictionary import Layers
from segaware.nets.options import Options
from segaware.nets.registry import MODELS
from segaware.recipes.config import RecipeConfig
from segaware.recipes.evaluation_stage import EvaluationStage, create_experiment_stages
from segaware.recipes.experiment import Experiment, select_best_experiment
from segaware.recipes.holdout_stage import HoldoutStage
from segaware.recipes.report_stage import RecipeResults, ReportStage, format_interval
from segaware.recipes.selection_stage import SelectionStage
from segaware.recipes.stage import RecipeStage
from segaware.recipes.time_estimation import TimeEstimator
from segaware.recipes.training_stage import TrainingStage
from segaware.refine.tuning_file import Metric
from segaware.report.experiment import Table
from segaware.training.config import restore_options

_METRIC: Metric = "pixel_accuracy"
_VARIANTS = {
    "multiscale": {
        "gaussian": ("Gaussian pyramid", Layers(pyramid="gaussian")),
        "laplacian": ("Laplacian pyramid", Layers(pyramid="laplacian")),
    },
    "conv-deconv": {
        "max": ("Max pooling", Layers(pooling="max")),
        "2-norm": ("2-norm pooling", Layers(pooling="2-norm")),
    },
}
_TRIAL_ITERATIONS = 3000
_FINAL_ITERATIONS = 22000
_STRATEGY_TITLES = {
    "none": "The net alone",
    "superpixels": "Superpixels",
    "graph-cut": "CRF, by graph cuts",
    "purity": "Class-purity cover",
}
_COLUMNS = "Pixel accuracy", "Class accuracy", "Mean IoU", "ms"


@dataclass(frozen=True)
class VariantSelection:
    """The trials of one model's variants, and the stages that depend on their result."""

    config: RecipeConfig
    model: str

    @property
    def trials(self) -> list[Experiment]:
        defaults = MODELS[self.model].defaults
        options = Options(
            max_iter=_TRIAL_ITERATIONS, batch_size=defaults.batch_size, crop_size=defaults.crop_size
        )
        trials = []
        for variant, (title, layers) in _VARIANTS[self.model].items():
            name = f"{self.model}-{variant}"
            net = TrainingStage(self.config, name, self.model, replace(options, layers=layers))
            trials.append(Experiment(name, title, net))
        return trials

    def is_decided(self) -> bool:
        return all(trial.is_tuned() for trial in self.trials)

    def select_trial(self) -> Experiment:
        """Return the best trial.

        Until that is known, the plan needs a placeholder for its titles and estimates: the variant
        of the existing final run, or else the first.
        """
        trials = self.trials
        if self.is_decided():
            return select_best_experiment(trials)
        metadata = self._continue_trial(trials[0]).read_metadata()
        layers = restore_options(metadata.options).layers if metadata else None
        return next((trial for trial in trials if trial.net.options.layers == layers), trials[0])

    def create_training_stage(self) -> TrainingStage:
        return self._continue_trial(self.select_trial())

    def create_experiments(self) -> tuple[Experiment, ...]:
        net = self.create_training_stage()
        return tuple(
            Experiment(f"{self.model}-{refiner_spec}", title, net, refiner_spec)
            for refiner_spec, title in _STRATEGY_TITLES.items()
        )

    def create_evaluation_stage(self) -> EvaluationStage:
        return EvaluationStage(self.config, self.create_experiments(), _METRIC)

    def create_selection_stage(self) -> SelectionStage:
        return SelectionStage(self.config, self.model, self.create_experiments())

    def _continue_trial(self, trial: Experiment) -> TrainingStage:
        options = replace(trial.net.options, max_iter=_FINAL_ITERATIONS)
        return replace(trial.net, name=f"{self.model}-final", options=options, weights=(trial.net,))


@dataclass(frozen=True)
class DeferredStage(RecipeStage):
    """Delegates to a stage that depends on the best variant, and so is created at each use."""

    selection: VariantSelection
    create_stage: Callable[[], RecipeStage]

    @property
    @override
    def key(self) -> str:
        return self.create_stage().key

    @property
    @override
    def title(self) -> str:
        return self.create_stage().title

    @override
    def is_complete(self) -> bool:
        return self.selection.is_decided() and self.create_stage().is_complete()

    @override
    def estimate_seconds(self, estimator: TimeEstimator) -> float:
        return self.create_stage().estimate_seconds(estimator)

    @override
    def run_remaining_work(self, device: Device) -> None:
        self.create_stage().run_remaining_work(device)


def create_stages(config: RecipeConfig) -> list[RecipeStage]:
    selections = [VariantSelection(config, model) for model in _VARIANTS]
    stages: list[RecipeStage] = [HoldoutStage(config)]
    for selection in selections:
        stages += create_experiment_stages(selection.trials, _METRIC)
        stages.append(DeferredStage(config, selection, selection.create_training_stage))
    for selection in selections:
        stages.append(DeferredStage(config, selection, selection.create_evaluation_stage))
        stages.append(DeferredStage(config, selection, selection.create_selection_stage))
    return [*stages, ReportStage(config, partial(_write_results, selections))]


def _write_results(selections: Sequence[VariantSelection], results: RecipeResults) -> None:
    first = selections[0]
    trial_iterations = first.trials[0].net.effective_options.max_iter
    final_iterations = first.create_training_stage().effective_options.max_iter
    notes = [
        f"Each variant trained for {trial_iterations:,} iterations from scratch. Each net's better "
        f"variant on the holdout split then trained for {final_iterations:,} more. Differences are "
        "in pixel accuracy."
    ]
    best_experiments, final_groups = [], {}
    for selection in selections:
        variant, best = selection.select_trial(), selection.create_selection_stage().best_experiment
        best_experiments.append(best)
        final_groups[f"{selection.model}: {variant.title}"] = selection.create_experiments()
        notes.append(f"{selection.model}/ contains: {variant.title}; {best.title}.")
    notes.append(
        "On the Stanford Background data set, Farabet et al. report a pixel accuracy of 78.8 for "
        "their multiscale net and 80.4 with superpixels, from 572 training images."
    )
    trial_groups = {selection.model: selection.trials for selection in selections}
    tables = [
        _create_table("Nets and strategies", "Over the net alone", final_groups, results),
        _create_table("Variants, after equal trials", "Over the first", trial_groups, results),
    ]
    best_experiments.sort(key=lambda experiment: experiment.load_tuning().score)
    reference = first.create_experiments()[0]
    results.write_files("Scene labeling", notes, tables, [reference, *best_experiments])


def _create_table(
    caption: str,
    gain_header: str,
    groups: Mapping[str, Sequence[Experiment]],
    results: RecipeResults,
) -> Table:
    """The last column compares each experiment with the first of its group."""

    def format_row(experiment: Experiment, baseline: Experiment) -> list[str]:
        scores, gain = results.compute_scores(experiment), ""
        if experiment != baseline:
            gain = format_interval(results.compare_experiments(baseline, experiment).pixel_accuracy)
        return [
            experiment.title,
            *map(format_percent, (scores.pixel_accuracy, scores.class_accuracy, scores.mean_iou)),
            results.format_milliseconds(experiment),
            gain,
        ]

    rows = []
    for heading, group in groups.items():
        rows += [[heading], *(format_row(experiment, group[0]) for experiment in group)]
    return Table(caption, ("System", *_COLUMNS, gain_header), rows)
