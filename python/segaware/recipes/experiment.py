"""An experiment is one row of a recipe's results: a trained net with a refiner."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from zipfile import BadZipFile

import msgspec
import numpy as np
from msgspec import field

from segaware.evaluation import Predictor
from segaware.evaluation.counts import ImageCounts
from segaware.nets.model import Model
from segaware.nets.weights import compute_weights_digest
from segaware.recipes.state import fingerprint_database
from segaware.recipes.training_stage import TrainingStage
from segaware.refine.sharpener import choose_sharpener
from segaware.refine.tuning_file import TUNING_FILE, Tuning, read_tuning, write_tuning
from segaware.utils.atomic_write import RESERVED_NAME, write_file
from segaware.utils.errors import UserError
from segaware.utils.paths import path_exists
from segaware.utils.stored_json import (
    create_corrupt_file_error,
    read_stored_json,
    write_stored_json,
)

_METADATA_FILE, _COUNTS_FILE = "measures.json", "counts.npz"


class ExperimentMetadata(msgspec.Struct, frozen=True, omit_defaults=True):
    """`measures.json`. It is written last, so it identifies the files that are complete."""

    # The result of `Experiment.describe_inputs` for which the tuning was fitted.
    inputs: tuple[str, ...] = field(name="inputs")
    # Of the database that the counts are for. None before the evaluation, and in release 0.2.0.
    validation_fingerprint: str | None = field(name="val", default=None)
    seconds_per_image: float | None = field(name="seconds", default=None)


@dataclass(frozen=True)
class ExperimentResult:
    tuning: Tuning
    counts: list[ImageCounts]
    seconds_per_image: float  # The median.


@dataclass(frozen=True)
class Experiment:
    name: str
    title: str
    net: TrainingStage
    refiner_spec: str = "none"  # The settings that it omits are tuned.
    # Required if the refiner needs an embedding and `net` has none.
    embedding: TrainingStage | None = None

    @property
    def directory(self) -> Path:
        return self.net.config.output_directory / "scores" / self.name

    @property
    def training_stages(self) -> list[TrainingStage]:
        return [self.net, self.embedding] if self.embedding else [self.net]

    def describe_inputs(self) -> tuple[str, ...]:
        """Return `refiner_spec`, followed by the digests of the nets' current snapshots."""
        digests = (compute_weights_digest(stage.run_directory) for stage in self.training_stages)
        return self.refiner_spec, *digests

    def is_tuned(self) -> bool:
        """Return True if the stored tuning is for `refiner_spec` and the current weights."""
        return (
            all(stage.is_complete() for stage in self.training_stages)
            and path_exists(self.directory / _METADATA_FILE)
            and self._read_metadata().inputs == self.describe_inputs()
        )

    def is_evaluated(self) -> bool:
        """Return True if it is tuned, and the stored counts are for the validation database."""
        return self.is_tuned() and (
            self._read_metadata().validation_fingerprint == self._fingerprint_validation_database()
        )

    def save_tuning(self, tuning: Tuning) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        (self.directory / _METADATA_FILE).unlink(missing_ok=True)
        write_tuning(self.directory, tuning)
        metadata = ExperimentMetadata(self.describe_inputs())
        write_stored_json(self.directory / _METADATA_FILE, metadata)

    def save_evaluation(self, counts: Sequence[ImageCounts], seconds_per_image: float) -> None:
        arrays = (
            array for image in counts for array in (image.classes, image.confusion, image.overlaps)
        )
        np.savez_compressed(archive := io.BytesIO(), *arrays)
        write_file(self.directory / _COUNTS_FILE, archive.getvalue(), RESERVED_NAME)
        fingerprint = self._fingerprint_validation_database()
        metadata = ExperimentMetadata(self.describe_inputs(), fingerprint, seconds_per_image)
        write_stored_json(self.directory / _METADATA_FILE, metadata)

    def load_tuning(self) -> Tuning:
        if tuning := read_tuning(self.directory):
            return tuning
        raise UserError(
            f"{self.directory}: has no {TUNING_FILE}; remove the directory to tune it again"
        )

    def load_result(self) -> ExperimentResult:
        try:
            with np.load(self.directory / _COUNTS_FILE) as archive:
                counts = [
                    ImageCounts(classes=classes, confusion=confusion, overlaps=overlaps)
                    for classes, confusion, overlaps in batched(archive.values(), 3, strict=True)
                ]
        except (ValueError, TypeError, EOFError, BadZipFile) as error:
            raise create_corrupt_file_error(self.directory / _COUNTS_FILE, error) from None
        if (seconds := self._read_metadata().seconds_per_image) is None:
            raise create_corrupt_file_error(self.directory / _METADATA_FILE, "has no 'seconds'")
        return ExperimentResult(self.load_tuning(), counts, seconds)

    def load_predictor(self) -> Predictor:
        model = Model.load(self.net.run_directory)
        embedding = self.embedding.run_directory if self.embedding else None
        return Predictor(model, sharpener=choose_sharpener(model, self.load_tuning(), embedding))

    def _read_metadata(self) -> ExperimentMetadata:
        return read_stored_json(self.directory / _METADATA_FILE, ExperimentMetadata)

    def _fingerprint_validation_database(self) -> str:
        return fingerprint_database(self.net.config.validation_database)


def select_best_experiment(experiments: Sequence[Experiment]) -> Experiment:
    """Return the first experiment with the highest score on the holdout split."""
    return max(experiments, key=lambda experiment: experiment.load_tuning().score)
