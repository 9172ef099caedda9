"""A net that has an embedding keeps it: it is not masked, and no second one is added."""

import numpy as np
import pytest
from support.cli import run_cli, run_cli_expecting_error
from support.plain_nets import (
    assert_close,
    assert_same_outputs,
    compute_outputs,
    format_conv,
    format_input,
    format_layer,
    format_pool,
    list_masked_layers,
    load_net,
    save_net,
)
from upgrade import legacy_nets
from upgrade.legacy_nets import LegacyNet

import caffe
from segaware.convert import Settings, convert
from segaware.upgrade import upgrade

INPUT = format_input(1, 3, 13, 17)
TRUNK = format_conv("a", "data") + format_pool("p", "a") + format_conv("b", "p")
FEATURES = format_conv("f1", "data") + format_conv("f2", "f1")
WINDOW = "convolution_param { kernel_size: 3 pad: 1 }"


def format_filter(bottom, embedding):
    return format_layer("filtered", "SegAwareBilateral", f"{bottom} {embedding}", WINDOW)


NETS = {
    "read by a filter": INPUT + FEATURES + TRUNK + format_filter("a", "f2"),
    "after the trunk": INPUT + TRUNK + FEATURES + format_filter("a", "f2"),
    "resampled for a filter": INPUT
    + FEATURES
    + TRUNK
    + format_layer("small", "Interp", "f2 b")
    + format_filter("b", "small"),
    "at half resolution": INPUT
    + format_conv("f1", "data", "kernel_size: 2 stride: 2 pad: 1")
    + format_conv("f2", "f1")
    + TRUNK
    + format_filter("b", "f2"),
    "read by pair losses": INPUT
    + FEATURES
    + TRUNK
    + format_layer("final", "Im2Dist", "f2", WINDOW)
    + format_layer("side", "Im2Dist", "f1", WINDOW),
    "an output named emb": INPUT
    + format_conv("f1", "data")
    + format_conv("f2", "f1", top="emb")
    + TRUNK,
    "an output named embedding": INPUT
    + format_conv("f1", "data")
    + format_conv("f2", "f1", top="embedding")
    + TRUNK,
}


@pytest.mark.parametrize("case", NETS)
def test_convert_uses_existing_embedding(tmp_path, case):
    files = save_net(tmp_path, NETS[case])
    converted_net, original_net = (
        load_net(*convert(*files).write(tmp_path / "out")),
        load_net(*files),
    )
    assert list_masked_layers(converted_net) == ["a", "b"]
    assert set(converted_net.params) == set(original_net.params)
    compute_outputs(converted_net)
    for name, expected in compute_outputs(original_net).items():
        assert_close(converted_net.blobs[name].data, expected)
    # A nonzero hardness changes the output, unless the net's own embedding is constant.
    converted_net.params["a"][-1].data[...] = 0.1
    compute_outputs(converted_net)
    assert not np.allclose(converted_net.blobs["a"].data, original_net.blobs["a"].data, atol=0.1)
    converted_net.params["f2"][0].data[...] = 0
    compute_outputs(converted_net)
    assert_close(converted_net.blobs["a"].data, original_net.blobs["a"].data)


def test_second_conversion_uses_prefixed_branch(tmp_path):
    files = save_net(tmp_path, INPUT + format_conv("emb1_1", "data") + TRUNK)
    first = convert(*files, Settings(["b"], hardness=1, embedding_dim=4)).write(tmp_path / "first")
    second_net = load_net(*convert(*first).write(tmp_path / "second"))
    assert list_masked_layers(second_net) == ["emb1_1", "a", "b"]
    assert list(second_net.params) == list(load_net(*first).params)
    assert_same_outputs(second_net, load_net(*first))


def test_convert_masks_trunk_of_generated_net(tmp_path, shapes_database):
    run_cli("net", "small-segaware", "--data", shapes_database, "--out", tmp_path, "--crop", 33)
    for name in ("train", "deploy"):
        (path,) = convert(tmp_path / f"{name}.prototxt").write(tmp_path / "out")
        net = load_net(path, phase=caffe.TRAIN)
        assert list_masked_layers(net) == ["small1", "small2", "small3", "small4"]
        assert "emb_input" not in net.params


def test_convert_uses_embedding_of_upgraded_meanfield(tmp_path):
    net = LegacyNet(format_input(1, 3, 33, 33))
    legacy_nets.add_res_layers(net, 33)
    files = upgrade(*net.save_files(tmp_path)).write(tmp_path / "upgraded")
    result = convert(*files)
    assert "The masks use the net's own embedding, emb" in result.notes
    converted_net = load_net(*result.write(tmp_path / "out"))
    masked_names = list_masked_layers(converted_net)
    assert "conv1_05" in masked_names and not any(name.startswith("emb") for name in masked_names)
    assert_same_outputs(converted_net, load_net(*files))


def test_positions_are_not_an_embedding(tmp_path):
    xy = 'dummy_data_param { shape { dim: [1, 2, 7, 9] } data_filler { type: "xy" } }'
    text = INPUT + TRUNK + format_layer("xy", "DummyData", "", xy)
    path = tmp_path / "old.prototxt"
    path.write_text(text + format_filter("b", "xy"))
    result = convert(*upgrade(path).write(tmp_path / "upgraded"))
    assert any(layer.name == "emb_input" for layer in result.net.layer)


@pytest.mark.parametrize(
    "text",
    [
        INPUT + TRUNK + format_filter("a", "data"),
        INPUT + format_conv("embedding", "data") + format_conv("a", "embedding"),
    ],
    ids=["masks from colors", "trunk blob named embedding"],
)
def test_convert_adds_branch_without_learned_embedding(tmp_path, text):
    result = convert(save_net(tmp_path, text)[0])
    assert any(layer.name.endswith("emb_input") for layer in result.net.layer)


def test_convert_rejects_masking_the_embedding(tmp_path):
    prototxt, _ = save_net(tmp_path, NETS["read by a filter"])
    message = run_cli_expecting_error(
        "convert", prototxt, "--out", tmp_path / "out", "--layers", "f1"
    )
    assert "--layers: f1 computes the net's own embedding, f2" in message


def test_convert_reports_ignored_branch_options(tmp_path):
    prototxt, _ = save_net(tmp_path, NETS["read by a filter"])
    stdout = run_cli("convert", prototxt, "--out", tmp_path / "out", "--embedding-dim", 4)
    assert "Ignored, because no embedding is added: --embedding-dim\n" in stdout


def test_convolution_in_phase_without_embedding_is_not_converted(tmp_path):
    text = INPUT
    for name, phase in (("a", "TRAIN"), ("b", "TRAIN"), ("c", "TEST")):
        text += format_conv(name, "data", extra_fields=f"include {{ phase: {phase} }}")
    first = convert(save_net(tmp_path, text)[0], settings=Settings(["a"])).write(tmp_path / "first")
    result = convert(*first)
    assert "Not converted: c runs in a phase that does not compute embedding" in result.notes
    (path,) = result.write(tmp_path / "second")
    assert list_masked_layers(load_net(path, phase=caffe.TRAIN)) == ["a", "b"]
    assert load_net(path).outputs == ["c"]
