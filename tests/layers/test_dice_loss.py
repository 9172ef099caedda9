"""DiceLoss, and SoftmaxWithLoss's compensate_weights. The sweeps cover values and gradients."""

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

import caffe

SHAPE = (3, 5, 6, 7)


def test_dice_loss_matches_hand_computed_value(dtype):
    """Every probability is 1/3. Class 2 is absent, and the last pixel is void."""
    bottoms = {"scores": np.zeros((1, 3, 1, 4)), "labels": np.reshape([0, 0, 1, 9], (1, 1, 1, 4))}
    net = Net(format_layer("DiceLoss", bottoms, "loss_param { ignore_label: 9 }"), bottoms, dtype)
    coefficients = (4 / 3 + 1) / (1 + 2 + 1), (2 / 3 + 1) / (1 + 1 + 1)
    assert_close(net.forward(), 1 - np.mean(coefficients), dtype)
    assert net.get_diff("top") == 1


def test_dice_loss_is_mean_of_single_image_losses(dtype):
    case = cases.DiceLoss(shape=SHAPE)
    losses = []
    for index in range(SHAPE[0]):
        bottoms = {name: array[index : index + 1] for name, array in case.bottoms.items()}
        losses.append(
            Net(format_layer(case.layer_type, bottoms, case.settings), bottoms, dtype).forward()
        )
    assert_close(create_case_net(case, dtype).forward(), np.mean(losses), dtype)


@pytest.mark.parametrize("skip_absent_classes", [False, True])
def test_dice_loss_of_void_images_is_zero(skip_absent_classes, dtype):
    case = cases.DiceLoss(shape=SHAPE, skip_absent_classes=skip_absent_classes)
    net = create_case_net(case, dtype)
    net.blobs["labels"].data[...] = 255
    results = run_case(net, case)
    assert results["top"] == 0
    np.testing.assert_array_equal(results["scores"], 0)


@pytest.mark.parametrize("label", [5, -1, np.nan])
def test_dice_loss_rejects_label_out_of_range(label, dtype):
    case = cases.DiceLoss(shape=SHAPE)
    net = create_case_net(case, dtype)
    net.blobs["labels"].data[-1, 0, -1, -1] = label
    with pytest.raises(caffe.CaffeError, match="out of range"):
        net.forward()
    net.set_inputs(case.bottoms)
    assert_matches(run_case(net, case), case, dtype)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("dice_loss_param { smoothing: 0 }", "smoothing"),
        ("dice_loss_param { smoothing: inf }", "smoothing"),
        ("loss_param { normalization: FULL }", "normalization"),
    ],
)
def test_dice_loss_rejects_invalid_parameter(settings, cause):
    bottoms = cases.DiceLoss(shape=SHAPE).bottoms
    with pytest.raises(caffe.CaffeError, match=cause):
        Net(format_layer("DiceLoss", bottoms, settings), bottoms)


@pytest.mark.parametrize("is_compensated", [False, True])
def test_compensated_loss_is_minimal_at_true_class_frequencies(is_compensated, dtype):
    scores = np.log([0.75, 0.25]).reshape(1, 2, 1, 1).repeat(4, axis=3)
    bottoms = {"scores": scores, "labels": np.reshape([0, 0, 0, 1], (1, 1, 1, 4))}
    compensation = f"compensate_weights: {str(is_compensated).lower()}"
    settings = f"softmax_with_loss_param {{ class_weight: [0.5, 8] {compensation} }}"
    net = Net(format_layer("SoftmaxWithLoss", bottoms, settings), bottoms, dtype)
    net.forward()
    net.backward()
    assert np.allclose(net.get_diff("scores").sum(axis=3), 0, atol=1e-6) == is_compensated
