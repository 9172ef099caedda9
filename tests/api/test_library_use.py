"""Behavior that only a Python caller sees: output streams, signatures and argument errors."""

import inspect
import re

import pytest

import segaware
from segaware.nets.device import use_device


@pytest.mark.parametrize("progress", [False, True])
def test_train_model_shows_progress_only_on_request(shapes_database, tmp_path, capfd, progress):
    keywords = {"progress": True} if progress else {}
    options = {"max_iter": 1, "batch_size": 1, "crop_size": 17}
    for arguments in (
        {"model": "small", "database": shapes_database, "output_directory": tmp_path, **options},
        {"resume": tmp_path},
    ):
        segaware.train_model(**arguments, **keywords)
        stdout, stderr = capfd.readouterr()
        assert stdout == ""
        assert "1/1" in stderr if progress else stderr == ""


@pytest.mark.parametrize("name", sorted(set(segaware.__all__) - {"UserError"}))
def test_public_function_signature_is_inspectable(name):
    assert inspect.signature(getattr(segaware, name)).parameters


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"gpu": 0, "cpu": True}, "pass either `gpu` or `cpu`, not both"),
        ({"gpu": True}, "`gpu` must be the index of a GPU, got True"),
        ({"gpu": "0"}, "`gpu` must be the index of a GPU, got '0'"),
        ({"cpu": "no"}, "`cpu` must be True or False, got 'no'"),
        ({"precision": "fp16"}, "`precision` must be one of float32, tf32, bf16, got 'fp16'"),
    ],
)
def test_use_device_rejects_invalid_arguments(arguments, message):
    with pytest.raises(segaware.UserError, match=re.escape(message)):
        use_device(**arguments)


def test_generate_net_reports_missing_layer_dictionary(tmp_path):
    with pytest.raises(segaware.UserError, match=r"missing\.toml: cannot read it: No such file"):
        segaware.generate_net("multiscale", layers=tmp_path / "missing.toml")


def test_write_prototxts_rejects_invalid_directory(tmp_path):
    definition = segaware.generate_net("small")
    (path := tmp_path / "file").touch()
    with pytest.raises(segaware.UserError, match="file: cannot create the directory"):
        definition.write_prototxts(path)
    with pytest.raises(segaware.UserError, match="`output_directory` must be a path, got NoneType"):
        definition.write_prototxts(None)


def test_evaluate_model_rejects_class_instead_of_instance(shapes_database):
    class CustomModel:
        def scores(self, image): ...

    with pytest.raises(segaware.UserError, match="got the class CustomModel; pass an instance"):
        segaware.evaluate_model(CustomModel, shapes_database)
