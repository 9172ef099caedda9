"""Reduced precision rounds a convolution's operands, and changes nothing else."""

import numpy as np
import pytest
from layers import cases, sweeps
from support.layer_harness import assert_close, assert_matches, create_case_net, run_case

import caffe

# Four times the spacing of each format's numbers near 1.
TOLERANCE = {"bf16": 2.0**-5, "tf32": 2.0**-8}
CONVOLUTIONS = ("Convolution", "SegAwareConv")


@pytest.fixture(params=TOLERANCE, name="precision")
def select_precision(request, backend):
    try:
        caffe.set_precision(request.param)
    except caffe.CaffeError as error:
        assert request.param in str(error)
        pytest.skip(f"{backend} has no {request.param}")
    yield request.param
    caffe.set_precision("float32")


def assert_convolutions_match(all_cases, precision):
    for case in all_cases:
        if case.layer_type in CONVOLUTIONS:
            results = run_case(create_case_net(case, np.float32), case)
            for name, expected in case.expected.items():
                error_scale, tolerance = case.get_error_scale(name), TOLERANCE[precision]
                assert_close(
                    results[name], expected, np.float32, f"{name} of {case}", error_scale, tolerance
                )


def test_small_convolutions_match_within_rounding(precision):
    assert_convolutions_match(sweeps.SMALL, precision)


@pytest.mark.large
def test_large_convolutions_match_within_rounding(precision):
    assert_convolutions_match(sweeps.LARGE, precision)


def test_reduced_precision_applies_only_to_float_while_enabled(precision):
    case = cases.SegAwareConv(shape=(1, 32, 9, 9), filters=32)
    assert_matches(run_case(create_case_net(case, np.float64), case), case, np.float64)
    net = create_case_net(case, np.float32)
    with pytest.raises(AssertionError):
        assert_close(net.forward(), case.top, np.float32)
    caffe.set_precision("float32")
    assert_matches(run_case(net, case), case, np.float32)
