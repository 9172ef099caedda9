"""`segaware.ops` against the float64 reference, and the flow example."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import layer_reference as reference
from support.layer_reference import Masking, Window

from segaware import UserError, ops

ROOT = Path(__file__).parents[2]
FLOW = ROOT.parent / "shared/data/middlebury_flow"

RANDOM = np.random.default_rng(0)
VALUES, EMBEDDING = RANDOM.normal(size=(2, 4, 9, 14)), RANDOM.random((2, 3, 9, 14))
WEIGHTS = RANDOM.normal(size=(6, 2, 3, 5))
WINDOW = Window(kernel=(3, 5), pad=(2, 2), dilation=(2, 1))


def assert_close(result, expected):
    assert (result.dtype, result.shape) == (np.float32, expected.shape)
    np.testing.assert_allclose(result, expected, atol=5e-5)


@pytest.mark.parametrize("norm", ["L1", "L2", "SQUARED_L2"])
def test_distances_and_bilateral(norm):
    assert_close(
        ops.distances(EMBEDDING, (3, 5), dilation=(2, 1), norm=norm),
        reference.compute_distances(EMBEDDING, WINDOW, norm),
    )
    mask = reference.compute_mask(EMBEDDING, 2.5, WINDOW, Masking(norm, "SUM"))
    assert_close(
        ops.bilateral(
            VALUES, EMBEDDING, (3, 5), dilation=(2, 1), hardness=2.5, passes=3, norm=norm
        ),
        reference.compute_bilateral(VALUES, mask, WINDOW, 3),
    )


@pytest.mark.parametrize("hardness", [1.5, np.arange(6.0)])
@pytest.mark.parametrize("normalization", ["MEAN", "SUM", "NONE"])
def test_convolve(hardness, normalization):
    window, bias = Window((3, 5), (2, 1), (0, 1), (2, 1)), np.arange(6.0)
    masks = (
        reference.compute_mask(EMBEDDING, value, window, Masking("L1", normalization))
        for value in np.broadcast_to(hardness, 6)
    )
    expected = [
        reference.compute_convolution(VALUES, mask, WEIGHTS, bias, window)[:, index]
        for index, mask in enumerate(masks)
    ]
    settings = {"stride": (2, 1), "pad": (0, 1), "dilation": (2, 1), "groups": 2}
    result = ops.convolve(
        VALUES, EMBEDDING, WEIGHTS, bias, hardness=hardness, normalization=normalization, **settings
    )
    assert_close(result, np.stack(expected, axis=1))


def test_convolve_keeps_the_size_and_at_hardness_0_is_plain():
    expected = reference.compute_convolution(
        VALUES, np.ones((2, 15, 9, 14)), WEIGHTS, np.zeros(6), WINDOW
    )
    result = ops.convolve(VALUES, EMBEDDING, WEIGHTS, hardness=0, dilation=(2, 1), groups=2)
    assert_close(result, expected)


@pytest.mark.parametrize("exclude_center", [False, True])
def test_crf(exclude_center):
    matrix, near = np.arange(16.0).reshape(4, 4) / 8, Window.create_square(5)
    positions = np.tile(np.indices((9, 14), float), (2, 1, 1, 1))
    terms = [
        (
            matrix,
            reference.compute_mask(EMBEDDING, 2, WINDOW, Masking("L1", "SUM", exclude_center)),
            WINDOW,
        ),
        (
            3 * np.eye(4),
            reference.compute_mask(positions, 1 / 8, near, Masking("SQUARED_L2", "SUM", True)),
            near,
        ),
    ]
    settings = {"spatial_weight": 3, "spatial_sigma": 2, "spatial_kernel": 5}
    settings["exclude_center"] = exclude_center
    result = ops.crf(
        VALUES, EMBEDDING, (3, 5), dilation=(2, 1), hardness=2, weight=matrix, passes=2, **settings
    )
    assert_close(result, reference.compute_crf(VALUES, terms, 2))


def test_resize_and_subsample():
    assert_close(ops.resize([[0, 4], [8, 12]], (2, 3)), np.array([[0, 2, 4], [8, 10, 12]]))
    assert_close(ops.subsample(VALUES, 4), VALUES[..., ::4, ::4])


def test_results_have_the_inputs_axes():
    batch = ops.bilateral(VALUES, EMBEDDING)
    assert_close(ops.bilateral(VALUES[1], EMBEDDING[1]), batch[1])
    assert_close(ops.bilateral(VALUES[1, 2], EMBEDDING[1]), batch[1, 2])
    assert ops.distances(EMBEDDING[0, 0]).shape == (9, 9, 14)
    assert ops.convolve(VALUES[0, 0], EMBEDDING[0, 0], WEIGHTS[:, :1]).shape == (6, 9, 14)


def test_any_type_and_layout_works_and_is_left_alone():
    image = np.uint8(255 * np.moveaxis(EMBEDDING[0], 0, -1))
    values = np.float32(VALUES[0])
    values.flags.writeable = False
    view = np.moveaxis(image, -1, 0)[:, ::-1]
    result = ops.bilateral(values, view, hardness=0.01, passes=2)
    assert_close(result, ops.bilateral(values, np.float32(view).copy(), hardness=0.01, passes=2))
    np.testing.assert_array_equal(values, np.float32(VALUES[0]))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: ops.bilateral(VALUES[0], np.zeros((9, 14, 3))), "Channels come before H and W"),
        (lambda: ops.bilateral(VALUES, EMBEDDING[0]), "must agree in N, H and W"),
        (lambda: ops.bilateral(VALUES * np.nan, EMBEDDING), "values holds NaN"),
        (lambda: ops.bilateral(VALUES, EMBEDDING * 1e300), "embedding holds NaN or infinity"),
        (lambda: ops.bilateral(VALUES * 1j, EMBEDDING), "real numbers"),
        (lambda: ops.bilateral(VALUES, EMBEDDING, 4), "must be odd"),
        (lambda: ops.bilateral(VALUES, EMBEDDING, 3.5), "kernel must be an integer"),
        (lambda: ops.bilateral(VALUES, EMBEDDING, passes=0), "passes must be an integer"),
        (lambda: ops.bilateral(VALUES, EMBEDDING, hardness=[1, 2]), "must be one number"),
        (lambda: ops.bilateral(VALUES, EMBEDDING, dilation=10**5), "16384"),
        (lambda: ops.bilateral(VALUES, EMBEDDING, dilation=2**31 - 1), "must be an integer"),
        (lambda: ops.distances(EMBEDDING, norm="L3"), "one of L1, L2, SQUARED_L2"),
        (lambda: ops.distances(np.zeros((3, 0, 4))), "not empty"),
        (lambda: ops.resize(np.zeros(5), 3), "must be H x W"),
        (lambda: ops.resize(VALUES, (1, 2, 3)), "rows, columns"),
        (lambda: ops.convolve(VALUES, EMBEDDING, WEIGHTS), "must be F x 4 x kh x kw"),
        (lambda: ops.crf(VALUES, EMBEDDING, weight=np.eye(3)), r"of shape \(4, 4\)"),
        (lambda: ops.crf(VALUES[0, 0], EMBEDDING[0]), "at least two classes"),
    ],
)
def test_invalid_argument_is_named(call, cause):
    with pytest.raises(UserError, match=cause):
        call()


def test_nothing_is_logged():
    code = "from segaware import ops; ops.resize([[1, 2]], 3)"
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stderr == b""
    )


@pytest.mark.skipif(not FLOW.is_dir(), reason="needs the Middlebury flow")
def test_the_example_beats_bilinear_upsampling_on_real_flow():
    example = runpy.run_path(str(ROOT / "examples/upsample_flow.py"))
    sequence = example["read_sequence"](FLOW, "RubberWhale")
    assert 0.01 < np.mean(~sequence.known) < 0.02
    coarse = sequence.subsample_flow()
    guided = example["upsample_guided"](coarse, sequence.colors, 10, 2)
    plain = example["upsample_bilinear"](coarse, sequence.known.shape)
    assert (
        0 < sequence.compute_end_point_error(guided) < 0.8 * sequence.compute_end_point_error(plain)
    )
