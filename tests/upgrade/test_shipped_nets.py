"""Whole nets, with weights in the legacy binary schema, against the reference implementation."""

import numpy as np
import pytest
from google.protobuf.message import DecodeError
from support.cli import run_cli
from support.plain_nets import (
    assert_close,
    compute_outputs,
    format_input,
    list_masked_layers,
    load_net,
)
from upgrade import legacy_caffe, legacy_nets
from upgrade.legacy_nets import CLASS_COUNT, LegacyNet, format_window

import caffe
from caffe.proto import caffe_pb2
from segaware.nets.weights import read_weights

INPUT_SIZE = 33
INPUT = f'input: "data" input_dim: [1, 3, {INPUT_SIZE}, {INPUT_SIZE}]\n'


def forward_both_nets(net, directory, deploy=None, size=INPUT_SIZE, **inputs):
    """Return the upgraded net after a forward pass, the reference's blobs, and the notes."""
    upgraded_net, notes = net.upgrade_and_load(directory, deploy)
    inputs["data"] = np.random.default_rng(1).uniform(-120, 120, (1, 3, size, size))
    upgraded_net.forward(**{name: inputs[name] for name in upgraded_net.inputs})
    return (
        upgraded_net,
        legacy_caffe.forward_net(directory / "old.prototxt", net.weights, inputs),
        notes,
    )


def test_current_schema_cannot_parse_legacy_weights(tmp_path):
    with pytest.raises(DecodeError):
        caffe_pb2.NetParameter.FromString(LegacyNet().save_files(tmp_path)[1].read_bytes())


@pytest.mark.parametrize("shared", [False, True])
def test_upgraded_vgg_matches_reference(tmp_path, shared):
    net = LegacyNet(INPUT)
    net.add_interp(
        "fc8_interp", legacy_nets.add_vgg_layers(net, INPUT_SIZE, shared), "zoom_factor: 8"
    )
    upgraded_net, legacy_blobs, notes = forward_both_nets(net, tmp_path)
    assert (upgraded_net.inputs, upgraded_net.outputs, len(list_masked_layers(upgraded_net))) == (
        ["data"],
        ["fc8_interp"],
        14,
    )
    assert not {"Im2col", "Im2Dist", "Tile", "Scale"} & {
        layer.type for layer in upgraded_net.layers
    }
    for blob in (*list_masked_layers(upgraded_net), "fc8_interp"):
        assert_close(upgraded_net.blobs[blob].data, legacy_blobs[blob])
    fusion_note, rounding_note = notes.splitlines()
    assert fusion_note.startswith("Now SegAwareConv: conv1_1, ")
    assert rounding_note.endswith("unaffected: pool1, pool2, pool3")
    assert compute_outputs(upgraded_net, (1, 3, 41, 25))["fc8_interp"].shape == (
        1,
        CLASS_COUNT,
        41,
        25,
    )
    upgraded_net.params["conv3_1"][-1].data[...] = 7
    assert (upgraded_net.params["conv3_3"][-1].data[0] == 7) == shared


def test_missing_hardness_uses_filler_and_is_reported(tmp_path):
    net = LegacyNet(INPUT)
    legacy_nets.add_vgg_layers(net, INPUT_SIZE)
    net.weights["elsewhere"] = net.weights.pop("weighted_emb_dist2_1")
    upgraded_net, legacy_blobs, notes = forward_both_nets(net, tmp_path)
    assert_close(upgraded_net.blobs["fc8_voc12"].data, legacy_blobs["fc8_voc12"])
    assert "the filler's value is used: conv2_1\n" in notes and notes.endswith(": elsewhere")


def test_upgraded_embs_without_padding_matches_losses(tmp_path):
    net = LegacyNet(INPUT + format_input(1, 1, INPUT_SIZE, INPUT_SIZE, name="label"))
    legacy_nets.add_embs_layers(net, INPUT_SIZE, pad=0)
    labels = np.random.default_rng(2).choice([0, 1, 255], (1, 1, INPUT_SIZE, INPUT_SIZE))
    upgraded_net, legacy_blobs, notes = forward_both_nets(net, tmp_path, label=labels)
    assert upgraded_net.outputs == ["loss1", "loss2", "loss5"]
    for top in upgraded_net.outputs:
        assert_close(upgraded_net.blobs[top].data, legacy_blobs[top])
    assert "void pixels count as a class" in notes and "border" not in notes


def test_upgraded_deeplab_v2_matches_reference(tmp_path):
    net = LegacyNet()
    net.add_data_layer(INPUT_SIZE, extra_fields="scale_factors: [0.5, 1, 1.5]")
    net.add_interp("fc1_interp", legacy_nets.add_deeplab_v2_layers(net), "zoom_factor: 8")
    net.add_layer(
        "save", "MatWrite", "fc1_interp", 'mat_write_param { prefix: "x/" strip: 0 }', top=""
    )
    upgraded_net, legacy_blobs, _ = forward_both_nets(net, tmp_path, "fc1_interp")
    assert (upgraded_net.inputs, upgraded_net.outputs) == (["data"], ["fc1_interp"])
    assert_close(upgraded_net.blobs["fc1_interp"].data, legacy_blobs["fc1_interp"])


def test_upgraded_res_matches_reference_except_filter_border(tmp_path):
    net = LegacyNet(format_input(1, 3, 65, 65))
    top, emb = legacy_nets.add_res_layers(net, 65)
    weighted = net.add_scale(
        "halfsize_dist_sc", net.add_distances("halfsize_dist", emb, format_window(9)), 2
    )
    mask = net.add_mask("halfsize", weighted, CLASS_COUNT, absolute=False)
    top = net.add_filter(
        "twice", net.add_filter("once", top, mask, format_window(9)), mask, format_window(9)
    )
    upgraded_net, legacy_blobs, notes = forward_both_nets(net, tmp_path, size=65)
    assert upgraded_net.outputs == ["twice"] and "once" not in upgraded_net.blobs
    assert_close(upgraded_net.blobs["crf"].data, legacy_blobs["crf"])
    # Each iteration may differ by the 1e-4 that the legacy filter added to its denominator.
    assert_close(
        upgraded_net.blobs[top].data[..., 8:-8, 8:-8], legacy_blobs[top][..., 8:-8, 8:-8], 2e-4
    )
    assert "or as label 0): twice\n" in notes


def add_vgg(net):
    net.add_data_layer(INPUT_SIZE, "TwoImageData")
    net.add_class_loss(legacy_nets.add_vgg_layers(net, INPUT_SIZE), 8)
    return ["conv1_1", "fc6", "emb"]


def add_embs(net):
    net.add_data_layer(INPUT_SIZE, "TwoImageData")
    legacy_nets.add_embs_layers(net, INPUT_SIZE)
    return ["emb1_1", "weighted_avg"]


def add_res(net):
    net.add_data_layer(INPUT_SIZE, extra_fields="scale_factors: [0.5, 1, 1.5]")
    net.text = net.text.replace("batch_size: 2", "batch_size: 1")
    net.add_class_loss(legacy_nets.add_res_layers(net, INPUT_SIZE)[0], 2)
    net.add_layer("silence", "Silence", "data_dim", "include { phase: TRAIN }", top="")
    return ["crf_2_spatial", "crf_1_compatibility", "scaled_xy", "emb"]


@pytest.mark.parametrize("add_net", [add_vgg, add_embs, add_res])
def test_upgraded_train_net_updates_weights(tmp_path, shapes_database, add_net):
    net = LegacyNet()
    trainable_names = add_net(net)
    stdout = run_cli("upgrade", *net.save_files(tmp_path), "--out", tmp_path / "new")
    assert "`segaware data build list lists/train.txt lists/train.lmdb --root /voc`" in stdout
    prototxt, weights = tmp_path / "new/old.prototxt", tmp_path / "new/old.caffemodel"
    prototxt.write_text(prototxt.read_text().replace("lists/train.lmdb", str(shapes_database)))
    assert all(top.startswith("loss") for top in load_net(prototxt, weights, caffe.TRAIN).outputs)
    path = tmp_path / "solver.prototxt"
    path.write_text(
        f'train_net: "{prototxt}" base_lr: 0.01 lr_policy: "fixed" weights: "{weights}"'
    )
    solver = caffe.get_solver(str(path))
    solver.step(2)
    before = read_weights(str(weights)).layers
    for name in trainable_names:
        assert np.abs(solver.net.params[name][0].data - before[name][0]).max() > 0, name


def test_segaware_train_accepts_upgraded_net(tmp_path, shapes_database):
    net = LegacyNet()
    add_vgg(net)
    run_cli("upgrade", *net.save_files(tmp_path), "--out", tmp_path / "new")
    solver, run_directory = tmp_path / "new/solver.prototxt", tmp_path / "run"
    solver.write_text(
        'net: "old.prototxt" weights: "old.caffemodel" base_lr: 0.01 lr_policy: "fixed" max_iter: 2'
    )
    stdout = run_cli("train", solver, "--data", shapes_database, "--out", run_directory)
    assert "filler" not in stdout
    assert "IoU" in run_cli("eval", run_directory, "--data", shapes_database)
