"""`model.json`: a model's name, label set and preprocessing, which a snapshot does not store."""

from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct, field

from segaware.checkpoints.model_directory import MODEL_METADATA_FILE
from segaware.data import LabelSet
from segaware.graph.preprocessing import Preprocessing
from segaware.utils.errors import UserError
from segaware.utils.paths import is_regular_file
from segaware.utils.stored_json import (
    create_corrupt_file_error,
    read_stored_json,
    write_stored_json,
)


@dataclass(frozen=True)
class ModelMetadata:
    name: str
    label_set: LabelSet
    preprocessing: Preprocessing
    # The generator of deploy.prototxt. Version 1 may be faulty: see `graph.legacy_deploy`.
    deploy_version: int = 2


class _StoredLabelSet(Struct):
    class_names: tuple[str, ...] = field(name="class_names")
    palette: tuple[tuple[int, int, int], ...] = field(name="palette")
    void_label: int = field(name="void_label")
    mask_values: tuple[int, ...] = field(name="mask_values", default=())


class _StoredPreprocessing(Struct):
    mean: tuple[float, ...] = field(name="mean")
    scale: float = field(name="scale")


class _StoredModelMetadata(Struct):
    name: str = field(name="name")
    label_set: _StoredLabelSet = field(name="label_set")
    preprocessing: _StoredPreprocessing = field(name="preprocessing")
    deploy_version: int = field(name="deploy_version", default=1)


def write_model_metadata(directory: Path, metadata: ModelMetadata) -> None:
    label_set, preprocessing = metadata.label_set, metadata.preprocessing
    stored = _StoredModelMetadata(
        metadata.name,
        _StoredLabelSet(
            label_set.class_names, label_set.palette, label_set.void_label, label_set.mask_values
        ),
        _StoredPreprocessing(preprocessing.mean, preprocessing.scale),
        metadata.deploy_version,
    )
    write_stored_json(directory / MODEL_METADATA_FILE, stored)


def read_model_metadata(directory: Path) -> ModelMetadata:
    path = directory / MODEL_METADATA_FILE
    if not is_regular_file(path):
        raise UserError(
            f"{directory.absolute()}: has no {MODEL_METADATA_FILE}; keep a snapshot in the "
            "directory that `segaware train` or `segaware net` wrote"
        )
    stored = read_stored_json(path, _StoredModelMetadata)
    labels, preprocessing = stored.label_set, stored.preprocessing
    try:
        label_set = LabelSet(
            labels.class_names, labels.palette, labels.void_label, labels.mask_values
        )
    except UserError as error:
        raise create_corrupt_file_error(path, error) from None
    return ModelMetadata(
        stored.name,
        label_set,
        Preprocessing(preprocessing.mean, preprocessing.scale),
        stored.deploy_version,
    )
