"""`data build --max-size`."""

import numpy as np
import pytest
from support.cli import run_cli_expecting_error
from support.data_files import (
    build_dataset,
    make_dataset_directory,
    make_gray_image,
    make_image,
    save_image,
)


@pytest.mark.parametrize(
    ("size", "expected"), [((30, 47), (6, 10)), ((47, 30), (10, 6)), ((1, 200), (1, 10))]
)
def test_max_size_limits_longer_axis_and_is_recorded(tmp_path, size, expected):
    make_dataset_directory(tmp_path, ["a"], size=size)
    database = build_dataset("folder", tmp_path, tmp_path / "db", "--max-size", 10)
    assert database[0].image.shape[:2] == database[0].labels.shape == expected
    assert database.info.pixel_counts.total() == np.prod(expected)
    assert database.info.description.endswith("at most 10 pixels per axis")


def test_max_size_filters_image_and_samples_labels_at_pixel_centers(tmp_path):
    make_dataset_directory(tmp_path, ["a"])
    checkerboard = np.indices((30, 30)).sum(axis=0) % 2
    save_image(np.uint8(255 * checkerboard), tmp_path / "images/a.png")
    mask = np.zeros((30, 30))
    mask[1::3, 1::3] = expected = np.resize([2, 255, 0], (10, 10))
    save_image(make_gray_image(mask), tmp_path / "masks/a.png")
    sample = build_dataset("folder", tmp_path, tmp_path / "db", "--max-size", 10)[0]
    np.testing.assert_array_equal(sample.labels, expected)
    np.testing.assert_allclose(sample.image, 127.5, atol=4)


def test_max_size_leaves_small_jpeg_unchanged_and_supports_unlabeled_images(tmp_path):
    make_dataset_directory(tmp_path, ["large"], size=(24, 32))
    path = save_image(make_image(12, 16), tmp_path / "images/small.jpg")
    database = build_dataset("folder", tmp_path, tmp_path / "db", "--max-size", 16, "--unlabelled")
    assert (database[0].image.shape, database[0].labels) == ((12, 16, 3), None)
    assert database.read_encoded_image(1) == path.read_bytes()


def test_max_size_must_be_positive_and_does_not_hide_size_mismatch(tmp_path):
    make_dataset_directory(tmp_path, ["a"])
    save_image(make_image(24, 32), tmp_path / "images/a.png")
    command = "data", "build", "folder", tmp_path, tmp_path / "db", "--max-size"
    assert "--max-size must be at least 1, got 0" in run_cli_expecting_error(*command, 0)
    assert "the labels are 16x12" in run_cli_expecting_error(*command, 16)
