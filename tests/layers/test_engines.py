"""Upstream's layer types that run on our kernels by default must equal upstream's code."""

import random

import numpy as np
import pytest
from layers import cases, sweeps
from support.layer_harness import (
    Net,
    assert_close,
    create_case_net,
    format_layer,
    run_case,
    use_upstream_engines,
)

import caffe

ENGINES = ["DEFAULT", "CAFFE"]


def run_passes(layers, inputs, dtype, tops=("top",)):
    """Return the tops and all gradients, for seeded parameters and top gradients."""
    net, rng = Net(layers, inputs, dtype), np.random.default_rng(0)
    net.set_params([cases.draw_normal(rng, blob.data.shape) for blob in net.get_params()])
    net.forward(tops[0])
    results = {top: net.get_data(top) for top in tops}
    for top in tops[1:]:
        net.blobs[top].diff[...] = cases.draw_normal(rng, results[top].shape)
    net.backward(cases.draw_normal(rng, results[tops[0]].shape), tops[0])
    results |= {f"gradient of {name}": net.get_diff(name) for name in inputs}
    return results | {f"blob {i}": np.array(blob.diff) for i, blob in enumerate(net.get_params())}


def assert_engines_agree(layers, inputs, dtype, tops=("top",)):
    actual, upstream = (
        run_passes(layers.replace("ENGINE", e), inputs, dtype, tops) for e in ENGINES
    )
    for name, array in upstream.items():
        assert_close(actual[name], array, dtype, name)


def draw_noise(*shape):
    return cases.draw_normal(np.random.default_rng(shape), shape)


@sweeps.parametrize_cases(
    sweeps.draw_small_cases(sweeps.draw_convolution, 12)
    + [case for family in sweeps.ENGINE_COUNTS for case in sweeps.draw_small_cases(family, 8)],
    sweeps.draw_large_cases(sweeps.draw_convolution)[::3],
)
def test_engine_matches_upstream(case, dtype):
    actual = run_case(create_case_net(case, dtype), case)
    with use_upstream_engines():
        upstream = run_case(create_case_net(case, dtype), case)
    for name, array in upstream.items():
        assert_close(actual[name], array, dtype, name, case.get_error_scale(name))


@pytest.mark.parametrize("layer_type", ["Convolution", "Deconvolution"])
def test_only_grouped_layers_ignore_engine_caffe(layer_type):
    """Our engine is the one that rejects a dilation above 16384."""

    def create_net(groups):
        settings = f"num_output: 2 kernel_size: 1 dilation: 20000 group: {groups} engine: CAFFE"
        layers = format_layer(layer_type, ["x"], f"convolution_param {{ {settings} }}")
        return Net(layers, {"x": draw_noise(1, 2, 3, 3)})

    create_net(groups=1)
    with pytest.raises(caffe.CaffeError, match="dilation from 1 to 16384"):
        create_net(groups=2)
    with use_upstream_engines():
        create_net(groups=2)


def test_unknown_engine_variable_is_rejected(monkeypatch):
    monkeypatch.setenv("SEGAWARE_ENGINE", "cudnn")
    with pytest.raises(caffe.CaffeError, match="SEGAWARE_ENGINE must be 'caffe' or empty"):
        Net(format_layer("ReLU", ["x"]), {"x": draw_noise(3)})


@pytest.mark.parametrize(
    ("layer_type", "settings", "shape", "message"),
    [
        ("BatchNorm", "", (2, 4, 5, 5), "expected an input with 3 channels"),
        ("Scale", "", (2, 4, 5, 5), "the scale's shape 3 .* does not match"),
        ("Bias", "", (2, 4, 5, 5), "the bias's shape 3 .* does not match"),
        ("Deconvolution", "kernel_size: 2", (2, 4, 5, 5), "must be N x 3 x H x W"),
        ("Deconvolution", "kernel_size: 2 pad: 2", (2, 3, 3, 5), "output size must be from 1"),
    ],
)
def test_engine_rejects_a_mismatched_input(layer_type, settings, shape, message):
    settings = settings and f"convolution_param {{ num_output: 2 {settings} }}"
    net = Net(format_layer(layer_type, ["x"], settings), {"x": draw_noise(2, 3, 5, 5)})
    net.set_inputs({"x": draw_noise(*shape)})
    with pytest.raises(caffe.CaffeError, match=message):
        net.forward()


@pytest.mark.parametrize("layer_type", ["Convolution", "Deconvolution"])
@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((2, 3, 11), ""),
        ((2, 3, 4, 5, 6), ""),
        ((2, 2, 3, 5, 6), "axis: 2"),
        ((3, 5, 6), "axis: 0"),
        ((2, 3, 5, 6), "force_nd_im2col: true"),
    ],
)
def test_convolution_on_other_axes_matches_upstream(layer_type, shape, settings, dtype):
    settings = f"convolution_param {{ num_output: 4 kernel_size: 3 {settings} engine: ENGINE }}"
    assert_engines_agree(
        format_layer(layer_type, ["x"], settings), {"x": draw_noise(*shape)}, dtype
    )


@pytest.mark.parametrize("layer_type", ["Convolution", "Deconvolution"])
def test_convolution_of_several_bottoms_matches_upstream(layer_type, dtype):
    settings = 'top: "other" convolution_param { num_output: 4 kernel_size: 3 engine: ENGINE }'
    inputs = dict(zip("xy", draw_noise(2, 2, 3, 5, 6), strict=True))
    assert_engines_agree(
        format_layer(layer_type, inputs, settings), inputs, dtype, ("top", "other")
    )


def generate_pooling_cases():
    """DeepLab's windows and VGG's, then seeded ones."""
    for shape in (1, 3, 33, 65), (2, 2, 18, 40):
        yield shape, "kernel_size: 3 stride: 2 pad: 1"
        yield shape, "kernel_size: 3 stride: 1 pad: 1"
        yield shape, "kernel_size: 2 stride: 2"
    yield (2, 3, 5, 19), "global_pooling: true"
    rng = random.Random(0)
    for _ in range(10):
        shape = (rng.randint(1, 2), rng.randint(1, 4), rng.randint(5, 9), rng.randint(5, 37))
        fields = []
        for axis in "hw":
            kernel = rng.randint(1, 5)
            fields.append(f"kernel_{axis}: {kernel} stride_{axis}: {rng.randint(1, kernel)}")
            fields.append(f"pad_{axis}: {rng.randrange(kernel)}")
        yield shape, " ".join(fields)


@pytest.mark.parametrize("method", ["MAX", "AVE", "MAX with mask"])
@pytest.mark.parametrize(("shape", "window"), list(generate_pooling_cases()))
def test_pooling_matches_upstream(shape, window, method, dtype):
    x = np.round(2 * draw_noise(*shape))  # Both engines must resolve ties to the same pixel.
    tops = ("top", "mask") if "mask" in method else ("top",)
    for rounding in "CEIL", "FLOOR":
        settings = (
            f"pooling_param {{ pool: {method[:3]} {window} round_mode: {rounding} engine: ENGINE }}"
        ) + ' top: "mask"' * ("mask" in tops)
        assert_engines_agree(format_layer("Pooling", ["x"], settings), {"x": x}, dtype, tops)


@pytest.mark.parametrize("size", [(16, 17), (18, 23)], ids=str)
def test_floor_pooling_has_size_of_subsampling(size, backend):
    settings = "pooling_param { kernel_size: 3 stride: 2 pad: 1 round_mode: FLOOR }"
    x = draw_noise(1, 1, *size)
    assert (
        Net(format_layer("Pooling", ["x"], settings), {"x": x}).forward().shape
        == x[..., ::2, ::2].shape
    )


@pytest.mark.parametrize("top", ["top", "x"], ids=["out of place", "in place"])
@pytest.mark.parametrize("slope", [0, 0.25])
@pytest.mark.parametrize("shape", [(1,), (3, 11), (2, 7, 67, 71)], ids=str)
def test_relu_matches_upstream(shape, slope, top, dtype):
    settings = f"relu_param {{ negative_slope: {slope} engine: ENGINE }}"
    x = np.round(2 * draw_noise(*shape))  # With zeros, where the slope is the negative side's.
    assert_engines_agree(format_layer("ReLU", ["x"], settings, top), {"x": x}, dtype, (top,))
