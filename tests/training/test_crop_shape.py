"""Rectangular crops: `--crop HxW`, and a pair in Python."""

import numpy as np
import pytest
from support.training import read_flat_weights, run_training, write_custom_solver

import segaware
from segaware.graph.crop import get_crop_shape
from segaware.nets.definition import read_definition
from segaware.utils.errors import UserError


@pytest.mark.parametrize(("model", "expected"), [("small", (33, 73)), ("deeplab-resnet", (33, 81))])
def test_crop_sides_are_aligned_separately(model, expected):
    definition = segaware.generate_net(model, class_count=3, crop_size=[30, 70])
    assert get_crop_shape(definition.data_layer) == expected
    assert definition.build_deploy_net().layer[0].input_param.shape[0].dim == [1, 3, *expected]


def test_square_pair_equals_single_size():
    pair, single = (segaware.generate_net("small", crop_size=size) for size in ((33, 33), 33))
    assert pair.net == single.net


def test_rectangular_run_predicts_and_resumes(shapes_database, tmp_path):
    run = run_training(shapes_database, tmp_path, "--crop", "17x41", "--snapshot-every", 2)
    expected = read_flat_weights(run)
    model = segaware.train_model(resume=run / "small-segaware_iter_2.solverstate")
    np.testing.assert_array_equal(read_flat_weights(run), expected)
    assert model.scores(np.zeros((50, 12, 3), np.uint8)).shape == (4, 50, 12)
    for path in run.glob("*_iter_*"):
        path.unlink()
    segaware.train_model(resume=run)
    np.testing.assert_array_equal(read_flat_weights(run), expected)


def test_crop_option_replaces_either_form(shapes_database, tmp_path):
    solver = write_custom_solver(shapes_database, tmp_path / "net")
    for crop, expected in ("25x17", (25, 17)), ("33", (33, 33)):
        run = run_training(shapes_database, tmp_path / crop, "--crop", crop, model=solver)
        solver = run / "solver.prototxt"
        assert get_crop_shape(read_definition(solver).data_layer) == expected


@pytest.mark.parametrize("size", [(), (33,), (33, 33, 33), (33, 3), (33, 33.5), ((33, 33), 33)])
def test_invalid_crop_size_is_rejected(size):
    with pytest.raises(UserError, match="`crop_size` must be"):
        segaware.generate_net("small", crop_size=size)
