"""Listing snapshots, and selecting the last one of a directory's latest training."""

import re
from dataclasses import dataclass
from pathlib import Path

from caffe.proto import caffe_pb2
from segaware.graph.prototxt import read_prototxt
from segaware.utils.errors import UserError
from segaware.utils.paths import glob_directory, is_directory, is_regular_file

_SNAPSHOT_NAME = re.compile(r"(.*)_iter_(\d+)")


@dataclass(frozen=True)
class Snapshot:
    path: Path
    prefix: Path
    iteration: int


@dataclass(frozen=True)
class SolverOutput:
    """A solver writes `<prefix>_iter_N.caffemodel` for N up to `max_iteration`."""

    prefix: Path
    max_iteration: int


def list_snapshots(directory: Path, suffix: str = ".caffemodel") -> list[Snapshot]:
    return [
        Snapshot(path, directory / match[1], int(match[2]))
        for path in glob_directory(directory, f"*{suffix}")
        # A name that starts with a dot is a file being written, or macOS's copy of its attributes.
        if path.name[0] != "." and (match := _SNAPSHOT_NAME.fullmatch(path.stem))
    ]


def read_solver_output(solver_path: Path) -> SolverOutput | None:
    """Return None if there is no readable solver, which a snapshot does not need.

    The prefix is always below the solver's directory. That directory may have been moved or
    copied, so the longest suffix of `snapshot_prefix` that exists in it is used.
    """
    if not is_regular_file(solver_path):
        return None
    try:
        solver = read_prototxt(solver_path, caffe_pb2.SolverParameter())
    except UserError:
        return None
    directory, prefix = solver_path.parent, Path(solver.snapshot_prefix)
    parts = [part for part in prefix.parts if part not in (prefix.anchor, "..")]
    candidates = (directory.joinpath(*parts[start:]) for start in range(len(parts)))
    prefix = next((path for path in candidates if is_directory(path.parent)), directory)
    if is_directory(prefix):  # Caffe then names snapshots after the solver's file.
        prefix /= solver_path.stem
    return SolverOutput(prefix, solver.max_iter)


def select_snapshot(solver_path: Path, is_run: bool) -> Path:
    """Return the latest snapshot of the directory of `solver_path`, which need not exist.

    Neither source of evidence is enough alone: a copy changes modification times, and a solver
    can be edited after training. So the highest iteration that the solver writes must also be the
    newest file. A run of `segaware train` holds one training, so its times may be in any order.
    """
    directory, output = solver_path.parent, read_solver_output(solver_path)
    directories = {directory, output.prefix.parent} if output else {directory}
    candidates = [snapshot for each in sorted(directories) for snapshot in list_snapshots(each)]
    if not candidates:
        raise UserError(f"{directory}: holds no snapshot (*_iter_N.caffemodel)")
    from_solver = [
        snapshot
        for snapshot in candidates
        if output
        and snapshot.prefix == output.prefix
        and snapshot.iteration <= output.max_iteration
    ]
    times = {snapshot: snapshot.path.stat().st_mtime_ns for snapshot in candidates}
    expected = max(from_solver or candidates, key=lambda each: (each.iteration, times[each]))
    others = [each for each in candidates if each != expected]
    conflicts = [
        other
        for other in others
        if times[other] > times[expected]
        # Equal times give no order, except that of the iterations of one training.
        or (times[other] == times[expected] and not _is_earlier_snapshot(other, expected))
    ]
    if not conflicts or (is_run and all(_is_earlier_snapshot(other, expected) for other in others)):
        return expected.path
    newest = max(conflicts, key=times.__getitem__)
    raise UserError(
        f"{directory}: the latest snapshot is ambiguous: {expected.path.relative_to(directory)} "
        f"has the highest iteration{f' of {solver_path.name}' if from_solver else ''}, but "
        f"{newest.path.relative_to(directory)} is not older, as after an interrupted training or "
        "a copy that reset the modification times. Name the .caffemodel to use."
    )


def _is_earlier_snapshot(earlier: Snapshot, later: Snapshot) -> bool:
    return earlier.prefix == later.prefix and earlier.iteration < later.iteration
