"""Masks are read as their stored samples, and images as they display."""

import struct

import imagecodecs
import netpbmfile
import numpy as np
import png
import pytest
import tifffile
from PIL import Image
from support.cli import run_cli_expecting_error
from support.data_files import (
    assert_labels,
    build_dataset,
    make_dataset_directory,
    make_image,
    make_labels,
    make_palette_image,
    save_image,
    write_text,
)

from segaware import UserError
from segaware.data import read_image
from segaware.data.class_list import read_class_list
from segaware.data.images import decode_image, encode_image_file
from segaware.data.masks import read_mask

LABELS = make_labels([0, 1, 2, 3]).astype(np.uint8)
BITS = LABELS > 1
RGB = make_image()
GRAY = RGB[..., 0]
FOUR_CLASSES = "a\nb\nc\nd"


def read_labels(path, classes=FOUR_CLASSES):
    return read_mask(path, read_class_list(write_text(path.with_name("classes.txt"), classes)))


def write_tiff(directory, samples, **options):
    tifffile.imwrite(directory / "a.tif", samples, **options)
    return directory / "a.tif"


def write_netpbm(directory, samples, **options):
    netpbmfile.imwrite(directory / "a.pgm", samples, **options)
    return directory / "a.pgm"


def write_png(directory, samples, **options):
    with (directory / "a.png").open("wb") as file:
        writer = png.Writer(samples.shape[1], samples.shape[0], **options)
        writer.write(file, samples.reshape(len(samples), -1).tolist())
    return directory / "a.png"


@pytest.mark.parametrize(
    ("write_file", "options"),
    [
        (write_tiff, {"photometric": "miniswhite"}),
        (write_tiff, {"photometric": "miniswhite", "compression": "lzw", "tile": (16, 16)}),
        (write_tiff, {"bitspersample": 2}),
        (write_tiff, {"bitspersample": 4, "photometric": "miniswhite"}),
        (write_tiff, {"bigtiff": True, "byteorder": ">"}),
        (write_netpbm, {"maxval": 3}),
        (write_netpbm, {"maxval": 149, "magicnumber": "P2"}),
        (write_netpbm, {"maxval": 1000}),
        (write_png, {"greyscale": True, "bitdepth": 2}),
        (write_png, {"greyscale": True, "bitdepth": 4, "interlace": True}),
        (write_png, {"greyscale": True, "bitdepth": 8, "transparent": 0}),
    ],
)
def test_mask_is_neither_inverted_nor_rescaled(tmp_path, write_file, options):
    np.testing.assert_array_equal(read_labels(write_file(tmp_path, LABELS, **options)), LABELS)


@pytest.mark.parametrize("photometric", ["miniswhite", "minisblack"])
@pytest.mark.parametrize("classes", ["a\nb", "0 a\n255 b"])
def test_one_bit_tiff_gives_its_stored_bits(tmp_path, photometric, classes):
    path = write_tiff(tmp_path, BITS, photometric=photometric)
    np.testing.assert_array_equal(read_labels(path, classes), BITS)


def test_one_bit_mask_is_rejected_if_1_and_255_are_both_classes(tmp_path):
    with pytest.raises(UserError, match="white could be any of them"):
        read_labels(save_image(BITS, tmp_path / "a.png"), "0 a\n1 b\n255 c")


def test_pbm_mask_needs_colors(tmp_path):
    path = save_image(BITS, tmp_path / "a.pbm")
    with pytest.raises(UserError, match="stores 1 for black"):
        read_labels(path, "a\nb")
    np.testing.assert_array_equal(read_labels(path, "a #000000\nb #ffffff"), BITS)


@pytest.mark.parametrize("suffix", ["bmp", "gif", "png", "tif"])
def test_black_and_white_palette_gives_two_classes(tmp_path, suffix):
    path = save_image(
        make_palette_image(BITS, [(0, 0, 0), (255, 255, 255)]), tmp_path / f"a.{suffix}"
    )
    np.testing.assert_array_equal(read_labels(path, "0 a\n255 b"), BITS)


@pytest.mark.parametrize(("bit_depth", "color_count"), [(4, 16), (4, 4), (8, 4)])
def test_bmp_with_gray_ramp_gives_its_indices(tmp_path, bit_depth, color_count):
    rows = LABELS[::-1] if bit_depth == 8 else LABELS[::-1, ::2] << 4 | LABELS[::-1, 1::2]
    palette = b"".join(bytes([level] * 3 + [0]) for level in range(color_count))
    offset = 54 + len(palette)
    header = struct.pack("<2sI4xI", b"BM", offset + rows.size, offset)
    info = struct.pack("<IiiHH16xI4x", 40, 16, 12, 1, bit_depth, color_count)
    (tmp_path / "a.bmp").write_bytes(header + info + palette + rows.tobytes())
    np.testing.assert_array_equal(read_labels(tmp_path / "a.bmp"), LABELS)


def test_build_rejects_inconsistent_gray_palettes(tmp_path):
    make_dataset_directory(tmp_path, classes=FOUR_CLASSES)
    palette = [(level,) * 3 for level in (0, 60, 120, 180)]
    save_image(make_palette_image(LABELS, palette), tmp_path / "masks/a.png")
    save_image(make_palette_image(BITS, palette[::3]), tmp_path / "masks/b.png")
    message = run_cli_expecting_error("data", "build", "folder", tmp_path, tmp_path / "db")
    assert "b.png: shows index 1 as #b4b4b4 and other masks show it as #3c3c3c" in message
    save_image(make_palette_image(BITS, palette), tmp_path / "masks/b.png")
    assert_labels(build_dataset("folder", tmp_path, tmp_path / "db"), {"a": LABELS, "b": BITS})


def scale_to_bit_depth(pixels, bit_depth):
    return (pixels.astype(np.uint32) * (2**bit_depth - 1) + 127) // 255


@pytest.mark.parametrize("pixels", [GRAY, RGB], ids=["gray", "rgb"])
@pytest.mark.parametrize("bit_depth", [10, 12, 16])
def test_declared_bit_depth_sets_white_level(tmp_path, pixels, bit_depth):
    samples = scale_to_bit_depth(pixels, bit_depth).astype(np.uint16)
    photometric = "rgb" if pixels.ndim == 3 else "minisblack"
    paths = [
        write_tiff(tmp_path, samples, bitspersample=bit_depth, photometric=photometric),
        write_netpbm(tmp_path, samples, maxval=2**bit_depth - 1),
        write_png(tmp_path, samples, greyscale=pixels.ndim == 2, bitdepth=bit_depth),
    ]
    for path in paths:
        np.testing.assert_array_equal(
            read_image(path), np.broadcast_to(np.atleast_3d(pixels), RGB.shape)
        )


@pytest.mark.parametrize("pixels", [GRAY, RGB], ids=["gray", "rgb"])
@pytest.mark.parametrize("bit_depth", [8, 10, 12])
def test_undeclared_bit_depth_is_rejected(tmp_path, pixels, bit_depth):
    samples = scale_to_bit_depth(pixels, bit_depth).astype(np.uint16)
    paths = [
        write_tiff(tmp_path, samples),
        write_netpbm(tmp_path, samples, maxval=65535),
        write_png(tmp_path, samples, greyscale=pixels.ndim == 2, bitdepth=16),
    ]
    for path in paths:
        with pytest.raises(UserError, match="white level is unknown"):
            read_image(path)


@pytest.mark.parametrize(("bit_depth", "dtype"), [(8, np.uint8), (12, np.uint16), (16, np.uint16)])
def test_white_is_zero_image_displays_inverted(tmp_path, bit_depth, dtype):
    samples = scale_to_bit_depth(255 - GRAY, bit_depth).astype(dtype)
    path = write_tiff(tmp_path, samples, photometric="miniswhite", bitspersample=bit_depth)
    np.testing.assert_array_equal(read_image(path)[..., 0], GRAY)


@pytest.mark.parametrize("photometric", ["minisblack", "rgb"])
@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("samples", [RGB, RGB.astype(np.uint16) * 257], ids=["8", "16"])
def test_planar_tiff_keeps_every_band(tmp_path, samples, photometric, compression):
    options = {"photometric": photometric, "compression": compression, "planarconfig": "separate"}
    path = write_tiff(tmp_path, samples.transpose(2, 0, 1), **options)
    np.testing.assert_array_equal(read_image(path), RGB)


def test_jpeg_compressed_tiff_keeps_its_colors(tmp_path):
    pixels = np.full((16, 16, 3), (200, 30, 90), np.uint8)
    actual = read_image(write_tiff(tmp_path, pixels, compression="jpeg"))
    np.testing.assert_allclose(actual, pixels, atol=2)


def test_tiff_thumbnail_is_not_a_second_page(tmp_path):
    path = write_tiff(tmp_path, RGB)
    write_tiff(tmp_path, RGB[::2, ::2], append=True, subfiletype=1)
    np.testing.assert_array_equal(read_image(path), RGB)


def test_black_shape_on_transparent_background_is_visible(tmp_path):
    rgba = np.zeros((*BITS.shape, 4), np.uint8)
    rgba[BITS, 3] = 255
    paths = [
        save_image(rgba, tmp_path / "rgba.png"),
        save_image(rgba, tmp_path / "rgba.tif"),
        save_image(rgba, tmp_path / "rgba.webp", lossless=True),
        save_image(rgba[..., 2:], tmp_path / "gray-alpha.png"),
        save_image(
            make_palette_image(BITS, [(0, 0, 0)] * 2), tmp_path / "palette.png", transparency=0
        ),
        save_image(
            make_palette_image(BITS, [(1, 1, 1), (0, 0, 0)]),
            tmp_path / "palette.gif",
            transparency=0,
        ),
        save_image(np.uint8(~BITS), tmp_path / "keyed.png", transparency=1),
        write_png(tmp_path, rgba * np.uint16(257), greyscale=False, alpha=True, bitdepth=16),
    ]
    for path in paths:
        np.testing.assert_array_equal(read_image(path)[..., 0], 255 * ~BITS, str(path))


def test_white_shape_on_transparent_background_is_visible(tmp_path):
    rgba = np.full((*BITS.shape, 4), 255, np.uint8)
    rgba[~BITS, 3] = 0
    np.testing.assert_array_equal(
        read_image(save_image(rgba, tmp_path / "a.png"))[..., 0], 255 * BITS
    )


@pytest.mark.parametrize(("alpha_type", "red"), [("unassalpha", 100), ("assocalpha", 20)])
def test_partial_alpha_blends_with_white(tmp_path, alpha_type, red):
    rgba = np.full((2, 2, 4), (red, 0, 0, 51), np.uint8)
    path = write_tiff(tmp_path, rgba, photometric="rgb", extrasamples=[alpha_type])
    assert read_image(path)[0, 0].tolist() == [224, 204, 204]


@pytest.mark.parametrize(
    ("samples", "options", "cause"),
    [
        (np.ones((5, 8, 8), np.uint8), {"planarconfig": "separate"}, "TIFF of 5 bands"),
        (np.ones((8, 8, 2), np.uint8), {"planarconfig": "contig"}, "TIFF of 2 bands"),
        (np.ones((8, 8), np.complex64), {}, "unsupported samples"),
        (np.ones((8, 8), np.float64), {}, "white level is unknown"),
        (np.ones((8, 8, 3), np.float32), {"photometric": "rgb"}, "white level is unknown"),
        (np.ones((8, 8, 3), np.uint16), {"photometric": "cielab"}, "color space CIELAB"),
    ],
)
def test_unsupported_tiff_error_names_cause(tmp_path, samples, options, cause):
    with pytest.raises(UserError, match=rf"a\.tif: .*{cause}"):
        read_image(write_tiff(tmp_path, samples, **options))


@pytest.mark.parametrize("write_file", [write_tiff, write_netpbm])
def test_truncated_file_is_rejected(tmp_path, write_file):
    path = write_file(tmp_path, make_image(64, 64))
    path.write_bytes(path.read_bytes()[:-900])
    with pytest.raises(UserError, match="is corrupt"):
        read_image(path)


@pytest.mark.parametrize("removed_bytes", [2, 900])
def test_jpeg_without_end_marker_and_padded_with_zeros_is_rejected(tmp_path, removed_bytes):
    path = save_image(make_image(64, 64), tmp_path / "a.jpg")
    path.write_bytes(path.read_bytes()[:-removed_bytes] + bytes(8192))
    with pytest.raises(UserError, match=r"a\.jpg: is corrupt \(it ends before its end marker"):
        encode_image_file(path)


def test_jpeg_with_stray_bytes_keeps_its_bytes(tmp_path):
    path = save_image(RGB, tmp_path / "a.jpg")
    path.write_bytes(path.read_bytes().replace(b"\xff\xda", b"\0\0\xff\xda", 1) + bytes(99))
    assert encode_image_file(path).data == path.read_bytes()


def test_lossless_jpeg_is_stored_with_its_pixels(tmp_path):
    (tmp_path / "a.jpg").write_bytes(imagecodecs.jpeg8_encode(GRAY.copy(), lossless=True))
    stored = encode_image_file(tmp_path / "a.jpg")
    np.testing.assert_array_equal(decode_image(stored.data)[..., 0], GRAY)


def test_image_wider_than_libpng_allows_is_rejected(tmp_path):
    path = save_image(Image.new("L", (1_000_001, 1)), tmp_path / "a.png")
    with pytest.raises(UserError, match="1,000,000 pixels per axis"):
        encode_image_file(path)
