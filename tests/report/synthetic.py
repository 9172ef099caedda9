"""Inputs that stress a report: names with markup, and a model whose outputs are noise."""

from dataclasses import dataclass

import numpy as np

from segaware.data import LabelSet
from segaware.evaluation import Predictor

MARKUP_NAMES = (
    "<b id=injected>bold</b> & \"double\" 'single'",
    "</script></title></style><b id=injected>",
    "{{ 7 * 7 }} &amp; <!--",
    "café 道路 طريق",
)


@dataclass(frozen=True)
class NoiseModel:
    """Has no snapshot, like a user's own model. Its outputs are incompressible."""

    label_set: LabelSet
    seed: int

    def embedding(self, image):
        return np.random.default_rng(0).random((15, *image.shape[:2]), np.float32)


class NoisePredictor(Predictor):
    """Draws labels directly, because the scores of thousands of classes would take gigabytes."""

    def labels(self, image, sample_id=""):
        rng = np.random.default_rng([self.model.seed, image[0, 0, 0]])
        return rng.integers(0, self.model.label_set.class_count, image.shape[:2], np.uint16)

    def compute_embedding(self, image, sample_id=""):
        return self.model.embedding(image)
