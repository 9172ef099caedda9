"""Copying a subset of a database."""

import pytest

from segaware.data import Database, database, write_database
from segaware.data.holdout import write_subset
from segaware.demo.shapes import LABEL_SET, make_samples


def test_write_subset_copies_records_and_digests_without_decoding_images(tmp_path, monkeypatch):
    samples = list(make_samples(4, 16, seed=0))
    write_database(tmp_path / "all", LABEL_SET, samples)
    write_database(tmp_path / "expected", LABEL_SET, [samples[3], samples[1]], description="subset")
    monkeypatch.setattr(database, "decode_image", lambda data: pytest.fail("decoded an image"))
    write_subset(Database(tmp_path / "all"), [3, 1], tmp_path / "actual", "subset")
    actual, expected = (tmp_path / name / "data.mdb" for name in ("actual", "expected"))
    assert actual.read_bytes() == expected.read_bytes()
