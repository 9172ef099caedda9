"""Helpers that train tiny runs and read their results."""

import hashlib
import time

import numpy as np
from support.cli import run_cli

from segaware.checkpoints.logs import read_log
from segaware.data import Database
from segaware.nets.weights import read_weights


def build_train_command(database, output_directory, *options, model="small-segaware"):
    """`options` come last, so they override the defaults."""
    defaults = ("--iterations", 4, "--batch", 2, "--crop", 17)
    return ("train", model, "--data", database, "--out", output_directory, *defaults, *options)


def run_training(database, output_directory, *options, **keywords):
    run_cli(*build_train_command(database, output_directory, *options, **keywords))
    return output_directory


def write_custom_solver(database, directory, edit_net=str, edit_solver=str, model="small-segaware"):
    """Write a generated model's prototxt files, edit their text, and return the solver's path."""
    run_cli("net", model, "--data", database, "--out", directory, "--batch", 2, "--crop", 17)
    for name, edit in (("train.prototxt", edit_net), ("solver.prototxt", edit_solver)):
        (directory / name).write_text(edit((directory / name).read_text()))
    return directory / "solver.prototxt"


def convert_to_sgd(solver_text):
    """Adam is invariant to the gradient's scale, so tests of that scale need SGD."""
    return solver_text.replace('"Adam"', '"SGD"').replace("base_lr: 0.003", "base_lr: 0.02")


def read_flat_weights(run):
    layers = read_weights(str(run)).layers
    return np.concatenate([blob.ravel() for blobs in layers.values() for blob in blobs])


def read_losses(run):
    return [entry["loss"] for entry in read_log(run / "metrics.jsonl")]


def compute_version_1_fingerprint(path):
    """Return the fingerprint that release 0.2.0 stored in run.json and recipe.json."""
    with Database(path) as database:
        info = database.info
        totals = (info.label_set.class_names, sorted(info.size_counts.items()), info.class_pixels)
        return hashlib.sha256(repr((totals, database.ids)).encode()).hexdigest()


def wait_until(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.0005)
