"""SegData's rectangular crops, class crops and partial decoding."""

import io

import numpy as np
import pytest
from layers import solvers
from layers.seg_databases import (
    assert_rejected,
    create_record,
    create_seg_data_layer,
    read_samples,
    write_coordinate_database,
    write_database,
)
from PIL import Image

JPEG_OPTIONS = [
    {"subsampling": subsampling, "progressive": progressive, "restart_marker_blocks": interval}
    for subsampling in ("4:4:4", "4:2:2", "4:2:0")
    for progressive, interval in ((False, 0), (False, 3), (True, 0))
]


@pytest.mark.parametrize(
    ("encoding", "mode", "options"),
    [("PNG", "RGB", {}), ("JPEG", "L", {}), *(("JPEG", "RGB", x) for x in JPEG_OPTIONS)],
    ids=str,
)
def test_crop_equals_region_of_whole_image(encoding, mode, options, tmp_path):
    height, width = 83, 171
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    message = create_record(pixels, np.arange(height * width))
    file = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(file, encoding, **options)
    message.image = file.getvalue()
    database = write_database(tmp_path / "db", [message], classes=height * width)
    [whole_image], [whole_labels] = read_samples(create_seg_data_layer(database))
    for crop_height, crop_width in (1, 1), (5, 18), (40, 3), (81, 165):
        settings = f"batch_size: 200 crop_height: {crop_height} crop_width: {crop_width}"
        for image, labels in zip(
            *read_samples(create_seg_data_layer(database, settings)), strict=True
        ):
            top, left = divmod(int(labels[0, 0]), width)
            region = np.s_[..., top : top + crop_height, left : left + crop_width]
            assert labels.shape == (crop_height, crop_width)
            assert np.array_equal(labels, whole_labels[region])
            assert np.array_equal(image, whole_image[region])


def test_cached_labels_of_large_images_equal_stored_labels(tmp_path):
    rows, columns = np.indices((1024, 1100))
    expected = [(rows // 100 + columns // 37 + index) % 5 for index in range(2)]
    records = [
        create_record(np.zeros((1024, 1100, 3), np.uint8), labels, "JPEG") for labels in expected
    ]
    _, actual = read_samples(
        create_seg_data_layer(write_database(tmp_path / "db", records)), 4, "TEST"
    )
    np.testing.assert_array_equal(actual, expected * 2)


def write_rare_class_database(directory):
    """Of 12 images, one has a pixel of class 1, and two have one of class 2. Class 3 is absent."""
    labels = np.zeros((12, 40, 60), np.uint16)
    labels[5, 20, 30] = 1
    labels[2, 0, 0] = labels[11, -1, -1] = 2
    images = np.random.default_rng(0).integers(0, 256, (*labels.shape, 3), np.uint8)
    return write_database(
        directory / "db", list(map(create_record, images, labels, strict=True)), classes=4
    )


def create_class_crop_layer(database, probabilities, batch_size=1000, options=""):
    options += f" batch_size: {batch_size} class_crop_probability: {probabilities}"
    return create_seg_data_layer(database, options, "crop_size: 3 mirror: true")


def test_class_crops_occur_with_their_probabilities(tmp_path):
    database = write_rare_class_database(tmp_path)
    _, crops = read_samples(create_class_crop_layer(database, [0, 0.5, 0.2, 0.3]))
    fractions = [np.mean([label in crop for crop in crops]) for label in (1, 2)]
    assert fractions == pytest.approx([0.5, 0.2], abs=0.04)
    positions = {tuple(np.argwhere(crop == 1)[0]) for crop in crops if 1 in crop}
    assert len(positions) == 9
    assert {np.argwhere(crop == 2)[0, 0] for crop in crops if 2 in crop} == {0, 2}


def test_class_crop_contains_its_class_after_scaling(tmp_path):
    database, scales = write_rare_class_database(tmp_path), "min_scale: 1 max_scale: 3"
    _, crops = read_samples(create_class_crop_layer(database, [0, 0.5, 0.5, 0], 200, scales))
    assert all(crop.any() for crop in crops)


@pytest.mark.parametrize(
    ("probabilities", "phase"),
    [([0, 0, 0, 0], "TRAIN"), ([0, 0, 0, 1], "TRAIN"), ([0, 1, 0, 0], "TEST")],
)
def test_samples_without_class_crop_are_unchanged(probabilities, phase, tmp_path):
    database = write_rare_class_database(tmp_path)
    actual, _ = read_samples(create_class_crop_layer(database, probabilities, 30), phase=phase)
    expected, _ = read_samples(create_class_crop_layer(database, [], 30), phase=phase)
    np.testing.assert_array_equal(actual, expected)


def test_class_crops_depend_only_on_sample_number(tmp_path):
    database = write_rare_class_database(tmp_path)
    whole, split = (create_class_crop_layer(database, [0, 0.3, 0.3, 0], size) for size in (12, 2))
    expected = solvers.collect_samples(tmp_path, whole, "image", 3)
    np.testing.assert_array_equal(
        solvers.collect_samples(tmp_path, split, "image", 3, 2, 3), expected
    )
    resumed = solvers.collect_samples_after_restore(
        tmp_path, whole, "image", snapshot_iteration=2, iteration_count=1
    )
    np.testing.assert_array_equal(resumed, expected[24:])


@pytest.mark.parametrize(
    ("probabilities", "cause"),
    [
        ("[0, 1]", "2 times, for 4"),
        ("[0, -0.5, 0, 0]", "at least 0"),
        ("[0, nan, 0, 0]", "at least 0"),
        ("[0, 0.6, 0.6, 0]", "at most 1"),
    ],
)
def test_invalid_class_crop_probability_is_rejected(probabilities, cause, tmp_path):
    assert_rejected(
        create_class_crop_layer(write_rare_class_database(tmp_path), probabilities), cause
    )


@pytest.mark.parametrize("fields", [{"labelled": False}, {"instance_labels": True}])
def test_class_crops_require_class_labels(fields, tmp_path):
    records = [create_record(np.zeros((3, 3, 3), np.uint8), np.zeros((3, 3)))]
    database = write_database(tmp_path / "db", records, classes=2, **fields)
    assert_rejected(create_class_crop_layer(database, [0, 1]), "labels", database)


@pytest.mark.parametrize(
    ("options", "transform", "cause"),
    [
        ("crop_height: 3", "", "both"),
        ("crop_height: 3 crop_width: 4", "crop_size: 3", "either"),
        ("crop_height: 3 crop_width: 4000000000", "", "at most"),
    ],
)
def test_invalid_crop_shape_is_rejected(options, transform, cause, tmp_path):
    assert_rejected(
        create_seg_data_layer(write_coordinate_database(tmp_path, [(4, 5)]), options, transform),
        cause,
    )
