"""Matches the legacy nets' masks, exp(-hardness * distance), and converts their parameters."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from caffe.proto import caffe_pb2
from segaware.convert.layers import FROZEN
from segaware.graph.topology import Node
from segaware.graph.windows import WindowAxis, parse_window
from segaware.nets.weights import Blobs
from segaware.upgrade.translation import UnsupportedLayerError

_L1 = caffe_pb2.Im2DistParameter.L1

BORDER_NOTE = (
    "Differs near the image's border, and matches away from it (the old layers treated the "
    "padding as distance 0, or as label 0)"
)
MISSING_HARDNESS_NOTE = "No hardness in the weights, so the filler's value is used"


@dataclass(frozen=True)
class Mask:
    embedding: str
    window: tuple[WindowAxis, ...]
    is_l1: bool
    # In the legacy convention, where "L2" is half the squared distance.
    legacy_hardness: float
    remove_center: bool
    remove_bounds: bool
    # The hardness's ParamSpec.
    spec: dict[str, Any] = field(default_factory=lambda: FROZEN)
    nodes: tuple[Node, ...] = ()
    is_learned: bool = False

    def __post_init__(self) -> None:
        if self.remove_center and self.legacy_hardness < 0:
            raise UnsupportedLayerError(
                "with a negative hardness, remove_center gave the center tap all the weight"
            )

    @property
    def hardness(self) -> float:
        return self.legacy_hardness if self.is_l1 else self.legacy_hardness / 2

    @property
    def blobs(self) -> Blobs:
        return [np.array([self.hardness], np.float32)]

    @property
    def has_border_difference(self) -> bool:
        """Whether the legacy sum included padded taps. `remove_bounds` needed a hardness > 0."""
        if self.remove_bounds and self.legacy_hardness > 0:
            return any(axis.pad > axis.kernel // 2 * axis.dilation for axis in self.window)
        return any(axis.pad for axis in self.window)

    def build_seg_aware_param(self, normalization: str) -> dict[str, Any]:
        param = {
            "norm": "L1" if self.is_l1 else "SQUARED_L2",
            "normalization": normalization,
            "hardness_filler": {"value": self.hardness},
        }
        # `remove_center` had no effect at hardness 0, but a trainable hardness does not stay at 0.
        is_fixed_at_zero = not self.legacy_hardness and (self.is_learned or self.spec == FROZEN)
        return (
            param | {"exclude_center": True}
            if self.remove_center and not is_fixed_at_zero
            else param
        )


def is_l1(im2dist_param: Any) -> bool:
    return bool(im2dist_param.HasField("norm") and im2dist_param.norm == _L1)


def get_window_fields(window: tuple[WindowAxis, ...]) -> dict[str, list[int]]:
    """Return `window` as the fields of a `convolution_param`."""
    fields = {
        name: list(dict.fromkeys(getattr(axis, name.removesuffix("_size")) for axis in window))
        for name in ("kernel_size", "stride", "pad", "dilation")
    }
    defaults = {"stride": [1], "dilation": [1]}
    return {name: values for name, values in fields.items() if values != defaults.get(name)}


def get_spec_fields(spec: Any) -> dict[str, Any]:
    return {field.name: value for field, value in spec.ListFields()}


def read_hardness(blobs: Blobs | None, filler: Any, layer_name: str) -> float:
    """Return the hardness in `blobs` or, without weights, the value of `filler`."""
    if blobs:
        if blobs[-1].size != 1:
            raise UnsupportedLayerError(
                f"expected 1 hardness value in the weights of {layer_name}, got {blobs[-1].size}"
            )
        return float(blobs[-1].item())
    if filler.type != "constant":
        raise UnsupportedLayerError(
            f"the hardness of {layer_name} needs weights, or a constant filler"
        )
    return float(filler.value)


def match_mask(consumer: Node, bottom_index: int) -> Mask | None:
    """Match the chain Im2dist, [Scale], [AbsVal], Exp, [Tile] that produces a bottom."""
    nodes = []
    if (tile := consumer.get_producer(bottom_index, "Tile")) and tile.layer.tile_param.axis == 1:
        nodes.append(tile)
        consumer, bottom_index = tile, 0
    exp = consumer.get_producer(bottom_index, "Exp")
    if not exp or exp.layer.exp_param.shift or not exp.layer.exp_param.base:
        return None
    nodes.append(exp)
    first_factor = len(nodes)
    while (node := nodes[-1].get_producer(0, "Scale", "AbsVal", "Power")) and _is_factor(node):
        nodes.append(node)
    distances = nodes[-1].get_producer(0, "Im2dist")
    if not distances or not distances.layer.bottom:
        return None
    factors = nodes[first_factor:]
    scale = next((node for node in factors if node.type == "Scale"), None)
    param = distances.layer.im2dist_param
    return Mask(
        distances.layer.bottom[0],
        parse_window(distances.layer),
        is_l1(param),
        _compute_hardness(factors, exp.layer.exp_param),
        param.remove_center,
        param.remove_bounds,
        _build_shared_spec(scale, exp) if scale else FROZEN,
        (*nodes, distances),
        is_learned=bool(scale and scale.blobs),
    )


def _is_factor(node: Node) -> bool:
    """Return whether `node` multiplies all distances, which are non-negative, by one scalar."""
    scale, power = node.layer.scale_param, node.layer.power_param
    if node.type == "Scale":
        return len(node.producers) == 1 and scale.num_axes == 0 and not scale.bias_term
    return bool(power.power == 1 and power.shift == 0)


def _compute_hardness(factors: list[Node], exp: Any) -> float:
    product = 1.0
    for node in reversed(factors):
        param = node.layer.scale_param
        if node.type == "AbsVal":
            product = abs(product)
        elif node.type == "Power":
            product *= node.layer.power_param.scale
        elif node.blobs or param.HasField("filler"):  # Scale's default value is 1.
            product *= read_hardness(node.blobs, param.filler, node.name)
    return float(-product * exp.scale * (math.log(exp.base) if exp.base > 0 else 1))


def _build_shared_spec(scale: Node, exp: Node) -> dict[str, Any]:
    """Return the Scale's ParamSpec, named so that layers that shared a mask share a hardness."""
    spec = get_spec_fields(scale.layer.param[0]) if scale.layer.param else {}
    name = spec.get("name") or scale.name
    return spec | {"name": name if len(scale.consumers) == 1 else f"{name}_{exp.name}"}
