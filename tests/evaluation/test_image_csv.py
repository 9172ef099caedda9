"""Dice, precision and recall, in the terminal, the JSON and `score --csv`."""

import csv
import json

import numpy as np
import pytest
from support.cli import run_cli, run_cli_expecting_error
from support.data_files import make_gray_image, make_image, save_image

from segaware.data import Database, LabelSet, Sample, write_database
from segaware.evaluation import score_predictions

CLASS_NAMES = ["=2+2", "007", "missed"]
# Each id's ground truth and prediction.
PAIRS = {
    "007": ([0, 0, 0, 1, 1, 255], [0, 0, 1, 1, 1, 2]),
    "1E5": ([0, 0, 0, 0, 0, 0], [0, 0, 0, 0, 0, 0]),
    "=1+1": ([0, 0, 0, 0, 2, 2], [0, 0, 0, 1, 0, 0]),
    '@é,"x"': ([255] * 6, [0] * 6),
}


@pytest.fixture(scope="module", name="root")
def create_root(tmp_path_factory):
    root, samples = tmp_path_factory.mktemp("csv"), []
    for name, (expected, actual) in PAIRS.items():
        samples.append(Sample(name, make_image(1, 6), np.uint16([expected])))
        save_image(make_gray_image(np.uint16([actual])), root / "predictions" / f"{name}.png")
    write_database(root / "db", LabelSet.from_names(CLASS_NAMES), samples)
    return root


def run_score(root, *options):
    return run_cli("score", root / "predictions", "--data", root / "db", *options)


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_score_reports_dice_precision_recall_and_missed_class(root, tmp_path):
    stdout = " ".join(run_score(root, "--json", tmp_path / "scores.json").split())
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert scores["class_precision"] == [11 / 13, 2 / 4, None]
    assert scores["class_recall"] == [11 / 13, 1, 0]
    assert scores["class_dice"] == pytest.approx([22 / 26, 4 / 6, 0])
    assert scores["mean_dice"] == pytest.approx((22 / 26 + 4 / 6) / 3)
    assert scores["never_predicted"] == ["missed"]
    assert "IoU Dice precision recall" in stdout and "007 50.00 66.67 50.00 100.00" in stdout
    assert "Present but never predicted: missed" in stdout


def test_csv_rows_match_definitions_and_leave_undefined_scores_empty(root, tmp_path):
    run_score(root, "--csv", tmp_path / "scores.csv")
    for row, pair in zip(read_rows(tmp_path / "scores.csv"), PAIRS.values(), strict=True):
        expected, actual = np.array(pair)[:, np.array(pair[0]) != 255]
        ratios = {"pixel_accuracy": ((expected == actual).sum(), len(expected))}
        for label, name in enumerate(CLASS_NAMES):
            true, predicted = (expected == label).sum(), (actual == label).sum()
            correct = ((expected == label) & (actual == label)).sum()
            ratios |= {
                f"iou:{name}": (correct, true + predicted - correct),
                f"dice:{name}": (2 * correct, true + predicted),
                f"precision:{name}": (correct, predicted),
                f"recall:{name}": (correct, true),
                f"true_pixels:{name}": (true, 1),
                f"predicted_pixels:{name}": (predicted, 1),
            }
        for metric in "iou", "dice":
            values = [a / b for key, (a, b) in ratios.items() if key.startswith(metric) and b]
            ratios[f"mean_{metric}"] = sum(values), len(values)
        ratios["scored_pixels"] = len(expected), 1
        cells = {key: float(cell) if cell else None for key, cell in row.items() if key != "id"}
        assert cells == pytest.approx({k: a / b if b else None for k, (a, b) in ratios.items()})


def test_csv_cells_never_start_with_user_text(root, tmp_path):
    score_predictions(root / "predictions", Database(root / "db"), csv_path=str(tmp_path / "a.csv"))
    rows = read_rows(tmp_path / "a.csv")
    assert [row["id"] for row in rows] == [f"'{name}" for name in PAIRS]
    assert all(column[0].isalpha() for column in rows[0])
    assert (tmp_path / "a.csv").read_bytes().startswith(b"\xef\xbb\xbf")


def test_csv_replaces_only_its_own_files(root, tmp_path):
    path, command = tmp_path / "a.csv", ("score", root / "predictions", "--data", root / "db")
    for _ in range(2):
        run_cli(*command, "--csv", path)
    message = run_cli_expecting_error(*command, "--csv", tmp_path / "b", "--json", tmp_path / "b")
    assert "is named for both --json and --csv" in message
    path.write_text("id,age\n1,2\n")
    assert "a.csv: exists" in run_cli_expecting_error(*command, "--csv", path)
    assert path.read_text() == "id,age\n1,2\n" and list(tmp_path.iterdir()) == [path]
