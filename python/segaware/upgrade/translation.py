"""The result of translating one legacy layer."""

from dataclasses import dataclass, field

from segaware.convert.layers import Layer
from segaware.graph.topology import Node
from segaware.nets.weights import Blobs


@dataclass
class Translation:
    """The layers and weights that replace one legacy layer."""

    layers: list[Layer]
    weights: dict[str, Blobs] = field(default_factory=dict)
    # The legacy layers that `layers` subsume. Each is removed unless it has another consumer.
    fused_nodes: list[Node] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class UnsupportedLayerError(Exception):
    """The reason why a layer cannot be upgraded. The caller adds the layer's name."""
