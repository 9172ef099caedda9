"""Reorders layers so that a blob is available earlier."""

from collections.abc import Sequence

from segaware.convert.layers import Layer
from segaware.graph.topology import find_ancestor_layers


def hoist_ancestors(layers: Sequence[Layer], blob: str, index: int) -> list[Layer] | None:
    """Move the layers that compute `blob` before `layers[index]`, or return None if it is one.

    No result changes, because Caffe rejects an in-place layer whose input has another consumer.
    """
    ancestor_ids = set(map(id, find_ancestor_layers(layers, blob)))
    if id(layers[index]) in ancestor_ids:
        return None
    return [
        *layers[:index],
        *sorted(layers[index:], key=lambda layer: id(layer) not in ancestor_ids),
    ]
