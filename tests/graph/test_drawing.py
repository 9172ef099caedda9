"""`segaware net --draw`, `caffe.draw` and draw_net.py."""

import subprocess
import sys
from xml.etree import ElementTree

import pytest
from graph.helpers import parse_net
from PIL import Image
from support.build_paths import PROGRAMS
from support.cli import run_cli, run_cli_expecting_error

from caffe import draw
from caffe.draw_support import DrawError, describe_window

NET = """
layer { name: "masked" type: "SegAwareConv" bottom: "data" bottom: "embedding" top: "masked"
        convolution_param { num_output: 2 kernel_size: 3 stride: 2 pad: 4 dilation: 4 } }
"""


@pytest.fixture(name="draw_command")
def create_draw_command(shapes_database, tmp_path):
    return "net", "small-segaware", "--data", shapes_database, "--out", tmp_path / "net", "--draw"


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ('type: "ReLU"', ""),
        ('type: "Pooling" pooling_param { global_pooling: true }', "global"),
        ('type: "Pooling" pooling_param { kernel_size: 3 }', "kernel size: 3, stride: 1, pad: 0"),
        (
            'type: "Unpool" pooling_param { kernel_h: 2 kernel_w: 3 stride: 2 }',
            "kernel size: 2x3, stride: 2, pad: 0",
        ),
        (
            'type: "SegAwareCRF" convolution_param { kernel_size: 13 dilation: [9, 3] }',
            "kernel size: 13, stride: 1, pad: 0, dilation: 9x3",
        ),
    ],
)
def test_describe_window_lists_both_axes(settings, expected):
    assert ", ".join(describe_window(parse_net(f"layer {{ {settings} }}").layer[0])) == expected


def test_net_command_draws_each_format(draw_command, tmp_path):
    for suffix in ("svg", "svg", "png", "pdf", "dot"):  # A drawing may replace a drawing.
        run_cli(*draw_command, tmp_path / f"net.{suffix}")
    text = " ".join(ElementTree.parse(tmp_path / "net.svg").getroot().itertext())
    assert "(SegAwareConv) kernel size: 3 stride: 1" in text
    assert "(SegAwareBilateral) kernel size: 5 stride: 1 pad: 6 dilation: 3" in text
    with Image.open(tmp_path / "net.png") as image:
        image.verify()
    assert (tmp_path / "net.pdf").read_bytes().startswith(b"%PDF")
    assert (tmp_path / "net.dot").read_text().startswith("digraph")


def test_net_command_keeps_other_files(draw_command, tmp_path):
    Image.new("RGB", (2, 2)).save(path := tmp_path / "photo.png")
    expected = path.read_bytes()
    assert "did not write it as a drawing" in run_cli_expecting_error(*draw_command, path)
    assert path.read_bytes() == expected
    assert "must be one of .svg" in run_cli_expecting_error(*draw_command, tmp_path / "net.txt")


def test_missing_graphviz_is_named(draw_command, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    path = tmp_path / "net.svg"
    assert "apt-get install graphviz" in run_cli_expecting_error(*draw_command, path)
    with pytest.raises(DrawError, match="apt-get install graphviz"):
        draw.draw_net_to_file(parse_net(NET), path)
    assert not path.exists()


def test_missing_pydot_is_named(draw_command, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pydot", None)
    monkeypatch.delitem(sys.modules, "caffe.draw")
    assert "pip install pydot" in run_cli_expecting_error(*draw_command, tmp_path / "net.svg")


def test_draw_net_program_draws_or_reports_the_cause(tmp_path):
    def run_program(name):
        command = [PROGRAMS / "draw_net.py", "net.prototxt", name, "--rankdir", "TB"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    (tmp_path / "net.prototxt").write_text(NET)
    assert run_program("net.svg").returncode == 0
    assert "kernel size: 3 stride: 2 pad: 4 dilation: 4" in (tmp_path / "net.svg").read_text()
    result = run_program("net.unknown")
    assert result.returncode == 1 and result.stderr.startswith("draw_net.py: error: Graphviz")
    assert not (tmp_path / "net.unknown").exists()
