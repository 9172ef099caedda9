"""Locating a data set's root directory, split files and images."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from segaware.data.images import IMAGE_SUFFIXES
from segaware.data.text_files import derive_sample_id, read_ids
from segaware.utils.error_reporting import format_truncated_list, report_file_errors
from segaware.utils.errors import FileError, UserError
from segaware.utils.paths import glob_directory, is_directory, path_exists

_MAX_ROOT_DEPTH = 2


def require_directory(source: Path) -> None:
    if not is_directory(source):
        raise FileError(source, "is not a directory" if path_exists(source) else "does not exist")


def find_root(source: Path, dataset_name: str, *markers: str) -> Path:
    """Return the directory, at most two levels below `source`, that contains all `markers`."""
    require_directory(source)
    candidates = [source]
    for _ in range(_MAX_ROOT_DEPTH + 1):
        # Path.is_dir and Path.glob skip unreadable subdirectories, such as lost+found.
        roots = [path for path in candidates if all((path / marker).is_dir() for marker in markers)]
        if len(roots) > 1:
            raise FileError(
                source,
                f"has several {dataset_name} sets. Specify one: {format_truncated_list(roots)}",
            )
        if roots:
            return roots[0]
        candidates = sorted(child for directory in candidates for child in directory.glob("[!.]*/"))
    for marker in markers:
        path_exists(source / marker)  # Raises if `source` itself is inaccessible.
    expected = " and ".join(f"{marker}/" for marker in markers)
    raise FileError(source, f"is not a {dataset_name} set: no directory contains {expected}")


def find_split_file(split: str, directories: Sequence[Path]) -> Path:
    """Return the file of ids for `split`: the list of that name in `directories`, or a path."""
    list_paths = [directory / name for directory in directories for name in (f"{split}.txt", split)]
    is_name = Path(split).name == split and not Path(split).suffix
    for path in [*list_paths, Path(split)] if is_name else [Path(split), *list_paths]:
        if path_exists(path) and not is_directory(path):
            return path
    names = sorted(
        {path.stem for directory in directories for path in glob_directory(directory, "*.txt")}
    )
    hint = (
        f"The lists there are: {format_truncated_list(names, 12)}."
        if names
        else "There are no lists there."
    )
    raise UserError(
        f"`split` {split}: is neither a file of ids nor a list in {directories[0]}. {hint}"
    )


def read_split_ids(
    split: str, directories: Sequence[Path], has_image: Callable[[str], bool]
) -> list[str]:
    return read_ids(find_split_file(split, directories), has_image)


def has_jpeg(directory: Path, sample_id: str) -> bool:
    return path_exists(directory / f"{sample_id}.jpg")


def find_image_files(directory: Path) -> dict[str, list[Path]]:
    """Return the images in and below `directory`, by sample id. Hidden files are skipped."""
    files = defaultdict(list)
    for path in _walk_images(directory, ()):
        files[derive_sample_id(path.relative_to(directory).as_posix())].append(path)
    return dict(sorted(files.items()))


def _walk_images(directory: Path, ancestors: tuple[Path, ...]) -> Iterable[Path]:
    if directory.resolve() in ancestors:  # A symbolic link to an ancestor.
        return
    with report_file_errors(directory, "read the directory"):
        entries = sorted(os.scandir(directory), key=lambda entry: entry.name)
    for entry in entries:
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            continue
        if entry.is_dir():
            yield from _walk_images(directory / entry.name, (*ancestors, directory.resolve()))
        elif Path(entry.name).suffix.lower() in IMAGE_SUFFIXES:
            yield directory / entry.name
