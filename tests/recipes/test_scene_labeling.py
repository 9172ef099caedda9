"""`segaware recipe scene-labelling`: the real nets, for a few iterations on tiny images."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from msgspec.structs import asdict
from recipes.small_recipe import read_json, read_modification_times
from support.cli import run_cli

from segaware.checkpoints.run_metadata import read_run_metadata
from segaware.data import Database
from segaware.evaluation import Predictor, evaluate
from segaware.nets.model import Model
from segaware.recipes import report_stage
from segaware.refine.sharpener import choose_sharpener
from segaware.refine.tuning_file import read_tuning, write_tuning

VARIANTS = {"multiscale": ("gaussian", "laplacian"), "conv-deconv": ("max", "2-norm")}
STRATEGIES = ("none", "superpixels", "graph-cut", "purity")


@pytest.fixture(scope="module", name="command")
def build_command(shapes_database, validation_database):
    databases = "--data", shapes_database, "--val", validation_database
    sizes = "--length", 0.001, "--batch", 1, "--crop", 33, "--trials", 2
    return "recipe", "scene-labelling", *databases, *sizes


@pytest.fixture(scope="module", name="directory")
def run_scene_recipe(command, tmp_path_factory):
    directory = tmp_path_factory.mktemp("scene")
    run_cli(*command, "--out", directory)
    return directory


def read_experiments(directory):
    return read_json(directory / "results.json")["systems"]


@pytest.mark.parametrize("model", VARIANTS)
def test_better_variant_continues_training(directory, model):
    names = [f"{model}-{variant}" for variant in VARIANTS[model]]
    first, second = (asdict(read_run_metadata(directory / name).options) for name in names)
    assert [key for key in first if first[key] != second[key]] == ["layers"]
    better = directory / max(names, key=lambda name: read_experiments(directory)[name]["held_out"])
    selected = read_run_metadata(directory / model)
    assert selected.options.layers == read_run_metadata(better).options.layers
    assert selected.weights[0].startswith(f"{better}/")


@pytest.mark.parametrize("model", VARIANTS)
def test_selected_run_reproduces_best_strategy(directory, validation_database, model):
    rows = [read_experiments(directory)[f"{model}-{strategy}"] for strategy in STRATEGIES]
    assert [row["refine"].partition(":")[0] for row in rows] == list(STRATEGIES)
    best = max(rows, key=lambda row: row["held_out"])
    selected = Model.load(directory / model)
    predictor = Predictor(selected, sharpener=choose_sharpener(selected, None))
    scores = evaluate(predictor, Database(validation_database))
    np.testing.assert_allclose(scores.pixel_accuracy, best["pixel_accuracy"])


def test_second_run_only_rewrites_report(directory, command):
    markdown = (directory / "results.md").read_text()
    assert "2-norm pooling" in markdown and "Class accuracy" in markdown
    (directory / "report.html").unlink()
    stdout = run_cli(*command, "--out", directory)
    assert stdout.count("\n[") == 1
    assert (directory / "results.md").read_text() == markdown
    assert (directory / "report.html").exists()


def test_final_run_follows_variant_selection(directory, command, tmp_path, monkeypatch):
    monkeypatch.setattr(report_stage, "write_experiment", lambda *_: None)
    directory = shutil.copytree(directory, tmp_path / "copy")
    for variant, accuracy in ("gaussian", 2.0), ("laplacian", 3.0):
        scores_directory = directory / "scores" / f"multiscale-{variant}"
        write_tuning(
            scores_directory, replace(read_tuning(scores_directory), pixel_accuracy=accuracy)
        )
        run_cli(*command, "--out", directory)
        expected = read_run_metadata(directory / f"multiscale-{variant}").options.layers
        assert read_run_metadata(directory / "multiscale").options.layers == expected
    assert (directory / "multiscale-final.1").is_dir()

    # While the first variant must be tuned again, the second variant's final run is valid.
    shutil.rmtree(directory / "scores" / "multiscale-gaussian")
    before = read_modification_times(directory / "multiscale-final")
    stdout = run_cli(*command, "--out", directory)
    assert "  train multiscale-final\n" in stdout  # The plan estimates no time for it.
    assert read_modification_times(directory / "multiscale-final") == before
