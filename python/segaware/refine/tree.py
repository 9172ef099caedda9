"""A segmentation tree over superpixels, and the descriptors of its nodes.

A tree is level x superpixel: the index of each superpixel's ancestor among that level's nodes.
The first level is the superpixels, and the last is the whole image.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, sparse
from scipy.sparse import csgraph
from skimage import color

from segaware.data.label_set import Pixels
from segaware.ops import Array
from segaware.refine.classifier import GRID_SIZE
from segaware.refine.regions import (
    Indices,
    Regions,
    find_border_pairs,
    find_unique_pairs,
    sum_by_group,
)

Tree = NDArray[np.int32]

# Of L, a and b. Within an object, lightness varies more than chroma.
_LAB_WEIGHTS = np.array([1, 2.5, 2.5])


def build_tree(image: Pixels, regions: Regions) -> Tree:
    """Each level has at most 3/4 of the nodes of the level below, so the depth is logarithmic."""
    first, second, _ = find_unique_pairs(*map(regions.take, find_border_pairs(regions)))
    areas = np.bincount(regions.ravel()).astype(np.float64)
    color_sums = sum_by_group(image.reshape(-1, 3).astype(np.float64), regions)
    levels = [np.arange(len(areas), dtype=np.int32)]
    while len(areas) > 1:
        means = color.rgb2lab(color_sums / (255 * areas[:, None])) * _LAB_WEIGHTS
        # Ward's criterion with the root of its factor, so that small distinct objects merge later.
        factors = np.sqrt(areas[first] * areas[second] / (areas[first] + areas[second]))
        costs = factors * np.square(means[first] - means[second]).sum(axis=1)
        parents = _merge_nodes(len(areas), first, second, costs)
        levels.append(parents[levels[-1]])
        areas, color_sums = sum_by_group(areas, parents), sum_by_group(color_sums, parents)
        is_border = parents[first] != parents[second]
        first, second, _ = find_unique_pairs(parents[first[is_border]], parents[second[is_border]])
    return np.stack(levels)


def _merge_nodes(
    node_count: int, first: Indices, second: Indices, costs: NDArray[np.float64]
) -> Regions:
    """Return each node's parent, after merging along the cheapest edges of half of the nodes."""
    order = np.argsort(costs, kind="stable")
    min_cost_ranks = np.full(node_count, len(order))
    for endpoints in first, second:
        np.minimum.at(min_cost_ranks, endpoints[order], np.arange(len(order)))
    selected = order[np.sort(min_cost_ranks)[: (node_count + 1) // 2]]
    graph = sparse.csr_matrix(
        (np.ones(len(selected)), (first[selected], second[selected])), (node_count, node_count)
    )
    parents: Regions = csgraph.connected_components(graph, directed=False)[1]
    return parents


def compute_descriptors(values: Array, regions: Regions, tree: Tree) -> Iterator[Array]:
    """Yield node x cell x channel for each level: masked pooling on a grid over each bounding box.

    `values` is pixel x channel. A cell holds the sum over the node's own pixels that lie in it,
    divided by the image's area.
    """
    height, width = regions.shape
    boxes = ndimage.find_objects(regions + 1)
    # With the stop coordinates negated, a parent's box is the minimum of its children's.
    corners = np.array([(y.start, x.start, -y.stop, -x.stop) for y, x in boxes], np.int32)
    rows, columns = np.arange(height, dtype=np.int32), np.arange(width, dtype=np.int32)
    for nodes in tree:
        node_count = int(nodes.max()) + 1
        box = np.full((node_count, 4), max(height, width), np.int32)
        np.minimum.at(box, nodes, corners)
        top, left, bottom, right = np.abs(box[nodes]).T
        cells = (nodes * GRID_SIZE**2).take(regions)
        for cell_index in range(1, GRID_SIZE):
            start_rows = _find_cell_start(top, bottom, cell_index).take(regions)
            cells += np.int32(GRID_SIZE) * (rows[:, None] >= start_rows)
            cells += columns >= _find_cell_start(left, right, cell_index).take(regions)
        sums = sum_by_group(values, cells, node_count * GRID_SIZE**2)
        sums /= regions.size
        yield sums.reshape(node_count, GRID_SIZE**2, -1)


def _find_cell_start(start: Regions, stop: Regions, cell_index: int) -> Regions:
    """Return the first pixel whose center is in or after the grid cell `cell_index`."""
    first: Regions = start + (2 * cell_index * (stop - start) + GRID_SIZE - 1) // (2 * GRID_SIZE)
    return first


def find_purest_ancestors(tree: Tree, impurities: list[Array]) -> Indices:
    """Return each superpixel's least impure ancestor, as an index into all levels' nodes."""
    starts = np.cumsum([0, *map(len, impurities[:-1])])
    ancestors = tree + starts[:, None]
    levels = np.concatenate(impurities)[ancestors].argmin(axis=0)
    purest: Indices = ancestors[levels, np.arange(len(levels))]
    return purest
