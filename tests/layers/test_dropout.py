"""Dropout's masks are unbiased, and depend only on the seed and the sample index."""

import numpy as np
import pytest
from layers import cases, solvers
from support.layer_harness import Net, assert_close, format_layer

import caffe

SHAPE = (3, 7, 23, 29)


def format_dropout(ratio=0.5, top="top", name="tested"):
    return format_layer("Dropout", ["x"], f"dropout_param {{ dropout_ratio: {ratio} }}", top, name)


def assert_frequency(events, probability):
    """Within five standard deviations; the draws are seeded."""
    deviation = np.sqrt(probability * (1 - probability) / events.size)
    assert abs(events.mean() - probability) < 5 * deviation


@pytest.fixture(autouse=True)
def set_seed():
    caffe.set_random_seed(1)


@pytest.mark.parametrize("top", ["top", "x"], ids=["out of place", "in place"])
@pytest.mark.parametrize("ratio", [0.125, 0.5, 0.875])
def test_dropout_zeroes_its_ratio_and_rescales_in_both_passes(ratio, top, dtype):
    x, diff = cases.draw_normal(np.random.default_rng(0), (2, *SHAPE))
    net = Net(format_dropout(ratio, top), {"x": x}, dtype)
    output = net.forward(top)
    is_retained = output != 0
    assert_frequency(is_retained, 1 - ratio)
    assert_close(output, x * is_retained / (1 - ratio), dtype)
    net.backward(diff, top)
    assert_close(net.get_diff("x"), diff * is_retained / (1 - ratio), dtype)


def test_dropout_is_identity_in_test_phase(dtype):
    x, diff = cases.draw_normal(np.random.default_rng(0), (2, *SHAPE))
    net = Net(format_dropout(), {"x": x}, dtype, phase="TEST")
    np.testing.assert_array_equal(net.forward(), x)
    net.backward(diff)
    np.testing.assert_array_equal(net.get_diff("x"), diff)


def test_masks_are_independent_across_passes_images_layers_and_pixels(backend):
    net = Net(format_dropout() + format_dropout(top="other", name="other"), {"x": np.ones(SHAPE)})
    first, second = net.forward(), net.forward()
    assert_frequency(first == second, 0.5)
    assert_frequency(first[0] == first[1], 0.5)
    assert_frequency(second == net.get_data("other"), 0.5)
    for distance in 1, 8, 16, 29 * 23:
        assert_frequency(first.ravel()[distance:] == first.ravel()[:-distance], 0.5)


def test_mask_is_equal_on_every_backend_and_precision(dtype):
    def draw_mask(precision):
        caffe.set_random_seed(3)
        return Net(format_dropout(), {"x": np.ones(SHAPE)}, precision).forward()

    actual = draw_mask(dtype)
    caffe.set_mode_cpu()
    caffe.set_instruction_set(caffe.instruction_sets()[0])
    np.testing.assert_array_equal(actual, draw_mask(np.float32))


def format_dropout_of_ones(batch):
    ones = f"dummy_data_param {{ shape {{ dim: [{batch}, 5, 3, 7] }} data_filler {{ value: 1 }} }}"
    return format_layer("DummyData", [], ones, "x", "x") + format_dropout()


@pytest.mark.parametrize(("batch", "iter_size", "ranks"), [(2, 2, 1), (2, 1, 2), (1, 2, 2)])
def test_masks_are_independent_of_batch_split(batch, iter_size, ranks, tmp_path):
    expected = solvers.collect_samples(tmp_path, format_dropout_of_ones(4), "top", 3)
    split = solvers.collect_samples(
        tmp_path, format_dropout_of_ones(batch), "top", 3, iter_size, ranks
    )
    np.testing.assert_array_equal(split, expected)
    assert_frequency(
        expected == solvers.collect_samples(tmp_path, format_dropout_of_ones(4), "top", 3, seed=6),
        0.5,
    )


def test_restored_solver_reproduces_masks(tmp_path):
    expected = solvers.collect_samples(tmp_path, format_dropout_of_ones(2), "top", 5)
    resumed = solvers.collect_samples_after_restore(
        tmp_path, format_dropout_of_ones(2), "top", snapshot_iteration=3, iteration_count=2
    )
    np.testing.assert_array_equal(resumed, expected[6:])
