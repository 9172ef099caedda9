"""Variants of each legacy layer are upgraded to the same outputs, or rejected by name."""

import re
from pathlib import Path

import numpy as np
import pytest
from support.cli import run_cli, run_cli_expecting_error
from support.plain_nets import assert_close, compute_outputs, format_input, format_layer, load_net
from upgrade import legacy_caffe
from upgrade.legacy_nets import LegacyNet, format_window

import segaware
from segaware.upgrade import upgrade

SHAPE = (2, 4, 13, 14)
HEAD = format_input(*SHAPE, name="x") + format_input(*SHAPE, name="e")


def compare_outputs(net, directory, margin=0, tolerance=1e-4):
    """Assert that the outputs match, and return the new layer types and the notes."""
    net.weights.setdefault("unit", [np.array(1, np.float32)])
    net.add_scale("unit", "x", None)
    upgraded_net, notes = net.upgrade_and_load(directory)
    inputs = dict(zip("xe", np.random.default_rng(0).random((2, *SHAPE)), strict=True))
    legacy_blobs = legacy_caffe.forward_net(directory / "old.prototxt", net.weights, inputs)
    interior = slice(margin, -margin or None)
    for top, actual in upgraded_net.forward(**inputs).items():
        assert_close(
            actual[..., interior, interior], legacy_blobs[top][..., interior, interior], tolerance
        )
    assert "y" in upgraded_net.outputs and ("border" in notes) == bool(margin)
    return [x.type for x in upgraded_net.layers if x.type not in ("Input", "Split")][:-1], notes


def build_chain_net(hardness=0.8, settings="norm: L1", absolute=True, window=None):
    net = LegacyNet(HEAD)
    weighted = net.add_scale(
        "s", net.add_distances("d", "e", window or format_window(), settings), hardness
    )
    net.add_chain("y", "x", 4, net.add_mask("m", weighted, 4, absolute))
    return net


def build_bilateral_net(settings="norm: L1", window="kernel_size: 5 pad: 2", shift=1e-4):
    net = LegacyNet(HEAD)
    weighted = net.add_scale("s", net.add_distances("d", "e", window, settings), 0.9)
    net.add_filter("y", "x", net.add_mask("m", weighted, 4, absolute=False), window, shift=shift)
    return net


def build_norm_conv_net(settings, hardness=0.7, pad=1):
    net = LegacyNet(HEAD)
    net.add_conv("y", "x e", 4, param_specs=f"norm_conv_param {{ {settings} }}")
    net.weights["y"] += [np.array([hardness], np.float32)] * ("scale_term" not in settings)
    return replace_text(net, '"Convolution"', '"NormConv"', "pad: 1", f"pad: {pad}")


def replace_text(net, *pairs):
    for before, after in zip(pairs[::2], pairs[1::2], strict=True):
        assert before in net.text
        net.text = net.text.replace(before, after)
    return net


@pytest.mark.parametrize(
    "net",
    [
        build_chain_net(settings=""),
        build_chain_net(-0.3, absolute=False),
        build_chain_net(None),
        build_chain_net(settings="remove_center: true remove_bounds: true"),
        build_chain_net(0, "remove_center: true"),
        replace_text(build_chain_net(), "scale: -1", "scale: -3 base: 2"),
        replace_text(build_chain_net(), "pad: 1", "pad: 3 stride: 2"),
    ],
    ids=["L2", "signed", "unlearned", "removals", "removal at 0", "another base", "over-padded"],
)
def test_mask_chain_is_fused(tmp_path, net):
    assert compare_outputs(net, tmp_path)[0] == ["SegAwareConv"]


def test_hardness_keeps_lr_mult_and_filler(tmp_path):
    prototxt, _ = build_chain_net(settings="norm: L2").save_files(tmp_path)
    fused = upgrade(prototxt).net.layer[-1]
    assert [spec.lr_mult for spec in fused.param] == [1, 2, 3]
    assert fused.seg_aware_param.hardness_filler.value == pytest.approx(0.05 / 2)


def test_mask_with_other_consumer_is_kept(tmp_path):
    net = build_chain_net()
    net.add_layer("seen", "Sigmoid", "m_abs")
    types, _ = compare_outputs(net, tmp_path)
    assert types == ["Im2Dist", "Scale", "AbsVal", "Exp", "SegAwareConv", "Sigmoid"]


@pytest.mark.parametrize(
    "net",
    [
        build_chain_net(window=format_window(3, 2)),
        replace_text(build_chain_net(), "scale: -1", "scale: -1 shift: 1"),
    ],
)
def test_unmatched_chain_stays_unrolled(tmp_path, net):
    types, notes = compare_outputs(net, tmp_path)
    assert "Im2col" in types and "Kept unrolled" in notes


@pytest.mark.parametrize(
    ("net", "margin"),
    [
        (build_bilateral_net(), 2),
        (build_bilateral_net("remove_bounds: true"), 0),
        (build_bilateral_net("remove_center: true remove_bounds: true", shift=0), 0),
        (build_bilateral_net(window="kernel_size: 3 dilation: 2 stride: 3"), 0),
        (build_norm_conv_net("remove_center: true remove_bounds: true"), 0),
        (build_norm_conv_net("remove_center: true remove_bounds: true", hardness=0), 1),
        (build_norm_conv_net("remove_bounds: true", pad=2), 2),
        (build_norm_conv_net("norm: L1", pad=0), 0),
        (build_norm_conv_net("norm: L1 scale_term: false"), 1),
    ],
    ids=range(9),
)
def test_normalized_mask_differs_only_where_reported(tmp_path, net, margin):
    assert compare_outputs(net, tmp_path, margin)[0][0].startswith("SegAware")


@pytest.mark.parametrize(
    "settings",
    ["zoom_factor: 2 height: 5 width: 6", "zoom_factor: 2 shrink_factor: 3 height: 5 width: 6"],
)
def test_interp_keeps_legacy_size_precedence(tmp_path, settings):
    net = LegacyNet(HEAD)
    net.add_interp("y", "x", settings)
    net.add_layer("hide", "Silence", "e", top="")
    compare_outputs(net, tmp_path)


def test_labels_are_subsampled_not_interpolated(tmp_path):
    net = LegacyNet(
        format_input(1, 4, 2, 2, name="scores") + format_input(1, 1, 12, 12, name="label")
    )
    net.add_class_loss("scores", 8)
    result = upgrade(net.save_files(tmp_path)[0])
    upgraded_net = load_net(*result.write(tmp_path / "new"))
    upgraded_net.blobs["label"].data[...] = np.arange(12) % 4 + (np.arange(12) == 11) * 252
    assert upgraded_net.forward()["loss_scores"] == pytest.approx(np.log(4))
    assert "Removed, because `segaware eval` replaces SegAccuracy" in result.notes[-1]


def test_meanfield_without_weights_has_legacy_initialization(tmp_path):
    net = LegacyNet(HEAD)
    windows = "kernel_size: [5, 3] pad: [2, 1] dilation: [1, 1] scale: [2, 0.5] num_iterations: 3"
    net.add_layer("y", "NormConvMeanfield", "x x e e", f"norm_conv_meanfield_param {{ {windows} }}")
    prototxt, _ = net.save_files(tmp_path)
    upgraded_net = load_net(*upgrade(prototxt).write(tmp_path / "new"))
    actual, eye = compute_outputs(upgraded_net)["y"], np.eye(4)[None, None]
    inputs = {name: upgraded_net.blobs[name].data for name in "xe"}
    assert_close(actual, legacy_caffe.forward_net(prototxt, {"y": [eye, eye, -eye]}, inputs)["y"])


def format_data_layer(*pairs):
    net = LegacyNet()
    net.add_data_layer(33)
    return replace_text(net, *pairs).text


TAPS = "convolution_param { kernel_size: 3 }"
PAIRS = HEAD + format_layer("p", "Im2parity", "x", TAPS + " im2parity_param { ignore_label: 255 }")
MARGINS = "dist_loss_param { alpha: 1 beta: 2 }"
UNSUPPORTED_NETS = {
    "layer y (DomainTransform): this layer type is not supported": HEAD
    + format_layer("y", "DomainTransform", "x"),
    "layer y (DenseCRF): this layer type is not supported": HEAD
    + format_layer("y", "DenseCRF", "x", "dense_crf_param { max_iter: 10 }"),
    'no field named "zoom"': HEAD + format_layer("y", "Interp", "x", "interp_param { zoom: 2 }"),
    "fill in ${NUM_LABELS}": format_layer(
        "y", "Convolution", "x", "convolution_param { num_output: ${NUM_LABELS} }"
    ),
    "layer y (Eltwise): SegAwareBilateral does not add 0.5": build_bilateral_net(shift=0.5).text,
    "layer y (Eltwise): SegAwareBilateral does not add 0.0001": build_bilateral_net(
        "remove_center: true"
    ).text,
    "layer y (Eltwise): a filter needs an odd kernel": build_bilateral_net(
        window="kernel_size: 4"
    ).text,
    "layer y (NormConv): with a negative": build_norm_conv_net(
        "remove_center: true scale_term: false"
    ).text,
    "layer y (NormConv): the hardness of y needs weights": build_norm_conv_net(
        'scale_filler { type: "gaussian" }'
    ).text,
    "layer y (NormConvMeanfield): expected 4 bottoms": HEAD
    + format_layer("y", "NormConvMeanfield", "x e"),
    "layer y (DistLoss): its second bottom": HEAD + format_layer("y", "DistLoss", "x e", MARGINS),
    "layer y (DistLoss): it and p need the same": PAIRS
    + format_layer("y", "DistLoss", "x p", MARGINS),
    "layer y (BatchNorm)": HEAD
    + format_layer("y", "BatchNorm", "x", "batch_norm_param { update_global_stats: true }"),
    "one label for an image": format_data_layer("PIXEL", "IMAGE"),
    "new_height": format_data_layer("shuffle: true", "new_height: 9 new_width: 9"),
    "the top data_dim": format_data_layer() + format_layer("y", "ReLU", "data_dim"),
    "typo": HEAD + format_layer("y", "Im2dist", "typo", TAPS),
}


@pytest.mark.parametrize("cause", UNSUPPORTED_NETS)
def test_upgrade_rejects_unsupported_net(tmp_path, cause):
    path = tmp_path / "old.prototxt"
    path.write_text(UNSUPPORTED_NETS[cause])
    message = run_cli_expecting_error("upgrade", path, "--out", tmp_path / "new")
    assert message.startswith(f"{path}: ") and cause in message
    assert not (tmp_path / "new").exists()


def test_upgrade_keeps_rectangular_crop(tmp_path):
    path = tmp_path / "old.prototxt"
    data_layer = format_data_layer("crop_size: 33", "crop_height: 33 crop_width: 41")
    path.write_text(data_layer + format_layer("y", "ReLU", "data"))
    run_cli("upgrade", path, "--out", tmp_path / "new")
    texts = [path.read_text() for path in (tmp_path / "new").glob("*.prototxt")]
    assert any(re.search(r"crop_height: 33\s+crop_width: 41", text) for text in texts)


def test_deploy_omits_unsupported_layers(tmp_path):
    path, output_option = tmp_path / "old.prototxt", ("--out", tmp_path / "new")
    crf = format_layer("crf", "DenseCRF", "y data_dim data", "dense_crf_param { max_iter: 10 }")
    path.write_text(
        format_data_layer()
        + format_layer("y", "ReLU", "data")
        + format_layer("z", "ReLU", "label")
        + crf
    )
    assert "no blob named w" in run_cli_expecting_error(
        "upgrade", path, *output_option, "--deploy", "w"
    )
    assert "z depends on label" in run_cli_expecting_error(
        "upgrade", path, *output_option, "--deploy", "z"
    )
    run_cli("upgrade", path, *output_option, "--deploy", "y")
    assert compute_outputs(load_net(tmp_path / "new/old.prototxt"))["y"].shape == (1, 3, 33, 33)


def test_upgrade_rejects_mismatched_weights(tmp_path):
    net = build_chain_net()
    for weights, cause in (
        ({"other": net.weights["y"]}, "none of its layer names"),
        ({"y": [net.weights["y"][0][:2], net.weights["y"][1]]}, "layer y has shape 2x4x3x3"),
        ({"s": [np.ones(2)]}, "1 hardness value in the weights of s, got 2"),
    ):
        net.weights = weights
        assert cause in run_cli_expecting_error(
            "upgrade", *net.save_files(tmp_path), "--out", tmp_path / "new"
        )


def test_legacy_schema_is_confined_to_upgrade_package(tmp_path):
    prototxt, _ = build_chain_net().save_files(tmp_path)
    with pytest.raises(RuntimeError, match="no field named"):
        load_net(prototxt)
    package = Path(segaware.__file__).parent
    legacy_names = re.compile(r"bottom_is_im2col|remove_bounds|NormConv|ChannelReduce|\bIm2dist")
    packages = {
        p.parent.name for p in package.rglob("*.py") if legacy_names.search(p.read_text("utf-8"))
    }
    assert packages == {"upgrade"}
