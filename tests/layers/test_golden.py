"""Vectors computed by the 2017 fork, for the layers that have an equivalent here."""

from pathlib import Path

import numpy as np
import pytest
from layers import cases
from support.layer_harness import Net, assert_close, format_layer
from support.layer_reference import Masking, Window

GOLDEN = Path(__file__).parents[3] / "shared" / "reference" / "golden"
pytestmark = pytest.mark.skipif(not GOLDEN.is_dir(), reason="the 2017 fork's vectors are absent")


def load_golden(name):
    with np.load(GOLDEN / f"{name}.npz", allow_pickle=False) as arrays:
        return dict(arrays)


def assert_golden(actual, expected):
    assert_close(actual, expected, np.float32, tolerance=1e-4)


@pytest.mark.parametrize(
    ("name", "window"),
    [
        ("im2dist_l1_k3_pad", Window.create_square(3)),
        ("im2dist_l1_k5_dil2_stride2", Window.create_square(5, stride=2, pad=0, dilation=2)),
        ("im2dist_l1_k9_pad", Window.create_square(9)),
        ("im2dist_l2_k5_remove", Window.create_square(5, dilation=2)),
        ("im2dist_l2_rect_even_overpad", Window((4, 3), (1, 2), (3, 3), (1, 2))),
    ],
)
def test_distances_match_golden_vectors(name, window, dtype):
    golden = load_golden(name)
    # The fork's "L2" is half the squared distance, and it marks removed taps with a huge number.
    norm, factor = ("L1", 1) if "_l1_" in name else ("SQUARED_L2", 0.5)
    settings = f"{cases.format_window(window)} im2dist_param {{ norm: {norm} }}"
    net = Net(format_layer("Im2Dist", ["emb"], settings), {"emb": golden["in/emb"]}, dtype)
    assert_golden(
        factor * net.forward(), np.where(golden["out/dist"] > 1e30, 0, golden["out/dist"])
    )
    if "grad/emb" in golden:
        net.backward(factor * golden["topdiff/dist"])
        assert_golden(net.get_diff("emb"), golden["grad/emb"])


def test_interp_matches_golden_vectors(dtype):
    golden = load_golden("interp_modes")
    modes = {
        "zoom": "zoom_factor: 2",
        "shrink": "shrink_factor: 2",
        "both": "shrink_factor: 4 zoom_factor: 3",
        "sized": "height: 5 width: 17",
        "cropped": "zoom_factor: 3 pad_beg: -1 pad_end: -2",
    }
    gradient = 0
    for top, mode in modes.items():
        net = Net(
            format_layer("Interp", ["x"], f"interp_param {{ {mode} }}"),
            {"x": golden["in/x"]},
            dtype,
        )
        assert_golden(net.forward(), golden[f"out/{top}"])
        net.backward(golden[f"topdiff/{top}"])
        gradient += net.get_diff("x")
    assert_golden(gradient, golden["grad/x"])


def run_convolution(golden, settings, blobs, dtype):
    """Check the top and the bottoms' gradients, and return the blobs' gradients."""
    bottoms = {name: golden[f"in/{name}"] for name in ("x", "emb")}
    net = Net(format_layer("SegAwareConv", bottoms, settings), bottoms, dtype)
    net.set_params(blobs)
    assert_golden(net.forward(), golden["out/y"])
    net.backward(golden["topdiff/y"])
    for name in bottoms:
        assert_golden(net.get_diff(name), golden[f"grad/{name}"])
    return [np.array(blob.diff) for blob in net.get_params()]


@pytest.mark.parametrize(
    ("name", "window"),
    [
        ("chain_k3", Window.create_square(3)),
        ("chain_k5_dil2_stride2_neg", Window.create_square(5, 2, 4, 2)),
    ],
)
def test_legacy_vgg_chain_equals_unnormalized_mask(name, window, dtype):
    golden = load_golden(name)
    weights, bias = golden["param/conv/0"], golden["param/conv/1"]
    signed = golden["param/hardness/0"].reshape(1)  # The chain uses its absolute value.
    settings = cases.format_window(window, f"num_output: {len(weights)}")
    settings += cases.format_masking(Masking(normalization="NONE"))
    diffs = run_convolution(golden, settings, [weights, bias, np.abs(signed)], dtype)
    assert_golden(diffs[0], golden["paramgrad/conv/0"])
    assert_golden(diffs[1], golden["paramgrad/conv/1"])
    assert_golden(diffs[2], np.sign(signed) * golden["paramgrad/hardness/0"])


def test_normconv_without_its_bounds_is_a_sum_mask(dtype):
    golden = load_golden("normconv_l1_k5_dil2_stride2_bounds")
    options = "num_output: 6 group: 2 bias_term: false"
    settings = cases.format_window(Window.create_square(5, 2, 4, 2), options)
    settings += cases.format_masking(Masking(normalization="SUM"))
    blobs = [golden["param/conv/0"], golden["param/conv/1"]]
    for index, diff in enumerate(run_convolution(golden, settings, blobs, dtype)):
        assert_golden(diff, golden[f"paramgrad/conv/{index}"])
