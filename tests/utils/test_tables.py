"""Terminal tables and Markdown tables."""

import pytest

from segaware.utils.tables import format_markdown_table, format_text_table


def test_text_table_aligns_columns():
    rows = [["class", "IoU", "note"], ["道路", "1.50", "a"], [], ["background", "100.00"]]
    assert format_text_table(rows, text_columns=(0, 2), indent=1).split("\n") == [
        " class          IoU  note",
        " 道路          1.50  a",
        "",
        " background  100.00",
    ]


@pytest.mark.parametrize("name", ["007", "1e3", "1.50", "nan", "True", "1,000", "+1"])
def test_tables_do_not_parse_numbers(name):
    assert format_text_table([[name, name]]) == f"{name}  {name}"
    row = format_markdown_table("ab", [[name, name]]).splitlines()[-1]
    assert row.split() == ["|", name, "|", name, "|"]


def test_text_table_escapes_control_characters():
    assert format_text_table([["\x01"], ["a\nb\x1b[0m\udcff"]]) == "\\x01\na b\\x1b[0m\\udcff"


def test_tables_accept_no_rows():
    assert format_text_table([]) == ""
    assert len(format_markdown_table(["Layer", "Hardness"], []).splitlines()) == 2


def test_markdown_table_aligns_columns():
    rows = [["Plain"], ["道路", "1.5", "none"], ["a", "+10.25 [+1, +2] *", "rgb"]]
    assert format_markdown_table(["System", "Gain", "How"], rows, (0, 2)).splitlines() == [
        "| System    |              Gain | How   |",
        "|:----------|------------------:|:------|",
        "| **Plain** |                   |       |",
        "| 道路      |               1.5 | none  |",
        "| a         | +10.25 [+1, +2] * | rgb   |",
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a|b\\", r"a\|b\\"),
        ("two\r\nlines\x1b", r"two lines\\x1b"),
        ("<b>x</b> &amp;", r"\<b>x\</b> \&amp;"),
        ("*a* _b_ `c` ~d~ $e$", r"\*a\* \_b\_ \`c\` \~d\~ \$e\$"),
        ("![a](b) [^1]", r"![a\](b) \[^1]"),
        ("exclude_center < 3 & $5", "exclude_center < 3 & $5"),
    ],
)
def test_markdown_table_escapes_markup(text, expected):
    header, _, row = format_markdown_table([text, "abc"], [[text, "123"]]).splitlines()
    assert (header, row) == (f"| {expected}   |   abc |", f"| {expected}   |   123 |")


def test_markdown_heading_escapes_single_asterisk():
    assert r"| **ours\*** |" in format_markdown_table("ab", [["ours*"]])
