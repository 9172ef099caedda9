"""Upgraded nets against the recorded outputs of the 2017 fork."""

from pathlib import Path

import numpy as np
import pytest
from support.cli import run_cli, run_cli_expecting_error
from support.plain_nets import assert_close, load_net
from upgrade import legacy_caffe

GOLDEN = Path(__file__).parents[3] / "shared" / "reference" / "golden"
pytestmark = pytest.mark.skipif(not GOLDEN.is_dir(), reason="the fork's vectors are not here")

EXACT_CASES = [
    "chain_k3",
    "chain_k5_dil2_stride2_neg",
    "conv_im2col_group",
    "interp_modes",
    "im2dist_l1_k3_pad",
    "im2dist_l1_k5_dil2_stride2",
    "im2dist_l1_k9_pad",
    "im2dist_l2_rect_even_overpad",
    "bilateral_k5_nopad",
    "normconv_l1_k5_dil2_stride2_bounds",
    "meanfield_xy",
]
# The width of the border that the legacy padding affects, in output pixels.
BORDER_MARGINS = {
    "normconv_l2_k3": 1,
    "normconv_l1_k9_center": 4,
    "im2parity_k5_dil2_stride2_ignore": 2,
}
ALL_BORDER_CASES = ["bilateral_k9_twice", "distloss_k9_ignore", "distloss_three_windows"]


def load_golden_case(name):
    """Return the case's arrays by group (in, out, ...), and its weights by layer."""
    groups, weights = {}, {}
    with np.load(GOLDEN / f"{name}.npz", allow_pickle=False) as arrays:
        for key in sorted(arrays):
            group, _, rest = key.partition("/")
            groups.setdefault(group, {})[rest] = arrays[key]
            if group == "param":
                weights.setdefault(rest.partition("/")[0], []).append(arrays[key])
    return groups, weights


def upgrade_and_forward(directory, name):
    arrays, weights = load_golden_case(name)
    weight_paths = (
        [legacy_caffe.write_legacy_weights(directory / "old.caffemodel", weights)]
        if weights
        else []
    )
    stdout = run_cli(
        "upgrade", GOLDEN / f"{name}.prototxt", *weight_paths, "--out", directory / "new"
    )
    net = load_net(*sorted((directory / "new").iterdir(), reverse=True))
    assert sorted(net.inputs) == sorted(arrays["in"])
    assert not {"Im2col", "Tile", "Exp"} & {layer.type for layer in net.layers}
    net.forward(**arrays["in"])
    return net, arrays, stdout


@pytest.mark.parametrize("name", EXACT_CASES)
def test_upgrade_matches_golden_outputs_and_gradients(tmp_path, name):
    net, arrays, stdout = upgrade_and_forward(tmp_path, name)
    assert "border" not in stdout
    assert sorted(net.outputs) == sorted(arrays["topdiff"])
    for top in net.outputs:
        assert_close(net.blobs[top].data, arrays["out"][top])
    net.backward(**arrays["topdiff"])
    for blob, expected in arrays.get("grad", {}).items():
        assert_close(net.blobs[blob].diff, expected)


@pytest.mark.parametrize("name", BORDER_MARGINS)
def test_border_difference_is_confined_and_reported(tmp_path, name):
    net, arrays, stdout = upgrade_and_forward(tmp_path, name)
    (top,), interior = net.outputs, slice(BORDER_MARGINS[name], -BORDER_MARGINS[name])
    actual, expected = net.blobs[top].data, arrays["out"][top]
    assert_close(actual[..., interior, interior], expected[..., interior, interior])
    assert not np.allclose(actual, expected, rtol=1e-2)
    assert "Differs near the image's border" in stdout


@pytest.mark.parametrize("name", ALL_BORDER_CASES)
def test_all_border_case_is_reported(tmp_path, name):
    assert "Differs near the image's border" in upgrade_and_forward(tmp_path, name)[2]


@pytest.mark.parametrize(
    ("name", "layers"),
    [
        ("channel_reduce", ["sum (ChannelReduce)", "max1 (ChannelReduce)"]),
        ("im2dist_l2_k5_remove", ["dist (Im2dist)"]),
        ("seg_accuracy", ["acc (SegAccuracy)"]),
    ],
)
def test_upgrade_rejects_unsupported_layers(tmp_path, name, layers):
    message = run_cli_expecting_error(
        "upgrade", GOLDEN / f"{name}.prototxt", "--out", tmp_path / "new"
    )
    assert all(f"layer {layer}" in message for layer in layers)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("name", [*EXACT_CASES, *BORDER_MARGINS, *ALL_BORDER_CASES])
def test_reference_implementation_matches_golden_outputs(name):
    arrays, weights = load_golden_case(name)
    blobs = legacy_caffe.forward_net(GOLDEN / f"{name}.prototxt", weights, arrays["in"])
    for blob, expected in arrays["out"].items():
        assert_close(blobs[blob], expected)
