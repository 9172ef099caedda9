"""Output files are written atomically."""

import errno
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from segaware import UserError
from segaware.utils.atomic_write import RESERVED_NAME, define_json_type, open_atomic, write_file
from segaware.utils.png_output import save_png


def test_write_file_syncs_content_before_replacing(tmp_path, monkeypatch):
    path, observed = tmp_path / "file", []
    path.write_text("old")
    monkeypatch.setattr(
        os, "fsync", lambda file: observed.append((os.fstat(file).st_size, path.read_text()))
    )
    write_file(path, "newer", RESERVED_NAME)
    assert observed == [(5, "old")] and path.read_text() == "newer"


def test_write_file_keeps_old_file_on_failure(tmp_path, monkeypatch):
    def raise_disk_full(file):
        raise OSError(errno.ENOSPC, "No space left")

    (tmp_path / "file").write_text("old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(UserError, match="file: cannot write it: No space left"):
        write_file(tmp_path / "file", "new", RESERVED_NAME)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("mode", ["P", "I;16", "RGB"])
def test_save_png_replaces_only_unedited_output(tmp_path, mode):
    path, image = tmp_path / "a.png", Image.fromarray(np.eye(4, dtype=np.uint8)).convert(mode)
    for _ in range(2):
        save_png(image, path)
    with Image.open(path) as edited:
        chunks = PngImagePlugin.PngInfo()
        for key, value in edited.text.items():
            chunks.add_text(key, value)
        edited.putpixel((1, 0), 1)
        edited.save(path, pnginfo=chunks)
    before = path.read_bytes()
    with pytest.raises(UserError, match="did not write it"):
        save_png(image, path)
    assert path.read_bytes() == before


def test_write_file_preserves_symlink(tmp_path):
    link, target = tmp_path / "link", tmp_path / ("long" * 63)
    link.symlink_to(target)
    write_file(link, b"new", RESERVED_NAME)
    assert link.is_symlink() and target.read_bytes() == b"new"


def test_write_file_preserves_fifo(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_file(pipe, "new", RESERVED_NAME)
        assert reader.read() == b"new" and pipe.is_fifo()


@pytest.mark.parametrize("content", ["[1]", '{"b": {"a": 1}}', '{"a": ', "\0\0", "text"])
def test_write_file_replaces_only_empty_file_or_same_type(tmp_path, content):
    path, file_type = tmp_path / "file", define_json_type("a table", "a")
    path.touch()
    for value in "12":
        write_file(path, f'{{"a": {value}}}', file_type)
    assert path.read_text() == '{"a": 2}'
    with (
        pytest.raises(UserError, match="did not write it as a table"),
        open_atomic(path, file_type),
    ):
        path.write_text(content)  # Another program writes it after the first check.
    assert [entry.read_text() for entry in tmp_path.iterdir()] == [content]


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize(
    "block", ["open_atomic(path, RESERVED_NAME)", "stage_database(path, False)"]
)
def test_termination_leaves_no_partial_output(tmp_path, block, signal_number):
    program = f"""
import pathlib, signal
from segaware.data.staging import stage_database
from segaware.utils.atomic_write import RESERVED_NAME, open_atomic
signal.signal({signal_number}, signal.SIG_DFL)
path = pathlib.Path("output")
with {block}:
    assert any(path.parent.iterdir())
    signal.raise_signal({signal_number})
"""
    assert (
        subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode == -signal_number
    )
    assert not any(tmp_path.iterdir())
