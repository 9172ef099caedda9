"""The stage that trains a net."""

import logging
from copy import replace
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, override

from segaware.checkpoints.model_directory import RUN_METADATA_FILE, index_snapshots
from segaware.checkpoints.run_metadata import RunMetadata, read_run_metadata, write_run_metadata
from segaware.graph.crop import CropShape
from segaware.nets.device import Device
from segaware.nets.options import Options
from segaware.nets.weights import IMAGENET, compute_weights_digest, resolve_weights_source
from segaware.recipes.stage import RecipeInterruptedError, RecipeStage
from segaware.training import TrainingConfig, resume_run, start_run
from segaware.training.config import restore_options
from segaware.training.resume_point import find_latest_state, find_unused_path
from segaware.utils.errors import UserError
from segaware.utils.paths import path_exists

if TYPE_CHECKING:
    from segaware.recipes.time_estimation import TimeEstimator

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingStage(RecipeStage):
    """Writes a run to the subdirectory `name`."""

    name: str
    model: str
    options: Options  # Must set `max_iter`, `batch_size` and `crop_size`.
    # Earlier stages, or any source that `TrainingConfig.weights` accepts.
    weights: tuple[TrainingStage | str, ...] = ()
    reinit: tuple[str, ...] = ()
    database: Path | None = None  # By default, the recipe's training split.

    @property
    @override
    def key(self) -> str:
        return f"train {self.name}"

    @property
    @override
    def title(self) -> str:
        return f"train {self.name}"

    @property
    def run_directory(self) -> Path:
        return self.config.output_directory / self.name

    @property
    def effective_options(self) -> Options:
        return self.config.apply_overrides(self.options)

    def read_metadata(self) -> RunMetadata | None:
        """Return None if the run has not started."""
        has_started = path_exists(self.run_directory / RUN_METADATA_FILE)
        return read_run_metadata(self.run_directory) if has_started else None

    @override
    def is_complete(self) -> bool:
        if (metadata := self.read_metadata()) is None:
            return False
        self._validate_existing_run(metadata)
        return self._count_remaining_iterations() <= 0

    @override
    def estimate_seconds(self, estimator: TimeEstimator) -> float:
        options = self.effective_options
        assert options.batch_size and options.crop_size
        crop_pixels = CropShape.create_from_size(options.crop_size).pixel_count
        pixel_count = self._count_remaining_iterations() * options.batch_size * crop_pixels
        return pixel_count and estimator.estimate_training_seconds(self, pixel_count)

    @override
    def run_remaining_work(self, device: Device) -> None:
        directory, database = self.run_directory, self.database or self.config.training_split
        if self._is_stale():
            archive = directory.rename(find_unused_path(directory))
            message = "The initial weights of %s have changed. The previous run is now %s"
            logger.info(message, self.name, archive)
        if metadata := self.read_metadata():
            if not find_latest_state(directory):  # It reloads its weights, which may have moved.
                weights = tuple(map(resolve_weights_source, self._weights_sources))
                write_run_metadata(directory, replace(metadata, weights=weights))
            result = resume_run(directory, database, None, device, progress=True)
        else:
            training_config = TrainingConfig(
                self.model,
                database,
                weights=self._weights_sources,
                reinit=self.reinit,
                options=self.effective_options,
            )
            result = start_run(training_config, directory, device, progress=True)
        if self._count_remaining_iterations() <= 0:
            self._remove_snapshots_before(result.iteration)
        if result.signal:
            raise RecipeInterruptedError(result.signal)

    @property
    def _weights_sources(self) -> tuple[str, ...]:
        return tuple(
            source if isinstance(source, str) else str(source.run_directory)
            for source in self.weights
        )

    def _count_remaining_iterations(self) -> int:
        max_iter = self.effective_options.max_iter
        assert max_iter is not None
        if self._is_stale():
            return max_iter
        if max_iter in index_snapshots(self.run_directory):  # It needs no .solverstate.
            return 0
        return max_iter - max(index_snapshots(self.run_directory, ".solverstate"), default=0)

    def _is_stale(self) -> bool:
        """Return True if the run exists, and started from other weights than the current ones."""
        if (metadata := self.read_metadata()) is None:
            return False
        parents = [source for source in self.weights if isinstance(source, TrainingStage)]
        if not all(parent.is_complete() for parent in parents):
            return True
        if metadata.weights_digests is None:  # Format version 1.
            return any(
                _get_start_time(read_run_metadata(parent.run_directory)) > _get_start_time(metadata)
                for parent in parents
            )
        return any(
            compute_weights_digest(source) != digest
            for source, digest in zip(self._weights_sources, metadata.weights_digests, strict=False)
            if source == IMAGENET or path_exists(Path(source))
        )

    def _remove_snapshots_before(self, last_iteration: int) -> None:
        """Free disk space: a snapshot takes up to 170 MB."""
        for suffix in (".solverstate", ".caffemodel"):
            for iteration, path in index_snapshots(self.run_directory, suffix).items():
                if iteration < last_iteration:
                    path.unlink()

    def _validate_existing_run(self, metadata: RunMetadata) -> None:
        actual, expected = restore_options(metadata.options), self.effective_options
        # A stage takes the `layers` of the run that it continues, and that run may be another now.
        if actual.layers != expected.layers and self._is_stale():
            actual = replace(actual, layers=expected.layers)
        differences = ["model"] * (metadata.model != self.model) + [
            f"`{field.name}`"
            for field in fields(Options)
            if getattr(actual, field.name) != getattr(expected, field.name)
        ]
        if differences:
            raise UserError(
                f"{self.run_directory}: contains a run that differs from the recipe's in "
                f"{', '.join(differences)}; move it, or choose another `output_directory`"
            )


def _get_start_time(metadata: RunMetadata) -> str:
    """Return the ISO 8601 time, in UTC, at which the run last loaded its initial weights."""
    return max((start.time for start in metadata.starts if start.iteration == 0), default="")
