"""`data build camvid` and `data build cityscapes`, on small imitations and on the real CamVid."""

import json

import numpy as np
import pytest
from PIL import Image
from support.cli import run_cli, run_cli_expecting_error
from support.data_files import (
    assert_labels,
    build_dataset,
    make_gray_image,
    make_image,
    make_labels,
    require_dataset,
    save_image,
    write_text,
)

CAMVID_SPLITS = {"train": ["t1", "t2"], "val": ["v1"], "test": ["x1"]}
CAMVID_MASK = np.resize(np.arange(12), (12, 16))
CAMVID_LABELS = np.where(CAMVID_MASK == 11, 255, CAMVID_MASK)

CITYSCAPES_SPLITS = {
    "train": ["aachen_000000_000019", "bremen_000001_000019"],
    "val": ["lindau_000000_000019"],
    "test": ["berlin_000000_000019"],
}
EVALUATED_IDS = [7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33]
CITYSCAPES_MASK = np.resize(np.arange(34), (12, 16))
CITYSCAPES_LABELS = np.resize(
    [EVALUATED_IDS.index(value) if value in EVALUATED_IDS else 255 for value in range(34)], (12, 16)
)


@pytest.fixture(name="camvid")
def create_camvid(tmp_path):
    root = tmp_path / "SegNet/CamVid"
    for split, sample_ids in CAMVID_SPLITS.items():
        for sample_id in sample_ids:
            save_image(make_image(), root / split / f"{sample_id}.png")
            save_image(make_gray_image(CAMVID_MASK), root / f"{split}annot/{sample_id}.png")
    return root


@pytest.fixture(name="cityscapes")
def create_cityscapes(tmp_path):
    root = tmp_path / "cityscapes"
    for split, sample_ids in CITYSCAPES_SPLITS.items():
        for sample_id in sample_ids:
            stem = f"{split}/{sample_id.partition('_')[0]}/{sample_id}"
            image = make_image(seed=sum(sample_id.encode()))
            save_image(image, root / f"leftImg8bit/{stem}_leftImg8bit.png")
            save_image(
                make_gray_image(CITYSCAPES_MASK), root / f"gtFine/{stem}_gtFine_labelIds.png"
            )
            save_image(make_labels([26001]), root / f"gtFine/{stem}_gtFine_instanceIds.png")
            save_image(make_image(), root / f"gtFine/{stem}_gtFine_color.png")
            write_text(root / f"gtFine/{stem}_gtFine_polygons.json", "{}")
    return root


@pytest.mark.parametrize(
    ("options", "expected_ids"),
    [
        ([], ["t1", "t2"]),
        (["--split", "test"], ["x1"]),
        (["--split", "trainval"], ["t1", "t2", "v1"]),
    ],
)
def test_camvid_builds_split_with_void(tmp_path, camvid, options, expected_ids):
    database = build_dataset("camvid", camvid.parent, tmp_path / "db", *options)
    assert_labels(database, dict.fromkeys(expected_ids, CAMVID_LABELS))
    label_set = database.label_set
    assert label_set.class_count == 11
    assert (label_set.class_names[3], label_set.palette[3]) == ("road", (128, 64, 128))


def test_camvid_id_file_selects_from_every_split(tmp_path, camvid):
    id_file = write_text(tmp_path / "ids.txt", "x1\nt2.png")
    assert build_dataset("camvid", camvid, tmp_path / "db", "--split", id_file).ids == ("x1", "t2")


def test_camvid_reports_every_invalid_file(tmp_path, camvid):
    (camvid / "train/t1.png").unlink()
    (camvid / "valannot/v1.png").unlink()
    save_image(make_gray_image(CAMVID_MASK), camvid / "valannot/v2.png")
    save_image(make_gray_image(CAMVID_MASK + 1), camvid / "trainannot/t2.png")
    command = "data", "build", "camvid", camvid, tmp_path / "db", "--split", "trainval"
    message = run_cli_expecting_error(*command)
    for expected in ("t1.png: has no image", "v1.png: has no mask", "CamVid: 12. Expected SegNet"):
        assert expected in message


@pytest.mark.parametrize("dataset_type", ["camvid", "cityscapes"])
def test_unknown_split_error_lists_valid_splits(tmp_path, request, dataset_type):
    command = "data", "build", dataset_type, request.getfixturevalue(dataset_type), tmp_path / "db"
    message = run_cli_expecting_error(*command, "--split", "dev")
    assert "--split must be train, val, test, trainval or a file of ids, got 'dev'" in message


@pytest.mark.parametrize("split", ["train", "val"])
def test_cityscapes_maps_label_ids_to_19_classes(tmp_path, cityscapes, split):
    database = build_dataset("cityscapes", cityscapes, tmp_path / "db", "--split", split)
    assert_labels(database, dict.fromkeys(CITYSCAPES_SPLITS[split], CITYSCAPES_LABELS))
    label_set = database.label_set
    assert list(label_set.mask_values) == EVALUATED_IDS
    assert (label_set.class_names[13], label_set.palette[13]) == ("car", (0, 0, 142))


def test_cityscapes_test_split_is_unlabeled(tmp_path, cityscapes):
    (cityscapes / "gtFine").rename(tmp_path / "unused")
    database = build_dataset("cityscapes", cityscapes, tmp_path / "db", "--split", "test")
    assert (list(database.ids), database[0].labels) == (CITYSCAPES_SPLITS["test"], None)


def test_cityscapes_finds_separately_extracted_archives(tmp_path, cityscapes):
    for name in ("leftImg8bit", "gtFine"):
        (cityscapes / f"{name}_trainvaltest").mkdir()
        (cityscapes / name).rename(cityscapes / f"{name}_trainvaltest" / name)
    assert len(build_dataset("cityscapes", cityscapes, tmp_path / "db")) == 2


def test_cityscapes_reports_unknown_id_and_missing_split(tmp_path, cityscapes):
    command = "data", "build", "cityscapes", cityscapes, tmp_path / "db", "--split", "val"
    (path,) = cityscapes.glob("gtFine/val/*/*labelIds.png")
    save_image(make_gray_image(CITYSCAPES_MASK + 1), path)
    assert "34. Expected label ids from 0 to 33" in run_cli_expecting_error(*command)
    (cityscapes / "gtFine/val").rename(tmp_path / "unused")
    assert "gtFine/val: does not exist" in run_cli_expecting_error(*command)


def test_predict_writes_original_cityscapes_ids(tmp_path, cityscapes, monkeypatch):
    monkeypatch.chdir(tmp_path)
    build_dataset("cityscapes", cityscapes, "train.lmdb")
    build_dataset("cityscapes", cityscapes, "val.lmdb", "--split", "val")
    run_cli(
        *[
            "train",
            "small",
            "--data",
            "train.lmdb",
            "--out",
            "run",
            "--iterations",
            "1",
            "--crop",
            "17",
        ]
    )
    run_cli("predict", "run", "--data", "val.lmdb", "--out", "predictions")
    with Image.open("predictions/lindau_000000_000019.png") as prediction:
        assert set(np.array(prediction).flat) <= set(EVALUATED_IDS)
    run_cli("score", "predictions", "--data", "val.lmdb", "--json", "score.json")
    run_cli("eval", "run", "--data", "val.lmdb", "--json", "eval.json")
    actual, expected = (json.loads((tmp_path / f"{n}.json").read_text()) for n in ("score", "eval"))
    assert actual["confusion"] == expected["confusion"]


def test_real_camvid_matches_its_masks_and_its_list_file(tmp_path):
    root = require_dataset("camvid")
    database = build_dataset("camvid", root, tmp_path / "db", "--split", "val")
    masks = {path.stem: np.array(Image.open(path)) for path in sorted(root.glob("valannot/*.png"))}
    assert len(masks) == 101
    assert_labels(database, {name: np.where(m == 11, 255, m) for name, m in masks.items()})
    lines = [
        f"{label} {name}" for label, name in enumerate([*database.label_set.class_names, "void"])
    ]
    options = "--root", root, "--classes", write_text(tmp_path / "classes.txt", "\n".join(lines))
    from_list = build_dataset("list", root / "val.txt", tmp_path / "list", *options)
    assert from_list.sample_digests == database.sample_digests
