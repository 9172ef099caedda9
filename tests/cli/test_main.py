"""Behavior that all commands share: help, errors, output and the device."""

import errno
import subprocess
import sys

import pytest
from support.cli import (
    invoke_cli,
    run_cli_expecting_error,
    start_cli_process,
    wait_for_process,
)

import caffe
from segaware.nets import device


def test_help_imports_no_slow_modules():
    code = (
        "import sys; from segaware.cli import build_parser; build_parser().format_help();"
        "print(sorted({'caffe', 'numpy', 'matplotlib', 'PIL', 'tabulate'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


@pytest.mark.parametrize("command", ["demo", "net", "recipe", "train"])
def test_each_command_has_help(command):
    with pytest.raises(SystemExit) as exit_info:
        invoke_cli(command, "--help")
    assert exit_info.value.code == 0


def test_os_error_is_reported_in_one_message(monkeypatch):
    def raise_os_error(*args, **keywords):
        raise OSError(errno.EIO, "Input/output error", "train.lmdb")

    monkeypatch.setattr("segaware.api.generate_net", raise_os_error)
    message = run_cli_expecting_error("net", "small", "--data", "train.lmdb", "--out", "net")
    assert message == "train.lmdb: Input/output error\n"


def test_invalid_output_directory_is_reported_in_one_message(shapes_database, tmp_path):
    (tmp_path / "file").touch()
    message = run_cli_expecting_error(
        "net", "small", "--data", shapes_database, "--out", tmp_path / "file" / "net"
    )
    assert message == f"{tmp_path}/file/net: cannot create the directory: Not a directory\n"


def test_unencodable_output_is_escaped(shapes_database, tmp_path):
    command = ("net", "small", "--data", shapes_database, "--out", tmp_path / "café")
    result = wait_for_process(start_cli_process(*command, env={"PYTHONIOENCODING": "ascii"}))
    assert (result.returncode, result.stderr) == (0, "")
    assert r"caf\xe9" in result.stdout


def test_broken_pipe_exits_silently(shapes_database):
    with start_cli_process("data", "info", shapes_database) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 141)


def test_missing_gpu_is_rejected(tmp_path):
    assert "--gpu 99" in run_cli_expecting_error("demo", "--out", tmp_path, "--gpu", 99)


def test_default_device_falls_back_to_cpu(monkeypatch):
    def raise_out_of_memory(index):
        raise caffe.CaffeError("out of memory")

    monkeypatch.setattr(caffe._caffe, "has_cuda", lambda: True)
    monkeypatch.setattr(caffe, "set_device", raise_out_of_memory)
    name = device.use_device().name
    assert name.startswith("the CPU")
    assert "out of memory" in name
