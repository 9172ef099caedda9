"""At hardness 0, a converted net computes the same function as the original."""

import numpy as np
import pytest
from support.cli import run_cli
from support.plain_nets import (
    assert_close,
    assert_same_outputs,
    compute_outputs,
    format_conv,
    format_fcn,
    format_input,
    format_layer,
    format_pool,
    format_resnet,
    list_masked_layers,
    load_net,
    save_net,
)

import caffe
from caffe.proto import caffe_pb2
from segaware.convert import Settings, convert

TWO_CONV_NET = (
    format_input(1, 3, 12, 13)
    + format_conv("a", "data")
    + format_pool("p", "a")
    + format_conv("b", "p")
)


def convert_and_load(directory, text, *options):
    files = save_net(directory, text)
    stdout = run_cli("convert", *files, "--out", directory / "out", "--embedding-dim", 4, *options)
    output_paths = sorted((directory / "out").iterdir(), reverse=True)
    assert [path.name for path in output_paths] == ["net.prototxt", "net.caffemodel"]
    return load_net(*output_paths), load_net(*files), stdout


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (format_fcn(), "conv1 conv2 conv3 fc6 smooth score"),
        (format_resnet(), "conv1 res2a res2b res3a res3b res4a res4b"),
    ],
    ids=["fcn", "resnet"],
)
def test_zero_hardness_preserves_outputs_at_every_size(tmp_path, text, names):
    converted_net, original_net, _ = convert_and_load(tmp_path, format_input(1, 3, 32, 32) + text)
    assert list_masked_layers(converted_net) == names.split()
    for shape in [None, (2, 3, 17, 40), (1, 3, 9, 10), (1, 3, 35, 22), (1, 3, 28, 31)]:
        assert_same_outputs(converted_net, original_net, shape)


@pytest.mark.parametrize("text", [format_fcn(30), format_resnet()], ids=["fcn", "resnet"])
def test_zero_hardness_preserves_gradients(tmp_path, text):
    converted_net, original_net, _ = convert_and_load(
        tmp_path, "force_backward: true " + format_input(1, 3, 40, 37) + text
    )
    for shape in (None, (1, 3, 21, 26)):
        for net in (converted_net, original_net):
            net.backward(**{top: np.ones_like(y) for top, y in compute_outputs(net, shape).items()})
        assert_close(converted_net.params["conv1"][0].diff, original_net.params["conv1"][0].diff)


@pytest.mark.parametrize("text", [format_fcn(30), format_resnet()], ids=["fcn", "resnet"])
def test_hardness_affects_output(tmp_path, text):
    converted_net, _, _ = convert_and_load(tmp_path, format_input(1, 3, 40, 37) + text)
    before = compute_outputs(converted_net)
    for name in list_masked_layers(converted_net):
        converted_net.params[name][-1].data[...] = 50
        after = compute_outputs(converted_net)
        assert max(np.abs(after[top] - before[top]).max() for top in after) > 1e-4, name
        converted_net.params[name][-1].data[...] = 0


@pytest.mark.parametrize(
    ("options", "names"),
    [
        (["--layers", "res3a"], "res3a"),
        (["--layers", "conv1, res4*"], "conv1 res4a res4b"),
        (["--layers", "res2b", "--layers", "res3b"], "res2b res3b"),
        (["--layers", "all"], "conv1 res2a res2b res3a res3b res4a res4b"),
    ],
)
def test_layers_option_selects_convolutions(tmp_path, options, names):
    converted_net, original_net, stdout = convert_and_load(
        tmp_path, format_input(1, 3, 20, 20) + format_resnet(), *options
    )
    assert list_masked_layers(converted_net) == names.split()
    assert f"Converted: {', '.join(names.split())}\n" in stdout
    assert_same_outputs(converted_net, original_net)


def test_convert_function_matches_command(tmp_path):
    convert_and_load(tmp_path, TWO_CONV_NET, "--hardness", 0.5)
    files = tmp_path / "net.prototxt", tmp_path / "net.caffemodel"
    result = convert(*files, Settings(embedding_dim=4, hardness=0.5))
    for path in result.write(tmp_path / "python"):
        assert path.read_bytes() == (tmp_path / "out" / path.name).read_bytes()
    assert result.weights["b"][-1].tolist() == [0.5]


def test_converted_net_loads_original_weights(tmp_path):
    files = save_net(tmp_path, TWO_CONV_NET)
    run_cli("convert", files[0], "--out", tmp_path / "out")
    (output_paths,) = (tmp_path / "out").iterdir()
    assert_same_outputs(load_net(output_paths, files[1]), load_net(*files))


def test_per_filter_creates_one_hardness_per_filter(tmp_path):
    converted_net, original_net, _ = convert_and_load(tmp_path, TWO_CONV_NET, "--per-filter")
    assert [converted_net.params[name][-1].data.shape for name in "ab"] == [(4,), (4,)]
    assert_same_outputs(converted_net, original_net)


SHARED_PARAMS = 'param { name: "w" } param { name: "b" }'
EDGE_CASE_NETS = {
    "colliding names": format_input(1, 3, 12, 13)
    + format_conv("emb1_1", "data")
    + format_conv("embedding", "emb1_1", "kernel_size: 2 stride: 3"),
    "shared weights": format_input(1, 4, 12, 13)
    + format_conv("a", "data", extra_fields=SHARED_PARAMS)
    + format_pool("p", "a")
    + format_conv("b", "p", extra_fields=SHARED_PARAMS),
    "two bottoms": TWO_CONV_NET + format_conv("c", "p b", top="c d"),
    "grayscale, modified in place": format_input(2, 1, 12, 13)
    + format_layer("less", "Power", "data", "power_param { shift: -3 }", top="data")
    + format_conv("a", "data", "kernel_h: 1 kernel_w: 5 pad_w: 7 pad_h: 0 stride_h: 2 stride_w: 1")
    + format_conv("b", "a", extra_fields="propagate_down: false"),
    "a second input": TWO_CONV_NET
    + format_input(1, 1, 6, 7, name="depth")
    + format_conv("c", "depth"),
    "a flat input": format_input(2, 300)
    + format_layer("image", "Reshape", "data", "reshape_param { shape { dim: [0, 3, 10, 10] } }")
    + format_conv("a", "image"),
    "an unknown geometry": TWO_CONV_NET
    + format_layer("r", "Reshape", "b", "reshape_param { shape { dim: [0, 2, -1, 7] } }")
    + format_conv("c", "r"),
}


@pytest.mark.parametrize("case", EDGE_CASE_NETS)
def test_edge_case_net_keeps_outputs(tmp_path, case):
    converted_net, original_net, _ = convert_and_load(tmp_path, EDGE_CASE_NETS[case])
    plain_names = [
        name for name, layer in original_net.layer_dict.items() if layer.type == "Convolution"
    ]
    assert set(plain_names) <= set(list_masked_layers(converted_net))
    assert_same_outputs(converted_net, original_net)


def test_shared_weights_share_hardness(tmp_path):
    converted_net, _, _ = convert_and_load(tmp_path, EDGE_CASE_NETS["shared weights"])
    converted_net.params["a"][-1].data[...] = 3
    assert converted_net.params["b"][-1].data.tolist() == [3]


def test_unsupported_convolution_is_not_converted(tmp_path):
    text = (
        TWO_CONV_NET
        + format_layer("both", "Concat", "p b", "concat_param { axis: 0 }")
        + format_conv("c", "both")
    )
    text += format_layer("cube", "Reshape", "b", "reshape_param { shape { dim: [0, 1, 4, 6, 7] } }")
    converted_net, original_net, stdout = convert_and_load(
        tmp_path, text + format_conv("d", "cube")
    )
    assert list_masked_layers(converted_net) == ["a", "b"]
    assert "c has another batch size than data" in stdout
    assert "d is not a 2-D convolution" in stdout
    assert_same_outputs(converted_net, original_net)


def test_second_conversion_preserves_branch_and_weights(tmp_path):
    first, _, _ = convert_and_load(tmp_path, TWO_CONV_NET, "--layers", "a", "--hardness", 2)
    first_paths = tmp_path / "out/net.prototxt", tmp_path / "out/net.caffemodel"
    second = load_net(*convert(*first_paths).write(tmp_path / "again"))
    assert list_masked_layers(second) == ["a", "b"]
    assert list(second.params) == list(first.params)
    assert_same_outputs(second, first)


def test_convert_preserves_phase_outputs(tmp_path):
    text = format_input(1, 3, 12, 13) + format_pool("p", "data")
    for name, phase in (("a", "TRAIN"), ("b", "TEST")):
        text += format_conv(name, "p", extra_fields=f"include {{ phase: {phase} }}")
    prototxt, _ = save_net(tmp_path, text)
    for layers in ([], ["a"]):
        (path,) = convert(prototxt, settings=Settings(layers)).write(tmp_path / "out", True)
        assert load_net(path, phase=caffe.TRAIN).outputs == ["a"]
        assert load_net(path, phase=caffe.TEST).outputs == ["b"]


def test_convert_accepts_net_without_test_data(tmp_path):
    path = tmp_path / "train.prototxt"
    path.write_text(TWO_CONV_NET.replace("input_param", "include { phase: TRAIN } input_param"))
    converted_net = load_net(*convert(path).write(tmp_path / "out"), phase=caffe.TRAIN)
    assert list_masked_layers(converted_net) == ["a", "b"]


V1_NET = """
input: "data" input_dim: 1 input_dim: 3 input_dim: 8 input_dim: 8
layers { name: "conv" type: CONVOLUTION bottom: "data" top: "conv" blobs_lr: 3 blobs_lr: 6
         weight_decay: 1 weight_decay: 0 convolution_param { num_output: 4 kernel_size: 3 } }
layers { name: "relu" type: RELU bottom: "conv" top: "conv" }
layers { name: "norm" type: LRN bottom: "conv" top: "norm" lrn_param { local_size: 3 } }
layers { name: "fc" type: INNER_PRODUCT bottom: "norm" top: "fc"
         inner_product_param { num_output: 5 } }
"""


def test_convert_reads_v1_net_and_weights(tmp_path):
    prototxt, caffemodel = save_net(tmp_path, V1_NET)
    legacy_weights = caffe_pb2.NetParameter()
    for name, blobs in load_net(prototxt, caffemodel).params.items():
        entry = legacy_weights.layers.add(name=name)
        for blob in blobs:
            sizes = (1,) * (4 - blob.data.ndim) + blob.data.shape
            shape = dict(zip(("num", "channels", "height", "width"), sizes, strict=True))
            entry.blobs.add(data=blob.data.ravel().tolist(), **shape)
    caffemodel.write_bytes(legacy_weights.SerializeToString())
    result = convert(prototxt, caffemodel)
    assert_same_outputs(load_net(*result.write(tmp_path / "out")), load_net(prototxt, caffemodel))
    (layer,) = (layer for layer in result.net.layer if layer.name == "conv")
    assert [spec.lr_mult for spec in layer.param] == pytest.approx([3, 6, 30])
    assert [spec.decay_mult for spec in layer.param] == [1, 0, 0]


def test_v1_data_layer_keeps_transform(tmp_path):
    source = 'layers { name: "d" type: DATA top: "data" top: "label" data_param { source: "x" '
    loss = 'layers { name: "loss" type: SOFTMAX_LOSS bottom: "fc" bottom: "label" }'
    path = tmp_path / "train.prototxt"
    path.write_text(source + "scale: 0.5 crop_size: 8 } }" + V1_NET.split("\n", 2)[2] + loss)
    first, *_, last = convert(path).net.layer
    assert (first.type, last.type) == ("Data", "SoftmaxWithLoss")
    assert (first.transform_param.scale, first.transform_param.crop_size) == (0.5, 8)
    assert not first.data_param.HasField("scale")


def test_convert_transfers_weights_without_running_python_layers(tmp_path):
    _, caffemodel = save_net(tmp_path, TWO_CONV_NET)
    module = 'python_param { module: "absent" layer: "Layer" }'
    text = format_layer("d", "Python", "", module, top="data label")
    text += format_conv("a", "data", "kernel_size: 3 engine: CUDNN") + format_layer(
        "p", "Python", "a", module
    )
    path = tmp_path / "train.prototxt"
    path.write_text(
        text + format_conv("b", "p") + format_layer("loss", "SoftmaxWithLoss", "b label")
    )
    result = convert(path, caffemodel)
    assert "`labels`" in "".join(result.notes)
    assert "EmbeddingLoss" in str(convert(path, settings=Settings(labels="label")).net)
    (deploy,) = convert(tmp_path / "net.prototxt").write(tmp_path / "deploy")
    converted_net = load_net(deploy, result.write(tmp_path / "out")[1])
    assert_close(
        compute_outputs(converted_net)["b"],
        compute_outputs(load_net(tmp_path / "net.prototxt", caffemodel))["b"],
    )
