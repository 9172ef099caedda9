"""NormPool's coefficients, invalid masks, and Unpool after each of its poolings."""

import numpy as np
import pytest
from layers import cases, sweeps
from layers.finite_differences import assert_gradients
from support import layer_reference as reference
from support.layer_harness import (
    LAYER_NAME,
    Net,
    assert_close,
    assert_matches,
    create_case_net,
    format_layer,
    run_case,
)

import caffe

SMALL = sweeps.draw_small_cases(sweeps.draw_norm_pool, 20)
STRIDE_2_POOLINGS = pytest.mark.parametrize(
    "pooling", [cases.POOL_2X2, cases.POOL_3X3], ids=["2x2", "3x3"]
)


def assert_both_tops_match(x, pooling, dtype):
    settings = f'top: "coefficients" {cases.format_pooling(pooling)}'
    net = Net(format_layer("NormPool", ["x"], settings), {"x": x}, dtype)
    norms, coefficients = reference.compute_norm_pool(x, pooling)
    assert_close(net.forward("coefficients"), coefficients, dtype, "coefficients")
    assert_close(net.get_data("top"), norms, dtype, "norms")
    diffs = [
        cases.draw_normal(np.random.default_rng(1), top.shape) for top in (norms, coefficients)
    ]
    for top in "top", "coefficients":
        net.blobs[top].data[...] = np.nan  # An in-place layer may overwrite them.
    net.blobs["coefficients"].diff[...] = diffs[1]
    net.backward(diffs[0])
    assert_close(
        net.get_diff("x"),
        reference.compute_norm_pool_gradient(*diffs, x, pooling),
        dtype,
        error_scale=1,
    )


def format_round_trip(layer_type, settings):
    """Return layers that pool "x" and unpool the result into "top"."""
    pool = format_layer(layer_type, ["x"], f'top: "mask" {settings}', top="pooled", name="pool")
    return pool + format_layer("Unpool", ["pooled", "mask", "x"], settings)


@sweeps.parametrize_cases(SMALL, sweeps.draw_large_cases(sweeps.draw_norm_pool))
def test_norm_pool_backpropagates_through_both_tops(case, dtype):
    assert_both_tops_match(case.bottoms["x"], case.pooling, dtype)


@STRIDE_2_POOLINGS
@pytest.mark.parametrize("scale", [0, 2.0**-50, 2.0**-14, 2.0**40])
def test_norm_pool_matches_reference_at_any_scale(scale, pooling, dtype):
    x = np.maximum(cases.NormPool(shape=(1, 3, 7, 21)).bottoms["x"], 0)
    assert_both_tops_match(scale * x, pooling, dtype)


def test_norm_pool_treats_underflowing_window_as_zero(dtype):
    tiny = np.sqrt(np.finfo(dtype).tiny) / 4
    x = np.array([tiny, np.finfo(dtype).smallest_subnormal]).reshape(2, 1, 1, 1) * np.ones((2, 2))
    net = Net(format_round_trip("NormPool", cases.format_pooling(cases.POOL_2X2)), {"x": x}, dtype)
    net.forward()
    net.backward(1)
    np.testing.assert_array_equal(net.get_data("mask"), 0)
    np.testing.assert_array_equal(net.get_diff("x"), 0)


@sweeps.parametrize_cases(SMALL)
def test_norm_pool_output_size_equals_pooling(case):
    actual, upstream = (
        Net(format_layer(layer_type, ["x"], case.settings), case.bottoms).get_data("top").shape
        for layer_type in ("NormPool", "Pooling")
    )
    assert actual == upstream


@pytest.mark.parametrize("window", ["kernel_size: 2 stride: 2", "global_pooling: true"])
def test_unpool_inverts_norm_pool_without_overlap(window, dtype):
    case = cases.NormPool(shape=(2, 3, 7, 37))
    net = Net(format_round_trip("NormPool", f"pooling_param {{ {window} }}"), case.bottoms, dtype)
    x = case.bottoms["x"]
    assert_close(net.forward(), x, dtype)


@pytest.mark.parametrize(
    ("pooling", "expected"),
    [(cases.POOL_2X2, [[0, 0, 0], [0, 9, 4]]), (cases.POOL_3X3, [[0, 0, 0], [0, 18, 0]])],
)
def test_max_unpooling_matches_hand_computed_values(pooling, expected, dtype):
    x = np.array([[[[1, 2, 3], [5, 9, 4]]]])
    net = Net(format_round_trip("Pooling", cases.format_pooling(pooling)), {"x": x}, dtype)
    np.testing.assert_array_equal(net.forward()[0, 0], expected)


@STRIDE_2_POOLINGS
@pytest.mark.parametrize("layer_type", ["Pooling", "NormPool"])
def test_round_trip_gradient_matches_finite_differences(layer_type, pooling, backend):
    settings, rng = cases.format_pooling(pooling), np.random.default_rng(0)
    layers = (
        format_layer(layer_type, ["x"], f'top: "mask" {settings}', top="pooled", name="pool")
        + format_layer("TanH", ["pooled"], top="values", name="between")
        + format_layer("Unpool", ["values", "mask", "x"], settings)
    )
    x, top_diff = rng.standard_normal((2, 2, 3, 7, 11))
    net = Net(layers, {"x": x}, np.float64)

    def forward(arrays):
        net.set_inputs(arrays)
        return net.forward()

    net.forward()
    net.backward(top_diff)
    assert_gradients(forward, {"x": x}, top_diff, {"x": net.get_diff("x")})


@pytest.mark.parametrize("required_name", ["values", "mask"])
def test_unpool_computes_each_gradient_separately(required_name, dtype):
    case = cases.Unpool(shape=(2, 3, 7, 10), pooling=cases.POOL_3X3)
    options = "".join(
        f"propagate_down: {str(name == required_name).lower()} " for name in case.bottoms
    )
    net = create_case_net(case, dtype, f"{options} loss_weight: 1", force_backward=False)
    assert_matches(run_case(net, case, initial_diff=7), case, dtype, ["top", required_name])
    for name in {*case.bottoms} - {required_name}:
        np.testing.assert_array_equal(net.get_diff(name), 7)


def test_indices_and_size_reference_have_zero_gradient(dtype):
    case = cases.Unpool(shape=(2, 3, 7, 10), indexed=True)
    net = create_case_net(case, dtype)
    run_case(net, case)
    for name in "mask", "like":
        np.testing.assert_array_equal(net.get_diff(name), 0)


# The window covers rows 1 to 3 and columns 0 and 1 of a 5 x 6 plane. Pixel 11 is where the padding
# on its left would be.
@pytest.mark.parametrize("index", [np.nan, np.inf, -np.inf, 1e30, -2, -0.5, 6.5, 0, 8, 11, 24, 30])
def test_unpool_rejects_index_outside_window(index, dtype):
    case = cases.Unpool(shape=(2, 3, 5, 6), pooling=cases.POOL_3X3, indexed=True)
    net = create_case_net(case, dtype)
    net.blobs["mask"].data[1, 2, 1, 0] = index
    with pytest.raises(caffe.CaffeError, match=rf"{LAYER_NAME}.*entry 48 of the mask"):
        net.forward()
    net.backward(case.top_diff)
    assert np.isfinite(net.get_diff("values")).all()
    net.set_inputs(case.bottoms)
    assert_matches(run_case(net, case), case, dtype)


def test_unpool_rejects_plane_beyond_float_index_range():
    net = Net(
        format_round_trip("Pooling", "pooling_param { kernel_size: 1 }"), {"x": np.ones((1,) * 4)}
    )
    net.blobs["x"].reshape(1, 1, 4096, 4096)
    net.net.reshape()
    net.blobs["x"].reshape(1, 1, 4096, 4097)
    with pytest.raises(caffe.CaffeError, match="16777216 pixels"):
        net.net.reshape()


@pytest.mark.parametrize("layer_type", ["Pooling", "NormPool"])
def test_sharing_memory_changes_no_result(layer_type, backend):
    settings = cases.format_pooling(cases.POOL_3X3)
    layers = (
        format_layer("Power", ["input"], top="x", name="first")
        + format_round_trip(layer_type, settings)
        + format_layer("Power", ["top"], "power_param { scale: 2 }", top="doubled", name="second")
        + format_layer("Power", ["doubled"], top="output", name="third")
    )
    x = cases.NormPool(shape=(2, 3, 7, 11)).bottoms["x"]
    separate, shared = Net(layers, {"input": x}), Net(layers, {"input": x})
    shared.net.share_diffs()
    for net in separate, shared, shared:
        output = net.forward("output")
        net.backward(x, "output")
    np.testing.assert_array_equal(shared.get_diff("input"), separate.get_diff("input"))
    shared.net.forward_only()
    np.testing.assert_array_equal(shared.get_data("output"), output)
