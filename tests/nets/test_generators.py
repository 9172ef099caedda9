"""The layers and solvers of the models in the registry, and the files that `net` writes."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from nets.helpers import (
    create_definition,
    create_deploy_net,
    create_solver,
    get_trainable_layers,
)
from support.cli import run_cli, run_cli_expecting_error

import caffe
from segaware.nets.device import use_device
from segaware.nets.examples import generate_example_files
from segaware.nets.generate import generate_definition
from segaware.nets.model import Model
from segaware.nets.options import Options
from segaware.nets.registry import MODELS

PROTOTXT = Path(__file__).parents[2] / "prototxt"


def test_prototxt_directory_matches_generator():
    files = PROTOTXT.rglob("*.prototxt")
    stored_files = {path.relative_to(PROTOTXT): path.read_text() for path in files}
    assert stored_files == generate_example_files(), (
        "run: python -m segaware.nets.examples prototxt"
    )


@pytest.mark.parametrize("name", MODELS)
def test_model_trains_from_random_weights_and_deploys(name, shapes_database, tmp_path):
    """Seven of the 2017 fork's eleven nets did not parse."""
    definition = create_definition(name, shapes_database, crop_size=17, batch_size=1)
    solver = create_solver(definition, tmp_path)
    assert all(0 < solver.step() < 10 for _ in range(3))
    net = create_deploy_net(definition)
    net.share_with(solver.net)
    net.blobs["data"].reshape(1, 3, 14, 20)
    outputs = {key: value.shape for key, value in net.forward().items()}
    assert outputs == (
        {"embedding": (1, 64, 14, 20)} if name == "embedding" else {"scores": (1, 4, 14, 20)}
    )


def test_deeplab_has_published_parameter_count():
    use_device(cpu=True)
    net = caffe.Net(str(PROTOTXT / "deeplab" / "deploy.prototxt"), caffe.TEST)
    assert sum(blob.count for blobs in net.params.values() for blob in blobs) == 20_505_429


@pytest.mark.parametrize("name", MODELS)
def test_deploy_net_keeps_trainable_layers_unchanged(name):
    """The fork's test net silently lost 13 of its 14 hardnesses."""
    definition = create_definition(name)
    assert get_trainable_layers(definition.build_deploy_net()) == get_trainable_layers(
        definition.net
    )


@pytest.mark.parametrize("name", ["segaware", "segaware-fc6"])
def test_masked_deeplab_has_layers_of_deeplab_and_embedding(name):
    """The fork's embedding net could not initialize its embedding branch."""
    branch, deeplab = (
        get_trainable_layers(create_definition("embedding").net),
        get_trainable_layers(create_definition("deeplab").net),
    )
    layers = get_trainable_layers(create_definition(name).net)
    assert (layers.pop("pool5a", None) is not None) == (name == "segaware")
    assert not branch.keys() & deeplab.keys()
    assert {key: layer.convolution_param for key, layer in layers.items()} == {
        key: layer.convolution_param for key, layer in (branch | deeplab).items()
    }


@pytest.mark.parametrize("name", MODELS)
def test_losses_ignore_void_label_of_database(name):
    """The fork's embeddings learned void as a class."""
    definition = create_definition(name, void_label=65535)
    ignored = [layer.im2parity_param.ignore_label for layer in definition.find_layers("Im2Parity")]
    ignored += [
        layer.loss_param.ignore_label for layer in definition.find_layers("SoftmaxWithLoss")
    ]
    assert set(ignored) == {65535}


@pytest.mark.parametrize(
    ("name", "masked_count", "subsampled_count"), [("segaware", 14, 3), ("segaware-fc6", 1, 1)]
)
def test_masked_layers_have_undecayed_zero_hardness(name, masked_count, subsampled_count):
    definition = create_definition(name)
    masked = definition.find_layers("SegAwareConv")
    assert len(masked) == masked_count
    assert masked[-1].name == "fc6"
    for layer in masked:
        assert not layer.seg_aware_param.HasField("hardness_filler")
        assert (layer.param[2].lr_mult, layer.param[2].decay_mult) == (20, 0)
    assert (
        sum(layer.interp_param.shrink_factor > 1 for layer in definition.net.layer)
        == subsampled_count
    )


def test_embedding_follows_supervision_and_dim():
    def list_supervised_blobs(**options):
        return {
            layer.bottom[0]
            for layer in create_definition("embedding", **options).find_layers("Im2Dist")
        }

    assert list_supervised_blobs() == {
        "emb1_1",
        "emb1_2",
        "emb2_1",
        "emb2_2",
        "emb3_1",
        "embedding",
    }
    assert list_supervised_blobs(supervision="final") == {"embedding"}
    layers = get_trainable_layers(create_definition("embedding", embedding_dim=7).net)
    assert {layers[f"emb_fuse{scale}"].convolution_param.num_output for scale in (1, 2, 3)} == {7}


@pytest.mark.parametrize(
    ("options", "micro_batch_size", "iter_size"),
    [
        ({"batch_size": 30}, 5, 6),
        ({"batch_size": 30, "iter_size": 15}, 2, 15),
        ({"batch_size": 7}, 1, 7),
    ],
)
def test_large_batch_is_split_into_micro_batches(options, micro_batch_size, iter_size):
    definition = create_definition("deeplab", **options)
    assert definition.data_layer.seg_data_param.batch_size == micro_batch_size
    assert definition.solver.iter_size == iter_size


def test_crop_size_is_aligned_to_stride():
    sizes = [
        create_definition("small", crop_size=n).data_layer.transform_param.crop_size
        for n in (64, 65, 66)
    ]
    assert sizes == [65, 65, 73]


def test_net_command_keeps_edited_file_without_overwrite(shapes_database, tmp_path):
    command = "net", "small", "--data", shapes_database, "--out", tmp_path
    net = tmp_path / "train.prototxt"
    run_cli(*command)
    run_cli(*command)
    written = net.read_text()
    net.write_text("# edited")
    assert f"{net}: exists" in run_cli_expecting_error(*command)
    assert net.read_text() == "# edited"
    run_cli(*command, "--overwrite")
    assert net.read_text() == written


def test_caffe_trains_written_net_from_any_directory(shapes_database, tmp_path):
    directory = tmp_path / 'a "quoted" né\\t'
    run_cli(
        "net", "small-segaware", "--data", shapes_database, "--out", directory, "--iterations", 3
    )
    net = directory / "train.prototxt"
    net.write_text(net.read_text().replace("mean_value: 103.53", "mean_value: 100"))
    caffe_executable = Path(sys.executable).with_name("caffe")
    subprocess.run(
        [caffe_executable, "train", "-solver", directory / "solver.prototxt"], cwd="/", check=True
    )
    trained = Model.load(directory)
    assert trained.snapshot.name == "small-segaware_iter_3.caffemodel"
    assert trained.metadata.preprocessing.mean[0] == 100
    assert np.isfinite(trained.scores(np.zeros((5, 6, 3), np.uint8))).all()
    assert "holds a run" in run_cli_expecting_error(
        "net", "small", "--data", shapes_database, "--out", directory
    )


@pytest.mark.parametrize(
    ("name", "mask_pooling", "layer_type"),
    [
        ("segaware", None, "SegAwareBilateral"),
        ("segaware", False, "Pooling"),
        ("segaware-fc6", None, "Pooling"),
        ("segaware-fc6", True, "SegAwareBilateral"),
    ],
)
def test_mask_pooling_selects_pooling_layer_type(name, mask_pooling, layer_type):
    layers = generate_definition(name, 3, Options(mask_pooling=mask_pooling)).net.layer
    assert [layer.type for layer in layers if layer.name == "pool5a"] == [layer_type]


def test_lr_steps_selects_step_policy():
    solver = create_definition("deeplab", max_iter=6000, lr_steps=3).solver
    assert (solver.lr_policy, solver.stepsize) == ("step", 2000)
    assert solver.gamma == pytest.approx(0.1)


def test_fc6_hardness_sets_filler_and_lr_mult_of_fc6_only():
    *others, fc6 = create_definition("segaware", fc6_hardness=0.25).find_layers("SegAwareConv")
    assert fc6.seg_aware_param.hardness_filler.value == 0.25
    assert fc6.param[2].lr_mult == pytest.approx(0.1)
    assert others == create_definition("segaware").find_layers("SegAwareConv")[:-1]


@pytest.mark.parametrize(
    ("plain_name", "name", "options"),
    [
        ("deeplab", "segaware", {"head": "bilateral", "filter_after": ("fc7",)}),
        ("deeplab-resnet", "deeplab-resnet", {"seg_aware": True}),
        ("small", "small", {"head": "crf"}),
        ("small", "small-segaware", {}),
        ("multiscale", "multiscale", {"seg_aware": True}),
        ("conv-deconv", "conv-deconv", {"seg_aware": True}),
    ],
)
@pytest.mark.parametrize("file_format", ["caffemodel", "h5"])
def test_caffe_copies_plain_weights_into_masked_net(
    tmp_path, plain_name, name, options, file_format
):
    source, target = (
        create_deploy_net(create_definition(plain_name, crop_size=9)),
        create_deploy_net(create_definition(name, crop_size=9, **options)),
    )
    filters = [key for key in target.params if target.layer_dict[key].type == "SegAwareBilateral"]
    for key in filters:
        target.params[key][0].data[...] = 0.75
    weights = tmp_path / f"plain.{file_format}"
    (source.save_hdf5 if file_format == "h5" else source.save)(str(weights))
    target.copy_from(str(weights))
    weights.unlink()
    for key, blobs in source.params.items():
        np.testing.assert_array_equal(target.params[key][0].data, blobs[0].data)
    assert all(target.params[key][0].data == 0.75 for key in filters)
