"""Makes a legacy net run at any input size.

The legacy nets resize by fixed factors or to fixed sizes, so blobs that must have equal sizes do
only for some inputs, such as 8k + 1. This module makes those sizes equal for every input.
"""

from collections.abc import Iterator, Sequence

from segaware.convert.layer_order import hoist_ancestors
from segaware.convert.layers import Layer
from segaware.graph.layer_geometry import GridAxis, compute_axis_transform
from segaware.graph.topology import Node, build_graph
from segaware.graph.traits import SpatialRule, get_spatial_rule, get_traits
from segaware.graph.windows import parse_window

_WINDOW_RULES = (SpatialRule.WINDOW, SpatialRule.POOLING)
# These can change the size without moving any pixel.
_RESIZING_RULES = (SpatialRule.CROP, SpatialRule.INTERPOLATION, SpatialRule.UNPOOLING)


def add_size_references(layers: Sequence[Layer]) -> list[Layer]:
    """Give each zooming or fixed-size Interp the blob that it must match as a second bottom.

    At every input size that the legacy net accepted, the two sizes were equal, so the result is
    unchanged. The layers are modified in place, and returned in an order that is valid for them.
    """
    ordered_layers = list(layers)
    for node in filter(_requires_equal_sizes, build_graph(layers)):
        sources = [_find_size_source(node, index) for index in range(len(node.producers))]
        if not (reference := _select_reference(node, sources)):
            continue
        reference_node, reference_blob = reference
        for source, _ in filter(None, sources):
            is_available = not reference_node.producers or source.phases <= reference_node.phases
            if source is reference_node or not (_is_resizable(source.layer) and is_available):
                continue
            index = list(map(id, ordered_layers)).index(id(source.layer))
            if reordered_layers := hoist_ancestors(ordered_layers, reference_blob, index):
                ordered_layers = reordered_layers
                for field in ("zoom_factor", "shrink_factor", "height", "width"):
                    source.layer.interp_param.ClearField(field)
                source.layer.bottom.append(reference_blob)
                source.producers.append([reference_node])
                if source.layer.propagate_down:
                    source.layer.propagate_down.append(False)
    return ordered_layers


def round_poolings_down(layers: Sequence[Layer]) -> list[str]:
    """Set `round_mode: FLOOR` where a pooled blob must match a shrunk one. Return those names.

    With centered windows, n pixels then become (n - 1) // stride + 1, as with `shrink_factor`.
    """
    names = []
    for node in filter(_requires_equal_sizes, build_graph(layers)):
        sources = [_find_size_source(node, index) for index in range(len(node.producers))]
        if not any(source and _is_shrink(source[0].layer) for source in sources):
            continue
        windows = [layer for layer in _walk_size_ancestors(node) if _has_window(layer)]
        if any(axis.excess_padding for layer in windows for axis in parse_window(layer)):
            continue
        for layer in windows:
            param = layer.pooling_param
            is_strided = any(axis.stride > 1 for axis in parse_window(layer))
            if layer.type == "Pooling" and is_strided and param.round_mode != param.FLOOR:
                param.round_mode = param.FLOOR
                names.append(layer.name)
    return [layer.name for layer in layers if layer.name in names]


def _requires_equal_sizes(node: Node) -> bool:
    traits = get_traits(node.type)
    is_pointwise = get_spatial_rule(node.layer) is SpatialRule.POINTWISE
    return len(node.producers) > 1 and bool(
        is_pointwise or traits.is_seg_aware or traits.class_activation
    )


def _select_reference(
    node: Node, sources: Sequence[tuple[Node, str] | None]
) -> tuple[Node, str] | None:
    """Return the source whose size the others follow: one that is not resizable, or else a zoom."""
    candidates = list(filter(None, sources))
    if get_traits(node.type).class_activation:
        # The scores must not depend on the labels, but the image of a data layer has their size.
        return next(
            ((data, data.layer.top[0]) for data, _ in candidates if data.type == "SegData"), None
        )
    candidates = [source for source in candidates if not source[0].layer.interp_param.height]
    return min(candidates, key=lambda source: _is_resizable(source[0].layer), default=None)


def _find_size_source(node: Node, bottom_index: int) -> tuple[Node, str] | None:
    """Return the last layer that sets the size of a bottom, and its top."""
    while bottom_index < len(node.producers) and node.producers[bottom_index]:
        blob, node = node.layer.bottom[bottom_index], node.producers[bottom_index][0]
        if _has_size_reference(node.layer):
            bottom_index = 1
        elif _is_size_preserving(node.layer):
            bottom_index = 0
        else:
            return node, blob
    return None


def _walk_size_ancestors(node: Node) -> Iterator[Layer]:
    """Yield the layers that determine the sizes of the bottoms, back to any resize by a factor."""
    pending, visited = [producer for group in node.producers for producer in group], set()
    while pending:
        if (node := pending.pop()) in visited:
            continue
        visited.add(node)
        yield node.layer
        if node.type == "Interp":
            groups = node.producers[1:]
        else:
            is_pointwise = get_spatial_rule(node.layer) is SpatialRule.POINTWISE
            groups = node.producers if is_pointwise else node.producers[:1]
        pending += [producer for group in groups for producer in group]


def _is_size_preserving(layer: Layer) -> bool:
    transforms = (compute_axis_transform(layer, axis) for axis in (0, 1))
    is_resizing = get_spatial_rule(layer) in _RESIZING_RULES
    return not is_resizing and all(axis and axis.grid == GridAxis() for axis in transforms)


def _has_window(layer: Layer) -> bool:
    return get_spatial_rule(layer) in _WINDOW_RULES and not layer.pooling_param.global_pooling


def _has_size_reference(layer: Layer) -> bool:
    return layer.type == "Interp" and len(layer.bottom) == 2


def _is_resizable(layer: Layer) -> bool:
    param = layer.interp_param
    return layer.type == "Interp" and bool(param.height or param.HasField("zoom_factor"))


def _is_shrink(layer: Layer) -> bool:
    param = layer.interp_param
    is_cropped = param.pad_beg or param.pad_end
    return param.shrink_factor > 1 and not (is_cropped or _is_resizable(layer))
