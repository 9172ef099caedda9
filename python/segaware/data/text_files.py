"""Reading hand-written text files: lines, tables and lists of sample ids."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from unicodedata import normalize

from segaware.data.images import IMAGE_SUFFIXES
from segaware.utils.error_reporting import raise_collected_errors, report_file_errors
from segaware.utils.errors import FileError, UserError

_SAVE_AS_UTF8 = "Save it as plain text, encoded as UTF-8."
_PADDING = re.compile(r"^[\s,;]+|(?<![\s,;])[\s,;]+$")  # Spreadsheets pad rows with empty cells.
# Control characters other than tabs and line ends, a zero-width space, and a BOM inside the text.
_INVISIBLE_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1f\x7f\u200b\ufeff]")
_ID_HEADING = re.compile(r"(image|img|file)?[ _]?(id|name)s?|(image|img|file)s?", re.IGNORECASE)

Row = tuple[int, list[str]]  # A line number, and the stripped cells.


def read_text(path: Path) -> str:
    with report_file_errors(path, "read it"):
        try:
            return path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise FileError(path, f"is not UTF-8 text. {_SAVE_AS_UTF8}") from error


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield each line that is not blank, with its number. Comments and padding are kept."""
    for line_number, line in enumerate(read_text(path).split("\n"), 1):
        if match := _INVISIBLE_CHARACTER.search(line):
            raise FileError(
                path,
                f"is not UTF-8 text, or has the invisible character "
                f"U+{ord(match[0]):04X}. Remove that. {_SAVE_AS_UTF8}",
                line_number,
            )
        if strip_padding(line):
            yield line_number, line


def strip_padding(line: str) -> str:
    return _PADDING.sub("", line)


def find_table(
    path: Path, lines: Sequence[tuple[int, str]], is_header: Callable[[Sequence[str]], bool]
) -> list[Row] | None:
    """Return the header and the rows below it, or None. Rows of one cell above it are a title."""
    for delimiter in ",;\t|":
        reader = csv.reader(
            (f"{text}\n" for _, text in lines),
            delimiter=delimiter,
            skipinitialspace=delimiter != "\t",
        )
        rows = ((lines[reader.line_num - 1][0], [*map(str.strip, cells)]) for cells in reader)
        try:
            for line_number, cells in rows:
                # pandas leaves the heading of its index column empty.
                if any(cells[1:]):
                    if is_header(cells):
                        return [(line_number, cells), *(row for row in rows if any(row[1]))]
                    break
        except csv.Error as error:
            raise FileError(path, f"cannot be parsed as a table: {error}") from error
    return None


def list_uncommented_candidates(line: str) -> list[str]:
    """Return `line` cut at each `#` that could start a comment, shortest first, then uncut.

    A file name may contain `#`, so the caller chooses the candidate that names an existing image.
    """
    line = strip_padding(line)
    cuts = [match.start() for match in re.finditer(r'^"?#|(?<=[\s,;])#', line)]
    return [*(strip_padding(line[:cut]) for cut in cuts), line]


def read_ids(path: Path, has_image: Callable[[str], bool]) -> list[str]:
    """Read one id or file name per line. `#` starts a comment, except in an image's id."""
    numbered_lines = list(read_lines(path))
    # Another column may assign the ids to splits, so it cannot be skipped.
    if table := find_table(path, numbered_lines, _is_id_table_header):
        raise FileError(
            path,
            "has several column headings, expected one id per line. Save only the split's ids.",
            table[0][0],
        )
    lines: dict[str, int] = {}
    errors: list[UserError] = []
    for line_number, line in numbered_lines:
        sample_id, *longer_ids = (
            derive_sample_id(text.strip('"').replace("\\", "/").removeprefix("./"))
            for text in list_uncommented_candidates(line)
        )
        sample_id = next(filter(has_image, reversed(longer_ids)), sample_id)
        if not lines and _ID_HEADING.fullmatch(sample_id) and not has_image(sample_id):
            continue
        if sample_id in lines:
            errors.append(
                FileError(
                    path, f"{sample_id} is on line {lines[sample_id]} too. Remove one.", line_number
                )
            )
        elif sample_id:
            lines[sample_id] = line_number
    raise_collected_errors(errors, "the list cannot be used")
    if not lines:
        raise FileError(path, "lists no ids")
    return list(lines)


def _is_id_table_header(cells: Sequence[str]) -> bool:
    return not cells[0].startswith("#") and any(map(_ID_HEADING.fullmatch, cells))


def derive_sample_id(file_name: str) -> str:
    """Return the name without its image suffix, in NFC form (macOS stores names as NFD)."""
    stem, dot, suffix = file_name.rpartition(".")
    return normalize(
        "NFC", stem if stem and (dot + suffix).lower() in IMAGE_SUFFIXES else file_name
    )
