"""The Semantic Boundaries Dataset (Hariharan et al., 2011): more labels for VOC's images."""

import zlib
from functools import partial
from pathlib import Path

import numpy as np

from segaware.data.build import DatasetIndex, LabelFile, SampleFiles
from segaware.data.label_set import Labels
from segaware.data.sources.layout import find_root, has_jpeg, read_split_ids
from segaware.data.sources.voc_classes import VOC
from segaware.utils.error_reporting import report_file_errors
from segaware.utils.errors import FileError
from segaware.utils.paths import path_exists


def index_sbd_dataset(source: Path, split: str | None = None) -> DatasetIndex:
    """Index one of SBD's own splits. Both contain images of VOC's val split."""
    root = find_sbd_root(source)
    split = split or "train"
    if split == "train_aug" and not path_exists(root / "train_aug.txt"):
        raise FileError(
            source, f"train_aug needs VOC too: segaware data build voc VOC DB --sbd {source}"
        )
    samples = [locate_sbd_sample(root, sample_id) for sample_id in _read_split(root, split)]
    return DatasetIndex(f"SBD, {Path(split).stem} (may contain images of VOC val)", VOC, samples)


def find_sbd_root(source: Path) -> Path:
    return find_root(source, "SBD", "cls", "img")


def read_sbd_ids(root: Path) -> list[str]:
    return [*_read_split(root, "train"), *_read_split(root, "val")]


def _read_split(root: Path, split: str) -> list[str]:
    return read_split_ids(split, [root], partial(has_jpeg, root / "img"))


def locate_sbd_sample(root: Path, sample_id: str) -> SampleFiles:
    labels = LabelFile(root / "cls" / f"{sample_id}.mat", read_sbd_labels)
    return SampleFiles(sample_id, root / "img" / f"{sample_id}.jpg", labels)


def read_sbd_labels(path: Path) -> Labels:
    from scipy.io.matlab import MatReadError, loadmat  # Slow to import, and only SBD needs it.

    with report_file_errors(path, "read it"), path.open("rb") as file:
        try:
            labels = np.asarray(loadmat(file)["GTcls"]["Segmentation"][0, 0], np.float64)
        except (
            MatReadError,
            NotImplementedError,
            zlib.error,
            LookupError,
            TypeError,
            ValueError,
        ) as error:
            raise FileError(
                path, f"is not a MAT-file with GTcls.Segmentation ({error}). Copy it again."
            ) from error
    if labels.ndim != 2 or not np.isin(labels, [*range(VOC.class_count), VOC.void_label]).all():
        raise FileError(path, "GTcls.Segmentation is not a matrix of the classes 0 to 20")
    return labels.astype(np.uint16)
