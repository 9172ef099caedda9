"""Cityscapes (Cordts et al., 2016): the 19 evaluation classes of its fine annotations."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

from segaware.data.build import DatasetIndex
from segaware.data.label_mapping import LabelMapping
from segaware.data.label_set import UINT8_VOID, LabelSet
from segaware.data.sources.layout import find_image_files, find_root
from segaware.data.sources.pairing import FilesById, create_sample_files
from segaware.data.sources.split_directories import pair_split_files
from segaware.utils.paths import is_directory

# The name and color of each class, by its id in the masks. The order is that of the train ids.
_CLASSES = {
    7: ("road", (128, 64, 128)),
    8: ("sidewalk", (244, 35, 232)),
    11: ("building", (70, 70, 70)),
    12: ("wall", (102, 102, 156)),
    13: ("fence", (190, 153, 153)),
    17: ("pole", (153, 153, 153)),
    19: ("traffic light", (250, 170, 30)),
    20: ("traffic sign", (220, 220, 0)),
    21: ("vegetation", (107, 142, 35)),
    22: ("terrain", (152, 251, 152)),
    23: ("sky", (70, 130, 180)),
    24: ("person", (220, 20, 60)),
    25: ("rider", (255, 0, 0)),
    26: ("car", (0, 0, 142)),
    27: ("truck", (0, 0, 70)),
    28: ("bus", (0, 60, 100)),
    31: ("train", (0, 80, 100)),
    32: ("motorcycle", (0, 0, 230)),
    33: ("bicycle", (119, 11, 32)),
}
_IMAGE_DIRECTORY, _IMAGE_SUFFIX = "leftImg8bit", "_leftImg8bit"
_MASK_DIRECTORY, _MASK_SUFFIX = "gtFine", "_gtFine_labelIds"

# Predictions are written with `mask_values`, and the benchmark's scripts expect those ids.
CITYSCAPES = LabelSet(
    class_names=tuple(name for name, _ in _CLASSES.values()),
    palette=tuple(color for _, color in _CLASSES.values()),
    mask_values=tuple(_CLASSES),
)


def index_cityscapes_dataset(source: Path, split: str | None = None) -> DatasetIndex:
    """The ids are `<city>_<sequence>_<frame>`. The split `test` is unlabeled.

    The public masks of `test` contain only void classes, so they are not read.
    """
    split = split or "train"
    # The two archives may have been extracted into separate directories.
    image_root = find_root(source, "Cityscapes", _IMAGE_DIRECTORY) / _IMAGE_DIRECTORY
    list_masks = None
    if split != "test":
        mask_root = find_root(source, "Cityscapes", _MASK_DIRECTORY) / _MASK_DIRECTORY
        list_masks = partial(_list_files, mask_root, _MASK_SUFFIX)
    pairs, errors = pair_split_files(
        split, partial(_list_files, image_root, _IMAGE_SUFFIX), list_masks
    )
    samples = create_sample_files(pairs, _create_label_mapping())
    return DatasetIndex(f"Cityscapes, {Path(split).stem}", CITYSCAPES, samples, errors)


def _list_files(root: Path, name_suffix: str, split: str) -> tuple[Path, FilesById]:
    """List the files of every city in `split` whose stem ends with `name_suffix`."""
    directory = root / split
    files: dict[str, list[Path]] = defaultdict(list)
    for name, paths in find_image_files(directory).items() if is_directory(directory) else ():
        if name.endswith(name_suffix):
            files[name.rpartition("/")[2].removesuffix(name_suffix)] += paths
    return directory, files


def _create_label_mapping() -> LabelMapping:
    """The ids that the benchmark does not evaluate are void."""
    values = dict.fromkeys([*range(max(_CLASSES)), UINT8_VOID], CITYSCAPES.void_label)
    values |= {value: label for label, value in enumerate(_CLASSES)}
    return replace(
        LabelMapping.create_from_label_set(CITYSCAPES, "Cityscapes"),
        value_to_label=values,
        unknown_value_hint=f"Expected label ids from 0 to {max(_CLASSES)}.",
    )
