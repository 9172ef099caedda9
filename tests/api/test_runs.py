"""The best snapshot, stored offsets, and comparisons of several runs, with tiny trained nets."""

import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from support.cli import invoke_cli, run_cli, run_cli_expecting_error
from support.training import run_training

import segaware
from segaware import UserError
from segaware.checkpoints.logs import read_log
from segaware.data import Database, write_database
from segaware.demo.shapes import LABEL_SET, make_samples
from segaware.evaluation import Predictor
from segaware.evaluation.formatting import serialize_json
from segaware.evaluation.tuning import Budget, fit
from segaware.refine.tuning_file import read_tuning, write_tuning

SEED_RUNS = "a0", "a1", "a2", "b0", "b1"


@pytest.fixture(scope="module", name="root")
def create_root(tmp_path_factory, shapes_database):
    """Runs a<seed> have validation scores, and runs b<seed> have another learning rate.

    The rates are so low that the predictions depend on the seed's initial weights.
    """
    root, samples = tmp_path_factory.mktemp("runs"), list(make_samples(5, 33, seed=1))
    write_database(root / "val", LABEL_SET, samples[:3])
    write_database(root / "test", LABEL_SET, [replace(x, id=f"x{x.id}") for x in samples[1:]])
    for name in SEED_RUNS:
        options = "--lr", 2e-5
        if name.startswith("a"):
            options = "--lr", 1e-5, "--val", root / "val", "--snapshot-every", 2
        options += "--seed", name[1], "--iterations", 6
        run_training(shapes_database, root / name, *options, model="small")
    return root


def copy_run(root, tmp_path, scores=(0.2, 0.5, 0.3)):
    """Copy a run, and replace the validation scores of iterations 2, 4 and 6."""
    run = shutil.copytree(root / "a0", tmp_path / "run")
    entries = zip(read_log(run / "validation.jsonl"), scores, strict=True)
    lines = (json.dumps(entry | {"mean_iou": score}) + "\n" for entry, score in entries)
    (run / "validation.jsonl").write_text("".join(lines) + '{"iteration": 8, "mean_')
    return run


def test_validation_log_has_scores_of_each_class(root):
    entry = read_log(root / "a0/validation.jsonl")[-1]
    scores = json.loads(
        serialize_json(segaware.evaluate_model(root / "a0", root / "val").to_dict())
    )
    for key in "class_iou", "class_dice", "class_precision", "class_recall":
        assert entry[key] == dict(zip(LABEL_SET.class_names, scores[key], strict=True))


@pytest.mark.parametrize(
    ("scores", "iteration"), [((0.2, 0.5, 0.3), 4), ((0.5, 0.5, 0.3), 4), ((0.1, np.nan, None), 2)]
)
def test_load_model_selects_snapshot(root, tmp_path, scores, iteration):
    run = copy_run(root, tmp_path, scores)
    assert segaware.load_model(run, snapshot="best").snapshot.stem == f"small_iter_{iteration}"
    assert segaware.load_model(run, snapshot="last").snapshot.stem == "small_iter_6"


def test_missing_best_snapshot_is_reported(root, tmp_path, caplog):
    run = copy_run(root, tmp_path)
    (run / "small_iter_4.caffemodel").unlink()
    assert segaware.load_model(run, snapshot="best").snapshot.stem == "small_iter_6"
    assert "the best snapshot, of iteration 4, is missing" in caplog.text


@pytest.mark.parametrize(("database", "flags"), [("val", [1, 1, 1]), ("test", [1, 1, 0, 0])])
def test_every_output_counts_images_that_selected_snapshot(root, tmp_path, database, flags):
    run, paths = copy_run(root, tmp_path), [tmp_path / x for x in ("a.json", "a.csv", "a.html")]
    options = "--snapshot", "best", "--data", root / database
    expected = f"selected as best on {sum(flags)} of these {len(flags)} images, so its scores are"
    outputs = "--json", paths[0], "--csv", paths[1], "--report", paths[2]
    assert expected in run_cli("eval", run, *options, *outputs)
    scores = json.loads(paths[0].read_text())
    assert scores.pop("selection_images") == sum(flags)
    segaware.evaluate_model(run / "small_iter_4.caffemodel", root / database, json_path=paths[0])
    assert scores == json.loads(paths[0].read_text())
    rows = csv.DictReader(paths[1].read_text().splitlines())
    assert [int(row["used_for_selection"]) for row in rows] == flags
    assert expected in paths[2].read_text()
    assert run_cli("compare", run, root / "a1", *options).count(expected) == 2
    assert expected in run_cli("tune", run, *options, "--refine", "none")
    assert read_tuning(run).selection_image_count == sum(flags)
    assert "iter_4" in run_cli("predict", run, *options, "--out", tmp_path / "labels")


def test_selection_images_are_unknown_without_validation_database(root, tmp_path, caplog):
    run = copy_run(root, tmp_path)
    metadata = json.loads((run / "run.json").read_text())
    metadata["val"]["path"] = str(tmp_path / "missing")
    (run / "run.json").write_text(json.dumps(metadata))
    scores = segaware.evaluate_model(run, root / "test", snapshot="best")
    assert scores.to_dict()["selection_images"] is None and "may be optimistic" in caplog.text


def test_invalid_snapshot_choice_is_rejected(root):
    options = "--snapshot", "best", "--data", root / "val"
    message = run_cli_expecting_error("eval", root / "b0", *options)
    assert "has no validation scores, which --snapshot best needs. Train with --val" in message
    message = run_cli_expecting_error("eval", root / "a0/small_iter_2.caffemodel", *options)
    assert "needs a run's directory" in message
    with pytest.raises(UserError, match="must be 'best' or 'last', got 4"):
        segaware.load_model(root / "a0", snapshot=4)
    with pytest.raises(UserError, match="pass it to load_model"):
        segaware.evaluate_model(segaware.load_model(root / "a0"), root / "val", snapshot="best")


def test_stored_offsets_apply_with_every_spec_unless_disabled(root, tmp_path):
    model, image = segaware.load_model(copy_run(root, tmp_path)), Database(root / "val")[0].image
    scores = model.scores(image)
    offsets = -np.median(scores, axis=(1, 2))
    tuning = fit(Predictor(model), Database(root / "val"), Budget(None, 1), "rgb:passes=1")
    write_tuning(model.directory, replace(tuning, score_offsets=tuple(offsets.tolist())))
    shifted, refiner = scores + offsets[:, None, None], tuning.refiner
    refined = refiner.refine_scores(shifted, refiner.compute_guidance(image, None))
    assert (shifted.argmax(axis=0) != scores.argmax(axis=0)).any()
    Image.fromarray(image).save(tmp_path / "a.png")
    for keywords, flags, expected in (
        ({}, [], refined),
        ({"refine": "rgb:passes=1"}, ["--refine", "rgb:passes=1"], refined),
        ({"refine": "none"}, ["--refine", "none"], shifted),
        ({"refine": "none", "offsets": False}, ["--refine", "none", "--no-offsets"], scores),
    ):
        labels = expected.argmax(axis=0)
        np.testing.assert_array_equal(model.predict_labels(image, **keywords), labels)
        run_cli("predict", model.directory, tmp_path / "a.png", "--out", tmp_path / "out", *flags)
        np.testing.assert_array_equal(np.array(Image.open(tmp_path / "out/a.png")), labels)
    comparison = segaware.compare_models([model, model], root / "test", refine_a="none")
    assert comparison.a.score_offsets == comparison.b.score_offsets == tuple(offsets)
    assert comparison.settings.keys() == {"refine"}
    process = invoke_cli("eval", model.directory, "--snapshot", "best", "--data", root / "test")
    assert "offsets were fitted to small_iter_6.caffemodel" in process.stderr


def test_compare_groups_seeds_and_lists_differing_settings(root, tmp_path):
    runs = [root / name for name in ("a0", "b0", "a1", "a2", "b1")]
    outputs = "--json", tmp_path / "a.json", "--report", tmp_path / "a.html"
    stdout = run_cli("compare", *runs, "--data", root / "test", *outputs)
    result = segaware.compare_models(runs, root / "test")
    assert serialize_json(result.to_dict()) == (tmp_path / "a.json").read_bytes()
    assert result.settings == {
        "lr": ("1e-05", "2e-05", "1e-05", "1e-05", "2e-05"),
        "seed": ("0", "0", "1", "2", "1"),
    }
    assert [group.indices for group in result.groups] == [(0, 2, 3), (1, 4)]
    values = np.array([segaware.evaluate_model(run, root / "test").mean_iou for run in runs])
    assert len(set(values)) > 2
    for group in result.groups:
        mean, std = values[[*group.indices]].mean(), values[[*group.indices]].std(ddof=1)
        assert (group.scores.mean_iou.mean, group.scores.mean_iou.std) == pytest.approx((mean, std))
        for text in stdout, (tmp_path / "a.html").read_text():
            assert f"{100 * mean:.2f} ± {100 * std:.2f}" in text
            assert "cover the variance of training" in text and "leaves out" not in text
    difference = result.groups[1].comparison
    expected = values[[1, 4]].mean() - values[[0, 2, 3]].mean()
    assert difference.mean_iou.difference == pytest.approx(expected)
    assert difference.covers_training_variance
    stdout = run_cli("compare", *runs[:3], "--data", root / "test", *outputs)
    assert "a single run (B) leaves out the variance of training" in stdout
    run_cli("compare", *runs[::2][:2], runs[3], "--data", root / "test", *outputs)  # One group.


@pytest.mark.parametrize(("other", "is_same_setting"), [("a1", True), ("b0", False)])
def test_comparison_of_two_runs_states_omitted_variance(root, tmp_path, other, is_same_setting):
    outputs = "--json", tmp_path / "a.json", "--report", tmp_path / "a.html"
    stdout = run_cli("compare", root / "a0", root / other, "--data", root / "test", *outputs)
    for text in stdout, (tmp_path / "a.html").read_text():
        assert "leave out the variance of training" in text and "Settings that differ" in text
        assert ("differ only in seed" in text) == is_same_setting
    assert json.loads((tmp_path / "a.json").read_text())["covers_training_variance"] is False


def test_repeated_seed_edited_net_and_other_snapshot_are_not_grouped(root, tmp_path):
    edited = shutil.copytree(root / "a1", tmp_path / "edited")
    with (edited / "solver.prototxt").open("a") as file:
        file.write("clip_gradients: 7\n")
    models = root / "a0", root / "a0", edited, root / "a2/small_iter_2.caffemodel", root / "b0"
    result = segaware.compare_models(models, root / "test")
    assert [group.indices for group in result.groups] == [(0,), (1,), (2,), (3,), (4,)]
    assert result.settings.keys() == {"seed", "net and solver", "snapshot", "lr"}
    with pytest.raises(UserError, match="need exactly 2 models, got 5"):
        segaware.compare_models(models, root / "test", refine_a="none")


def test_run_with_invalid_solver_is_compared_without_its_settings(root, tmp_path):
    run = shutil.copytree(root / "a1", tmp_path / "run")
    (run / "solver.prototxt").write_text("invalid")
    result = segaware.compare_models([root / "a0", run], root / "test")
    assert result.settings["model"] == ("small", "unknown") and len(result.groups) == 2
