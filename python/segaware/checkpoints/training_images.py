"""`training_images.json`: the pixel digests of the images that a model was trained on."""

from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct, field

from caffe.proto import caffe_pb2
from segaware.checkpoints.model_directory import (
    RUN_METADATA_FILE,
    SOLVER_FILE,
    TRAIN_NET_FILE,
    find_model_directory,
)
from segaware.checkpoints.run_metadata import read_run_metadata
from segaware.checkpoints.solver_files import (
    list_solver_weights,
    read_train_net,
    resolve_solver_path,
)
from segaware.data import Database
from segaware.data.fingerprint import matches_fingerprint
from segaware.graph.prototxt import filter_layers_by_phase, read_prototxt
from segaware.utils.errors import UserError
from segaware.utils.paths import is_regular_file
from segaware.utils.stored_json import (
    create_corrupt_file_error,
    read_stored_json,
    write_stored_json,
)

TRAINING_IMAGES_FILE = "training_images.json"


class _StoredTrainingImages(Struct):
    hex_digests: list[str] = field(name="digests")


def find_trained_indices(model_directory: Path, database: Database) -> list[int] | None:
    """Return the indices in `database` of the model's training images, or None if unknown.

    The training images of the models that supplied its initial weights are included.
    """
    trained_digests = _find_digests(model_directory, set())
    if trained_digests is None:
        return None
    return [i for i, digest in enumerate(database.image_digests) if digest in trained_digests]


def write_training_images(run_directory: Path, database: Database, weights: Iterable[str]) -> None:
    """Record the images of `database`, and those of the models that the `weights` paths are in."""
    hex_digests = sorted(map(bytes.hex, _collect_digests(database, weights, set())))
    write_stored_json(run_directory / TRAINING_IMAGES_FILE, _StoredTrainingImages(hex_digests))


def _collect_digests(database: Database, weights: Iterable[str], visited: set[Path]) -> set[bytes]:
    digests = set(database.image_digests)
    for path in map(Path, weights):
        if path.suffix == ".caffemodel":
            digests |= _find_digests(find_model_directory(path), visited) or set()
    return digests


def _find_digests(model_directory: Path, visited: set[Path]) -> set[bytes] | None:
    if model_directory.resolve() in visited:
        return None
    visited.add(model_directory.resolve())
    if is_regular_file(path := model_directory / TRAINING_IMAGES_FILE):
        stored = read_stored_json(path, _StoredTrainingImages)
        try:
            return set(map(bytes.fromhex, stored.hex_digests))
        except ValueError as error:
            raise create_corrupt_file_error(path, error) from None
    if is_regular_file(model_directory / RUN_METADATA_FILE):
        return _derive_from_run_metadata(model_directory, visited)
    if is_regular_file(model_directory / SOLVER_FILE):
        return _derive_from_solver(model_directory / SOLVER_FILE, visited)
    return None


def _derive_from_run_metadata(run_directory: Path, visited: set[Path]) -> set[bytes] | None:
    """A run of release 0.2.0 stores only its database's paths and fingerprint."""
    metadata = read_run_metadata(run_directory)
    for path in metadata.database.list_candidate_paths(run_directory):
        try:
            with Database(path) as database:
                if matches_fingerprint(database, metadata.database.fingerprint):
                    return _collect_digests(database, metadata.weights, visited)
        except UserError:  # Scoring a model does not require a readable training database.
            continue
    return None


def _derive_from_solver(solver_path: Path, visited: set[Path]) -> set[bytes] | None:
    """`caffe train` records nothing, so use the source of the train net's SegData layer."""
    try:
        solver = read_prototxt(solver_path, caffe_pb2.SolverParameter())
        # `segaware net` writes an absolute path, which is stale in a moved or copied directory.
        if Path(solver.net).name == TRAIN_NET_FILE and is_regular_file(
            solver_path.with_name(TRAIN_NET_FILE)
        ):
            solver.net = TRAIN_NET_FILE
        layers = filter_layers_by_phase(read_train_net(solver, solver_path), caffe_pb2.TRAIN)
        sources = [layer.seg_data_param.source for layer in layers if layer.type == "SegData"]
        if len(sources) != 1:
            return None
        weights = [str(solver_path.parent / name) for name in list_solver_weights(solver)]
        with Database(resolve_solver_path(sources[0], solver_path)) as database:
            return _collect_digests(database, weights, visited)
    except UserError:
        return None
