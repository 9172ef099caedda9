"""Statistics of groups of runs that differ only in seed.

A group's mean score varies with the seeds and with the test images. The first variance is that of
the runs' scores over their count, and the second comes from the bootstrap over images. An interval
is Student's t for their sum, with Welch-Satterthwaite degrees of freedom.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from segaware.evaluation.comparison import (
    CONFIDENCE,
    Bootstrap,
    Comparison,
    MetricSet,
    compute_percentile_interval,
    create_comparison,
    split_metrics,
)
from segaware.evaluation.metrics import Floats, compute_t_quantile

# A variance for each score, and its degrees of freedom.
type VarianceTerm = tuple[Floats, int]


@dataclass(frozen=True)
class Estimate:
    """A score's mean over runs, their sample standard deviation, and the mean's interval."""

    mean: float
    std: float  # NaN for one run.
    low: float
    high: float

    def to_dict(self) -> dict[str, float]:
        return {"mean": self.mean, "std": self.std, "low": self.low, "high": self.high}


def summarize_group(runs: Bootstrap) -> MetricSet[Estimate]:
    """The intervals cover the variance of training if there are at least 2 runs."""
    mean, std = runs.scores.mean(axis=0), np.full(runs.scores.shape[1], np.nan)
    if len(runs.scores) > 1:
        std = runs.scores.std(axis=0, ddof=1)
    low, high = _compute_interval(mean, runs.resampled_means, [runs]).clip(0, 1)
    rows = np.stack([mean, std, low, high], axis=1).tolist()
    return MetricSet(**split_metrics([Estimate(*row) for row in rows]))


def compare_groups(class_names: tuple[str, ...], a: Bootstrap, b: Bootstrap) -> Comparison:
    """Return B's mean scores minus A's. The images are paired, and the seeds are not."""
    difference = b.scores.mean(axis=0) - a.scores.mean(axis=0)
    interval = _compute_interval(difference, b.resampled_means - a.resampled_means, [a, b])
    return replace(
        create_comparison(class_names, a, b, interval),
        covers_training_variance=min(len(a.scores), len(b.scores)) > 1,
    )


def _compute_interval(center: Floats, resampled: Floats, groups: Sequence[Bootstrap]) -> Floats:
    """Return the rows low and high. Without several seeds, it is the percentile interval."""
    terms: list[VarianceTerm] = [
        (group.scores.var(axis=0, ddof=1) / run_count, run_count - 1)
        for group in groups
        if (run_count := len(group.scores)) > 1
    ]
    percentiles = compute_percentile_interval(resampled, groups)
    if not terms:
        return percentiles
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Undefined scores.
        terms.append((np.nanvar(resampled, axis=0, ddof=1), groups[0].image_count - 1))
        variance = np.sum([term for term, _ in terms], axis=0)
        degrees = variance**2 / np.sum([term**2 / count for term, count in terms], axis=0)
        quantile = compute_t_quantile(np.where(variance > 0, degrees, 1), (1 + CONFIDENCE) / 2)
    margin = np.where(np.isnan(percentiles[0]), np.nan, quantile * np.sqrt(variance))
    # The means of equal scores can differ by a rounding error, which must not exclude 0.
    return np.add(np.stack([center - margin, center + margin]).round(12), 0.0)  # Avoids -0.
