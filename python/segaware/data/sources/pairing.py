"""Pairing image files with mask files by sample id."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from segaware.data.build import LabelFile, SampleFiles
from segaware.data.label_mapping import LabelMapping
from segaware.data.masks import read_mask
from segaware.utils.error_reporting import format_truncated_list
from segaware.utils.errors import FileError, UserError

type FilesById = Mapping[str, Sequence[Path]]


@dataclass(frozen=True)
class ImageMaskPair:
    id: str
    image_path: Path
    mask_path: Path | None


def pair_files(
    image_directory: Path,
    images: FilesById,
    mask_directory: Path | None,
    masks: FilesById,
    sample_ids: Sequence[str] | None = None,
) -> tuple[list[ImageMaskPair], list[UserError]]:
    """Return the pairs, and an error for each id whose image or mask is missing or duplicated.

    `mask_directory` is None for an unlabeled data set. `sample_ids` defaults to every id.
    """
    if not images:
        raise FileError(image_directory, "contains no images")
    if mask_directory and masks.keys().isdisjoint(images):
        hint = f"Its first mask is '{next(iter(masks))}'." if masks else "It contains no masks."
        raise FileError(
            mask_directory,
            f"has no mask with the name of an image in {image_directory}, such "
            f"as '{next(iter(images))}'. {hint}",
        )
    pairs = []
    errors: list[UserError] = []
    for sample_id in sample_ids or sorted({*images, *masks}):
        image_paths, mask_paths = images.get(sample_id, ()), masks.get(sample_id, ())
        if not image_paths:
            subject = mask_paths[0] if mask_paths else f"'{sample_id}', which the split lists"
            errors.append(
                FileError(subject, f"has no image in {image_directory}. Add it, or remove this.")
            )
        elif mask_directory and not mask_paths:
            errors.append(
                FileError(
                    image_paths[0], f"has no mask. Add it to {mask_directory}, or remove the image."
                )
            )
        elif len(image_paths) > 1 or len(mask_paths) > 1:
            duplicates = format_truncated_list(image_paths if len(image_paths) > 1 else mask_paths)
            errors.append(
                FileError(duplicates, f"all have the id '{sample_id}'. Keep one, or rename them.")
            )
        else:
            pairs.append(ImageMaskPair(sample_id, image_paths[0], next(iter(mask_paths), None)))
    return pairs, errors


def validate_split_ids(
    source: Path, available_ids: Collection[str], split: str, split_ids: Sequence[str]
) -> None:
    """Raise one error, instead of one for each id, if `source` has none of `split_ids`."""
    if available_ids and set(available_ids).isdisjoint(split_ids):
        raise FileError(
            source,
            f"has none of the ids that the split '{split}' lists, such as "
            f"'{split_ids[0]}'. Its first id is '{next(iter(available_ids))}'.",
        )


def create_sample_files(pairs: Sequence[ImageMaskPair], mapping: LabelMapping) -> list[SampleFiles]:
    read_labels = partial(read_mask, mapping=mapping)
    return [
        SampleFiles(
            pair.id,
            pair.image_path,
            LabelFile(pair.mask_path, read_labels) if pair.mask_path else None,
        )
        for pair in pairs
    ]
