"""Checking that a deploy net computes the function that a snapshot was trained for.

A snapshot holds the definitions of its train net's layers. The two graphs are compared from the
outputs back to the image, so the names of blobs and of layers without weights may differ.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import Message

from caffe.proto import caffe_pb2
from segaware.graph.deploy import OUTPUT_BLOB_LAYER, PADDING_LAYER
from segaware.graph.outputs import EMBEDDING, SCORES, list_classified_blobs, list_embedding_blobs
from segaware.graph.traits import (
    Layer,
    SpatialRule,
    get_iteration_count,
    get_spatial_rule,
    get_traits,
)

_IDENTITY_TYPES = ("Split", "Dropout")
# The layers that a deploy net may append to the trained scores.
_POSTPROCESSING_TYPES = ("Interp", "Crop", "Softmax", "Sigmoid")
# Fields that do not affect inference, or whose value is meant to differ between the phases.
_IGNORED_FIELDS = {
    *("name", "bottom", "top", "phase", "include", "exclude", "loss_weight", "propagate_down"),
    *("param", "blobs", "engine", "use_global_stats", "moving_average_fraction"),
}
_REPEATED_DEFAULTS = {"pad": 0, "stride": 1, "dilation": 1}


@dataclass(frozen=True, eq=False)
class _Node:
    """One top of a layer. A node without `inputs` is the top of a data layer."""

    layer: Layer
    top_index: int
    inputs: tuple[_Node, ...]


def list_phase_specific_layers(layers: Sequence[Layer]) -> set[str]:
    return {
        layer.name
        for layer in layers
        if any(rule.HasField("phase") for rule in (*layer.include, *layer.exclude))
    }


def find_deploy_mismatch(
    trained: Sequence[Layer],
    deployed: Sequence[Layer],
    weight_layers: Collection[str],
    phase_specific: Collection[str],
) -> str | None:
    """Describe a difference between a snapshot's layers and a deploy net's, if there is one.

    `weight_layers` names the layers with weights. Those in `phase_specific` differ by design, and
    are skipped. A file that holds weights but no graph has nothing to compare.
    """
    padding_layers = _find_added_layers(deployed, PADDING_LAYER, "Im2col")
    padding_layers -= {layer.name for layer in trained}
    trained_blobs = _build_graph(trained, phase_specific)
    deployed_blobs = _build_graph(deployed, {*phase_specific, *padding_layers})
    has_output_blob = bool(_find_added_layers(deployed, OUTPUT_BLOB_LAYER, "Split"))
    for output in (SCORES, EMBEDDING):
        if output not in deployed_blobs:
            continue
        names: list[str] = [output] if output in trained_blobs else []
        if not names:
            names = (list_classified_blobs if output == SCORES else list_embedding_blobs)(trained)
        targets = [trained_blobs[name] for name in names if name in trained_blobs]
        actual_nodes = list(_strip_layers(deployed_blobs[output], _POSTPROCESSING_TYPES))
        has_test_phase_head = any(output in x.top and x.name in phase_specific for x in deployed)
        if has_test_phase_head or has_output_blob or not targets:
            last_name = actual_nodes[-1].layer.name
            targets = [node for node in trained_blobs.values() if node.layer.name == last_name]
        differences = [
            _compare_nodes(expected, actual, weight_layers)
            for target in targets
            for expected in _strip_layers(target, ("Interp", "Reshape", "Flatten"))
            for actual in actual_nodes
        ]
        if differences and all(differences):
            return differences[-1]
    return None


def have_same_function(first: Sequence[Layer], second: Sequence[Layer], blob: str) -> bool:
    """Compare `blob` in two deploy nets, except for a final resize from corner to corner."""
    nodes = []
    for layers in (first, second):
        if (node := _build_graph(layers, ()).get(blob)) is None:
            return False
        while node.inputs and _is_stretch(node.layer):
            node = node.inputs[0]
        nodes.append(node)
    weight_layers = {layer.name for layer in first if get_traits(layer.type).is_projection}
    return _compare_nodes(nodes[0], nodes[1], weight_layers) is None


def is_sigmoid_output(layers: Sequence[Layer], blob: str) -> bool:
    """Return whether `blob` is the top of a Sigmoid layer, possibly resized or cropped."""
    *_, node = _strip_layers(_build_graph(layers, ())[blob], ("Interp", "Crop"))
    return bool(node.layer.type == "Sigmoid")


def _is_stretch(layer: Layer) -> bool:
    fields = {name for name, _ in _list_fields(layer.interp_param)}
    return layer.type == "Interp" and fields <= {"zoom_factor", "height", "width"}


def _find_added_layers(layers: Sequence[Layer], name: str, layer_type: str) -> set[str]:
    """Return the layers that `build_deploy_net` added as `name`, which it may have made unique."""
    return {x.name for x in layers if x.type == layer_type and x.name.rstrip("_") == name}


def _build_graph(layers: Sequence[Layer], skipped: Collection[str]) -> dict[str, _Node]:
    """Map each blob to the node that last writes it."""
    nodes: dict[str, _Node] = {}
    # A net may declare its input in the legacy `input` field instead of a layer.
    declared_input = _Node(caffe_pb2.LayerParameter(name="data", type="Input"), 0, ())
    for layer in layers:
        inputs = tuple(nodes.get(name, declared_input) for name in layer.bottom)
        is_identity = bool(inputs) and (layer.type in _IDENTITY_TYPES or layer.name in skipped)
        for index, name in enumerate(layer.top):
            nodes[name] = inputs[0] if is_identity else _Node(layer, index, inputs)
    return nodes


def _strip_layers(node: _Node, layer_types: Collection[str]) -> Iterator[_Node]:
    """Yield `node`, and then its first input for as long as its type is in `layer_types`."""
    yield node
    while node.layer.type in layer_types and node.inputs:
        yield (node := node.inputs[0])


def _compare_nodes(trained: _Node, deployed: _Node, weight_layers: Collection[str]) -> str | None:
    pending, visited = [(trained, deployed)], set()
    while pending:
        expected, actual = pair = pending.pop()
        if pair in visited or not (expected.inputs or actual.inputs):
            continue
        visited.add(pair)
        trained_fields, deployed_fields = (_describe_node(node, weight_layers) for node in pair)
        for key in trained_fields | deployed_fields:
            if trained_fields.get(key) != deployed_fields.get(key):
                return (
                    f"layer {expected.layer.name} was trained with {key} "
                    f"{trained_fields.get(key, 'at its default')}, but layer {actual.layer.name} "
                    f"there has {deployed_fields.get(key, 'the default')}"
                )
        pending += zip(expected.inputs, actual.inputs, strict=True)
    return None


def _describe_node(node: _Node, weight_layers: Collection[str]) -> dict[str, Any]:
    layer = node.layer
    fields = dict(_list_fields(layer))
    if get_spatial_rule(layer) is SpatialRule.FILTER:
        # The default depends on the layer's type, and may not be the field's.
        fields["seg_aware_param.iterations"] = get_iteration_count(layer)
    fields |= {"bottom count": len(node.inputs), "top index": node.top_index}
    return fields | ({"name": layer.name} if layer.name in weight_layers else {})


def _list_fields(message: Message, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the path and value of each non-default field that affects inference."""
    for field, value in message.ListFields():
        if field.name in _IGNORED_FIELDS or field.name.endswith("filler"):
            continue
        path = prefix + field.name
        if isinstance(value, Message):
            yield from _list_fields(value, f"{path}.")
        elif field.is_repeated:
            if any(item != _REPEATED_DEFAULTS.get(field.name) for item in value):
                yield path, value[0] if len(value) == 1 else list(value)
        elif value != field.default_value:
            yield path, field.enum_type.values_by_number[value].name if field.enum_type else value
