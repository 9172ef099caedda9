"""The refiners that filter the scores in a masked window: bilateral filters and CRFs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from segaware import ops
from segaware.data.label_set import Pixels
from segaware.graph.input_alignment import MIN_STRIDE
from segaware.nets.tiling import TilingRequirements
from segaware.ops import Array
from segaware.refine.refiner import Guidance, Refiner
from segaware.utils.errors import UserError

# At this size, the distances and the masks take 8 GB.
_MAX_MASK_ENTRIES = 2**30
# For each pixel: the distances, mask and positions of a CRF's 3x3 window.
_SPATIAL_FLOATS = 20

_HARDNESSES = (0.25, 0.5, 1, 2, 3, 5, 8, 12, 20, 32, 50, 80)
_DILATIONS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)


@dataclass(frozen=True)
class Windowed(Refiner):
    """Works on every `shrink`-th pixel, so a window spans shrink * dilation * (kernel - 1) + 1."""

    setting_ranges: ClassVar[Mapping[str, tuple[float, float]]] = {
        "kernel": (1, 101),
        "dilation": (1, 256),
        "hardness": (0, 1e6),
        "passes": (1, 1000),
        "shrink": (1, 64),
        "weight": (0, 1000),
        "smoothness": (0, 1000),
        "exclude_center": (0, 1),
    }

    kernel: int = 9
    dilation: int = 4
    hardness: float = 3
    passes: int = 4
    shrink: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.kernel % 2:
            raise UserError(f"kernel must be odd, to have a center; got {self.kernel}")

    def get_tiling_requirements(
        self, class_count: int, embedding_dim: int
    ) -> TilingRequirements | None:
        if MIN_STRIDE % self.shrink:  # A tile would not start on a subsampled pixel.
            return None
        radius = max(1, self.kernel // 2 * self.dilation)
        subsampled_floats = 2 * self.kernel**2 + embedding_dim + 6 * class_count + _SPATIAL_FLOATS
        floats = embedding_dim + 3 * class_count + subsampled_floats / self.shrink**2
        return TilingRequirements(self.shrink * (radius * self.passes + 1), floats)

    def compute_guidance(self, image: Pixels, embedding: Array | None) -> Guidance:
        maps = embedding if self.needs_embedding else image.transpose(2, 0, 1) / np.float32(255)
        assert maps is not None
        guidance = np.ascontiguousarray(self._subsample_maps(maps))
        if self.kernel**2 * guidance[0].size > _MAX_MASK_ENTRIES:
            raise UserError(
                f"{self}: the masks of a {image.shape[1]}x{image.shape[0]} image would take over "
                "8 GB; use a smaller kernel with more dilation, or a larger shrink"
            )
        return guidance

    def _subsample_maps(self, values: Guidance) -> Guidance:
        return values[:, :: self.shrink, :: self.shrink]

    def _upsample_maps(self, values: Array, reference: Array) -> Array:
        """Invert `_subsample_maps` by bilinear interpolation, to the size of `reference`."""
        if self.shrink == 1:
            return values
        height, width = ((size - 1) * self.shrink + 1 for size in values.shape[1:])
        padding = (0, 0), (0, reference.shape[1] - height), (0, reference.shape[2] - width)
        return np.pad(ops.resize(values, (height, width)), padding, "edge")


@dataclass(frozen=True)
class Bilateral(Windowed):
    """Thesis Eq. 3.4, with the learned embedding."""

    name = "bilateral"
    needs_embedding = True
    search_space: ClassVar[Mapping[str, tuple[float, ...]]] = {
        "hardness": _HARDNESSES,
        "dilation": _DILATIONS,
        "passes": (1, 2, 4, 8, 16),
    }

    def refine_scores(self, scores: Array, guidance: Guidance) -> Array:
        filtered = ops.bilateral(
            self._subsample_maps(scores),
            guidance,
            self.kernel,
            dilation=self.dilation,
            hardness=self.hardness,
            passes=self.passes,
        )
        return self._upsample_maps(filtered, scores)


@dataclass(frozen=True)
class Rgb(Bilateral):
    """The same filter, with red, green and blue from 0 to 1 as the embedding."""

    name = "rgb"
    needs_embedding = False

    hardness: float = 20


@dataclass(frozen=True)
class Crf(Windowed):
    """Mean field for a Potts model: `weight` on the masked window, `smoothness` on a 3x3 one."""

    name = "crf"
    needs_embedding = True
    search_space: ClassVar[Mapping[str, tuple[float, ...]]] = {
        "hardness": _HARDNESSES,
        "dilation": _DILATIONS,
        "weight": (0.5, 1, 2, 4, 6, 10, 16, 32),
        "smoothness": (0, 1, 3, 6),
        "passes": (2, 3, 5, 10),
        "exclude_center": (0, 1),  # With 1, an object smaller than the taps' spacing is erased.
    }

    dilation: int = 6
    hardness: float = 5
    passes: int = 5
    shrink: int = 2
    weight: float = 4
    smoothness: float = 1
    # A pixel's message to itself favors its initial label, which lowers accuracy on photographs.
    exclude_center: int = 1

    def refine_scores(self, scores: Array, guidance: Guidance) -> Array:
        unaries = np.ascontiguousarray(self._subsample_maps(scores))
        messages = ops.crf(
            unaries,
            guidance,
            self.kernel,
            dilation=self.dilation,
            hardness=self.hardness,
            weight=self.weight,
            spatial_weight=self.smoothness,
            exclude_center=bool(self.exclude_center),
            passes=self.passes,
        )
        # Only the neighbors' messages are upsampled, so the scores keep their full resolution.
        messages -= unaries
        refined = self._upsample_maps(messages, scores)
        refined += scores
        return refined


@dataclass(frozen=True)
class RgbCrf(Crf):
    """The same CRF, with red, green and blue from 0 to 1 as the embedding."""

    name = "rgb-crf"
    needs_embedding = False

    hardness: float = 20
