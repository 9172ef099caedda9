"""Getting upstream's source, and the packages that it needs."""

import os
import shutil
import subprocess
import sys

import pytest
from support.build_paths import ROOT


def run_assembler(tmp_path, source, **environment):
    return subprocess.run(
        [sys.executable, "-B", ROOT / "cmake/assemble_caffe.py", tmp_path / "fork"],
        env=os.environ | {"CAFFE_SOURCE": str(source)} | environment,
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize("form", ["tarball", "url", "directory"])
def test_every_source_type_assembles(tmp_path, tarball, form):
    if form == "directory":
        (tmp_path / "tree").mkdir()
        subprocess.run(["tar", "-xf", tarball, "-C", tmp_path / "tree"], check=True)
    source = {"tarball": tarball, "url": tarball.as_uri(), "directory": tmp_path / "tree"}[form]
    result = run_assembler(tmp_path, source, XDG_CACHE_HOME=str(tmp_path / "cache"))
    assert result.returncode == 0, result.stderr
    assert "seg_aware_param" in (tmp_path / "fork/src/caffe/proto/caffe.proto").read_text()


def test_another_tarball_is_refused(tmp_path):
    (tmp_path / "caffe.tar.gz").write_bytes(b"something else")
    result = run_assembler(tmp_path, tmp_path / "caffe.tar.gz")
    assert result.returncode == 1 and "caffe.tar.gz is not" in result.stderr
    assert not (tmp_path / "fork").exists()


def test_error_without_apt_names_caffe_source(tmp_path):
    if (ROOT / "third_party").exists():
        pytest.skip("an sdist carries the tarball")
    result = run_assembler(tmp_path, "", PATH="", XDG_CACHE_HOME=str(tmp_path))
    assert result.returncode == 1
    assert "Set CAFFE_SOURCE" in result.stderr and "Traceback" not in result.stderr


@pytest.mark.skipif(not shutil.which("dpkg-query"), reason="not Debian")
def test_without_root_the_missing_packages_are_one_line():
    result = subprocess.run(
        ["bash", "-s", "bash", "an-absent-package"],
        input=(ROOT / "tools/install-packages").read_text(),
        user=65534 if os.geteuid() == 0 else None,
        cwd="/",
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert result.stderr.endswith("apt-get install --no-install-recommends an-absent-package\n")
