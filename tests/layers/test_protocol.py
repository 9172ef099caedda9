"""Caffe's contract for any layer: accumulation, reshaping, skipped gradients, repeatability."""

from dataclasses import replace

import numpy as np
import pytest
from layers import cases, sweeps
from support.layer_harness import assert_close, assert_matches, create_case_net, run_case
from support.layer_reference import Masking, Window

SHAPE = (2, 4, 7, 10)
STRIDED = Window(kernel=(3, 2), stride=(2, 1), pad=(2, 1), dilation=(1, 2))
LEARNABLE_CASES = [
    cases.SegAwareConv(shape=SHAPE, filters=5),
    cases.SegAwareConv(shape=SHAPE, window=STRIDED, groups=2, bias=False, masking=Masking("L2")),
    cases.SegAwareBilateral(shape=SHAPE),
    cases.SegAwareBilateral(
        shape=SHAPE, window=Window.create_square(5), iterations=3, has_explicit_pad=False
    ),
    cases.PerFilterConv(shape=SHAPE, filters=5),
    cases.SegAwareCRF(shape=SHAPE, iterations=3),
    cases.Convolution(shape=SHAPE, filters=5),
    cases.Convolution(shape=SHAPE, window=STRIDED, groups=2),
    cases.Convolution(shape=SHAPE, window=STRIDED, groups=4),
    cases.Convolution(shape=SHAPE, window=Window.create_square(1, stride=2)),
    cases.Deconvolution(shape=SHAPE, window=Window.create_square(4, stride=2), filters=3),
    cases.Deconvolution(shape=SHAPE, window=Window.create_square(4, stride=2), groups=4),
    cases.Scale(shape=SHAPE),
    cases.Scale(shape=(1, *SHAPE[1:])),
    cases.Bias(shape=SHAPE),
]
ALL_CASES = [
    *LEARNABLE_CASES,
    cases.BatchNorm(shape=SHAPE),
    cases.BatchNorm(shape=SHAPE, use_global_stats=True),
    cases.Scale(shape=SHAPE, axis=0, axis_count=2, operand_is_bottom=True, bias=False),
    cases.Bias(shape=SHAPE, axis=2, axis_count=2, operand_is_bottom=True),
    cases.Eltwise(shape=SHAPE, coefficients=(1, -2, 0.5)),
    cases.Im2Dist(shape=SHAPE),
    cases.Im2Dist(shape=SHAPE, window=STRIDED, norm="L2"),
    cases.Im2Parity(shape=(2, 1, 7, 10), window=STRIDED),
    cases.EmbeddingLoss(shape=SHAPE, balance=True),
    cases.Interp(shape=SHAPE, zoom=2),
    cases.Interp(shape=SHAPE, shrink=3, subsample=True),
    cases.Interp(shape=SHAPE, size=(6, 13), size_from_bottom=True),
    cases.SoftmaxWithLoss(shape=SHAPE, weighted=True),
    cases.SoftmaxWithLoss(shape=SHAPE, weighted=True, compensated=True),
    cases.DiceLoss(shape=SHAPE),
    cases.NormPool(shape=SHAPE, pooling=cases.POOL_3X3),
    cases.Unpool(shape=SHAPE, pooling=cases.POOL_3X3),
    cases.Unpool(shape=SHAPE, indexed=True),
]
SENTINEL = 7


@sweeps.parametrize_cases(LEARNABLE_CASES)
def test_only_parameter_gradients_accumulate(case, dtype):
    net = create_case_net(case, dtype)
    run_case(net, case)
    second = replace(case, seed=1)
    net.set_inputs(second.bottoms)
    net.set_params(second.blobs.values())
    results = run_case(net, second)
    assert_matches(results, second, dtype, ["top", *case.bottoms])
    for name in case.blobs:
        total = case.expected[name] + second.expected[name]
        assert_close(results[name], total, dtype, name, case.get_error_scale(name))


@sweeps.parametrize_cases(ALL_CASES)
def test_backward_can_be_repeated_after_one_forward(case, dtype):
    net = create_case_net(case, dtype)
    results = run_case(net, case)
    net.backward(case.top_diff)
    np.testing.assert_array_equal(net.get_data("top"), results["top"])
    for name, array in case.bottoms.items():
        np.testing.assert_array_equal(net.get_data(name), array)
        if name in case.differentiable:
            np.testing.assert_array_equal(net.get_diff(name), results[name])


@sweeps.parametrize_cases(ALL_CASES)
def test_layer_follows_reshape_between_passes(case, dtype):
    net = create_case_net(case, dtype)
    # Larger, transposed (the same count), smaller, and back.
    for images, height, width in [(3, 9, 21), (3, 21, 9), (1, 1, 1), (2, 7, 10)]:
        resized = replace(case, shape=(images, case.shape[1], height, width))
        if getattr(case, "size_from_bottom", False):
            resized = replace(resized, size=(width + 2, height + 1))
        net.set_inputs(resized.bottoms)
        net.net.clear_param_diffs()
        assert_matches(run_case(net, resized), resized, dtype)


def generate_gradient_subsets():
    """Yield each single gradient, and the complement of each."""
    for index, case in enumerate(LEARNABLE_CASES):
        names = {*case.arrays}
        subsets = {frozenset(s) for name in names for s in ({name}, names - {name})}
        for required_names in sorted(sorted(subset) for subset in subsets):
            yield pytest.param(
                case, required_names, id=f"{case.layer_type}-{index}-{'+'.join(required_names)}"
            )


@pytest.mark.parametrize(("case", "required_names"), list(generate_gradient_subsets()))
def test_propagate_down_and_zero_lr_mult_skip_only_their_gradients(case, required_names, dtype):
    options = [f"propagate_down: {str(name in required_names).lower()}" for name in case.bottoms]
    options += [f"param {{ lr_mult: {int(name in required_names)} }}" for name in case.blobs]
    net = create_case_net(case, dtype, " ".join([*options, "loss_weight: 1"]), force_backward=False)
    results = run_case(net, case, initial_diff=SENTINEL)
    assert_matches(results, case, dtype, ["top", *required_names])
    for name in {*case.arrays} - {*required_names}:
        np.testing.assert_array_equal(results[name], SENTINEL if name in case.bottoms else 0, name)


@sweeps.parametrize_cases([case for case in ALL_CASES if case.differentiable and not case.blobs])
def test_propagate_down_false_preserves_bottom_diff(case, dtype):
    options = "propagate_down: false " * len(case.bottoms) + "loss_weight: 1"
    results = run_case(
        create_case_net(case, dtype, options, force_backward=False), case, initial_diff=SENTINEL
    )
    assert_matches(results, case, dtype, ["top"])
    np.testing.assert_array_equal(results[case.differentiable[0]], SENTINEL)


@sweeps.parametrize_cases(ALL_CASES, sweeps.LARGE[8::9])
def test_results_are_bitwise_reproducible(case, dtype):
    net = create_case_net(case, dtype)
    first = run_case(net, case)
    net.net.clear_param_diffs()
    for repeated in run_case(net, case), run_case(create_case_net(case, dtype), case):
        for name, array in first.items():
            np.testing.assert_array_equal(repeated[name], array, name)
