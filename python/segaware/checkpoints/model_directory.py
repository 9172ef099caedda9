"""The file names in a model's directory, and finding its snapshots."""

from pathlib import Path

from segaware.checkpoints.snapshots import list_snapshots, read_solver_output, select_snapshot
from segaware.utils.errors import UserError
from segaware.utils.paths import is_directory, is_regular_file, path_exists

TRAIN_NET_FILE = "train.prototxt"
DEPLOY_NET_FILE = "deploy.prototxt"
SOLVER_FILE = "solver.prototxt"
MODEL_METADATA_FILE = "model.json"
RUN_METADATA_FILE = "run.json"


def index_snapshots(directory: Path, suffix: str = ".caffemodel") -> dict[int, Path]:
    """Map each iteration to the snapshot file in `directory` that has `suffix`."""
    return {snapshot.iteration: snapshot.path for snapshot in list_snapshots(directory, suffix)}


def find_model_directory(snapshot: Path) -> Path:
    """Return the snapshot's directory, or the ancestor whose solver writes snapshots there."""
    if not is_regular_file(snapshot.parent / MODEL_METADATA_FILE):
        for directory in (*snapshot.parents[1:], *snapshot.resolve().parents[1:]):
            has_metadata = is_regular_file(directory / MODEL_METADATA_FILE)
            output = has_metadata and read_solver_output(directory / SOLVER_FILE)
            if output and output.prefix.parent.resolve() == snapshot.parent.resolve():
                return directory
    return snapshot.parent


def find_weights(path: Path) -> Path:
    """Resolve a run to its latest .caffemodel, and a .solverstate to that of its iteration."""
    if not path_exists(path):
        raise UserError(f"{path}: no such run or snapshot")
    if is_directory(path):
        return select_snapshot(path / SOLVER_FILE, is_run=is_regular_file(path / RUN_METADATA_FILE))
    if path.suffix != ".solverstate":
        return path
    weights_path = path.with_suffix(".caffemodel")
    if not is_regular_file(weights_path):
        raise UserError(f"{path}: contains no weights, and {weights_path.name} does not exist")
    return weights_path
