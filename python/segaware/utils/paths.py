"""Path operations that report an inaccessible path.

`Path.exists`, `is_dir`, `is_file` and `glob` ignore every `OSError`, so they cannot distinguish a
missing path from one under an unreadable directory. These functions raise `UserError` for that.
"""

import errno
import os
import stat
from pathlib import Path

from segaware.utils.error_reporting import report_file_errors
from segaware.utils.errors import FileError

_MISSING_ERRNOS = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


def path_exists(path: Path) -> bool:
    return _read_mode(path) is not None


def is_directory(path: Path) -> bool:
    return stat.S_ISDIR(_read_mode(path) or 0)


def is_regular_file(path: Path) -> bool:
    return stat.S_ISREG(_read_mode(path) or 0)


def glob_directory(directory: Path, pattern: str) -> list[Path]:
    """Return the sorted matches of `pattern`, or an empty list if `directory` is missing."""
    if not is_directory(directory):
        return []
    try:
        os.scandir(directory).close()
    except OSError as error:
        raise FileError(directory, f"cannot list the directory: {error.strerror}") from error
    return sorted(directory.glob(pattern))


def create_directory(directory: Path) -> None:
    """Create `directory` and its ancestors, unless it exists."""
    with report_file_errors(directory, "create the directory"):
        directory.mkdir(parents=True, exist_ok=True)


def _read_mode(path: Path) -> int | None:
    """Return `st_mode`, following symbolic links, or None if `path` is missing."""
    try:
        return path.stat().st_mode
    except ValueError:  # `path` contains a null byte, so no file has that name.
        return None
    except OSError as error:
        if error.errno in _MISSING_ERRNOS:
            return None
        raise FileError(path, f"cannot access the path: {error.strerror}") from error
