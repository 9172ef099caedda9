"""Unrolls NormConvMeanfield into filters and 1x1 convolutions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from segaware.convert.layers import build_inline_blob, create_layer
from segaware.graph.topology import Node
from segaware.graph.windows import WindowAxis
from segaware.nets.weights import format_shapes
from segaware.upgrade.chains import build_filter_layers
from segaware.upgrade.masks import BORDER_NOTE, Mask, get_spec_fields
from segaware.upgrade.translation import Translation, UnsupportedLayerError

# The layer's blobs in order, each with the multiple of the identity that initializes it.
_MATRICES = {"spatial": 1, "bilateral": 1, "compatibility": -1}
_MAX_ITERATIONS = 100


def translate_meanfield(node: Node) -> Translation:
    """Z = U - compatibility * (spatial * F(Q, positions) + bilateral * F(Q, features))."""
    legacy_layer, param = node.layer, node.layer.norm_conv_meanfield_param
    if len(legacy_layer.bottom) != 4 or len(legacy_layer.top) != 1 or len(param.kernel_size) != 2:
        raise UnsupportedLayerError("expected 4 bottoms, 1 top and 2 kernel sizes")
    if not 1 <= param.num_iterations <= _MAX_ITERATIONS:
        raise UnsupportedLayerError(
            f"num_iterations must be from 1 to {_MAX_ITERATIONS}, got {param.num_iterations}"
        )
    if not (class_count := _infer_class_count(node)):
        raise UnsupportedLayerError("cannot infer the class count; pass the net's weights")
    unary, scores, *embeddings = legacy_layer.bottom
    masks = {
        "bilateral": _parse_mask(param, 0, embeddings[0]),
        "spatial": _parse_mask(param, 1, embeddings[1]),
    }
    result = Translation(
        [], notes=[BORDER_NOTE] * any(mask.has_border_difference for mask in masks.values())
    )

    def add_layer(
        name: str, layer_type: str, bottoms: list[str], top: str = "", **fields: Any
    ) -> str:
        result.layers.append(create_layer(name, layer_type, bottoms, top, **fields))
        return top or name

    def add_matrix_product(prefix: str, matrix: str, bottom: str) -> str:
        index, name = list(_MATRICES).index(matrix), f"{prefix}_{matrix}"
        spec = get_spec_fields(legacy_layer.param[index]) if index < len(legacy_layer.param) else {}
        spec.setdefault("name", f"{node.name}_{matrix}")
        # No filler creates an identity matrix, so the layer that owns it stores it inline.
        initial_blob = build_inline_blob(_MATRICES[matrix] * np.eye(class_count)[..., None, None])
        blobs = [initial_blob] if prefix == f"{node.name}_1" else []
        if node.blobs:
            result.weights[name] = [node.blobs[index].reshape(class_count, class_count, 1, 1)]
        convolution_param = {"num_output": class_count, "kernel_size": [1], "bias_term": False}
        return add_layer(
            name,
            "Convolution",
            [bottom],
            param=[spec],
            blobs=blobs,
            convolution_param=convolution_param,
        )

    for iteration in range(1, param.num_iterations + 1):
        prefix = f"{node.name}_{iteration}"
        probabilities, messages = add_layer(f"{prefix}_softmax", "Softmax", [scores]), []
        for matrix, mask in masks.items():
            filtered = f"{prefix}_{matrix}_filter"
            result.layers += build_filter_layers(filtered, probabilities, filtered, mask)
            result.weights[filtered] = mask.blobs
            messages.append(add_matrix_product(prefix, matrix, filtered))
        pairwise = add_matrix_product(
            prefix, "compatibility", add_layer(f"{prefix}_sum", "Eltwise", messages)
        )
        name, top = (
            (node.name, legacy_layer.top[0])
            if iteration == param.num_iterations
            else (prefix, prefix)
        )
        scores = add_layer(
            name, "Eltwise", [unary, pairwise], top, eltwise_param={"coeff": [1, -1]}
        )
    return result


def _infer_class_count(node: Node) -> int | None:
    """Read the count from the weights, or else from the layer that produces the scores."""
    if node.blobs:
        class_count = node.blobs[0].shape[-1] if node.blobs[0].ndim else 0
        if [blob.size for blob in node.blobs] != [class_count**2] * len(_MATRICES):
            shapes = format_shapes([blob.shape for blob in node.blobs])
            raise UnsupportedLayerError(f"expected 3 square weight matrices, got shapes {shapes}")
        return int(class_count)
    while node.producers and node.producers[0]:
        top, node = node.layer.bottom[0], node.producers[0][0]
        if node.type == "Input":
            # An Input has one shape for each top, one for all tops, or none.
            shapes = node.layer.input_param.shape[: list(node.layer.top).index(top) + 1]
            return next(iter(shapes[-1].dim[1:]), None) if shapes else None
        if node.type in ("Convolution", "Deconvolution", "NormConv"):
            return int(node.layer.convolution_param.num_output)
    return None


def _parse_mask(param: Any, index: int, embedding: str) -> Mask:
    def get_entry(values: Sequence[Any], default: Any) -> Any:
        return values[index] if index < len(values) else default

    kernel, dilation = param.kernel_size[index], get_entry(param.dilation, 0)
    axis = WindowAxis(kernel, get_entry(param.stride, 1), get_entry(param.pad, 0), dilation)
    if not dilation or axis.stride != 1 or axis.excess_padding:
        raise UnsupportedLayerError(
            "each window needs a dilation, stride 1 and the size-preserving pad"
        )
    removals = get_entry(param.remove_center, True), get_entry(param.remove_bounds, True)
    return Mask(embedding, (axis, axis), False, get_entry(param.scale, 0), *removals)
