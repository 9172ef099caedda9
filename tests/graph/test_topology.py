"""Producers, consumers, slices and unique names."""

from graph.helpers import parse_net
from support.plain_nets import format_layer

from segaware.graph.names import collect_names, make_unique_name
from segaware.graph.topology import (
    build_graph,
    find_ancestor_layers,
    find_dependent_blobs,
    trace_first_bottoms,
)

LAYERS = parse_net(
    format_layer("train_data", "SegData", "", "include { phase: TRAIN }", top="data label")
    + format_layer("test_data", "Input", "", "exclude { phase: TRAIN }", top="data")
    + format_layer("conv", "Convolution", "data")
    + format_layer("relu", "ReLU", "conv", top="conv")
    + format_layer("drop", "Dropout", "conv", "include { phase: TRAIN }", top="conv")
    + format_layer("side", "Power", "data", "include { phase: TEST }")
    + format_layer("zoom", "Interp", "conv data")
    + format_layer("loss", "SoftmaxWithLoss", "zoom label", "include { phase: TRAIN }")
).layer


def list_names(items):
    return [item.name for item in items]


def test_graph_links_the_last_writer_of_each_phase():
    nodes = {node.name: node for node in build_graph(LAYERS)}
    assert list_names(nodes["zoom"].producers[0]) == ["drop", "relu"]
    assert nodes["zoom"].get_producer(0, "Dropout", "ReLU") is None
    assert nodes["side"].get_producer(0, "Input") is nodes["test_data"]
    assert nodes["side"].get_producer(0, "SegData") is None
    assert nodes["conv"].consumers == [(nodes["relu"], 0)]


def test_backward_slice_includes_in_place_layers_and_respects_phases():
    expected = ["train_data", "test_data", "conv", "relu", "drop"]
    assert list_names(find_ancestor_layers(LAYERS, "conv")) == expected
    assert list_names(find_ancestor_layers(LAYERS, "side")) == ["test_data", "side"]
    assert find_ancestor_layers(LAYERS, "missing") == []


def test_forward_slice_and_first_bottom_chain():
    assert find_dependent_blobs(LAYERS, "conv") == {"conv", "zoom", "loss"}
    assert trace_first_bottoms(LAYERS, "loss")[0] == "data"
    assert trace_first_bottoms(LAYERS, "zoom", {"Interp"}) == ["conv", "zoom"]


def test_unique_name_avoids_layers_and_blobs():
    used_names = collect_names(LAYERS) | {"label_"}
    actual = [make_unique_name(name, used_names) for name in ("relu", "label", "new")]
    assert actual == ["relu_", "label__", "new"]
