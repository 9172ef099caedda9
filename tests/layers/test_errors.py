"""An invalid layer is rejected with a message that names it and the cause."""

import numpy as np
import pytest
from layers import cases
from support.layer_harness import (
    LAYER_NAME,
    Net,
    assert_matches,
    create_case_net,
    format_layer,
    run_case,
)

import caffe

X, EMBEDDING, LABELS = (2, 4, 6, 7), (2, 3, 6, 7), (2, 1, 6, 7)
POOLED = (2, 4, 3, 4)
WINDOWED = {
    "Im2Dist": [EMBEDDING],
    "Im2Parity": [LABELS],
    "SegAwareConv": [X, EMBEDDING],
    "SegAwareBilateral": [X, EMBEDDING],
}
MASK_LAYERS = ["SegAwareConv", "SegAwareBilateral"]


def format_window(layer_type, fields="kernel_size: 3 pad: 1"):
    return f"convolution_param {{ {fields} {'num_output: 4' * (layer_type == 'SegAwareConv')} }}"


def assert_rejected(layer_type, shapes, settings, cause):
    bottoms = {f"bottom{index}": np.zeros(shape) for index, shape in enumerate(shapes)}
    with pytest.raises(caffe.CaffeError, match=f"(?i){cause}") as error:
        Net(format_layer(layer_type, bottoms, settings), bottoms)
    assert LAYER_NAME in str(error.value)


@pytest.mark.parametrize("layer_type", WINDOWED)
@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ("", "kernel"),
        ("kernel_size: 0", "kernel"),
        ("kernel_h: 3", "kernel"),
        ("kernel_size: 3 kernel_h: 3 kernel_w: 3", "kernel"),
        ("kernel_size: [3, 3, 3]", "kernel"),
        ("kernel_size: 3 stride: 0", "stride"),
        ("kernel_size: 3 stride_h: 1", "stride"),
        ("kernel_size: 3 dilation: 0", "dilation"),
        ("kernel_size: 3 dilation: [1, 1, 1]", "dilation"),
        ("kernel_size: 3 pad: 1 pad_h: 1 pad_w: 1", "pad"),
        ("kernel_size: 7 pad: 0", "window|kernel"),
        ("kernel_size: 7 pad: 0 stride: 4", "window|kernel"),  # -1 / 4 rounds up to 0 in C++.
        ("kernel_size: 3 pad: 0 dilation: 3", "window|kernel"),
        ("kernel_size: 3 pad: 4294967295", "pad"),
        ("kernel_size: 3 pad: 2147483647", "pad|large"),
        ("kernel_size: 3 dilation: 2147483647", "dilation|window|large"),
        ("kernel_size: 65537 pad: 32768", "kernel|large|INT_MAX"),
    ],
)
def test_invalid_window_is_rejected(layer_type, fields, cause):
    assert_rejected(layer_type, WINDOWED[layer_type], format_window(layer_type, fields), cause)


@pytest.mark.parametrize("layer_type", WINDOWED)
def test_bottoms_require_four_axes(layer_type):
    assert_rejected(
        layer_type,
        [shape[1:] for shape in WINDOWED[layer_type]],
        format_window(layer_type),
        "axes|N x C",
    )
    assert_rejected(
        layer_type,
        [(*shape, 2) for shape in WINDOWED[layer_type]],
        format_window(layer_type),
        "axes|N x C",
    )


@pytest.mark.parametrize("layer_type", WINDOWED)
def test_other_channel_axis_is_rejected(layer_type):
    assert_rejected(
        layer_type,
        WINDOWED[layer_type],
        format_window(layer_type, "kernel_size: 3 pad: 1 axis: 2"),
        "axis",
    )


@pytest.mark.parametrize("layer_type", MASK_LAYERS)
@pytest.mark.parametrize(
    "embedding", [(1, 3, 6, 7), (2, 3, 7, 6), (2, 3, 6, 8), (2, 3, 42)], ids=str
)
def test_embedding_of_other_size_is_rejected(layer_type, embedding):
    assert_rejected(layer_type, [X, embedding], format_window(layer_type), "embedding|axes")


@pytest.mark.parametrize("layer_type", MASK_LAYERS)
def test_missing_embedding_is_rejected(layer_type):
    assert_rejected(layer_type, [X], format_window(layer_type), "bottom")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("convolution_param { kernel_size: 3 }", "num_output"),
        ("convolution_param { kernel_size: 3 num_output: 6 group: 3 }", "group"),
        ("convolution_param { kernel_size: 3 num_output: 5 group: 2 }", "group"),
        ("convolution_param { kernel_size: 3 num_output: 4 group: 0 }", "group"),
        (format_window("SegAwareConv") + "seg_aware_param { iterations: 2 }", "iterations"),
        (
            format_window("SegAwareConv") + 'seg_aware_param { hardness_filler { type: "no" } }',
            "filler",
        ),
    ],
)
def test_invalid_convolution_is_rejected(settings, cause):
    assert_rejected("SegAwareConv", [X, EMBEDDING], settings, cause)


@pytest.mark.parametrize(
    ("fields", "options", "cause"),
    [
        ("kernel_size: 3 pad: 0", "", "size"),
        ("kernel_size: 3 pad: 2", "", "size"),
        ("kernel_size: 3 stride: 2", "", "size"),
        ("kernel_size: 4", "", "size"),
        ("kernel_size: 3", "iterations: 0", "iterations"),
    ],
)
def test_invalid_filter_is_rejected(fields, options, cause):
    settings = f"convolution_param {{ {fields} }} seg_aware_param {{ {options} }}"
    assert_rejected("SegAwareBilateral", [X, EMBEDDING], settings, cause)


def test_parities_require_one_label_channel():
    assert_rejected("Im2Parity", [X], format_window("Im2Parity"), "channel")


@pytest.mark.parametrize("margins", ["alpha: 3", "alpha: -1", "beta: nan", "beta: inf"])
def test_invalid_margins_are_rejected(margins):
    assert_rejected("EmbeddingLoss", [X, X], f"embedding_loss_param {{ {margins} }}", "alpha|beta")


@pytest.mark.parametrize("parities", [(2, 4, 7, 6), (2, 9, 6, 7), (1, 4, 6, 7)], ids=str)
def test_distances_and_parities_must_have_one_shape(parities):
    assert_rejected("EmbeddingLoss", [X, parities], "", "shape|dimension|window")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ("", "zoom_factor"),
        ("zoom_factor: 0", "zoom_factor"),
        ("shrink_factor: -2", "shrink_factor"),
        ("height: 5", "width"),
        ("height: 5 width: -1", "width"),
        ("zoom_factor: 2 pad_beg: 1", "pad_beg"),
        ("zoom_factor: 2 pad_end: 1", "pad_end"),
        ("zoom_factor: 2 pad_beg: -3 pad_end: -3", "pad_|crop"),
        ("zoom_factor: 2 pad_beg: -2147483648 pad_end: -2147483648", "pad_|crop"),
        ("zoom_factor: 858993460", "zoom_factor|large|INT_MAX"),  # Five times this wraps to 4.
        ("shrink_factor: 7 align_corners: false", "shrink_factor 7 leaves no pixel"),
        ("mode: SUBSAMPLE shrink_factor: 2 align_corners: false", "align_corners"),
        ("mode: SUBSAMPLE zoom_factor: 2", "SUBSAMPLE"),
        ("mode: SUBSAMPLE height: 3 width: 3", "SUBSAMPLE"),
    ],
)
def test_invalid_resampling_is_rejected(fields, cause):
    assert_rejected("Interp", [(1, 1, 6, 6)], f"interp_param {{ {fields} }}", cause)


@pytest.mark.parametrize("layer_type", ["NormPool", "Unpool"])
@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ("", "kernel_size"),
        ("kernel_h: 2", "kernel_size"),
        ("kernel_size: 2 kernel_h: 2 kernel_w: 2", "kernel_size"),
        ("kernel_size: 4294967295", "kernel_size"),
        ("kernel_size: 2 stride: 0", "stride"),
        ("kernel_size: 2 stride_w: 2", "stride"),
        ("kernel_size: 2 pad: 2", "pad"),
        ("kernel_size: 7 stride: 4 round_mode: FLOOR", "too large"),
        ("kernel_size: 2 global_pooling: true", "global_pooling"),
    ],
)
def test_invalid_pooling_is_rejected(layer_type, fields, cause):
    shapes = [X] if layer_type == "NormPool" else [POOLED, POOLED, X]
    assert_rejected(layer_type, shapes, f"pooling_param {{ {fields} }}", cause)


@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        ([POOLED, POOLED], "bottom"),
        ([POOLED, POOLED, (2, 4, 6, 6)], "6 x 6 pixels to 3 x 3"),
        ([POOLED, POOLED, (2, 4, 42)], "size reference"),
        ([(2, 4, 4, 3, 4), POOLED, X], "values"),
        ([POOLED, (2, 3, 3, 4), X], "mask"),
        ([POOLED, (2, 16, 3, 4), X], "mask"),
        ([POOLED, (2, 4, 9, 3, 4), X], "4 taps"),
    ],
)
def test_unpool_rejects_mismatched_shapes(shapes, cause):
    assert_rejected("Unpool", shapes, "pooling_param { kernel_size: 2 stride: 2 }", cause)


@pytest.mark.parametrize(
    "weights", ["[1, 1, 1]", "[1, 1, 1, 1, 1]", "[1, 1, -1, 1]", "[1, nan, 1, 1]"]
)
def test_invalid_class_weights_are_rejected(weights):
    settings = f"softmax_with_loss_param {{ class_weight: {weights} }}"
    assert_rejected("SoftmaxWithLoss", [X, LABELS], settings, "class_weight")


@pytest.mark.parametrize(
    "case",
    [
        cases.SegAwareConv(shape=X, filters=X[1]),
        cases.SegAwareBilateral(shape=X),
        cases.Im2Dist(shape=(2, 9, 6, 7)),
        cases.Im2Parity(shape=LABELS),
        cases.Interp(shape=X, zoom=2),
        cases.NormPool(shape=X),
        cases.Unpool(shape=X),
    ],
    ids=lambda case: case.layer_type,
)
def test_in_place_top_is_rejected(case):
    first = next(iter(case.bottoms))
    with pytest.raises(caffe.CaffeError, match=r"(?i)in.place") as error:
        Net(format_layer(case.layer_type, case.bottoms, case.settings, top=first), case.bottoms)
    assert LAYER_NAME in str(error.value)


@pytest.mark.parametrize(
    ("name", "shape", "cause"),
    [("x", (2, 6, 6, 7), "channel"), ("embedding", (2, 3, 5, 7), "embedding")],
)
def test_invalid_reshape_is_rejected_and_net_stays_usable(name, shape, cause, dtype):
    case = cases.SegAwareConv(shape=X)
    net = create_case_net(case, dtype)
    net.set_inputs({name: np.zeros(shape)})
    with pytest.raises(caffe.CaffeError, match=cause) as error:
        net.forward()
    assert LAYER_NAME in str(error.value)
    net.set_inputs(case.bottoms)
    assert_matches(run_case(net, case), case, dtype)
