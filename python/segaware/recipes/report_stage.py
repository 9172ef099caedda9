"""The last stage, which writes a recipe's results as Markdown, JSON and HTML."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, override

import msgspec
from msgspec import field

from segaware.checkpoints.model_directory import find_weights
from segaware.checkpoints.training_images import find_trained_indices
from segaware.data import Database
from segaware.evaluation import Scores
from segaware.evaluation.comparison import Comparison, Difference, compare_counts
from segaware.evaluation.formatting import format_percent, write_scores_json
from segaware.nets.device import Device
from segaware.recipes.config import RecipeConfig
from segaware.recipes.experiment import Experiment, ExperimentResult
from segaware.recipes.stage import RecipeStage
from segaware.refine.tuning_file import CrossValidation
from segaware.report import Subject
from segaware.report.experiment import Table, write_experiment
from segaware.utils.atomic_write import define_json_type, define_marked_type, write_file

logger = logging.getLogger(__name__)

# The marker is the start of `_describe_method`'s text.
_RESULTS_MARKDOWN = define_marked_type("a recipe's results", b"\n\nThe nets trained on ")
_OFFSETS_NOTE = (
    "No system uses score offsets, so a refiner's gain may include what a constant offset for each "
    "class would give. The last table has both gains, each cross-validated on the holdout split "
    "over the net's raw scores."
)
_RESULTS_JSON = define_json_type("a recipe's results", "systems", "comparisons")


class ExperimentSummary(msgspec.Struct, frozen=True):
    """An experiment in `results.json`, where the keys of `Scores.to_dict` follow these."""

    title: str = field(name="title")
    run_name: str = field(name="run")
    snapshot_name: str = field(name="snapshot")
    trained_image_count: int | None = field(name="trained_images")
    refiner_spec: str = field(name="refine")
    embedding_run_name: str | None = field(name="embedding")
    holdout_score: float = field(name="held_out")
    seconds_per_image: float = field(name="seconds")
    # What score offsets alone would gain on the holdout split. The scores do not include them.
    offset_gain: float | None = field(name="offset_gain")


class ComparisonSummary(msgspec.Struct, frozen=True):
    """A comparison in `results.json`, where the keys of `Comparison.to_dict` follow these."""

    baseline_name: str = field(name="a")
    experiment_name: str = field(name="b")


class ResultsFile(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = field(name="format_version", default=1)
    experiments: dict[str, dict[str, Any]] = field(name="systems")
    comparisons: list[dict[str, Any]] = field(name="comparisons")


def format_interval(difference: Difference) -> str:
    low, high = format_percent(difference.low, "+"), format_percent(difference.high, "+")
    return f"{format_percent(difference.difference, '+')} [{low}, {high}]"


def _format_gain(validation: CrossValidation | None) -> str:
    """A tuning of an earlier release has no cross-validation."""
    return format_percent(validation.gain, "+") if validation else "-"


class RecipeResults:
    """Caches the results and comparisons that the tables use. `write_files` stores all of them."""

    def __init__(self, config: RecipeConfig, validation_database: Database) -> None:
        self._config = config
        self._database = validation_database
        self._results: dict[Experiment, ExperimentResult] = {}
        self._comparisons: dict[ComparisonSummary, Comparison] = {}

    def get_result(self, experiment: Experiment) -> ExperimentResult:
        if experiment not in self._results:
            self._results[experiment] = experiment.load_result()
        return self._results[experiment]

    def compute_scores(self, experiment: Experiment) -> Scores:
        counts = self.get_result(experiment).counts
        return Scores.create_from_counts(self._database.label_set.class_names, counts)

    def format_milliseconds(self, experiment: Experiment) -> str:
        return f"{1000 * self.get_result(experiment).seconds_per_image:,.0f}"

    def compare_experiments(self, baseline: Experiment, experiment: Experiment) -> Comparison:
        if (key := ComparisonSummary(baseline.name, experiment.name)) not in self._comparisons:
            self._comparisons[key] = compare_counts(
                self._database.label_set.class_names,
                self.get_result(baseline).counts,
                self.get_result(experiment).counts,
            )
        return self._comparisons[key]

    def write_files(
        self,
        title: str,
        notes: Sequence[str],
        tables: Sequence[Table],
        displayed_experiments: Iterable[Experiment],
    ) -> None:
        """The figures show `displayed_experiments`, which go from the reference to the best."""
        directory = self._config.output_directory
        notes = [self._describe_method(), *notes, _OFFSETS_NOTE]
        tables = [*tables, self._create_tuning_table()]
        sections = (f"## {table.caption}\n\n{table.format_markdown()}" for table in tables)
        text = "\n\n".join(part.strip() for part in (f"# {title}", *notes, *sections)) + "\n"
        write_file(directory / "results.md", text, _RESULTS_MARKDOWN)
        write_scores_json(self._serialize_results(), directory / "results.json", _RESULTS_JSON)
        logger.info("\n%s", text)
        subjects = {
            experiment.name: Subject(
                experiment.net.run_directory,
                self._database,
                self.get_result(experiment).counts,
                experiment.load_predictor(),
            )
            for experiment in dict.fromkeys(displayed_experiments)
        }
        write_experiment(directory, title, notes, tables, subjects)
        logger.info("Wrote %s, results.json, report.html and figures/", directory / "results.md")

    def _count_trained_images(self, experiment: Experiment) -> int | None:
        """Count the validation images that its nets were pretrained on. None if unknown."""
        index_lists = [
            find_trained_indices(stage.run_directory, self._database)
            for stage in experiment.training_stages
        ]
        if all(indices is None for indices in index_lists):
            return None
        return len({index for indices in index_lists for index in indices or ()})

    def _describe_method(self) -> str:
        # A tuning uses only a sample of a large holdout split.
        tuned_count = max(len(result.tuning.image_digests) for result in self._results.values())
        with Database(self._config.training_split) as training_split:
            description = (
                f"The nets trained on {len(training_split):,} images, settings were fitted on "
                f"{tuned_count:,} others, and {len(self._database):,} more are scored here, in "
                "percent. Intervals are paired 95% bootstraps over images, and leave out the "
                "variance of training. Times are medians for one image, and cover every net and "
                "the sharpening."
            )
        if trained_count := max(self._count_trained_images(each) or 0 for each in self._results):
            description += f" Pretraining included {trained_count:,} of the scored images."
        return description

    def _create_tuning_table(self) -> Table:
        rows = [
            (
                experiment.name,
                format_percent(result.tuning.score),
                _format_gain(result.tuning.cross_validation),
                _format_gain(result.tuning.offset_validation),
                str(result.tuning.refiner),
            )
            for experiment, result in self._results.items()
        ]
        header = "System", "Holdout score", "Refiner's gain", "Offsets' gain", "--refine"
        return Table("Tuned refiners", header, rows, text_columns=(0, 4))

    def _serialize_results(self) -> dict[str, Any]:
        results_file = ResultsFile(
            experiments={each.name: self._serialize_experiment(each) for each in self._results},
            comparisons=[
                msgspec.to_builtins(summary) | comparison.to_dict()
                for summary, comparison in self._comparisons.items()
            ],
        )
        return dict(msgspec.to_builtins(results_file, enc_hook=float))

    def _serialize_experiment(self, experiment: Experiment) -> dict[str, Any]:
        result = self.get_result(experiment)
        offset_validation = result.tuning.offset_validation
        summary = ExperimentSummary(
            title=experiment.title,
            run_name=experiment.net.name,
            snapshot_name=find_weights(experiment.net.run_directory).name,
            trained_image_count=self._count_trained_images(experiment),
            refiner_spec=str(result.tuning.refiner),
            embedding_run_name=experiment.embedding.name if experiment.embedding else None,
            holdout_score=result.tuning.score,
            seconds_per_image=result.seconds_per_image,
            offset_gain=offset_validation.gain if offset_validation else None,
        )
        return {**msgspec.to_builtins(summary), **self.compute_scores(experiment).to_dict()}


@dataclass(frozen=True)
class ReportStage(RecipeStage):
    """Always runs, because it takes seconds and depends on every other stage."""

    write_results: Callable[[RecipeResults], None]

    @property
    @override
    def key(self) -> str:
        return "write the tables, the figures and the report"

    @property
    @override
    def title(self) -> str:
        return "write the results and the report"

    @override
    def is_complete(self) -> bool:
        return False

    @override
    def run_remaining_work(self, device: Device) -> None:
        with Database(self.config.validation_database) as database:
            self.write_results(RecipeResults(self.config, database))
