"""The keys of `run.json` and `model.json` are fixed, and a corrupt file gets one message."""

import json
import shutil
from dataclasses import fields

import pytest
from support.training import run_training

from segaware import UserError
from segaware.checkpoints.model_metadata import read_model_metadata
from segaware.checkpoints.run_metadata import StoredOptions, read_run_metadata
from segaware.checkpoints.training_images import find_trained_indices
from segaware.data import Database
from segaware.nets.dictionary import Layers, Stage
from segaware.nets.options import Options
from segaware.training.config import restore_options


@pytest.fixture(name="run", scope="module")
def create_run(shapes_database, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    options = "--val", shapes_database, "--snapshot-every", 3
    return run_training(shapes_database, directory, *options, model="small")


def test_every_option_has_stored_key():
    assert set(StoredOptions.__struct_fields__) == {field.name for field in fields(Options)}


def test_run_metadata_has_released_keys(run):
    document = json.loads((run / "run.json").read_text())
    assert list(document) == [
        *("format_version", "model", "data", "val", "weights", "reinit", "options", "precision"),
        *("loading", "starts", "weights_digests"),
    ]
    assert list(document["data"]) == list(document["val"]) == ["path", "from_run", "fingerprint"]
    assert list(document["starts"][0]) == ["iteration", "time", "device", "ranks", "versions"]
    options = {key: value for key, value in document["options"].items() if value is not None}
    assert options == {"iterations": 4, "batch": 2, "crop": 17, "snapshot_every": 3}


def test_model_metadata_has_released_keys(run):
    document = json.loads((run / "model.json").read_text())
    assert document.pop("deploy_version") == 2
    assert list(document) == ["format_version", "name", "label_set", "preprocessing"]
    assert list(document["label_set"]) == ["class_names", "palette", "void_label", "mask_values"]
    assert list(document["preprocessing"]) == ["mean", "scale"]


def test_nested_options_round_trip(shapes_database, tmp_path):
    (tmp_path / "layers.toml").write_text("[[stages]]\nfilters = 4\n")
    options = "--layers", tmp_path / "layers.toml", "--scale", 1, 2, "--class-weights", "1,2,3,4"
    run = run_training(shapes_database, tmp_path / "run", *options, model="multiscale")
    actual = restore_options(read_run_metadata(run).options)
    assert actual.layers == Layers(stages=(Stage(filters=4),))
    assert (actual.scale, actual.class_weights) == ((1, 2), (1, 2, 3, 4))


@pytest.mark.parametrize(
    ("file_name", "edit_document"),
    [
        ("run.json", lambda document: document.pop("data")),
        ("run.json", lambda document: document["options"].update(crop="17")),
        ("run.json", lambda document: document["options"].update(unknown=1)),
        ("model.json", lambda document: document["label_set"].update(void_label=1)),
        ("model.json", lambda document: document["preprocessing"].update(mean=None)),
        ("training_images.json", lambda document: document.update(digests=["not hex"])),
    ],
)
def test_corrupt_file_is_reported(run, shapes_database, tmp_path, file_name, edit_document):
    path = shutil.copytree(run, tmp_path / "run") / file_name
    document = json.loads(path.read_text())
    edit_document(document)
    path.write_text(json.dumps(document))
    with Database(shapes_database) as database, pytest.raises(UserError) as error:
        read_run_metadata(path.parent)
        read_model_metadata(path.parent)
        find_trained_indices(path.parent, database)
    assert str(error.value).startswith(f"{path}: is corrupt")
