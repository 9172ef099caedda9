"""The page and the figures of an experiment with several systems."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from report.pages import get_table_rows, get_texts
from report.synthetic import MARKUP_NAMES, NoiseModel, NoisePredictor
from support.data_files import make_image, make_labels

from segaware import UserError
from segaware.data import Database, LabelSet, Sample, write_database
from segaware.evaluation import Predictor
from segaware.evaluation.counts import count_pixels
from segaware.evaluation.formatting import format_percent
from segaware.evaluation.scoring import model_counts
from segaware.nets.model import Model
from segaware.refine.sharpener import choose_sharpener
from segaware.report import Subject, experiment, figures
from segaware.report.experiment import Table, write_experiment
from segaware.report.masks import SamplePoint, compute_masks, select_points_near_edges

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


@pytest.fixture(scope="module", name="subjects")
def create_subjects(root):
    database, subjects = Database(root / "db"), {}
    for name, run, spec, embedding in (
        ("control", "plain", "none", None),
        ("filtered", "plain", "bilateral", root / "aware"),
        ("aware", "aware", "none", None),
        ("best", "aware", "crf", None),
    ):
        model = Model.load(root / run)
        predictor = Predictor(model, sharpener=choose_sharpener(model, spec, embedding))
        counts = list(model_counts(predictor, database, False))
        subjects[name] = Subject(root / run, database, counts, predictor)
    return subjects


@pytest.fixture(name="pass_counts")
def count_forward_passes(monkeypatch):
    """The number of forward passes for each pair of a snapshot and an image."""
    pass_counts, forward = Counter(), Model._run_forward

    def count_pass(model, image, *args):
        pass_counts[model.snapshot, image.tobytes()] += 1
        return forward(model, image, *args)

    monkeypatch.setattr(Model, "_run_forward", count_pass)
    return pass_counts


def create_noise_subjects(directory, class_names, samples, names):
    label_set = LabelSet.from_names(class_names)
    write_database(directory / "db", label_set, samples)
    database, subjects = Database(directory / "db"), {}
    for seed, name in enumerate(names):
        predictor = NoisePredictor(NoiseModel(label_set, seed))
        counts = [count_pixels(s.labels, predictor.labels(s.image), label_set) for s in samples]
        subjects[name] = Subject("NoiseModel", database, counts, predictor)
    return subjects


def list_figures(directory):
    return {path.name for path in (directory / "figures").iterdir()}


def test_experiment_writes_page_and_figures(tmp_path, subjects, pass_counts, open_report):
    table = Table("Gains", ["System", "IoU"], [["Plain"], ["control", "1.00"]])
    write_experiment(tmp_path, "A title", ["A note."], [table], subjects)

    assert list(pass_counts.values()) == [1] * 2 * 4  # Nets x images.
    assert list_figures(tmp_path) == {
        "trimap.png",
        "predictions.png",
        "embeddings.png",
        "masks.png",
    }
    page = open_report(tmp_path / "report.html")
    scores = [subject.scores for subject in subjects.values()]
    assert page.title() == "A title" and get_texts(page, "#results p") == ["A note."]
    assert get_table_rows(page, "#results") == table.rows
    assert get_texts(page, ".metric")[0] == format_percent(
        scores[-1].mean_iou - scores[0].mean_iou, "+"
    )
    by_system = np.transpose(get_table_rows(page, "#classes"))[2:6].tolist()
    assert by_system == [list(map(format_percent, each.class_iou)) for each in scores]
    gains = page.locator(".chart").last
    for letter, each in zip("BCD", scores[1:], strict=True):
        gain = each.trimap[3] - scores[0].trimap[3]
        assert get_texts(gains, f".curve.{letter} title")[2] == f"3: {format_percent(gain)}"
    assert get_texts(page.locator(".gallery article").first, "figcaption")[2:] == list(subjects)
    assert (
        get_texts(page, "#masks .tag") == ["B", "C", "D"] and page.locator(".viewer").count() == 1
    )


def test_output_cache_does_not_change_report(tmp_path, subjects, pass_counts, monkeypatch):
    write_experiment(tmp_path / "cached", "", [], [], subjects)
    assert max(pass_counts.values()) == 1
    pass_counts.clear()
    monkeypatch.setattr(experiment, "_MAX_CACHE_BYTES", 0)
    write_experiment(str(tmp_path / "uncached"), "", [], [], subjects)
    assert min(pass_counts.values()) > 1
    cached, uncached = (tmp_path / name / "report.html" for name in ("cached", "uncached"))
    assert cached.read_bytes() == uncached.read_bytes()


def test_rewrite_removes_stale_figures_but_not_user_images(tmp_path, subjects):
    plain = dict.fromkeys("ab", subjects["control"])
    write_experiment(tmp_path, "First", [], [], plain | {"b": subjects["best"]})
    Image.fromarray(make_image()).save(tmp_path / "figures/masks.png")
    write_experiment(tmp_path, "Second", [], [], plain)
    assert list_figures(tmp_path) == {"trimap.png", "predictions.png", "masks.png"}
    assert "<title>Second" in (tmp_path / "report.html").read_text()


def test_experiment_handles_many_classes_large_images_and_markup(tmp_path, open_report):
    subject_names = [*MARKUP_NAMES, "_$\\frac{$\n", "long " * 200 + "\udcff"]
    classes = [*MARKUP_NAMES, "_$\\frac{$", "x" * 500, *map(str, range(144))]
    samples = [
        Sample(MARKUP_NAMES[0], make_image(700, 900), make_labels(range(150), 700, 900)),
        Sample("thin", make_image(900, 2), make_labels(range(6), 900, 2)),
    ]
    table = Table(MARKUP_NAMES[0], MARKUP_NAMES, [MARKUP_NAMES[1:2], MARKUP_NAMES])
    write_experiment(
        tmp_path,
        MARKUP_NAMES[1],
        MARKUP_NAMES,
        [table],
        create_noise_subjects(tmp_path, classes, samples, subject_names),
    )

    page = open_report(tmp_path / "report.html")
    assert page.locator("#injected").count() == 0
    assert get_texts(page, "h1") == [MARKUP_NAMES[1]] and get_texts(page, "#results p") == list(
        MARKUP_NAMES
    )
    assert get_table_rows(page, "#results") == [[MARKUP_NAMES[1]], list(MARKUP_NAMES)]
    assert get_texts(page, ".subject bdi")[:4] == list(MARKUP_NAMES)
    assert len(get_table_rows(page, "#classes")) == 150
    sizes = []
    for name in list_figures(tmp_path):
        with Image.open(tmp_path / "figures" / name) as figure:
            sizes.append(max(figure.size))
    assert len(sizes) == 4 and max(sizes) < 4000


@pytest.mark.parametrize("size", [(1, 1), (40, 40)])
def test_experiment_handles_tiny_set_without_edges(tmp_path, open_report, size):
    samples = [
        Sample(str(label), make_image(*size), make_labels([label], *size)) for label in (255, 0)
    ]
    write_experiment(
        tmp_path, "Tiny", [], [], create_noise_subjects(tmp_path, "abc", samples, "ab")
    )
    text = open_report(tmp_path / "report.html").locator("body").inner_text()
    assert "no such pixels" in text and "nan" not in text.lower()
    assert len(list_figures(tmp_path)) == 4


def test_incomparable_subjects_are_rejected(tmp_path, subjects):
    control = subjects["control"]
    for invalid_subjects, message in (
        ({"a": control}, "2 to 6 entries, got 1"),
        (dict.fromkeys("abcdefg", control), "2 to 6 entries, got 7"),
        ({"a": control, "b": replace(control, counts=control.counts[1:])}, "b: was not scored"),
    ):
        with pytest.raises(UserError, match=message):
            write_experiment(tmp_path, "", [], [], invalid_subjects)
    assert not any(tmp_path.iterdir())


def test_trimap_bands_have_their_half_widths_and_exclude_void(monkeypatch):
    labels, panels = np.zeros((30, 60), np.uint16), {}
    labels[:, 30:32], labels[:, 32:] = 255, 1
    monkeypatch.setattr(
        figures, "_draw_image", lambda _, pixels, name: panels.update({name: pixels})
    )
    figures.draw_trimap_figure(Sample("a", make_image(30, 60), labels), 255, [], {})
    for width in (3, 10):
        white = np.flatnonzero(panels[f"Half-width {width}"][0]).tolist()
        assert white == [*range(30 - width, 30), *range(32, 32 + width)]


def test_sample_points_are_disjoint_and_near_edges():
    labels = np.arange(4, dtype=np.uint16).reshape(2, 2).repeat(150, 0).repeat(150, 1)
    labels[:40] = 255
    points = select_points_near_edges(labels, 255)
    assert sorted(labels[point.y, point.x] for point in points) == [0, 1, 2, 3]
    coverage = np.zeros(labels.shape, int)
    for point in points:
        coverage[point.window] += 1
        assert len(set(labels[point.window].ravel()) - {255}) > 1
    assert coverage.sum() == 4 * 49 * 49 and coverage.max() == 1


@pytest.mark.parametrize(("norm", "distance"), [("L1", 7), ("L2", 5), ("SQUARED_L2", 25)])
def test_mask_hardness_is_inverse_mean_distance(norm, distance):
    features = np.ones((2, 3, 5))
    features[:, :, 3] = [[4], [-3]]
    masks, hardness = compute_masks([SamplePoint(1, 2, 1)], features, norm)
    assert hardness == pytest.approx(3 / distance)
    np.testing.assert_allclose(masks, [[[1, 1, np.exp(-3)]] * 3])
