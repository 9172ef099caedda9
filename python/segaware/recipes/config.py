"""The registry of recipes, and a recipe's options. This module does not import Caffe."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from segaware.nets.options import Options
from segaware.utils.arguments import validate_count
from segaware.utils.errors import UserError


@dataclass(frozen=True)
class RecipeSpec:
    summary: str
    # The module in this package whose `create_stages(config)` defines the recipe.
    module: str
    # The fields of `RecipeConfig` that apply only to the recipes that list them.
    options: tuple[str, ...] = ()


RECIPES = {
    "thesis": RecipeSpec(
        "DeepLab, the embeddings and the masked nets, beside a control",
        "thesis",
        ("full", "schedule", "coco_database", "weights"),
    ),
    "scene-labelling": RecipeSpec(
        "multiscale and conv-deconv from scratch, with three strategies", "scene_labeling"
    ),
}

_SNAPSHOTS_PER_RUN = 4
_MIN_SNAPSHOT_INTERVAL, _MAX_SNAPSHOT_INTERVAL = 200, 1000


@dataclass(frozen=True)
class RecipeConfig:
    recipe: str
    database: Path
    validation_database: Path
    output_directory: Path
    length: float = 1  # The factor on every stage's `max_iter`.
    batch_size: int | None = None
    crop_size: int | None = None
    seed: int | None = None
    max_trials: int = 20
    full: bool = False
    schedule: Literal["short", "thesis"] = "short"
    coco_database: Path | None = None
    weights: str = "imagenet"

    def __post_init__(self) -> None:
        if self.recipe not in RECIPES:
            raise UserError(f"{self.recipe}: no such recipe; expected one of {', '.join(RECIPES)}")
        if not 0 < self.length <= 1000:
            raise UserError(f"`length` must be above 0 and at most 1000, got {self.length}")
        validate_count("max_trials", self.max_trials)
        Options(batch_size=self.batch_size, crop_size=self.crop_size, seed=self.seed)  # Validates.
        for recipe, spec in RECIPES.items():
            for option in spec.options:
                is_default = getattr(self, option) == getattr(RecipeConfig, option)
                if not is_default and option not in RECIPES[self.recipe].options:
                    raise UserError(
                        f"`{option}` applies to the recipe {recipe}, not to {self.recipe}"
                    )
        if (self.schedule == "thesis") != (self.coco_database is not None):
            raise UserError(
                "`schedule` thesis pretrains on COCO, so it and `coco_database` require each other"
            )

    @property
    def training_split(self) -> Path:
        """The subset of `database` that the nets train on."""
        return self.output_directory / "data" / "fit"

    @property
    def holdout_split(self) -> Path:
        """The subset of `database` on which refiners are tuned and experiments are ranked."""
        return self.output_directory / "data" / "held-out"

    def apply_overrides(self, options: Options) -> Options:
        """Return a stage's `options` with `length`, `batch_size`, `crop_size` and `seed` set."""
        assert options.max_iter is not None
        max_iter = max(1, round(options.max_iter * self.length))
        interval = math.ceil(max_iter / _SNAPSHOTS_PER_RUN)
        return replace(
            options,
            max_iter=max_iter,
            batch_size=self.batch_size or options.batch_size,
            crop_size=self.crop_size or options.crop_size,
            seed=self.seed,
            snapshot_interval=min(max(interval, _MIN_SNAPSHOT_INTERVAL), _MAX_SNAPSHOT_INTERVAL),
        )
