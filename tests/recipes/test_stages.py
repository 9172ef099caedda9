"""The results of a recipe's stages, on a recipe of small nets."""

import gc
import logging
import shutil
from dataclasses import replace

import numpy as np
import pytest
from recipes.small_recipe import create_experiments, load_scores, read_json, run_recipe
from support.cli import run_cli_expecting_error
from support.training import run_training

from segaware import UserError
from segaware.data import Database, write_database
from segaware.data.holdout import split_holdout, write_subset
from segaware.demo.shapes import LABEL_SET, make_samples
from segaware.evaluation import Predictor, evaluate, tuning_samples
from segaware.nets.model import Model
from segaware.recipes import report_stage
from segaware.refine.sharpener import choose_sharpener
from segaware.refine.tuning_file import compute_image_digest
from segaware.refine.windowed import Rgb
from segaware.training.solver import Solver


def compute_image_digests(path):
    return {compute_image_digest(sample.image) for sample in Database(path)}


def write_results(config, monkeypatch):
    """Write the result files for the first experiment, and return the text of results.md."""
    monkeypatch.setattr(report_stage, "write_experiment", lambda *_: None)
    results = report_stage.RecipeResults(config, Database(config.validation_database))
    results.get_result(create_experiments(config)[0])
    results.write_files("", [], [], [])
    return (config.output_directory / "results.md").read_text()


def test_holdout_is_an_eighth_and_keeps_duplicates_together(tmp_path, validation_database):
    samples = list(make_samples(20, 16, seed=2))
    duplicates = [replace(sample, id=f"copy of {sample.id}") for sample in samples]
    leaked = replace(Database(validation_database)[0], id="leaked")
    write_database(tmp_path / "all", LABEL_SET, [*samples, *duplicates, leaked])
    with Database(tmp_path / "all") as database:
        training, holdout = split_holdout(database, Database(validation_database))
        write_subset(database, holdout, tmp_path / "subset", "")
        assert sorted(training + holdout) == list(range(40))
        assert len(holdout) == 6
        assert holdout[3:] == [index + 20 for index in holdout[:3]]
        for index, copy in zip(holdout, Database(tmp_path / "subset"), strict=True):
            assert copy.id == database[index].id
            np.testing.assert_array_equal(copy.image, database[index].image)
            np.testing.assert_array_equal(copy.labels, database[index].labels)


def test_experiments_match_evaluate_and_are_tuned_only_on_holdout(config):
    config = run_recipe(config, full=True)
    holdout_digests = compute_image_digests(config.holdout_split)
    assert holdout_digests.isdisjoint(compute_image_digests(config.training_split))
    for experiment in create_experiments(config):
        tuning, predictor = experiment.load_tuning(), experiment.load_predictor()
        assert tuning.image_digests == holdout_digests
        expected = evaluate(predictor, Database(config.validation_database))
        np.testing.assert_array_equal(load_scores(experiment).overlaps, expected.overlaps)
        holdout_scores = evaluate(predictor, Database(config.holdout_split))
        assert tuning.score == pytest.approx(holdout_scores.mean_iou)


def test_best_directory_is_a_self_contained_run(config, tmp_path):
    run_recipe(config)
    best_score = max(experiment.load_tuning().score for experiment in create_experiments(config))
    holdout = shutil.move(config.holdout_split, tmp_path / "holdout")
    moved = shutil.move(config.output_directory / "best", tmp_path / "moved")
    shutil.rmtree(config.output_directory)
    model = Model.load(moved)
    predictor = Predictor(model, sharpener=choose_sharpener(model))
    assert evaluate(predictor, Database(holdout)).mean_iou == pytest.approx(best_score)


def test_evaluation_rejects_image_over_refiner_limit(config, tmp_path, monkeypatch):
    write_database(tmp_path / "large", LABEL_SET, make_samples(2, 48, seed=5))
    monkeypatch.setattr(Rgb, "get_max_pixels", lambda refiner, class_count: 40 * 40)
    with pytest.raises(UserError, match="48x48 exceeds the"):
        run_recipe(config, validation_database=tmp_path / "large", length=0.1)


def test_results_count_the_images_that_tuning_used(config, tmp_path, monkeypatch):
    write_database(tmp_path / "many", LABEL_SET, make_samples(20, 16, seed=6))
    monkeypatch.setattr(tuning_samples, "_DEFAULT_PIXELS", 2 * 16 * 16)
    config = run_recipe(config, database=tmp_path / "many", length=0.1)
    assert len(Database(config.holdout_split)) == 3
    assert "on 17 images, settings were fitted on 2 " in write_results(config, monkeypatch)


def test_pretraining_images_are_not_held_out_and_are_counted(config, tmp_path, monkeypatch):
    with pytest.raises(UserError, match="typo: no such run"):
        run_recipe(config, length=0.1, weights=str(tmp_path / "typo"))
    (holdout_sample,) = Database(config.holdout_split)
    validation_sample = replace(Database(config.validation_database)[0], id="validation")
    write_database(tmp_path / "db", LABEL_SET, [holdout_sample, validation_sample])
    pretrained = run_training(tmp_path / "db", tmp_path / "pretrained", model="small")
    config = run_recipe(config, length=0.1, weights=str(pretrained))
    assert holdout_sample.id in Database(config.training_split).ids
    assert holdout_sample.id not in Database(config.holdout_split).ids
    assert "Pretraining included 1 of the scored" in write_results(config, monkeypatch)
    results = read_json(config.output_directory / "results.json")
    assert results["systems"]["aware"]["trained_images"] == 1


def test_stages_release_their_nets(config):
    def count_live_nets():
        gc.collect()
        return sum(type(each) in (Solver, Model) for each in gc.get_objects())

    expected = count_live_nets()
    run_recipe(config, length=0.1)
    assert count_live_nets() == expected


def test_plan_is_logged_and_writes_nothing(config, caplog):
    with caplog.at_level(logging.INFO, "segaware"):
        run_recipe(config, plan_only=True)
    plan = caplog.text
    assert plan.index("train plain") < plan.index("train aware") < plan.index("minutes are left")
    assert not config.output_directory.exists()


def test_recipe_prints_nothing_to_stdout(config, capsys):
    run_recipe(config, length=0.1)
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("thesis --length 0", "--length must be above 0"),
        ("thesis --length nan", "--length must be above 0"),
        ("thesis --crop 1", "--crop must be from"),
        ("thesis --trials 0", "--trials must be at least 1, got 0"),
        ("thesis --schedule thesis", "--coco require each other"),
        ("scene-labelling --full", "--full applies to the recipe thesis"),
        ("scene-labelling --coco {database}", "--coco applies to the recipe thesis"),
        ("thesis --val {database}", "contains the whole training set"),
        ("thesis --data {single_image}", "too few distinct images"),
        ("thesis --val {single_image}", "at least 2 images, got 1"),
    ],
)
def test_invalid_arguments_fail_before_any_output(config, tmp_path, arguments, message):
    write_database(single_image := tmp_path / "single", LABEL_SET, make_samples(1, 16, seed=3))
    databases = "--data", config.database, "--val", config.validation_database
    arguments = arguments.format(database=config.database, single_image=single_image).split()
    command = "recipe", *databases, "--out", config.output_directory, *arguments
    assert message in run_cli_expecting_error(*command)
    assert not config.output_directory.exists()
