"""Selecting a run's snapshot by its validation score, and finding the images that selected it."""

import logging
import math
from pathlib import Path
from typing import Literal, get_args

from segaware.checkpoints.logs import VALIDATION_FILE, read_log
from segaware.checkpoints.model_directory import RUN_METADATA_FILE, find_weights, index_snapshots
from segaware.checkpoints.run_metadata import read_run_metadata
from segaware.data import Database
from segaware.data.fingerprint import matches_fingerprint
from segaware.utils.errors import UserError
from segaware.utils.paths import is_regular_file

logger = logging.getLogger(__name__)

SnapshotChoice = Literal["best", "last"]


def resolve_snapshot(path: Path, snapshot: SnapshotChoice | None) -> Path:
    """Return the .caffemodel of a run or a snapshot. For a run, None means "last"."""
    if snapshot not in (None, *get_args(SnapshotChoice)):
        raise UserError(f"`snapshot` must be 'best' or 'last', got {snapshot!r}")
    if snapshot and is_regular_file(path):
        raise UserError(f"{path}: is a file, but `snapshot` {snapshot} needs a run's directory")
    last = find_weights(path)
    return _find_best_snapshot(path) if snapshot == "best" else last


def find_validation_indices(run_directory: Path, database: Database) -> list[int] | None:
    """Return the indices in `database` of the run's validation images, or None if unknown."""
    if not is_regular_file(run_directory / RUN_METADATA_FILE):
        return None
    if (reference := read_run_metadata(run_directory).validation_database) is None:
        return None
    if matches_fingerprint(database, reference.fingerprint):
        return list(range(len(database)))
    try:
        with Database(reference.find_database(run_directory, None, "database")) as validation:
            digests = set(validation.image_digests)
    except UserError:  # Scoring a model does not require a readable validation database.
        return None
    return [index for index, digest in enumerate(database.image_digests) if digest in digests]


def _find_best_snapshot(run_directory: Path) -> Path:
    """Return the existing snapshot with the highest mean IoU. The later one wins a tie."""
    log_path = run_directory / VALIDATION_FILE
    if not (entries := read_log(log_path)):
        raise UserError(
            f"{run_directory}: has no validation scores, which `snapshot` best needs. Train with "
            "`validation_database`, or use `snapshot` last."
        )
    ranking = sorted(
        (score, entry["iteration"])
        for entry in entries
        if isinstance(entry, dict)
        and isinstance(entry.get("iteration"), int)
        and isinstance(score := entry.get("mean_iou"), int | float)
        and math.isfinite(score)
    )
    if not ranking:
        raise UserError(
            f"{log_path}: has no mean_iou, which `snapshot` best needs. A model without classes, "
            "such as an embedding, has none."
        )
    snapshots = index_snapshots(run_directory)
    available = [(score, iteration) for score, iteration in ranking if iteration in snapshots]
    if not available:
        raise UserError(f"{run_directory}: has none of the snapshots that {VALIDATION_FILE} scores")
    score, iteration = available[-1]
    if score < ranking[-1][0]:
        logger.warning(
            "Warning: %s: the best snapshot, of iteration %d, is missing; using iteration %d",
            run_directory,
            ranking[-1][1],
            iteration,
        )
    return snapshots[iteration]
