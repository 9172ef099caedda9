"""Measuring the device's speed, for the time estimates in a recipe's plan."""

import tempfile
import time
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from segaware.data import Database
from segaware.data.holdout import compute_holdout_count
from segaware.graph.crop import CropShape
from segaware.nets.configure import DataLayerConfig, configure_definition
from segaware.nets.generate import generate_definition
from segaware.recipes.config import RecipeConfig
from segaware.recipes.training_stage import TrainingStage
from segaware.training.distributed import ProcessGroup
from segaware.training.solver import Solver

# A larger crop would delay the plan without improving the estimate.
_MAX_CROP_SIZE = 225


@dataclass
class TimeEstimator:
    config: RecipeConfig
    _seconds_per_pixel: dict[str, float] = field(default_factory=dict)  # By stage name.

    def estimate_training_seconds(self, stage: TrainingStage, pixel_count: float) -> float:
        """Extrapolate from one iteration on one crop, which is timed once for each stage."""
        if stage.name not in self._seconds_per_pixel:
            self._seconds_per_pixel[stage.name] = self._measure_seconds_per_pixel(stage)
        return pixel_count * self._seconds_per_pixel[stage.name]

    def estimate_inference_seconds(self, stage: TrainingStage, pixel_count: float) -> float:
        """The forward pass takes about a third of an iteration."""
        return self.estimate_training_seconds(stage, pixel_count) / 3

    @cached_property
    def holdout_pixel_count(self) -> float:
        image_count, pixel_count = _count_images_and_pixels(self.config.database)
        return pixel_count * compute_holdout_count(image_count) / image_count

    @cached_property
    def validation_pixel_count(self) -> int:
        return _count_images_and_pixels(self.config.validation_database)[1]

    def _measure_seconds_per_pixel(self, stage: TrainingStage) -> float:
        options = stage.effective_options
        crop_size = min(
            *CropShape.create_from_size(options.crop_size or _MAX_CROP_SIZE), _MAX_CROP_SIZE
        )
        options = replace(options, batch_size=1, iter_size=None, crop_size=crop_size, max_iter=2)
        with Database(self.config.database) as database:
            definition = generate_definition(stage.model, database.label_set.class_count, options)
            data_config = DataLayerConfig.create_from_database(database)
            definition = configure_definition(definition, data_config, options)
        definition.solver.base_lr = 0  # An update of random weights might diverge.
        with tempfile.TemporaryDirectory() as scratch:
            solver = Solver(definition, Path(scratch), ProcessGroup())
            solver.step()  # The first iteration allocates memory.
            start = time.perf_counter()
            solver.step()
            return (time.perf_counter() - start) / crop_size**2


def _count_images_and_pixels(path: Path) -> tuple[int, int]:
    with Database(path) as database:
        size_counts = database.info.size_counts.items()
        return len(database), sum(height * width * count for (height, width), count in size_counts)
