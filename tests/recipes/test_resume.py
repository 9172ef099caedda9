"""Resuming a recipe repeats exactly the work that is missing or stale."""

import os
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from recipes.small_recipe import (
    convert_to_version_1,
    create_experiments,
    load_scores,
    read_json,
    read_modification_times,
    run_recipe,
    write_flipped_labels,
)

from segaware import UserError
from segaware.checkpoints.model_directory import find_weights
from segaware.data import Database
from segaware.evaluation import evaluate
from segaware.nets.model import Model
from segaware.nets.weights import read_weights
from segaware.recipes import evaluation_stage
from segaware.recipes.stage import RecipeInterruptedError
from segaware.training.solver import Solver


def interrupt_masked_net(config, monkeypatch, iteration):
    """Run the recipe until SIGTERM stops the run `aware` during `iteration`."""
    step = Solver.step

    def step_with_signal(solver):
        if solver.iteration == iteration and solver.get_hardness():
            os.kill(os.getpid(), signal.SIGTERM)
        return step(solver)

    with monkeypatch.context() as patch, pytest.raises(RecipeInterruptedError):
        patch.setattr(Solver, "step", step_with_signal)
        run_recipe(config)


def test_second_run_repeats_nothing_and_full_only_adds(config):
    directory = run_recipe(config).output_directory
    before = read_modification_times(directory)
    run_recipe(config)
    assert read_modification_times(directory) == before
    run_recipe(config, full=True)
    after = read_modification_times(directory)
    assert all(after[path] == before[path] for path in before if "best" not in path.parts)
    shutil.rmtree(added := directory / "scores" / "crf")
    run_recipe(config)
    assert added.is_dir()


def test_interrupted_recipe_ends_with_same_weights(config, tmp_path, monkeypatch):
    run_recipe(config, output_directory=tmp_path / "uninterrupted")
    run = config.output_directory / "aware"
    interrupt_masked_net(config, monkeypatch, 7)
    assert find_weights(run).stem.endswith("_iter_8")
    run_recipe(config)
    expected = read_weights(str(tmp_path / "uninterrupted" / "aware")).layers
    np.testing.assert_equal(read_weights(str(run)).layers, expected)
    assert len(list(run.glob("*.caffemodel"))) == 1
    durations = read_json(config.output_directory / "recipe.json")["stages"]
    assert {"train plain", "train aware"} <= durations.keys()


def test_interrupted_evaluation_keeps_its_tunings(config, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(evaluation_stage, "count_pixels", raise_interrupt)
        run_recipe(config, length=0.1)
    before = read_modification_times(config.output_directory, "tuning.json")
    config = run_recipe(config, length=0.1)
    assert len(before) == 2
    assert read_modification_times(config.output_directory).items() >= before.items()
    assert all(experiment.is_evaluated() for experiment in create_experiments(config))


@pytest.mark.parametrize("has_snapshot", [True, False])
def test_moved_directory_resumes(config, tmp_path, monkeypatch, has_snapshot):
    interrupt_masked_net(config := replace(config, length=0.2), monkeypatch, 3)
    if not has_snapshot:  # As after SIGKILL.
        for path in (config.output_directory / "aware").glob("*_iter_*"):
            path.unlink()
    config.output_directory.rename(tmp_path / "moved")
    monkeypatch.chdir(tmp_path)
    run_recipe(config, output_directory=Path("moved"))
    assert find_weights(tmp_path / "moved" / "aware").stem.endswith("_iter_6")
    assert not config.output_directory.exists()


def test_signal_in_last_iteration_leaves_one_snapshot(config, monkeypatch):
    for iteration in (3, 5):
        interrupt_masked_net(replace(config, length=0.2), monkeypatch, iteration)
    paths = (config.output_directory / "aware").glob("*_iter_*")
    assert [path.stem[-6:] for path in paths] == ["iter_6"] * 2


def test_changed_weights_are_evaluated_again(config):
    snapshot = find_weights(run_recipe(config).output_directory / "plain")
    model = Model.load(snapshot)
    model.net.params["classifier"][1].data[2] = 1000
    model.net.save(str(snapshot))
    run_recipe(config)
    confusion = load_scores(create_experiments(config)[2]).confusion
    assert confusion[:, 2].sum() == confusion.sum()


def test_version_1_directory_keeps_runs_and_tunings_but_no_stale_scores(config, tmp_path):
    convert_to_version_1(config := run_recipe(config, length=0.1))
    before = {
        path: time
        for path, time in read_modification_times(config.output_directory).items()
        if path.name not in ("counts.npz", "measures.json")
    }
    with pytest.raises(UserError, match="fit: has images or labels that are not in"):
        run_recipe(config, database=write_flipped_labels(config.database, tmp_path / "data"))
    flipped = write_flipped_labels(config.validation_database, tmp_path / "val")
    config = run_recipe(config, validation_database=flipped)
    assert read_modification_times(config.output_directory).items() >= before.items()
    for experiment in create_experiments(config):
        expected = evaluate(experiment.load_predictor(), Database(flipped))
        np.testing.assert_array_equal(load_scores(experiment).confusion, expected.confusion)


@pytest.mark.parametrize("is_version_1", [False, True])
def test_dependent_run_is_retrained_from_new_weights(config, monkeypatch, is_version_1):
    directory = (config := run_recipe(config, length=0.1)).output_directory
    if is_version_1:
        convert_to_version_1(config)
    previous_weights = find_weights(directory / "aware").read_bytes()
    shutil.rmtree(directory / "plain")
    step = Solver.step

    def perturb_plain_net(solver):  # As another device or thread count would.
        if not solver.get_hardness():
            solver.net.params["classifier"][1].data[2] += 100
        return step(solver)

    monkeypatch.setattr(Solver, "step", perturb_plain_net)
    run_recipe(config)
    assert read_weights(str(directory / "aware")).layers["classifier"][1][2] > 100
    assert find_weights(directory / "aware.1").read_bytes() == previous_weights


def test_finished_runs_need_no_solver_states(config):
    config = run_recipe(config, length=0.1)
    for path in config.output_directory.glob("*/*.solverstate"):
        path.unlink()
    before = read_modification_times(config.output_directory)
    run_recipe(config)
    assert read_modification_times(config.output_directory) == before
