"""Writing output files atomically. Only a file of the same type is ever replaced."""

import json
import os
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from segaware.utils.error_reporting import report_file_errors
from segaware.utils.errors import FileError
from segaware.utils.paths import is_directory, is_regular_file, path_exists
from segaware.utils.termination import unwind_on_termination

_PARTIAL_NAME = ".segaware-{}.partial"
PARTIAL_FILES = _PARTIAL_NAME.format("*")  # Only SIGKILL or a power failure leaves one.


@dataclass(frozen=True)
class FileType:
    """A type of output. `matches_file` tests whether an existing, non-empty file has this type."""

    description: str
    matches_file: Callable[[BinaryIO], bool]


# For a file whose name segaware chooses, in a directory that the caller has already validated,
# such as a run's `tuning.json`. The name gives the type, so a corrupt file is replaced too.
RESERVED_NAME = FileType("a file with a reserved name", lambda file: True)


def define_json_type(description: str, *keys: str) -> FileType:
    """Return the type of the JSON objects that have all of `keys`."""

    def matches_file(file: BinaryIO) -> bool:
        if not file.read(4096).lstrip().startswith(b"{"):
            return False
        file.seek(0)
        content = file.read()
        # Searching first avoids parsing a large unrelated file, such as COCO's annotations.
        if not all(json.dumps(key).encode() in content for key in keys):
            return False
        try:
            return set(keys).issubset(json.loads(content))
        except ValueError, RecursionError:
            return False

    return FileType(description, matches_file)


def define_marked_type(description: str, marker: bytes) -> FileType:
    """Return the type of the files that have `marker` in their first 4 kB."""
    return FileType(description, lambda file: marker in file.read(4096))


def write_file(path: Path, content: str | bytes, file_type: FileType) -> None:
    """Replace `path` with all of `content` (text as UTF-8), or leave it unchanged."""
    with open_atomic(path, file_type) as file:
        file.write(content.encode() if isinstance(content, str) else content)


@contextmanager
def open_atomic(path: Path, file_type: FileType) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` once the block has succeeded and the data is on disk."""
    with report_file_errors(path, "write it"):
        validate_replaceable(path, file_type)
        if path_exists(path) and not is_regular_file(path):  # /dev/stdout, or a pipe.
            with path.open("wb") as file:
                yield file
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(_PARTIAL_NAME.format(secrets.token_hex(8)))
        with unwind_on_termination():
            try:
                with partial.open("xb") as file:
                    yield file
                    file.flush()
                    os.fsync(file.fileno())
                validate_replaceable(path, file_type)  # The block may have run for hours.
                partial.replace(target)
            finally:
                partial.unlink(missing_ok=True)


@contextmanager
def remove_on_exit(staging_directory: Path) -> Iterator[None]:
    """For an output that is a directory: the block fills `staging_directory` and renames it."""
    with unwind_on_termination():
        try:
            yield
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)


def validate_output_path(path: Path, file_type: FileType) -> None:
    """Raise the error that writing `path` would raise. Call it before long work."""
    with report_file_errors(path, "write it"):
        validate_replaceable(path, file_type)
        if is_regular_file(path) or not path_exists(path):
            directory = path.resolve().parent
            directory.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=directory).close()


def validate_replaceable(path: Path, file_type: FileType) -> None:
    """Raise `UserError` if `path` is a directory, or a non-empty file of another type."""
    if is_directory(path):
        raise FileError(path, "is a directory, expected a file")
    if file_type is RESERVED_NAME or not is_regular_file(path):
        return
    with report_file_errors(path, "write it"), path.open("rb") as file:
        if file.peek(1) and not file_type.matches_file(file):
            raise FileError(
                path,
                f"exists, and segaware did not write it as {file_type.description}. "
                "Move it, or write elsewhere.",
            )
