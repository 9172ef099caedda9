"""Reading and writing versioned JSON files."""

import json
import math
from pathlib import Path

import msgspec
import numpy as np
import pytest

from segaware import UserError
from segaware.utils.stored_json import read_stored_json, write_stored_json


class Example(msgspec.Struct, frozen=True):
    database: Path = msgspec.field(name="data")
    class_names: tuple[str, ...] = ()
    scores: tuple[float, ...] = ()

    def __post_init__(self):
        if "" in self.class_names:
            raise UserError("a class name is empty")


@pytest.fixture(name="path")
def get_json_path(tmp_path):
    return tmp_path / "example.json"


def test_write_stored_json_uses_pinned_keys_and_version(path):
    write_stored_json(path, Example(Path("a/b"), ("sky",), (np.float64(0.5),)), format_version=2)
    expected = {"format_version": 2, "data": "a/b", "class_names": ["sky"], "scores": [0.5]}
    assert path.read_text() == json.dumps(expected, indent=2) + "\n"


def test_round_trip_preserves_non_finite_numbers_and_non_ascii_text(path):
    value = Example(Path("not-utf8-\udce9"), ("café", "道路", "\udce9"), (math.inf, math.nan))
    write_stored_json(path, value)
    actual = read_stored_json(path, Example)
    assert (actual.database, actual.class_names) == (value.database, value.class_names)
    assert actual.scores[0] == math.inf and math.isnan(actual.scores[1])


def test_read_stored_json_accepts_earlier_version_and_utf8(path):
    path.write_bytes('{"format_version": 1, "data": "café", "scores": [1]}'.encode())
    assert read_stored_json(path, Example, format_version=3) == Example(Path("café"), (), (1.0,))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "corrupt"),
        (b"{", "corrupt"),
        (b"\xff\x00\xfe", "corrupt"),
        (b"[" * 1_000_000, "corrupt"),
        (b"[]", "corrupt.*format_version"),
        (b'{"format_version": "1"}', "corrupt.*format_version"),
        (b'{"format_version": true}', "corrupt.*format_version"),
        (b'{"format_version": 1}', "corrupt.*missing required field 'data'"),
        (b'{"format_version": 1, "data": 3}', r"corrupt.*Expected Path, got int.*\$\.data"),
        (b'{"format_version": 1, "data": "", "scores": ["a"]}', r"corrupt.*\$\.scores\[0\]"),
        (b'{"format_version": 1, "data": "", "class_names": [""]}', "corrupt.*name is empty"),
        (b'{"format_version": 2, "data": 3}', "format version 2.*version 1; upgrade segaware"),
    ],
    ids=lambda value: str(value[:60]),
)
def test_read_stored_json_reports_path_and_cause(path, content, cause):
    path.write_bytes(content)
    with pytest.raises(UserError, match=rf"example\.json: .*{cause}"):
        read_stored_json(path, Example)


def test_read_stored_json_reports_missing_file(path):
    with pytest.raises(UserError, match=r"example\.json: cannot read the file: No such file"):
        read_stored_json(path, Example)
