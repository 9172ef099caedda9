"""Fuses the legacy nets' im2col chains, and NormConv, into segmentation-aware layers."""

from dataclasses import dataclass, replace

from segaware.convert.layers import FROZEN, Layer, create_layer, pad_param_specs
from segaware.graph.topology import Node
from segaware.graph.traits import SEG_AWARE_BILATERAL, SEG_AWARE_CONV
from segaware.graph.windows import WindowAxis, parse_window
from segaware.upgrade.legacy_schema import strip_legacy_fields
from segaware.upgrade.masks import (
    BORDER_NOTE,
    MISSING_HARDNESS_NOTE,
    Mask,
    get_spec_fields,
    get_window_fields,
    match_mask,
    read_hardness,
)
from segaware.upgrade.translation import Translation, UnsupportedLayerError

# The legacy filter added 1e-4 to a denominator >= 1. Dropping a larger shift changes the result.
_NEGLIGIBLE_SHIFT = 1.001e-4
_EPSILON_NOTE = (
    "Divides by the mask's sum without adding 1e-4, a change of at most 0.01% per iteration"
)
_UNFUSED_NOTE = (
    "Kept unrolled, as a 1x1 convolution, since its input is not a chain that can be fused"
)


@dataclass(frozen=True)
class MaskedColumns:
    """The product of an Im2col and a mask with the same window."""

    input: str
    mask: Mask
    nodes: tuple[Node, ...]

    def create_translation(self, layers: list[Layer], has_weights: bool) -> Translation:
        uses_filler_hardness = has_weights and self.mask.spec != FROZEN and not self.mask.is_learned
        notes = [MISSING_HARDNESS_NOTE] * uses_filler_hardness
        return Translation(layers, {}, [*self.nodes, *self.mask.nodes], notes)


def translate_unrolled_convolution(node: Node) -> Translation:
    """Translate a Convolution with `bottom_is_im2col`."""
    layer, blobs = strip_legacy_fields(node.layer), node.blobs or []
    kernel = [axis.kernel for axis in parse_window(layer)]
    masked_columns = _match_masked_columns(node, 0)
    if masked_columns and kernel == [axis.kernel for axis in masked_columns.mask.window]:
        layer.bottom[:] = [masked_columns.input]
        _mask_convolution(layer, masked_columns.mask, "NONE")
        result = masked_columns.create_translation([layer], has_weights=bool(blobs))
        return replace(
            result, weights={node.name: blobs + masked_columns.mask.blobs} if blobs else {}
        )
    columns = node.get_producer(0, "Im2col")
    if columns and kernel == [axis.kernel for axis in parse_window(columns.layer)]:
        layer.bottom[:] = columns.layer.bottom
        _set_window(layer, parse_window(columns.layer))
        return Translation([layer], {node.name: blobs} if blobs else {}, [columns])
    _set_window(layer, (WindowAxis(1, 1, 0, 1),))
    flattened_blobs = [weights.reshape(len(weights), -1, 1, 1) for weights in blobs[:1]] + blobs[1:]
    return Translation(
        [layer], {node.name: flattened_blobs} if blobs else {}, notes=[_UNFUSED_NOTE]
    )


def translate_norm_conv(node: Node) -> Translation:
    layer, param = strip_legacy_fields(node.layer), node.layer.norm_conv_param
    if len(layer.bottom) != 2 or node.layer.convolution_param.bottom_is_im2col:
        raise UnsupportedLayerError(
            "expected 2 bottoms (input and embedding) and bottom_is_im2col: false"
        )
    weight_blob_count = 1 + layer.convolution_param.bias_term
    blobs, notes = node.blobs or [], []
    if blobs and len(blobs) != weight_blob_count + param.scale_term:
        raise UnsupportedLayerError(
            f"expected {weight_blob_count + param.scale_term} weight blobs, got {len(blobs)}"
        )
    if param.scale_term:
        hardness = read_hardness(blobs, param.scale_filler, node.name)
        spec = (
            get_spec_fields(layer.param[weight_blob_count])
            if len(layer.param) > weight_blob_count
            else {}
        )
    else:
        hardness, spec = -1, FROZEN
        notes.append("Hardness fixed at -1, the value that `scale_term: false` used")
    mask = Mask(
        layer.bottom.pop(),
        parse_window(layer),
        param.norm == node.layer.im2dist_param.L1,
        hardness,
        param.remove_center,
        param.remove_bounds,
        spec,
        is_learned=bool(blobs),
    )
    del layer.param[weight_blob_count:]
    _mask_convolution(layer, mask, "SUM")
    weights = {node.name: blobs[:weight_blob_count] + mask.blobs} if blobs else {}
    return Translation([layer], weights, notes=notes + [BORDER_NOTE] * mask.has_border_difference)


def translate_bilateral_filter(node: Node, has_weights: bool) -> Translation | None:
    """Translate the filter chain that ends at this Eltwise, or return None if there is none.

    Consecutive filters with the same mask become the iterations of one layer.
    """
    last = _match_filter(node)
    if not last:
        return None
    mask, first, iteration_count = last.mask, last, 1
    while _is_size_preserving(mask.window) and (previous := _match_previous_iteration(first)):
        first = replace(previous, nodes=(*first.nodes, *previous.nodes))
        iteration_count += 1
    layers = build_filter_layers(node.name, first.input, node.layer.top[0], mask, iteration_count)
    result = first.create_translation(layers, has_weights)
    result.weights[node.name] = mask.blobs
    result.notes += [BORDER_NOTE] * mask.has_border_difference + [_EPSILON_NOTE]
    return result


def build_filter_layers(
    name: str, bottom: str, top: str, mask: Mask, iteration_count: int = 1
) -> list[Layer]:
    """Build a size-preserving filter, then crop its top if the mask has less pad or a stride."""
    y, x = mask.window
    centered_window = tuple(
        replace(axis, stride=1, pad=axis.kernel // 2 * axis.dilation) for axis in mask.window
    )
    if (
        not _is_size_preserving(centered_window)
        or (y.stride, y.excess_padding) != (x.stride, x.excess_padding)
        or y.excess_padding > 0
    ):
        raise UnsupportedLayerError(
            "a filter needs an odd kernel, at most the size-preserving pad, and the same stride "
            "and margin on both axes"
        )
    seg_aware_param = mask.build_seg_aware_param("SUM") | (
        {"iterations": iteration_count} if iteration_count > 1 else {}
    )
    uncropped_top = top if _is_size_preserving(mask.window) else f"{top}_full"
    fields = {
        "convolution_param": get_window_fields(centered_window),
        "seg_aware_param": seg_aware_param,
    }
    bottoms = [bottom, mask.embedding]
    layers = [
        create_layer(name, SEG_AWARE_BILATERAL, bottoms, uncropped_top, param=[mask.spec], **fields)
    ]
    if uncropped_top != top:
        margin = dict.fromkeys(("pad_beg", "pad_end"), y.excess_padding // 2)
        crop = {"mode": "SUBSAMPLE", "shrink_factor": y.stride, **margin}
        layers.append(
            create_layer(f"{name}_crop", "Interp", [uncropped_top], top, interp_param=crop)
        )
    return layers


def _is_size_preserving(window: tuple[WindowAxis, ...]) -> bool:
    return all(axis.stride == 1 and axis.excess_padding == 0 for axis in window)


def _set_window(layer: Layer, window: tuple[WindowAxis, ...]) -> None:
    param = layer.convolution_param
    for field, _ in param.ListFields():
        if field.name.startswith(("kernel", "stride", "pad", "dilation")):
            param.ClearField(field.name)
    param.MergeFrom(type(param)(**get_window_fields(window)))


def _mask_convolution(layer: Layer, mask: Mask, normalization: str) -> None:
    layer.type = SEG_AWARE_CONV
    layer.bottom.append(mask.embedding)
    if len(layer.propagate_down) == 1:
        layer.propagate_down.append(layer.propagate_down[0])
    _set_window(layer, mask.window)
    layer.convolution_param.ClearField("engine")
    pad_param_specs(layer)
    layer.MergeFrom(
        Layer(param=[mask.spec], seg_aware_param=mask.build_seg_aware_param(normalization))
    )


def _is_product(node: Node) -> bool:
    param = node.layer.eltwise_param
    return node.type == "Eltwise" and param.operation == param.PROD and len(node.producers) == 2


def _match_masked_columns(consumer: Node, index: int) -> MaskedColumns | None:
    product = consumer.get_producer(index, "Eltwise")
    if product and _is_product(product):
        for bottom_index in (0, 1):
            columns = product.get_producer(bottom_index, "Im2col")
            mask = match_mask(product, 1 - bottom_index) if columns and columns.producers else None
            if columns and mask and parse_window(columns.layer) == mask.window:
                return MaskedColumns(columns.layer.bottom[0], mask, (product, columns))
    return None


def _match_channel_sum(consumer: Node, index: int) -> Node | None:
    node = consumer.get_producer(index, "ChannelReduce")
    return node if node and node.layer.channel_reduce_param.operation == 0 else None  # SUM


def _match_filter(node: Node) -> MaskedColumns | None:
    """Match sum(masked columns) * (sum(mask) + shift) ** -1, ending at `node`."""
    for bottom_index in (0, 1) if _is_product(node) else ():
        numerator = _match_channel_sum(node, bottom_index)
        inverse = node.get_producer(1 - bottom_index, "Power")
        masked_columns = numerator and _match_masked_columns(numerator, 0)
        if not (numerator and masked_columns and inverse):
            continue
        shifted = inverse.get_producer(0, "Power")
        powers = [inverse, shifted] if shifted else [inverse]
        params = [power.layer.power_param for power in powers]
        denominator = _match_channel_sum(powers[-1], 0)
        if (
            denominator
            and match_mask(denominator, 0) == masked_columns.mask
            and _is_per_channel_sum(masked_columns.mask, numerator, denominator)
            and [(p.power, p.scale) for p in params] == [(-1, 1), (1, 1)][: len(params)]
        ):
            shift = sum(param.shift for param in params)
            if abs(shift) > _NEGLIGIBLE_SHIFT or (shift and masked_columns.mask.remove_center):
                raise UnsupportedLayerError(
                    f"{SEG_AWARE_BILATERAL} does not add {shift:g} to its denominator, and the "
                    "difference would not be negligible"
                )
            return replace(
                masked_columns, nodes=(node, numerator, denominator, *powers, *masked_columns.nodes)
            )
    return None


def _is_per_channel_sum(mask: Mask, *sums: Node) -> bool:
    channel_count = mask.nodes[0].layer.tile_param.tiles or 1
    return all(node.layer.channel_reduce_param.num_channels == channel_count for node in sums)


def _match_previous_iteration(current: MaskedColumns) -> MaskedColumns | None:
    """Match a filter with the same mask whose only consumer is `current`."""
    producer = current.nodes[-1].get_producer(0, "Eltwise")
    previous = _match_filter(producer) if producer and len(producer.consumers) == 1 else None
    return previous if previous and previous.mask == current.mask else None
