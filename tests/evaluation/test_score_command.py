"""`segaware score` and `compare`, on directories of PNGs."""

import json

import numpy as np
import pytest
from evaluation import definitions
from support.cli import run_cli, run_cli_expecting_error
from support.data_files import (
    make_gray_image,
    make_image,
    make_labels,
    make_palette_image,
    save_image,
)

from segaware.data import LabelSet, Sample, write_database
from segaware.evaluation import colourise

LABEL_SET = LabelSet.from_names(["a", "b", "c"])
PAIRS = {
    f"é {n}": (make_labels([0, 1, 2, 255], seed=n), make_labels([0, 1], seed=n + 1))
    for n in range(30)
}


@pytest.fixture(scope="module", name="database")
def create_database(tmp_path_factory):
    path = tmp_path_factory.mktemp("ground_truth") / "db"
    write_database(
        path, LABEL_SET, [Sample(name, make_image(), t) for name, (t, _) in PAIRS.items()]
    )
    return path


def write_predictions(directory, encode=make_gray_image, pair_index=1):
    for name, pair in PAIRS.items():
        save_image(encode(pair[pair_index]), directory / f"{name}.png")
    return directory


def run_with_json(tmp_path, *command):
    """Return the command's JSON output and its stdout."""
    stdout = run_cli(*command, "--json", tmp_path / "out/scores.json")
    return json.loads((tmp_path / "out/scores.json").read_text()), stdout


@pytest.mark.parametrize(
    "encode",
    [
        make_gray_image,
        np.uint16,
        lambda x: make_palette_image(x, LABEL_SET.palette[::-1]),
        lambda x: colourise(x, LABEL_SET),
    ],
)
def test_score_accepts_gray_palette_and_rgb_pngs(tmp_path, database, encode):
    directory = write_predictions(tmp_path / "p", encode)
    scores, stdout = run_with_json(tmp_path, "score", directory, "--data", database)
    expected = definitions.compute_mean_iou(PAIRS.values(), [True] * len(PAIRS))
    assert scores["mean_iou"] == pytest.approx(expected)
    assert {"pixel_accuracy", "class_accuracy", "class_iou", "confusion", "trimap"} < scores.keys()
    assert f"mean IoU {100 * expected:.2f}" in " ".join(stdout.split())


def test_score_of_ground_truth_is_one(tmp_path, database):
    directory = write_predictions(tmp_path / "p", pair_index=0)
    scores, _ = run_with_json(tmp_path, "score", directory, "--data", database)
    assert scores["mean_iou"] == scores["boundary_iou"] == scores["trimap"]["1"] == 1


def test_score_lists_every_invalid_prediction(tmp_path, database):
    directory = write_predictions(tmp_path / "p")
    (directory / "é 1.png").unlink()
    save_image(make_gray_image(np.zeros((16, 12))), directory / "é 2.png")
    save_image(make_gray_image(np.full((12, 16), 3)), directory / "é 3.png")
    save_image(make_gray_image(np.full((12, 16), 255)), directory / "é 29.png")
    message = run_cli_expecting_error(
        "score", directory, "--data", database, "--json", tmp_path / "s.json"
    )
    for part in [
        "1.png: cannot read",
        "2.png: is 12x16",
        "3.png: has values",
        "29.png: predicts void",
    ]:
        assert part in message
    assert list(tmp_path.iterdir()) == [directory]


def test_score_validates_json_path_first(tmp_path):
    message = run_cli_expecting_error("score", "missing", "--data", "missing", "--json", tmp_path)
    assert "is a directory, expected a file" in message


def test_score_reports_unrelated_directory_in_one_line(tmp_path, database):
    message = run_cli_expecting_error("score", tmp_path, "--data", database)
    assert message.endswith("such as é 0.png\n") and message.count("\n") == 1


@pytest.mark.parametrize(
    ("labels", "options", "cause"),
    [
        (None, {}, "has no labels"),
        (make_labels([255]), {}, "every pixel is void"),
        (make_labels([0, 1]), {"instance_labels": True}, "labels objects"),
    ],
)
def test_score_rejects_database_without_class_labels(tmp_path, labels, options, cause):
    write_database(tmp_path / "db", LABEL_SET, [Sample("a", make_image(), labels)], **options)
    assert cause in run_cli_expecting_error("score", tmp_path, "--data", tmp_path / "db")


def test_compare_marks_only_significant_differences(tmp_path, database):
    inaccurate, perfect = (
        write_predictions(tmp_path / "poor"),
        write_predictions(tmp_path / "perfect", pair_index=0),
    )
    gain, stdout = run_with_json(tmp_path, "compare", inaccurate, perfect, "--data", database)
    assert gain["mean_iou"]["b"] == 1
    assert 0 < gain["mean_iou"]["low"] < gain["mean_iou"]["difference"] < gain["mean_iou"]["high"]
    assert (len(gain["class_iou"]), len(gain["trimap"])) == (3, 40)
    assert " *\n" in stdout
    tie, stdout = run_with_json(tmp_path, "compare", inaccurate, inaccurate, "--data", database)
    assert tie["mean_iou"]["low"] == tie["mean_iou"]["high"] == 0
    assert " *\n" not in stdout
