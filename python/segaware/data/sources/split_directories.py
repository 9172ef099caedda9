"""Data sets that have a directory of images and a directory of masks for each split."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from segaware.data.sources.pairing import FilesById, ImageMaskPair, pair_files, validate_split_ids
from segaware.data.text_files import read_ids
from segaware.utils.errors import FileError, UserError
from segaware.utils.paths import is_directory, path_exists

SPLIT_NAMES = ("train", "val", "test")
_SPLIT_DIRECTORIES = {name: (name,) for name in SPLIT_NAMES} | {"trainval": ("train", "val")}

# Maps a split's name to its directory and to the files in that directory.
type FileLister = Callable[[str], tuple[Path, FilesById]]


def pair_split_files(
    split: str, list_images: FileLister, list_masks: FileLister | None
) -> tuple[list[ImageMaskPair], list[UserError]]:
    """Return the pairs and errors of `split`, which is a name or a file of ids from any split.

    `list_masks` is None for an unlabeled split.
    """
    names = _SPLIT_DIRECTORIES.get(split)
    if not names and (not path_exists(Path(split)) or is_directory(Path(split))):
        raise UserError(
            f"`split` must be {', '.join(_SPLIT_DIRECTORIES)} or a file of ids, got '{split}'"
        )
    image_directory, images = _merge_splits(list_images, names)
    mask_directory, masks = _merge_splits(list_masks, names) if list_masks else (None, {})
    sample_ids = None
    if not names:
        sample_ids = read_ids(Path(split), images.__contains__)
        validate_split_ids(image_directory, images, split, sample_ids)
    return pair_files(image_directory, images, mask_directory, masks, sample_ids)


def _merge_splits(list_files: FileLister, names: tuple[str, ...] | None) -> tuple[Path, FilesById]:
    """Return the directory that contains the splits, and their files. None means any that exist."""
    merged: dict[str, list[Path]] = defaultdict(list)
    for name in names or SPLIT_NAMES:
        directory, files = list_files(name)
        if names and not files:
            cause = "contains no images" if is_directory(directory) else "does not exist"
            raise FileError(directory, cause)
        for sample_id, paths in files.items():
            merged[sample_id] += paths
    return directory if names and len(names) == 1 else directory.parent, merged
