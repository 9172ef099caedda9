"""Assemble the fork's source: assemble_caffe.py DESTINATION [CAFFE_SOURCE].

Unchanged files keep their modification times, so editing a patch rebuilds only the affected files.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from fetch_caffe import SourceError, find_source

LAYERS = Path(__file__).resolve().parents[1] / "caffe_layers"
LAST_LAYER_FIELD = "  optional WindowDataParameter window_data_param = 129;\n"


def unpack_source(source: Path, tree: Path) -> None:
    if source.is_dir():
        shutil.copytree(source, tree, ignore=shutil.ignore_patterns(".git", "build", ".build*"))
    else:
        tree.mkdir()
        subprocess.run(["tar", "-xf", source, "-C", tree, "--no-same-owner"], check=True)


def apply_patches(source: Path, tree: Path) -> None:
    for patch in sorted((LAYERS / "patches").glob("*.patch")):
        command = ["patch", "-p1", "--batch", "--forward", "--fuzz=0", "-i", str(patch)]
        result = subprocess.run(command, cwd=tree, capture_output=True, text=True)
        if result.returncode:
            raise SourceError(f"{patch.name} does not apply to {source}:\n{result.stdout}")


def extend_proto(proto: Path) -> None:
    before, anchor, after = proto.read_text().partition(LAST_LAYER_FIELD)
    if not anchor:
        raise SourceError("caffe.proto has no LayerParameter.window_data_param to add fields after")
    fields = (LAYERS / "proto/layer_fields.proto.in").read_text()
    messages = (LAYERS / "proto/messages.proto.in").read_text()
    proto.write_text(before + anchor + fields + after + messages)


def sync_directory(destination: Path, tree: Path) -> None:
    for old in list(filter(Path.is_file, destination.rglob("*"))):
        if not (tree / old.relative_to(destination)).exists():
            old.unlink()
    for new in filter(Path.is_file, tree.rglob("*")):
        old = destination / new.relative_to(tree)
        if not old.exists() or old.read_bytes() != new.read_bytes():
            old.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(new, old)


def assemble_caffe(destination: Path, override: str = "") -> None:
    source = find_source(override)
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch) / "caffe"
        unpack_source(source, tree)
        apply_patches(source, tree)
        extend_proto(tree / "src/caffe/proto/caffe.proto")
        sync_directory(destination, tree)


if __name__ == "__main__":
    try:
        assemble_caffe(Path(sys.argv[1]), *sys.argv[2:])
    except SourceError as error:
        sys.exit(str(error))
