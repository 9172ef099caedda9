"""Decoding a TIFF's stored samples with tifffile."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from segaware.data.label_set import Color
from segaware.data.raster import Raster, validate_image_size, validate_single_frame
from segaware.utils.errors import FileError

_GRAY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_ALPHA = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_LOSSY_COMPRESSIONS = ("JPEG", "JP2000", "WEBP")
_ORIENTATION_TAG = 274

# tifffile logs each defective tag. A defect that matters is raised as an error here.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def decode_tiff(file: BinaryIO, path: Path) -> Raster | str:
    """Return the raster, or the name of its color space if that is not gray, palette or RGB."""
    with _open_page(file, path) as page:
        # The JPEG decoder converts YCbCr to RGB.
        is_jpeg_ycbcr = (page.photometric, page.compression) == (
            PHOTOMETRIC.YCBCR,
            COMPRESSION.JPEG,
        )
        if page.photometric not in (*_GRAY, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE) and not (
            is_jpeg_ycbcr
        ):
            return str(getattr(page.photometric, "name", page.photometric))
        band_count, alpha_index = _locate_bands(page, path)
        compression = str(getattr(page.compression, "name", page.compression))
        _validate_encoding(page, path, compression)
        # The axes are (separate samples, depth, height, width, interleaved samples).
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        channels = np.moveaxis(planes, 0, 2).reshape(page.imagelength, page.imagewidth, -1)
        # Wider integers are containers, as NumPy's int32 is, so they do not define the white level.
        max_value = 2 ** min(page.bitspersample, 16) - 1
        return Raster(
            f"{compression}-compressed TIFF" if page.compression != COMPRESSION.NONE else "TIFF",
            channels[..., 0] if band_count == 1 else channels[..., :3],
            max_value,
            _get_palette(page),
            alpha=None if alpha_index is None else channels[..., alpha_index],
            alpha_max_value=1 if channels.dtype.kind == "f" else max_value,
            is_premultiplied=EXTRASAMPLE.ASSOCALPHA in page.extrasamples,
            is_zero_white=page.photometric == PHOTOMETRIC.MINISWHITE,
            is_lossy=any(name in compression for name in _LOSSY_COMPRESSIONS),
        ).apply_orientation(page.tags.valueof(_ORIENTATION_TAG))


def read_tiff_palette(file: BinaryIO, path: Path) -> list[Color]:
    with _open_page(file, path) as page:
        return _get_palette(page)


@contextmanager
def _open_page(file: BinaryIO, path: Path) -> Iterator[tifffile.TiffPage]:
    """Yield the only full-resolution page. Thumbnails and pyramid levels are skipped."""
    with tifffile.TiffFile(file) as tiff:
        pages = [page.aspage() for page in tiff.pages]
        if not pages:
            raise ValueError("it has no page")
        pages = [page for page in pages if not (page.is_reduced or page.is_mask)] or pages
        validate_single_frame(path, len(pages) * pages[0].imagedepth)
        validate_image_size(path, pages[0].imagelength, pages[0].imagewidth)
        yield pages[0]


def _locate_bands(page: tifffile.TiffPage, path: Path) -> tuple[int, int | None]:
    """Return the number of bands to display (1 or 3), and the index of the alpha sample."""
    first_extra = page.samplesperpixel - len(page.extrasamples)
    alpha_indices = [
        i for i, sample_type in enumerate(page.extrasamples, first_extra) if sample_type in _ALPHA
    ]
    band_count = page.samplesperpixel - len(alpha_indices)
    if page.photometric == PHOTOMETRIC.RGB:
        band_count = min(band_count, 3)  # Viewers ignore further bands, such as infrared.
    if band_count not in (1, 3):
        raise FileError(
            path,
            f"is a TIFF of {band_count} bands, expected 1 (gray) or 3 (RGB). "
            "Save the bands to use as a gray or RGB file.",
        )
    return band_count, alpha_indices[0] if alpha_indices else None


def _validate_encoding(page: tifffile.TiffPage, path: Path, compression: str) -> None:
    if page.dtype is None or page.dtype.kind == "c" or not isinstance(page.bitspersample, int):
        sample_format = getattr(page.sampleformat, "name", page.sampleformat)
        raise FileError(
            path,
            f"is a TIFF with unsupported samples ({page.bitspersample}-bit, format "
            f"{sample_format}). Save it with 8-bit or 16-bit integers.",
        )
    if page.compression not in tifffile.TIFF.DECOMPRESSORS:
        raise FileError(
            path,
            f"is a TIFF with the unsupported compression {compression}. "
            "Save it uncompressed, or with LZW or Deflate.",
        )
    # tifffile would fill the missing segments with zeros.
    segments = list(zip(page.dataoffsets, page.databytecounts, strict=True))
    if len(segments) < math.prod(page.chunked) or any(
        offset + size > page.parent.filehandle.size for offset, size in segments
    ):
        raise ValueError("some of its strips or tiles are missing")


def _get_palette(page: tifffile.TiffPage) -> list[Color]:
    if page.photometric != PHOTOMETRIC.PALETTE or page.colormap is None:
        return []
    # The entries have 16 bits, but some writers store 8. libtiff applies the same test.
    colormap = page.colormap >> 8 if page.colormap.max() > 255 else page.colormap
    return [(red, green, blue) for red, green, blue in colormap.T.tolist()]
