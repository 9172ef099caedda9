"""The database format: its keys, its checksums and the conversion to and from its messages.

The schema is `SegDatabaseInfo` and `SegRecord` in caffe.proto, which the `SegData` layer also
reads. Each field is mapped explicitly, so renaming an attribute here does not change a database.
"""

import hashlib
import zlib
from collections import Counter
from dataclasses import dataclass, field
from itertools import batched
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from caffe.proto import caffe_pb2
from segaware.data.images import EncodedImage
from segaware.data.label_set import Labels, LabelSet, Pixels
from segaware.data.run_length import RunLengthEncoding
from segaware.utils.error_reporting import format_truncated_list
from segaware.utils.errors import FileError, UserError

FORMAT_VERSION = 2  # Version 1 has neither checksums nor digests.
DATA_FILE = "data.mdb"
INFO_KEY = b"info"
DIGESTS_KEY = b"digests"  # The result of `compute_digests` for each sample, in order.
DIGEST_SIZE = 16
# Protobuf field 15, a fixed32, so that a message still parses with its checksum appended.
_CHECKSUM_TAG, _CHECKSUM_SIZE = bytes([15 << 3 | 5]), 5


@dataclass(frozen=True)
class Sample:
    id: str
    image: Pixels
    labels: Labels | None


@dataclass(frozen=True)
class EncodedRecord:
    """A serialized `SegRecord`, with its contribution to the database's totals."""

    id: str
    data: bytes
    shape: tuple[int, int]
    pixel_counts: dict[int, int] | None  # By class or void label. None without labels.
    digests: bytes


@dataclass
class DatabaseInfo:
    """A database's metadata, which is stored as a `SegDatabaseInfo`."""

    label_set: LabelSet
    description: str = ""
    instance_labels: bool = False
    is_labeled: bool = True
    size_counts: Counter[tuple[int, int]] = field(default_factory=Counter)  # By (height, width).
    pixel_counts: Counter[int] = field(default_factory=Counter)  # By class or void label.

    @property
    def sample_count(self) -> int:
        return self.size_counts.total()

    @property
    def class_pixels(self) -> tuple[int, ...]:
        return tuple(self.pixel_counts[label] for label in range(self.label_set.class_count))

    @property
    def void_pixels(self) -> int:
        return self.pixel_counts[self.label_set.void_label]

    def add_record(self, record: EncodedRecord) -> None:
        is_labeled = record.pixel_counts is not None
        if self.size_counts and is_labeled != self.is_labeled:
            raise FileError(record.id, "either every sample or no sample must have labels")
        self.is_labeled = is_labeled
        self.size_counts[record.shape] += 1
        self.pixel_counts.update(record.pixel_counts)

    def serialize_message(self) -> bytes:
        message = caffe_pb2.SegDatabaseInfo(
            format_version=FORMAT_VERSION,
            count=self.sample_count,
            class_name=self.label_set.class_names,
            palette=bytes(channel for color in self.label_set.palette for channel in color),
            void_label=self.label_set.void_label,
            mask_value=self.label_set.mask_values,
            labelled=self.is_labeled,
            instance_labels=self.instance_labels,
            class_pixels=self.class_pixels,
            void_pixels=self.void_pixels,
            description=self.description.encode(errors="replace"),
        )
        for (height, width), count in sorted(self.size_counts.items()):
            message.size.add(height=height, width=width, count=count)
        return bytes(message.SerializeToString())

    @classmethod
    def parse_message(cls, data: bytes, path: object) -> DatabaseInfo:
        message = caffe_pb2.SegDatabaseInfo.FromString(data)
        if message.format_version > FORMAT_VERSION:
            raise FileError(
                path,
                f"has format version {message.format_version}, and this segaware reads "
                f"up to version {FORMAT_VERSION}. Upgrade segaware, or build the database again.",
            )
        if message.format_version == 0:
            raise ValueError("entry info is invalid")
        if message.format_version > 1:
            strip_checksum(INFO_KEY, data)
        label_set = _parse_label_set(message)
        if len(message.class_pixels) != label_set.class_count:
            raise ValueError("entry info does not have a pixel count for each class")
        if not 0 < message.count == sum(size.count for size in message.size):
            raise ValueError("entry info has a sample count that differs from its size counts")
        pixel_counts = Counter(dict(enumerate(message.class_pixels)))
        pixel_counts[message.void_label] = message.void_pixels
        return cls(
            label_set,
            message.description,
            message.instance_labels,
            message.labelled,
            Counter({(size.height, size.width): size.count for size in message.size}),
            pixel_counts,
        )


def _parse_label_set(message: Any) -> LabelSet:
    try:
        return LabelSet(
            class_names=tuple(message.class_name),
            palette=tuple(
                (red, green, blue) for red, green, blue in batched(message.palette, 3, strict=True)
            ),
            void_label=message.void_label,
            mask_values=tuple(message.mask_value),
        )
    except (UserError, ValueError) as error:
        raise ValueError(f"entry info is invalid: {error}") from None


def format_record_key(index: int) -> bytes:
    return b"%010d" % index


def append_checksum(key: bytes, payload: bytes) -> bytes:
    """Append a CRC-32 that also covers `key`, so that a value under the wrong key is detected."""
    return payload + _compute_checksum(key, payload)


def strip_checksum(key: bytes, value: bytes) -> bytes:
    """Return the payload, or raise `ValueError` if the checksum is wrong."""
    payload = value[:-_CHECKSUM_SIZE]
    if value[-_CHECKSUM_SIZE:] != _compute_checksum(key, payload):
        raise ValueError(f"the checksum of entry {key.decode()} is wrong")
    return payload


def _compute_checksum(key: bytes, payload: bytes) -> bytes:
    return _CHECKSUM_TAG + zlib.crc32(payload, zlib.crc32(key)).to_bytes(4, "little")


def compute_digests(sample_id: str, pixel_digest: bytes, labels: Labels | None) -> bytes:
    """Return the digest of the decoded image, followed by that of the whole sample."""
    sample_hash = hashlib.sha256(pixel_digest + sample_id.encode() + b"\0")
    if labels is not None:
        sample_hash.update(np.ascontiguousarray(labels, "<u2").data)
    return pixel_digest[:DIGEST_SIZE] + sample_hash.digest()[:DIGEST_SIZE]


def validate_sample_id(sample_id: str) -> None:
    """An id is also a prediction's path, so it must stay inside the output directory."""
    path = PurePosixPath(sample_id)
    if not path.parts or path.is_absolute() or ".." in path.parts:
        raise UserError(f"{sample_id!r} cannot be an id: it must be a name or a relative path")
    if any(character == "\0" or "\ud800" <= character <= "\udfff" for character in sample_id):
        raise UserError(f"{sample_id!r}: the name is not UTF-8 text. Rename the file.")


def encode_record(
    sample_id: str,
    image: EncodedImage,
    labels: Labels | None,
    label_set: LabelSet,
    instance_labels: bool,
) -> EncodedRecord:
    validate_sample_id(sample_id)
    height, width = image.shape
    message = caffe_pb2.SegRecord(id=sample_id, height=height, width=width, image=image.data)
    pixel_counts = None
    if labels is not None:
        pixel_counts = count_pixels(sample_id, labels, label_set, instance_labels)
        message.labels = zlib.compress(np.ascontiguousarray(labels, "<u2").data, 3)
    digests = compute_digests(sample_id, image.pixel_digest, labels)
    return EncodedRecord(sample_id, message.SerializeToString(), image.shape, pixel_counts, digests)


def decode_labels(data: bytes, height: int, width: int) -> Labels:
    raw = zlib.decompress(data, bufsize=2 * height * width)
    return np.frombuffer(raw, "<u2").reshape(height, width).astype(np.uint16)


def count_pixels(
    sample_id: str, labels: Labels, label_set: LabelSet, instance_labels: bool
) -> dict[int, int]:
    runs = RunLengthEncoding.create_from_array(labels)
    pixel_counts: Counter[int] = Counter()
    for label, count in zip(runs.values.tolist(), runs.count_values().tolist(), strict=True):
        is_object = instance_labels and 0 < label < label_set.void_label
        pixel_counts[1 if is_object else label] += count
    classes = range(label_set.class_count)
    if unknown := [
        label for label in pixel_counts if label not in classes and label != label_set.void_label
    ]:
        raise FileError(
            sample_id,
            f"has the labels {format_truncated_list(unknown)}, but the classes are "
            f"0 to {classes[-1]} and void is {label_set.void_label}",
        )
    return dict(pixel_counts)
