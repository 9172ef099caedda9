"""Translates the pixel-pair layers: Im2dist, Im2parity and DistLoss."""

from typing import Any

from segaware.convert.layers import Layer, create_layer
from segaware.graph.topology import Node
from segaware.graph.windows import parse_window
from segaware.upgrade.legacy_schema import strip_legacy_fields
from segaware.upgrade.masks import BORDER_NOTE, is_l1
from segaware.upgrade.translation import Translation, UnsupportedLayerError

_NO_LABEL = -1
_GRADIENT_NOTE = (
    "Minimizes the reported hinge loss times loss_weight; the old layer's gradient was that of "
    "half the squared hinge"
)
_VOID_NOTE = "Has no ignore_label, as before, so void pixels count as a class"


def translate_im2dist(node: Node) -> Translation:
    param, layer = node.layer.im2dist_param, strip_legacy_fields(node.layer)
    if param.remove_center or param.remove_bounds:
        raise UnsupportedLayerError(
            "remove_center and remove_bounds are supported only in a chain that can be fused"
        )
    layer.type = "Im2Dist"
    if is_l1(param):
        return Translation([layer])
    layer.im2dist_param.norm = layer.im2dist_param.SQUARED_L2
    return Translation(_append_layer(layer, "half", "Power", power_param={"scale": 0.5}))


def translate_im2parity(node: Node) -> Translation:
    layer, ignore_label = (
        strip_legacy_fields(node.layer),
        _get_ignore_label(node.layer.im2parity_param),
    )
    layer.type = "Im2Parity"
    layer.im2parity_param.ignore_label = ignore_label
    notes = [BORDER_NOTE] * any(axis.pad for axis in parse_window(layer))
    consumer_is_loss = [
        consumer.type == "DistLoss" and index == 1 for consumer, index in node.consumers
    ]
    if ignore_label == _NO_LABEL:
        return Translation([layer], notes=notes + [_VOID_NOTE] * any(consumer_is_loss))
    if not any(
        consumer_is_loss
    ):  # Im2Parity marks a void pair with -1; the legacy layer used the label.
        slope = {"negative_slope": -ignore_label}
        return Translation(_append_layer(layer, "void", "ReLU", relu_param=slope), notes=notes)
    if not all(consumer_is_loss):
        raise UnsupportedLayerError(
            "with an ignore_label, it cannot feed a loss and other layers too"
        )
    return Translation([layer], notes=notes)


def translate_dist_loss(node: Node) -> Translation:
    param, layer = node.layer.dist_loss_param, strip_legacy_fields(node.layer)
    parity_node = node.get_producer(1, "Im2parity")
    if not parity_node:
        raise UnsupportedLayerError("its second bottom must be the top of an Im2parity")
    parity_ignore_label, ignore_label = (
        _get_ignore_label(parity_node.layer.im2parity_param),
        _get_ignore_label(param),
    )
    if ignore_label in (0, 1) or parity_ignore_label not in (_NO_LABEL, ignore_label):
        raise UnsupportedLayerError(
            f"it and {parity_node.name} need the same ignore_label, above 1"
        )
    if not 0 < param.alpha < param.beta:
        raise UnsupportedLayerError(
            f"expected 0 < alpha < beta, got {param.alpha:g} and {param.beta:g}"
        )
    layer.type = "EmbeddingLoss"
    layer.ClearField("convolution_param")
    layer.ClearField("loss_param")
    margins = {"alpha": param.alpha, "beta": param.beta}
    layer.MergeFrom(Layer(embedding_loss_param=margins, loss_param={"normalization": "FULL"}))
    is_padded = any(axis.pad for axis in parse_window(parity_node.layer))
    value_note = "The loss value changes, because pairs with a padded pixel are now excluded"
    return Translation([layer], notes=[_GRADIENT_NOTE] + [value_note] * is_padded)


def _get_ignore_label(param: Any) -> int:
    return int(param.ignore_label) if param.HasField("ignore_label") else _NO_LABEL


def _append_layer(layer: Layer, suffix: str, layer_type: str, **fields: Any) -> list[Layer]:
    if len(layer.top) != 1:
        raise UnsupportedLayerError(f"expected 1 top, got {len(layer.top)}")
    top, layer.top[0] = layer.top[0], f"{layer.top[0]}_raw"
    appended_layer = create_layer(f"{layer.name}_{suffix}", layer_type, layer.top, top, **fields)
    appended_layer.loss_weight.extend(layer.loss_weight)
    layer.ClearField("loss_weight")
    return [layer, appended_layer]
