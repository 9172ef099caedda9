"""The intervals of groups of seeds, against SciPy's t intervals."""

import numpy as np
import pytest
from scipy import stats

from segaware.data import LabelSet
from segaware.evaluation.comparison import compare_counts, resample_scores
from segaware.evaluation.counts import count_pixels
from segaware.evaluation.seed_groups import compare_groups, summarize_group

LABEL_SET = LabelSet.from_names(["a", "b"])
COUNTS = [
    count_pixels(np.zeros((1, 100), np.uint16), np.uint16([np.arange(100) >= count]), LABEL_SET)
    for count in range(101)
]


def resample_runs(correct_counts):
    """`correct_counts` is run x image, and each image has 100 pixels."""
    return resample_scores([[COUNTS[count] for count in run] for run in correct_counts], 2)


def test_group_of_identical_images_has_t_interval_over_seeds():
    values = np.array([47, 52, 60])
    estimate = summarize_group(resample_runs(np.tile(values[:, None], 4))).pixel_accuracy
    expected = stats.ttest_1samp(values / 100, 0).confidence_interval()
    assert (estimate.mean, estimate.std) == pytest.approx((0.53, np.std(values / 100, ddof=1)))
    assert (estimate.low, estimate.high) == pytest.approx(expected)


def test_difference_on_identical_images_matches_welch_interval():
    a, b = np.array([37, 0, 40]), np.array([55, 58, 49, 60])
    groups = (resample_runs(np.tile(values[:, None], 4)) for values in (a, b))
    result = compare_groups(LABEL_SET.class_names, *groups)
    expected = stats.ttest_ind(b / 100, a / 100, equal_var=False).confidence_interval()
    assert (result.pixel_accuracy.low, result.pixel_accuracy.high) == pytest.approx(expected)
    assert result.pixel_accuracy.low < 0 and result.covers_training_variance


def test_difference_of_identical_seeds_has_paired_interval_over_images():
    random = np.random.default_rng(0)
    a = random.integers(5, 90, 100)
    b = a + random.integers(-5, 10, 100)
    result = compare_groups(LABEL_SET.class_names, resample_runs([a, a]), resample_runs([b, b]))
    low, high = stats.ttest_rel(b / 100, a / 100).confidence_interval()
    actual = result.pixel_accuracy.low, result.pixel_accuracy.high
    assert actual == pytest.approx((low, high), abs=0.03 * (high - low))


def test_single_run_does_not_cover_training_variance():
    a, b = [10, 20, 30], [15, 22, 39]
    single = compare_groups(LABEL_SET.class_names, resample_runs([a]), resample_runs([b]))
    expected = compare_counts(LABEL_SET.class_names, *([COUNTS[n] for n in x] for x in (a, b)))
    assert single.mean_iou == expected.mean_iou and not single.covers_training_variance
    mixed = compare_groups(LABEL_SET.class_names, resample_runs([a, b]), resample_runs([b]))
    assert not mixed.covers_training_variance
    assert np.isnan(summarize_group(resample_runs([a])).mean_iou.std)


@pytest.mark.parametrize("count", [10, 35, 70])
def test_equal_groups_of_different_sizes_do_not_differ(count):
    a, b = (resample_runs([[count] * 3] * run_count) for run_count in (3, 2))
    difference = compare_groups(LABEL_SET.class_names, a, b).pixel_accuracy
    assert difference.low == difference.high == 0
