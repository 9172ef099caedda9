"""Writing a database."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import lmdb

from segaware.data.images import encode_pixels, is_rgb_array
from segaware.data.label_set import LabelSet, validate_label_set
from segaware.data.raster import validate_image_size
from segaware.data.records import (
    DIGESTS_KEY,
    INFO_KEY,
    DatabaseInfo,
    EncodedRecord,
    Sample,
    append_checksum,
    encode_record,
    format_record_key,
)
from segaware.data.staging import stage_database
from segaware.utils.arguments import convert_to_path
from segaware.utils.errors import FileError, UserError

_INITIAL_MAP_BYTES = 1 << 20
_TRANSACTION_BYTES = 16 << 20


def write_database(
    path: Path | str,
    label_set: LabelSet,
    samples: Iterable[Sample],
    *,
    description: str = "",
    instance_labels: bool = False,
    overwrite: bool = False,
) -> DatabaseInfo:
    """Write `samples` to a new database, losslessly and in order."""
    path = convert_to_path("path", path)
    validate_label_set(label_set)
    info = DatabaseInfo(label_set, description, instance_labels)
    write_records(path, info, (_encode_sample(sample, info) for sample in samples), overwrite)
    return info


def write_records(
    path: Path, info: DatabaseInfo, records: Iterable[EncodedRecord], overwrite: bool
) -> None:
    """Write `records`, and add them to `info`. After an error, `path` is unchanged."""
    with stage_database(path, overwrite) as directory:
        try:
            # LMDB 0.9's file format is the one that Caffe's library reads.
            with lmdb.open(
                bytes(directory), _INITIAL_MAP_BYTES, lock=False, sync=False, lib_version=0
            ) as environment:
                _write_entries(environment, info, records)
                if not info.sample_count:
                    raise FileError(path, "there are no images to write")
                environment.sync(True)
        except lmdb.Error as error:
            raise FileError(
                path, f"cannot write the database ({error}). Is the disk full?"
            ) from error


def _write_entries(environment: Any, info: DatabaseInfo, records: Iterable[EncodedRecord]) -> None:
    ids: set[str] = set()
    pending: list[tuple[bytes, bytes]] = []
    pending_bytes, digests = 0, bytearray()
    for index, record in enumerate(records):
        if record.id in ids:
            raise UserError(f"two images have the id {record.id!r}")
        ids.add(record.id)
        info.add_record(record)
        digests += record.digests
        pending.append((format_record_key(index), record.data))
        pending_bytes += len(record.data)
        if pending_bytes >= _TRANSACTION_BYTES:
            _commit_entries(environment, pending)
            pending, pending_bytes = [], 0
    _commit_entries(
        environment, [*pending, (DIGESTS_KEY, bytes(digests)), (INFO_KEY, info.serialize_message())]
    )


def _commit_entries(environment: Any, items: list[tuple[bytes, bytes]]) -> None:
    while True:
        try:
            with environment.begin(write=True) as transaction:
                for key, value in items:
                    transaction.put(key, append_checksum(key, value), append=True)
            return
        except lmdb.MapFullError:
            environment.set_mapsize(2 * environment.info()["map_size"])


def _encode_sample(sample: Sample, info: DatabaseInfo) -> EncodedRecord:
    image, labels = sample.image, sample.labels
    if not is_rgb_array(image):
        raise FileError(
            sample.id, f"the image must be H x W x 3 of uint8, got {image.shape} of {image.dtype}"
        )
    validate_image_size(sample.id, image.shape[0], image.shape[1])
    if labels is not None and labels.shape != image.shape[:2]:
        raise FileError(
            sample.id, f"the image is {image.shape[:2]}, but its labels are {labels.shape}"
        )
    return encode_record(
        sample.id, encode_pixels(image), labels, info.label_set, info.instance_labels
    )
