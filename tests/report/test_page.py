"""The content of the reports of `eval` and `compare`, read in headless Chromium."""

import math
import shutil

import numpy as np
import pytest
from PIL import Image
from report.pages import get_table_rows, get_texts, read_image_element, write_report
from support.cli import run_cli, run_cli_expecting_error

from segaware.checkpoints.model_directory import find_weights
from segaware.data import Database, write_database
from segaware.demo.shapes import LABEL_SET, make_samples
from segaware.evaluation import Predictor, colourise
from segaware.evaluation.tuning import Budget, fit
from segaware.nets.model import Model
from segaware.refine.tuning_file import write_tuning

OVERALL_METRICS = "mean_iou", "pixel_accuracy", "class_accuracy", "boundary_iou"


def format_percent(value, sign=""):
    return "-" if math.isnan(value) else f"{100 * value:{sign}.2f}"


def compute_image_iou(root, directory):
    """Compute each image's mean IoU from the definition."""
    scores = {}
    for sample in Database(root / "db"):
        is_scored = sample.labels != LABEL_SET.void_label
        ground_truth, prediction = (
            sample.labels[is_scored],
            np.array(Image.open(directory / f"{sample.id}.png"))[is_scored],
        )
        classes = [
            (ground_truth == label, prediction == label)
            for label in np.union1d(ground_truth, prediction)
        ]
        scores[sample.id] = np.mean([(a & b).sum() / (a | b).sum() for a, b in classes])
    return scores


def read_plotted_values(chart, selector):
    """Return the values of a polyline's or polygon's points, according to the chart's ticks."""
    ticks = chart.locator(".tick").evaluate_all(
        "ticks => ticks.map(tick => [tick.transform.baseVal[0].matrix.f, +tick.textContent])"
    )
    heights = chart.locator(selector).evaluate("shape => [...shape.points].map(point => point.y)")
    return np.polyval(np.polyfit(*np.transpose(ticks), 1), heights) / 100


@pytest.fixture(scope="module", name="evaluation")
def write_evaluation_report(root, tmp_path_factory):
    return write_report(
        tmp_path_factory.mktemp("eval"), "eval", root / "plain", "--data", root / "db"
    )


@pytest.fixture(scope="module", name="comparison")
def write_comparison_report(root, tmp_path_factory):
    command = "compare", root / "predictions", root / "aware", "--data", root / "db"
    return write_report(tmp_path_factory.mktemp("compare"), *command)


def test_evaluation_matches_json(open_report, evaluation):
    page, scores = open_report(evaluation[0]), evaluation[1]
    assert get_texts(page, ".overall .metric") == [
        format_percent(scores[key]) for key in OVERALL_METRICS
    ]
    confusion = np.array(scores["confusion"])
    true_counts = confusion.sum(axis=1)
    columns = true_counts / true_counts.sum(), np.array(scores["class_precision"], float)
    columns += confusion.diagonal() / true_counts, scores["class_dice"]
    columns += scores["class_boundary_iou"], scores["class_iou"]
    assert get_table_rows(page, "#classes") == [
        [name, *map(format_percent, values), ""]
        for name, *values in zip(LABEL_SET.class_names, *columns, strict=True)
    ]
    has_note = "Present but never predicted" in page.locator("#classes p").inner_text()
    assert has_note == bool(scores["never_predicted"])
    curve = read_plotted_values(page.locator(".chart"), "polyline")
    np.testing.assert_allclose(curve, list(scores["trimap"].values()), atol=5e-4)


def test_confusion_matrix_has_row_per_true_class(open_report, evaluation):
    page, confusion = open_report(evaluation[0]), np.array(evaluation[1]["confusion"])
    actual = [[int(cell or 0) for cell in row[1:]] for row in get_table_rows(page, ".matrix")]
    np.testing.assert_allclose(actual, 100 * confusion / confusion.sum(axis=1)[:, None], atol=0.5)
    titles = page.locator(".matrix tbody td").evaluate_all("cells => cells.map(c => c.title)")
    assert titles == [f"{pixels:,} pixels" for pixels in confusion.ravel()]
    np.fill_diagonal(confusion, 0)
    ground_truth, prediction = np.unravel_index(confusion.argmax(), confusion.shape)
    names = LABEL_SET.class_names
    assert get_table_rows(page, ".misclassifications")[0][:3] == [
        names[ground_truth],
        names[prediction],
        f"{confusion.max():,}",
    ]


def test_evaluation_shows_best_and_worst_images(root, open_report, evaluation):
    page, scores = open_report(evaluation[0]), compute_image_iou(root, root / "predictions")
    order = sorted(scores, key=scores.get)
    best, worst = page.locator(".gallery").all()
    for gallery, ids in ((best, order[::-1][:6]), (worst, order[:6])):
        assert get_texts(gallery, "h4") == [
            f"{name} {format_percent(scores[name])}" for name in ids
        ]
    database = Database(root / "db")
    sample = database[database.ids.index(order[0])]
    predicted = np.array(Image.open(root / "predictions" / f"{sample.id}.png"))
    entry = worst.locator("article").first
    image, ground_truth, prediction, errors = map(read_image_element, entry.locator("img").all())
    assert np.abs(image - sample.image).mean() < 10
    gray = sample.image @ [[0.299], [0.587], [0.114]]
    for actual, labels in ((ground_truth, sample.labels), (prediction, predicted)):
        assert np.abs(actual - 0.38 * gray - 0.62 * colourise(labels, LABEL_SET)).mean() < 5
    is_error = (predicted != sample.labels) & (sample.labels != LABEL_SET.void_label)
    np.testing.assert_array_equal(errors[..., 0] - errors[..., 1] > 80, is_error)
    present = np.union1d(sample.labels, predicted)
    names = {name for label, name in enumerate(LABEL_SET.class_names) if label in present}
    assert set(get_texts(entry, ".legend li")) == names


def test_comparison_shows_differences_with_intervals(open_report, comparison):
    page, scores = open_report(comparison[0]), comparison[1]
    gains = [format_percent(scores[key]["difference"], "+") for key in OVERALL_METRICS]
    assert get_texts(page, ".overall .metric") == gains
    asterisks = page.locator(".interval").evaluate_all(
        "cells => cells.map(cell => getComputedStyle(cell, '::after').content)"
    )
    for row, asterisk, iou in zip(
        get_table_rows(page, "#classes"), asterisks, scores["class_iou"], strict=True
    ):
        gain, low, high = (format_percent(iou[key], "+") for key in ("difference", "low", "high"))
        assert row[2:6] == [
            format_percent(iou["a"]),
            format_percent(iou["b"]),
            gain,
            f"{low} to {high}",
        ]
        assert ("*" in asterisk) == (iou["low"] > 0 or iou["high"] < 0)
    for label, row in enumerate(get_table_rows(page, "#dice")):
        metrics = (scores[f"class_{key}"][label] for key in ("dice", "precision", "recall"))
        values = np.array([metric[key] for metric in metrics for key in "ab"], float)
        assert row[1:] == list(map(format_percent, values))
    trimap = {key: [band[key] for band in scores["trimap"].values()] for key in scores["mean_iou"]}
    scores_chart, gain = page.locator(".chart").all()
    for chart, shape, values in (
        (scores_chart, ".curve.A polyline", trimap["a"]),
        (scores_chart, ".curve:not(.A) polyline", trimap["b"]),
        (gain, "polyline", trimap["difference"]),
        (gain, "polygon", trimap["low"] + trimap["high"][::-1]),
    ):
        np.testing.assert_allclose(read_plotted_values(chart, shape), values, atol=5e-4)
    assert page.locator(".matrix").count() == 2


def test_comparison_shows_largest_gains_and_losses(root, tmp_path, open_report, comparison):
    run_cli("predict", root / "aware", "--data", root / "db", "--out", tmp_path)
    a, b = compute_image_iou(root, root / "predictions"), compute_image_iou(root, tmp_path)
    order = sorted(a, key=lambda name: b[name] - a[name])
    gains, losses = open_report(comparison[0]).locator(".gallery").all()
    assert get_texts(gains, "h4 bdi") == [name for name in order[::-1] if b[name] > a[name]][:6]
    assert get_texts(losses, "h4 bdi") == [name for name in order if b[name] < a[name]][:6]
    assert get_texts(gains, "figcaption")[:4] == ["Image", "Ground truth", "A", "B"]


def test_embedding_section_requires_an_embedding(open_report, evaluation, comparison):
    assert open_report(evaluation[0]).locator("#embedding, #masks, script").count() == 0
    page = open_report(comparison[0])
    assert get_texts(page, "#embedding .tag") == get_texts(page, "#masks .tag") == ["B"]
    assert get_texts(page, "#embedding figcaption") == ["Image", "Embedding"] * 4


def test_comparison_shows_shared_embedding_once_and_describes_methods(root, tmp_path, open_report):
    models = root / "plain", root / "aware", "--embedding", root / "aware", "--mirror"
    options = "--refine-a", "bilateral:kernel=3", "--scales", "1,0.5", "--data", root / "db"
    page = open_report(write_report(tmp_path, "compare", *models, *options)[0])
    assert get_texts(page, "#masks h3 .tag") == ["A", "B"]
    assert page.locator(".viewer").count() == 1
    a, b = get_texts(page, ".subject")
    assert "_iter_60.caffemodel; scales 1, 0.5; with mirror images; sharpened by bilateral" in a
    assert "sharpened" not in b


def test_header_warns_of_tuning_on_scored_images(root, tmp_path, open_report):
    run, data = shutil.copytree(root / "plain", tmp_path / "run"), ("--data", tmp_path / "db")
    write_database(tmp_path / "db", LABEL_SET, make_samples(14, 60, seed=1))
    write_tuning(run, fit(Predictor(Model.load(run)), Database(tmp_path / "db"), Budget(None, 1)))
    page = open_report(write_report(tmp_path, "eval", run, *data)[0])
    assert "tuned on 14 of these images" in get_texts(page, ".subject")[0]


def test_header_has_no_absolute_path(root, tmp_path, open_report):
    copy = shutil.copytree(root / "plain", tmp_path / "other/plain")
    path = write_report(tmp_path, "compare", root / "plain", copy, "--data", root / "db")[0]
    assert str(root.parent) not in path.read_text() and tmp_path.name not in path.read_text()
    a, b = get_texts(open_report(path), ".subject")
    assert f"{root.name}/plain" in a and "other/plain" in b
    assert "trained on 14 of these 14 images" in a


def test_embedding_section_has_no_absolute_path(root, open_report, comparison):
    assert str(root.parent) not in comparison[0].read_text()
    (heading,) = get_texts(open_report(comparison[0]), "#embedding h3 bdi")
    assert heading == f"aware/{find_weights(root / 'aware').name}"


def test_page_works_without_javascript_in_narrow_viewport(open_report, comparison):
    page = open_report(
        comparison[0], java_script_enabled=False, viewport={"width": 360, "height": 700}
    )
    assert page.locator(".gallery img").first.is_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


def test_invalid_report_path_fails_before_scoring(root, tmp_path):
    command = "eval", tmp_path / "no such run", "--data", root / "db", "--report"
    (tmp_path / "directory.html").mkdir()
    assert "is a directory" in run_cli_expecting_error(*command, tmp_path / "directory.html")
    assert "must end in .html" in run_cli_expecting_error(
        *command, root / "plain/small_iter_60.caffemodel"
    )
    assert "both" in run_cli_expecting_error(
        *command, tmp_path / "a.html", "--json", tmp_path / "a.html"
    )
