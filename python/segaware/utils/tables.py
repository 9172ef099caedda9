"""Aligned tables for terminals and for Markdown. Cells are text, and are never parsed."""

import re
import unicodedata
from collections.abc import Collection, Sequence

from tabulate import tabulate

# Only potential markup is escaped, because Markdown tables are also shown in terminals.
_MARKUP = re.compile(r"[\\|]|<(?=\S)|&(?=#?\w+;)|\](?=[(\[])|\[(?=\^)|(?<![^\W_])_|_(?![^\W_])")
_PAIRED_DELIMITERS = "*~$`"


def format_text_table(
    rows: Sequence[Sequence[str]], text_columns: Collection[int] = (0,), indent: int = 0
) -> str:
    """Align `rows` in columns that are two spaces apart. A header is simply the first row.

    `text_columns` are aligned left, and the others right. Short rows are padded with empty
    cells, so an empty row gives a blank line. Each line starts with `indent` spaces.
    """
    column_count = max(map(len, rows), default=0)
    cells = [[sanitize_text(cell) for cell in row] for row in rows]
    table = _tabulate_cells(cells, (), column_count, text_columns, "plain")
    return "\n".join((" " * indent + line).rstrip() for line in table.split("\n"))


def format_markdown_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: Collection[int] = (0,)
) -> str:
    """Return a GitHub table, aligned so that it is also readable as plain text.

    Markup in the cells is escaped. A row with one cell is a group heading, and is set in bold.
    `text_columns` are aligned left, and the others right.
    """
    cells = [
        [_format_heading(row[0])] if len(row) == 1 else [_escape_markdown(cell) for cell in row]
        for row in rows
    ]
    escaped_header = [_escape_markdown(cell) for cell in header]
    return _tabulate_cells(cells, escaped_header, len(header), text_columns, "pipe")


def sanitize_text(text: str) -> str:
    """Collapse whitespace to single spaces, and escape control characters and surrogates."""
    return "".join(
        ascii(character)[1:-1] if unicodedata.category(character) in ("Cc", "Cs") else character
        for character in " ".join(text.split())
    )


def _tabulate_cells(
    rows: Sequence[Sequence[str]],
    header: Sequence[str],
    column_count: int,
    text_columns: Collection[int],
    table_format: str,
) -> str:
    alignments = ["left" if index in text_columns else "right" for index in range(column_count)]
    return tabulate(
        [[*row, *[""] * (column_count - len(row))] for row in rows],
        header,
        table_format,
        colalign=alignments if rows else None,
        disable_numparse=True,
    )


def _escape_markdown(text: str, always_escaped: str = "") -> str:
    """Escape markup. A paired delimiter is markup only if it occurs twice."""
    text = _MARKUP.sub(r"\\\g<0>", sanitize_text(text))
    for delimiter in _PAIRED_DELIMITERS:
        if delimiter in always_escaped or text.count(delimiter) > 1:
            text = text.replace(delimiter, f"\\{delimiter}")
    return text


def _format_heading(text: str) -> str:
    return f"**{_escape_markdown(text, always_escaped='*')}**" if text.strip() else ""
