"""Score offsets, on synthetic scores whose best offsets are known."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

import segaware
from segaware.data import Database, LabelSet, Sample, write_database
from segaware.evaluation import Predictor
from segaware.evaluation.score_offsets import fit_score_offsets, sample_pixels
from segaware.evaluation.tuning import Budget, fit
from segaware.refine.tuning_file import CrossValidation

BINARY = LabelSet.from_names(["background", "object"])


def make_images(bias, frequencies, image_count=6, seed=0):
    """Return (scores, labels) pairs. The true class leads by 2, before noise and `bias`."""
    random, images = np.random.default_rng(seed), []
    for _ in range(image_count):
        labels = np.uint16(random.choice(len(frequencies), (20, 30), p=frequencies))
        scores = 2 * np.eye(len(bias))[labels] + random.normal(size=(20, 30, len(bias))) + bias
        labels[0, :5] = 255
        images.append((np.float32(scores.transpose(2, 0, 1)), labels))
    return images


def compute_expected_metric(images, offsets, metric):
    scores, labels = (np.concatenate(arrays, axis=-1) for arrays in zip(*images, strict=True))
    actual = (scores.T + offsets).argmax(axis=-1).T[labels != 255]
    expected = labels[labels != 255]
    if metric == "pixel_accuracy":
        return (actual == expected).mean()
    masks = [(actual == label, expected == label) for label in np.unique(expected)]
    return np.mean([(a & b).sum() / (a | b).sum() for a, b in masks])


def fit_offsets(images, metric="mean_iou"):
    label_set = LabelSet.from_names(list(map(str, range(len(images[0][0])))))
    return fit_score_offsets(iter(images), len(images), label_set, metric)


@pytest.mark.parametrize("metric", ["mean_iou", "pixel_accuracy"])
@pytest.mark.parametrize(
    ("bias", "frequencies"), [([0, -9], [0.95, 0.05]), ([0, 4, -3], [0.8, 0.15, 0.05])]
)
def test_fit_score_offsets_matches_grid_search(bias, frequencies, metric):
    images = make_images(bias, frequencies)
    grids = [[0], *(np.arange(-2, 1, 0.1) - value for value in bias[1:])]
    expected = max(compute_expected_metric(images, x, metric) for x in product(*grids))
    offsets, _ = fit_offsets(images, metric)
    assert compute_expected_metric(images, offsets, metric) > expected - 1e-3
    assert sum(offsets) == pytest.approx(0, abs=1e-3)


def test_fold_offsets_exclude_their_images():
    images = make_images([0, 3], [0.5, 0.5])
    _, folds = fit_offsets(images)
    assert len(folds) == 5 and len(set(folds)) > 1
    assert folds[0] == fit_offsets(images[1:5])[0]
    assert fit_offsets(images[:1])[1] == []


def test_absent_class_is_not_suppressed():
    offsets, _ = fit_offsets(make_images([0, 3, 1], [0.5, 0.5]))
    assert offsets[2] == 0 and offsets[0] == -offsets[1] == pytest.approx(1.5, abs=0.2)


def test_sample_pixels_keeps_rare_class_and_weights_sum_to_class_sizes():
    labels = np.zeros((40, 50), np.uint16)
    labels[3, :7], labels[4] = 1, 255
    sample = sample_pixels(np.stack([labels, labels]), labels, 255, 100, np.random.default_rng(0))
    assert np.bincount(sample.labels).tolist() == [93, 7]
    np.testing.assert_allclose(np.bincount(sample.labels, sample.weights), [1943, 7])
    np.testing.assert_array_equal(sample.scores[0], sample.labels)


class BiasedModel:
    """Brightness separates the classes exactly, but a large `bias` predicts the object anywhere."""

    label_set = BINARY

    def __init__(self, bias):
        self.bias, self.call_count = bias, 0

    def scores(self, image):
        self.call_count += 1
        logit = (image[..., 0] - 128.0) / 32 + self.bias
        return np.stack([np.zeros_like(logit), logit])


@pytest.fixture(scope="module", name="database")
def create_database(tmp_path_factory):
    path, random, samples = tmp_path_factory.mktemp("offsets") / "db", np.random.default_rng(0), []
    for index in range(8):
        labels = np.zeros((24, 32), np.uint16)
        labels[4:14, index : index + 10] = 1
        gray = np.uint8(np.where(labels, 140, 60) + random.integers(0, 56, labels.shape))
        samples.append(Sample(str(index), np.dstack([gray] * 3), labels))
    write_database(path, BINARY, samples)
    return path


def test_refiner_is_not_credited_with_gain_of_offsets(database):
    model, spec = BiasedModel(bias=0.7), "rgb:dilation=1,hardness=5,passes=1"
    without_offsets = fit(Predictor(model), Database(database), Budget(None, 2), spec)
    assert without_offsets.score_offsets is None and without_offsets.cross_validation.gain > 0.1
    model.call_count = 0
    tuning = segaware.tune_refiner(model, database, refine=spec, max_trials=2)
    assert model.call_count == 8
    assert tuning.offset_validation == without_offsets.offset_validation
    assert tuning.offset_validation.gain > without_offsets.cross_validation.gain - 0.01
    assert tuning.cross_validation.gain < 0.01 and tuning.gain == 0
    assert tuning.refiner.name == "none"
    assert segaware.evaluate_model(model, database, refine=tuning).mean_iou == tuning.mean_iou == 1
    raw = segaware.evaluate_model(model, database, refine=tuning, offsets=False)
    assert raw.mean_iou == tuning.raw_mean_iou < 0.9


def test_offsets_recover_class_that_is_never_predicted(database, caplog):
    model = BiasedModel(bias=-8)
    assert segaware.evaluate_model(model, database).never_predicted == ("object",)
    assert "BiasedModel never predicts 'object'" in caplog.text
    tuning = segaware.tune_refiner(model, database, refine="none")
    scores = segaware.evaluate_model(model, database, refine=tuning)
    assert (scores.mean_iou, scores.never_predicted) == (1, ())
    assert scores.to_dict()["offsets"] == list(tuning.score_offsets)


def test_never_predicted_warning_omits_tuning_hint_if_offsets_apply(database, caplog):
    tuning = segaware.tune_refiner(BiasedModel(bias=-8), database, refine="none")
    segaware.evaluate_model(BiasedModel(bias=-80), database, refine=tuning)
    assert caplog.messages[-1] == (
        "Warning: BiasedModel never predicts 'object'. "
        "Its scores already include the tuned offsets."
    )


def test_tune_refiner_rejects_database_of_one_image(database, tmp_path):
    with Database(database) as opened:
        write_database(tmp_path / "one", BINARY, [opened[0]])
    with pytest.raises(segaware.UserError, match="needs at least 2 labeled images, got 1"):
        segaware.tune_refiner(BiasedModel(bias=-8), tmp_path / "one", refine="none")


def test_tune_stores_no_offsets_without_gain(database):
    assert segaware.tune_refiner(BiasedModel(bias=0), database, refine="none").score_offsets is None


@pytest.mark.parametrize(
    ("offset_bound", "refiner_bound", "has_offsets", "refiner_name", "mean_iou"),
    [
        (1, 1, True, "rgb", 0.3),
        (-1, 1, True, "rgb", 0.3),
        (1, -1, True, "none", 0.2),
        (-1, -1, False, "none", 0.1),
    ],
)
def test_disable_if_insignificant_keeps_scores_consistent(
    database, offset_bound, refiner_bound, has_offsets, refiner_name, mean_iou
):
    tuning = replace(
        fit(Predictor(BiasedModel(0)), Database(database), Budget(2, 1), "rgb"),
        score_offsets=(1, -1),
        offset_validation=CrossValidation(2, 2, offset_bound, (), ()),
        cross_validation=CrossValidation(2, 2, refiner_bound, (), ()),
        raw_mean_iou=0.1,
        unrefined_mean_iou=0.2,
        mean_iou=0.3,
    ).disable_if_insignificant()
    actual = bool(tuning.score_offsets), tuning.refiner.name, tuning.mean_iou
    assert actual == (has_offsets, refiner_name, mean_iou)
