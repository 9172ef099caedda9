"""Reading a class list: each class has a name, and optionally a mask value and a color."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from unicodedata import normalize

from segaware.data.class_lines import parse_lines
from segaware.data.class_rows import SYNTAX_HINT, ClassRow
from segaware.data.class_table import parse_table
from segaware.data.label_mapping import LabelMapping
from segaware.data.label_set import UINT8_VOID, UINT16_VOID, LabelSet, is_void_synonym
from segaware.data.text_files import read_lines, strip_padding
from segaware.utils.error_reporting import raise_collected_errors
from segaware.utils.errors import FileError, UserError

_MAX_LINE_LENGTH = 500
_COMMENT = re.compile(
    r"""
      ^\s*"?\#(?![0-9a-f]{6}\b).*          # A whole line, which a spreadsheet may have quoted.
    | (?P<quoted>"[^"]*")                  # Not a comment.
    | \#(\s.*|$)
    | (?<=[\s,;])\#(?!\d|[0-9a-f]{6}\b|[0-9a-f]{3,8}\W*$).*  # Not 'tooth #3', nor a color.
    """,
    re.IGNORECASE | re.VERBOSE,
)


def read_class_list(path: Path) -> LabelMapping:
    rows = [_resolve_void_synonym(path, row) for row in _read_rows(path)]
    are_values_declared = any(row.value is not None for row in rows if not row.is_void)
    rows = list(_assign_values(path, rows))
    classes = [row for row in rows if not row.is_void]
    raise_collected_errors(list(_find_errors(path, rows, classes)), "the class list cannot be used")

    classes.sort(key=lambda row: row.value or 0)
    palette = [row.color for row in classes if row.color]
    label_set = LabelSet.from_names([row.name for row in classes], palette)
    label_set = replace(label_set, mask_values=tuple(row.value or 0 for row in classes))
    void_label = label_set.void_label
    labeled_rows = [*enumerate(classes), *((void_label, row) for row in rows if row.is_void)]
    values = {UINT8_VOID: void_label, UINT16_VOID: void_label}
    values |= {row.value: label for label, row in labeled_rows if row.value is not None}
    colors = {row.color: label for label, row in labeled_rows if row.color}
    return LabelMapping(
        label_set,
        str(path),
        values,
        colors,
        is_void_declared=any(
            row.is_void and row.value in (UINT8_VOID, UINT16_VOID) for row in rows
        ),
        are_values_declared=are_values_declared,
    )


def _read_rows(path: Path) -> list[ClassRow]:
    lines = []
    for line_number, line in read_lines(path):
        text = _COMMENT.sub(lambda match: match["quoted"] or "", line)
        if len(text) > _MAX_LINE_LENGTH:
            raise FileError(
                path, f"has over {_MAX_LINE_LENGTH} characters. {SYNTAX_HINT}", line_number
            )
        if strip_padding(text):
            lines.append((line_number, text))
    if lines and strip_padding(lines[0][1]) == "__ignore__":  # labelme gives it no value.
        del lines[0]
    if (rows := parse_table(path, lines)) is None:
        rows = parse_lines(path, lines)
    return [replace(row, name=normalize("NFC", " ".join(row.name.split()))) for row in rows]


def _resolve_void_synonym(path: Path, row: ClassRow) -> ClassRow:
    """Treat '255 ignore' as void. With another value, such a name can also mean background."""
    if row.is_void or not is_void_synonym(row.name):
        return row
    if row.value is not None and (row.value in (UINT8_VOID, UINT16_VOID) or row.value < 0):
        return replace(row, name="void")
    raise FileError(
        path,
        f"'{row.name}' could be void or a class. Name it 'void' to exclude its pixels from "
        "training and scoring, or 'background' or 'other' to train on them.",
        row.line_number,
    )


def _assign_values(path: Path, rows: Sequence[ClassRow]) -> Iterator[ClassRow]:
    """Number the rows without a value from 0, skipping the values that other rows declare."""
    declared_values = {row.value for row in rows}
    unused_values = (value for value in count() if value not in declared_values)
    classes = [row for row in rows if not row.is_void]
    unnumbered_rows = [row for row in classes if row.value is None]
    # 'background' above '255 road' is unambiguous. A title above numbered classes is not a class.
    is_binary = len(classes) == 2 and any(row.value in (UINT8_VOID, UINT16_VOID) for row in classes)
    if 0 < len(unnumbered_rows) < len(classes) and not is_binary:
        numbered_row = next(row for row in classes if row.value is not None)
        raise FileError(
            path,
            f"'{unnumbered_rows[0].name}' has no value, but line {numbered_row.line_number} has "
            f"the value {numbered_row.value}. Number every class, as in '3 road', and start any "
            "other line with '# '.",
            unnumbered_rows[0].line_number,
        )
    for row in rows:
        yield row if row.value is not None else replace(row, value=next(unused_values))


def _find_errors(
    path: Path, rows: Sequence[ClassRow], classes: Sequence[ClassRow]
) -> Iterator[UserError]:
    if len(classes) < 2:
        yield FileError(
            path,
            f"expected at least two classes, including background, got {len(classes)}. "
            f"{SYNTAX_HINT}",
        )
    if any(row.color for row in classes):
        for row in classes:
            if not row.color:
                yield (
                    FileError(
                        path,
                        f"'{row.name}' has no color, but other classes "
                        f"have. {SYNTAX_HINT} Start any other line with '# '.",
                        row.line_number,
                    )
                )
    first_row_by_key: dict[tuple[str, object], ClassRow] = {}
    for row in rows:
        if not row.name:
            yield FileError(path, f"the class has no name. {SYNTAX_HINT}", row.line_number)
        name = None if row.is_void else row.name
        for key in (("name", name), ("value", row.value), ("color", row.color)):
            first = first_row_by_key.setdefault(key, row)
            if key[1] is not None and first is not row:
                yield FileError(
                    path, f"has the same {key[0]} as line {first.line_number}", row.line_number
                )
