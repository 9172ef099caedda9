"""pydensecrf as a refiner: the baseline for the other CRFs."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import ClassVar

import numpy as np

from segaware.ops import Array
from segaware.refine.refiner import Guidance, Refiner
from segaware.utils.errors import UserError


def is_installed() -> bool:
    return find_spec("pydensecrf") is not None


@dataclass(frozen=True)
class DenseCrf(Refiner):
    """Krähenbühl and Koltun's fully connected CRF, at full size."""

    name = "pydensecrf"
    setting_ranges: ClassVar[Mapping[str, tuple[float, float]]] = {
        "colour_sigma": (1, 1000),
        "position_sigma": (1, 1000),
        "weight": (0, 1000),
        "smoothness": (0, 1000),
        "passes": (1, 1000),
    }
    search_space: ClassVar[Mapping[str, tuple[float, ...]]] = {
        "colour_sigma": (2, 3, 5, 8, 13, 20, 32),
        "position_sigma": (8, 13, 20, 32, 50, 80, 120),
        "weight": (1, 2, 4, 6, 10, 16, 32),
        "smoothness": (0, 1, 3, 6),
        "passes": (2, 3, 5, 10),
    }

    colour_sigma: float = 8
    position_sigma: float = 50
    weight: float = 4
    smoothness: float = 3
    passes: int = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        if not is_installed():
            raise UserError(
                "this refiner needs an optional package: run `pip install cython setuptools` "
                "and then `pip install pydensecrf2 --no-build-isolation`"
            )

    def refine_scores(self, scores: Array, guidance: Guidance) -> Array:
        from pydensecrf import densecrf

        class_count, height, width = scores.shape
        crf = densecrf.DenseCRF2D(width, height, class_count)
        crf.setUnaryEnergy(np.ascontiguousarray(-scores.reshape(class_count, -1)))
        if self.smoothness:
            crf.addPairwiseGaussian(sxy=3, compat=self.smoothness)
        crf.addPairwiseBilateral(
            sxy=self.position_sigma,
            srgb=self.colour_sigma,
            rgbim=np.require(guidance, requirements=["C", "W"]),
            compat=self.weight,
        )
        return np.array(crf.inference(self.passes)).reshape(scores.shape)
