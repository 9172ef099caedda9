"""Symmetric windows compute each pair once, and `forward_only` stores no distances or parities."""

import numpy as np
import pytest
from layers import cases
from support import layer_reference as reference
from support.layer_harness import (
    Net,
    assert_close,
    assert_matches,
    create_case_net,
    format_layer,
    run_case,
)
from support.layer_reference import Window

VOID_LABEL = 3
# Planes of one pixel, of a partial vector and of several blocks; windows that exceed the plane.
GEOMETRIES = [
    ((2, 3, 1, 1), Window.create_square(3)),
    ((2, 1, 4, 7), Window.create_square(1)),
    ((3, 5, 3, 2), Window.create_square(9)),
    ((1, 9, 2, 19), Window.create_square(5, dilation=2)),
    ((2, 2, 19, 2), Window.create_square(5, dilation=2)),
    ((2, 13, 23, 29), Window.create_square(3, dilation=12)),
    ((1, 6, 32, 32), Window.create_square(7)),
    ((1, 4, 2, 600), Window((3, 5), (1, 1), (1, 6), (1, 3))),
]
each_geometry = pytest.mark.parametrize(("shape", "window"), GEOMETRIES, ids=str)
each_norm = pytest.mark.parametrize("norm", ["L1", "L2", "SQUARED_L2"])


def create_inputs(shape):
    rng = np.random.default_rng(0)
    return {
        "embedding": rng.normal(size=shape).astype(np.float32) / shape[1] ** 0.75,
        "labels": rng.integers(VOID_LABEL + 1, size=(shape[0], 1, *shape[2:])).astype(np.float32),
    }


def format_layers(window, norm="L1", parity_window=None, balance=False):
    distances = cases.Im2Dist(shape=(), window=window, norm=norm)
    parities = cases.Im2Parity(shape=(), window=parity_window or window, ignore_label=VOID_LABEL)
    return [
        format_layer(
            "Im2Dist", ["embedding"], distances.settings, top="distances", name="distances"
        ),
        format_layer("Im2Parity", ["labels"], parities.settings, top="parities", name="parities"),
        format_layer(
            "EmbeddingLoss",
            ["distances", "parities"],
            cases.EmbeddingLoss(shape=(), balance=balance).settings,
        ),
    ]


def compute_reference_loss(inputs, window, norm="L1", parity_window=None, balance=False):
    distances = reference.compute_distances(inputs["embedding"].astype(np.float64), window, norm)
    parities = reference.compute_parities(inputs["labels"], parity_window or window, VOID_LABEL)
    return reference.compute_embedding_loss(distances, parities, 0.5, 2, balance, "VALID")


def run_forward_only(layers, inputs, retained_blobs=()):
    net = Net("".join(layers), inputs)
    net.blobs["top"].data[...] = np.nan
    net.net.forward_only(list(retained_blobs))
    return net


@each_geometry
@each_norm
def test_symmetric_distances_match_the_reference(shape, window, norm, dtype):
    case = cases.Im2Dist(shape=shape, window=window, norm=norm)
    assert_matches(run_case(create_case_net(case, dtype), case), case, dtype)


@each_geometry
@each_norm
@pytest.mark.parametrize("balance", [False, True])
def test_fused_loss_matches_the_reference(shape, window, norm, balance, backend):
    inputs = create_inputs(shape)
    net = run_forward_only(format_layers(window, norm, balance=balance), inputs)
    expected = compute_reference_loss(inputs, window, norm, balance=balance)
    assert_close(net.get_data("top"), expected, np.float32)


@pytest.mark.parametrize(
    ("window", "parity_window"),
    [
        (Window.create_square(3), Window.create_square(3, dilation=2)),
        (Window.create_square(3, stride=2), None),
        (Window.create_square(3, pad=0), None),
    ],
    ids=str,
)
def test_other_windows_match_the_reference(window, parity_window, backend):
    inputs = create_inputs((2, 5, 9, 11))
    net = run_forward_only(format_layers(window, parity_window=parity_window), inputs)
    expected = compute_reference_loss(inputs, window, parity_window=parity_window)
    assert_close(net.get_data("top"), expected, np.float32)


def test_parities_may_precede_distances(backend):
    inputs, window = create_inputs((2, 5, 9, 11)), Window.create_square(3)
    distances, parities, loss = format_layers(window)
    net = run_forward_only([parities, distances, loss], inputs)
    assert_close(net.get_data("top"), compute_reference_loss(inputs, window), np.float32)


@pytest.mark.parametrize("name", ["distances", "parities"])
def test_retained_blob_is_stored(name, backend):
    inputs, layers = create_inputs((2, 5, 9, 11)), format_layers(Window.create_square(3))
    expected = Net("".join(layers), inputs).forward(name)
    np.testing.assert_array_equal(run_forward_only(layers, inputs, [name]).get_data(name), expected)


def test_non_finite_embedding_reaches_only_its_own_pairs(backend):
    """A vector that wraps around a row's end, or runs into the next plane, reads other pixels."""
    inputs, window = create_inputs((1, 5, 9, 11)), Window.create_square(3)
    inputs["labels"][..., [0, -1]] = inputs["labels"][..., 0, :] = VOID_LABEL
    expected_loss = compute_reference_loss(inputs, window)
    inputs["embedding"][..., 0] = inputs["embedding"][..., 0, :] = np.nan
    net = run_forward_only(format_layers(window), inputs)
    assert_close(net.get_data("top"), expected_loss, np.float32)
    assert np.isfinite(net.forward("distances")[..., 2:, 2:]).all()
