"""Upgraded nets train and predict at any input size."""

from pathlib import Path

import numpy as np
import pytest
from support.cli import run_cli
from support.plain_nets import assert_close, format_input, format_layer, load_net
from upgrade import legacy_caffe, legacy_nets
from upgrade.legacy_nets import CLASS_COUNT, LegacyNet

import caffe
from segaware.convert.shape_inference import instantiate_net
from segaware.nets.model import Model
from segaware.upgrade import upgrade

ZOO = Path(__file__).parents[3] / "shared" / "zoo" / "segaware-2017"
DECLARED_SIZE = 33


def build_train_net(name):
    net = LegacyNet()
    net.add_data_layer(DECLARED_SIZE)
    if name == "vgg":
        net.add_class_loss(legacy_nets.add_vgg_layers(net, DECLARED_SIZE), 8)
    elif name == "embs":
        legacy_nets.add_embs_layers(net, DECLARED_SIZE)
    else:
        net.text = net.text.replace("batch_size: 2", "batch_size: 1")
        net.add_class_loss(legacy_nets.add_res_layers(net, DECLARED_SIZE)[0], 2)
        for scores, shrink_factor in (("fc_fusion", 8), ("fc1_075_interp", 8), ("fc1_05", 16)):
            net.add_class_loss(scores, shrink_factor)
    return net


def replace_data_layer(net, height, width, batch_size=2):
    shapes = [{"dim": [batch_size, channel_count, height, width]} for channel_count in (3, 1)]
    layer = type(net.layer[0])(name="data", type="Input", top=["data", "label"])
    layer.MergeFrom(type(layer)(input_param={"shape": shapes}))
    net.layer[0].CopyFrom(layer)


@pytest.mark.parametrize("name", ["vgg", "embs", "res"])
def test_upgraded_train_net_runs_at_every_size(tmp_path, name):
    net = upgrade(build_train_net(name).save_files(tmp_path)[0]).net
    for height in range(17, 49):
        replace_data_layer(net, height, 65 - height)
        instance = instantiate_net(net, caffe.TRAIN)
        assert all(np.isfinite(loss) for loss in instance.forward().values())
        instance.backward()


@pytest.mark.parametrize("name", ["vgg", "embs", "res"])
@pytest.mark.parametrize("crop_size", [20, 27])
def test_segaware_train_accepts_any_crop_size(tmp_path, shapes_database, name, crop_size):
    result = upgrade(*build_train_net(name).save_files(tmp_path))
    result.net.layer[0].transform_param.crop_size = crop_size
    result.write(tmp_path / "new")
    solver, run_directory = tmp_path / "new/solver.prototxt", tmp_path / "run"
    solver.write_text(
        'net: "old.prototxt" weights: "old.caffemodel" base_lr: 1e-4 lr_policy: "fixed" max_iter: 1'
    )
    run_cli("train", solver, "--data", shapes_database, "--out", run_directory)
    model, image = Model.load(run_directory), np.zeros((30, 44, 3), np.uint8)
    if name == "embs":
        assert model.embedding(image).shape[1:] == (30, 44)
    else:
        assert model.scores(image).shape == (CLASS_COUNT, 30, 44)
    assert ("crf_2_bilateral" in (run_directory / "deploy.prototxt").read_text()) == (name == "res")


def test_meanfield_matches_reference_at_other_sizes(tmp_path):
    """The legacy net has to be rewritten for each size, but the upgraded one is only reshaped."""
    nets = {size: LegacyNet(format_input(1, 3, size, size)) for size in (33, 65)}
    for size, net in nets.items():
        legacy_nets.add_res_layers(net, size)
    upgraded_net, _ = nets[33].upgrade_and_load(tmp_path)
    prototxt, _ = nets[65].save_files(tmp_path)
    images = np.random.default_rng(1).uniform(-120, 120, (2, 3, 65, 65))
    upgraded_net.blobs["data"].reshape(*images.shape)
    for image, actual in zip(images, upgraded_net.forward(data=images)["crf"], strict=True):
        expected = legacy_caffe.forward_net(prototxt, nets[65].weights, {"data": image[None]})
        assert_close(actual, expected["crf"][0])


def test_positions_follow_reference_shape(tmp_path):
    xy = 'dummy_data_param { shape { dim: [1, 2, 5, 5] } data_filler { type: "xy" } }'
    text = format_layer("xy", "DummyData", "", xy) + format_input(1, 1, 5, 5)
    path = tmp_path / "old.prototxt"
    path.write_text(text + format_layer("features", "Concat", "xy data"))
    net = load_net(*upgrade(path).write(tmp_path / "new"))
    for shape in ((1, 1, 5, 5), (3, 1, 2, 700), (2, 1, 411, 7)):
        net.blobs["data"].reshape(*shape)
        for features in net.forward()["features"]:
            assert_close(features[:2], np.indices(shape[2:])[::-1], 1e-6)


def test_unconstrained_layers_keep_legacy_sizes(tmp_path):
    net = LegacyNet(format_input(1, 3, 12, 12))
    net.add_interp("zoomed", net.add_pool("pooled", "data"), "zoom_factor: 2")
    result = upgrade(net.save_files(tmp_path)[0])
    assert not result.notes
    assert load_net(*result.write(tmp_path / "new")).blobs["zoomed"].data.shape == (1, 3, 13, 13)


@pytest.mark.skipif(not ZOO.is_dir(), reason="the published nets are not here")
@pytest.mark.parametrize("name", ["vgg", "embs", "res"])
def test_published_train_net_accepts_even_size(name):
    (path,) = (ZOO / name).glob("train*.prototxt")
    net = upgrade(path).net
    replace_data_layer(net, 22, 36)
    for layer in net.layer:
        if layer.HasField("convolution_param"):
            layer.convolution_param.ClearField("weight_filler")
    assert instantiate_net(net, caffe.TRAIN).blobs["data"].data.shape == (2, 3, 22, 36)
