import json

import numpy as np
import pytest
from evaluation import definitions

from segaware.data import LabelSet
from segaware.evaluation import Scores, colourise
from segaware.evaluation.comparison import compare_counts
from segaware.evaluation.counts import count_pixels
from segaware.evaluation.formatting import format_scores, serialize_json

LABEL_SET = LabelSet.from_names(["a", "b", "c"])


def count_pairs(pairs):
    return [
        count_pixels(np.uint16(ground_truth), np.uint16(prediction), LABEL_SET)
        for ground_truth, prediction in pairs
    ]


def score_pairs(*pairs):
    return Scores.create_from_counts(LABEL_SET.class_names, count_pairs(pairs))


def make_rectangle_labels(random, shape, labels):
    image = np.full(shape, random.choice(3), np.uint16)
    for _ in range(4):
        top, left, height, width = random.integers(0, np.tile(shape, 2))
        image[top : top + height + 1, left : left + width + 1] = random.choice(labels)
    return image


def make_random_pairs(seed, shapes):
    random = np.random.default_rng(seed)
    return [
        (make_rectangle_labels(random, s, [0, 1, 2, 255]), make_rectangle_labels(random, s, 3))
        for s in shapes
    ]


def test_scores_match_known_values():
    scores = score_pairs(([[0, 0, 0, 1, 255]], [[0, 0, 1, 1, 2]]), ([[1, 2]], [[0, 2]]))
    assert scores.confusion.tolist() == [[2, 1, 0], [1, 1, 0], [0, 0, 1]]
    np.testing.assert_allclose(scores.class_iou, [2 / 4, 1 / 3, 1])
    assert scores.mean_iou == pytest.approx((2 / 4 + 1 / 3 + 1) / 3)
    assert scores.pixel_accuracy == pytest.approx(4 / 6)
    assert scores.class_accuracy == pytest.approx((2 / 3 + 1 / 2 + 1) / 3)


def test_means_exclude_class_absent_from_ground_truth_and_prediction():
    scores = score_pairs(([[0, 0, 0, 0]], [[0, 0, 0, 1]]))
    assert (scores.mean_iou, scores.class_accuracy) == (0.375, 0.75)
    assert "neither present nor predicted: c" in format_scores(scores)
    fields = json.loads(serialize_json(scores.to_dict()), parse_constant=pytest.fail)
    assert fields["class_iou"] == [0.75, 0, None]
    assert fields["trimap"] == {str(width): None for width in range(1, 41)}


@pytest.mark.parametrize("seed", range(6))
def test_trimap_and_boundary_iou_match_their_definitions(seed):
    pairs = make_random_pairs(seed, [(1, 1), (1, 50), (9, 2), (70, 131), (330, 20)])
    for subset in (pairs, pairs[3:4]):
        scores = score_pairs(*subset)
        for width in range(1, 41):
            bands = [
                definitions.compute_trimap_mask(ground_truth, width) for ground_truth, _ in subset
            ]
            np.testing.assert_allclose(
                scores.trimap[width], definitions.compute_mean_iou(subset, bands)
            )
        expected = [definitions.compute_boundary_iou(subset, label) for label in range(3)]
        np.testing.assert_allclose(scores.class_boundary_iou, expected)
        assert scores.mean_iou == pytest.approx(
            definitions.compute_mean_iou(subset, [True] * len(subset))
        )


def test_void_image_does_not_change_counts():
    pair = ([[0, 1]], [[0, 0]])
    np.testing.assert_array_equal(
        score_pairs(pair, ([[255]], [[2]])).overlaps, score_pairs(pair).overlaps
    )


def test_counts_do_not_overflow_32_bits():
    image = count_pairs([(np.zeros((1000, 1000)), np.zeros((1000, 1000)))])
    assert (
        Scores.create_from_counts(LABEL_SET.class_names, image * 5000).confusion[0, 0] == 5 * 10**9
    )


def test_colourise_uses_void_color():
    pixels = colourise(np.array([[1, 255]], np.uint16), LABEL_SET)
    assert pixels.tolist() == [[[128, 0, 0], [224, 224, 192]]]


def test_comparison_contains_both_models_scores():
    a = make_random_pairs(0, [(30, 40)] * 5)
    b = [
        (ground_truth, np.where(ground_truth == 1, ground_truth, prediction))
        for ground_truth, prediction in a
    ]
    result = compare_counts(
        LABEL_SET.class_names, count_pairs(a), count_pairs(b), resample_count=150
    )
    for model, scores in (("a", score_pairs(*a)), ("b", score_pairs(*b))):
        for name in ("mean_iou", "pixel_accuracy", "class_accuracy", "boundary_iou"):
            assert getattr(getattr(result, name), model) == pytest.approx(getattr(scores, name))
        assert [getattr(d, model) for d in result.class_iou] == pytest.approx(scores.class_iou)
        assert {w: getattr(d, model) for w, d in result.trimap.items()} == pytest.approx(
            scores.trimap
        )
    assert result.mean_iou.difference == result.mean_iou.b - result.mean_iou.a > 0


def test_interval_matches_paired_normal_approximation():
    # Images differ far more than the models do, so an unpaired interval would be 7 times as wide.
    random = np.random.default_rng(0)
    correct_a = random.integers(5, 90, 200)
    correct_b = correct_a + random.integers(-5, 10, 200)
    a, b = (
        count_pairs([(np.zeros((1, 100)), [np.arange(100) >= n]) for n in correct_counts])
        for correct_counts in (correct_a, correct_b)
    )
    gains = (correct_b - correct_a) / 100
    margin = 1.96 * gains.std() / np.sqrt(200)
    result = compare_counts(LABEL_SET.class_names, a, b).pixel_accuracy
    expected = gains.mean() - margin, gains.mean() + margin
    assert (result.low, result.high) == pytest.approx(expected, abs=0.1 * margin)
    assert compare_counts(LABEL_SET.class_names, a, b).pixel_accuracy == result


def test_interval_is_nan_for_class_in_one_image():
    background = np.zeros((1, 4)), np.zeros((1, 4))
    a, b = (
        count_pairs([background] * 3 + [([[0, 1, 1, 1]], [prediction])])
        for prediction in ([0, 0, 0, 1], [1] * 4)
    )
    common, rare = compare_counts(LABEL_SET.class_names, a, b, resample_count=100).class_iou[:2]
    assert rare.difference == pytest.approx(3 / 4 - 1 / 3)
    assert np.isnan([rare.low, rare.high]).all()
    assert common.low < common.high
