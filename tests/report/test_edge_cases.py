"""For any data set, the page stays under its size limit and names are escaped."""

import os

import numpy as np
import pytest
from report.pages import get_table_rows, get_texts, write_report
from report.synthetic import MARKUP_NAMES, NoiseModel, NoisePredictor
from support.cli import run_cli
from support.data_files import make_image, make_labels

import segaware
from segaware.data import Database, LabelSet, Sample, write_database
from segaware.evaluation.comparison import compare_counts
from segaware.evaluation.counts import count_pixels
from segaware.report import Subject, images, write_comparison


def create_untrained_run(directory, label_set, samples):
    write_database(directory / "db", label_set, samples)
    data = "--data", directory / "db"
    run_cli("train", "small-segaware", *data, "--out", directory / "run", "--iterations", 0)
    return directory / "run", *data


def test_names_are_escaped(tmp_path, open_report):
    samples = [
        Sample(name, make_image(), make_labels(range(4), seed=i))
        for i, name in enumerate(MARKUP_NAMES)
    ]
    run, *data = create_untrained_run(tmp_path, LabelSet.from_names(MARKUP_NAMES), samples)
    run = run.rename(tmp_path / os.fsdecode(b"<b id=injected>\xff"))
    for command in (("eval", run), ("compare", run, run, "--refine-b", "rgb")):
        page = open_report(write_report(tmp_path, *command, *data)[0])
        assert page.locator("#injected").count() == 0
        assert "<b id=injected>\\udcff" in page.title()
        assert get_texts(page, "#classes tbody th") == list(MARKUP_NAMES)
        assert get_texts(page.locator(".matrix").first, "th") == list(MARKUP_NAMES * 2)
        assert (
            sorted(get_texts(page, "option"))
            == sorted(get_texts(page, "#embedding h4"))
            == sorted(MARKUP_NAMES)
        )


@pytest.mark.parametrize("size", [(1, 1), (1, 900), (900, 2)])
def test_report_handles_degenerate_images_without_edges(tmp_path, open_report, size):
    samples = [
        Sample(str(label), make_image(*size), make_labels([label], *size)) for label in (0, 255)
    ]
    run, *data = create_untrained_run(tmp_path, LabelSet.from_names("abc"), samples)
    for command in (("eval", run), ("compare", run, run)):
        page = open_report(write_report(tmp_path, *command, *data)[0])
        assert "no such pixels" in get_texts(page, "#edges")[0]
        assert "nan" not in page.locator("body").inner_text().lower()
        assert "255" not in get_texts(page, ".gallery h4 bdi")


def test_worst_case_report_is_under_20_mb(tmp_path, open_report):
    class_count, rng = 3000, np.random.default_rng(0)
    names = [f"{label}{chr(39) * 500}" for label in range(class_count)]
    label_set = LabelSet.from_names(names, list(map(tuple, make_image(1, class_count)[0].tolist())))
    samples = [
        Sample(
            names[i], make_image(400, 400, i) // 128 * 255, make_labels(range(1200), 400, 400, i)
        )
        for i in range(12)
    ]
    write_database(tmp_path / "db", label_set, samples)
    database = Database(tmp_path / "db")
    # Each subject is correct on half of the images, so that both galleries are full.
    ground_truth = samples[0].labels[:60, :60]
    correct, incorrect = (
        count_pixels(ground_truth, prediction, label_set)
        for prediction in (ground_truth, rng.permutation(ground_truth))
    )
    a, b = (
        Subject(name, database, counts * 6, NoisePredictor(NoiseModel(label_set, ord(name))))
        for name, counts in (("a", [correct, incorrect]), ("b", [incorrect, correct]))
    )
    write_comparison(
        a, b, compare_counts(label_set.class_names, a.counts, b.counts, 10), tmp_path / "r.html"
    )

    assert 16e6 < (tmp_path / "r.html").stat().st_size < 20e6
    page = open_report(tmp_path / "r.html")
    listed_classes = [int(row[0].partition("'")[0]) for row in get_table_rows(page, "#classes")]
    assert len(listed_classes) == 1000 and set(listed_classes) >= set(np.unique(ground_truth))
    assert "1,000 largest classes" in get_texts(page, "#classes .note")[0]
    assert np.shape(get_table_rows(page, ".matrix")) == (2 * 32, 1 + 32 + 1)
    assert {len(name) for name in get_texts(page, "#classes tbody th")} == {120}
    assert page.locator("img").count() == 12 * 4 + 2 * 4 * 2


def test_inline_image_size_is_bounded():
    noise = make_image(400, 400).repeat(8, axis=0).repeat(8, axis=1) // 128 * 255
    assert len(images.InlineImage.create_from_pixels("", noise).url) < images.MAX_BYTES * 4 / 3 + 30
    assert (
        images.downscale_labels(noise[:1600]).shape
        == images.downscale_image(noise[:1600]).shape
        == (200, 400, 3)
    )


def test_report_accepts_custom_model_and_string_path(tmp_path, shapes_database, open_report):
    class CustomModel(NoiseModel):
        def scores(self, image):
            return self.embedding(image)[: self.label_set.class_count]

    model, path = CustomModel(Database(shapes_database).label_set, 0), tmp_path / "report.html"
    segaware.evaluate_model(model, shapes_database, report_path=str(path))
    page = open_report(path)
    assert get_texts(page, ".subject bdi") == get_texts(page, "#masks h3 bdi") == ["CustomModel"]
