"""The loaded model is the trained one, also after training with Caffe's solver directly."""

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from support.cli import run_cli, run_cli_expecting_error
from support.training import write_custom_solver

import caffe
from segaware import UserError
from segaware.checkpoints.model_directory import find_weights
from segaware.data import Database, LabelSet, Sample, write_database
from segaware.evaluation import evaluate
from segaware.evaluation.scoring import check_same_classes
from segaware.nets.model import Model

IMAGE = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)


def edit_file(path, pattern, replacement):
    text, count = re.subn(pattern, replacement, path.read_text(), count=1)
    assert count == 1
    path.write_text(text)


def run_solver(solver_path, iteration_count):
    edit_file(solver_path, r"max_iter: \d+", f"max_iter: {iteration_count}")
    caffe.get_solver(solver_path).solve()
    return solver_path.parent


@pytest.fixture(name="solver_path")
def create_solver_path(shapes_database, tmp_path):
    return write_custom_solver(shapes_database, tmp_path / "net", model="small")


def test_commands_use_and_report_the_latest_snapshot(shapes_database, solver_path, tmp_path):
    directory = run_solver(solver_path, 3)
    os.utime(directory / "small_iter_3.caffemodel", (1, 1))
    expected = str(run_solver(solver_path, 2) / "small_iter_2.caffemodel")
    options = "--data", shapes_database, "--json", tmp_path / "scores.json"
    assert expected in run_cli("eval", directory, *options)
    assert json.loads(options[-1].read_text())["snapshot"] == expected
    assert run_cli("compare", directory, directory, *options).count(expected) == 2
    assert json.loads(options[-1].read_text())["snapshot_b"] == expected
    assert expected in run_cli(
        "predict", directory, "--data", shapes_database, "--out", tmp_path / "labels"
    )


@pytest.mark.parametrize(
    ("max_iter", "mtimes", "is_run", "expected"),
    [
        (300, {"a_iter_100": 1, "a_iter_300": 2}, False, "a_iter_300"),
        (300, {"a_iter_100": 1, "a_iter_300": 1}, False, "a_iter_300"),
        (200, {"a_iter_300": 1, "a_iter_200": 2}, False, "a_iter_200"),
        (200, {"a_iter_300": 1, "a_iter_200": 2}, True, "a_iter_200"),
        (300, {"b_iter_300": 1, "a_iter_100": 2}, False, "a_iter_100"),
        (300, {"a_iter_300": 1, "a_iter_100": 2}, True, "a_iter_300"),  # A copied run.
        (300, {"a_iter_300": 1, "a_iter_100": 2}, False, None),  # An interrupted second training.
        (
            200,
            {"a_iter_200": 1, "a_iter_300": 2},
            False,
            None,
        ),  # A copy of binary_directory trainings.
        (200, {"a_iter_200": 1, "a_iter_300": 1}, False, None),
        (300, {"a_iter_300": 1, "b_iter_300": 2}, True, None),
        (None, {"a_iter_200": 1, "a_iter_300": 2}, False, "a_iter_300"),
        (None, {"a_iter_300": 1, "a_iter_200": 2}, False, None),
    ],
)
def test_snapshot_selection_requires_consistent_solver_and_mtimes(
    tmp_path, max_iter, mtimes, is_run, expected
):
    if max_iter:
        (tmp_path / "solver.prototxt").write_text(f'max_iter: {max_iter} snapshot_prefix: "/x/a"')
    if is_run:
        (tmp_path / "run.json").touch()
    for name, mtime in mtimes.items():
        (path := tmp_path / f"{name}.caffemodel").touch()
        os.utime(path, (mtime, mtime))
    if expected:
        assert find_weights(tmp_path).stem == expected
    else:
        with pytest.raises(UserError, match="ambiguous"):
            find_weights(tmp_path)


@pytest.mark.parametrize("prefix", ["saved/first/small", "saved/first"])
def test_snapshots_in_a_subdirectory_are_found_after_a_move(
    shapes_database, solver_path, tmp_path, prefix
):
    (solver_path.parent / "saved/first").mkdir(parents=True)
    edit_file(
        solver_path, r"snapshot_prefix: .*", f'snapshot_prefix: "{solver_path.parent / prefix}"'
    )
    directory = run_solver(solver_path, 2).rename(tmp_path / "moved")
    (snapshot,) = directory.glob("saved/first/*.caffemodel")
    for path in (directory, snapshot):
        model = Model.load(path)
        assert (model.snapshot, model.directory) == (snapshot, directory)
    assert (
        run_cli("compare", directory, snapshot, "--data", shapes_database).count(str(snapshot)) == 2
    )


@pytest.mark.parametrize(
    ("pattern", "replacement", "cause"),
    [
        ('"ReLU"', '"TanH"', "trained with type TanH, but .* has ReLU"),
        (r"pad: 1\n", "pad: 2 dilation: 2\n", "trained with convolution_param.pad 2"),
        ('"ReLU"', '"ReLU" relu_param { negative_slope: 0.5 }', "negative_slope 0.5"),
        (r'layer {[^}]*"ReLU"[^}]*}', "", "trained with type Convolution, but .* has ReLU"),
    ],
)
def test_load_rejects_a_stale_deploy_net(solver_path, pattern, replacement, cause):
    edit_file(solver_path.with_name("train.prototxt"), pattern, replacement)
    directory = run_solver(solver_path, 1)
    with pytest.raises(UserError, match=f"does not match .*deploy.prototxt: .*{cause}"):
        Model.load(directory)
    edit_file(directory / "deploy.prototxt", pattern, replacement)
    assert Model.load(directory).scores(IMAGE).shape == (4, 20, 30)


def test_load_accepts_differences_that_do_not_affect_inference(solver_path):
    directory = run_solver(solver_path, 1)
    expected = Model.load(directory).scores(IMAGE)
    edit_file(
        directory / "deploy.prototxt", r'name: "\w+"\s+type: "ReLU"', 'name: "r" type: "ReLU"'
    )
    edit_file(directory / "deploy.prototxt", r"pad: 1\n", "pad: 1 dilation: 1 group: 1\n")
    edit_file(directory / "deploy.prototxt", '"msra"', '"xavier"')
    np.testing.assert_array_equal(Model.load(directory).scores(IMAGE), expected)


@pytest.mark.parametrize("phase", ["TRAIN", "TEST"])
def test_load_accepts_a_phase_specific_layer(shapes_database, solver_path, tmp_path, phase):
    edit_file(
        solver_path.with_name("train.prototxt"), '"ReLU"', f'"ReLU" include {{ phase: {phase} }}'
    )
    run_cli(
        "train",
        solver_path,
        "--data",
        shapes_database,
        "--out",
        tmp_path / "run",
        "--iterations",
        1,
    )
    assert Model.load(tmp_path / "run").scores(IMAGE).shape == (4, 20, 30)


def write_binary_task(directory, class_names=("dark", "bright")):
    """A pixel's class is its brightness. Most labels are void."""
    random = np.random.default_rng(0)
    samples = []
    for index in range(4):
        labels = random.integers(0, 2, (17, 17), np.uint16)
        image = np.uint8(labels[..., None] * [200, 200, 200] + 20)
        labels[5:] = 255
        samples.append(Sample(str(index), image, labels))
    write_database(directory / "db", LabelSet.from_names(class_names), samples)
    (directory / "solver.prototxt").write_text(
        """base_lr: 0.5 lr_policy: "fixed" max_iter: 30 net_param {
        layer { name: "data" type: "SegData" top: "data" top: "label"
          seg_data_param { batch_size: 1 }
          transform_param { crop_size: 17 mean_value: 120 scale: 0.01 } }
        layer { name: "logit" type: "Convolution" bottom: "data" top: "logit"
          convolution_param { num_output: 1 kernel_size: 1 } }
        layer { name: "loss" type: "SigmoidCrossEntropyLoss" bottom: "logit" bottom: "label"
          top: "loss" loss_param { normalization: VALID } } }"""
    )
    return "train", directory / "solver.prototxt", "--data", directory / "db", "--out"


def test_one_channel_is_the_logit_of_two_classes(tmp_path):
    run = tmp_path / "run"
    run_cli(*write_binary_task(tmp_path), run)
    assert evaluate(Model.load(run), Database(tmp_path / "db")).mean_iou == 1
    scores = Model.load(run).scores(IMAGE)
    assert len(scores) == 2 and not scores[0].any()
    with (run / "deploy.prototxt").open("a") as file:
        file.write('layer { name: "probability" type: "Sigmoid" bottom: "scores" top: "scores" }')
    np.testing.assert_allclose(Model.load(run).scores(IMAGE), scores, atol=1e-3)


def test_one_channel_is_rejected_for_three_classes(tmp_path):
    message = run_cli_expecting_error(
        *write_binary_task(tmp_path, ("a", "b", "c")), tmp_path / "run"
    )
    assert "has 3 classes" in message and not (tmp_path / "run").exists()
    run_cli(
        *write_binary_task(binary_directory := tmp_path / "binary_directory"),
        binary_directory / "run",
    )
    model = Model.load(binary_directory / "run")
    metadata = replace(model.metadata, label_set=LabelSet.from_names("abc"))
    with pytest.raises(UserError, match="scores has 1 channel"):
        replace(model, metadata=metadata).scores(IMAGE)


@pytest.mark.parametrize(
    ("class_names", "cause"),
    [
        (("Dark ", "BRI GHT"), None),
        (("dark", "car"), "class 1 is 'bright' here, but 'car' in the model"),
        (("Bright", "Dark"), "'Bright' is class 1 here, but class 0 of the model"),
    ],
)
def test_class_names_must_match_except_for_case_and_spaces(tmp_path, class_names, cause):
    write_binary_task(tmp_path)
    arguments = LabelSet.from_names(class_names), Database(tmp_path / "db")
    if cause is None:
        check_same_classes(*arguments)
    else:
        with pytest.raises(UserError, match=cause):
            check_same_classes(*arguments)


def test_model_is_thread_safe(solver_path):
    directory = run_solver(solver_path, 1)
    images = [np.resize(IMAGE + shift, (40 + 9 * shift, 60, 3)) for shift in range(4)]
    expected = [Model.load(directory).scores(image) for image in images]
    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(Model.load(directory).scores, images * 10))
    for scores, reference in zip(actual, expected * 10, strict=True):
        np.testing.assert_allclose(scores, reference, atol=1e-6)
