import pytest

from segaware.report.experiment import Table


def test_markdown_has_headings_and_alignment():
    table = Table(
        "Gains", ["System", "Gain", "Refiner"], [["Plain"], ["a|b", "1.5", "rgb"]], (0, 2)
    )
    assert table.format_markdown().splitlines() == [
        "| System    |   Gain | Refiner   |",
        "|:----------|-------:|:----------|",
        "| **Plain** |        |           |",
        r"| a\|b      |    1.5 | rgb       |",
    ]


def test_row_must_match_header():
    with pytest.raises(ValueError, match="expected 1 or 3 cells"):
        Table("", "abc", [["1", "2"]])
