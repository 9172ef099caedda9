"""The keys of a recipe's JSON files, and the validation of an existing directory."""

import json
import shutil
from dataclasses import replace

import pytest
from recipes.small_recipe import (
    read_json,
    read_modification_times,
    run_recipe,
    write_flipped_labels,
)
from support.cli import run_cli_expecting_error

from segaware import UserError
from segaware.nets.device import use_device
from segaware.recipes.state import load_state, write_state
from segaware.recipes.training_stage import TrainingStage
from segaware.utils.locking import lock_directory


def write_started_directory(config):
    """Write the state of a recipe that has started a run, without training."""
    state = load_state(config, use_device())
    (config.output_directory / "plain").mkdir(parents=True)
    write_state(config.output_directory, state)
    return config.output_directory / "recipe.json"


def test_stored_keys_do_not_depend_on_names_or_titles(config, monkeypatch):
    monkeypatch.setattr(TrainingStage, "title", "another title")
    directory = run_recipe(config, length=0.1, crop_size=17).output_directory
    state = read_json(directory / "recipe.json")
    assert state.keys() == {"format_version", "terms", "stages", "full"}
    assert state["format_version"] == 2
    assert all(state["terms"].pop(key).startswith("content:") for key in ("data", "val"))
    assert state["terms"] == {
        "recipe": "thesis",
        "length": 0.1,
        "batch": None,
        "crop": 17,
        "seed": None,
        "trials": 3,
        "schedule": "short",
        "weights": "imagenet",
        "coco": None,
        "precision": "float32",
    }
    assert list(state["stages"]) == [
        "hold out an eighth of the training set",
        "train plain",
        "train aware",
        "fit and score aware",
        "fit and score plain",
        "keep the best on the held-out images, in best",
    ]
    assert state["stages"]["train plain"].keys() == {"seconds", "processor_seconds"}
    metadata = read_json(directory / "scores" / "rgb" / "measures.json")
    assert metadata.keys() == {"format_version", "inputs", "val", "seconds"}
    selection = read_json(directory / "best" / "choice.json")
    assert selection.keys() == {"format_version", "system", "run", "refine", "inputs"}


@pytest.mark.parametrize(
    ("key", "stored_value", "description"),
    [
        ("recipe", "scene-labelling", "the recipe scene-labelling"),
        ("length", 0.1, "--length 0.1"),
        ("batch", 3, "--batch 3"),
        ("crop", 17, "--crop 17"),
        ("seed", None, "no --seed"),
        ("trials", 5, "--trials 5"),
        ("schedule", "thesis", "--schedule thesis"),
        ("weights", "start.caffemodel", "--weights start.caffemodel"),
        ("data", "content:0", "a different --data"),
        ("val", "0", "a different --val"),
        ("coco", "content:0", "a different --coco"),
        ("precision", "bf16", "--precision bf16"),
    ],
)
def test_changed_option_is_reported_by_its_flag(config, key, stored_value, description):
    path = write_started_directory(replace(config, seed=1))
    state = read_json(path)
    state["terms"][key] = stored_value
    path.write_text(json.dumps(state))
    databases = "--data", config.database, "--val", config.validation_database
    options = "--out", path.parent, "--trials", 3, "--seed", 1
    assert run_cli_expecting_error("recipe", "thesis", *databases, *options) == (
        f"{path.parent}: was created with {description}; "
        "pass the original value, or choose another --out\n"
    )


@pytest.mark.parametrize("parameter", ["database", "validation_database"])
def test_database_with_other_labels_is_rejected(config, tmp_path, parameter):
    write_started_directory(config)
    flipped = write_flipped_labels(getattr(config, parameter), tmp_path / "flipped")
    with pytest.raises(UserError, match=f"created with a different `{parameter}`"):
        run_recipe(config, **{parameter: flipped})


@pytest.mark.parametrize(
    "changes", [{"terms": {}}, {"stages": []}, {"stages": {"train plain": {"seconds": "1"}}}]
)
def test_corrupt_state_is_reported(config, changes):
    path = write_started_directory(config)
    path.write_text(json.dumps(read_json(path) | changes))
    with pytest.raises(UserError, match=r"recipe\.json: is corrupt"):
        run_recipe(config)


def test_options_can_change_until_a_run_starts(config, tmp_path):
    config, missing_weights = replace(config, length=0.1), str(tmp_path / "typo")
    with pytest.raises(UserError, match="typo: no such run"):
        run_recipe(config, weights=missing_weights, full=True)
    with pytest.raises(UserError, match="created with a different `database`"):
        run_recipe(config, database=config.training_split)
    run_recipe(config)
    assert read_json(config.output_directory / "recipe.json")["full"] is False
    with pytest.raises(UserError, match="created with `weights` imagenet"):
        run_recipe(config, weights=missing_weights)


def test_rejected_invocation_modifies_nothing(config):
    directory = (config := run_recipe(config, length=0.1)).output_directory
    before = read_modification_times(directory)
    with pytest.raises(UserError, match=r"created with `length` 0\.1"):
        run_recipe(config, length=1)
    with lock_directory(directory, ""), pytest.raises(UserError, match="another process"):
        run_recipe(config)
    assert read_modification_times(directory) == before


def test_foreign_subdirectories_are_rejected(config):
    directory = (config := run_recipe(config, length=0.1)).output_directory
    (directory / "best" / "choice.json").unlink()
    with pytest.raises(UserError, match=r"best: has no choice\.json, so the recipe did not write"):
        run_recipe(config)
    shutil.rmtree(directory / "aware")
    shutil.copytree(directory / "plain", directory / "aware")
    with pytest.raises(UserError, match=r"aware: contains a run that differs .* in model"):
        run_recipe(config)


def test_directory_with_other_files_is_not_modified(config):
    config.output_directory.mkdir()
    (config.output_directory / "results.md").write_text("user's text")
    with pytest.raises(UserError, match=r"is not empty and has no recipe\.json"):
        run_recipe(config)
    assert [path.read_text() for path in config.output_directory.iterdir()] == ["user's text"]
