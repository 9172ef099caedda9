"""The purity cover's classifier, from a node's descriptor to the histogram of its true classes.

It adds a linear correction to the logarithm of the node's mean distribution. Zero weights return
that mean, so weight decay prevents overfitting even on a few dozen images.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np
from numpy.typing import NDArray

from segaware.ops import Array
from segaware.refine.refiner import State
from segaware.utils.errors import UserError

GRID_SIZE = 3
# Relative to a loss in which each image has weight 1. The few shared weights need less decay.
_SHARED_DECAY, _CLASS_DECAY = 0.1, 3.0
_MAX_ITERATIONS = 40
_MIN_PROBABILITY = 1e-4
_MAX_WEIGHT = 1e6
_CLASS_FEATURE_COUNT = 4 + GRID_SIZE**2


class _StoredClassifier(msgspec.Struct, frozen=True):
    """The schema of the `classifier` key of tuning.json."""

    class_names: tuple[str, ...] = msgspec.field(name="class_names")
    weights: tuple[float, ...] = msgspec.field(name="weights")


@dataclass(frozen=True, eq=False)
class Features:
    """The classifier's inputs for a batch of nodes."""

    log_means: Array  # Node x class.
    # Feature x node x class. Each affects only its class's logit, by a weight that classes share.
    class_features: Array
    node_features: Array  # Node x feature. Each class has separate weights for these.

    @classmethod
    def create_from_descriptors(cls, descriptors: Array) -> Features:
        """`descriptors` is node x cell x class. A node's sum is its fraction of the image."""
        sums = descriptors.sum(axis=1)
        areas = sums.sum(axis=1, keepdims=True)
        means = sums / areas
        log_means = np.log(means + _MIN_PROBABILITY)
        # The factors scale all features to about the same range, since they share a decay.
        size = np.log(areas) / 4 + 1
        class_features = np.empty((_CLASS_FEATURE_COUNT, *means.shape), np.float32)
        class_features[:4] = log_means / 3, log_means * size / 3, means, means * size
        cells = class_features[4:]
        np.multiply(descriptors.transpose(1, 0, 2), GRID_SIZE / areas, out=cells)
        shape = cells.sum(axis=2).T - 1 / GRID_SIZE
        return cls(log_means, class_features, np.hstack([np.ones_like(size), size, shape, means]))

    def compute_log_histograms(self, weights: Array) -> Array:
        shared_weights, class_weights = np.split(weights, [_CLASS_FEATURE_COUNT])
        shared_logits: Array = np.tensordot(shared_weights, self.class_features, 1)
        logits = self.log_means + shared_logits
        logits += self.node_features @ class_weights.reshape(self.node_features.shape[1], -1)
        logits -= logits.max(axis=1, keepdims=True)
        logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
        return logits


@dataclass(frozen=True)
class Classifier:
    class_names: tuple[str, ...]
    weights: tuple[float, ...]

    def __post_init__(self) -> None:
        expected = _count_weights(len(self.class_names))
        if len(self.weights) != expected:
            raise UserError(f"expected {expected} classifier weights, got {len(self.weights)}")
        if not all(abs(weight) < _MAX_WEIGHT for weight in self.weights):
            raise UserError(f"expected classifier weights of magnitude below {_MAX_WEIGHT:g}")

    @classmethod
    def create_from_state(cls, state: State) -> Classifier:
        try:
            stored = msgspec.convert(state, _StoredClassifier)
        except msgspec.ValidationError as error:
            raise UserError(f"invalid classifier: {error}") from None
        return cls(stored.class_names, stored.weights)

    def get_state(self) -> State:
        state: State = msgspec.to_builtins(_StoredClassifier(self.class_names, self.weights))
        return state

    @classmethod
    def fit_examples(
        cls, class_names: tuple[str, ...], examples: Sequence[tuple[Array, Array]]
    ) -> Classifier:
        """`examples` has, for each image, node descriptors and their weighted true histograms."""
        from scipy import optimize

        decays = np.full(_count_weights(len(class_names)), _CLASS_DECAY)
        decays[:_CLASS_FEATURE_COUNT] = _SHARED_DECAY
        if not examples:
            return cls(class_names, (0.0,) * len(decays))
        descriptors, targets = map(np.concatenate, zip(*examples, strict=True))
        features = Features.create_from_descriptors(descriptors)
        totals = targets.sum(axis=1, keepdims=True)

        def compute_loss(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
            log_histograms = features.compute_log_histograms(weights.astype(np.float32))
            errors = np.exp(log_histograms) * totals - targets
            gradients = (
                np.tensordot(features.class_features, errors, 2),
                features.node_features.T @ errors,
            )
            log_likelihood = np.sum(targets * log_histograms, dtype=np.float64)
            loss = (decays * weights) @ weights / 2 - log_likelihood
            return loss, np.concatenate(gradients, axis=None) + decays * weights

        options = {"maxiter": _MAX_ITERATIONS}
        result = optimize.minimize(
            compute_loss, np.zeros_like(decays), jac=True, method="L-BFGS-B", options=options
        )
        return cls(class_names, tuple(result.x.round(5).tolist()))

    def predict_histograms(self, descriptors: Array, trust: float = 1) -> Array:
        """Return node x class probabilities, with the correction scaled by `trust`."""
        weights = np.float32(trust) * self._weight_array
        return np.exp(Features.create_from_descriptors(descriptors).compute_log_histograms(weights))

    @cached_property
    def _weight_array(self) -> Array:
        return np.array(self.weights, np.float32)


def _count_weights(class_count: int) -> int:
    return _CLASS_FEATURE_COUNT + (2 + GRID_SIZE**2 + class_count) * class_count
