"""Runs a prototxt in a real Caffe net, in float or double, and compares arrays."""

import os
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import caffe

LAYER_NAME = "tested"
TOLERANCE = {np.float32: 2e-5, np.float64: 1e-12}


def format_layer(layer_type, bottoms, settings="", top="top", name=LAYER_NAME):
    connections = " ".join(f'bottom: "{bottom}"' for bottom in bottoms)
    return (
        f'layer {{ name: "{name}" type: "{layer_type}" {connections} top: "{top}" {settings} }}\n'
    )


def _format_source(name, shape, is_learned):
    dimensions = " ".join(f"dim: {size}" for size in shape)
    layer_type, message = (
        ("Parameter", "parameter_param") if is_learned else ("Input", "input_param")
    )
    return format_layer(
        layer_type, [], f"{message} {{ shape {{ {dimensions} }} }}", top=name, name=name
    )


class Net:
    """A net of `layers` on `inputs`, which maps names to arrays.

    Every gradient is forced, unless `force_backward` is false. The inputs are then learned, and
    Caffe infers the required gradients from `propagate_down`, `lr_mult` and `loss_weight`.
    """

    def __init__(self, layers, inputs, dtype=np.float32, phase="TRAIN", force_backward=True):
        sources = [
            _format_source(name, np.shape(array), not force_backward)
            for name, array in inputs.items()
        ]
        net_type = {np.float32: caffe._caffe.Net, np.float64: caffe._caffe.DoubleNet}[dtype]
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "net.prototxt")
            path.write_text(
                f"force_backward: {str(force_backward).lower()}\n{''.join(sources)}{layers}"
            )
            self.net = net_type(str(path), getattr(caffe, phase))
        self.blobs = dict(zip(self.net._blob_names, self.net._blobs, strict=True))
        self.layers = dict(zip(self.net._layer_names, self.net.layers, strict=True))
        self.inputs = list(inputs)
        if inputs and not force_backward:
            self.net._forward(0, len(inputs) - 1)  # A Parameter shares its blob only once run.
        self.set_inputs(inputs)

    def set_inputs(self, inputs):
        for name, array in inputs.items():
            self.blobs[name].reshape(*np.shape(array))
            self.blobs[name].data[...] = array

    def get_params(self, name=LAYER_NAME):
        return list(self.layers[name].blobs)

    def set_params(self, arrays, name=LAYER_NAME):
        for blob, array in zip(self.get_params(name), arrays, strict=True):
            assert blob.data.shape == np.shape(array), f"a blob of {name} is {blob.data.shape}"
            blob.data[...] = array

    def forward(self, top="top"):
        self.net.reshape()
        if top not in self.inputs:
            self.blobs[top].data[...] = np.nan  # Exposes any element that is not written.
        self.net._forward(0, len(self.layers) - 1)
        return self.get_data(top)

    def backward(self, top_diff=None, top="top", initial_diff=np.nan):
        """Fill the inputs' diffs with `initial_diff` first. A loss's `top_diff` is its weight."""
        for name in self.inputs:
            self.blobs[name].diff[...] = initial_diff
        if top_diff is not None:
            self.blobs[top].diff[...] = top_diff
        self.net._backward(len(self.layers) - 1, 0)

    def get_data(self, name):
        return np.array(self.blobs[name].data)

    def get_diff(self, name):
        return np.array(self.blobs[name].diff)


def use_upstream_engines():
    """Return a context in which new nets get upstream's code for every upstream layer type."""
    return mock.patch.dict(os.environ, SEGAWARE_ENGINE="caffe")


def create_case_net(case, dtype, extra_settings="", **options):
    """Return a net of the layer in `case`, with its bottoms and blobs filled."""
    layers = format_layer(case.layer_type, case.bottoms, f"{case.settings} {extra_settings}")
    net = Net(layers, case.bottoms, dtype, **options)
    net.set_params(case.blobs.values())
    return net


def run_case(net, case, initial_diff=np.nan):
    """Run both passes. Return the top and the gradients, with the keys of `case.expected`."""
    results = {"top": net.forward()}
    net.backward(case.top_diff, initial_diff=initial_diff)
    results |= {name: net.get_diff(name) for name in case.bottoms if name in case.differentiable}
    blobs = zip(case.blobs, net.get_params(), strict=True)
    return results | {name: np.array(blob.diff) for name, blob in blobs}


def assert_close(actual, expected, dtype, name="array", error_scale=0.0, tolerance=None):
    """`tolerance` is relative to the largest expected magnitude, or `error_scale` if larger."""
    assert np.shape(actual) == np.shape(expected), (
        f"{name} is {np.shape(actual)}, not {np.shape(expected)}"
    )
    absolute_tolerance = (tolerance or TOLERANCE[dtype]) * max(np.abs(expected).max(), error_scale)
    np.testing.assert_allclose(
        actual, expected, rtol=0, atol=absolute_tolerance, equal_nan=False, err_msg=name
    )


def assert_matches(results, case, dtype, names=None):
    for name in case.expected if names is None else names:
        assert_close(results[name], case.expected[name], dtype, name, case.get_error_scale(name))
