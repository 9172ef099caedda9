"""A recipe of two small nets, and helpers to run and inspect it."""

import json
from dataclasses import replace

from support.training import compute_version_1_fingerprint

from segaware.data import Database, write_database
from segaware.demo.shapes import LABEL_SET
from segaware.nets.device import use_device
from segaware.nets.options import Options
from segaware.recipes import runner
from segaware.recipes.evaluation_stage import create_experiment_stages
from segaware.recipes.experiment import Experiment
from segaware.recipes.holdout_stage import HoldoutStage
from segaware.recipes.report_stage import RecipeResults
from segaware.recipes.selection_stage import SelectionStage
from segaware.recipes.training_stage import TrainingStage


def create_experiments(config):
    options = Options(max_iter=30, batch_size=2, crop_size=33)
    weights = () if config.weights == "imagenet" else (config.weights,)
    plain = TrainingStage(config, "plain", "small", options, weights)
    aware = TrainingStage(config, "aware", "small-segaware", options, weights=(plain,))
    experiments = [
        Experiment("aware", "", aware),
        Experiment("bilateral", "", aware, "bilateral:kernel=3"),
        Experiment("plain", "", plain),
        Experiment("rgb", "", plain, "rgb:kernel=3"),
    ]
    return experiments + [Experiment("crf", "", plain, "crf:kernel=3", aware)] * config.full


def create_stages(config):
    experiments = create_experiments(config)
    return [
        HoldoutStage(config),
        *create_experiment_stages(experiments),
        SelectionStage(config, "best", tuple(experiments)),
    ]


def run_recipe(config, plan_only=False, **changes):
    """Run the recipe with `changes` applied to `config`, and return that configuration."""
    config = replace(config, **changes)
    runner.run_recipe(config, use_device(), plan_only)
    return config


def load_scores(experiment):
    config = experiment.net.config
    with Database(config.validation_database) as database:
        return RecipeResults(config, database).compute_scores(experiment)


def read_modification_times(directory, pattern="*"):
    """`recipe.json` is omitted, because every invocation writes it."""
    paths = (path for path in directory.rglob(pattern) if path.name != "recipe.json")
    return {path: path.stat().st_mtime_ns for path in paths if path.is_file()}


def read_json(path):
    return json.loads(path.read_text())


def write_flipped_labels(source, destination):
    """Copy a database with other labels, but the same ids, sizes and class totals."""
    samples = [replace(sample, labels=sample.labels[::-1]) for sample in Database(source)]
    write_database(destination, LABEL_SET, samples)
    return destination


def convert_to_version_1(config):
    """Rewrite the directory's JSON files in the formats of release 0.2.0."""

    def edit_json(path, removed_key, **changes):
        fields = read_json(path) | {"format_version": 1} | changes
        fields.pop(removed_key, None)
        path.write_text(json.dumps(fields))

    directory = config.output_directory
    fixed_options = read_json(directory / "recipe.json")["terms"] | {
        "data": compute_version_1_fingerprint(config.database),
        "val": compute_version_1_fingerprint(config.validation_database),
    }
    edit_json(directory / "recipe.json", None, terms=fixed_options)
    for path in directory.glob("scores/*/measures.json"):
        edit_json(path, "val")
    for path in directory.glob("*/run.json"):
        starts = [read_json(path)["starts"][0] | {"time": "2020-01-01T00:00:00+00:00"}]
        fingerprint = compute_version_1_fingerprint(config.training_split)
        database = read_json(path)["data"] | {"fingerprint": fingerprint}
        edit_json(path, "weights_digests", starts=starts, data=database)
        path.with_name("training_images.json").unlink()
