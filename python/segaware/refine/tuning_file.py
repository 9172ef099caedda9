"""`tuning.json`: a run's score offsets and refiner, and what they were fitted to."""

import dataclasses
import hashlib
import math
import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct, field

from segaware.checkpoints.model_directory import (
    DEPLOY_NET_FILE,
    MODEL_METADATA_FILE,
    RUN_METADATA_FILE,
    SOLVER_FILE,
    TRAIN_NET_FILE,
    find_model_directory,
)
from segaware.checkpoints.training_images import TRAINING_IMAGES_FILE
from segaware.data.label_set import Pixels
from segaware.nets.weights import compute_weights_digest
from segaware.refine.refiner import Refiner, Unrefined
from segaware.refine.spec import parse_spec
from segaware.utils.atomic_write import RESERVED_NAME, write_file
from segaware.utils.errors import UserError
from segaware.utils.paths import is_regular_file, path_exists
from segaware.utils.stored_json import (
    create_corrupt_file_error,
    read_stored_json,
    write_stored_json,
)

TUNING_FILE = "tuning.json"
FORMAT_VERSION = 4
_EMBEDDING_DIRECTORY_NAME = re.compile(r"tuning-embedding-[0-9a-f]{16}")

Metric = Literal["mean_iou", "pixel_accuracy"]


class CrossValidation(Struct, frozen=True):
    """The gain from applying to each fold of images what was fitted to the other folds."""

    fold_count: int = field(name="fold_count")
    gain: float = field(name="gain")
    lower_bound: float = field(name="lower_bound")  # Of `gain`, one-sided, at 95% confidence.
    # Before and after the change. None for a class that the images' ground truth lacks.
    unrefined_class_iou: tuple[float | None, ...] = field(name="unrefined_class_iou")
    class_iou: tuple[float | None, ...] = field(name="class_iou")


class _StoredTuning(Struct, frozen=True, kw_only=True):
    """The schema of tuning.json. `Tuning` documents the fields."""

    spec: str = field(name="refiner")
    embedding_snapshot: str | None = field(name="embedding")  # Relative to the file's directory.
    snapshot_name: str = field(name="snapshot")
    database_path: str = field(name="data")
    image_digests: list[str] = field(name="images")
    unrefined_mean_iou: float = field(name="unrefined_mean_iou")
    mean_iou: float = field(name="mean_iou")
    # Since version 2.
    unrefined_pixel_accuracy: float | None = field(name="unrefined_pixel_accuracy", default=None)
    pixel_accuracy: float | None = field(name="pixel_accuracy", default=None)
    metric: Metric = field(name="metric", default="mean_iou")
    refiner_state: dict[str, Any] | None = field(name="classifier", default=None)
    # Since version 3.
    cross_validation: CrossValidation | None = field(name="cross_validation", default=None)
    snapshot_digest: str | None = field(name="snapshot_digest", default=None)
    solver_digest: str | None = field(name="solver_digest", default=None)
    # Since version 4.
    score_offsets: tuple[float, ...] | None = field(name="offsets", default=None)
    offset_validation: CrossValidation | None = field(name="offset_validation", default=None)
    raw_mean_iou: float | None = field(name="raw_mean_iou", default=None)
    raw_pixel_accuracy: float | None = field(name="raw_pixel_accuracy", default=None)
    searched_spec: str | None = field(name="searched", default=None)
    selection_image_count: int | None = field(name="selection_images", default=0)


@dataclass(frozen=True)
class Tuning:
    """Fitted score offsets and a refiner, the data that they were fitted to, and its scores.

    The `unrefined_` scores include the offsets, so `gain` and `cross_validation` are the refiner's
    gain over the offsets. The `raw_` scores include neither.
    """

    refiner: Refiner
    # The snapshot of a separate embedding run, if there is one.
    embedding_snapshot: Path | None
    # The file name of the tuned snapshot, or the class name of a model that has no snapshot.
    snapshot_name: str
    database_path: str
    image_digests: frozenset[str] = dataclasses.field(repr=False)
    unrefined_mean_iou: float
    mean_iou: float
    # None in a file of version 1.
    unrefined_pixel_accuracy: float | None = None
    pixel_accuracy: float | None = None
    # The metric that the search maximized.
    metric: Metric = "mean_iou"
    # Of the search, even if `refiner` was then disabled. None before version 3, or for one image.
    cross_validation: CrossValidation | None = None
    # These identify the training that wrote the tuned snapshot. None before version 3.
    snapshot_digest: str | None = None
    solver_digest: str | None = None
    # One for each class, added to the scores before the refiner. None if there are none.
    score_offsets: tuple[float, ...] | None = None
    # The offsets' gain, even if they are not used. None before version 4, or for one image.
    offset_validation: CrossValidation | None = None
    # These three are None before version 4.
    raw_mean_iou: float | None = None
    raw_pixel_accuracy: float | None = None
    searched_spec: str | None = None  # The requested SPEC, even if `refiner` was then disabled.
    # How many of the images selected the snapshot as the run's best. None if that is unknown.
    selection_image_count: int | None = 0

    def matches_snapshot(self, snapshot: Path) -> bool:
        """Return whether `snapshot` is the tuned one, or is known to be of the same training.

        `caffe train` records nothing that links its snapshots. A run holds one training, until
        `caffe train` overwrites the tuned snapshot or runs an edited solver there.
        """
        directory = find_model_directory(snapshot)
        is_run = is_regular_file(directory / RUN_METADATA_FILE)
        if self.snapshot_digest is None:
            return is_run or snapshot.name == self.snapshot_name
        if compute_weights_digest(snapshot) == self.snapshot_digest:
            return True
        tuned = snapshot.with_name(self.snapshot_name)
        return (
            is_run
            and compute_solver_digest(directory) == self.solver_digest
            and (not path_exists(tuned) or compute_weights_digest(tuned) == self.snapshot_digest)
        )

    @property
    def score(self) -> float:
        return float(getattr(self, self.metric))

    @property
    def gain(self) -> float:
        return self.score - float(getattr(self, f"unrefined_{self.metric}"))

    def disable_if_no_gain(self) -> Tuning:
        return self if self.gain > 0 else self.disable_refiner()

    def disable_refiner(self) -> Tuning:
        return replace(
            self,
            refiner=Unrefined(),
            mean_iou=self.unrefined_mean_iou,
            pixel_accuracy=self.unrefined_pixel_accuracy,
        )

    def disable_if_insignificant(self) -> Tuning:
        """Disable the refiner unless its gain is significant, and then likewise the offsets.

        A retained refiner keeps the offsets, because it was fitted to scores that include them.
        """
        if self.cross_validation and self.cross_validation.lower_bound > 0:
            return self
        if self.raw_mean_iou is None or (
            self.offset_validation and self.offset_validation.lower_bound > 0
        ):
            return self.disable_refiner()
        return replace(
            self,
            score_offsets=None,
            unrefined_mean_iou=self.raw_mean_iou,
            unrefined_pixel_accuracy=self.raw_pixel_accuracy,
        ).disable_refiner()


def compute_image_digest(image: Pixels) -> str:
    """Return a digest of the pixels, which identifies an image under any id in any database."""
    return _compute_digest(image.tobytes())


def compute_solver_digest(directory: Path) -> str | None:
    path = directory / SOLVER_FILE
    return _compute_digest(path.read_bytes()) if is_regular_file(path) else None


def write_tuning(directory: Path, tuning: Tuning) -> None:
    """Write tuning.json, and copy the embedding beside it so that the run stays relocatable.

    A failure leaves the previous tuning intact.
    """
    copy = _copy_model(tuning.embedding_snapshot, directory) if tuning.embedding_snapshot else None
    state = tuning.refiner.get_state()
    stored = _StoredTuning(
        spec=str(tuning.refiner),
        embedding_snapshot=str(copy.relative_to(directory)) if copy else None,
        snapshot_name=tuning.snapshot_name,
        database_path=tuning.database_path,
        image_digests=sorted(tuning.image_digests),
        unrefined_mean_iou=tuning.unrefined_mean_iou,
        mean_iou=tuning.mean_iou,
        unrefined_pixel_accuracy=tuning.unrefined_pixel_accuracy,
        pixel_accuracy=tuning.pixel_accuracy,
        metric=tuning.metric,
        refiner_state=dict(state) if state else None,
        cross_validation=tuning.cross_validation,
        snapshot_digest=tuning.snapshot_digest,
        solver_digest=tuning.solver_digest,
        score_offsets=tuning.score_offsets,
        offset_validation=tuning.offset_validation,
        raw_mean_iou=tuning.raw_mean_iou,
        raw_pixel_accuracy=tuning.raw_pixel_accuracy,
        searched_spec=tuning.searched_spec,
        selection_image_count=tuning.selection_image_count,
    )
    write_stored_json(directory / TUNING_FILE, stored, format_version=FORMAT_VERSION)
    for path in directory.iterdir():
        if _EMBEDDING_DIRECTORY_NAME.fullmatch(path.name) and not (copy and path == copy.parent):
            shutil.rmtree(path)


def read_tuning(directory: Path) -> Tuning | None:
    path = directory / TUNING_FILE
    if not path_exists(path):
        return None
    stored = read_stored_json(path, _StoredTuning, format_version=FORMAT_VERSION)
    try:
        refiner = parse_spec(stored.spec).refiner
        if stored.refiner_state:
            refiner = refiner.load_state(stored.refiner_state)
    except UserError as error:
        raise create_corrupt_file_error(path, error) from None
    if not all(map(math.isfinite, stored.score_offsets or ())):
        raise create_corrupt_file_error(path, "expected finite 'offsets'")
    embedding = stored.embedding_snapshot
    return Tuning(
        refiner,
        embedding_snapshot=directory / embedding if embedding else None,
        snapshot_name=stored.snapshot_name,
        database_path=stored.database_path,
        image_digests=frozenset(stored.image_digests),
        unrefined_mean_iou=stored.unrefined_mean_iou,
        mean_iou=stored.mean_iou,
        unrefined_pixel_accuracy=stored.unrefined_pixel_accuracy,
        pixel_accuracy=stored.pixel_accuracy,
        metric=stored.metric,
        cross_validation=stored.cross_validation,
        snapshot_digest=stored.snapshot_digest,
        solver_digest=stored.solver_digest,
        score_offsets=stored.score_offsets,
        offset_validation=stored.offset_validation,
        raw_mean_iou=stored.raw_mean_iou,
        raw_pixel_accuracy=stored.raw_pixel_accuracy,
        searched_spec=stored.searched_spec,
        selection_image_count=stored.selection_image_count,
    )


def find_tuning(snapshot: Path) -> Tuning | None:
    """Return the tuning in the snapshot's model directory, unless it is another training's."""
    tuning = read_tuning(find_model_directory(snapshot))
    return tuning if tuning and tuning.matches_snapshot(snapshot) else None


def _copy_model(snapshot: Path, parent_directory: Path) -> Path:
    """Copy a model into a subdirectory, and return the copied snapshot's path.

    The subdirectory is named by a digest of its content, so another model is never overwritten.
    """
    source = find_model_directory(snapshot)
    optional = filter(path_exists, (source / TRAIN_NET_FILE, source / TRAINING_IMAGES_FILE))
    paths = source / MODEL_METADATA_FILE, source / DEPLOY_NET_FILE, snapshot, *optional
    files = {path.name: path.read_bytes() for path in paths}
    target = parent_directory / f"tuning-embedding-{_compute_digest(*files.values())}"
    target.mkdir(exist_ok=True)
    for name, content in files.items():
        write_file(target / name, content, RESERVED_NAME)
    return target / snapshot.name


def _compute_digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]
