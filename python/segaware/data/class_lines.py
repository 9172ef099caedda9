"""Parsing a class list that has one class per line: a name, and optionally a value and a color."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from segaware.data.class_rows import (
    COLOR,
    NUMBER,
    SEPARATOR,
    SYNTAX_HINT,
    ClassRow,
    parse_integer,
    parse_matched_color,
)
from segaware.data.class_table import get_heading_role
from segaware.data.text_files import strip_padding
from segaware.utils.errors import FileError

_COLOR_PATTERNS = (rf"(?P<rest>.*?){SEPARATOR}{COLOR}:*", rf"{COLOR}{SEPARATOR}(?P<rest>.+)")
_VALUE_FIRST = rf"(?P<value>{NUMBER})\)?{SEPARATOR}(?P<rest>.+)"
_VALUE_LAST = rf"(?P<rest>.+?){SEPARATOR}(?P<value>{NUMBER})"
# The value could be the first number or the last, or the color could have an alpha.
_FOUR_NUMBERS = rf"(?<![\w#]){NUMBER}(?:{SEPARATOR}{NUMBER}){{3}}(?!\w)"
_UNPARSED_FIELD = r"[,;\t|]\W*\d|#[0-9a-fA-F]{3}|^[\[{]|^sep=|^\"[^\"]*$"
_MAX_TITLE_LINES = 3
_TITLE_WORD = (
    r"[ck]lass(e[sn]?)?|clases?|[ck]at[eé]gor(y|ie[sn]?|ías?)|labels?|names?|nom(bre)?|types?"
    r"|list|legend|title|description"
)


def parse_lines(path: Path, lines: Sequence[tuple[int, str]]) -> list[ClassRow]:
    rows = [ClassRow(number, strip_padding(text)) for number, text in lines]
    if rows and _is_heading(rows[0].name.strip('"')):
        rows = rows[1:]
    rows = _extract_values(path, [_extract_color(path, row) for row in rows])
    for row in rows:
        if re.search(_UNPARSED_FIELD, row.name):
            raise FileError(path, f"cannot parse '{row.name}'. {SYNTAX_HINT}", row.line_number)
    _validate_no_extra_column(path, rows)
    _validate_no_title(path, rows)
    return [replace(row, name=re.sub(r"^([\"'])(.*)\1$", r"\2", row.name)) for row in rows]


def _is_heading(text: str) -> bool:
    """Return True for 'Category', 'Class name', 'id name r g b' or 'Classes:'."""
    if text.endswith(":") and text.count(":") == 1:
        return bool(re.search(rf"\b({_TITLE_WORD})\b", text.lower()))
    roles = [get_heading_role(word) for word in text.split()]
    channels = [role for role in roles if role in ("red", "green", "blue")]
    return (
        all(roles)
        and bool({"name", "subject"} & {*roles})
        and channels in ([], ["red", "green", "blue"])
        and text.lower() != "label"  # Possibly a class name. `_validate_no_title` rejects it.
    )


def _validate_no_title(path: Path, rows: Sequence[ClassRow]) -> None:
    """Reject a first row that could be a title: as class 0, it would shift every label by 1."""
    if not rows or rows[0].value is not None or rows[0].color:
        return
    first, *others = ({*re.findall(r"[^\W\d_]+", row.name.lower())} for row in rows)
    distinctive_words = first.difference(*others)  # 'class A' above 'class B' is not a title.
    names = [row.name for row in rows]
    if (
        any(re.fullmatch(_TITLE_WORD, word) for word in distinctive_words)
        or (names[0].endswith(":") and not names[-1].endswith(":"))
        or (names[0][:1].isupper() and names[1:2] == ["background"] and not rows[0].is_void)
        or any(map(_is_heading, names[1 : _MAX_TITLE_LINES + 1]))
    ):
        raise FileError(
            path,
            f"'{rows[0].name}' has no value, and could be a heading "
            "or class 0. Start a heading with '# ', or number every class, as in '3 road'.",
            rows[0].line_number,
        )


def _validate_no_extra_column(path: Path, rows: Sequence[ClassRow]) -> None:
    """Reject rows such as '7 road 0' and '8 sky 1', where either number could be the value."""
    classes = [row for row in rows if not row.is_void]
    for pattern in (_VALUE_FIRST, _VALUE_LAST):
        matches = [re.fullmatch(pattern, row.name) for row in classes if row.value is not None]
        if classes and len({match["rest"] for match in matches if match}) == len(classes):
            raise FileError(
                path,
                "has two numbers, and either could be the mask value. Remove one, or use a table "
                f"if the name contains a number. {SYNTAX_HINT}",
                classes[0].line_number,
            )


def _extract_color(path: Path, row: ClassRow) -> ClassRow:
    if re.search(_FOUR_NUMBERS, row.name):
        raise FileError(
            path,
            f"cannot determine which numbers of '{row.name}' are the color. {SYNTAX_HINT}",
            row.line_number,
        )
    for pattern in _COLOR_PATTERNS:
        if match := re.fullmatch(pattern, row.name):
            color = parse_matched_color(path, row.line_number, match)
            return replace(row, name=match["rest"], color=color)
    return row


def _extract_values(path: Path, rows: Sequence[ClassRow]) -> list[ClassRow]:
    """Parse a number as the mask value, unless the names differ only by it ('grade 1')."""
    parsed = [_extract_value(path, row, _VALUE_FIRST) for row in rows]
    if any(row.value is not None for row in parsed if not row.is_void):
        return parsed
    rows = [new if new.is_void else old for old, new in zip(rows, parsed, strict=True)]
    parsed = [_extract_value(path, row, _VALUE_LAST) for row in rows]
    classes = [row for row in parsed if not row.is_void]
    if len({row.name for row in classes}) == len(classes):
        return parsed
    return [new if new.is_void else old for old, new in zip(rows, parsed, strict=True)]


def _extract_value(path: Path, row: ClassRow, pattern: str) -> ClassRow:
    if match := re.fullmatch(pattern, row.name):
        name = match["rest"].removeprefix("- ").strip('"')
        return replace(row, name=name, value=parse_integer(path, row.line_number, match["value"]))
    return row
