"""The sample points and the masks of the thesis's Figure 3.3."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

from segaware.data.label_set import Labels
from segaware.evaluation.counts import compute_boundary_distance
from segaware.evaluation.metrics import Floats
from segaware.nets.tiling import Region

POINT_COUNT = 4
_RADIUS = 24  # As in viewer.js.
_MIN_EDGE_DISTANCE = 5  # Labels nearer to an edge than this are unreliable.
_CANDIDATES_PER_AXIS = 24


@dataclass(frozen=True)
class SamplePoint:
    y: int
    x: int
    radius: int

    @property
    def window(self) -> Region:
        y, x = (
            slice(center - self.radius, center + self.radius + 1) for center in (self.y, self.x)
        )
        return y, x

    def overlaps_window(self, other: SamplePoint) -> bool:
        return max(abs(self.y - other.y), abs(self.x - other.x)) <= 2 * self.radius


def select_points_near_edges(labels: Labels, void_label: int) -> list[SamplePoint]:
    """Select points of different classes, whose class fills about half of their window.

    The windows are disjoint if possible. Only the ground truth is used.
    """
    radius = min(_RADIUS, (min(labels.shape) - 1) // 3)
    rows, columns = (
        np.unique(np.linspace(radius, size - 1 - radius, _CANDIDATES_PER_AXIS, dtype=int)).tolist()
        for size in labels.shape
    )
    candidates = [SamplePoint(y, x, radius) for y, x in product(rows, columns)]
    edge_distance = compute_boundary_distance(labels, _MIN_EDGE_DISTANCE)
    selected: list[SamplePoint] = []

    def compute_penalties(point: SamplePoint) -> tuple[float, ...]:
        label, window = labels[point.y, point.x], labels[point.window]
        same_fraction = np.mean(window == label)
        other_fraction = np.mean((window != label) & (window != void_label))
        return (
            label == void_label,
            other_fraction == 0,
            sum(map(point.overlaps_window, selected)),
            -int(edge_distance[point.y, point.x]),
            sum(labels[each.y, each.x] == label for each in selected),
            -float(min(same_fraction, other_fraction)),
        )

    while candidates and len(selected) < POINT_COUNT:
        selected.append(min(candidates, key=compute_penalties))
        candidates.remove(selected[-1])
    return sorted(selected, key=lambda point: (point.y, point.x))


def compute_masks(
    points: Sequence[SamplePoint], features: NDArray[np.floating], norm: str
) -> tuple[Floats, float]:
    """Return the masks of C x H x W `features` (Eq. 3.3), and their hardness, 1 / mean distance.

    That hardness makes RGB and learned masks comparable. At a tuned one, both are nearly black.
    """
    differences = np.array(
        [
            features[:, *point.window] - features[:, point.y, point.x, None, None]
            for point in points
        ],
        np.float64,
    )
    total = np.sum(np.abs(differences) if norm == "L1" else differences**2, axis=1)
    distances = np.sqrt(total) if norm == "L2" else total
    hardness = 1 / (float(distances.mean()) or 1)
    return np.exp(-hardness * distances), hardness
