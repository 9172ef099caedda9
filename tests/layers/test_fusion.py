"""A fused chain of layers leaves the same values in a net as upstream's separate layers do."""

import itertools

import numpy as np
import pytest
from layers import cases
from support.layer_harness import Net, assert_close, format_layer, use_upstream_engines

import caffe

SHAPE = (2, 4, 6, 9)
CONVOLUTION = "convolution_param {{ num_output: {} kernel_size: {} pad: {} {} }}"
FROZEN = "param { lr_mult: 0 } param { lr_mult: 0 }"
BLOCKED = " propagate_down: false"
LAYERS = {
    "conv": ("Convolution", CONVOLUTION.format(5, 3, 1, "")),
    "frozen_conv": ("Convolution", CONVOLUTION.format(5, 3, 1, "") + FROZEN + BLOCKED),
    "wide_conv": ("Convolution", CONVOLUTION.format(100, 3, 1, "")),
    "strided_conv": ("Convolution", CONVOLUTION.format(30, 3, 1, "stride: 2")),
    "atrous": ("Convolution", CONVOLUTION.format(100, 3, 12, "dilation: 12")),
    "pointwise": ("Convolution", CONVOLUTION.format(13, 1, 0, "bias_term: false")),
    "depthwise": ("Convolution", CONVOLUTION.format(4, 3, 1, "group: 4 stride: 2 engine: CAFFE")),
    "masked": ("SegAwareConv", CONVOLUTION.format(5, 3, 1, "") + 'bottom: "x"'),
    "per_filter": (
        "SegAwareConv",
        CONVOLUTION.format(5, 3, 1, "") + 'bottom: "x" seg_aware_param { per_filter: true }',
    ),
    "live": ("BatchNorm", "batch_norm_param { moving_average_fraction: 0.75 }"),
    "stored": ("BatchNorm", "batch_norm_param { use_global_stats: true }"),
    "scale": ("Scale", "scale_param { bias_term: true }"),
    "frozen_scale": ("Scale", "scale_param { bias_term: true }" + FROZEN),
    "blocked_scale": ("Scale", BLOCKED),
    "row_scale": ("Scale", "scale_param { axis: 2 }"),
    "bias": ("Bias", ""),
    "relu": ("ReLU", ""),
    "leaky": ("ReLU", "relu_param { negative_slope: 0.25 }"),
    "sum": ("Eltwise", 'bottom: "x" eltwise_param { coeff: [1, -0.5] }'),
    "sum3": ("Eltwise", 'bottom: "x" bottom: "x" eltwise_param { coeff: [2, 1, -0.5] }'),
    "power": ("Power", "power_param { scale: 2 shift: 0.5 }"),
}
# A layer works in place unless its name begins with ">", which gives it a new top.
BACKBONE_CHAINS = [
    ">conv live scale relu",
    ">conv stored scale relu",
    ">depthwise >live scale leaky",
    ">pointwise >stored scale relu",
    ">power >sum relu",
]
CHAINS = [
    *BACKBONE_CHAINS,
    ">pointwise live scale",
    ">depthwise stored scale relu >pointwise stored scale",
    ">conv relu",
    ">conv >leaky",
    ">conv live relu",
    ">conv >stored relu",
    ">conv scale relu",
    ">conv >scale relu",
    ">conv live >scale relu",
    ">conv stored scale >relu",
    ">conv stored row_scale relu",
    ">conv live bias relu",
    ">conv live live scale scale relu leaky",
    ">conv stored frozen_scale relu",
    ">conv live frozen_scale relu",
    ">conv live blocked_scale relu",
    ">masked live scale relu",
    ">masked stored scale relu",
    ">per_filter stored scale relu",
    ">power live scale relu",
    ">power stored scale leaky",
    ">live scale relu",
    ">power scale relu",
    ">power >sum3 leaky",
    ">power >sum >relu",
    ">power >sum live scale relu",
]


def create_chain_net(chain, dtype, shape=SHAPE, **options):
    """Return a net that runs `chain` on the blob "x", and then a weighted loss."""
    text, bottom = "", "x"
    for index, name in enumerate(chain.split()):
        top = f"top{index}" if name.startswith(">") else bottom
        layer_type, settings = LAYERS[name.removeprefix(">")]
        text += format_layer(layer_type, [bottom], settings, top, f"layer{index}")
        bottom = top
    text += format_layer("BNLL", [bottom], "loss_weight: 1")
    net = Net(text, {"x": cases.draw_normal(np.random.default_rng(0), shape)}, dtype, **options)
    randomize_parameters(net, seed=1)
    return net


def create_net_pair(chain, dtype, **options):
    with use_upstream_engines():
        upstream = create_chain_net(chain, dtype, **options)
    return create_chain_net(chain, dtype, **options), upstream


def randomize_parameters(net, seed):
    rng = np.random.default_rng(seed)
    for name, net_layer in net.layers.items():
        for index, blob in enumerate(net_layer.blobs if name != "x" else []):
            values = cases.draw_normal(rng, blob.data.shape, (blob.count / blob.shape[0]) ** -0.5)
            is_positive = net_layer.type == "BatchNorm" and index > 0
            blob.data[...] = abs(values) + 0.5 if is_positive else values


def collect_arrays(net, fields):
    blobs = net.blobs | {
        f"parameter {index} of {name}": blob
        for name, net_layer in net.layers.items()
        for index, blob in enumerate(net_layer.blobs)
    }
    return {
        f"{field} of {name}": np.array(getattr(blob, field))
        for name, blob in blobs.items()
        for field in fields
    }


def assert_nets_match(actual_net, expected_net, dtype, fields=("data", "diff")):
    actual, expected = collect_arrays(actual_net, fields), collect_arrays(expected_net, fields)
    # Batch statistics cancel the gradient of a bias before them, leaving the terms' rounding error.
    gradient_scale = max(abs(array).max() for array in expected.values())
    for name, array in expected.items():
        error_scale = gradient_scale if name.startswith("diff of parameter") else 0
        assert_close(actual[name], array, dtype, name, error_scale)


def run_passes(net, forward_cut=0, backward_cut=0):
    """Run each pass as two ranges of layers, the second of which begins at the cut."""
    last = len(net.layers) - 1
    if forward_cut:
        net.net._forward(0, forward_cut - 1)
    net.net._forward(forward_cut, last)
    net.net._backward(last, backward_cut)
    if backward_cut:
        net.net._backward(backward_cut - 1, 0)


@pytest.mark.parametrize("force_backward", [True, False], ids=["forced", "inferred"])
@pytest.mark.parametrize("chain", CHAINS)
def test_chain_matches_upstream_as_parameters_change(chain, force_backward, dtype):
    nets = create_net_pair(chain, dtype, force_backward=force_backward)
    for seed in range(2):
        for net in nets:
            randomize_parameters(net, seed)
            run_passes(net)
        assert_nets_match(*nets, dtype)


@pytest.mark.parametrize("statistics", ["live", "stored"])
def test_chain_learns_a_scale_after_a_frozen_convolution(statistics, dtype):
    nets = create_net_pair(f">frozen_conv {statistics} scale relu", dtype, force_backward=False)
    for net in nets:
        run_passes(net)
    for actual, expected in zip(*(net.get_params("layer2") for net in nets), strict=True):
        assert_close(actual.diff, expected.diff, dtype)


@pytest.mark.large
@pytest.mark.parametrize(
    ("chain", "shape"),
    [
        (">wide_conv >stored scale relu", (2, 90, 37, 41)),
        (">wide_conv stored scale relu", (4, 200, 7, 7)),
        (">pointwise >stored scale relu", (3, 300, 33, 35)),
        (">pointwise live scale relu", (3, 20, 64, 64)),
        (">pointwise >stored scale relu", (3, 20, 60, 44)),
        (">depthwise >stored scale leaky", (4, 4, 160, 132)),
        (">atrous >stored scale relu", (2, 200, 15, 14)),
        (">strided_conv >stored scale relu", (2, 40, 21, 23)),
    ],
)
def test_large_chain_matches_upstream(chain, shape, dtype):
    nets = create_net_pair(chain, dtype, shape=shape)
    for net in nets:
        run_passes(net)
    # In float, some of this many values round to the other side of the ReLU's threshold.
    assert_nets_match(*nets, dtype, ["data", "diff"] if dtype == np.float64 else ["data"])


@pytest.mark.parametrize("chain", BACKBONE_CHAINS)
def test_ranges_may_cut_a_chain_anywhere(chain, dtype):
    nets = create_net_pair(chain, dtype)
    for seed, cuts in enumerate(itertools.product(range(len(nets[0].layers)), repeat=2)):
        for net in nets:
            randomize_parameters(net, seed)
            net.net.clear_param_diffs()
            run_passes(net, *cuts)
        assert_nets_match(*nets, dtype)


@pytest.mark.parametrize("chain", BACKBONE_CHAINS)
def test_partial_pass_stops_within_a_chain(chain, dtype):
    nets = create_net_pair(chain, dtype)
    last = len(nets[0].layers) - 1
    for stop in range(last):
        for net in nets:
            net.net._forward(0, last)
            net.net._backward(last, stop + 1)
        assert_nets_match(*nets, dtype)
        for net in nets:
            net.net._forward(0, stop)
        assert_nets_match(*nets, dtype, ["data"])


@pytest.mark.parametrize("chain", BACKBONE_CHAINS)
def test_chain_follows_a_reshaped_input(chain, dtype):
    nets = create_net_pair(chain, dtype)
    for shape in (3, 4, 11, 13), (2, 4, 3, 3), SHAPE:
        for net in nets:
            net.set_inputs({"x": cases.draw_normal(np.random.default_rng(shape), shape)})
            net.net._forward(0, len(net.layers) - 1)
            net.backward(1)
        assert_nets_match(*nets, dtype)


@pytest.mark.parametrize(
    "hook", ["before_forward", "after_forward", "before_backward", "after_backward"]
)
@pytest.mark.parametrize("chain", BACKBONE_CHAINS)
def test_hook_observes_every_layer_of_a_chain(chain, hook, backend):
    def record_layers(net):
        records, blob = [], list(net.blobs.values())[-2]
        field = "data" if hook.endswith("forward") else "diff"
        getattr(net.net, hook)(lambda index: records.append((index, getattr(blob, field).copy())))
        run_passes(net)
        return records

    nets = create_net_pair(chain, np.float32)
    for actual, expected in zip(*map(record_layers, nets), strict=True):
        assert actual[0] == expected[0]
        assert_close(actual[1], expected[1], np.float32)
    assert_nets_match(*nets, np.float32)


@pytest.mark.parametrize("chain", CHAINS)
def test_forward_only_matches_forward(chain, backend):
    net = create_chain_net(chain, np.float32)
    expected = net.forward()
    for _ in range(2):
        net.blobs["top"].data[...] = np.nan
        net.net.forward_only()
        np.testing.assert_array_equal(net.get_data("top"), expected)
    np.testing.assert_array_equal(net.forward(), expected)


def test_share_diffs_changes_no_gradient(backend):
    chain = ">power >sum relu >depthwise >live scale relu " + ">conv stored scale relu " * 3
    separate, shared = (create_chain_net(chain, np.float32) for _ in range(2))
    shared.net.share_diffs()
    for net in separate, shared, separate, shared:
        run_passes(net)
    assert len({blob.diff.ctypes.data for blob in shared.blobs.values()}) < len(shared.blobs) - 2
    for name in separate.layers:
        for actual, expected in zip(
            shared.get_params(name), separate.get_params(name), strict=True
        ):
            np.testing.assert_array_equal(actual.diff, expected.diff)
    np.testing.assert_array_equal(shared.get_diff("x"), separate.get_diff("x"))


def test_backward_rejects_a_top_that_was_resized_after_forward(backend):
    net = create_chain_net(">conv live scale relu", np.float32)
    net.forward()
    net.blobs["top0"].reshape(4, 5, 60, 90)
    with pytest.raises(caffe.CaffeError, match="the last forward pass was for 2 5 6 9"):
        net.net._backward(4, 2)
