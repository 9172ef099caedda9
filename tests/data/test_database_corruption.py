"""The Python reader and SegData report a corrupt database, and never misread it."""

import random
import shutil
from dataclasses import replace

import lmdb
import numpy as np
import pytest

import caffe
from caffe.proto import caffe_pb2
from segaware import UserError
from segaware.data import Database, write_database
from segaware.data.fingerprint import compute_fingerprint
from segaware.demo.shapes import LABEL_SET, make_samples

PAGE_SIZE = 4096
# The small samples fill several leaf pages, and the large ones are on overflow pages.
SAMPLES = [*make_samples(24, 12, seed=0), *make_samples(3, 48, seed=1)]


def read_with_python(path):
    with Database(path) as database:
        samples = [(s.id, s.image.tobytes(), s.labels.tobytes()) for s in database]
        return samples, compute_fingerprint(database)


def read_with_seg_data(path):
    prototxt = path.with_name("net.prototxt")
    prototxt.write_text(
        f'layer {{ name: "data" type: "SegData" top: "image" top: "labels" '
        f'seg_data_param {{ source: "{path}" }} }}'
    )
    net = caffe.Net(str(prototxt), caffe.TEST)
    return [[blob.tobytes() for blob in net.forward().values()] for _ in SAMPLES]


def copy_as_version_1(source, destination):
    with (
        lmdb.open(str(source), readonly=True, lock=False) as environment,
        environment.begin() as txn,
    ):
        entries = {key: value[:-5] for key, value in txn.cursor() if key != b"digests"}
    info = caffe_pb2.SegDatabaseInfo.FromString(entries[b"info"])
    info.format_version = 1
    with (
        lmdb.open(str(destination), lock=False) as environment,
        environment.begin(write=True) as txn,
    ):
        for key, value in (entries | {b"info": info.SerializeToString()}).items():
            txn.put(key, value)
    return destination


@pytest.fixture(name="path")
def create_database(tmp_path):
    write_database(tmp_path / "db", LABEL_SET, SAMPLES)
    return tmp_path / "db"


@pytest.mark.parametrize("read", [read_with_python, read_with_seg_data])
def test_version_1_database_returns_same_samples(path, read):
    assert read(copy_as_version_1(path, path.with_name("old"))) == read(path)


@pytest.mark.parametrize("read", [read_with_python, read_with_seg_data])
@pytest.mark.parametrize(
    ("start", "stop", "is_zeroed"),
    [(0, 4096, True), (0, 4096, False), (16, 4096, False), (12, 40, False), (3900, 4096, False)],
)
def test_corrupt_page_is_reported_or_unused(path, read, start, stop, is_zeroed):
    expected, original = read(path), (path / "data.mdb").read_bytes()
    generator, error_count = random.Random(0), 0
    for offset in range(0, len(original), PAGE_SIZE):
        corrupt = bytearray(original)
        junk = bytes(stop - start) if is_zeroed else generator.randbytes(stop - start)
        corrupt[offset + start : offset + stop] = junk
        (path / "data.mdb").write_bytes(corrupt)
        try:
            assert read(path) == expected
        except (UserError, caffe.CaffeError) as error:
            assert str(path) in str(error)
            assert "the database is corrupt" in str(error)
            error_count += 1
    assert error_count >= 5


def test_truncation_after_opening_is_reported(path):
    with Database(path) as database:
        (path / "data.mdb").write_bytes(b"")
        with pytest.raises(UserError, match="truncated"):
            database[3]


@pytest.mark.parametrize("field", ["image", "labels"])
def test_fingerprint_covers_content(path, field):
    """A mirrored sample has the same id, size and class totals."""
    changed = replace(SAMPLES[-1], **{field: np.flip(getattr(SAMPLES[-1], field), 1)})
    write_database(path.with_name("changed"), LABEL_SET, [*SAMPLES[:-1], changed])
    copy = shutil.copytree(path, path.with_name("copy"))
    original, copied, other = (
        compute_fingerprint(Database(each)) for each in (path, copy, path.with_name("changed"))
    )
    assert original == copied != other
