"""Versioned JSON files with explicit schemas, such as `run.json` and `tuning.json`.

A schema is a `msgspec.Struct`. `msgspec.field(name=...)` pins a key, so that renaming the
attribute does not change the file. The key `format_version` is not part of the schema.

The standard library parses and serializes the text. Released files can contain NaN, Infinity and
escaped lone surrogates (from paths that are not UTF-8), all of which `msgspec.json` rejects.
"""

import json
from pathlib import Path

import msgspec

from segaware.utils.atomic_write import RESERVED_NAME, write_file
from segaware.utils.error_reporting import report_file_errors
from segaware.utils.errors import FileError, UserError

_VERSION_KEY = "format_version"


def write_stored_json(path: Path, value: msgspec.Struct, *, format_version: int = 1) -> None:
    """Replace `path` atomically with `value`, as ASCII text."""
    fields = msgspec.to_builtins(value, enc_hook=_encode_custom_type)
    document = {_VERSION_KEY: format_version, **fields}
    write_file(path, json.dumps(document, indent=2) + "\n", RESERVED_NAME)


def read_stored_json[Schema: msgspec.Struct](
    path: Path, schema: type[Schema], *, format_version: int = 1
) -> Schema:
    """Read a file of `format_version` or an earlier version, or raise `UserError`.

    A field that an earlier version lacks needs a default in `schema`.
    """
    with report_file_errors(path, "read the file"):
        content = path.read_bytes()
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise create_corrupt_file_error(path, error) from None
    version = document.pop(_VERSION_KEY, None) if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        cause = f"expected an object with a positive integer {_VERSION_KEY}"
        raise create_corrupt_file_error(path, cause)
    if version > format_version:
        raise FileError(
            path,
            f"has format version {version}, and this segaware reads up to version "
            f"{format_version}; upgrade segaware",
        )
    try:
        return msgspec.convert(document, schema, dec_hook=_decode_custom_type)
    except (msgspec.ValidationError, UnicodeError, UserError) as error:
        raise create_corrupt_file_error(path, error) from None


def create_corrupt_file_error(path: Path, cause: Exception | str) -> UserError:
    """Return the error for a stored file whose content is invalid."""
    # msgspec puts keys in backticks, which the command line would replace with flags.
    description = str(cause).replace("`", "'")
    return FileError(path, f"is corrupt, or was not written by segaware: {description}")


def _encode_custom_type(value: object) -> str | float:
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, float):  # A subclass, such as numpy.float64.
        return float(value)
    raise TypeError(f"cannot store a value of type {type(value).__name__} in JSON")


def _decode_custom_type(expected_type: type, value: object) -> Path:
    if expected_type is Path and isinstance(value, str):
        return Path(value)
    raise TypeError(f"Expected {expected_type.__name__}, got {type(value).__name__}")
