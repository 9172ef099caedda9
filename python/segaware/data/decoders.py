"""Decoding an image file with a library that returns its stored sample values.

Pillow inverts, rescales or truncates the samples of TIFF, Netpbm and some PNG and BMP files, so
other libraries read those. Each is imported only when a file needs it.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from io import BufferedReader
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from segaware.data.label_set import Color
from segaware.data.raster import (
    MAX_PIXELS,
    Raster,
    split_alpha,
    validate_image_size,
    validate_single_frame,
)
from segaware.utils.error_reporting import report_file_errors
from segaware.utils.errors import FileError, UserError

JPEG_SIGNATURE = b"\xff\xd8\xff"
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_NETPBM_SIGNATURES = (b"P1", b"P2", b"P3", b"P4", b"P5", b"P6")
_PILLOW_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "GIF", "WEBP", "AVIF")
_JPEG_FORMATS = ("JPEG", "MPO")  # MPO is a camera's JPEG with a preview appended.
_PNG_BIT_DEPTH_OFFSET = 24

# Pillow's own limit is a global, and its default rejects 200-megapixel phone images.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS


@contextmanager
def open_image_file(path: Path) -> Iterator[BufferedReader]:
    """Open `path`, and convert any decoding failure inside the block to a `UserError`."""
    with report_file_errors(path, "read it"):
        file = path.open("rb")
    with file, report_decoding_errors(path):
        yield file


@contextmanager
def report_decoding_errors(path: Path | str) -> Iterator[None]:
    """Convert any decoding failure inside the block to a `UserError` that names `path`."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")  # They concern size and unused metadata.
        try:
            yield
        except UserError, MemoryError, ImportError:
            raise
        except Image.DecompressionBombError as error:
            raise FileError(
                path,
                f"is over the limit of {MAX_PIXELS // 10**6} megapixels. "
                "Downscale it or split it into tiles.",
            ) from error
        except Exception as error:  # The decoders' errors have no common base class.
            raise FileError(path, f"is corrupt ({error}). Copy or save it again.") from error


def decode_raster(file: BufferedReader, path: Path) -> Raster:
    """Return the upright samples of `file`, which `open_image_file(path)` opened."""
    signature = file.peek(4)
    if signature.startswith(_NETPBM_SIGNATURES):
        return _decode_netpbm(file, path)
    if signature.startswith(_TIFF_SIGNATURES):
        return _decode_tiff(file, path)
    image = read_header(file, path)
    is_png = image.format == "PNG"
    bit_depth = signature[_PNG_BIT_DEPTH_OFFSET] if is_png else 8
    if (image.mode == "L" and bit_depth < 8) or (image.mode[:3] == "RGB" and bit_depth == 16):
        raster = _decode_png(file, bit_depth)
    elif image.format == "BMP" and image.mode == "L":  # Pillow rescales 4-bit values.
        raster = _decode_gray_bmp(file)
    else:
        raster = _decode_with_pillow(image)
    return _apply_metadata(raster, image)


def convert_pillow_image(image: Image.Image) -> Raster:
    """Return the upright samples of an image that the caller opened or created with Pillow."""
    if image.mode in ("I", "F", "I;16B", "I;16L", "I;16N"):  # `convert` would clip these at 255.
        raster = Raster(str(image.format), np.array(image), max_value=65535)
    elif image.mode == "PA" or image.mode.endswith("a"):
        raster = _decode_with_pillow(image.convert("LA" if image.mode == "La" else "RGBA"))
    else:
        raster = _decode_with_pillow(image)
    return _apply_metadata(raster, image)


def read_palette(path: Path) -> list[Color]:
    """Return the palette, or an empty list, without decoding the pixels."""
    with open_image_file(path) as file:
        if file.peek(4).startswith(_NETPBM_SIGNATURES):
            return []
        if file.peek(4).startswith(_TIFF_SIGNATURES):
            from segaware.data.tiff import read_tiff_palette

            return read_tiff_palette(file, path)
        return _get_palette(read_header(file, path))


def read_header(file: BufferedReader, path: Path) -> ImageFile.ImageFile:
    """Open `file` with Pillow, without decoding it."""
    is_jpeg = file.peek(4).startswith(JPEG_SIGNATURE)
    available_formats = Image.registered_extensions().values()
    try:
        image = Image.open(
            file, formats=[name for name in _PILLOW_FORMATS if name in available_formats]
        )
    except UnidentifiedImageError as error:
        if is_jpeg:
            cause = "is a JPEG whose header is corrupt, or whose samples do not have 8 bits"
        else:
            cause = "is not an image in a known format"
        raise FileError(path, f"{cause}. Save it as PNG, TIFF or BMP.") from error
    validate_image_size(path, image.height, image.width)
    if image.format not in (*_JPEG_FORMATS, "TIFF") and getattr(image, "is_animated", False):
        validate_single_frame(path, getattr(image, "n_frames", 1))
    return image


def get_orientation(image: Image.Image) -> object:
    return image.getexif().get(ExifTags.Base.Orientation)


def _apply_metadata(raster: Raster, image: Image.Image) -> Raster:
    """Apply the transparency key and the orientation tag of `image`."""
    key = image.info.get("transparency")
    if key is None and image.palette and image.palette.mode == "RGBA" and raster.palette:
        key = bytes((image.getpalette("RGBA") or [])[3::4])
    if key is not None and raster.alpha is None:
        raster = _apply_transparency_key(raster, key)
    return raster.apply_orientation(get_orientation(image))


def _decode_with_pillow(image: Image.Image) -> Raster:
    file_format = "JPEG" if image.format in _JPEG_FORMATS else str(image.format)
    is_lossy = file_format in ("JPEG", "WEBP", "AVIF")
    if image.mode not in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16"):
        samples = np.array(image.convert("RGB"))
        return Raster(file_format, samples, is_lossy=is_lossy, converted_from=image.mode)
    palette = _get_palette(image)
    if image.mode == "1":  # Pillow's bool array for this mode stores True as 255.
        return Raster(file_format, np.asarray(image.convert("L")) > 0, max_value=1)
    samples, alpha = split_alpha(np.array(image))
    max_value = 65535 if image.mode == "I;16" else 255
    return Raster(file_format, samples, max_value, palette, alpha, is_lossy=is_lossy)


def _decode_png(file: BufferedReader, bit_depth: int) -> Raster:
    file.seek(0)
    if bit_depth == 16:
        import imagecodecs

        channels = imagecodecs.png_decode(file.read())
    else:
        import png

        _, _, rows, _ = png.Reader(bytes=file.read()).read()
        channels = np.array(list(rows), np.uint8)
    samples, alpha = split_alpha(channels)
    max_value = 2**bit_depth - 1
    return Raster("PNG", samples, max_value, alpha=alpha, alpha_max_value=max_value)


def _decode_gray_bmp(file: BufferedReader) -> Raster:
    import imagecodecs

    file.seek(0)
    return Raster("BMP", imagecodecs.bmp_decode(file.read(), asrgb=False))


def _decode_netpbm(file: BufferedReader, path: Path) -> Raster:
    import netpbmfile

    with netpbmfile.NetpbmFile(file) as netpbm:
        validate_image_size(path, netpbm.height, netpbm.width)
        validate_single_frame(path, netpbm.frames)
        samples = netpbm.asarray()
        if samples.dtype == bool:
            return Raster("PBM", samples, max_value=1, is_zero_white=True)
        return Raster("Netpbm", samples, netpbm.maxval)


def _decode_tiff(file: BufferedReader, path: Path) -> Raster:
    from segaware.data.tiff import decode_tiff

    result = decode_tiff(file, path)
    if isinstance(result, Raster):
        return result
    try:  # Pillow converts CMYK, YCbCr and CIELAB, and applies a TIFF's orientation itself.
        image = Image.open(file, formats=["TIFF"])
    except UnidentifiedImageError as error:
        raise FileError(
            path,
            f"is a TIFF in the color space {result}, with unsupported samples. "
            "Save it as gray or RGB.",
        ) from error
    return replace(_decode_with_pillow(image), converted_from=result)


def _get_palette(image: Image.Image) -> list[Color]:
    if image.mode != "P" or image.palette is None:
        return []
    # Image.getpalette would decode the pixels, so copy the palette to a one-pixel image.
    placeholder = Image.new("P", (1, 1))
    raw_mode, data = image.palette.getdata()
    placeholder.putpalette(data, raw_mode)
    rgb = placeholder.getpalette() or []
    return list(zip(rgb[0::3], rgb[1::3], rgb[2::3], strict=True))


def _apply_transparency_key(raster: Raster, key: bytes | int | tuple[int, ...]) -> Raster:
    """`key` is the alpha of each palette entry, or the one transparent index, value or color."""
    if isinstance(key, bytes):
        alpha = np.frombuffer(key.ljust(256, b"\xff"), np.uint8)[raster.samples]
    else:
        is_opaque = raster.samples != (bool(key) if raster.samples.dtype == bool else key)
        alpha = (is_opaque.any(axis=2) if is_opaque.ndim == 3 else is_opaque) * np.uint8(255)
    return replace(raster, alpha=alpha, alpha_max_value=255, is_alpha_keyed=True)
