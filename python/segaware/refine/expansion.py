"""Minimizing a Potts energy by alpha-expansion (Boykov, Veksler and Zabih, 2001)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csgraph

Indices = NDArray[np.intp]
Floats = NDArray[np.float64]

# SciPy's capacities and residuals are 32-bit integers. A residual is up to twice a capacity.
_MAX_CAPACITY = 2**29


@dataclass(frozen=True, eq=False)
class PottsModel:
    """The energy is the nodes' `costs`, plus the `weights` of the edges whose labels differ."""

    costs: Floats  # Node x label.
    first: Indices
    second: Indices
    weights: Floats

    def compute_energy(self, labels: Indices) -> float:
        unary = np.take_along_axis(self.costs, labels[:, None], axis=1).sum()
        return float(unary + self.weights[labels[self.first] != labels[self.second]].sum())

    def minimize_energy(self) -> Indices:
        """Return labels that no expansion improves. Their energy is at most twice the minimum."""
        labels: Indices = self.costs.argmin(axis=1)
        energy, label_count = self.compute_energy(labels), self.costs.shape[1]
        label, remaining_count = 0, label_count
        while remaining_count:
            expanded = self.expand_label(labels, label)
            if (new_energy := self.compute_energy(expanded)) < energy:
                labels, energy, remaining_count = expanded, new_energy, label_count
            label, remaining_count = (label + 1) % label_count, remaining_count - 1
        return labels

    def expand_label(self, labels: Indices, label: int) -> Indices:
        """Return the best labeling in which each node keeps its label or switches to `label`."""
        node_count, first, second = len(labels), self.first, self.second
        is_free = labels != label
        # A cut edge stays cut unless both nodes switch. Equivalently, each node that switches
        # saves half of the weight, and half of it is added if only one node switches.
        is_cut = labels[first] != labels[second]
        edge_weights = np.where(is_cut, self.weights / 2, self.weights)
        gains = self.costs[np.arange(node_count), labels] - self.costs[:, label]
        # If the neighbor already has `label`, switching saves the whole weight.
        both_free = is_free[first] & is_free[second]
        savings = np.where(both_free, edge_weights, self.weights) * is_cut
        gains += np.bincount(first, savings, node_count) + np.bincount(second, savings, node_count)
        switched = _find_best_subset(
            gains, is_free, first[both_free], second[both_free], edge_weights[both_free]
        )
        return np.where(switched, label, labels)


def _find_best_subset(
    gains: Floats, is_free: NDArray[np.bool_], first: Indices, second: Indices, edge_weights: Floats
) -> NDArray[np.bool_]:
    """Return the subset of free nodes that maximizes its `gains` minus its cut `edge_weights`."""
    is_selected, nodes = np.zeros(len(gains), bool), np.arange(len(gains))
    # A node whose loss exceeds the sum of its edge weights is never selected. Remove it, and
    # subtract each weight from its neighbor's gain. This shrinks the far slower flow problem.
    while True:
        node_count = len(nodes)
        if not (gains[is_free] > 0).any():
            return is_selected
        is_free = is_free & (
            gains
            + np.bincount(first, edge_weights, node_count)
            + np.bincount(second, edge_weights, node_count)
            > 0
        )
        is_internal = is_free[first] & is_free[second]
        lost_weights = edge_weights * ~is_internal
        gains = (
            gains
            - np.bincount(first, lost_weights, node_count)
            - np.bincount(second, lost_weights, node_count)
        )
        new_indices = np.cumsum(is_free) - 1
        first, second, edge_weights = (
            new_indices[first[is_internal]],
            new_indices[second[is_internal]],
            edge_weights[is_internal],
        )
        nodes, gains, is_free = nodes[is_free], gains[is_free], is_free[is_free]
        if len(nodes) > 0.97 * node_count:
            break
    is_selected[nodes[_find_source_partition(gains, first, second, edge_weights)]] = True
    return is_selected


def _find_source_partition(
    gains: Floats, first: Indices, second: Indices, edge_weights: Floats
) -> Indices:
    """Return the node indices on the source side of the minimum s-t cut.

    Nodes with `gains > 0` connect to the source, and the others to the sink.
    """
    node_count = len(gains)
    nodes, source, sink = np.arange(node_count), node_count, node_count + 1
    tails = np.concatenate([first, second, np.where(gains > 0, source, nodes)])
    heads = np.concatenate([second, first, np.where(gains > 0, nodes, sink)])
    capacities = np.concatenate([edge_weights, edge_weights, np.abs(gains)])
    if not capacities.any():
        return nodes[:0]
    capacities = (capacities / capacities.max() * _MAX_CAPACITY).round().astype(np.int32)
    endpoints = tails.astype(np.int32), heads.astype(np.int32)
    graph = sparse.csr_matrix((capacities, endpoints), shape=(node_count + 2, node_count + 2))
    residual = graph - csgraph.maximum_flow(graph, source, sink, method="dinic").flow
    reached: Indices = csgraph.breadth_first_order(residual > 0, source, return_predecessors=False)
    return reached[1:]
