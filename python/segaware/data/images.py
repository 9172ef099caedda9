"""Reading image files as they display: upright, opaque, 8-bit RGB."""

import hashlib
import io
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from caffe import CaffeError
from caffe._caffe import decode_jpeg
from segaware.data.decoders import (
    JPEG_SIGNATURE,
    convert_pillow_image,
    decode_raster,
    get_orientation,
    open_image_file,
    read_header,
    report_decoding_errors,
)
from segaware.data.label_set import Pixels
from segaware.data.raster import Raster
from segaware.utils.arguments import convert_to_path
from segaware.utils.errors import FileError, UserError

_JPEG_SUFFIXES = {".jpg", ".jpeg", ".jfif"}
_NETPBM_SUFFIXES = {".pbm", ".pgm", ".ppm"}
IMAGE_SUFFIXES = frozenset(
    {".png", ".tif", ".tiff", ".bmp", ".gif", ".webp", ".avif"} | _JPEG_SUFFIXES | _NETPBM_SUFFIXES
)
_MAX_12_BIT_VALUE = 4095
_MIN_NEAR_WHITE = 240

type ImageInput = str | Path | Image.Image | Pixels


@dataclass(frozen=True)
class EncodedImage:
    """An image as a database stores it: a JPEG or PNG file's bytes."""

    data: bytes
    shape: tuple[int, int]
    pixel_digest: bytes  # `compute_pixel_digest` of the decoded `data`.
    is_transposed: bool = False  # The EXIF orientation swapped the width and the height.


def read_image(path: Path | str) -> Pixels:
    """Return the image as an H x W x 3 RGB array, with its EXIF orientation applied."""
    path = convert_to_path("path", path)
    with open_image_file(path) as file:
        return _render_rgb(decode_raster(file, path), path)


def load_rgb_image(image: ImageInput) -> Pixels:
    """Return `image` as a contiguous H x W x 3 `uint8` RGB array.

    A PIL image gives the same result as its file: it is upright, opaque and scaled to 8 bits.
    """
    if isinstance(image, str | os.PathLike):
        return read_image(image)
    if isinstance(image, Image.Image):
        return _render_pillow_image(image)
    if not isinstance(image, np.ndarray):
        actual = f"a value of type {type(image).__name__}"
    elif is_rgb_array(image):
        return np.ascontiguousarray(image)
    else:
        actual = f"an array of shape {image.shape} and dtype {image.dtype}"
    raise UserError(
        f"`image` must be a path, a PIL image or an H x W x 3 uint8 RGB array, got {actual}"
    )


def is_rgb_array(array: NDArray[Any]) -> bool:
    """Return True if `array` is a non-empty H x W x 3 array of `uint8`."""
    return array.dtype == np.uint8 and array.shape[2:] == (3,) and array.size > 0


def encode_image_file(path: Path) -> EncodedImage:
    """Keep the bytes of a JPEG that SegData decodes as it displays. Encode the rest as PNG."""
    with open_image_file(path) as file:
        if file.peek(4).startswith(JPEG_SIGNATURE):
            if encoded := _copy_jpeg(file, path):
                return encoded
            file.seek(0)
        raster = decode_raster(file, path)
        return encode_pixels(_render_rgb(raster, path), is_transposed=raster.is_transposed)


def encode_pixels(pixels: Pixels, *, is_transposed: bool = False) -> EncodedImage:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=1)
    shape = pixels.shape[0], pixels.shape[1]
    return EncodedImage(buffer.getvalue(), shape, compute_pixel_digest(pixels), is_transposed)


def compute_pixel_digest(pixels: Pixels) -> bytes:
    digest = hashlib.sha256(b"%dx%d\0" % pixels.shape[:2])
    digest.update(np.ascontiguousarray(pixels).data)
    return digest.digest()


def decode_image(data: bytes) -> Pixels:
    return np.array(Image.open(io.BytesIO(data), formats=("JPEG", "PNG")).convert("RGB"))


def _copy_jpeg(file: io.BufferedReader, path: Path) -> EncodedImage | None:
    """Return None if the JPEG must be converted."""
    image = read_header(file, path)
    if image.mode not in ("L", "RGB") or get_orientation(image) in range(2, 9):
        return None
    file.seek(0)
    data = file.read()
    try:
        pixels, warning = decode_jpeg(data, image.height, image.width)
    except CaffeError as error:
        if "Premature end" in str(error):
            raise ValueError("it ends before its end marker") from error
        return None  # Pillow's decoder may support more, such as lossless JPEG.
    if warning:
        # libjpeg reports only its first warning, which can hide a later error.
        pixels = decode_image(data)
    return EncodedImage(data, (image.height, image.width), compute_pixel_digest(pixels))


def _render_pillow_image(image: Image.Image) -> Pixels:
    name = getattr(image, "filename", None) or "`image`"
    if not (image.width and image.height):
        raise FileError(name, "has no pixels")
    with report_decoding_errors(name):  # Pillow decodes a file on first use.
        return _render_rgb(convert_pillow_image(image), name)


def _render_rgb(raster: Raster, path: Path | str) -> Pixels:
    if raster.palette:
        # An index past the end of the palette displays as black.
        colors = np.array([*raster.palette, (0, 0, 0)], np.uint8)
        pixels = colors.take(raster.samples, axis=0, mode="clip")
    else:
        _validate_range(raster, path)
        pixels = _scale_to_bytes(raster.samples, raster.max_value)
        pixels = 255 - pixels if raster.is_zero_white else pixels
        pixels = pixels[..., None].repeat(3, axis=2) if pixels.ndim == 2 else pixels
    if raster.alpha is not None and raster.alpha.min() < raster.alpha_max_value:
        alpha = _scale_to_bytes(raster.alpha, raster.alpha_max_value)
        pixels = _composite_alpha(pixels, alpha, raster.is_premultiplied)
    return np.ascontiguousarray(pixels)


def _validate_range(raster: Raster, path: Path | str) -> None:
    """Reject samples whose white level is unknown, such as 12-bit data in a 16-bit file."""
    samples = raster.samples
    if samples.dtype == np.uint8 and raster.max_value == 255:
        return
    minimum, maximum = samples.min(), samples.max()
    is_nearly_black = raster.max_value == 65535 and 0 < maximum <= _MAX_12_BIT_VALUE
    if samples.dtype.kind == "f" or minimum < 0 or maximum > raster.max_value or is_nearly_black:
        raise FileError(
            path,
            f"its values range from {minimum} to {maximum}, and its white level is unknown. "
            "Save it with 8 bits, or with 16 bits scaled so that white is 65535.",
        )


def _scale_to_bytes(samples: NDArray[Any], max_value: int) -> Pixels:
    """Map 0 to 0 and `max_value` to 255. For more than 8 bits, this keeps the high byte."""
    if max_value == 255:
        return samples.astype(np.uint8, copy=False)
    values = np.arange(max_value + 1)
    table = values * 256 // (max_value + 1) if max_value > 255 else values * 255 // max_value
    return table.astype(np.uint8)[samples.view(np.uint8) if samples.dtype == bool else samples]


def _composite_alpha(pixels: Pixels, alpha: Pixels, is_premultiplied: bool) -> Pixels:
    """Composite over white, or over black if every visible pixel is white."""
    image = Image.fromarray(pixels)
    opacity = Image.fromarray(alpha)
    if is_premultiplied:
        image = Image.merge("RGBa", (*image.split(), opacity)).convert("RGBA").convert("RGB")
    histogram = np.reshape(image.histogram(opacity), (3, 256))  # Of the pixels with alpha > 0.
    is_white = histogram.any() and not histogram[:, :_MIN_NEAR_WHITE].any()
    background = Image.new("RGB", image.size, "black" if is_white else "white")
    background.paste(image, mask=opacity)
    return np.array(background)
