"""One row of a class list, and the field parsers that its line and table syntaxes share."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from segaware.data.label_set import Color
from segaware.utils.errors import FileError

SYNTAX_HINT = "Write one class per line, as in 'road', '3 road' or '3 road #804080'."

SEPARATOR = r"[\s,;:=|]+"
NUMBER = r'"?-?\d{1,9}(?:\.0*)?"?'
_RGB = rf"(?:rgb)?[(\[]?(?P<rgb>{NUMBER}{SEPARATOR}{NUMBER}{SEPARATOR}{NUMBER})[)\]]?"
COLOR = rf"[\"']?(?:#(?P<hex>[0-9a-fA-F]{{6}})|{_RGB})[\"']?"


@dataclass(frozen=True)
class ClassRow:
    line_number: int
    name: str
    value: int | None = None
    color: Color | None = None

    @property
    def is_void(self) -> bool:
        return self.name.lower() == "void"


def parse_matched_color(path: Path, line_number: int, match: re.Match[str]) -> Color:
    """Return the color in `match`, whose pattern contains `COLOR`."""
    if match["hex"]:
        red, green, blue = bytes.fromhex(match["hex"])
        return red, green, blue
    return parse_channels(path, line_number, re.split(SEPARATOR, match["rgb"]))


def parse_channels(path: Path, line_number: int, channels: Sequence[str]) -> Color:
    red, green, blue = (parse_integer(path, line_number, channel) for channel in channels)
    if not all(0 <= channel <= 255 for channel in (red, green, blue)):
        raise FileError(
            path, f"color channels must be from 0 to 255, got {red}, {green}, {blue}", line_number
        )
    return red, green, blue


def parse_integer(path: Path, line_number: int, text: str) -> int:
    with suppress(ValueError):
        if (number := float(text.strip('"'))).is_integer() and abs(number) < 2**32:
            return int(number)
    raise FileError(path, f"expected an integer, got '{text}'", line_number)
