"""`segaware recipe thesis`: the real nets, for one iteration on tiny images."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from recipes.small_recipe import read_json
from support.cli import run_cli

from caffe.proto import caffe_pb2
from segaware.data import write_database
from segaware.demo.shapes import LABEL_SET, make_samples
from segaware.recipes.config import RecipeConfig
from segaware.recipes.runner import create_stages
from segaware.recipes.training_stage import TrainingStage

DEFAULT_RUNS = {"deeplab", "control", "embedding", "segaware-fc6", "segaware", "firm-fc6"}
ADDITIONAL_RUNS = {"convolutions", "per-filter", "feature-filter"}
ADDITIONAL_RUNS |= {f"embedding-{dim}" for dim in (32, 64, 128, 256)}


def index_training_stages(config):
    stages = create_stages(config)
    return {stage.name: stage for stage in stages if isinstance(stage, TrainingStage)}


@pytest.fixture(name="thesis_config")
def create_thesis_config(shapes_database, validation_database, tmp_path):
    return RecipeConfig("thesis", shapes_database, validation_database, tmp_path)


@pytest.fixture(scope="module", name="directory")
def run_thesis_recipe(shapes_database, validation_database, tmp_path_factory):
    root = tmp_path_factory.mktemp("thesis")
    weights = caffe_pb2.NetParameter()  # Replaces the ImageNet weights, which need a download.
    for name in ("conv1_1", "emb1_1"):
        layer = weights.layer.add(name=name, type="Convolution")
        for values in np.random.default_rng(0).normal(0, 0.1, (64, 3, 3, 3)), np.zeros(64):
            layer.blobs.add(shape={"dim": values.shape}, data=values.ravel())
    (root / "initial.caffemodel").write_bytes(weights.SerializeToString())
    databases = "--data", shapes_database, "--val", validation_database
    paths = "--out", root / "out", "--weights", root / "initial.caffemodel"
    sizes = "--length", 0.001, "--batch", 1, "--crop", 17, "--trials", 2
    run_cli("recipe", "thesis", "--full", *databases, *paths, *sizes)
    yield root / "out"
    shutil.rmtree(root)  # Over a gigabyte.


def test_recipe_writes_every_run_table_and_figure(directory):
    run_names = {path.parent.name for path in directory.glob("*/run.json")}
    assert run_names == {*DEFAULT_RUNS, *ADDITIONAL_RUNS, "best"}
    figures = {path.stem for path in (directory / "figures").glob("*.png")}
    assert figures == {"trimap", "predictions", "embeddings", "masks"}
    published_scores = [66.33, 66.97, 66.84, 66.98, 67.01, 67.02, 67.00]
    published_scores += [67.36, 67.68, 67.40, 67.94, 68.00, 68.57, 68.52]
    for name in ("results.md", "report.html"):
        text = (directory / name).read_text()
        assert all(f"{score:.2f}" in text for score in published_scores)


def test_stage_keys_are_those_of_earlier_releases(directory):
    runs = DEFAULT_RUNS | ADDITIONAL_RUNS
    assert read_json(directory / "recipe.json")["stages"].keys() == {
        "hold out an eighth of the training set",
        *(f"train {name}" for name in runs),
        *(f"fit and score {name}" for name in runs if not name.startswith("embedding")),
        "keep the best on the held-out images, in best",
        "write the tables, the figures and the report",
    }


def test_every_experiment_is_compared_with_control(directory):
    results = read_json(directory / "results.json")
    gains = {
        each["b"]: each["mean_iou"] for each in results["comparisons"] if each["a"] == "control"
    }
    assert gains.keys() == results["systems"].keys()
    for name, experiment in results["systems"].items():
        expected = experiment["mean_iou"] - results["systems"]["control"]["mean_iou"]
        assert gains[name]["difference"] == pytest.approx(expected)
        assert gains[name]["low"] <= gains[name]["high"]
        assert experiment["seconds"] > 0
    assert "kernel=7,dilation=1" in results["systems"]["segaware-filter7"]["refine"]


def test_eval_of_best_directory_reproduces_its_row(directory, validation_database, tmp_path):
    scores_path = tmp_path / "scores.json"
    run_cli("eval", directory / "best", "--data", validation_database, "--json", scores_path)
    experiments = read_json(directory / "results.json")["systems"]
    best = experiments[read_json(directory / "best" / "choice.json")["system"]]
    holdout_scores = [row["held_out"] for name, row in experiments.items() if name != "pydensecrf"]
    assert best["held_out"] == max(holdout_scores)
    assert read_json(scores_path)["confusion"] == best["confusion"]


def test_control_has_schedule_of_masked_nets(thesis_config):
    assert index_training_stages(thesis_config).keys() == DEFAULT_RUNS
    stages = index_training_stages(replace(thesis_config, full=True))
    masked = [name for name in stages if not name.startswith(("deeplab", "control", "embedding"))]
    assert len(masked) == 6
    mask_options = "tune_embedding", "mask_pooling", "fc6_hardness", "per_filter", "filter_after"
    for name in masked:
        plain_options = replace(stages[name].effective_options, **dict.fromkeys(mask_options))
        assert plain_options == stages["control"].effective_options
        assert stages[name].weights == (stages["deeplab"], stages["embedding"])
    assert stages["control"].weights == (stages["deeplab"],)


@pytest.mark.parametrize("has_same_classes", [True, False])
def test_thesis_schedule_pretrains_on_coco(thesis_config, tmp_path, has_same_classes):
    label_set = LABEL_SET if has_same_classes else replace(LABEL_SET, class_names=tuple("abcd"))
    write_database(coco := tmp_path / "coco", label_set, make_samples(2, 16, seed=4))
    stages = index_training_stages(replace(thesis_config, schedule="thesis", coco_database=coco))
    actual = {
        name: (options.max_iter, options.batch_size, stage.database == coco)
        for name, stage in stages.items()
        for options in [stage.effective_options]
    }
    assert actual == {
        "deeplab-coco": (24_000, 30, True),
        "embedding": (20_000, 10, True),
        "deeplab": (6_000, 30, False),
        **dict.fromkeys(("control", "segaware-fc6", "segaware", "firm-fc6"), (12_000, 30, False)),
    }
    for name in ("deeplab", "control", "segaware"):
        assert stages[name].weights[0] == stages["deeplab-coco"]
        assert stages[name].reinit == (() if has_same_classes else ("fc8",))
