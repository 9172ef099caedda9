"""The Stanford Background Dataset (Gould, Fulton and Koller, 2009)."""

from pathlib import Path

import numpy as np

from segaware.data.build import DatasetIndex, LabelFile, SampleFiles
from segaware.data.label_set import Labels, LabelSet
from segaware.data.sources.layout import find_image_files, find_root, read_split_ids
from segaware.data.text_files import read_text
from segaware.utils.errors import FileError

_CLASS_COLORS = {
    "sky": (128, 176, 224),
    "tree": (32, 96, 32),
    "road": (128, 64, 128),
    "grass": (96, 192, 64),
    "water": (0, 48, 160),
    "building": (160, 32, 32),
    "mountain": (128, 96, 48),
    "foreground": (255, 144, 0),
}
STANFORD = LabelSet.from_names(list(_CLASS_COLORS), list(_CLASS_COLORS.values()))


def index_stanford_dataset(source: Path, split: str | None = None) -> DatasetIndex:
    """The data set has no official split, so the default is every image."""
    root = find_root(source, "Stanford Background", "images", "labels")
    images = find_image_files(root / "images")
    sample_ids = (
        read_split_ids(split, [root.resolve().parent, root], images.__contains__)
        if split
        else images
    )
    samples = [
        SampleFiles(
            sample_id,
            root / "images" / f"{sample_id}.jpg",
            LabelFile(root / "labels" / f"{sample_id}.regions.txt", read_regions),
        )
        for sample_id in sample_ids
    ]
    return DatasetIndex(f"Stanford Background, {Path(split or 'all').stem}", STANFORD, samples)


def read_regions(path: Path) -> Labels:
    """Read a matrix of integers with one image row per line. Negative values are void."""
    text = read_text(path)
    if not text.strip():
        raise FileError(path, "is empty. Copy it again.")
    try:
        regions = np.loadtxt(text.split("\n"), np.int32, comments=None, ndmin=2)
    except ValueError as error:
        cause = str(error).partition("; use `usecols`")[0]
        raise FileError(path, f"is not a matrix of integers: {cause}") from error
    if regions.max() >= STANFORD.class_count:
        raise FileError(path, f"has the label {regions.max()}, but the classes are 0 to 7")
    return np.where(regions < 0, STANFORD.void_label, regions).astype(np.uint16)
