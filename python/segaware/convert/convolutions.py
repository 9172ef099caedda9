"""Selects convolutions and converts them to SegAwareConv."""

import copy
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from segaware.convert.layers import Layer, pad_param_specs
from segaware.convert.settings import Settings
from segaware.convert.shape_inference import NetShapes
from segaware.graph.traits import SEG_AWARE_CONV
from segaware.graph.windows import parse_window
from segaware.utils.errors import UserError

# Relative to the weights' lr_mult. One value must suit any solver: at 0.1 the hardness stays near 0
# under SGD, and at 20 it can overshoot to large negative values at a high learning rate.
_HARDNESS_LR_MULT = 10


def is_spatial_convolution(layer: Layer) -> bool:
    """Return whether `layer` is a Convolution larger than 1x1. A one-tap mask has no effect."""
    return layer.type == "Convolution" and any(axis.kernel > 1 for axis in parse_window(layer))


def get_unsupported_reason(layer: Layer, image: str, shapes: NetShapes) -> str:
    """Return why a convolution cannot be masked by an embedding of `image`, or "" if it can."""
    param = layer.convolution_param
    known_shapes = [shapes.blobs[bottom] for bottom in layer.bottom if bottom in shapes.blobs]
    if (
        len(param.kernel_size) > 2
        or param.axis % 4 != 1
        or any(len(shape) != 4 for shape in known_shapes)
    ):
        return "is not a 2-D convolution"
    if any(shape[0] != shapes.blobs.get(image, shape)[0] for shape in known_shapes):
        return f"has another batch size than {image}"
    return ""


def select_convolutions(
    layers: Sequence[Layer], unsupported_reasons: dict[str, str], patterns: Sequence[str]
) -> set[str]:
    """Return the names of the supported convolutions that match `patterns`, or of all of them."""
    supported_names = {
        layer.name for layer in layers if is_spatial_convolution(layer)
    } - unsupported_reasons.keys()
    reasons = {
        layer.name: "is 1x1, so a mask would have no effect"
        if layer.type == "Convolution"
        else f"is of type {layer.type}, not Convolution"
        for layer in layers
        if layer.name not in supported_names
    } | unsupported_reasons
    selected_names = set()
    for pattern in patterns:
        if pattern == "all" and pattern not in supported_names:
            pattern = "*"
        if pattern in reasons:
            raise UserError(f"`layers`: {pattern} {reasons[pattern]}")
        matches = {pattern} & supported_names or {
            name for name in supported_names if fnmatchcase(name, pattern)
        }
        if not matches:
            names = dict.fromkeys(layer.name for layer in layers if layer.name in supported_names)
            raise UserError(f"`layers`: {pattern} matches none of {', '.join(names)}")
        selected_names |= matches
    if not supported_names:
        name, reason = next(iter(unsupported_reasons.items()))
        raise UserError(f"no convolution can be converted: {name} {reason}")
    return selected_names or supported_names


def build_hardness_spec(weight_lr_mult: float, weight_name: str) -> dict[str, Any]:
    """Return the ParamSpec of a hardness. It is shared like the weights, but never frozen."""
    spec = {"lr_mult": _HARDNESS_LR_MULT * (weight_lr_mult or 1), "decay_mult": 0}
    return spec | {"name": f"{weight_name}_hardness"} if weight_name else spec


def split_by_bottom(layer: Layer) -> list[Layer]:
    """Split a Convolution with several bottoms into weight-sharing layers with one each."""
    if len(layer.bottom) == 1:
        return [layer]
    pad_param_specs(layer)
    for index, spec in enumerate(layer.param):
        spec.name = spec.name or f"{layer.name}_{index}"
    parts = [copy.deepcopy(layer) for _ in layer.bottom]
    for index, part in enumerate(parts):
        if index > 0:
            part.name += f"_{layer.top[index]}"
        for field in ("bottom", "top", "propagate_down", "loss_weight"):
            getattr(part, field)[:] = getattr(layer, field)[index : index + 1]
    return parts


def mask_convolution(layer: Layer, embedding: str, settings: Settings) -> None:
    layer.type = SEG_AWARE_CONV
    layer.bottom.append(embedding)
    if layer.propagate_down:
        layer.propagate_down.append(True)
    for field in ("engine", "force_nd_im2col"):
        layer.convolution_param.ClearField(field)
    pad_param_specs(layer)
    layer.param.add(**build_hardness_spec(layer.param[0].lr_mult, layer.param[0].name))
    if settings.hardness:
        layer.seg_aware_param.hardness_filler.value = settings.hardness
    if settings.per_filter:
        layer.seg_aware_param.per_filter = True
