"""Reading a database."""

import operator
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Self, SupportsIndex

from google.protobuf.message import DecodeError
from tqdm import tqdm

from caffe.proto import caffe_pb2
from segaware.data.images import compute_pixel_digest, decode_image
from segaware.data.label_set import Labels
from segaware.data.lmdb_reader import LmdbReader
from segaware.data.records import (
    DATA_FILE,
    DIGEST_SIZE,
    DIGESTS_KEY,
    INFO_KEY,
    DatabaseInfo,
    EncodedRecord,
    Sample,
    compute_digests,
    count_pixels,
    decode_labels,
    format_record_key,
    strip_checksum,
)
from segaware.utils.arguments import convert_to_path
from segaware.utils.error_reporting import report_file_errors
from segaware.utils.errors import FileError, UserError
from segaware.utils.paths import is_regular_file, path_exists

# Version 1 stores no digests, and computing them decodes every sample. The key identifies a file.
_computed_digests: dict[tuple[int, ...], bytes] = {}


class Database:
    """A read-only sequence of samples. It takes no lock, and never writes to its directory."""

    def __init__(self, path: Path | str) -> None:
        self.path = convert_to_path("path", path)
        with self._report_corruption():
            self._reader: LmdbReader | None = _open_reader(self.path)
            info = self._reader.read_value(INFO_KEY)
            if info is None:
                if self._reader.read_value(format_record_key(0)):
                    raise ValueError("entry info is missing")
                raise FileError(
                    self.path,
                    "is an LMDB, but not a segaware database. "
                    "Create one with `segaware data build`.",
                )
            self.info = DatabaseInfo.parse_message(info, self.path)
        self._format_version = caffe_pb2.SegDatabaseInfo.FromString(info).format_version
        self.label_set = self.info.label_set
        self.is_labeled = self.info.is_labeled
        self.instance_labels = self.info.instance_labels
        self._sample_count = self.info.sample_count

    def close(self) -> None:
        self._reader = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[type[Self], tuple[Path]]:
        """Pickle only the path, so that another process reopens the database."""
        return type(self), (self.path,)

    def __len__(self) -> int:
        return self._sample_count

    def __getitem__(self, index: SupportsIndex) -> Sample:
        with self._report_corruption():
            record = self._read_record(index)
            return Sample(record.id, decode_image(record.image), self._decode_labels(record))

    def __iter__(self) -> Iterator[Sample]:
        return (self[index] for index in range(len(self)))

    @cached_property
    def ids(self) -> tuple[str, ...]:
        with self._report_corruption():
            return tuple(self._read_record(index).id for index in range(len(self)))

    @property
    def image_digests(self) -> list[bytes]:
        """A digest of each image's pixels. It depends on neither the id nor the file format."""
        return self._digests[0::2]

    @property
    def sample_digests(self) -> list[bytes]:
        """A digest of each sample's id, pixels and labels."""
        return self._digests[1::2]

    @cached_property
    def _digests(self) -> list[bytes]:
        if self._format_version > 1:
            with self._report_corruption():
                table = self._read_entry(DIGESTS_KEY)
                if len(table) != 2 * DIGEST_SIZE * len(self):
                    raise ValueError("entry digests has the wrong size")
        else:
            status = self._get_reader().status
            identity = status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns
            if identity not in _computed_digests:
                title = f"Hashing {self.path.name}"
                samples = tqdm(self, title, delay=2, leave=False, disable=None)
                _computed_digests[identity] = b"".join(
                    compute_digests(sample.id, compute_pixel_digest(sample.image), sample.labels)
                    for sample in samples
                )
            table = _computed_digests[identity]
        return [table[start : start + DIGEST_SIZE] for start in range(0, len(table), DIGEST_SIZE)]

    def read_labels(self, index: SupportsIndex) -> Labels | None:
        """Return a sample's labels without decoding its image."""
        with self._report_corruption():
            return self._decode_labels(self._read_record(index))

    def read_encoded_image(self, index: SupportsIndex) -> bytes:
        """Return a sample's JPEG or PNG bytes."""
        with self._report_corruption():
            return bytes(self._read_record(index).image)

    def read_encoded_record(self, index: int) -> EncodedRecord:
        """Return a sample as it is stored, with its stored digests, for `write_records`."""
        with self._report_corruption():
            record = self._read_record(index)
            labels = self._decode_labels(record)
        pixel_counts = None
        if labels is not None:
            pixel_counts = count_pixels(record.id, labels, self.label_set, self.instance_labels)
        digests = self._digests[2 * index] + self._digests[2 * index + 1]
        shape = record.height, record.width
        return EncodedRecord(record.id, record.SerializeToString(), shape, pixel_counts, digests)

    def _decode_labels(self, record: Any) -> Labels | None:
        return (
            decode_labels(record.labels, record.height, record.width) if self.is_labeled else None
        )

    def _read_record(self, index: SupportsIndex) -> Any:
        position = range(len(self))[operator.index(index)]
        return caffe_pb2.SegRecord.FromString(self._read_entry(format_record_key(position)))

    def _read_entry(self, key: bytes) -> bytes:
        value = self._get_reader().read_value(key)
        if value is None:
            raise ValueError(f"entry {key.decode()} is missing")
        return strip_checksum(key, value) if self._format_version > 1 else value

    def _get_reader(self) -> LmdbReader:
        if self._reader is None:
            raise RuntimeError(f"{self.path} has been closed")
        return self._reader

    @contextmanager
    def _report_corruption(self) -> Iterator[None]:
        try:
            yield
        except (DecodeError, zlib.error, OSError, SyntaxError, ValueError) as error:
            raise FileError(
                self.path, f"the database is corrupt ({error}). Copy or build it again."
            ) from error


type DatabaseArgument = str | Path | Database


def open_database(
    database: DatabaseArgument, parameter_name: str = "database"
) -> AbstractContextManager[Database]:
    """A database that the caller opened is left open."""
    if isinstance(database, Database):
        return nullcontext(database)
    return Database(get_database_path(database, parameter_name))


def get_database_path(database: object, parameter_name: str = "database") -> Path:
    if isinstance(database, Database):
        return database.path
    if not isinstance(database, str | PathLike):
        raise UserError(
            f"`{parameter_name}` must be a path or a Database, got {type(database).__name__}"
        )
    return Path(database)


def _open_reader(path: Path) -> LmdbReader:
    with report_file_errors(path, "read the database"):
        if not is_regular_file(path / DATA_FILE):
            cause = "is not a database" if path_exists(path) else "does not exist"
            raise FileError(path, f"{cause}. Create one with `segaware data build`.")
        return LmdbReader(path / DATA_FILE)
