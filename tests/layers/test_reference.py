"""The reference is itself checked: by finite differences, by loops, and on worked examples."""

from dataclasses import replace

import numpy as np
import pytest
from layers import cases, sweeps
from layers.finite_differences import assert_gradients
from support import layer_reference as reference
from support.layer_reference import Masking, Window

ROW = Window(kernel=(1, 3), pad=(0, 1))


def assert_case_gradients(case, gradients):
    assert_gradients(lambda arrays: case.forward(**arrays), case.arrays, case.top_diff, gradients)


@sweeps.parametrize_cases([case for case in sweeps.SMALL if case.layer_type != "Im2Parity"])
def test_gradients_match_finite_differences(case):
    assert_case_gradients(case, {name: case.expected[name] for name in case.differentiable})


@pytest.mark.parametrize("name", ["x", "embedding", "weights", "bias", "hardness"])
def test_finite_differences_detect_one_percent_error_in_one_entry(name):
    case = cases.SegAwareConv(shape=(2, 3, 5, 6))
    perturbed = case.expected[name].copy()
    perturbed.flat[np.abs(perturbed).argmax()] *= 1.01
    with pytest.raises(AssertionError):
        assert_case_gradients(case, {name: perturbed})


@sweeps.parametrize_cases(
    [
        replace(c, shape=(1, 1, *c.shape[2:]))
        for c in sweeps.draw_small_cases(sweeps.draw_im2dist, 12)
    ]
)
def test_unfold_reads_the_taps_in_im2col_order(case):
    window, (height, width) = case.window, case.shape[2:]
    x = np.arange(1.0, height * width + 1).reshape(case.shape)
    for (tap, *output), value in np.ndenumerate(window.unfold_windows(x)[0, 0]):
        offset = np.multiply(divmod(tap, window.kernel[1]), window.dilation)
        row, column = np.multiply(output, window.stride) - window.pad + offset
        assert value == (x[0, 0, row, column] if 0 <= row < height and 0 <= column < width else 0)


@pytest.mark.parametrize(("norm", "distance"), [("L1", 7), ("L2", 5), ("SQUARED_L2", 25)])
def test_distances_match_hand_computed_values(norm, distance):
    embedding = np.array([[0.0, 3], [0, -4]]).reshape(1, 2, 1, 2)
    actual = reference.compute_distances(embedding, ROW, norm)[0, :, 0]
    np.testing.assert_array_equal(actual, [[0, distance], [0, 0], [distance, 0]])


def test_parities_match_hand_computed_values():
    actual = reference.compute_parities(np.array([[[[0.0, 0, 3, 255]]]]), ROW, 255)[0, :, 0]
    np.testing.assert_array_equal(actual, [[-1, 1, 0, -1], [1, 1, 1, -1], [1, 0, -1, -1]])


@pytest.mark.parametrize(
    ("masking", "first_pixel"),
    [
        (Masking(normalization="NONE"), [0, 1, 1 / 3]),
        (Masking(normalization="SUM"), [0, 3 / 4, 1 / 4]),
        (Masking(normalization="MEAN"), [0, 3 / 2, 1 / 2]),
        (Masking(normalization="MEAN", exclude_center=True), [0, 0, 1]),
    ],
)
def test_masks_match_hand_computed_values(masking, first_pixel):
    mask = reference.compute_mask(np.array([[[[0.0, 1]]]]), np.log(3), ROW, masking)
    np.testing.assert_allclose(mask[0, :, 0, 0], first_pixel)


def test_balanced_loss_matches_hand_computed_value():
    distances, parities = np.array([[1.5, 1.5, 1.5, 0, 9]]), np.array([[1, 1, 1, 0, -1]])
    loss = reference.compute_embedding_loss(distances, parities, 0.5, 2, True, "VALID")
    assert loss == pytest.approx((1 + 2) / 2)
