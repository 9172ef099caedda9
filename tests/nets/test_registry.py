"""The registry, the options that its entries accept, and `generate_net`."""

import subprocess
import sys
from dataclasses import fields, replace

import numpy as np
import pytest
from nets.helpers import create_definition, create_solver, get_trainable_layers
from support.cli import run_cli
from support.training import build_train_command, run_training

import segaware
from segaware import UserError
from segaware.nets.configure import write_model
from segaware.nets.model import Model
from segaware.nets.options import Options, OptionValues
from segaware.nets.registry import MODELS
from segaware.nets.weights import read_weights

TRIGGER_VALUES = {"seg_aware": True, "head": "crf"}


def get_embedding_triggers(name):
    return {trigger: TRIGGER_VALUES[trigger] for trigger in MODELS[name].embedding_triggers[:1]}


def test_help_lists_models_without_importing_caffe():
    program = (
        "import sys, segaware.cli\n"
        "try: segaware.cli.main(['net', '--help'])\n"
        "except SystemExit: assert 'caffe' not in sys.modules"
    )
    stdout = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert all(f"  {name} " in stdout for name in MODELS)


def test_registry_entry_is_sufficient_for_new_model(shapes_database, tmp_path, monkeypatch):
    defaults = replace(MODELS["small"].defaults, lr=0.125)
    monkeypatch.setitem(MODELS, "custom", replace(MODELS["small"], defaults=defaults))
    run = run_training(shapes_database, tmp_path, "--iterations", 0, model="custom")
    assert "base_lr: 0.125" in (run / "solver.prototxt").read_text()


def test_option_names_are_consistent():
    names = {field.name for field in fields(Options)}
    assert OptionValues.__annotations__.keys() == names
    for model in MODELS.values():
        assert {*model.options, *model.embedding_options, *model.embedding_triggers} <= names


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    ("embedding_type", "layer"), [("fast", "fast_emb_fuse"), ("vgg", "emb_fuse1")]
)
def test_model_accepts_each_embedding_type(name, embedding_type, layer):
    options = {"embedding_type": embedding_type, "embedding_dim": 5, **get_embedding_triggers(name)}
    layers = get_trainable_layers(create_definition(name, **options).build_deploy_net())
    assert layers[layer].convolution_param.num_output == 5
    assert layers.keys() & {"fast_emb_fuse", "emb_fuse1", "small_emb1"} == {layer}


@pytest.mark.parametrize("name", ["embedding", "small-segaware", "multiscale"])
def test_fast_embedding_trains_at_unaligned_size(name, shapes_database, tmp_path):
    options = {"embedding_type": "fast", "batch_size": 1, **get_embedding_triggers(name)}
    definition = create_definition(name, shapes_database, **options)
    definition.data_layer.transform_param.crop_size = 22
    assert 0 < create_solver(definition, tmp_path).step() < 10


def test_trained_fast_embedding_is_detected_and_frozen(shapes_database, tmp_path):
    options = "--embedding-type", "fast", "--embedding-dim", 5
    embedding_run = run_training(
        shapes_database, tmp_path / "embedding", *options, model="embedding"
    )
    command = build_train_command(shapes_database, tmp_path / "run", "--weights", embedding_run)
    assert "The embedding is frozen" in run_cli(*command)
    trained = read_weights(tmp_path / "run").layers
    for name, blobs in read_weights(embedding_run).layers.items():
        np.testing.assert_array_equal(trained[name][0], blobs[0])
    assert Model.load(tmp_path / "run").embedding_dim == 5


@pytest.mark.parametrize(("class_count", "void_label"), [(7, 255), (300, 65535)])
def test_generate_net_needs_no_database(class_count, void_label):
    definition = segaware.generate_net("small", class_count=class_count, crop_size=np.int64(40))
    assert definition.get_layer("classifier").convolution_param.num_output == class_count
    assert definition.get_layer("loss").loss_param.ignore_label == void_label
    assert definition.data_layer.transform_param.crop_size == 41
    assert definition.data_layer.seg_data_param.source == "train.lmdb"


def test_write_prototxts_keeps_edits(tmp_path):
    definition = segaware.generate_net("small")
    definition.get_layer("small1").convolution_param.num_output = 123
    definition.solver.momentum = 0.5
    definition.write_prototxts(str(tmp_path / "net"))
    texts = {path.stem: path.read_text() for path in (tmp_path / "net").iterdir()}
    assert texts.keys() == {"train", "deploy", "solver"}
    assert "num_output: 123" in texts["train"] and "num_output: 123" in texts["deploy"]
    assert "momentum: 0.5" in texts["solver"]


def test_net_command_and_python_write_identical_files(shapes_database, tmp_path):
    def read_files():
        files = {path.name: path.read_text() for path in tmp_path.iterdir()}
        for name in files:
            (tmp_path / name).unlink()
        return files

    run_cli("net", "small", "--data", shapes_database, "--out", tmp_path, "--scale", 0.5, 2)
    expected = read_files()
    assert "model.json" in expected
    definition = segaware.generate_net("small", database=str(shapes_database), scale=[0.5, 2])
    definition.write_prototxts(tmp_path)
    assert read_files() == expected
    write_model("small", shapes_database, tmp_path, Options(scale=(0.5, 2)))
    assert read_files() == expected


def test_output_blob_selects_deploy_output(shapes_database, tmp_path):
    options = "--data", shapes_database, "--out", tmp_path, "--output", "embedding"
    run_cli("net", "small-segaware", *options)
    assert "SegAwareBilateral" in (tmp_path / "train.prototxt").read_text()
    assert "SegAwareBilateral" not in (tmp_path / "deploy.prototxt").read_text()


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"name": "resnet"}, "resnet: no such model"),
        ({"class_count": 0}, "`class_count` must be from 2"),
        ({"crop": 65}, "unknown option 'crop'"),
        ({"crop_size": "65"}, "`crop_size` must be an integer, got '65'"),
        ({"head": "CRF"}, "`head` must be one of 'none', 'bilateral', 'crf'"),
        ({"mirror": "no"}, "`mirror` must be True or False"),
        ({"scale": 2}, r"`scale` must be \(min, max\)"),
        ({"lr": float("nan")}, "`lr` must be a positive number"),
        ({"class_weights": "balanced"}, "needs the pixel counts of a `database`"),
        ({"class_weights": [1, 2]}, "gives 2 weights, but there are 21 classes"),
        ({"output_blob": "missing"}, "`output_blob` must be"),
    ],
)
def test_generate_net_rejects_invalid_arguments(arguments, expected_message):
    with pytest.raises(UserError, match=expected_message):
        segaware.generate_net(**{"name": "small"} | arguments)


def test_generate_net_rejects_class_count_of_other_database(shapes_database):
    with pytest.raises(UserError, match="has 4 classes, but `class_count` is 21"):
        segaware.generate_net("small", 21, database=shapes_database)
