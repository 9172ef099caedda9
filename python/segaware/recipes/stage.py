"""The base class of a recipe's stages."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

from segaware.nets.device import Device
from segaware.recipes.config import RecipeConfig

if TYPE_CHECKING:
    from segaware.recipes.time_estimation import TimeEstimator


class RecipeInterruptedError(Exception):
    """A signal stopped a stage at a point from which it can resume."""

    def __init__(self, signal: int) -> None:
        self.signal = signal


@dataclass(frozen=True)
class RecipeStage(ABC):
    """A stage reads its progress from its own output files, and does only the remaining work."""

    config: RecipeConfig

    @property
    @abstractmethod
    def key(self) -> str:
        """The stage's key in `recipe.json`. Users' files contain it, so it must never change."""

    @property
    @abstractmethod
    def title(self) -> str:
        """The description in the plan and the log. It is not stored."""

    @abstractmethod
    def is_complete(self) -> bool:
        """Raises UserError if the stage's directory holds files that are not its output."""

    def estimate_seconds(self, estimator: TimeEstimator) -> float:
        """Estimate the duration of the remaining work."""
        return 0

    @abstractmethod
    def run_remaining_work(self, device: Device) -> None: ...
