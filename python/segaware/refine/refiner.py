"""The base class of refiners."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from numpy.typing import NDArray

from segaware.data.label_set import Labels, LabelSet, Pixels
from segaware.nets.tiling import TilingRequirements
from segaware.ops import Array
from segaware.utils.errors import UserError

Guidance = NDArray[Any]
# A refiner's learned parameters, in the JSON types that tuning.json stores.
type State = Mapping[str, Any]
# An image's scores, ground truth and guidance.
type FittingSample = tuple[Array, Labels, Guidance]


@dataclass(frozen=True)
class Refiner(ABC):
    """Each refiner type is a subclass, whose int and float fields are the settings of its SPEC.

    A type with learned parameters sets `state_name`, and overrides the members from `needs_state`
    to `matches_label_set`.
    """

    name: ClassVar[str]
    needs_embedding: ClassVar[bool] = False
    # The minimum and maximum of each setting.
    setting_ranges: ClassVar[Mapping[str, tuple[float, float]]] = {}
    # The values that tuning tries, in ascending order. The most influential setting is first.
    search_space: ClassVar[Mapping[str, tuple[float, ...]]] = {}
    # The term for the learned parameters in messages, or None if the type has none.
    state_name: ClassVar[str | None] = None

    def __post_init__(self) -> None:
        for setting, value in self.settings.items():
            minimum, maximum = self.setting_ranges[setting]
            if not minimum <= value <= maximum:
                raise UserError(f"{setting} must be from {minimum:g} to {maximum:g}, got {value}")

    def __str__(self) -> str:
        """Return the SPEC that parses to this refiner, without its state."""
        settings = (
            f"{key}={str(value).removesuffix('.0')}" for key, value in self.settings.items()
        )
        return f"{self.name}:{','.join(settings)}".removesuffix(":")

    @property
    def settings(self) -> dict[str, float]:
        return {key: value for key, value in vars(self).items() if key in self.setting_ranges}

    def get_max_pixels(self, class_count: int) -> float:
        return math.inf

    def validate_input(self, label_set: LabelSet, height: int, width: int, sample_id: str) -> None:
        """Raise `UserError` for an input that cannot be refined. Call it before the net runs."""
        if height * width > (max_pixels := self.get_max_pixels(label_set.class_count)):
            raise UserError(
                f"{sample_id}: {width}x{height} exceeds the {max_pixels // 10**4 / 100:g} "
                f"megapixels that {self} supports with {label_set.class_count} classes. Downscale "
                "the image, or use `refine` rgb-crf or `refine` none, which work in tiles."
            )
        if not self.matches_label_set(label_set):
            raise UserError(
                f"{self.name}'s {self.state_name} was trained for other classes than the model's"
            )

    def get_tiling_requirements(
        self, class_count: int, embedding_dim: int
    ) -> TilingRequirements | None:
        """Return None if `refine_scores` needs the whole image."""
        return None

    def compute_guidance(self, image: Pixels, embedding: Array | None) -> Guidance:
        """Preprocess an image for `refine_scores`.

        Tuning reuses the result, so it must not depend on a setting in `search_space`.
        """
        return image

    @abstractmethod
    def refine_scores(self, scores: Array, guidance: Guidance) -> Array:
        """Map C x H x W scores to scores of the same shape, whose argmax is the refined label."""

    @property
    def needs_state(self) -> bool:
        """Whether these settings use learned parameters."""
        return False

    def fit_state(
        self, samples: Iterable[FittingSample], sample_count: int, label_set: LabelSet
    ) -> tuple[Self, list[State]]:
        """Return this refiner fitted to all `samples`, and n states for cross-validation.

        State k is fitted without samples k, k + n, k + 2n, ... With nothing to fit, n is 0.
        """
        return self, []

    def get_state(self) -> State | None:
        return None

    def load_state(self, state: State) -> Self:
        """Return a copy with the result of a `get_state`. Raise `UserError` if it is invalid."""
        raise UserError(f"{self.name} has no learned parameters to load")

    def disable_state(self) -> Self:
        """Return a copy whose settings use no learned parameters."""
        return self

    def matches_label_set(self, label_set: LabelSet) -> bool:
        """Return False if the learned parameters were fitted to other classes."""
        return True


@dataclass(frozen=True)
class Unrefined(Refiner):
    name = "none"

    def get_tiling_requirements(
        self, class_count: int, embedding_dim: int
    ) -> TilingRequirements | None:
        return TilingRequirements(0, 0)

    def refine_scores(self, scores: Array, guidance: Guidance) -> Array:
        return scores
