"""The stored format, and reading it."""

import os
import subprocess
import sys
import zlib

import lmdb
import numpy as np
import pytest
from PIL import Image
from support.cli import run_cli, run_cli_expecting_error
from support.data_files import make_image, make_labels

from caffe.proto import caffe_pb2
from segaware import UserError
from segaware.data import Database, LabelSet, Sample, write_database
from segaware.data.label_set import compute_voc_color
from segaware.data.records import append_checksum, strip_checksum

LABEL_SET = LabelSet.from_names(["sea", "café", "unused"], [(0, 0, 200), (200, 0, 0), (1, 2, 3)])
SAMPLES = [
    Sample("one", make_image(4, 6), np.array([[0, 0, 0, 1, 1, 255]] * 4, np.uint16)),
    Sample("sub/two", make_image(8, 3, 1), np.zeros((8, 3), np.uint16)),
]
READER_SCRIPT = "import sys, segaware.data as d; print(*(s.id for s in d.Database(sys.argv[1])))"


@pytest.fixture(name="path")
def create_database(tmp_path):
    write_database(tmp_path / "my données", LABEL_SET, SAMPLES, description="test set")
    return tmp_path / "my données"


def test_database_round_trips_samples(path):
    with Database(path) as database:
        assert (len(database), database.ids) == (2, ("one", "sub/two"))
        assert database.label_set == LABEL_SET
        assert database[-1].id == "sub/two"
        for sample, original in zip(database, SAMPLES, strict=True):
            np.testing.assert_array_equal(sample.image, original.image, strict=True)
            np.testing.assert_array_equal(sample.labels, original.labels, strict=True)
        with pytest.raises(IndexError):
            database[2]


def test_database_entries_match_caffe_proto(path):
    with lmdb.open(str(path), readonly=True, lock=False) as environment, environment.begin() as txn:
        entries = dict(txn.cursor())
    assert list(entries) == [b"0000000000", b"0000000001", b"digests", b"info"]
    for key, value in entries.items():
        assert value[-5:] == b"\x7d" + zlib.crc32(key + value[:-5]).to_bytes(4, "little")
    info = caffe_pb2.SegDatabaseInfo.FromString(entries[b"info"])
    assert (info.format_version, info.count, info.void_label) == (2, 2, 255)
    assert (list(info.class_pixels), info.void_pixels) == ([36, 8, 0], 4)
    assert info.palette == bytes([0, 0, 200, 200, 0, 0, 1, 2, 3])
    assert [(s.height, s.width, s.count) for s in info.size] == [(4, 6, 1), (8, 3, 1)]
    record = caffe_pb2.SegRecord.FromString(entries[b"0000000000"])
    assert zlib.decompress(record.labels) == b"\0\0\0\0\0\0\1\0\1\0\xff\0" * 4


def test_compute_voc_color_matches_voc_palette():
    expected = {0: (0, 0, 0), 1: (128, 0, 0), 15: (192, 128, 128), 255: (224, 224, 192)}
    assert {label: compute_voc_color(label) for label in expected} == expected


def test_database_rejects_newer_format_version(path):
    with lmdb.open(str(path), lock=False) as environment, environment.begin(write=True) as txn:
        txn.put(b"info", caffe_pb2.SegDatabaseInfo(format_version=3).SerializeToString())
    with pytest.raises(UserError, match=r"format version 3.*Upgrade"):
        Database(path)


@pytest.mark.parametrize(
    ("field", "value"),
    [("count", 3), ("palette", b"1234"), ("class_pixels", [1]), ("void_label", 1)],
)
def test_inconsistent_metadata_is_reported_with_database_path(path, field, value):
    with lmdb.open(str(path), lock=False) as environment, environment.begin(write=True) as txn:
        info = caffe_pb2.SegDatabaseInfo.FromString(strip_checksum(b"info", txn.get(b"info")))
        info.ClearField(field)
        info.MergeFrom(caffe_pb2.SegDatabaseInfo(**{field: value}))
        txn.put(b"info", append_checksum(b"info", info.SerializeToString()))
    with pytest.raises(UserError, match=r"my données: the database is .*entry info"):
        Database(path)


def test_database_rejects_missing_path_and_foreign_lmdb(tmp_path):
    lmdb.open(str(tmp_path / "other")).close()
    for name, cause in [
        ("none", "does not exist"),
        (".", "not a database"),
        ("other", "not a segaware database"),
    ]:
        with pytest.raises(UserError, match=cause):
            Database(tmp_path / name)
    assert not (tmp_path / "none").exists()


@pytest.mark.parametrize("size", [0, 100, 8192])
def test_database_rejects_truncated_file(path, size):
    os.truncate(path / "data.mdb", size)
    with pytest.raises(UserError, match="corrupt"):
        list(Database(path))


def test_database_opens_twice_in_one_process(path):
    (path.parent / "link").symlink_to(path)
    first, second, third = Database(path), Database(path), Database(path.parent / "link")
    first.close()
    assert second[0].id == third[0].id == "one"


def test_database_supports_concurrent_readers_in_read_only_directory(path):
    before = (path / "data.mdb").read_bytes()
    (path / "data.mdb").chmod(0o444)
    path.chmod(0o555)
    # Permissions apply to root only after it drops its capabilities.
    unprivileged = (
        ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
    )
    try:
        assert subprocess.run([*unprivileged, "touch", path / "x"], capture_output=True).returncode
        with Database(path):
            command = [*unprivileged, sys.executable, "-c", READER_SCRIPT, path]
            readers = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
            assert [reader.communicate()[0] for reader in readers] == [b"one sub/two\n"] * 2
    finally:
        path.chmod(0o755)
    assert [file.name for file in path.iterdir()] == ["data.mdb"]
    assert (path / "data.mdb").read_bytes() == before


def test_write_database_grows_map_size(tmp_path):
    samples = [
        Sample(str(i), make_image(500, 500, i), make_labels([0, 1], 500, 500)) for i in range(26)
    ]
    write_database(tmp_path / "db", LABEL_SET, samples)
    assert (tmp_path / "db/data.mdb").stat().st_size > 18 << 20  # From 1 MB, in two transactions.
    np.testing.assert_array_equal(Database(tmp_path / "db")[25].image, samples[25].image)


@pytest.mark.parametrize(
    ("samples", "cause"),
    [
        ([], "no images"),
        ([SAMPLES[0], SAMPLES[0]], "two images have the id 'one'"),
        ([SAMPLES[0], Sample("b", make_image(), None)], "every sample or no sample"),
        ([Sample("a", make_image(1, 2), np.array([[3, -1]]))], "has the labels -1, 3"),
        ([Sample("a", make_image(1, 2), np.zeros((2, 1), np.uint16))], "its labels"),
        ([Sample("a", make_image() / 255, None)], "uint8"),
        ([Sample("../a", make_image(), None)], "cannot be an id"),
    ],
)
def test_write_database_leaves_no_files_for_invalid_samples(tmp_path, samples, cause):
    with pytest.raises(UserError, match=cause):
        write_database(tmp_path / "db", LABEL_SET, samples)
    assert not list(tmp_path.iterdir())


def test_data_info_prints_sizes_and_class_shares(path):
    text = " ".join(run_cli("data", "info", path).split())
    for part in ["2 images: test set", "6x4 (1), 3x8 (1)", "0 sea 75.00% 36", "1 café 16.67% 8"]:
        assert part in text
    assert text.endswith("255 void 8.33% 4 No pixel has these classes: unused")


def test_contact_sheet_shows_each_image_beside_its_labels(tmp_path):
    sample = Sample("a", np.full((10, 10, 3), 40, np.uint8), np.ones((10, 10), np.uint16))
    write_database(tmp_path / "db", LABEL_SET, [sample])
    run_cli("data", "info", tmp_path / "db", "--sheet", tmp_path / "sheet.png")
    sheet = Image.open(tmp_path / "sheet.png")
    assert sheet.getpixel((100, 100)) == (40, 40, 40)
    assert sheet.getpixel((300, 100)) == (160, 10, 10)
    Image.new("L", (1, 1)).save(tmp_path / "user.png")
    message = run_cli_expecting_error(
        "data", "info", tmp_path / "db", "--sheet", tmp_path / "user.png"
    )
    assert "segaware did not write it" in message
