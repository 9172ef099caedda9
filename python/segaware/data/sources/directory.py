"""Users' own images and masks, in two directories, paired by name."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from segaware.data.build import DatasetIndex
from segaware.data.class_list import read_class_list
from segaware.data.sources.custom_masks import find_class_list, index_custom_masks
from segaware.data.sources.layout import find_image_files, read_split_ids, require_directory
from segaware.data.sources.pairing import FilesById, pair_files, validate_split_ids
from segaware.data.text_files import derive_sample_id
from segaware.utils.error_reporting import format_truncated_list
from segaware.utils.errors import FileError
from segaware.utils.paths import glob_directory, is_directory, is_regular_file

_IMAGE_DIRECTORY_NAMES = ("images", "imgs", "img", "jpegimages")
_MASK_DIRECTORY_NAMES = ("masks", "labels", "annotations", "segmentationclass")
_MASK_SUFFIX = re.compile(r"[-_.](mask|label|labels|seg|gt)$", re.IGNORECASE)


def index_directory_dataset(
    source: Path,
    split: str | None = None,
    class_list_path: Path | None = None,
    image_directory: Path | None = None,
    mask_directory: Path | None = None,
    unlabeled: bool = False,
) -> DatasetIndex:
    require_directory(source)
    class_list_path = class_list_path or find_class_list(source, source.resolve().parent)
    if class_list_path is None:
        raise FileError(
            source,
            "has no classes.txt. Create it, with one class name per line in the order of the "
            "mask values, or specify another file with `class_list_path`.",
        )
    mapping = read_class_list(class_list_path)
    # A split is a list of ids, or a directory: SOURCE/val/images or SOURCE/images/val.
    is_id_file = bool(split) and (
        is_regular_file(source / f"{split}.txt") or is_regular_file(Path(str(split)))
    )
    directory_split = None if is_id_file else split
    image_directory, is_selected = _find_directory(
        source, image_directory, _IMAGE_DIRECTORY_NAMES, directory_split, "image_directory"
    )
    if unlabeled:
        mask_directory = None
    else:
        mask_split = directory_split if is_selected else None
        mask_directory, _ = _find_directory(
            source, mask_directory, _MASK_DIRECTORY_NAMES, mask_split, "mask_directory"
        )
    if mask_directory and mask_directory.resolve() == image_directory.resolve():
        raise FileError(image_directory, "images and masks must be in separate directories")
    image_paths = find_image_files(image_directory)
    sample_ids = None
    if split and not is_selected:
        sample_ids = read_split_ids(split, [source], image_paths.__contains__)
        validate_split_ids(image_directory, image_paths, split, sample_ids)
    mask_paths = (
        _group_masks_by_image(find_image_files(mask_directory), image_paths)
        if mask_directory
        else {}
    )
    pairs, errors = pair_files(image_directory, image_paths, mask_directory, mask_paths, sample_ids)
    description = f"{source.resolve().name}, {Path(split or 'all').stem}"
    return index_custom_masks(description, pairs, mapping, errors)


def _find_directory(
    source: Path,
    directory: Path | None,
    names: Sequence[str],
    split: str | None,
    parameter_name: str,
) -> tuple[Path, bool]:
    """Return the directory of the images or masks, and whether it has only those of `split`."""
    if directory is None:
        children = glob_directory(source / split, "*/") if split else []
        if split and any(child.name.lower() in names for child in children):
            return _find_subdirectory(source / split, names, parameter_name), True
        directory = _find_subdirectory(source, names, parameter_name)
    if not split:
        return directory, False
    if is_directory(directory / split) and (directory / split).resolve() != directory.resolve():
        return directory / split, True
    # `directory` may already be the split's directory, as images/val or val/images.
    parent = directory.absolute().parent
    is_in_split = parent.name == split and parent.resolve() != source.resolve()
    return directory, directory.name == split or is_in_split


def _find_subdirectory(root: Path, names: Sequence[str], parameter_name: str) -> Path:
    matches = [child for child in glob_directory(root, "*/") if child.name.lower() in names]
    if not matches:
        raise FileError(
            root, f"has no directory '{names[0]}'. Create it, or specify `{parameter_name}`."
        )
    if len(matches) > 1:
        raise FileError(
            root,
            f"the {names[0]} could be in {format_truncated_list(matches)}. "
            f"Choose with `{parameter_name}`.",
        )
    return matches[0]


def _group_masks_by_image(mask_paths: FilesById, image_paths: FilesById) -> FilesById:
    """Give `a_mask.png` and `a.jpg.png` the id `a`, unless an image has their full name."""
    masks_by_id: dict[str, list[Path]] = defaultdict(list)
    for name, paths in mask_paths.items():
        candidate_ids = (name, _MASK_SUFFIX.sub("", name), derive_sample_id(name))
        masks_by_id[next(filter(image_paths.__contains__, candidate_ids), name)].extend(paths)
    return masks_by_id
