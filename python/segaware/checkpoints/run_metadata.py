"""`run.json`: a run's configuration, its databases, and the software that trained it."""

import os
from pathlib import Path
from typing import Any, Self

from msgspec import Struct, field

from segaware.checkpoints.model_directory import RUN_METADATA_FILE
from segaware.data import Database
from segaware.data.fingerprint import compute_fingerprint, matches_fingerprint
from segaware.utils.errors import UserError
from segaware.utils.paths import is_regular_file, path_exists
from segaware.utils.stored_json import read_stored_json, write_stored_json

_FORMAT_VERSION = 2


class DatabaseReference(Struct, frozen=True):
    """The paths at which a run looks for a database, and the fingerprint that identifies it."""

    path: str = field(name="path")
    relative_path: str = field(name="from_run")  # Relative to the run directory.
    fingerprint: str = field(name="fingerprint")

    @classmethod
    def create_from_path(cls, path: Path, run_directory: Path) -> Self:
        path = path.resolve()
        with Database(path) as database:
            fingerprint = compute_fingerprint(database)
        return cls(str(path), os.path.relpath(path, run_directory.resolve()), fingerprint)

    def list_candidate_paths(self, run_directory: Path) -> list[Path]:
        return [Path(self.path), run_directory / self.relative_path]

    def find_database(self, run_directory: Path, override: Path | None, parameter: str) -> Path:
        """Return `override`, or else a stored path, after checking the database's fingerprint.

        `parameter` is the name that the error message gives to `override`.
        """
        candidate_paths = [override] if override else self.list_candidate_paths(run_directory)
        # One inaccessible candidate is not an error if another exists.
        existing_paths = [path for path in candidate_paths if path.exists()]
        for path in existing_paths:
            with Database(path) as database:
                if matches_fingerprint(database, self.fingerprint):
                    return path
        exists = existing_paths or any(map(path_exists, candidate_paths))
        cause = "is not the database that this run used" if exists else "does not exist"
        raise UserError(
            f"{(existing_paths or candidate_paths)[0]}: {cause}; pass the path of the run's "
            f"database as `{parameter}`"
        )


class StoredOptions(Struct, frozen=True, forbid_unknown_fields=True):
    """The keys of `nets.options.Options`. An unknown key is an error, as it may change the net."""

    max_iter: int | None = field(name="iterations", default=None)
    batch_size: int | None = field(name="batch", default=None)
    iter_size: int | None = field(name="iter_size", default=None)
    crop_size: int | tuple[int, int] | None = field(name="crop", default=None)
    scale: tuple[float, float] | None = field(name="scale", default=None)
    mirror: bool | None = field(name="mirror", default=None)
    lr: float | None = field(name="lr", default=None)
    lr_steps: int | None = field(name="lr_steps", default=None)
    seed: int | None = field(name="seed", default=None)
    snapshot_interval: int | None = field(name="snapshot_every", default=None)
    class_weights: tuple[float, ...] | str | None = field(name="class_weights", default=None)
    embedding_dim: int | None = field(name="embedding_dim", default=None)
    supervision: str | None = field(name="supervision", default=None)
    tune_embedding: bool | None = field(name="tune_embedding", default=None)
    head: str | None = field(name="head", default=None)
    per_filter: bool | None = field(name="per_filter", default=None)
    mask_pooling: bool | None = field(name="mask_pooling", default=None)
    fc6_hardness: float | None = field(name="fc6_hardness", default=None)
    filter_after: tuple[str, ...] | None = field(name="filter_after", default=None)
    # The keys are those of the layer dictionary's TOML file.
    layers: dict[str, Any] | None = field(name="layers", default=None)
    seg_aware: bool | None = field(name="seg_aware", default=None)
    output_blob: str | None = field(name="output_blob", default=None)
    backbone: str | None = field(name="backbone", default=None)
    embedding_type: str | None = field(name="embedding_type", default=None)
    batch_statistics: str | None = field(name="batch_statistics", default=None)
    warmup_iter: int | None = field(name="warmup_iter", default=None)
    output_stride: int | None = field(name="output_stride", default=None)
    loss: str | None = field(name="loss", default=None)
    rare_class_crops: bool | None = field(name="rare_class_crops", default=None)
    prior_bias: bool | None = field(name="prior_bias", default=None)
    # With `class_weights`, None marks a run that began before they were compensated.
    compensate_weights: bool | None = field(name="compensate_weights", default=None)


class RunStart(Struct, frozen=True, omit_defaults=True):
    """The first start of a run, or a resume."""

    iteration: int = field(name="iteration")
    time: str = field(name="time")  # ISO 8601, in UTC.
    device: str = field(name="device")
    world_size: int = field(name="ranks")
    versions: dict[str, str] = field(name="versions")
    # The number of images per batch statistic. None if no layer computes batch statistics.
    statistics_batch_size: int | None = field(name="statistics_batch_size", default=None)


class StoredDefinition(Struct, frozen=True):
    """A net and a solver that were passed as Python objects, in prototxt format."""

    net: str = field(name="net")
    solver: str = field(name="solver")
    output_blob: str | None = field(name="output_blob")


class RunMetadata(Struct, frozen=True, omit_defaults=True):
    # A model's name, a solver's absolute path, or the name of `definition`.
    model: str = field(name="model")
    database: DatabaseReference = field(name="data")
    validation_database: DatabaseReference | None = field(name="val")
    weights: tuple[str, ...] = field(name="weights")
    reinit: tuple[str, ...] = field(name="reinit")
    options: StoredOptions = field(name="options")
    precision: str = field(name="precision")
    # The logged lines that state the source of each layer's initial weights.
    loading_report: list[str] = field(name="loading")
    starts: list[RunStart] = field(name="starts")
    # One for each of `weights`. None in a run that began in format version 1.
    weights_digests: list[str] | None = field(name="weights_digests", default=None)
    # Lets a run that has no snapshot yet restart, when `model` cannot supply the net again.
    definition: StoredDefinition | None = field(name="definition", default=None)


def write_run_metadata(run_directory: Path, metadata: RunMetadata) -> None:
    write_stored_json(run_directory / RUN_METADATA_FILE, metadata, format_version=_FORMAT_VERSION)


def read_run_metadata(run_directory: Path) -> RunMetadata:
    path = run_directory / RUN_METADATA_FILE
    if not is_regular_file(path):
        raise UserError(f"{run_directory}: not a run directory: it has no {RUN_METADATA_FILE}")
    return read_stored_json(path, RunMetadata, format_version=_FORMAT_VERSION)
