"""Properties of SegAwareConv and SegAwareBilateral that the documentation guarantees."""

from dataclasses import replace

import numpy as np
import pytest
from layers import cases, sweeps
from support.layer_harness import (
    Net,
    assert_close,
    assert_matches,
    create_case_net,
    format_layer,
    run_case,
    use_upstream_engines,
)
from support.layer_reference import Masking, Window

SHAPE = (2, 3, 6, 11)
MASK_LAYERS = pytest.mark.parametrize("case_type", [cases.SegAwareConv, cases.SegAwareBilateral])
FLOAT_MAX = float(np.finfo(np.float32).max)


@sweeps.parametrize_cases(
    sweeps.draw_small_cases(sweeps.draw_seg_aware_conv, 16),
    sweeps.draw_large_cases(sweeps.draw_seg_aware_conv)[3:8:2],
)
def test_zero_hardness_equals_upstream_convolution(case, dtype):
    case = replace(case, hardness=0, masking=Masking(case.masking.norm))
    actual = run_case(create_case_net(case, dtype), case)
    with use_upstream_engines():
        upstream = run_case(create_case_net(case.plain, dtype), case.plain)
    for name, array in upstream.items():
        assert_close(actual[name], array, dtype, name, case.get_error_scale(name))
    np.testing.assert_array_equal(actual["embedding"], 0)


def test_convolution_defaults_to_a_mean_l1_mask_of_hardness_zero(dtype):
    case = cases.SegAwareConv(shape=SHAPE, masking=Masking("L1", "MEAN"))
    net = Net(format_layer(case.layer_type, case.bottoms, case.plain.settings), case.bottoms, dtype)
    assert net.get_params()[2].data.tolist() == [0]
    net.set_params(case.blobs.values())
    assert_matches(run_case(net, case), case, dtype)


def test_filter_defaults_to_one_pass_of_a_sum_l1_mask_of_hardness_one(dtype):
    case = cases.SegAwareBilateral(shape=SHAPE, masking=Masking("L1", "SUM"), hardness=1)
    settings = "convolution_param { kernel_size: 3 }"
    net = Net(format_layer(case.layer_type, case.bottoms, settings), case.bottoms, dtype)
    assert_matches(run_case(net, case), case, dtype)


def test_fillers_initialize_their_blobs(dtype):
    bottoms = cases.SegAwareConv(shape=SHAPE).bottoms
    settings = """
        convolution_param { kernel_size: 3 num_output: 2
                            weight_filler { value: 2 } bias_filler { value: 3 } }
        seg_aware_param { hardness_filler { value: -0.5 } }"""
    net = Net(format_layer("SegAwareConv", bottoms, settings), bottoms, dtype)
    assert [np.unique(blob.data).tolist() for blob in net.get_params()] == [[2], [3], [-0.5]]


def test_window_accepts_h_and_w_fields(dtype):
    window = Window(kernel=(4, 3), stride=(1, 2), pad=(3, 1), dilation=(1, 1))
    case = cases.SegAwareConv(shape=SHAPE, window=window)
    settings = """convolution_param { num_output: 4 kernel_h: 4 kernel_w: 3
                                      stride_h: 1 stride_w: 2 pad_h: 3 pad_w: 1 }"""
    net = Net(format_layer(case.layer_type, case.bottoms, settings), case.bottoms, dtype)
    net.set_params(case.blobs.values())
    assert_matches(run_case(net, case), case, dtype)


@pytest.mark.parametrize("normalization", sweeps.NORMALIZATIONS)
def test_window_entirely_in_padding_outputs_bias(normalization, dtype):
    masking = Masking(normalization=normalization)
    case = cases.SegAwareConv(shape=SHAPE, window=Window.create_square(3, pad=4), masking=masking)
    results = run_case(create_case_net(case, dtype), case)
    np.testing.assert_array_equal(results["top"][1, :, 0, 0], case.blobs["bias"])
    assert_matches(results, case, dtype)


@MASK_LAYERS
def test_input_can_be_its_own_embedding(case_type, dtype):
    case = case_type(shape=SHAPE, dimensions=SHAPE[1])
    x = case.bottoms["embedding"]
    net = Net(format_layer(case.layer_type, ["x", "x"], case.settings), {"x": x}, dtype)
    net.set_params(case.blobs.values())
    assert_close(net.forward(), case.forward(x, x, **case.blobs), dtype)
    net.backward(case.top_diff)
    gradients = case.backward(case.top_diff, x, x, **case.blobs)
    assert_close(net.get_diff("x"), gradients["x"] + gradients["embedding"], dtype)


def test_consecutive_layers_keep_separate_masks(dtype):
    """The layers share scratch memory, so no backward pass may depend on its contents."""
    first = cases.SegAwareConv(shape=SHAPE, filters=SHAPE[1])
    second = cases.SegAwareBilateral(
        shape=SHAPE, window=Window.create_square(5), iterations=2, hardness=2
    )
    third = cases.SegAwareConv(shape=SHAPE, masking=Masking("L2"), hardness=-0.5, seed=1)
    chain = [(first, "x", "a"), (second, "a", "b"), (third, "b", "top")]
    layers = [
        format_layer(c.layer_type, [x, "embedding"], c.settings, top, name=top)
        for c, x, top in chain
    ]
    net, values = Net("".join(layers), first.bottoms, dtype), dict(first.bottoms)
    for case, x, top in chain:
        net.set_params(case.blobs.values(), top)
        values[top] = case.forward(values[x], values["embedding"], **case.blobs)
    assert_close(net.forward(), values["top"], dtype)

    net.backward(third.top_diff)
    diff, embedding_diff = third.top_diff, 0
    for case, x, top in reversed(chain):
        gradients = case.backward(diff, values[x], values["embedding"], **case.blobs)
        diff, embedding_diff = gradients["x"], embedding_diff + gradients["embedding"]
        for name, blob in zip(case.blobs, net.get_params(top), strict=True):
            assert_close(
                blob.diff, gradients[name], dtype, f"{top} {name}", case.get_error_scale(name)
            )
    assert_close(net.get_diff("x"), diff, dtype)
    assert_close(net.get_diff("embedding"), embedding_diff, dtype)


@MASK_LAYERS
@pytest.mark.parametrize("exclude_center", [False, True])
@pytest.mark.parametrize("normalization", ["MEAN", "SUM"])
@pytest.mark.parametrize(
    ("hardness", "embedding_scale"),
    [(1e4, 1), (-1e4, 1), (1, 2.0**100), (FLOAT_MAX, 2.0**100), (-FLOAT_MAX, 2.0**100)],
)
def test_normalized_mask_is_stable_for_any_finite_hardness_and_distance(
    case_type, exclude_center, normalization, hardness, embedding_scale, dtype
):
    masking = Masking("L1", normalization, exclude_center)
    case = case_type(
        shape=SHAPE, masking=masking, hardness=hardness, embedding_scale=embedding_scale
    )
    results = run_case(create_case_net(case, dtype), case)
    # The other two gradients multiply rounding errors by the hardness or the distance.
    assert_matches(results, case, dtype, {*case.expected} - {"embedding", "hardness"})
    assert np.isfinite(results["hardness"]).all()
    if abs(hardness) < FLOAT_MAX:
        assert np.isfinite(results["embedding"]).all()


@MASK_LAYERS
@pytest.mark.parametrize("hardness", [30, 100, 1e4, FLOAT_MAX])
def test_unnormalized_mask_underflows_to_zero(case_type, hardness, dtype):
    case = case_type(shape=SHAPE, masking=Masking(normalization="NONE"), hardness=hardness)
    assert_matches(
        run_case(create_case_net(case, dtype), case), case, dtype, ["top", "x", "hardness"]
    )


@MASK_LAYERS
def test_nan_embedding_propagates_to_output(case_type, dtype):
    case = case_type(shape=SHAPE)
    net = create_case_net(case, dtype)
    net.blobs["embedding"].data[0, 0, 2, 5] = np.nan
    top = net.forward()
    assert np.isnan(top[0, :, 2, 5]).all()
    assert_close(top[1], case.top[1], dtype)


@pytest.mark.parametrize("iterations", [1, 2, 5])
def test_filter_matches_reference_in_test_phase(iterations, dtype):
    """The TEST phase stores fewer passes, but a forced backward pass must be correct."""
    case = cases.SegAwareBilateral(shape=SHAPE, iterations=iterations)
    net = create_case_net(case, dtype, phase="TEST")
    assert_matches(run_case(net, case), case, dtype)
