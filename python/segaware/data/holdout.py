"""Splitting a database into a training subset and a holdout subset for tuning."""

import hashlib
from collections.abc import Collection, Iterable
from pathlib import Path

from segaware.data.database import Database
from segaware.data.records import DatabaseInfo
from segaware.data.writer import write_records
from segaware.utils.errors import FileError

_HOLDOUT_DIVISOR = 8
_MAX_HOLDOUT_COUNT = 200


def compute_holdout_count(image_count: int) -> int:
    return min(image_count // _HOLDOUT_DIVISOR + 1, _MAX_HOLDOUT_COUNT)


def split_holdout(
    database: Database, validation_database: Database, trained_indices: Collection[int] = ()
) -> tuple[list[int], list[int]]:
    """Return the training indices and the holdout indices (an eighth, and at most about 200).

    Images are ordered by the hash of their encoded file. Images with equal pixels share one hash,
    so duplicates share a partition. Images that are also in `validation_database` are excluded.
    Those in `trained_indices`, which the initial weights were trained on, are never held out.
    """
    excluded_digests = set(validation_database.image_digests)
    key_by_digest: dict[bytes, bytes] = {}
    sort_keys = {
        index: key_by_digest.setdefault(
            digest, hashlib.sha256(database.read_encoded_image(index)).digest()
        )
        for index, digest in enumerate(database.image_digests)
        if digest not in excluded_digests
    }
    if not sort_keys:
        raise FileError(
            validation_database.path, "contains the whole training set; expected other images"
        )
    candidates = {index: key for index, key in sort_keys.items() if index not in trained_indices}
    if not candidates:
        raise FileError(
            database.path,
            "cannot hold out any image, because the initial weights were trained on all of them",
        )
    holdout_count = min(compute_holdout_count(len(sort_keys)), len(candidates))
    max_key = sorted(candidates.values())[holdout_count - 1]
    holdout_indices = [index for index, key in candidates.items() if key <= max_key]
    if len(holdout_indices) == len(sort_keys):
        raise FileError(
            database.path,
            "cannot create a holdout split: too few distinct images "
            f"({len(key_by_digest)} in {len(sort_keys)} samples)",
        )
    return sorted(sort_keys.keys() - holdout_indices), holdout_indices


def write_subset(database: Database, indices: Iterable[int], path: Path, description: str) -> None:
    """Copy the records at `indices` to a new database. No image is decoded or encoded again."""
    info = DatabaseInfo(database.label_set, description, database.instance_labels)
    write_records(path, info, map(database.read_encoded_record, indices), overwrite=True)
