"""Makes pip drive CMake. The metadata is in pyproject.toml."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.sdist import sdist

ROOT = Path(__file__).resolve().parent
sys.path.insert(0, str(ROOT / "cmake"))

import fetch_caffe  # noqa: E402


def run_command(*command: str | Path) -> None:
    if not shutil.which(command[0]) or subprocess.run(command).returncode:
        packages = " ".join((ROOT / "tools/debian-packages.txt").read_text().split())
        sys.exit(f"{command[0]} failed. The build needs: apt-get install {packages}")


def compile_pycaffe(build_directory: Path) -> None:
    import pybind11

    options = [
        "-DSEGAWARE_PYTHON=ON",
        f"-DPython_EXECUTABLE={sys.executable}",
        f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
        *shlex.split(os.environ.get("CMAKE_ARGS", "")),
    ]
    run_command("cmake", "-S", ROOT, "-B", build_directory, "-G", "Ninja", *options)
    jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(os.process_cpu_count())
    run_command("cmake", "--build", build_directory, "--target", "pycaffe", "--parallel", jobs)


class BuildCaffe(build_ext):
    def run(self) -> None:
        if self.editable_mode:
            # `cmake --build build/dev` then updates the installed package.
            compile_pycaffe(ROOT / "build/dev")
            link = ROOT / "python/caffe"
            link.unlink(missing_ok=True)
            link.symlink_to("../build/dev/python/caffe")
        else:
            build_directory = Path(self.build_temp).resolve()
            compile_pycaffe(build_directory)
            target = Path(self.build_lib).resolve()
            run_command(
                "cmake",
                "--install",
                build_directory,
                "--component",
                "python",
                "--prefix",
                target,
                "--strip",
            )

    def get_outputs(self) -> list[str]:
        return []

    def get_output_mapping(self) -> dict[str, str]:
        return {}


class BundleCaffe(sdist):
    """Puts upstream's tarball into the sdist, which then builds without apt or a network."""

    def make_release_tree(self, base_dir: str, files: list[str]) -> None:
        super().make_release_tree(base_dir, files)
        try:
            source = fetch_caffe.find_source()
        except fetch_caffe.SourceError as error:
            sys.exit(str(error))
        if source.is_dir():
            sys.exit(
                f"an sdist holds the pinned tarball, but CAFFE_SOURCE is the directory {source}"
            )
        bundled = Path(base_dir) / fetch_caffe.BUNDLED.relative_to(ROOT)
        bundled.parent.mkdir(exist_ok=True)
        shutil.copy(source, bundled)


setup(
    ext_modules=[Extension("caffe._caffe", sources=[])],
    cmdclass={"build_ext": BuildCaffe, "sdist": BundleCaffe},
)
