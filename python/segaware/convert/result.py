"""The result of `convert` or `upgrade`, and its serialization."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from google.protobuf.wrappers_pb2 import BytesValue
from numpy.typing import NDArray

from caffe.proto import caffe_pb2
from segaware.convert.layers import Net
from segaware.graph.prototxt import serialize_prototxt
from segaware.nets.weights import Blobs
from segaware.utils.arguments import convert_to_path
from segaware.utils.atomic_write import RESERVED_NAME, write_file
from segaware.utils.errors import UserError
from segaware.utils.paths import create_directory, path_exists

# The tag of BlobProto's packed floats: the field number and the length-delimited wire type.
_DATA_KEY = bytes([caffe_pb2.BlobProto.DATA_FIELD_NUMBER << 3 | 2])


@dataclass(frozen=True)
class ConversionResult:
    net: Net
    weights: dict[str, Blobs] | None
    # Messages for the user about the changes.
    notes: list[str]
    # The files that were read, the prototxt first.
    source_paths: Sequence[Path]

    def write(self, output_directory: Path | str, overwrite: bool = False) -> list[Path]:
        """Write the prototxt and any weights under the source's name, and return the paths."""
        directory = convert_to_path("output_directory", output_directory)
        stem = self.source_paths[0].stem
        contents = {directory / f"{stem}.prototxt": serialize_prototxt(self.net).encode()}
        if self.weights is not None:
            contents[directory / f"{stem}.caffemodel"] = _serialize_caffemodel(
                self.net, self.weights
            )
        for path, content in contents.items():
            self._check_replaceable(path, content, overwrite)
        create_directory(directory)
        for path in reversed(contents):  # The weights first, as their write is likelier to fail.
            write_file(path, contents[path], RESERVED_NAME)
        return list(contents)

    def _check_replaceable(self, path: Path, content: bytes, overwrite: bool) -> None:
        if not path_exists(path):
            return
        if any(path_exists(source) and path.samefile(source) for source in self.source_paths):
            raise UserError(
                f"{path}: is the original and would be overwritten; use another `output_directory`"
            )
        if not overwrite and (path.stat().st_size != len(content) or path.read_bytes() != content):
            raise UserError(f"{path}: exists; use another `output_directory`, or set `overwrite`")


@contextmanager
def prefix_errors_with_path(prototxt: Path, *other_paths: Path) -> Iterator[None]:
    """Prefix a UserError with `prototxt`, unless it already starts with one of the paths."""
    try:
        yield
    except UserError as error:
        if str(error).startswith(tuple(f"{path}: " for path in (prototxt, *other_paths))):
            raise
        raise UserError(f"{prototxt}: {error}") from None


def join_unique_names(names: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(names))


def _serialize_caffemodel(net: Net, weights: dict[str, Blobs]) -> bytes:
    types = {layer.name: layer.type for layer in net.layer}
    # Concatenated messages merge when parsed, so only one layer at a time is held twice in memory.
    parts = [Net(name=net.name).SerializeToString()]
    for name, arrays in weights.items():
        part = Net()
        layer = part.layer.add(name=name, type=types[name])
        for array in arrays:
            _fill_blob(layer.blobs.add(), array)
        parts.append(part.SerializeToString())
    return b"".join(parts)


def _fill_blob(blob: caffe_pb2.BlobProto, array: NDArray[np.float32]) -> None:
    if array.ndim == 4 and array.shape[:2] == (1, 1):
        # It may be a legacy file's vector or matrix, which Caffe accepts only in this form.
        blob.num, blob.channels, blob.height, blob.width = array.shape
    else:
        blob.shape.SetInParent()
        blob.shape.dim.extend(array.shape)
    # blob.data.extend would make a Python object of each value.
    packed = BytesValue(value=array.astype("<f4", copy=False).tobytes()).SerializeToString()
    if packed:
        blob.MergeFromString(_DATA_KEY + packed[1:])
