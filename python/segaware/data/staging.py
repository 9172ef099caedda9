"""Creating or replacing a database atomically."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from segaware.data.records import DATA_FILE
from segaware.utils.atomic_write import remove_on_exit
from segaware.utils.error_reporting import report_file_errors
from segaware.utils.errors import FileError
from segaware.utils.locking import lock_directory
from segaware.utils.paths import is_directory, path_exists

_STAGING_SUFFIX = ".building"


@contextmanager
def stage_database(path: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a staging directory. If the block succeeds, one rename publishes the database."""
    with report_file_errors(path, "write the database"):
        validate_database_target(path, overwrite)
        # An existing directory may be a link or a mount, and a rename cannot cross file systems.
        is_existing = is_directory(path)
        staging = (
            path / _STAGING_SUFFIX
            if is_existing
            else path.with_name(f".{path.name}{_STAGING_SUFFIX}")
        )
        staging.mkdir(parents=True, exist_ok=True)
        with (
            lock_directory(staging, f"{path}: another process is building this database"),
            remove_on_exit(staging),
        ):
            (staging / DATA_FILE).unlink(missing_ok=True)  # Left by a killed build.
            yield staging
            validate_database_target(path, overwrite)
            if is_directory(path):
                (staging / DATA_FILE).replace(path / DATA_FILE)
            else:
                staging.rename(path)


def validate_database_target(path: Path, overwrite: bool) -> None:
    with report_file_errors(path, "write the database"):
        if path_exists(path / DATA_FILE):
            if not overwrite:
                raise FileError(path, "the database exists. Use `overwrite` to replace it.")
        elif path_exists(path) and (
            not is_directory(path) or any(entry.name != _STAGING_SUFFIX for entry in path.iterdir())
        ):
            raise FileError(path, "exists, and is not a database. Choose another path.")
