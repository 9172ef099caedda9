"""Writing PNGs with a signature that distinguishes them from users' own images."""

import zlib
from pathlib import Path
from typing import BinaryIO

from PIL import Image, PngImagePlugin

from segaware.utils.atomic_write import FileType, open_atomic

_SOFTWARE, _CHECKSUM_KEY = "segaware", "Pixel CRC-32"


def _compute_checksum(image: Image.Image) -> str:
    return f"{zlib.crc32(image.tobytes()):08x}"


def _has_signature(file: BinaryIO) -> bool:
    """Check the pixels too, because an editor may keep the text chunks of an edited file."""
    try:
        image = PngImagePlugin.PngImageFile(file)
        if image.info.get("Software") != _SOFTWARE:
            return False
        checksum = image.info.get(_CHECKSUM_KEY)  # Release 0.2.0 wrote none.
        return checksum is None or checksum == _compute_checksum(image)
    except OSError, SyntaxError, ValueError:
        return False


PNG_OUTPUT = FileType("a PNG", _has_signature)


def save_png(image: Image.Image, path: Path) -> None:
    with open_atomic(path, PNG_OUTPUT) as file:
        write_png(image, file)


def write_png(image: Image.Image, file: BinaryIO) -> None:
    signature = PngImagePlugin.PngInfo()
    signature.add_text("Software", _SOFTWARE)
    signature.add_text(_CHECKSUM_KEY, _compute_checksum(image))
    image.save(file, "PNG", pnginfo=signature)
