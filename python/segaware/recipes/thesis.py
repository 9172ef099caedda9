"""`segaware recipe thesis`: the rows of the thesis's Table 4.1 and ours, against a control."""

from collections.abc import Mapping, Sequence
from functools import partial

from segaware.evaluation.comparison import Comparison
from segaware.evaluation.formatting import format_percent
from segaware.recipes.config import RecipeConfig
from segaware.recipes.evaluation_stage import create_experiment_stages
from segaware.recipes.experiment import Experiment
from segaware.recipes.holdout_stage import HoldoutStage
from segaware.recipes.report_stage import RecipeResults, ReportStage, format_interval
from segaware.recipes.selection_stage import SelectionStage
from segaware.recipes.stage import RecipeStage
from segaware.recipes.thesis_nets import ThesisNets
from segaware.recipes.thesis_rows import THIRD_PARTY_EXPERIMENT, ThesisRow, create_row_groups
from segaware.report.experiment import Table
from segaware.training.log import read_hardness

_TRIMAP_HALF_WIDTH = 3


def create_stages(config: RecipeConfig) -> list[RecipeStage]:
    row_groups = create_row_groups(ThesisNets(config))
    experiments = {
        row.experiment.name: row.experiment for rows in row_groups.values() for row in rows
    }
    candidates = tuple(experiments[name] for name in experiments if name != THIRD_PARTY_EXPERIMENT)
    selection = SelectionStage(config, "best", candidates)
    return [
        HoldoutStage(config),
        *create_experiment_stages(list(experiments.values())),
        selection,
        ReportStage(config, partial(_write_results, row_groups, experiments, selection)),
    ]


def _write_results(
    row_groups: Mapping[str, Sequence[ThesisRow]],
    experiments: Mapping[str, Experiment],
    selection: SelectionStage,
    results: RecipeResults,
) -> None:
    best, control = selection.best_experiment, experiments["control"]
    tables = [
        _create_main_table(row_groups, control, results),
        _create_ablation_table(experiments, best, results),
        _create_hardness_table(experiments),
    ]
    notes = [
        f"The best system on the holdout split is {best.name} ({best.title}). The band contains "
        f"the pixels within {_TRIMAP_HALF_WIDTH} of a boundary. The thesis's figures are for "
        "PASCAL VOC 2012, and its filters sharpen the baseline."
    ]
    displayed_experiments = control, experiments["segaware"], best
    results.write_files("Segmentation-aware networks", notes, tables, displayed_experiments)


def _format_gains(comparison: Comparison) -> tuple[str, str]:
    in_band = comparison.trimap[_TRIMAP_HALF_WIDTH]
    return format_interval(comparison.mean_iou), format_interval(in_band)


def _create_main_table(
    row_groups: Mapping[str, Sequence[ThesisRow]], control: Experiment, results: RecipeResults
) -> Table:
    def format_row(row: ThesisRow) -> list[str]:
        comparison = results.compare_experiments(control, row.experiment)
        return [
            row.experiment.title,
            format_percent(comparison.mean_iou.b),
            *(("", "") if row.experiment == control else _format_gains(comparison)),
            results.format_milliseconds(row.experiment),
            f"{row.published_mean_iou:.2f}" if row.published_mean_iou else "",
        ]

    rows = []
    for heading, group in row_groups.items():
        rows += [[heading], *map(format_row, group)]
    header = "System", "Mean IoU", "Over the control", "In the band", "ms", "The thesis"
    return Table("All systems", header, rows)


def _create_ablation_table(
    experiments: Mapping[str, Experiment], best: Experiment, results: RecipeResults
) -> Table:
    ablations = [
        ("The best over the control", best.name, "control"),
        ("The best over pydensecrf", best.name, THIRD_PARTY_EXPERIMENT),
        ("Learned over RGB: the 9x9 filter", "filter-x1", "rgb"),
        ("Learned over RGB: the dilated filter", "dilated", "dilated-rgb"),
        ("Learned over RGB: SegAwareCRF", "crf", "crf-rgb"),
        ("Multi-layer supervision over one loss", "filter-x1", "dim64"),
        ("Masking the average pooling too", "segaware", "convolutions"),
        ("A hardness per filter over one per layer", "per-filter", "segaware"),
    ]
    rows = []
    for title, name, baseline_name in ablations:
        if name in experiments and baseline_name in experiments:
            comparison = results.compare_experiments(experiments[baseline_name], experiments[name])
            rows.append((title, *_format_gains(comparison)))
    return Table("Ablations", ("Difference", "Mean IoU", "In the band"), rows)


def _create_hardness_table(experiments: Mapping[str, Experiment]) -> Table:
    columns = {
        net.name: hardness
        for net in dict.fromkeys(experiment.net for experiment in experiments.values())
        if (hardness := read_hardness(net.run_directory))
    }
    # The run with the most masked layers determines their order.
    longest_first = sorted(columns.values(), key=len, reverse=True)
    rows = [
        [layer, *(f"{column[layer]:.3f}" if layer in column else "" for column in columns.values())]
        for layer in dict.fromkeys(layer for column in longest_first for layer in column)
    ]
    return Table("Learned hardness (the mean, where it is per filter)", ["Layer", *columns], rows)
