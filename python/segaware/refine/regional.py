"""The refiners that label whole superpixels: their means, graph cuts, and the purity cover.

The methods import their implementations, so that other refiners do not load scikit-image.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from segaware.data.label_set import Labels, LabelSet, Pixels
from segaware.ops import Array
from segaware.refine.classifier import Classifier
from segaware.refine.refiner import FittingSample, Guidance, Refiner, State
from segaware.utils.errors import UserError

# 4 GB. A superpixel may span the image, which therefore cannot be split into tiles.
_MAX_FLOATS = 10**9
# The time of a maximum flow is superlinear in the size of its graph.
_MAX_GRAPH_NODES = 300_000
# Purity's classifier is trained on about this many nodes, whatever the number of images.
_TRAINING_NODE_COUNT = 8000
_CLASSIFIER_FOLD_COUNT = 4


@dataclass(frozen=True)
class Regional(Refiner):
    setting_ranges: ClassVar[Mapping[str, tuple[float, float]]] = {
        "scale": (0, 1e6),
        "size": (1, 10**6),
        "sigma": (0, 20),
        "blur": (0, 20),
        "weight": (0, 1e4),
        "hardness": (0, 1e6),
        "confidence": (0.01, 50),
        "detail": (0, 10),
        "trust": (0, 1),
    }

    scale: float = 30
    size: int = 30
    sigma: float = 0.8

    def get_max_pixels(self, class_count: int) -> float:
        # For each pixel: Felzenszwalb's edges, two copies of the scores, and the regions' tables.
        return _MAX_FLOATS / (100 + class_count * (2 + 30 / self.size))

    def _compute_superpixels(self, image: Pixels) -> NDArray[np.int32]:
        from segaware.refine.regions import compute_superpixels

        return compute_superpixels(image, self.scale, self.size, self.sigma)


@dataclass(frozen=True)
class Superpixels(Regional):
    """Assigns each superpixel the mean of its pixels' class distributions."""

    name = "superpixels"
    search_space: ClassVar[Mapping[str, tuple[float, ...]]] = {
        "scale": (10, 30, 60, 100, 200, 400, 800),
        "size": (30, 60, 100, 200, 400, 800),
    }

    scale: float = 60

    def refine_scores(self, scores: Array, guidance: Guidance) -> Array:
        from segaware.refine.regions import (
            broadcast_to_pixels,
            compute_distributions,
            normalize_rows,
            sum_by_group,
        )

        regions = self._compute_superpixels(guidance)
        means = normalize_rows(sum_by_group(compute_distributions(scores), regions))
        return broadcast_to_pixels(means, regions)


@dataclass(frozen=True)
class GraphCut(Regional):
    """A CRF over pixels, minimized among the labelings that do not split a superpixel.

    A pixel's unary cost is exp(-confidence * its class's probability). The pairwise cost of two
    neighbors of different classes is weight * exp(-hardness * the gradient between them).
    """

    name = "graph-cut"
    search_space: ClassVar[Mapping[str, tuple[float, ...]]] = {
        "weight": (0.25, 0.5, 1, 2, 3, 6, 10, 16, 32, 64),
        "hardness": (0, 10, 25, 50, 100, 200),
        "confidence": (0.5, 1, 2, 4, 8),
    }

    blur: float = 1.6
    weight: float = 3
    hardness: float = 25
    confidence: float = 2

    def get_max_pixels(self, class_count: int) -> float:
        return min(super().get_max_pixels(class_count), _MAX_GRAPH_NODES * self.size)

    def compute_guidance(self, image: Pixels, embedding: Array | None) -> Guidance:
        from segaware.refine.regions import compute_gradients, find_border_pairs, find_unique_pairs

        regions = self._compute_superpixels(image)
        pixel_pairs = find_border_pairs(regions)
        first, second, pair_indices = find_unique_pairs(*map(regions.take, pixel_pairs))
        return _pack_arrays(
            regions=regions,
            first=first,
            second=second,
            pair_indices=pair_indices,
            gradients=compute_gradients(image, self.blur, *pixel_pairs),
        )

    def refine_scores(self, scores: Array, guidance: Guidance) -> Array:
        from segaware.refine.expansion import PottsModel
        from segaware.refine.regions import broadcast_to_pixels, compute_distributions, sum_by_group

        values = compute_distributions(scores)
        # Omitting the classes that are no pixel's argmax keeps the time independent of them.
        classes = np.flatnonzero(np.bincount(values.argmax(axis=1)))
        values *= -self.confidence
        costs = sum_by_group(np.exp(values, out=values), guidance["regions"])[:, classes]
        del values
        penalties = self.weight * np.exp(-self.hardness * guidance["gradients"])
        weights = np.bincount(guidance["pair_indices"], penalties).astype(float)
        potts = PottsModel(costs.astype(float), guidance["first"], guidance["second"], weights)
        one_hot = classes[potts.minimize_energy(), None] == np.arange(len(scores))
        return broadcast_to_pixels(one_hot.astype(np.float32), guidance["regions"])


@dataclass(frozen=True)
class Purity(Regional):
    """Assigns each pixel the class histogram of its least impure ancestor in a segmentation tree.

    Impurity is the histogram's entropy, plus `detail` times the logarithm of the node's area.
    Without a classifier, or with a `trust` of 0, the histogram is the node's mean distribution.
    """

    name = "purity"
    state_name = "classifier"
    search_space: ClassVar[Mapping[str, tuple[float, ...]]] = {
        "detail": (0, 0.03, 0.06, 0.1, 0.15, 0.25, 0.4),
        "trust": (0.25, 0.5, 1),
    }

    detail: float = 0.1
    trust: float = 1
    classifier: Classifier | None = field(default=None, repr=False)

    def compute_guidance(self, image: Pixels, embedding: Array | None) -> Guidance:
        from segaware.refine.tree import build_tree

        regions = self._compute_superpixels(image)
        return _pack_arrays(regions=regions, tree=build_tree(image, regions))

    def refine_scores(self, scores: Array, guidance: Guidance) -> Array:
        from scipy.special import entr

        from segaware.refine.regions import broadcast_to_pixels, sum_by_group
        from segaware.refine.tree import find_purest_ancestors

        regions, tree = guidance["regions"], guidance["tree"]
        histograms = self._compute_histograms(scores, regions, tree)
        areas = np.bincount(regions.ravel())
        impurities = [
            entr(level).sum(axis=1) + self.detail * np.log(sum_by_group(areas, nodes))
            for level, nodes in zip(histograms, tree, strict=True)
        ]
        ancestors = find_purest_ancestors(tree, impurities)
        return broadcast_to_pixels(np.concatenate(histograms)[ancestors], regions)

    @property
    def needs_state(self) -> bool:
        return self.trust > 0

    def fit_state(
        self, samples: Iterable[FittingSample], sample_count: int, label_set: LabelSet
    ) -> tuple[Self, list[State]]:
        if not self.needs_state:
            return self, []
        node_count = math.ceil(_TRAINING_NODE_COUNT / sample_count)
        examples = [
            self.sample_examples(scores, guidance, ground_truth, node_count)
            for scores, ground_truth, guidance in samples
        ]
        names, fold_count = label_set.class_names, min(_CLASSIFIER_FOLD_COUNT, len(examples))
        fold_states = []
        for fold in range(fold_count):
            others = [each for index, each in enumerate(examples) if index % fold_count != fold]
            fold_states.append(Classifier.fit_examples(names, others).get_state())
        return replace(self, classifier=Classifier.fit_examples(names, examples)), fold_states

    def get_state(self) -> State | None:
        return self.classifier.get_state() if self.classifier else None

    def load_state(self, state: State) -> Self:
        return replace(self, classifier=Classifier.create_from_state(state))

    def disable_state(self) -> Self:
        return replace(self, trust=0, classifier=None)

    def matches_label_set(self, label_set: LabelSet) -> bool:
        return not self.classifier or self.classifier.class_names == label_set.class_names

    def sample_examples(
        self, scores: Array, guidance: Guidance, ground_truth: Labels, node_count: int
    ) -> tuple[Array, Array]:
        """Return the descriptors of random nodes, and their true histograms over `node_count`.

        Each node is the ancestor of a random labeled pixel at a random level.
        """
        from segaware.refine.regions import compute_distributions, normalize_rows, sum_by_group
        from segaware.refine.tree import compute_descriptors

        regions, tree, class_count = guidance["regions"], guidance["tree"], len(scores)
        is_labeled = ground_truth < class_count
        leaves = regions[is_labeled].astype(np.intp)
        bins = leaves * class_count + ground_truth[is_labeled]
        counts = np.bincount(bins, None, tree.shape[1] * class_count).reshape(-1, class_count)
        random = np.random.default_rng(len(leaves))
        levels = random.integers(len(tree), size=node_count)
        leaves = random.choice(leaves, node_count)
        descriptors_by_level = compute_descriptors(compute_distributions(scores), regions, tree)
        inputs, targets = [], []
        for level, descriptors in enumerate(descriptors_by_level):
            nodes = tree[level, leaves[levels == level]]
            inputs.append(descriptors[nodes])
            targets.append(sum_by_group(counts, tree[level])[nodes].astype(np.float32))
        histograms = normalize_rows(np.concatenate(targets))
        return np.concatenate(inputs), histograms / np.float32(node_count)

    def _compute_histograms(
        self, scores: Array, regions: NDArray[np.int32], tree: NDArray[np.int32]
    ) -> list[Array]:
        """Return a node x class array for each level."""
        from segaware.refine.regions import compute_distributions, normalize_rows, sum_by_group
        from segaware.refine.tree import compute_descriptors

        values = compute_distributions(scores)
        if not (self.classifier and self.trust):
            leaves = sum_by_group(values, regions)
            return [normalize_rows(sum_by_group(leaves, nodes)) for nodes in tree]
        if (expected := len(self.classifier.class_names)) != len(scores):
            raise UserError(f"purity's classifier expects {expected} classes, got {len(scores)}")
        levels = compute_descriptors(values, regions, tree)
        return [self.classifier.predict_histograms(level, self.trust) for level in levels]


def _pack_arrays(**arrays: NDArray[Any]) -> Guidance:
    """Return the arrays as one structured scalar, which tuning caches like any other guidance."""
    record = np.empty((), [(name, array.dtype, array.shape) for name, array in arrays.items()])
    for name, array in arrays.items():
        record[name] = array
    return record
