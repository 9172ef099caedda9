"""An invalid argument of a public function raises `UserError`, which names it."""

import re

import pytest
from support.cli import run_cli

import segaware
from segaware.convert import Settings, convert
from segaware.data import Database, LabelSet, read_image, write_database
from segaware.evaluation import score_predictions
from segaware.upgrade import upgrade


@pytest.fixture(scope="module", name="run_directory")
def create_run(shapes_database, tmp_path_factory):
    path = tmp_path_factory.mktemp("arguments") / "run"
    run_cli("train", "small", "--data", shapes_database, "--out", path, "--iterations", 0)
    return path


def expect_error(message):
    return pytest.raises(segaware.UserError, match=f"^{re.escape(message)}")


@pytest.mark.parametrize("value", [3, True, b"name"])
@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("path", lambda value, run, database: Database(value)),
        ("path", lambda value, run, database: read_image(value)),
        ("path", lambda value, run, database: write_database(value, LabelSet.from_names("ab"), [])),
        ("prototxt", lambda value, run, database: convert(value)),
        ("prototxt", lambda value, run, database: upgrade(value)),
        ("caffemodel", lambda value, run, database: convert(run / "train.prototxt", value)),
        ("caffemodel", lambda value, run, database: upgrade(run / "deploy.prototxt", value)),
        ("directory", lambda value, run, database: score_predictions(value, database)),
        ("database", lambda value, run, database: segaware.evaluate_model(run, value)),
        ("database", lambda value, run, database: segaware.generate_net("small", database=value)),
        (
            "validation_database",
            lambda value, run, database: segaware.generate_net("small", validation_database=value),
        ),
    ],
)
def test_path_parameter_rejects_other_types(run_directory, shapes_database, name, call, value):
    with expect_error(f"`{name}` must be a path"):
        call(value, run_directory, shapes_database)


@pytest.mark.parametrize(
    ("name", "value", "requirement"),
    [
        ("json_path", 3, "a path"),
        ("csv_path", False, "a path"),
        ("report_path", True, "a path"),
        ("mirror", "no", "True or False"),
        ("offsets", [0.5, 0, 0, 0], "True or False"),
        ("scales", iter([1]), "a sequence of numbers"),
    ],
)
def test_evaluate_model_rejects_value(run_directory, shapes_database, name, value, requirement):
    with expect_error(f"`{name}` must be {requirement}"):
        segaware.evaluate_model(run_directory, shapes_database, **{name: value})


@pytest.mark.parametrize(
    ("name", "value", "requirement"),
    [
        ("max_trials", "3", "an integer"),
        ("max_trials", None, "an integer"),
        ("image_count", 2.5, "an integer"),
        ("image_count", 1, "at least 2"),
        ("max_trials", 0, "at least 1"),
        ("on_trial", True, "a function"),
    ],
)
def test_tune_refiner_rejects_value(run_directory, shapes_database, name, value, requirement):
    with expect_error(f"`{name}` must be {requirement}"):
        segaware.tune_refiner(run_directory, shapes_database, **{name: value})


@pytest.mark.parametrize("name", ["hardness", "input_scale", "per_filter", "tune_embedding"])
def test_convert_settings_reject_text(name):
    with expect_error(f"`{name}` must be "):
        Settings(**{name: "1"})


def test_convert_accepts_one_string_for_a_sequence(run_directory):
    prototxt = run_directory / "train.prototxt"
    assert convert(prototxt, settings=Settings(layers="small2")).notes[0] == "Converted: small2"
    with expect_error("missing: no such run or snapshot"):
        convert(prototxt, embedding_weights="missing")


@pytest.mark.parametrize("function", [convert, upgrade])
@pytest.mark.parametrize("name", ["missing.prototxt", "."])
def test_unreadable_prototxt_is_user_error(function, name, tmp_path):
    with expect_error(f"{tmp_path / name}: cannot read it: "):
        function(str(tmp_path / name))


def test_conversion_result_rejects_file_as_directory(run_directory):
    path = run_directory / "train.prototxt"
    with expect_error(f"{path}: cannot create the directory: "):
        convert(path).write(path)


def test_write_database_rejects_names_as_label_set(tmp_path):
    with expect_error("`label_set` must be a LabelSet, got list"):
        write_database(tmp_path / "database", ["a", "b"], [])


@pytest.mark.parametrize("options", [{"refine": "crf"}, {"snapshot": "best"}])
def test_compare_models_reports_missing_path_first(shapes_database, tmp_path, options):
    with expect_error(f"{tmp_path / 'a'}: does not exist"):
        segaware.compare_models([tmp_path / "a", tmp_path / "b"], shapes_database, **options)


def test_generate_net_takes_class_count_from_validation_database(shapes_database):
    definition = segaware.generate_net("small", validation_database=shapes_database)
    assert definition == segaware.generate_net("small", 4, validation_database=shapes_database)
    with expect_error(f"{shapes_database}: has 4 classes, but `class_count` is 3"):
        segaware.generate_net("small", 3, validation_database=shapes_database)


def test_load_model_names_working_directory_without_metadata(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "copy.caffemodel").touch()
    with expect_error(f"{tmp_path}: has no model.json"):
        segaware.load_model("copy.caffemodel")
