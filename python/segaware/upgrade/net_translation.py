"""The `upgrade` function: each legacy layer is translated, fused into another, or rejected."""

from collections.abc import Callable
from pathlib import Path

import caffe
from segaware.convert.layers import Layer, copy_state_rules, replace_layers
from segaware.convert.result import ConversionResult, join_unique_names, prefix_errors_with_path
from segaware.convert.shape_inference import NetShapes, infer_shapes
from segaware.convert.weight_transfer import describe_unmatched_layers
from segaware.graph.topology import Node, build_graph
from segaware.graph.traits import get_traits
from segaware.nets.weights import Blobs, Weights
from segaware.upgrade import chains, deeplab, meanfield, pairs, positions
from segaware.upgrade.deploy import extract_deploy_layers
from segaware.upgrade.input_sizes import add_size_references, round_poolings_down
from segaware.upgrade.legacy_schema import (
    read_legacy_net,
    read_legacy_weights,
    strip_layers,
    strip_legacy_fields,
)
from segaware.upgrade.translation import Translation, UnsupportedLayerError
from segaware.utils.arguments import convert_to_path
from segaware.utils.errors import UserError

_TRANSLATORS: dict[str, Callable[[Node], Translation]] = {
    "DistLoss": pairs.translate_dist_loss,
    "Im2dist": pairs.translate_im2dist,
    "Im2parity": pairs.translate_im2parity,
    "Interp": deeplab.translate_interp,
    "NormConv": chains.translate_norm_conv,
    "NormConvMeanfield": meanfield.translate_meanfield,
    **dict.fromkeys(deeplab.DATA_TYPES, deeplab.translate_data_layer),
}
# Layer types that only report results, with the command that replaces each.
_REPORTING_TYPES = {"SegAccuracy": "segaware eval", "MatWrite": "segaware predict"}
_ROUNDING_NOTE = "Rounds down, so that any input size works; sizes k * stride + 1 are unaffected"


def upgrade(
    prototxt: Path | str, caffemodel: Path | str | None = None, deploy: str | None = None
) -> ConversionResult:
    """Upgrade a net or, with `deploy`, only the layers that compute that blob from the image."""
    path = convert_to_path("prototxt", prototxt)
    legacy_net = read_legacy_net(path)
    legacy_weights = None
    if caffemodel is not None:
        legacy_weights = read_legacy_weights(convert_to_path("caffemodel", caffemodel))
    source_paths = [path, *([Path(legacy_weights.origin)] if legacy_weights else [])]
    with prefix_errors_with_path(*source_paths):
        legacy_layers = (
            legacy_net.layer if deploy is None else extract_deploy_layers(deploy, legacy_net)
        )
        nodes = build_graph(legacy_layers, legacy_weights.layers if legacy_weights else {})
        translations = _translate_nodes(nodes, has_weights=bool(legacy_weights))
        notes = _collect_notes(translations)
        layers = add_size_references(_concatenate_layers(translations))
        if pooling_names := round_poolings_down(layers):
            notes.append(f"{_ROUNDING_NOTE}: {join_unique_names(pooling_names)}")
        xy_names = [node.name for node in nodes if positions.has_xy_filler(node)]
        net = replace_layers(strip_layers(legacy_net), positions.resize_positions(layers, xy_names))
        shapes = infer_shapes(net)
        weights = None
        if legacy_weights:
            weights = _collect_weights(translations, legacy_weights, shapes)
            notes += describe_unmatched_layers(
                net, weights, shapes, legacy_weights, {node.name for node in nodes}
            )
    return ConversionResult(net, weights, notes, source_paths)


def _translate_nodes(nodes: list[Node], has_weights: bool) -> dict[Node, Translation]:
    """Translate in reverse order, because a chain is matched from its last layer."""
    translations: dict[Node, Translation] = {}
    errors = []
    fused_nodes: set[Node] = set()
    required_nodes: set[Node] = set()
    for node in reversed(nodes):
        if node in fused_nodes and node not in required_nodes and not node.layer.loss_weight:
            continue
        try:
            translations[node] = translation = _translate_node(node, has_weights)
        except UnsupportedLayerError as error:
            errors.append(f"layer {node.name} ({node.type}): {error}")
            continue
        fused_nodes.update(translation.fused_nodes)
        chain = {node, *translation.fused_nodes}
        required_nodes |= {
            producer for member in chain for producers in member.producers for producer in producers
        } - chain
    if errors:
        hint = "Set `deploy` to a blob to upgrade only the layers that compute it"
        raise UserError(f"cannot upgrade {'; '.join(reversed(errors))}. {hint}")
    return dict(reversed(translations.items()))


def _translate_node(node: Node, has_weights: bool) -> Translation:
    legacy_layer = node.layer
    if node.type in _TRANSLATORS:
        return _TRANSLATORS[node.type](node)
    if node.type == "Convolution" and legacy_layer.convolution_param.bottom_is_im2col:
        return chains.translate_unrolled_convolution(node)
    if filter_translation := chains.translate_bilateral_filter(node, has_weights):
        return filter_translation
    if positions.has_xy_filler(node):
        return positions.translate_xy_filler(node)
    if node.type in _REPORTING_TYPES:
        return _drop_reporting_layer(node)
    if node.type == "ChannelReduce":
        raise UnsupportedLayerError("it is supported only as part of a bilateral filter's chain")
    if node.type not in caffe.layer_type_list():
        raise UnsupportedLayerError("this layer type is not supported")
    if legacy_layer.batch_norm_param.update_global_stats:
        raise UnsupportedLayerError("update_global_stats is not supported")
    layer = strip_legacy_fields(legacy_layer)
    if node.type == "Im2col":
        layer.convolution_param.ClearField("num_output")
    return Translation([layer], {node.name: node.blobs} if node.blobs else {})


def _drop_reporting_layer(node: Node) -> Translation:
    command = _REPORTING_TYPES[node.type]
    is_consumed = any(
        consumer.type not in ("Silence", *_REPORTING_TYPES) for consumer, _ in node.consumers
    )
    if is_consumed or not any(
        producer.producers for producers in node.producers for producer in producers
    ):
        raise UnsupportedLayerError(
            f"the net depends on it, but it is available only as `{command}`"
        )
    return Translation([], notes=[f"Removed, because `{command}` replaces {node.type}"])


def _concatenate_layers(translations: dict[Node, Translation]) -> list[Layer]:
    layers, produced_blobs = [], set[str]()
    for node, translation in translations.items():
        copy_state_rules(strip_legacy_fields(node.layer), translation.layers)
        for layer in translation.layers:
            if layer.type == "Silence":  # Some of its bottoms no longer exist.
                layer.bottom[:] = [bottom for bottom in layer.bottom if bottom in produced_blobs]
            if layer.bottom or layer.type != "Silence":
                layers.append(layer)
                produced_blobs.update(layer.top)
    return layers


def _collect_notes(translations: dict[Node, Translation]) -> list[str]:
    layer_names_by_note: dict[str, list[str]] = {}
    for node, translation in translations.items():
        fused_types = sorted(
            {layer.type for layer in translation.layers if get_traits(layer.type).is_seg_aware}
        )
        for note in (
            *(f"Now {layer_type}" for layer_type in fused_types if layer_type != node.type),
            *translation.notes,
        ):
            layer_names_by_note.setdefault(note, []).append(node.name)
    return [f"{note}: {join_unique_names(layers)}" for note, layers in layer_names_by_note.items()]


def _collect_weights(
    translations: dict[Node, Translation], legacy_weights: Weights, shapes: NetShapes
) -> dict[str, Blobs]:
    if not any(
        node.blobs
        for end, translation in translations.items()
        for node in (end, *translation.fused_nodes)
    ):
        raise UserError(f"{legacy_weights.origin}: none of its layer names is in the net")
    return {
        name: shapes.reshape_weights(name, arrays, legacy_weights.origin)
        for translation in translations.values()
        for name, arrays in translation.weights.items()
    }
