"""Write an archive of the files that one git revision of segaware produces.

Usage: .venv/bin/python tests/compatibility/generate_archive.py NAME REVISION [--tuning-only]

| NAME           | REVISION              | Format versions                               |
|----------------|-----------------------|-----------------------------------------------|
| tuning-v1      | e59afb3 --tuning-only | database 1, run 1, tuning 1                   |
| release-0.2.0  | 5a30a17               | database 1, run 1, tuning 2, recipe 1         |
| database-v2    | 8269946               | database 2, run 2, tuning 3, recipe 2         |

The revision's Python package runs on the Caffe that is built now. Never regenerate an archive to
make a test pass: it stands for files that users have. Add an archive for each new format.
"""

import argparse
import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

# Stored files contain this path. It is removed afterwards, so the tests open moved directories.
WORKING_DIRECTORY = Path("/tmp/segaware-compatibility")
TEST_DIRECTORY = Path(__file__).resolve().parent


def extract_package(revision, directory):
    command = ["git", "archive", revision, "python/segaware"]
    content = subprocess.check_output(command, cwd=TEST_DIRECTORY.parents[1])
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        archive.extractall(directory, filter="data")


def write_archive(directory, path):
    """Plots and report pages are omitted: they are large, and nothing reads them."""
    paths = [p for p in directory.rglob("*") if p.is_file() and p.suffix not in (".png", ".html")]
    with tarfile.open(path, "w:xz", preset=9) as archive:
        # Similar files are adjacent, so that they fall within xz's dictionary.
        for member in sorted(paths, key=lambda path: (path.suffix, path.name, path)):
            content = member.read_bytes()
            header = tarfile.TarInfo(str(member.relative_to(directory)))
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("name")
    parser.add_argument("revision")
    parser.add_argument("--tuning-only", action="store_true", help="one run and one tuning")
    args = parser.parse_args()
    WORKING_DIRECTORY.mkdir()
    try:
        with tempfile.TemporaryDirectory() as source_directory:
            extract_package(args.revision, source_directory)
            subprocess.run(
                [sys.executable, TEST_DIRECTORY / "write_files.py"]
                + ["--tuning-only"] * args.tuning_only,
                cwd=WORKING_DIRECTORY,
                env=os.environ | {"PYTHONPATH": f"{source_directory}/python"},
                check=True,
            )
        write_archive(WORKING_DIRECTORY, TEST_DIRECTORY / "archives" / f"{args.name}.tar.xz")
    finally:
        shutil.rmtree(WORKING_DIRECTORY)


if __name__ == "__main__":
    main()
