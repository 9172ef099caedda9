"""Users' own nets: BatchNorm, several losses, and nets that cannot be deployed."""

import json
import os
import sys

import numpy as np
import pytest
from support.cli import (
    invoke_cli,
    run_cli,
    run_cli_expecting_error,
    start_cli_process,
    wait_for_process,
)
from support.training import build_train_command, read_flat_weights, read_losses, run_training
from training.test_mpi import ENVIRONMENT, MPIRUN, needs_mpi, start_ranks

from segaware.checkpoints.logs import read_log
from segaware.data import Database, LabelSet, Sample, write_database
from segaware.demo.shapes import LABEL_SET
from segaware.evaluation import evaluate
from segaware.nets.model import Model
from segaware.nets.weights import read_weights

DATA_LAYER = """layer { name: "data" type: "SegData" top: "data" top: "label"
    transform_param { mean_value: 128 scale: 0.02 } }"""


def format_convolution(name, bottom, fields="", channel_count=4):
    return f"""layer {{ name: "{name}" type: "Convolution" bottom: "{bottom}" top: "{name}" {fields}
        convolution_param {{ num_output: {channel_count} kernel_size: 1
                             weight_filler {{ type: "xavier" }} }} }}"""


def format_loss(bottom, fields=""):
    return f"""layer {{ name: "{bottom}_loss" type: "SoftmaxWithLoss" bottom: "{bottom}"
        bottom: "label" top: "{bottom}_loss" loss_param {{ normalization: FULL {fields} }} }}"""


def write_solver(directory, *layers):
    (directory / "net.prototxt").write_text("\n".join((DATA_LAYER, *layers)))
    path = directory / "solver.prototxt"
    path.write_text('net: "net.prototxt" base_lr: 0.05 lr_policy: "fixed" momentum: 0.9')
    return path


def write_batch_norm_solver(directory, fields=""):
    return write_solver(
        directory,
        format_convolution("features", "data"),
        f"""layer {{ name: "bn" type: "BatchNorm" bottom: "features" top: "features"
            batch_norm_param {{ {fields} }} }}""",
        format_convolution("logits", "features"),
        format_loss("logits"),
    )


def read_statistics(run):
    mean, variance, weight_sum = read_weights(str(run)).layers["bn"]
    return np.stack([mean, variance]) / weight_sum


def read_starts(run):
    return json.loads((run / "run.json").read_text())["starts"]


def test_run_reports_batch_of_live_statistics(shapes_database, tmp_path):
    solver = write_batch_norm_solver(tmp_path)
    command = build_train_command(shapes_database, tmp_path / "whole", "--batch", 4, model=solver)
    result = invoke_cli(*command)
    assert "statistics over 4 images, the whole batch" in result.stdout
    assert "BatchNorm" not in result.stderr

    run, options = tmp_path / "split", ("--batch", 4, "--iter-size", 4)
    command = build_train_command(shapes_database, run, *options, model=solver)
    for result in (invoke_cli(*command), invoke_cli("train", "--resume", run)):
        assert "over 1 image (one micro-batch), not over the batch of 4" in result.stderr
        assert "depends on --iter-size" in result.stderr
    assert [start["statistics_batch_size"] for start in read_starts(run)] == [1, 1]


def test_frozen_statistics_make_update_independent_of_iter_size(shapes_database, tmp_path):
    solver, runs = write_batch_norm_solver(tmp_path, "use_global_stats: true"), []
    for iter_size in (1, 2):
        runs.append(run := tmp_path / str(iter_size))
        command = build_train_command(shapes_database, run, "--iter-size", iter_size, model=solver)
        result = invoke_cli(*command)
        assert result.returncode == 0 and "BatchNorm" not in result.stdout + result.stderr
        assert "statistics_batch_size" not in read_starts(run)[0]
    np.testing.assert_allclose(*map(read_flat_weights, runs), atol=1e-5)


def test_validation_uses_stored_statistics(shapes_database, tmp_path):
    solver = write_batch_norm_solver(tmp_path, "use_global_stats: false")
    options = "--val", shapes_database, "--iterations", 30
    run = run_training(shapes_database, tmp_path / "run", *options, model=solver)
    layers, (mean, variance) = read_weights(str(run)).layers, read_statistics(run)

    def apply_convolution(name, values):
        kernel, bias = layers[name]
        return values @ kernel[:, :, 0, 0].T + bias

    class ReferenceModel:
        label_set = LABEL_SET

        def scores(self, image):
            features = apply_convolution("features", (image[..., ::-1] - 128.0) * 0.02)
            logits = apply_convolution("logits", (features - mean) / np.sqrt(variance + 1e-5))
            return logits.transpose(2, 0, 1).astype(np.float32)

    with Database(shapes_database) as database:
        image, expected = database[0].image, evaluate(ReferenceModel(), database).mean_iou
    np.testing.assert_allclose(
        Model.load(run).scores(image), ReferenceModel().scores(image), atol=1e-4
    )
    (entry,) = read_log(run / "validation.jsonl")
    assert entry["mean_iou"] == pytest.approx(expected, abs=1e-3)


# Each rank saves its own copy of the statistics after every update.
SAVE_STATISTICS = """
import os, numpy as np
from segaware.training.solver import Solver
apply_update = Solver.step
def apply_update_and_save(solver):
    loss = apply_update(solver)
    path = os.path.join(os.path.dirname(__file__), "rank" + os.environ["OMPI_COMM_WORLD_RANK"])
    np.save(path, np.concatenate([blob.data for blob in solver.net.params["bn"]]))
    return loss
Solver.step = apply_update_and_save
"""


@needs_mpi
def test_ranks_store_mean_of_their_statistics(shapes_database, tmp_path):
    """Two ranks see the two micro-batches of `--iter-size 2`, so the means must be equal."""
    solver = write_batch_norm_solver(tmp_path, "moving_average_fraction: 1")
    (tmp_path / "sitecustomize.py").write_text(SAVE_STATISTICS)
    environment = ENVIRONMENT | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    command = build_train_command(shapes_database, tmp_path / "ranks", "--batch", 4, model=solver)
    result = wait_for_process(start_cli_process(*command, launcher=MPIRUN, env=environment))
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("over 2 images (one micro-batch), not over the batch of 4") == 1
    np.testing.assert_array_equal(np.load(tmp_path / "rank0.npy"), np.load(tmp_path / "rank1.npy"))

    options = "--batch", 4, "--iter-size", 2
    single = run_training(shapes_database, tmp_path / "single", *options, model=solver)
    np.testing.assert_allclose(read_losses(tmp_path / "ranks"), read_losses(single), rtol=1e-4)
    np.testing.assert_allclose(
        read_statistics(tmp_path / "ranks"), read_statistics(single), rtol=1e-4, atol=1e-6
    )


@needs_mpi
def test_ranks_resume_batch_norm_bit_identically(shapes_database, tmp_path):
    solver, run = write_batch_norm_solver(tmp_path), tmp_path / "run"
    command = build_train_command(shapes_database, run, "--snapshot-every", 2, model=solver)
    assert wait_for_process(start_ranks(*command)).returncode == 0
    expected = read_flat_weights(run).tobytes()
    resumed = wait_for_process(start_ranks("train", "--resume", run / "net_iter_2.solverstate"))
    assert resumed.returncode == 0, resumed.stderr
    assert read_flat_weights(run).tobytes() == expected


def write_two_head_solver(directory):
    heads = (format_convolution(name, "data") + format_loss(name) for name in ("left", "right"))
    return write_solver(directory, *heads)


@pytest.mark.parametrize("output_blob", ["left", "right"])
def test_output_blob_is_deployed_and_stored(shapes_database, tmp_path, output_blob):
    solver, run = write_two_head_solver(tmp_path), tmp_path / "run"
    run_training(shapes_database, run, "--output", output_blob, model=solver)
    assert list(Model.load(run).net.params) == [output_blob]
    assert json.loads((run / "run.json").read_text())["options"]["output_blob"] == output_blob

    run_cli("train", "--resume", run, "--val", shapes_database)
    for path in set(run.iterdir()) - {run / "run.json"}:
        path.unlink()
    run_cli("train", "--resume", run)
    assert list(Model.load(run).net.params) == [output_blob]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [((), "set --output to one of left, right"), (("--output", "middle"), "got middle")],
)
def test_ambiguous_or_unknown_output_is_refused(
    shapes_database, tmp_path, options, expected_message
):
    solver, run = write_two_head_solver(tmp_path), tmp_path / "run"
    command = build_train_command(shapes_database, run, *options, model=solver)
    assert expected_message in run_cli_expecting_error(*command)
    assert not run.exists()


TRAIN_ONLY, TEST_ONLY = "include { phase: TRAIN }", "include { phase: TEST }"


@pytest.mark.parametrize(
    ("layers", "expected_message"),
    [
        ([format_convolution("logits", "label")], "depends on the labels"),
        (
            [
                format_convolution("features", "data", TRAIN_ONLY),
                format_convolution("logits", "features"),
            ],
            "not computed from the image in the TEST phase",
        ),
        (
            [
                format_convolution("logits", "data"),
                format_convolution("scores", "logits", TEST_ONLY),
            ],
            "for layer scores, but the TRAIN phase has no such layer",
        ),
        (
            [
                format_convolution("features", "data", TRAIN_ONLY),
                format_convolution("features", "data", TEST_ONLY, channel_count=5),
                format_convolution("logits", "features"),
            ],
            "weights of shape 5x3x1x1 + 5 for layer features",
        ),
    ],
)
def test_undeployable_net_is_refused(shapes_database, tmp_path, layers, expected_message):
    solver, run = write_solver(tmp_path, *layers, format_loss("logits")), tmp_path / "run"
    message = run_cli_expecting_error(*build_train_command(shapes_database, run, model=solver))
    assert expected_message in message
    assert not run.exists()


@pytest.mark.parametrize(
    ("has_void", "options", "expected_message"),
    [
        (False, ("--crop", 17), None),
        (False, ("--crop", 25), "a crop of 25 pads the smallest image with void"),
        (False, ("--crop", 17, "--scale", 0.5, 1), "--crop of at most 10"),
        (True, ("--crop", 17), "has void pixels"),
    ],
)
def test_loss_that_ignores_class_must_not_receive_void(
    tmp_path, has_void, options, expected_message
):
    labels = np.ones((20, 30), np.uint16)
    labels[0, 0] = 255 if has_void else 0
    database, run = tmp_path / "db", tmp_path / "run"
    write_database(database, LABEL_SET, [Sample("a", np.zeros((20, 30, 3), np.uint8), labels)])
    layers = format_convolution("logits", "data"), format_loss("logits", "ignore_label: 0")
    command = build_train_command(database, run, *options, model=write_solver(tmp_path, *layers))
    if expected_message is None:
        run_cli(*command)
    else:
        assert expected_message in run_cli_expecting_error(*command)
        assert not run.exists()


def test_validation_classes_are_checked_without_class_loss(shapes_database, tmp_path):
    loss = 'layer { name: "loss" type: "Reduction" bottom: "scores" top: "loss" loss_weight: 1 }'
    solver, run = write_solver(tmp_path, format_convolution("scores", "data"), loss), tmp_path / "r"
    sample = Sample("a", np.zeros((9, 9, 3), np.uint8), np.zeros((9, 9), np.uint16))
    write_database(tmp_path / "val", LabelSet.from_names("abcde"), [sample])
    command = build_train_command(shapes_database, run, "--val", tmp_path / "val", model=solver)
    assert "has 5 classes, but the model has 4" in run_cli_expecting_error(*command)
    assert not run.exists()


def test_non_finite_weights_are_not_saved(shapes_database, tmp_path):
    """The last update overflows, so no later loss reveals it."""
    solver, run = write_two_head_solver(tmp_path), tmp_path / "run"
    solver.write_text(solver.read_text() + " weight_decay: 1e30")
    options = "--output", "left", "--iterations", 1, "--lr", 1e30
    command = build_train_command(shapes_database, run, *options, model=solver)
    message = run_cli_expecting_error(*command)
    assert "diverged after 1 iterations: the weights of layer left are not finite" in message
    assert not list(run.glob("*_iter_*"))


def test_losses_may_share_name_and_declare_no_top(shapes_database, tmp_path):
    losses = [
        f'layer {{ name: "loss" type: "SoftmaxWithLoss" bottom: "{name}" bottom: "label" }}'
        for name in ("side", "scores")
    ]
    side_output = format_convolution("side", "data")
    solver = write_solver(
        tmp_path,
        side_output,
        *losses[:1],
        *losses[:1],
        format_convolution("scores", "side"),
        losses[1],
    )
    assert len(read_losses(run_training(shapes_database, tmp_path / "run", model=solver))) == 4
    command = build_train_command(shapes_database, tmp_path / "nan", "--lr", 1e30, model=solver)
    message = run_cli_expecting_error(*command)
    assert "layer scores is the first whose output is not finite" in message
