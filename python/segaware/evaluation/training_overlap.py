"""Finding the images of a database that a predictor was trained, tuned or selected on."""

from dataclasses import dataclass

from segaware.checkpoints.best_snapshot import find_validation_indices
from segaware.checkpoints.training_images import find_trained_indices
from segaware.data import Database
from segaware.evaluation.predictor import Predictor
from segaware.nets.providers import Provider, ScoreSource
from segaware.refine.sharpener import get_model_directory
from segaware.refine.tuning_file import compute_image_digest


@dataclass(frozen=True)
class DataOverlap:
    """Indices of a database's images. None means that they are unknown."""

    trained_indices: frozenset[int] | None
    tuned_indices: frozenset[int]
    # The validation images, if their score selected the snapshot.
    selection_indices: frozenset[int] | None

    @property
    def trained_count(self) -> int | None:
        return None if self.trained_indices is None else len(self.trained_indices)

    @property
    def tuned_count(self) -> int:
        return len(self.tuned_indices)

    @property
    def selection_count(self) -> int | None:
        return None if self.selection_indices is None else len(self.selection_indices)


def count_overlap(predictor: Predictor, database: Database) -> DataOverlap:
    """This decodes every image of `database` if the predictor was tuned, so reuse the result."""
    trained_indices = find_trained_images(predictor, database)
    tuned_indices = []
    if predictor.sharpener and (tuning := predictor.sharpener.tuning):
        digests = (compute_image_digest(sample.image) for sample in database)
        tuned_indices = [i for i, digest in enumerate(digests) if digest in tuning.image_digests]
    return DataOverlap(
        None if trained_indices is None else frozenset(trained_indices),
        frozenset(tuned_indices),
        find_selection_images(predictor.model, database),
    )


def is_best_snapshot(model: ScoreSource) -> bool:
    """Return whether `model` was loaded with `snapshot="best"`."""
    return bool(getattr(model, "is_best_snapshot", False))


def find_selection_images(model: ScoreSource, database: Database) -> frozenset[int] | None:
    """Return the indices of the images that selected the model's snapshot, or None if unknown."""
    if not (is_best_snapshot(model) and (directory := get_model_directory(model))):
        return frozenset()
    indices = find_validation_indices(directory, database)
    return None if indices is None else frozenset(indices)


def find_trained_images(predictor: Predictor, database: Database) -> list[int] | None:
    """Return the indices of the images that the model or its sharpener's embedder trained on.

    Return None if the embedder has none and the model's training images are unknown.
    """
    embedder: Provider | None = predictor.sharpener.embedder if predictor.sharpener else None
    model_indices = _find_provider_indices(predictor.model, database)
    if embedder is not predictor.model and (indices := _find_provider_indices(embedder, database)):
        return sorted({*(model_indices or ()), *indices})
    return model_indices


def describe_trained_images(trained_count: int | None, image_count: int) -> str:
    if trained_count is None:
        return "its training images are unknown"
    description = f"trained on {trained_count:,} of these {image_count:,} images"
    return f"{description}, so its scores are optimistic" if trained_count else description


def describe_selection_images(selection_count: int | None, image_count: int) -> str:
    if selection_count is None:
        return "selected as best on unknown images, so its scores may be optimistic"
    description = f"selected as best on {selection_count:,} of these {image_count:,} images"
    return f"{description}, so its scores are optimistic" if selection_count else description


def _find_provider_indices(provider: Provider | None, database: Database) -> list[int] | None:
    directory = get_model_directory(provider)
    return find_trained_indices(directory, database) if directory else None
