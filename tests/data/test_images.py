import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageFile
from support.data_files import make_image, make_orientation_exif, make_palette_image, save_image

from segaware import UserError
from segaware.data import read_image
from segaware.data.decoders import open_image_file, read_header
from segaware.data.images import decode_image, encode_image_file, load_rgb_image

RGB = make_image()
GRAY = RGB[..., :1].repeat(3, axis=2)
# For each EXIF orientation, the transform that it undoes.
INVERSE_ORIENTATIONS = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def round_trip_image(path):
    """Training and prediction must see the same pixels."""
    encoded = encode_image_file(path)
    pixels = decode_image(encoded.data)
    np.testing.assert_array_equal(pixels, read_image(path))
    assert encoded.shape == pixels.shape[:2]
    return pixels


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("rgb.bmp", RGB, RGB),
        ("gray.png", RGB[..., 0], GRAY),
        ("rgba.png", Image.fromarray(RGB).convert("RGBA"), RGB),
        ("cmyk.tif", Image.fromarray(RGB).convert("CMYK"), RGB),
        ("deep.png", RGB[..., 0].astype(np.uint16) * 257, GRAY),
        ("deep.tif", RGB[..., 0].astype(np.uint16) * 257, GRAY),
        ("palette.png", Image.fromarray(RGB[..., 0]).convert("P"), GRAY),
    ],
)
def test_read_image_converts_each_mode_to_8_bit_rgb(tmp_path, name, image, expected):
    np.testing.assert_array_equal(round_trip_image(save_image(image, tmp_path / name)), expected)


def test_read_image_scales_16_bit_rgb_to_8_bits(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", RGB.astype(np.uint16) * 257, photometric="rgb")
    np.testing.assert_array_equal(round_trip_image(tmp_path / "a.tif"), RGB)


@pytest.mark.parametrize("suffix", ["png", "tif", "jpg"])
@pytest.mark.parametrize("orientation", INVERSE_ORIENTATIONS)
def test_read_image_applies_exif_orientation(tmp_path, suffix, orientation):
    upright = make_image(2, 3)[..., 0].repeat(8, 0).repeat(8, 1)  # Flat blocks, which JPEG keeps.
    options = {"quality": 100} if suffix == "jpg" else {}
    path = save_image(
        INVERSE_ORIENTATIONS[orientation](upright),
        tmp_path / f"a.{suffix}",
        exif=make_orientation_exif(orientation),
        **options,
    )
    np.testing.assert_array_equal(round_trip_image(path)[..., 0], upright)


@pytest.mark.parametrize("image", [RGB, RGB[..., 0]])
def test_encode_image_file_keeps_upright_jpeg_bytes(tmp_path, image):
    path = save_image(image, tmp_path / "a.jpg")
    assert encode_image_file(path).data == path.read_bytes()


def test_encode_image_file_converts_cmyk_jpeg_to_rgb_png(tmp_path):
    path = save_image(Image.new("RGB", (8, 8), (200, 30, 90)).convert("CMYK"), tmp_path / "a.jpg")
    assert encode_image_file(path).data.startswith(b"\x89PNG")
    np.testing.assert_allclose(round_trip_image(path)[0, 0], (200, 30, 90), atol=2)


def test_encoded_png_has_no_color_chunks(tmp_path):
    path = save_image(RGB, tmp_path / "a.png", icc_profile=b"profile", transparency=(1, 2, 3))
    assert not any(chunk in encode_image_file(path).data for chunk in (b"iCCP", b"tRNS", b"gAMA"))


@pytest.mark.parametrize("pixels", [RGB[..., 0].astype(np.uint16), np.float32(RGB[..., 0] / 255)])
def test_read_image_rejects_unknown_white_level(tmp_path, pixels):
    with pytest.raises(UserError, match="white level is unknown"):
        read_image(save_image(pixels, tmp_path / "a.tif"))


def test_encode_image_file_rejects_truncated_jpeg(tmp_path):
    path = save_image(make_image(64, 64), tmp_path / "a.jpg")
    path.write_bytes(path.read_bytes()[:-900])
    with pytest.raises(UserError, match=r"a\.jpg: is corrupt"):
        encode_image_file(path)


def test_read_image_rejects_multipage_tiff(tmp_path):
    path = save_image(RGB, tmp_path / "a.tif", save_all=True, append_images=[Image.fromarray(GRAY)])
    with pytest.raises(UserError, match="several pages"):
        read_image(path)


def write_png_with_header_size(path, width, height):
    data = bytearray(save_image(RGB, path).read_bytes())
    data[16:24] = struct.pack(">II", width, height)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("size", [16_000, 100_000])
def test_oversized_image_is_rejected_before_decoding(tmp_path, monkeypatch, size):
    path = write_png_with_header_size(tmp_path / "a.png", size, size)
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda _: pytest.fail("decoded"))
    with pytest.raises(UserError, match=r"a\.png: .*over the limit of 250 megapixels"):
        encode_image_file(path)


def test_size_limit_admits_200_megapixels(tmp_path):
    path = write_png_with_header_size(tmp_path / "a.png", 16320, 12240)
    with open_image_file(path) as file:
        assert read_header(file, path).size == (16320, 12240)


@pytest.mark.parametrize("convert", [str, Path, Image.open, read_image])
def test_load_rgb_image_accepts_paths_pil_images_and_arrays(tmp_path, convert):
    image = convert(save_image(RGB, tmp_path / "a.png"))
    np.testing.assert_array_equal(load_rgb_image(image), RGB, strict=True)


def test_load_rgb_image_returns_contiguous_array():
    assert load_rgb_image(RGB[..., ::-1]).flags.c_contiguous


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGBA", "I;16"])
def test_load_rgb_image_gives_same_pixels_for_pil_image_and_file(tmp_path, suffix, mode):
    rgba = Image.fromarray(np.dstack([RGB, make_image(seed=1)[..., 0]]))
    source = rgba.convert("RGB") if mode == "P" else rgba  # A TIFF's palette has no alpha.
    image = (
        Image.fromarray(RGB[..., 0] * np.uint16(257)) if mode == "I;16" else source.convert(mode)
    )
    path = save_image(image, tmp_path / f"a.{suffix}", exif=make_orientation_exif(6))
    with Image.open(path) as opened:
        np.testing.assert_array_equal(load_rgb_image(opened), read_image(path), strict=True)


def test_read_image_applies_partial_palette_transparency(tmp_path):
    image = make_palette_image([[0, 1, 2]], [(0, 0, 0)] * 3)
    path = save_image(image, tmp_path / "a.png", transparency=bytes([255, 102, 0]))
    assert read_image(path)[0, :, 0].tolist() == [0, 153, 255]


@pytest.mark.parametrize("mode", ["P", "PA", "RGBa"])
def test_load_rgb_image_draws_transparent_pil_image_over_white(mode):
    image = Image.new("RGBA", (2, 2), (9, 9, 9, 0)).convert(mode)
    assert (load_rgb_image(image) == 255).all()


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (RGB / 255, r"x 3 uint8 RGB array, got an array of shape \(12, 16, 3\) and dtype float64"),
        (RGB[..., 0], r"shape \(12, 16\)"),
        (RGB.transpose(2, 0, 1), r"shape \(3, 12, 16\)"),
        (RGB[:0], r"shape \(0, 16, 3\)"),
        (RGB.tolist(), "must be a path, a PIL image or .* got a value of type list"),
        (None, "type NoneType"),
        (Image.new("RGB", (0, 4)), "has no pixels"),
        (Image.new("F", (4, 4), 0.5), "white"),
        ("missing.png", r"missing\.png: cannot read"),
    ],
)
def test_load_rgb_image_rejects_other_input(image, cause):
    with pytest.raises(UserError, match=cause):
        load_rgb_image(image)


def test_load_rgb_image_reports_truncated_file_of_pil_image(tmp_path):
    path = save_image(make_image(64, 64), tmp_path / "a.png")
    path.write_bytes(path.read_bytes()[:-900])
    with Image.open(path) as image, pytest.raises(UserError, match=r"a\.png: .*truncated"):
        load_rgb_image(image)
