"""The manual's `segaware` commands agree with the argument parser."""

import re
import shlex

import pytest
from manual.pages import list_pages
from support.build_paths import ROOT

from segaware.cli import build_parser
from segaware.cli.messages import _walk_parsers

# The rest of a command, after an optional launcher such as `mpirun -n 4` or a variable.
COMMAND_PATTERN = re.compile(r"(?:^|\s)segaware\s+([^|&;>\n]*)")


def list_commands(page):
    commands = []
    for block in page.list_code_blocks("sh", "bash", "shell"):
        script = re.sub(r"(^|\s)#.*", "", block.text.replace("\\\n", " "))
        commands += map(shlex.split, COMMAND_PATTERN.findall(script))
    return commands


@pytest.mark.parametrize("page", [page for page in list_pages() if list_commands(page)], ids=str)
def test_commands_parse(page, capsys):
    parser = build_parser()
    for subparser in _walk_parsers(parser):
        subparser.allow_abbrev = False
    for arguments in list_commands(page):
        try:
            parser.parse_args(arguments)
        except SystemExit as error:  # With status 0 for --help.
            assert error.code == 0, f"segaware {shlex.join(arguments)}\n{capsys.readouterr().err}"


def test_command_line_page_lists_every_command():
    text = (ROOT / "docs/command-line.md").read_text(encoding="utf-8")
    # `data build` has one subcommand for each type of data set, and one row for all of them.
    commands = {" ".join(parser.prog.split()[1:3]) for parser in _walk_parsers(build_parser())}
    assert [command for command in commands if f"| `{command}" not in text] == []
