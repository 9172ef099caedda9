"""VOC, SBD and Stanford Background: small imitations, then samples of the real sets."""

import numpy as np
import pytest
from PIL import Image
from scipy.io import loadmat, savemat
from support.cli import run_cli_expecting_error
from support.data_files import (
    assert_labels,
    build_dataset,
    make_gray_image,
    make_image,
    make_labels,
    make_palette_image,
    require_dataset,
    save_image,
    write_text,
)

from segaware.data.label_set import compute_voc_color

VOC_SPLITS = {"train": ["t1", "t2"], "val": ["v1", "v2"], "test": ["x1"]}
SBD_SPLITS = {"train": ["s1", "t1", "v1"], "val": ["s2", "v2"]}
VOC_LABELS, SBD_LABELS = make_labels([0, 15, 255]), make_labels([0, 20], seed=1)


@pytest.fixture(name="voc")
def create_voc(tmp_path):
    root = tmp_path / "VOCdevkit/VOC2012"
    for split, ids in VOC_SPLITS.items():
        write_text(root / f"ImageSets/Segmentation/{split}.txt", "\n".join(ids))
        for name in ids:
            save_image(make_image(), root / f"JPEGImages/{name}.jpg")
            if split != "test":
                mask = make_palette_image(
                    VOC_LABELS, [compute_voc_color(index) for index in range(256)]
                )
                save_image(mask, root / f"SegmentationClass/{name}.png")
    return root


@pytest.fixture(name="sbd")
def create_sbd(tmp_path):
    root = tmp_path / "benchmark_RELEASE/dataset"
    (root / "cls").mkdir(parents=True)
    for split, ids in SBD_SPLITS.items():
        write_text(root / f"{split}.txt", "\n".join(ids))
        for name in ids:
            save_image(make_image(), root / f"img/{name}.jpg")
            fields = {"Boundaries": 0, "Segmentation": SBD_LABELS.astype(np.uint8)}
            savemat(root / f"cls/{name}.mat", {"GTcls": fields})
    return root


@pytest.mark.parametrize("ancestor", [".", "..", "../.."])
def test_voc_reads_palette_indices_from_root_or_ancestor(tmp_path, voc, ancestor):
    database = build_dataset("voc", (voc / ancestor).resolve(), tmp_path / "db")
    assert_labels(database, {"t1": VOC_LABELS, "t2": VOC_LABELS})
    assert database.label_set.class_names[15] == "person"


def test_voc_test_builds_without_labels(tmp_path, voc):
    database = build_dataset("voc", voc, tmp_path / "db", "--split", "test")
    assert (database.ids, database.is_labeled, database[0].labels) == (("x1",), False, None)


def test_voc_val_without_its_labels_is_an_error(tmp_path, voc):
    (voc / "SegmentationClass").rename(voc / "elsewhere")
    message = run_cli_expecting_error(
        "data", "build", "voc", voc, tmp_path / "db", "--split", "val"
    )
    assert "v1.png: cannot read it" in message and "v2.png" in message


def test_train_aug_excludes_val_and_prefers_voc_labels(tmp_path, voc, sbd):
    expected = {"s1": SBD_LABELS, "s2": SBD_LABELS, "t1": VOC_LABELS, "t2": VOC_LABELS}
    assert_labels(build_dataset("voc", voc, tmp_path / "db", "--sbd", sbd.parent), expected)


def test_train_aug_reads_converted_masks(tmp_path, voc):
    command = "data", "build", "voc", voc, tmp_path / "db", "--split", "train_aug"
    assert "--sbd" in run_cli_expecting_error(*command)
    for name in ("s1", "t1", "v1"):
        save_image(make_image(), voc / f"JPEGImages/{name}.jpg")
        save_image(make_gray_image(SBD_LABELS), voc / f"SegmentationClassAug/{name}.png")
    assert_labels(
        build_dataset(*command[2:]), {"s1": SBD_LABELS, "t1": VOC_LABELS, "t2": VOC_LABELS}
    )


def test_sbd_builds_split_and_reports_corrupt_files(tmp_path, sbd):
    database = build_dataset("sbd", tmp_path, tmp_path / "db", "--split", "val")
    assert_labels(database, {"s2": SBD_LABELS, "v2": SBD_LABELS})
    write_text(sbd / "cls/s1.mat", "")
    savemat(sbd / "cls/t1.mat", {"GTinst": 1})
    (sbd / "cls/v1.mat").write_bytes((sbd / "cls/v1.mat").read_bytes()[:200])
    assert "3 errors" in run_cli_expecting_error("data", "build", "sbd", sbd, tmp_path / "db2")


def test_find_root_rejects_missing_or_multiple_roots(tmp_path, voc):
    assert "not a SBD set" in run_cli_expecting_error("data", "build", "sbd", voc, tmp_path / "db")
    (voc.parent / "VOC2007/JPEGImages").mkdir(parents=True)
    assert "Specify one" in run_cli_expecting_error(
        "data", "build", "voc", voc.parent, tmp_path / "db"
    )


def test_stanford_reads_regions_and_reports_invalid_matrices(tmp_path):
    root = tmp_path / "iccv09Data"
    for name, text in {"007": "0 7\n-1 3\n", "8": "0 8\n0 0", "9": "0 1\n2", "10": ""}.items():
        save_image(make_image(2, 2), root / f"images/{name}.jpg")
        write_text(root / f"labels/{name}.regions.txt", text)
        write_text(root / f"labels/{name}.layers.txt", "1 1\n1 1")
    write_text(tmp_path / "val.txt", "007")
    database = build_dataset("stanford", root, tmp_path / "db", "--split", "val")
    assert_labels(database, {"007": [[0, 7], [255, 3]]})
    message = run_cli_expecting_error("data", "build", "stanford", tmp_path, tmp_path / "all")
    for part in [
        "8.regions.txt: has the label 8",
        "9.regions.txt: is not a",
        "10.regions.txt: is empty",
    ]:
        assert part in message


def test_real_voc_matches_its_masks(tmp_path):
    root = require_dataset("pascal_voc/VOCdevkit/VOC2012")
    ids = (root / "ImageSets/Segmentation/val.txt").read_text().split()
    expected = {name: np.array(Image.open(root / f"SegmentationClass/{name}.png")) for name in ids}
    assert_labels(build_dataset("voc", root.parent, tmp_path / "db", "--split", "val"), expected)


def test_real_sbd_matches_its_mat_file(tmp_path):
    root = require_dataset("sbd/benchmark_RELEASE/dataset")
    ground_truth = loadmat(root / "cls/2008_000051.mat", simplify_cells=True)["GTcls"]
    database = build_dataset("sbd", require_dataset("sbd"), tmp_path / "db", "--split", "val")
    assert_labels(database, {"2008_000051": ground_truth["Segmentation"]})
    assert set(database[0].labels.flat) == {0, *np.atleast_1d(ground_truth["CategoriesPresent"])}


def test_real_stanford_matches_its_region_files(tmp_path):
    root = require_dataset("stanford_background")
    database = build_dataset("stanford", root, tmp_path / "db", "--split", root / "val.txt")
    assert list(database.ids) == (root / "val.txt").read_text().split()
    for index in range(0, len(database), 20):
        rows = (root / f"iccv09Data/labels/{database.ids[index]}.regions.txt").read_text()
        expected = [[int(n) % 256 for n in row.split()] for row in rows.splitlines()]
        assert database[index].labels.tolist() == expected
