"""Creating small images, masks and data sets on disk."""

import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.cli import run_cli

from segaware.data import Database

_DATASET_ROOT = Path(__file__).parents[3] / "shared" / "data"


def require_dataset(name):
    if not (_DATASET_ROOT / name).exists():
        pytest.skip(f"the real data set {name} is not in ../shared/data")
    return _DATASET_ROOT / name


def make_image(height=12, width=16, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def make_labels(classes, height=12, width=16, seed=0):
    """Return labels in 4x4 blocks, sampled from `classes`."""
    blocks = np.random.default_rng(seed).choice(classes, (height // 4 + 1, width // 4 + 1))
    return blocks.repeat(4, 0).repeat(4, 1)[:height, :width].astype(np.uint16)


def make_gray_image(labels):
    return Image.fromarray(np.asarray(labels).astype(np.uint8))


def make_palette_image(labels, palette):
    image = make_gray_image(labels)
    image.putpalette(np.asarray(palette, np.uint8).tobytes())
    return image


def save_image(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **options)
    return path


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def make_orientation_exif(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def make_dataset_directory(
    root, names=("a", "b"), classes="background\nroad\nsky\n", size=(12, 16)
):
    """Write a data set of the type `folder`, and return its labels by sample id."""
    write_text(root / "classes.txt", classes)
    labels = {name: make_labels([0, 1, 2, 255], *size, seed) for seed, name in enumerate(names)}
    for seed, name in enumerate(names):
        save_image(make_image(*size, seed), root / "images" / f"{name}.png")
        save_image(make_gray_image(labels[name]), root / "masks" / f"{name}.png")
    return labels


def build_dataset(dataset_type, source, database, *options):
    run_cli("data", "build", dataset_type, source, database, *options)
    return Database(database)


def assert_labels(database, expected):
    assert list(database.ids) == list(expected)
    for sample in database:
        np.testing.assert_array_equal(sample.labels, expected[sample.id])


def touch_and_get_pid(path):
    """A task for `map_in_workers`. It is here because workers cannot import a test module."""
    path.touch()
    return os.getpid()
