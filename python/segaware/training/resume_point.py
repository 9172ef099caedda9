"""Choosing the snapshot that a resume continues from, without overwriting later results."""

import shlex
import shutil
from itertools import count
from pathlib import Path

from segaware.checkpoints.model_directory import (
    DEPLOY_NET_FILE,
    MODEL_METADATA_FILE,
    TRAIN_NET_FILE,
    index_snapshots,
)
from segaware.checkpoints.training_images import TRAINING_IMAGES_FILE
from segaware.training.log import LOG_FILES
from segaware.utils.atomic_write import PARTIAL_FILES
from segaware.utils.errors import UserError
from segaware.utils.paths import glob_directory, is_regular_file, path_exists

_WEIGHTS_SUFFIX, _STATE_SUFFIX = ".caffemodel", ".solverstate"


def get_run_directory(run_or_snapshot: Path) -> Path:
    is_snapshot = (
        run_or_snapshot.suffix in (_WEIGHTS_SUFFIX, _STATE_SUFFIX) and not run_or_snapshot.is_dir()
    )
    return run_or_snapshot.parent if is_snapshot else run_or_snapshot


def find_latest_state(run_directory: Path) -> Path | None:
    """Return the last complete snapshot's .solverstate, which Caffe writes after its weights."""
    states = index_snapshots(run_directory, _STATE_SUFFIX)
    return states[max(states)] if states else None


def find_resume_state(run_or_snapshot: Path) -> Path | None:
    """Return the .solverstate to restore, or None if the run has to start from iteration 0."""
    run_directory = get_run_directory(run_or_snapshot)
    if run_directory != run_or_snapshot:
        state = run_or_snapshot.with_suffix(_STATE_SUFFIX)
        for path in (run_or_snapshot, state, state.with_suffix(_WEIGHTS_SUFFIX)):
            if not is_regular_file(path):
                raise UserError(f"{path}: does not exist, and a resume needs it")
        return state
    latest_state = find_latest_state(run_directory)
    for weights in reversed(_list_stateless_weights(run_directory)):
        if not _list_partial_files(weights):
            alternative = (
                f", or repeat the later iterations with `resume` {shlex.quote(str(latest_state))}"
                if latest_state
                else ""
            )
            raise UserError(
                f"{weights}: cannot be resumed, because its {_STATE_SUFFIX} is missing. Start a "
                f"new run from it with `weights` {shlex.quote(str(weights))}{alternative}"
            )
    return latest_state


def mark_snapshot_incomplete(weights: Path) -> None:
    """The marker distinguishes an interrupted snapshot from one whose .solverstate was deleted."""
    weights.with_suffix(".partial").touch()


def remove_partial_files(run_directory: Path) -> None:
    """Remove the files of interrupted writes, except the markers for `find_resume_state`."""
    stateless = _list_stateless_weights(run_directory)
    markers = {path for weights in stateless for path in _list_partial_files(weights)}
    for pattern in ("*_iter_*.partial", PARTIAL_FILES):
        for path in set(glob_directory(run_directory, pattern)) - markers:
            path.unlink(missing_ok=True)


def archive_later_snapshots(run_directory: Path, iteration: int) -> Path | None:
    """Move the snapshots after `iteration` to a new subdirectory, with a copy of the logs."""
    later_files = [
        path
        for suffix in (_STATE_SUFFIX, _WEIGHTS_SUFFIX)
        for snapshot_iteration, path in index_snapshots(run_directory, suffix).items()
        if snapshot_iteration > iteration
    ]
    if not later_files:
        return None
    archive = find_unused_path(run_directory / "superseded")
    archive.mkdir()
    for name in (
        MODEL_METADATA_FILE,
        TRAIN_NET_FILE,
        DEPLOY_NET_FILE,
        TRAINING_IMAGES_FILE,
        *LOG_FILES,
    ):
        if path_exists(run_directory / name):
            shutil.copy(run_directory / name, archive)
    for path in later_files:
        path.rename(archive / path.name)
    return archive


def find_unused_path(path: Path) -> Path:
    """Return the first of `path`.1, `path`.2, ... that does not exist."""
    candidates = (path.with_name(f"{path.name}.{number}") for number in count(1))
    return next(candidate for candidate in candidates if not path_exists(candidate))


def _list_stateless_weights(run_directory: Path) -> list[Path]:
    """Return the .caffemodel files that are later than every .solverstate, earliest first."""
    last_iteration = max(index_snapshots(run_directory, _STATE_SUFFIX), default=-1)
    weights = sorted(index_snapshots(run_directory).items())
    return [path for iteration, path in weights if iteration > last_iteration]


def _list_partial_files(weights: Path) -> list[Path]:
    candidates = weights.with_suffix(".partial"), weights.with_suffix(f"{_STATE_SUFFIX}.partial")
    return list(filter(path_exists, candidates))
