"""The NetSpec helper, `Embedding`."""

import re
from pathlib import Path

import numpy as np
import pytest
from support.plain_nets import assert_close, compute_outputs, load_net

import caffe
from caffe import layers as L
from segaware import UserError
from segaware.convert import Embedding, Settings, convert


def build_spec(masked):
    spec = caffe.NetSpec()
    spec.data = L.Input(shape={"dim": [1, 3, 21, 26]})
    conv = Embedding(spec, spec.data, dim=4).conv if masked else L.Convolution
    arguments = {"num_output": 4, "weight_filler": {"type": "msra"}, "kernel_size": 3}
    spec.a = conv(spec.data, pad=5, stride=2, param={"lr_mult": 2}, **arguments)
    unnamed = L.Pooling(L.ReLU(spec.a, in_place=True), kernel_size=2, stride=2)
    spec.b = conv(unnamed, pad=1, bias_term=False, **arguments)
    spec.c = conv(spec.b, convolution_param={"dilation": 2, **arguments})
    return spec


def test_embedding_builds_same_net_as_convert(tmp_path):
    plain, masked = tmp_path / "plain.prototxt", tmp_path / "aware.prototxt"
    plain.write_text(str(build_spec(False).to_proto()))
    masked.write_text(str(build_spec(True).to_proto()))
    load_net(plain).save(str(tmp_path / "plain.caffemodel"))
    result = convert(plain, tmp_path / "plain.caffemodel", Settings(hardness=2, embedding_dim=4))
    files = result.write(tmp_path / "out")
    for shape in (None, (2, 3, 30, 17)):
        actual, expected = (
            compute_outputs(load_net(net, files[1]), shape)["c"] for net in (masked, files[0])
        )
        assert_close(actual, expected)
    lr_mults = [
        {x.name: [spec.lr_mult for spec in x.param] for x in net.layer if x.param}
        for net in (build_spec(True).to_proto(), result.net)
    ]
    assert lr_mults[0] == lr_mults[1]


def test_documented_example_trains(tmp_path, shapes_database, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs/convert.md").read_text()
    (example,) = (
        code for code in re.findall(r"```python\n(.*?)```", manual, re.S) if "NetSpec" in code
    )
    monkeypatch.chdir(tmp_path)
    exec(example.replace("train.lmdb", str(shapes_database)).replace("321", "33"), {})
    net = load_net("train.prototxt", phase=caffe.TRAIN)
    net.forward()
    net.backward()
    for name in ("conv1", "conv2", "sharp", "emb1_1"):
        assert np.abs(net.params[name][-1].diff).max() > 0, name


def test_add_losses_sums_over_pixels_with_normalization():
    spec = caffe.NetSpec()
    spec.data, spec.label = L.Input(ntop=2)
    Embedding(spec, spec.data).add_losses(spec.label, normalization="NONE")
    losses = [layer for layer in spec.to_proto().layer if layer.type == "EmbeddingLoss"]
    assert all(loss.loss_param.normalization == loss.loss_param.NONE for loss in losses)
    assert sum(loss.loss_weight[0] for loss in losses) == pytest.approx(1 / 9)


def test_embedding_rejects_name_collision():
    spec = build_spec(True)
    with pytest.raises(UserError, match="already has emb_input"):
        Embedding(spec, spec.data)
