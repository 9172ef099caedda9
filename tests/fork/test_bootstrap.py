"""tools/bootstrap's interpreter selection and error messages, with stub interpreters."""

import shutil
import subprocess
import sys
import tomllib

import pytest
from support.build_paths import ROOT

SHELL_TOOLS = "awk bash cat chmod cp dirname mkdir rm sha256sum sort tail xargs nproc"
# Implements the calls that the scripts make, and appends pip's arguments to pip-calls.txt.
STUB_INTERPRETER = """#!/bin/bash
case "$1 ${{2:-}}" in
"-c "*executable*) echo "{version} {path}" ;;
"-c "*) echo {version} ;;
"-m venv") rm -rf .venv; mkdir -p .venv/bin; cp "$0" .venv/bin/python; cp "$0" .venv/bin/pip ;;
"-m pip") echo "${{*:3}}" >>pip-calls.txt; ! cat pip-failure.txt >&2 ;;
*) exec {real_python} "$@" ;;
esac
"""
PIP_FAILURE = """ERROR: Exception:
Traceback (most recent call last):
  File "base_command.py", line 107, in _run_wrapper
    status = _inner_run()

  File "_impl.py", line 402, in _call_hook
BackendUnavailable: Cannot import 'mesonpy'
  error: subprocess-exited-with-error
      Traceback (most recent call last):
        File "setup.py", line 1, in <module>
      ValueError: no compiler
"""


def write_script(path, text):
    path.write_text(text)
    path.chmod(0o755)


@pytest.fixture(name="checkout")
def create_checkout(tmp_path):
    """The scripts and their inputs, and a bin/ that has no Python and a no-op cmake."""
    shutil.copytree(ROOT / "tools", tmp_path / "tools")
    for name in (".python-version", "pyproject.toml", "setup.py"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "python/caffe").mkdir(parents=True)
    (tmp_path / "bin").mkdir()
    for name in SHELL_TOOLS.split():
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    write_script(tmp_path / "bin/cmake", "#!/bin/bash\n")
    return tmp_path


def install_interpreters(checkout, versions):
    for name, version in versions.items():
        path = checkout / "bin" / name
        text = STUB_INTERPRETER.format(version=version, path=path, real_python=sys.executable)
        write_script(path, text)


def run_bootstrap(checkout, **environment):
    return subprocess.run(
        [checkout / "tools/bootstrap"],
        env={"PATH": str(checkout / "bin"), **environment},
        capture_output=True,
        text=True,
    )


def bootstrap_and_get_version(checkout, **environment):
    result = run_bootstrap(checkout, **environment)
    assert result.returncode == 0, result.stderr
    return subprocess.check_output([checkout / ".venv/bin/python", "-c", ""], text=True).strip()


@pytest.mark.parametrize(
    ("versions", "expected"),
    [
        ({"python3": "3.15", "python3.14": "3.14"}, "3.14"),
        ({"python3": "3.9", "python3.14": "3.14"}, "3.14"),
        ({"python3": "3.14", "python3.15": "3.15"}, "3.14"),
        ({"python3": "3.15"}, "3.15"),
        ({"python3": "3.11", "python3.15": "3.15"}, "3.15"),
    ],
)
def test_bootstrap_prefers_pinned_version_to_newer(checkout, versions, expected):
    install_interpreters(checkout, versions)
    assert bootstrap_and_get_version(checkout) == expected


def test_python_variable_overrides_selection(checkout):
    install_interpreters(checkout, {"python3.14": "3.14", "custom": "3.15"})
    assert bootstrap_and_get_version(checkout, PYTHON="custom") == "3.15"


def test_bootstrap_uses_shim_that_rejects_pinned_version(checkout):
    install_interpreters(checkout, {"global": "3.15"})
    shim = '#!/bin/bash\n[ ! -e .python-version ] && exec global "$@"\n'
    write_script(checkout / "bin/python3", shim)
    assert bootstrap_and_get_version(checkout) == "3.15"


@pytest.mark.parametrize(
    ("versions", "environment", "expected"),
    [
        ({}, {}, "found none"),
        ({"python3": "3.9"}, {}, "found 3.9 at"),
        ({"python3": "3.13", "python3.14": "3.14"}, {"PYTHON": "python3"}, "found 3.13 at"),
        ({"python3.14": "3.14"}, {"PYTHON": "absent"}, "PYTHON=absent: "),
    ],
)
def test_unsupported_python_gives_one_message(checkout, versions, environment, expected):
    install_interpreters(checkout, versions)
    result = run_bootstrap(checkout, **environment)
    [message] = result.stderr.splitlines()
    assert result.returncode == 1
    assert expected in message and "pyenv install 3.14" in message
    assert not (checkout / ".venv").exists()


@pytest.mark.parametrize(
    ("version", "is_reused"), [("3.11", False), ("3.14", True), ("3.15", False)]
)
def test_environment_of_another_version_is_recreated(checkout, version, is_reused):
    install_interpreters(checkout, {"previous": version, "python3.14": "3.14"})
    subprocess.run([checkout / "bin/previous", "-m", "venv"], cwd=checkout, check=True)
    (checkout / "build/dev").mkdir(parents=True)
    markers = [checkout / ".venv/marker", checkout / "build/dev/CMakeCache.txt"]
    for marker in markers:
        marker.touch()
    assert bootstrap_and_get_version(checkout) == "3.14"
    assert [marker.exists() for marker in markers] == [is_reused, is_reused]


def test_dependencies_are_installed_once_with_build_isolation(checkout):
    install_interpreters(checkout, {"python3": "3.15"})
    assert "compile scikit-image" in run_bootstrap(checkout).stderr
    assert run_bootstrap(checkout).stderr == ""
    assert (checkout / "pip-calls.txt").read_text().splitlines() == [
        "install --quiet --requirement .venv/requirements.txt",
        "install --quiet --no-build-isolation --no-deps --editable .",
    ]
    requirements = (checkout / ".venv/requirements.txt").read_text()
    metadata = tomllib.loads((ROOT / "pyproject.toml").read_text())
    assert set(metadata["project"]["dependencies"]) < set(requirements.splitlines())
    assert "pybind11" in requirements and "pytest" in requirements


def test_pip_failure_shows_cause_without_traceback(checkout):
    install_interpreters(checkout, {"python3": "3.14"})
    (checkout / "pip-failure.txt").write_text(PIP_FAILURE)
    result = run_bootstrap(checkout)
    assert result.returncode == 1
    assert "Cannot import 'mesonpy'" in result.stderr and "no compiler" in result.stderr
    assert "Traceback" not in result.stderr and 'File "' not in result.stderr
    assert ".venv/pip.log" in result.stderr
    assert (checkout / ".venv/pip.log").read_text() == PIP_FAILURE
    assert not (checkout / ".venv/segaware-installed").exists()
