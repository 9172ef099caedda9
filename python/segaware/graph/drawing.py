"""Drawing a net with `caffe.draw` and Graphviz."""

import os
import zlib
from pathlib import Path
from typing import BinaryIO

from caffe.proto import caffe_pb2
from segaware.utils.atomic_write import FileType
from segaware.utils.errors import UserError

# A comment with this text ends each drawing, so that no other image is ever replaced.
_MARKER = b"net drawing by segaware"
_COMMENT_TEMPLATES = {"svg": b"<!-- %b -->\n", "pdf": b"%% %b\n", "dot": b"// %b\n"}
_FORMATS = (*_COMMENT_TEMPLATES, "png")
_PNG_END_CHUNK_BYTES = 12


def _has_marker(file: BinaryIO) -> bool:
    file.seek(max(0, file.seek(0, os.SEEK_END) - 128))
    return _MARKER in file.read()


NET_DRAWING = FileType("a drawing of a net", _has_marker)


def render_net(net: caffe_pb2.NetParameter, path: Path) -> bytes:
    """Return a drawing of the layers of all phases, in the format that `path`'s suffix names."""
    image_format = path.suffix.lower().removeprefix(".")
    if image_format not in _FORMATS:
        suffixes = ", ".join(f".{name}" for name in _FORMATS)
        raise UserError(f"{path}: the suffix of a drawing must be one of {suffixes}")
    from caffe.draw_support import DrawError

    try:
        from caffe.draw import draw_net

        # A .dot file is Graphviz's input, so it needs no Graphviz.
        image: bytes = draw_net(net, "TB", "raw" if image_format == "dot" else image_format)
    except (DrawError, ModuleNotFoundError) as error:
        raise UserError(f"{path}: {error}") from None
    if image_format != "png":
        return image + _COMMENT_TEMPLATES[image_format] % _MARKER
    data = b"Comment\0" + _MARKER
    chunk = len(data).to_bytes(4) + b"tEXt" + data + zlib.crc32(b"tEXt" + data).to_bytes(4)
    return image[:-_PNG_END_CHUNK_BYTES] + chunk + image[-_PNG_END_CHUNK_BYTES:]
