"""Converting I/O errors to `UserError`, and combining many errors into one message."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from segaware.utils.errors import FileError, UserError

_MAX_UNGROUPED_ERRORS = 3


def raise_collected_errors(errors: Sequence[UserError], outcome: str) -> None:
    """Raise one error that lists all of `errors`, if there are any.

    `outcome` completes the heading "N errors, so ...".
    """
    if len(errors) == 1:
        raise UserError(str(errors[0]))
    if errors:
        heading = f"{len(errors)} errors, so {outcome}:"
        raise UserError("\n  ".join([heading, *_format_errors(errors)]))


def _format_errors(errors: Sequence[UserError]) -> Iterator[str]:
    """Yield each frequent cause once, above its locations, and then the other errors."""
    locations_by_cause = defaultdict(list)
    for error in errors:
        if isinstance(error, FileError):
            locations_by_cause[error.cause].append(error.location)
    groups = {
        cause: locations
        for cause, locations in sorted(locations_by_cause.items(), key=lambda item: -len(item[1]))
        if len(locations) > _MAX_UNGROUPED_ERRORS
    }
    for cause, locations in groups.items():
        yield f"Each of these {len(locations)}: {cause}"
        yield from (f"  {location}" for location in locations)
    for error in errors:
        if not (isinstance(error, FileError) and error.cause in groups):
            yield str(error)


@contextmanager
def report_file_errors(path: Path, action: str) -> Iterator[None]:
    """Convert an I/O error inside the block to "{path}: cannot {action}: {reason}"."""
    try:
        yield
    except OSError as error:
        raise FileError(path, f"cannot {action}: {error.strerror or error}") from error
    except UnicodeEncodeError as error:
        raise FileError(
            path, f"cannot {action}: its name is not valid {error.encoding}. Use a UTF-8 locale."
        ) from error


def format_truncated_list(items: Sequence[object], limit: int = 6) -> str:
    """Join the first `limit` items, and count the rest, as in "1, 2 and 5 more"."""
    text = ", ".join(str(item) for item in items[:limit])
    return text if len(items) <= limit else f"{text} and {len(items) - limit} more"
