"""The producers and consumers of each blob, through in-place layers and phases."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from caffe.proto import caffe_pb2

_ALL_PHASES = frozenset((caffe_pb2.TRAIN, caffe_pb2.TEST))


@dataclass(eq=False)
class Node:
    """A layer and its edges. `layer` may be a message of any schema that extends Caffe's."""

    layer: caffe_pb2.LayerParameter
    # The parameter blobs, if `build_graph` received weights for this layer.
    blobs: list[NDArray[np.float32]] | None
    phases: frozenset[int]
    # For each bottom, the layers that last wrote it: at most one in each phase.
    producers: list[list[Node]] = field(default_factory=list)
    # The layers that read a top, each with the index of that bottom.
    consumers: list[tuple[Node, int]] = field(default_factory=list)

    @property
    def name(self) -> str:
        return str(self.layer.name)

    @property
    def type(self) -> str:
        return str(self.layer.type)

    def get_producer(self, bottom_index: int, *layer_types: str) -> Node | None:
        """Return the producer of a bottom, if it is unique and its type is in `layer_types`."""
        producers = self.producers[bottom_index] if bottom_index < len(self.producers) else []
        return producers[0] if len(producers) == 1 and producers[0].type in layer_types else None


def build_graph(
    layers: Iterable[caffe_pb2.LayerParameter],
    weights: Mapping[str, list[NDArray[np.float32]]] | None = None,
) -> list[Node]:
    """Return one node for each layer, in order. `weights` is keyed by layer name."""
    nodes: list[Node] = []
    writers: dict[str, list[Node]] = {}
    for layer in layers:
        node = Node(layer, (weights or {}).get(layer.name), _list_possible_phases(layer))
        for index, bottom in enumerate(layer.bottom):
            node.producers.append(_select_last_writers(writers.get(bottom, []), node.phases))
            for producer in node.producers[index]:
                producer.consumers.append((node, index))
        for top in layer.top:
            writers.setdefault(top, []).append(node)
        nodes.append(node)
    return nodes


def find_ancestor_layers(
    layers: Iterable[caffe_pb2.LayerParameter], *blobs: str
) -> list[caffe_pb2.LayerParameter]:
    """Return the backward slice: the layers that compute the final values of `blobs`, in order."""
    nodes = build_graph(layers)
    required: set[Node] = set()
    for blob in blobs:
        writers = [node for node in nodes if blob in node.layer.top]
        required.update(_select_last_writers(writers, _ALL_PHASES))
    for node in reversed(nodes):
        if node in required:
            required.update(*node.producers)
    return [node.layer for node in nodes if node in required]


def find_dependent_blobs(layers: Iterable[caffe_pb2.LayerParameter], *blobs: str) -> set[str]:
    """Return the forward slice: `blobs`, and every blob that is computed from one of them."""
    dependents = set(blobs)
    for layer in layers:
        if dependents.intersection(layer.bottom):
            dependents.update(layer.top)
    return dependents


def trace_first_bottoms(
    layers: Iterable[caffe_pb2.LayerParameter],
    blob: str,
    layer_types: Collection[str] | None = None,
) -> list[str]:
    """Return the chain of first bottoms that ends at `blob`, earliest first.

    With `layer_types`, the chain starts at the top of the last layer of any other type.
    """
    chain = [blob]
    for layer in reversed(list(layers)):
        if chain[0] in layer.top and layer.bottom:
            if layer_types is not None and layer.type not in layer_types:
                break
            chain.insert(0, layer.bottom[0])
    return chain


def _list_possible_phases(layer: caffe_pb2.LayerParameter) -> frozenset[int]:
    """Return the phases in which `layer` is present at some level and stage."""
    if layer.include:
        return frozenset().union(
            *({rule.phase} if rule.HasField("phase") else _ALL_PHASES for rule in layer.include)
        )
    unconditional_rules = (rule for rule in layer.exclude if len(rule.ListFields()) == 1)
    return _ALL_PHASES - {rule.phase for rule in unconditional_rules if rule.HasField("phase")}


def _select_last_writers(writers: list[Node], phases: frozenset[int]) -> list[Node]:
    selected = []
    for writer in reversed(writers):
        if writer.phases & phases:
            selected.append(writer)
            phases -= writer.phases
    return selected
