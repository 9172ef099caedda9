"""The inputs of an update: samples, class weights, micro-batches and the seed."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.cli import run_cli
from support.training import (
    convert_to_sgd,
    read_flat_weights,
    read_losses,
    run_training,
    write_custom_solver,
)

import caffe
from segaware.checkpoints.model_metadata import read_model_metadata
from segaware.data import LabelSet, Sample, write_database
from segaware.demo.shapes import LABEL_SET
from segaware.nets.model import Model


def write_uniform_database(path, label, size):
    image = np.random.default_rng(0).integers(0, 256, (size, size, 3), np.uint8)
    write_database(path, LABEL_SET, [Sample("a", image, np.full((size, size), label, np.uint16))])
    return path


@pytest.mark.parametrize("model", ["small", "small-segaware", "embedding"])
def test_loss_decreases(shapes_database, tmp_path, model):
    options = ("--iterations", 12 if model == "embedding" else 60, "--batch", 7, "--no-mirror")
    loss = read_losses(run_training(shapes_database, tmp_path, *options, "--crop", 41, model=model))
    assert loss[-1] < 0.8 * loss[0]


def test_seed_determines_weights(shapes_database, tmp_path):
    first, repeated, other = (
        read_flat_weights(run_training(shapes_database, tmp_path / name, *seed))
        for name, seed in (("first", ()), ("again", ()), ("other", ("--seed", 1)))
    )
    assert first.tobytes() == repeated.tobytes()
    assert not np.allclose(first, other)


DICE_LAYER = 'layer { name: "dice" type: "DiceLoss" bottom: "scores" bottom: "label" top: "dice" }'


@pytest.mark.parametrize(
    ("clipping", "extra_layer"), [("", ""), ("clip_gradients: 0.05", ""), ("", DICE_LAYER)]
)
def test_update_is_independent_of_iter_size(shapes_database, tmp_path, clipping, extra_layer):
    solver = write_custom_solver(
        shapes_database,
        tmp_path / "net",
        edit_net=lambda text: text + extra_layer,
        edit_solver=lambda text: convert_to_sgd(text) + clipping,
    )
    options = ("--batch", 30, "--scale", 0.3, 1.5, "--class-weights", "1,3,2,5", "--iterations", 3)
    unsplit_run, *split_runs = (
        run_training(
            shapes_database,
            tmp_path / str(iter_size),
            *options,
            "--iter-size",
            iter_size,
            model=solver,
        )
        for iter_size in (1, 6, 30)
    )
    initial = read_flat_weights(
        run_training(shapes_database, tmp_path / "start", "--iterations", 0, model=solver)
    )
    update = read_flat_weights(unsplit_run) - initial
    for split_run in split_runs:
        assert np.linalg.norm(
            read_flat_weights(split_run) - initial - update
        ) < 1e-3 * np.linalg.norm(update)
        np.testing.assert_allclose(read_losses(split_run), read_losses(unsplit_run), rtol=1e-5)


def test_image_smaller_than_crop_is_padded_with_void(tmp_path):
    database = write_uniform_database(tmp_path / "db", label=1, size=5)
    first = read_losses(run_training(database, tmp_path / "run", model="small"))[0]
    assert first == pytest.approx(np.log(4) * 5**2 / 17**2, rel=0.15)


@pytest.mark.parametrize("model", ["small-segaware", "embedding"])
def test_void_batch_changes_no_weights(tmp_path, model):
    database = write_uniform_database(tmp_path / "db", label=255, size=20)
    run = run_training(database, tmp_path / "run", model=model)
    assert read_losses(run) == [0] * 4
    initial = run_training(database, tmp_path / "start", "--iterations", 0, model=model)
    np.testing.assert_array_equal(read_flat_weights(run), read_flat_weights(initial))


@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(
    height=st.integers(16, 60),
    width=st.integers(16, 60),
    crop=st.integers(9, 70),
    scales=st.tuples(st.floats(0.5, 2), st.floats(0.5, 2)),
    seed=st.integers(0, 2**31 - 1),
)
def test_augmentation_keeps_image_and_labels_aligned(
    tmp_path_factory, height, width, crop, scales, seed
):
    """Red is 4 x the column and green 4 x the row, and the label encodes the same position."""
    directory = tmp_path_factory.mktemp("transform")
    y, x = np.indices((height, width))
    sample = Sample(
        "a", np.dstack([4 * x, 4 * y, 0 * x]).astype(np.uint8), (64 * y + x).astype("u2")
    )
    write_database(directory / "db", LabelSet(("",) * 4096, ((0, 0, 0),) * 4096, 65535), [sample])
    options = ("--crop", crop, "--scale", *sorted(scales), "--seed", seed, "--batch", 24)
    run_cli("net", "embedding", "--data", directory / "db", "--out", directory, *options)
    solver = caffe.get_solver(str(directory / "solver.prototxt"))
    solver.net.forward(end="data")
    preprocessing = read_model_metadata(directory).preprocessing
    directions = set()
    for image, (labels,) in zip(
        *(solver.net.blobs[n].data for n in ("data", "label")), strict=True
    ):
        is_labeled = labels != 65535
        assert not image[:, ~is_labeled].any()
        _, green, red = image[:, is_labeled] / preprocessing.scale + np.c_[list(preprocessing.mean)]
        np.testing.assert_allclose(red / 4, labels[is_labeled] % 64, atol=0.75)
        np.testing.assert_allclose(green / 4, labels[is_labeled] // 64, atol=0.75)
        directions.add(np.sign(red[-1] - red[0]))
    assert directions == {-1, 1}


CUSTOM_NET = """
layer { name: "in" type: "SegData" top: "image" top: "truth" include { phase: TRAIN }
        transform_param { crop_size: 17 mean_value: 128 scale: 0.02 } }
layer { name: "in" type: "SegData" top: "image" top: "truth" include { phase: TEST } }
layer { name: "conv" type: "Convolution" bottom: "image" top: "scores"
        convolution_param { num_output: 4 kernel_size: 1 stride: 2 } }
layer { name: "shrink" type: "Interp" bottom: "truth" top: "small_truth"
        interp_param { shrink_factor: 2 mode: SUBSAMPLE } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "scores" bottom: "small_truth" top: "loss" }
"""


def test_custom_net_trains_and_predicts_at_full_size(shapes_database, tmp_path):
    windows_format = {"encoding": "utf-8-sig", "newline": "\r\n"}
    (tmp_path / "my net.prototxt").write_text(CUSTOM_NET, **windows_format)
    solver = 'net: "my net.prototxt"\nbase_lr: 0.1\nlr_policy: "fixed"\ntest_iter: 1\n'
    (tmp_path / "solver").write_text(solver, **windows_format)
    first = run_training(shapes_database, tmp_path / "first", model=tmp_path / "solver")
    assert Model.load(first).scores(np.zeros((12, 7, 3), np.uint8)).shape == (4, 12, 7)

    (tmp_path / "solver").write_text(solver + 'weights: "first/net_iter_4.caffemodel"')
    second = run_training(
        shapes_database, tmp_path / "second", "--iterations", 0, model=tmp_path / "solver"
    )
    np.testing.assert_array_equal(read_flat_weights(second), read_flat_weights(first))
