"""CamVid (Brostow et al., 2009), with the 11 classes and the directory layout of SegNet."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from segaware.data.build import DatasetIndex
from segaware.data.label_mapping import LabelMapping
from segaware.data.label_set import LabelSet
from segaware.data.sources.layout import find_image_files, find_root
from segaware.data.sources.pairing import FilesById, create_sample_files
from segaware.data.sources.split_directories import SPLIT_NAMES, pair_split_files
from segaware.utils.paths import is_directory

_CLASS_COLORS = {
    "sky": (128, 128, 128),
    "building": (128, 0, 0),
    "pole": (192, 192, 128),
    "road": (128, 64, 128),
    "pavement": (60, 40, 222),
    "tree": (128, 128, 0),
    "sign": (192, 128, 128),
    "fence": (64, 64, 128),
    "car": (64, 0, 128),
    "pedestrian": (64, 64, 0),
    "bicyclist": (0, 128, 192),
}
_UNLABELED_VALUE = 11
_MASK_DIRECTORY_SUFFIX = "annot"
CAMVID = LabelSet.from_names(list(_CLASS_COLORS), list(_CLASS_COLORS.values()))


def index_camvid_dataset(source: Path, split: str | None = None) -> DatasetIndex:
    """The images of a split are in `train/`, and its masks in `trainannot/`."""
    split = split or "train"
    marker = split if split in SPLIT_NAMES else "train"
    root = find_root(source, "CamVid", marker, marker + _MASK_DIRECTORY_SUFFIX)
    pairs, errors = pair_split_files(
        split, partial(_list_files, root, ""), partial(_list_files, root, _MASK_DIRECTORY_SUFFIX)
    )
    samples = create_sample_files(pairs, _create_label_mapping())
    return DatasetIndex(f"CamVid, {Path(split).stem}", CAMVID, samples, errors)


def _list_files(root: Path, directory_suffix: str, split: str) -> tuple[Path, FilesById]:
    directory = root / (split + directory_suffix)
    return directory, find_image_files(directory) if is_directory(directory) else {}


def _create_label_mapping() -> LabelMapping:
    mapping = LabelMapping.create_from_label_set(CAMVID, "CamVid")
    return replace(
        mapping,
        value_to_label={**mapping.value_to_label, _UNLABELED_VALUE: CAMVID.void_label},
        color_to_label={**mapping.color_to_label, (0, 0, 0): CAMVID.void_label},
        unknown_value_hint="Expected SegNet's masks: the classes 0 to 10, and 11 for void.",
    )
