"""Every lossless format gives the same labels, and ambiguous masks are rejected."""

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image, ImageFilter
from support.data_files import (
    make_gray_image,
    make_labels,
    make_orientation_exif,
    make_palette_image,
    require_dataset,
    save_image,
    write_text,
)

from segaware import UserError
from segaware.data.class_list import read_class_list
from segaware.data.label_set import compute_voc_color
from segaware.data.masks import read_mask
from segaware.data.sources.stanford import read_regions
from segaware.data.sources.voc_classes import VOC, VOC_MAPPING

deterministic = settings(derandomize=True, max_examples=30, deadline=None, database=None)
COLORS = {0: (0, 0, 0), 1: (200, 0, 0), 2: (0, 90, 200), 255: (255, 0, 255)}
PLAIN_CLASSES = "background\nroad\nsky\n"
COLORED_CLASSES = "background #000000\nroad #c80000\nsky #005ac8\n255 void #ff00ff\n"
PALETTE = np.array([COLORS.get(index, (9, 9, index)) for index in range(256)], np.uint8)
SHAPES = array_shapes(min_dims=2, max_dims=2, max_side=9)


def make_compact_palette_image(labels, colors):
    """Imitate editors and optimizers, which keep only the used colors and may reorder them."""
    values, indices = np.unique(labels, return_inverse=True)
    return make_palette_image(len(values) - 1 - indices.reshape(labels.shape), colors[values[::-1]])


VALUE_ENCODERS = {
    "gray": make_gray_image,
    "palette": lambda labels: make_palette_image(labels, PALETTE),
    "gray palette": lambda labels: make_gray_image(labels).convert("P"),
    "blank palette": lambda labels: make_palette_image(labels, np.zeros((256, 3))),
    "16-bit": Image.fromarray,
    "16-bit, void 65535": lambda labels: Image.fromarray(np.where(labels == 255, 65535, labels)),
    "gray as RGB": lambda labels: make_gray_image(labels).convert("RGB"),
    "gray with alpha": lambda labels: make_gray_image(labels).convert("LA"),
}
COLOR_ENCODERS = {
    "RGB": lambda labels: Image.fromarray(PALETTE[labels]),
    "RGBA": lambda labels: Image.fromarray(PALETTE[labels]).convert("RGBA"),
    "reordered palette": lambda labels: make_compact_palette_image(labels, PALETTE),
}


@pytest.fixture(name="directory", scope="module")
def create_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("masks")


def round_trip_mask(directory, image, classes, name="mask.png", **options):
    mapping = read_class_list(write_text(directory / "classes.txt", classes))
    return read_mask(save_image(image, directory / name, **options), mapping)


@pytest.mark.parametrize("encoding", [*VALUE_ENCODERS, *COLOR_ENCODERS])
@deterministic
@given(labels=arrays(np.uint16, SHAPES, elements=st.sampled_from([0, 1, 2, 255])))
def test_read_mask_returns_same_labels_for_every_encoding(directory, encoding, labels):
    image = (VALUE_ENCODERS | COLOR_ENCODERS)[encoding](labels)
    suffixes = ["png", "tif"] + ["bmp"] * (image.mode not in ("I;16", "LA"))
    for suffix in suffixes:
        for classes in [COLORED_CLASSES] + [PLAIN_CLASSES] * (encoding in VALUE_ENCODERS):
            np.testing.assert_array_equal(
                round_trip_mask(directory, image, classes, f"m.{suffix}"), labels
            )


@pytest.mark.parametrize(
    "classes", ["no\nyes", "0 no\n255 yes", "no\n255 yes", "no #000000\nyes #ffffff"]
)
@deterministic
@given(mask=arrays(bool, SHAPES), suffix=st.sampled_from(["png", "tif", "bmp"]))
def test_read_mask_maps_one_bit_to_two_classes(directory, classes, mask, suffix):
    np.testing.assert_array_equal(round_trip_mask(directory, mask, classes, f"m.{suffix}"), mask)


@deterministic
@given(data=st.data(), values=st.sets(st.integers(0, 65000), min_size=3, max_size=9))
def test_read_mask_numbers_listed_values_in_ascending_order(directory, data, values):
    values = sorted(values)
    labels = data.draw(arrays(np.uint16, SHAPES, elements=st.integers(0, len(values) - 1)))
    classes = "\n".join(f"{value} c{value}" for value in data.draw(st.permutations(values)))
    mask = np.array(values, np.uint16)[labels]
    np.testing.assert_array_equal(round_trip_mask(directory, mask, classes), labels)


@deterministic
@given(
    labels=arrays(np.uint16, SHAPES, elements=st.integers(0, 2)),
    unknown_value=st.integers(3, 254),
    index=st.integers(0, 80),
)
def test_read_mask_reports_single_unknown_value(directory, labels, unknown_value, index):
    labels.flat[index % labels.size] = unknown_value
    with pytest.raises(
        UserError, match=rf"mask.png: has values .*classes.txt: {unknown_value}\. List"
    ):
        round_trip_mask(directory, make_gray_image(labels), PLAIN_CLASSES)


@deterministic
@given(content=st.data())
def test_read_mask_raises_only_user_error_for_corrupt_file(directory, content):
    suffix = content.draw(st.sampled_from(["png", "tif", "bmp"]))
    path = save_image(
        make_palette_image(make_labels([0, 1, 2]), PALETTE), directory / f"corrupt.{suffix}"
    )
    data = bytearray(path.read_bytes())
    data[content.draw(st.integers(0, 120))] = content.draw(st.integers(0, 255))
    path.write_bytes(data[: content.draw(st.integers(0, 2 * len(data)))])
    try:
        assert set(read_mask(path, VOC_MAPPING).flat) <= {*range(21), 255}
    except UserError as error:
        assert path.name in str(error)


@deterministic
@given(
    matrix=arrays(np.int8, SHAPES, elements=st.integers(-3, 7)),
    ending=st.sampled_from(["\n", "\r\n", " \n", "\n\n"]),
)
def test_read_regions_preserves_shape_and_maps_negatives_to_void(directory, matrix, ending):
    path = write_text(
        directory / "r.txt", "".join(" ".join(map(str, row)) + ending for row in matrix)
    )
    np.testing.assert_array_equal(read_regions(path), np.where(matrix < 0, 255, matrix.astype(int)))


def test_read_mask_uses_levels_of_optimized_gray_palette(directory):
    labels = make_labels([0, 2, 255])
    image = make_compact_palette_image(labels, np.arange(256).repeat(3).reshape(256, 3))
    np.testing.assert_array_equal(round_trip_mask(directory, image, PLAIN_CLASSES), labels)


@pytest.mark.parametrize("dtype", [np.int32, np.float32, ">u2"])
def test_read_mask_accepts_16_and_32_bit_tiff(directory, dtype):
    labels = make_labels([0, 1, 2])
    tifffile.imwrite(directory / "wide.tif", labels.astype(dtype), byteorder=">")
    np.testing.assert_array_equal(read_mask(directory / "wide.tif", VOC_MAPPING), labels)


def test_read_mask_applies_exif_orientation(directory):
    labels = make_labels([0, 1, 2])
    actual = round_trip_mask(
        directory, make_gray_image(np.rot90(labels)), PLAIN_CLASSES, exif=make_orientation_exif(6)
    )
    np.testing.assert_array_equal(actual, labels)


def test_read_mask_can_map_zero_to_void(directory):
    labels = round_trip_mask(directory, make_gray_image([[0, 1, 2]]), "void\nroad\nsky")
    assert labels.tolist() == [[255, 0, 1]]


def test_void_label_is_65535_with_over_255_classes(directory):
    classes = "\n".join(f"c{label}" for label in range(300))
    labels = np.array([[0, 255, 299, 65535]], np.uint16)
    np.testing.assert_array_equal(round_trip_mask(directory, labels, classes), labels)


def test_binary_mask_of_0_and_255_requires_declaring_255(directory):
    mask = make_gray_image([[0, 255]])
    with pytest.raises(UserError, match=r"mask.png: .*'255 road' or add the line '255 void'"):
        round_trip_mask(directory, mask, "background\nroad")
    assert round_trip_mask(directory, mask, "background\n255 road").tolist() == [[0, 1]]
    assert round_trip_mask(directory, mask, "background\nroad\n255 void").tolist() == [[0, 255]]


EDGE = np.repeat([[0] * 20 + [2] * 20], 40, axis=0)
BLUR = ImageFilter.BoxBlur(1)


@pytest.mark.parametrize(
    ("image", "classes", "cause"),
    [
        (
            make_gray_image(EDGE).filter(BLUR),
            PLAIN_CLASSES,
            "looks anti-aliased: 1 .*nearest neighbor",
        ),
        (make_gray_image(EDGE * 127.5).filter(BLUR), "0 a\n255 b", "85, 170.*anti-aliasing"),
        (Image.fromarray(PALETTE[EDGE]).filter(BLUR), COLORED_CLASSES, "#001e43.*anti-aliasing"),
        (np.full((2, 2, 3), (1, 2, 3), np.uint8), COLORED_CLASSES, "#010203. List each color"),
        (
            make_palette_image(EDGE, [(0, 0, 0), (5, 5, 5), (1, 2, 3)]),
            COLORED_CLASSES,
            "#010203. List each color",
        ),
        (PALETTE[EDGE], PLAIN_CLASSES, "has colors that match no class.*List each color"),
        (np.full((2, 2, 3), 255, np.uint8), "a #000000\nb #ff0000\nc #00ff00", "#ffffff"),
        (np.zeros((2, 2, 3), np.uint8), "a #0000ff\nb #ff0000", "#000000. List each color"),
        (np.zeros((2, 2, 4), np.uint8), COLORED_CLASSES, "transparent.*save it opaque"),
        (EDGE > 0, PLAIN_CLASSES, "black and white, but there are 3 classes"),
    ],
)
def test_ambiguous_mask_error_has_path_cause_and_hint(directory, image, classes, cause):
    with pytest.raises(UserError, match=f"mask.png: .*{cause}"):
        round_trip_mask(directory, image, classes)


def test_declared_values_disable_antialiasing_check(directory):
    assert 1 in round_trip_mask(
        directory, make_gray_image(EDGE).filter(BLUR), "0 outside\n1 membrane\n2 inside"
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [("m.jpg", {}), ("m.png", {"format": "JPEG"}), ("m.tif", {"compression": "jpeg"})],
)
def test_read_mask_rejects_jpeg_with_any_suffix(directory, name, options):
    with pytest.raises(UserError, match=f"{name}: is a JPEG.*as PNG"):
        round_trip_mask(
            directory, make_gray_image(np.zeros((8, 8))), PLAIN_CLASSES, name, **options
        )


def test_read_mask_rejects_16_bit_rgb(directory):
    tifffile.imwrite(directory / "deep.tif", np.ones((4, 4, 3), np.uint16), photometric="rgb")
    with pytest.raises(UserError, match="16-bit channels"):
        read_mask(directory / "deep.tif", VOC_MAPPING)


def test_read_mask_detects_voc_colors_converted_to_gray(directory):
    image = make_palette_image(
        [[0, 1, 15, 255]], [compute_voc_color(index) for index in range(256)]
    ).convert("L")
    with pytest.raises(UserError, match=r"38, 147, 220\. These are VOC's colors converted to gray"):
        read_mask(save_image(image, directory / "gray.png"), VOC_MAPPING)


def test_antialiasing_check_accepts_real_voc_masks(directory):
    for path in sorted(require_dataset("pascal_voc/VOCdevkit/VOC2012/SegmentationClass").iterdir())[
        ::3
    ]:
        labels = np.array(Image.open(path))
        np.testing.assert_array_equal(
            round_trip_mask(directory, labels, "\n".join(VOC.class_names)), labels
        )
