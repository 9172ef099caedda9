"""A path under an unreadable directory is reported as such, and never as missing."""

import os
import shutil

import pytest
from support.cli import extract_error_message, start_cli_process, wait_for_process

from segaware.utils.paths import glob_directory, is_directory, is_regular_file, path_exists

# Permissions apply to root only after it drops its capabilities.
UNPRIVILEGED = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []


@pytest.mark.parametrize(
    "command",
    [
        "data info locked/db",
        "data build folder locked/images new",
        "data build voc locked new",
        "data build coco locked/instances.json new",
        "data build stanford images locked/db",
        "eval locked/run --data db",
        "eval locked --data db",
        "score locked/images --data db",
        "compare locked/run locked/run --data db",
        "predict run locked/images --out new",
        "train --resume locked/run",
        "train locked/solver.prototxt --data db --out new",
        "train small --data locked/db --out new",
        "train small --data db --out locked/run",
        "train small --data db --weights locked/run --out new",
    ],
)
def test_command_reports_permission_error(tmp_path, shapes_database, command):
    shutil.copytree(shapes_database, tmp_path / "db")
    shutil.copytree(shapes_database, tmp_path / "locked/db")
    (tmp_path / "locked").chmod(0)
    try:
        result = wait_for_process(
            start_cli_process(*command.split(), launcher=UNPRIVILEGED, cwd=tmp_path)
        )
    finally:
        (tmp_path / "locked").chmod(0o700)
    message = extract_error_message(result.stderr)
    assert result.returncode == 1
    assert "locked" in message and "Permission denied" in message


@pytest.mark.parametrize("name", ["absent", "file/child", "loop", "null\0byte"])
def test_missing_path_is_not_an_error(tmp_path, name):
    (tmp_path / "file").touch()
    (tmp_path / "loop").symlink_to("loop")
    path = tmp_path / name
    assert not (path_exists(path) or is_directory(path) or is_regular_file(path))
    assert glob_directory(path, "*") == []
