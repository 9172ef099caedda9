"""The options of a conversion."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

from segaware.nets.options import Options
from segaware.utils.arguments import convert_to_tuple
from segaware.utils.errors import UserError


@dataclass(frozen=True)
class Settings:
    """Each field corresponds to the `segaware convert` option of the same name."""

    layers: Sequence[str] = ()
    hardness: float = 0
    per_filter: bool = False
    embedding_dim: int | None = None
    tune_embedding: bool | None = None
    image: str | None = None
    labels: str | None = None
    input_scale: float | None = None
    reinit: Sequence[str] = ()
    seed: int = 0

    def __post_init__(self) -> None:
        shared_names = "embedding_dim", "per_filter", "seed", "tune_embedding"
        Options.create_from_dict({name: getattr(self, name) for name in shared_names})  # Validates.
        for name in "layers", "reinit":
            object.__setattr__(self, name, tuple(map(str, convert_to_tuple(getattr(self, name)))))
        if not (isinstance(self.hardness, Real) and abs(self.hardness) < 1e30):
            raise UserError(f"`hardness` must be finite, got {self.hardness!r}")
        scale = self.input_scale
        if scale is not None and not (isinstance(scale, Real) and 0 < scale < math.inf):
            raise UserError(f"`input_scale` must be positive and finite, got {scale!r}")
