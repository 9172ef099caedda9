"""The first stage, which divides the training database into a training and a holdout split."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import override

from segaware.checkpoints.model_directory import (
    RUN_METADATA_FILE,
    find_model_directory,
    find_weights,
)
from segaware.checkpoints.training_images import find_trained_indices
from segaware.data import Database
from segaware.data.holdout import split_holdout, write_subset
from segaware.data.records import DATA_FILE
from segaware.nets.device import Device
from segaware.nets.weights import IMAGENET
from segaware.recipes.stage import RecipeStage
from segaware.utils.errors import UserError
from segaware.utils.paths import glob_directory, path_exists

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class HoldoutStage(RecipeStage):
    @property
    @override
    def key(self) -> str:
        return "hold out an eighth of the training set"

    @property
    @override
    def title(self) -> str:
        return "create the holdout split"

    @override
    def is_complete(self) -> bool:
        existing_paths = [path for path in self._split_paths if path_exists(path / DATA_FILE)]
        for path in existing_paths:
            with Database(self.config.database) as source, Database(path) as subset:
                if not set(subset.sample_digests) <= set(source.sample_digests):
                    raise UserError(
                        f"{path}: has images or labels that are not in {source.path}; "
                        "pass the original `database`, or choose another `output_directory`"
                    )
        if len(existing_paths) < len(self._split_paths):
            return False
        if self._list_run_directories():
            return True
        with Database(self.config.holdout_split) as holdout:  # `weights` may have changed since.
            return not self._find_pretrained_indices(holdout)

    @override
    def run_remaining_work(self, device: Device) -> None:
        with (
            Database(self.config.database) as database,
            Database(self.config.validation_database) as validation,
        ):
            splits = split_holdout(database, validation, self._find_pretrained_indices(database))
            if excluded_count := len(database) - sum(map(len, splits)):
                message = "Excluded %s training images that are also in %s"
                logger.info(message, f"{excluded_count:,}", validation.path)
            for path, indices in zip(self._split_paths, splits, strict=True):
                write_subset(database, indices, path, f"{database.info.description}, {path.name}")

    @property
    def _split_paths(self) -> tuple[Path, Path]:
        return self.config.training_split, self.config.holdout_split

    def _list_run_directories(self) -> list[Path]:
        pattern = f"*/{RUN_METADATA_FILE}"
        return [path.parent for path in glob_directory(self.config.output_directory, pattern)]

    def _find_pretrained_indices(self, database: Database) -> set[int]:
        """Return the images in `coco_database`, and those that `weights` or a run trained on."""
        directories, weights = self._list_run_directories(), self.config.weights
        if weights != IMAGENET and path_exists(Path(weights)):  # Training reports a missing path.
            directories.append(find_model_directory(find_weights(Path(weights))))
        indices = {i for path in directories for i in find_trained_indices(path, database) or ()}
        if self.config.coco_database:
            with Database(self.config.coco_database) as coco:
                digests = set(coco.image_digests)
            indices |= {i for i, digest in enumerate(database.image_digests) if digest in digests}
        return indices
