"""PASCAL VOC's segmentation task, alone or with SBD's extra labels."""

from functools import partial
from pathlib import Path

from segaware.data.build import DatasetIndex, LabelFile, SampleFiles
from segaware.data.masks import read_mask
from segaware.data.sources.layout import find_root, has_jpeg, read_split_ids
from segaware.data.sources.sbd import find_sbd_root, locate_sbd_sample, read_sbd_ids
from segaware.data.sources.voc_classes import VOC, VOC_MAPPING
from segaware.utils.errors import FileError
from segaware.utils.paths import glob_directory, is_directory, path_exists

_AUGMENTED_SPLITS = ("train_aug", "trainaug")
_SPLIT_DIRECTORY = "ImageSets/Segmentation"
_read_labels = partial(read_mask, mapping=VOC_MAPPING)


def index_voc_dataset(
    source: Path, split: str | None = None, sbd_directory: Path | None = None
) -> DatasetIndex:
    """With `sbd_directory`, the default split is train_aug: SBD and VOC train, minus VOC val."""
    root = find_root(source, "PASCAL VOC", "JPEGImages")
    split = split or ("train_aug" if sbd_directory else "train")
    sbd_root = find_sbd_root(sbd_directory) if sbd_directory else None
    if split in _AUGMENTED_SPLITS:
        sample_ids = _read_augmented_ids(root, split, sbd_root)
    else:
        sample_ids = _read_split(root, split)
    samples = [_locate_sample(root, sbd_root, sample_id) for sample_id in sample_ids]
    # Missing labels in a train or val split mean an incomplete copy, which the build reports.
    has_labels = any(
        sample.label_file and path_exists(sample.label_file.path) for sample in samples
    )
    if not has_labels and not Path(split).stem.startswith(("train", "val")):
        samples = [SampleFiles(sample.id, sample.image_path, None) for sample in samples]
    return DatasetIndex(
        f"PASCAL VOC{' with SBD' if sbd_directory else ''}, {Path(split).stem}", VOC, samples
    )


def _read_split(root: Path, split: str) -> list[str]:
    return read_split_ids(split, [root / _SPLIT_DIRECTORY], partial(has_jpeg, root / "JPEGImages"))


def _read_augmented_ids(root: Path, split: str, sbd_root: Path | None) -> list[str]:
    if sbd_root:
        extra_ids = read_sbd_ids(sbd_root)
    elif path_exists(root / _SPLIT_DIRECTORY / f"{split}.txt"):
        extra_ids = _read_split(root, split)
    elif is_directory(root / "SegmentationClassAug"):
        extra_ids = [
            path.stem for path in glob_directory(root / "SegmentationClassAug", "[!.]*.png")
        ]
    else:
        raise FileError(root, f"{split} needs SBD's labels. Specify `sbd_directory`.")
    return sorted({*extra_ids, *_read_split(root, "train")} - set(_read_split(root, "val")))


def _locate_sample(root: Path, sbd_root: Path | None, sample_id: str) -> SampleFiles:
    """Prefer VOC's own labels, which are more precise and have void outlines."""
    image_path = root / "JPEGImages" / f"{sample_id}.jpg"
    mask_path = root / "SegmentationClass" / f"{sample_id}.png"
    if not path_exists(mask_path):
        converted_path = root / "SegmentationClassAug" / f"{sample_id}.png"
        if sbd_root and path_exists(sbd_root / "cls" / f"{sample_id}.mat"):
            return locate_sbd_sample(sbd_root, sample_id)
        if path_exists(converted_path):
            mask_path = converted_path
    return SampleFiles(sample_id, image_path, LabelFile(mask_path, _read_labels))
