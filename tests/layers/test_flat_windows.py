"""The CPU kernels for windows that keep the size, which treat a plane as one flat array."""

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
from support.layer_reference import Window

square = Window.create_square
# Partial blocks and register tiles, blocks of many rows, and rows of many blocks.
NARROW_CONVOLUTIONS = [
    cases.SegAwareConv(shape=shape, filters=filter_count, window=window, bias=filter_count > 1)
    for shape, filter_count, window in [
        ((2, 1, 23, 29), 1, square(3)),
        ((1, 2, 32, 16), 3, square(1)),
        ((3, 3, 171, 3), 2, square(5)),
        ((1, 4, 27, 19), 5, square(3, dilation=6)),
        ((1, 11, 25, 21), 10, square(3)),
        ((2, 5, 1, 601), 4, Window((1, 5), (1, 1), (0, 32), (1, 16))),
    ]
]
LARGE_NARROW_CONVOLUTIONS = [
    cases.SegAwareConv(shape=(2, 20, 45, 60), filters=12),
    cases.SegAwareConv(shape=(1, 32, 32, 32), filters=32),
    cases.SegAwareConv(shape=(1, 64, 23, 31), filters=13),
]
FILTERS = [
    cases.SegAwareBilateral(shape=shape, window=window)
    for shape, window in [
        ((2, 1, 17, 31), square(5)),
        ((1, 2, 3, 200), square(7, dilation=2)),
        ((2, 13, 16, 16), square(3, dilation=15)),
        ((1, 7, 19, 15), square(2, dilation=4)),
    ]
]


@pytest.mark.parametrize(
    "case",
    NARROW_CONVOLUTIONS
    + FILTERS
    + [pytest.param(case, marks=pytest.mark.large) for case in LARGE_NARROW_CONVOLUTIONS],
    ids=str,
)
def test_layer_matches_the_reference(case, dtype):
    assert_matches(run_case(create_case_net(case, dtype), case), case, dtype)


@pytest.mark.parametrize("blob_index", [0, 2], ids=["weights", "hardness"])
def test_narrow_convolution_computes_one_gradient_alone(blob_index, dtype):
    case = NARROW_CONVOLUTIONS[3]
    settings = " ".join(f"param {{ lr_mult: {int(index == blob_index)} }}" for index in range(3))
    settings += " propagate_down: [false, false] loss_weight: 1"
    net = Net(
        format_layer(case.layer_type, case.bottoms, f"{case.settings} {settings}"),
        case.bottoms,
        dtype,
        force_backward=False,
    )
    net.set_params(case.blobs.values())
    name = list(case.blobs)[blob_index]
    assert_matches(run_case(net, case), case, dtype, [name])


def test_filter_confines_a_non_finite_value_to_its_windows(dtype):
    """The first column follows the last one in memory, and the first row the previous plane."""
    case = cases.SegAwareBilateral(shape=(2, 3, 9, 11))
    net, values = create_case_net(case, dtype), case.bottoms["x"].copy()
    values[..., 0] = values[..., 0, :] = np.inf
    net.set_inputs({"x": values})
    assert_close(net.forward()[..., 2:, 2:], case.expected["top"][..., 2:, 2:], dtype)
