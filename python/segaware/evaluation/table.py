"""A table of results, which is rendered as HTML in the report, as Markdown or as text."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from segaware.utils.tables import format_markdown_table, format_text_table


@dataclass(frozen=True)
class Table:
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]  # Plain text. A row with one cell is a group heading.
    text_columns: Collection[int] = (0,)  # Aligned left. The other columns are aligned right.

    def __post_init__(self) -> None:
        for row in self.rows:
            if len(row) not in (1, len(self.header)):
                raise ValueError(f"expected 1 or {len(self.header)} cells in a row, got {row}")

    def format_text(self) -> str:
        """Return the caption, and the indented table below it."""
        table = format_text_table([self.header, *self.rows], self.text_columns, indent=2)
        return f"{self.caption}\n{table}"

    def format_markdown(self) -> str:
        """Return the table without its caption."""
        return format_markdown_table(self.header, self.rows, self.text_columns)
