"""The gain that `tune` reports, on counts with a known result."""

import numpy as np
import pytest
from scipy import stats

from segaware.data import LabelSet
from segaware.evaluation.cross_validation import compute_metric, count_classes, cross_validate

LABEL_SET = LabelSet.from_names(["a", "b"])


def count_folds(*correct_counts):
    """Each fold has 100 pixels of class 0, of which that many are predicted correctly."""
    ground_truth = np.zeros(100, np.uint16)
    predictions = (np.uint16(np.arange(100) >= count) for count in correct_counts)
    return np.stack(
        [count_classes(ground_truth, prediction, LABEL_SET) for prediction in predictions]
    )


def test_cross_validate_excludes_selection_bias():
    trials = [count_folds(90, 40), count_folds(40, 90)]  # Each gains 15 on both folds together.
    result = cross_validate(count_folds(50, 50), trials, "mean_iou")
    assert result.gain == pytest.approx(-0.1)
    assert (result.unrefined_class_iou, result.class_iou) == ((0.5, None), (0.4, None))


@pytest.mark.parametrize(
    ("gains", "is_significant"), [([5, 6, 4, 7, 5, 3], True), ([40, -1, 0, 1, -2, -2], False)]
)
def test_lower_bound_matches_paired_t_test(gains, is_significant):
    trial = count_folds(*(50 + gain for gain in gains))
    result = cross_validate(count_folds(*[50] * 6), [trial], "pixel_accuracy")
    expected = stats.ttest_1samp(gains, 0, alternative="greater").confidence_interval(0.95).low
    assert 100 * result.gain == pytest.approx(np.mean(gains))
    assert 100 * result.lower_bound == pytest.approx(expected)
    assert (result.lower_bound > 0) == is_significant


def test_metric_ignores_classes_absent_from_ground_truth():
    assert compute_metric(count_folds(99, 100), "mean_iou").tolist() == [0.99, 1]
