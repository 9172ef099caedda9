"""Interp's exactness guarantees, and the gradient of its size reference."""

import numpy as np
import pytest
from layers import cases
from support.layer_harness import Net, create_case_net, format_layer


@pytest.mark.parametrize("size", [(17, 25), (18, 31), (1, 8)], ids=str)
def test_subsampling_never_blends_labels(size, dtype):
    labels = np.random.default_rng(0).choice([0, 7, 255, 65535], (2, 1, *size))
    settings = "interp_param { mode: SUBSAMPLE shrink_factor: 8 }"
    net = Net(format_layer("Interp", ["labels"], settings), {"labels": labels}, dtype)
    np.testing.assert_array_equal(net.forward(), labels[:, :, ::8, ::8])


@pytest.mark.parametrize("factor", [3, 7, 8])
def test_outputs_at_integer_positions_are_exact(factor, dtype):
    zoom = cases.Interp(shape=(1, 2, 6, 12), zoom=factor)
    zoomed = create_case_net(zoom, dtype).forward()
    np.testing.assert_array_equal(zoomed[:, :, ::factor, ::factor], zoom.bottoms["x"])
    shrink = cases.Interp(shape=zoomed.shape, shrink=factor)
    shrunk = create_case_net(shrink, dtype).forward()
    np.testing.assert_array_equal(shrunk, shrink.bottoms["x"][:, :, ::factor, ::factor])


def test_size_reference_contributes_zero_gradient(dtype):
    """The blob also feeds another layer, so Split adds the diff that Interp leaves in its top."""
    case = cases.Interp(shape=(1, 2, 3, 4), size=(5, 7), size_from_bottom=True)
    layers = format_layer("Interp", ["x", "like"], top="resized") + format_layer(
        "Eltwise", ["resized", "like"], name="sum"
    )
    net = Net(layers, case.bottoms, dtype)
    for _ in range(2):
        net.forward()
        net.backward(case.top_diff)
        np.testing.assert_array_equal(net.get_diff("like"), case.top_diff)
