"""The faults of the 2017 Caffe fork (aharley/segaware) that layers like ours could repeat.

B20 concerns scoring and B21 to B23 the shipped nets, so they are tested with those.
"""

from dataclasses import replace

import numpy as np
import pytest
from layers import cases
from support.layer_harness import (
    Net,
    assert_close,
    assert_matches,
    create_case_net,
    format_layer,
    run_case,
)
from support.layer_reference import Masking, Window

import caffe

SAME_3X3 = "convolution_param { kernel_size: 3 pad: 1 }"
SHAPE = (2, 3, 5, 6)


def create_hinge_net(distances, parities, dtype, settings=""):
    """Each argument has one row for each image, and one element for each tap."""
    bottoms = {"d": np.array(distances)[..., None, None], "q": np.array(parities)[..., None, None]}
    return Net(format_layer("EmbeddingLoss", bottoms, settings), bottoms, dtype)


def compute_loss_and_gradient(net):
    loss = net.forward()
    net.backward()
    return loss, net.get_diff("d")[..., 0, 0]


def compute_distances_gradient(embedding, norm, dtype):
    settings = f"{SAME_3X3} im2dist_param {{ norm: {norm} }}"
    net = Net(format_layer("Im2Dist", ["e"], settings), {"e": embedding}, dtype)
    net.forward()
    net.backward(1)
    return net.get_diff("e")


def test_b1_hinge_gradient_is_not_that_of_its_square(dtype):
    loss, gradient = compute_loss_and_gradient(
        create_hinge_net([[3, 0.6, 0.25, 1.9]], [[1, 1, 0, 0]], dtype)
    )
    assert_close(loss, (2.5 + 0.1 + 1.75 + 0.1) / 4, dtype)
    assert gradient.tolist() == [[0.25, 0.25, -0.25, -0.25]]


def test_b2_loss_weight_reaches_the_gradient(dtype):
    net = create_hinge_net([[3, 0.6, 0.25, 1.9]], [[1, 1, 0, 0]], dtype, "loss_weight: 10")
    assert compute_loss_and_gradient(net)[1].tolist() == [[2.5, 2.5, -2.5, -2.5]]


def test_b3_loss_includes_every_image(dtype):
    loss, gradient = compute_loss_and_gradient(create_hinge_net([[3], [3]], [[1], [1]], dtype))
    assert (loss, gradient.tolist()) == (2.5, [[0.5], [0.5]])


def test_b4_ignored_tap_has_zero_gradient_and_affects_no_other(dtype):
    net = create_hinge_net([[3, 3, 3]] * 2, [[-1, 1, 1]] * 2, dtype)
    loss, gradient = compute_loss_and_gradient(net)
    assert (loss, gradient.tolist()) == (2.5, [[0, 0.25, 0.25]] * 2)
    net.blobs["q"].data[1] = -1
    assert compute_loss_and_gradient(net)[1].tolist() == [[0, 0.5, 0.5], [0, 0, 0]]


@pytest.mark.parametrize("norm", ["L1", "L2", "SQUARED_L2"])
def test_b5_padded_taps_have_no_gradient(norm, dtype):
    np.testing.assert_array_equal(
        compute_distances_gradient(np.full((1, 2, 1, 1), 3), norm, dtype), 0
    )


@pytest.mark.parametrize("norm", ["L1", "L2", "SQUARED_L2"])
def test_b6_flat_regions_have_no_gradient(norm, dtype):
    np.testing.assert_array_equal(
        compute_distances_gradient(np.full((1, 2, 3, 35), 3), norm, dtype), 0
    )


@pytest.mark.parametrize("exclude_center", [False, True])
def test_b7_filter_preserves_constant_image_at_border(exclude_center, dtype):
    masking = Masking(normalization="SUM", exclude_center=exclude_center)
    case = cases.SegAwareBilateral(shape=SHAPE, masking=masking, hardness=20, iterations=3)
    net = create_case_net(case, dtype)
    net.set_inputs({"x": np.ones(SHAPE)})
    assert_close(net.forward(), np.ones(SHAPE), dtype)


@pytest.mark.parametrize("label", [0, 4])
def test_b7_padding_has_no_label(label, dtype):
    net = Net(
        format_layer("Im2Parity", ["l"], SAME_3X3), {"l": np.full((1, 1, 1, 1), label)}, dtype
    )
    assert net.forward().ravel().tolist() == [-1, -1, -1, -1, 1, -1, -1, -1, -1]


def test_b8_parities_allow_a_forced_backward_pass(dtype):
    case = cases.Im2Parity(shape=(2, 1, 5, 6))
    assert_matches(run_case(create_case_net(case, dtype), case), case, dtype)


def test_b9_center_outside_image_is_ignored(dtype):
    settings = "convolution_param { kernel_size: 3 pad: 2 }"
    parities = Net(
        format_layer("Im2Parity", ["l"], settings), {"l": np.ones((1, 1, 3, 3))}, dtype
    ).forward()
    np.testing.assert_array_equal(parities[:, :, [0, -1]], -1)
    np.testing.assert_array_equal(parities[:, :, :, [0, -1]], -1)


def test_b10_fixed_hardness_applies_with_fewer_outputs_than_taps(dtype):
    bottoms = {"x": np.reshape([0, 0, 1], (1, 1, 1, 3)), "e": np.reshape([0, 0, 1], (1, 1, 1, 3))}
    settings = """
        param {} param { lr_mult: 0 }
        convolution_param { kernel_h: 1 kernel_w: 3 num_output: 1 bias_term: false
                            weight_filler { value: 1 } }
        seg_aware_param { normalization: SUM hardness_filler { value: 1 } }"""
    top = Net(format_layer("SegAwareConv", bottoms, settings), bottoms, dtype).forward()
    assert_close(top, np.full((1, 1, 1, 1), 1 / (2 * np.e + 1)), dtype)


def test_b11_pointwise_kernel_has_input_gradient(dtype):
    case = cases.SegAwareConv(shape=SHAPE, window=Window.create_square(1))
    assert_matches(run_case(create_case_net(case, dtype), case), case, dtype)


def test_b12_hardness_gradient_alone_includes_every_image(dtype):
    case = cases.SegAwareConv(shape=SHAPE)
    only_hardness = "propagate_down: [false, false] loss_weight: 1" + " param { lr_mult: 0 }" * 2
    net = create_case_net(case, dtype, only_hardness, force_backward=False)
    assert_matches(run_case(net, case), case, dtype, ["hardness"])


@pytest.mark.parametrize("hardness", [0, -0.1, 200])
def test_b13_excluded_center_has_zero_weight_at_any_hardness(hardness, dtype):
    masking = Masking(normalization="SUM", exclude_center=True)
    case = cases.SegAwareBilateral(shape=(1, 1, 3, 3), masking=masking, hardness=hardness)
    net = create_case_net(case, dtype)
    net.set_inputs({"x": np.pad([[1]], 1)[None, None]})
    assert net.forward()[0, 0, 1, 1] == 0

    single_pixel_case = replace(case, shape=(1, 1, 1, 1))  # Every tap is excluded or outside.
    for name, array in run_case(
        create_case_net(single_pixel_case, dtype), single_pixel_case
    ).items():
        np.testing.assert_array_equal(array, 0, name)


def test_b14_backward_reads_what_the_host_last_wrote(dtype):
    """On a GPU this fails if a pass confuses host and device copies, or keeps a stale one."""
    case = cases.SegAwareConv(shape=SHAPE)
    net = create_case_net(replace(case, seed=1, hardness=2), dtype)
    run_case(net, case)
    net.set_inputs(case.bottoms)
    net.set_params(case.blobs.values())
    net.net.clear_param_diffs()
    assert_matches(run_case(net, case), case, dtype)


def test_b15_iterated_filter_accumulates_hardness_gradient(dtype):
    case = cases.SegAwareBilateral(shape=SHAPE, iterations=2)
    net = create_case_net(case, dtype)
    run_case(net, case)
    expected = 2 * case.expected["hardness"]
    assert_close(
        run_case(net, case)["hardness"],
        expected,
        dtype,
        error_scale=case.get_error_scale("hardness"),
    )


def test_b16_filter_supports_fractional_hardness_defaults_norm_and_reshape(dtype):
    masking = Masking("SQUARED_L2", "SUM")
    case = cases.SegAwareBilateral(shape=SHAPE, masking=masking, hardness=0.125)
    settings = """convolution_param { kernel_size: 3 }
                  seg_aware_param { norm: SQUARED_L2 hardness_filler { value: 0.125 } }"""
    net = Net(format_layer(case.layer_type, case.bottoms, settings), case.bottoms, dtype)
    larger = replace(case, shape=(3, 3, 9, 8))
    net.set_inputs(larger.bottoms)
    assert_matches(run_case(net, larger), larger, dtype)


def test_b17_groups_may_equal_the_channels_and_must_divide_them(dtype):
    depthwise = cases.SegAwareConv(shape=(2, 5, 4, 6), filters=5, groups=5)
    assert_matches(run_case(create_case_net(depthwise, dtype), depthwise), depthwise, dtype)
    with pytest.raises(caffe.CaffeError, match="group"):
        create_case_net(replace(depthwise, filters=4, groups=2), dtype)


@pytest.mark.parametrize("case_type", [cases.SegAwareConv, cases.SegAwareBilateral, cases.Im2Dist])
def test_b18_batched_results_equal_single_image_results(case_type, dtype):
    case = case_type(shape=(3, 3, 5, 6))
    net = create_case_net(case, dtype)
    batch_top = net.forward()
    for image in range(3):
        net.set_inputs({name: array[[image]] for name, array in case.bottoms.items()})
        assert_close(net.forward(), batch_top[[image]], dtype)


@pytest.mark.parametrize("stored", [False, True])
def test_b19_batch_norm_runs_on_batch_and_on_stored_statistics(stored, dtype):
    x = 3 + cases.draw_normal(np.random.default_rng(0), SHAPE, 2)
    settings = f"batch_norm_param {{ use_global_stats: {str(stored).lower()} eps: 0 }}"
    net = Net(format_layer("BatchNorm", ["x"], settings), {"x": x}, dtype)
    net.set_params([np.full(3, 1), np.full(3, 4), np.ones(1)])
    reduction = {"axis": (0, 2, 3), "keepdims": True}
    mean, deviation = (1, 2) if stored else (x.mean(**reduction), x.std(**reduction))
    assert_close(net.forward(), (x - mean) / deviation, dtype)


@pytest.mark.large
def test_b24_distances_support_windows_beyond_blob_size_limit(backend):
    """Unrolled, these differences would number more than 2^31."""
    embedding = np.broadcast_to(np.arange(160, dtype=np.float32), (1, 512, 120, 160))
    net = Net(
        format_layer("Im2Dist", ["e"], "convolution_param { kernel_size: 15 pad: 7 }"),
        {"e": embedding},
    )
    assert embedding.size * 15 * 15 > 2**31
    columns = np.tile(np.arange(-7, 8), 15)
    np.testing.assert_array_equal(net.forward()[0, :, 60, 80], 512 * np.abs(columns))


def test_b25_every_build_has_every_layer_and_no_engine_drops_the_mask(backend):
    custom_types = {
        "Im2Dist",
        "Im2Parity",
        "EmbeddingLoss",
        "SegAwareConv",
        "SegAwareBilateral",
        "Interp",
    }
    assert custom_types | {"SegData"} <= set(caffe.layer_type_list())
    case = cases.SegAwareConv(shape=SHAPE)
    settings = case.settings.replace("engine: DEFAULT", "engine: CAFFE")
    net = Net(format_layer(case.layer_type, case.bottoms, settings), case.bottoms)
    net.set_params(case.blobs.values())
    assert_matches(run_case(net, case), case, np.float32)
