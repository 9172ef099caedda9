"""DeepLab's list files: an image and its mask on each line, relative to a root directory."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from segaware.data.build import DatasetIndex
from segaware.data.class_list import read_class_list
from segaware.data.images import IMAGE_SUFFIXES
from segaware.data.sources.custom_masks import find_class_list, index_custom_masks
from segaware.data.sources.layout import read_split_ids
from segaware.data.sources.list_paths import PathResolver, find_path_resolver
from segaware.data.sources.pairing import ImageMaskPair, validate_split_ids
from segaware.data.sources.voc_classes import VOC_MAPPING
from segaware.data.text_files import (
    derive_sample_id,
    find_table,
    list_uncommented_candidates,
    read_lines,
)
from segaware.utils.errors import FileError, UserError
from segaware.utils.paths import path_exists

# Paths may contain spaces, so the image suffix marks the end of a path.
_PATH = rf"""["']?(.+?(?:{"|".join(map(re.escape, sorted(IMAGE_SUFFIXES)))}))["']?"""
_PAIR = re.compile(rf"{_PATH}[\s,;|]+{_PATH}", re.IGNORECASE)
_SINGLE = re.compile(_PATH, re.IGNORECASE)
_IMAGE_HEADING = re.compile(r"(image|img)s?(path|file|filename|name)?|path|file|filename")
_MASK_HEADING = re.compile(r"(mask|label|annotation|segmentation|gt)s?(path|file|filename|name)?")
_MAX_LINE_LENGTH = 8200  # Two paths of PATH_MAX bytes.
_NO_PAIRS_MESSAGE = "has no line of the form '<image file> <mask file>'"

_LineCandidates = Mapping[int, Sequence[str]]  # `list_uncommented_candidates`, by line number.


def index_list_dataset(
    source: Path,
    split: str | None = None,
    class_list_path: Path | None = None,
    root_directory: Path | None = None,
) -> DatasetIndex:
    """Without a class list, the classes are VOC's, as in DeepLab's own lists."""
    line_candidates = _list_line_candidates(source)
    resolver = find_path_resolver(
        source, root_directory, _list_image_names(source, line_candidates)
    )
    lines, errors = _parse_lines(source, resolver, line_candidates)
    pairs = [
        ImageMaskPair(
            name,
            resolver.resolve_path(names[0]),
            resolver.resolve_path(names[1]) if names[1:] else None,
        )
        for name, names in zip(
            _derive_unique_ids([names[0] for names in lines]), lines, strict=True
        )
    ]
    if split:
        pairs_by_id = {pair.id: pair for pair in pairs}
        ids = read_split_ids(split, [source.parent], pairs_by_id.__contains__)
        validate_split_ids(source, pairs_by_id, split, ids)
        errors += [
            FileError(source, f"has no image '{i}', which {split} lists")
            for i in ids
            if i not in pairs_by_id
        ]
        pairs = [pairs_by_id[name] for name in ids if name in pairs_by_id]
    class_list_path = class_list_path or find_class_list(source.parent, resolver.root_directory)
    if class_list_path:
        return index_custom_masks(source.name, pairs, read_class_list(class_list_path), errors)
    mapping = replace(
        VOC_MAPPING, source_name="PASCAL VOC (for other classes, use `class_list_path`)"
    )
    return index_custom_masks(f"{source.name}, with VOC's classes", pairs, mapping, errors)


def _list_line_candidates(source: Path) -> _LineCandidates:
    """Return each line's candidates. A table's rows are reduced to their image and mask."""
    lines = list(read_lines(source))
    table = find_table(source, lines, lambda cells: bool(_find_columns(cells)))
    if table:
        (_, headings), *rows = table
        columns = _find_columns(headings)
        # A row of one cell is a comment, or a pair that is separated by a space.
        lines = [
            (number, "\t".join(cells[i] for i in columns if i < len(cells)) or ",".join(cells))
            for number, cells in rows
        ]
    return {number: list_uncommented_candidates(line) for number, line in lines}


def _find_columns(headings: Sequence[str]) -> list[int]:
    """Return the indices of the image's column and the mask's, or [] if either is ambiguous."""
    words = [re.sub(r"[\W_]", "", heading.lower()) for heading in headings]
    images = [i for i, word in enumerate(words) if _IMAGE_HEADING.fullmatch(word)]
    masks = [i for i, word in enumerate(words) if _MASK_HEADING.fullmatch(word)]
    return images + masks if len(images) == len(masks) == 1 else []


def _parse_lines(
    source: Path, resolver: PathResolver, line_candidates: _LineCandidates
) -> tuple[list[tuple[str, ...]], list[UserError]]:
    lines: dict[int, tuple[str, ...]] = {}
    first_line_by_image: dict[str, int] = {}
    errors: list[UserError] = []
    texts = (
        (number, _choose_candidate(resolver, texts)) for number, texts in line_candidates.items()
    )
    for position, (number, text) in enumerate(item for item in texts if item[1]):
        names = _split_line(text)
        if not names:
            if (
                position
                or not re.match(r"\W*(image|img|file|path)", text, re.IGNORECASE)
                or "/" in text
            ):
                errors.append(FileError(source, "is not '<image file> <mask file>'", number))
        elif (first := first_line_by_image.setdefault(names[0], number)) != number:
            errors.append(FileError(source, f"{names[0]} is on line {first} too", number))
        else:
            lines[number] = names
    if not lines:
        raise FileError(source, _NO_PAIRS_MESSAGE)
    if any(names[1:] for names in lines.values()):
        unlabeled_lines = [number for number, names in lines.items() if not names[1:]]
        errors += [
            FileError(source, "has no mask, but other lines have. Add it.", n)
            for n in unlabeled_lines
        ]
    return list(lines.values()), errors


def _split_line(text: str) -> tuple[str, ...]:
    if len(text) > _MAX_LINE_LENGTH or not _SINGLE.fullmatch(text):
        return ()
    match = _PAIR.fullmatch(text) or _SINGLE.fullmatch(text)
    assert match
    return tuple(name.replace("\\", "/") for name in match.groups())


def _choose_candidate(resolver: PathResolver, texts: Sequence[str]) -> str:
    """`#` starts a comment, unless it is part of the name of an existing file."""
    if len(texts) == 1:
        return texts[0]

    def count_existing_files(text: str) -> int:
        return sum(path_exists(resolver.resolve_path(name)) for name in _split_line(text))

    # A line that is commented out may still name an existing mask, so its image decides.
    candidates = [
        text
        for text in texts[1:]
        if (names := _split_line(text)) and path_exists(resolver.resolve_path(names[0]))
    ]
    return max([texts[0], *candidates], key=count_existing_files)


def _list_image_names(source: Path, line_candidates: _LineCandidates) -> list[str]:
    names = [
        paths[0]
        for texts in line_candidates.values()
        for text in texts
        if (paths := _split_line(text))
    ]
    if not names:
        raise FileError(source, _NO_PAIRS_MESSAGE)
    return sorted(names, key=lambda name: name.startswith("#"))  # Those are probably comments.


def _derive_unique_ids(images: Sequence[str]) -> list[str]:
    """Return the file stems, with the fewest parent directories that make them unique."""
    paths = [
        [part for part in derive_sample_id(image).split("/") if part.strip(".")] for image in images
    ]
    for depth in range(1, max(map(len, paths)) + 1):
        ids = ["/".join(parts[-depth:]) for parts in paths]
        if len(set(ids)) == len(ids):
            break
    return ids
