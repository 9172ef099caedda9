"""Parsing a class list that is a table with headings."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from segaware.data.class_rows import (
    COLOR,
    ClassRow,
    parse_channels,
    parse_integer,
    parse_matched_color,
)
from segaware.data.text_files import Row, find_table
from segaware.utils.errors import FileError

_SUBJECT = "(class|label|category)"
_HEADINGS = {
    "name": f"{_SUBJECT}?names?",
    "subject": f"{_SUBJECT}|classes|labels|categories",  # Contains names or values.
    "value": "(class|label|category|pixel|mask)?(id|idx|index|value)",
    "color": "colou?r|hex|rgb",
    "red": "r|red",
    "green": "g|green",
    "blue": "b|blue",
}
_CHANNELS = ("red", "green", "blue")
_NUMERIC_CELL = re.compile(r"[^\w#]*\d[\d\W]*|#[0-9a-fA-F]{6}|[\d.]+[eE][-+]?\d+")


def get_heading_role(heading: str) -> str | None:
    word = re.sub(r"[\W_]", "", heading.lower())
    return next((role for role, pattern in _HEADINGS.items() if re.fullmatch(pattern, word)), None)


def parse_table(path: Path, lines: Sequence[tuple[int, str]]) -> list[ClassRow] | None:
    """Return None if `lines` have no row of headings."""
    if not (table := find_table(path, lines, _is_header)):
        return None
    (line_number, headings), *rows = table
    columns = _assign_columns(path, line_number, headings, rows)
    return [_parse_row(path, row_line_number, cells, columns) for row_line_number, cells in rows]


def _is_header(cells: Sequence[str]) -> bool:
    has_name = not {"name", "subject"}.isdisjoint(map(get_heading_role, cells))
    return has_name and not any(map(_NUMERIC_CELL.fullmatch, cells))


def _assign_columns(
    path: Path, line_number: int, headings: Sequence[str], rows: Sequence[Row]
) -> dict[str, int]:
    """Return the column index of each role. Only text columns can be ignored."""
    for row_line_number, row in rows:
        if any(row[len(headings) :]):
            raise FileError(
                path,
                f"has more cells than line {line_number} has headings. "
                "Give every column a heading, and quote cells that contain the separator.",
                row_line_number,
            )
    roles = [get_heading_role(heading) for heading in headings]
    columns: dict[str, int] = {}
    for index, (heading, role) in enumerate(zip(headings, roles, strict=True)):
        cells = [row[index] for _, row in rows if index < len(row) and row[index]]
        is_numeric = 2 * sum(bool(_NUMERIC_CELL.fullmatch(cell)) for cell in cells) > len(cells)
        if role == "subject":
            has_other_names = "name" in roles or roles.count("subject") > 1
            if is_numeric and has_other_names:
                role = "value"
            else:  # If there is a column of names, this one groups the classes.
                role = None if "name" in roles else "name"
        if role in columns:
            raise FileError(
                path,
                f"the columns '{headings[columns[role]]}' and '{heading}' "
                f"could both contain the class's {role}. Remove one.",
                line_number,
            )
        if role:
            columns[role] = index
        elif is_numeric:
            raise FileError(
                path,
                f"column {index + 1}, '{heading}', contains numbers of unknown meaning. "
                "Name it 'value' if they are mask values, or 'color', or remove it.",
                line_number,
            )
    if "name" not in columns:
        raise FileError(
            path, "no column contains class names. Add the heading 'name'.", line_number
        )
    return columns


def _parse_row(
    path: Path, line_number: int, cells: Sequence[str], columns: Mapping[str, int]
) -> ClassRow:
    fields = {role: cells[index] for role, index in columns.items() if index < len(cells)}
    value = parse_integer(path, line_number, fields["value"]) if fields.get("value") else None
    channels = [fields.get(channel, "") for channel in _CHANNELS]
    color = None
    if any(channels):
        color = parse_channels(path, line_number, channels)
    elif text := fields.get("color"):
        match = re.fullmatch(COLOR, re.sub("^(?=[0-9a-fA-F]{6}$)", "#", text))
        if not match:
            raise FileError(path, f"expected a color such as #804080, got '{text}'", line_number)
        color = parse_matched_color(path, line_number, match)
    return ClassRow(line_number, fields.get("name", ""), value, color)
