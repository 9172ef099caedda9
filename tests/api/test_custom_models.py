"""The API with objects that are not Caffe nets, and with invalid arguments."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import segaware
from segaware import UserError
from segaware.data import Database, LabelSet, Sample, write_database

LABEL_SET = LabelSet.from_names(["dark", "bright"])


class ShiftedModel:
    """Classifies by brightness, with its boundaries 3 pixels too far to the right."""

    label_set = LABEL_SET

    def scores(self, image):
        is_bright = np.pad(image[:, :-3, 0] > 100, ((0, 0), (3, 0)), "edge")
        return np.stack([~is_bright, is_bright]).astype(np.float64)


class ColorEmbedding:
    def embedding(self, image):
        return image.transpose(2, 0, 1) / 255


class EmbeddingModel(ShiftedModel, ColorEmbedding):
    pass


def make_sample(index):
    labels = np.zeros((24, 40), np.uint16)
    labels[:, 12 + 2 * index :] = 1
    return Sample(str(index), np.repeat(np.uint8(200 * labels)[..., None], 3, axis=2), labels)


@pytest.fixture(scope="module", name="database")
def create_database(tmp_path_factory):
    path = tmp_path_factory.mktemp("custom") / "db"
    write_database(path, LABEL_SET, map(make_sample, range(6)))
    return path


def test_evaluate_model_accepts_object_with_scores(database):
    scores = segaware.evaluate_model(ShiftedModel(), database=database)
    assert scores.pixel_accuracy == pytest.approx(1 - 3 / 40)
    assert scores.provenance.snapshot is scores.provenance.trained_image_count is None


def test_score_provider_receives_sample_ids(database):
    class SavedScores:
        label_set = LABEL_SET

        def score_sample(self, sample_id, image):
            return np.eye(2)[make_sample(int(sample_id)).labels].transpose(2, 0, 1)

    comparison = segaware.compare_models([ShiftedModel(), SavedScores()], database=database)
    assert comparison.mean_iou.b == 1 and comparison.mean_iou.low > 0
    assert segaware.tune_refiner(SavedScores(), database, max_trials=1).refiner.name == "none"


@pytest.mark.parametrize(
    ("model", "keywords", "expected_name"),
    [
        (ShiftedModel(), {}, "rgb-crf"),
        (EmbeddingModel(), {}, "crf"),
        (ShiftedModel(), {"embedding": ColorEmbedding()}, "crf"),
        (ShiftedModel(), {"refine": "purity:sigma=0"}, "purity"),
    ],
)
def test_custom_model_is_tuned_and_refined(
    database, tmp_path, monkeypatch, model, keywords, expected_name
):
    monkeypatch.chdir(tmp_path)
    tuning = segaware.tune_refiner(model, database=database, max_trials=4, **keywords)
    assert tuning.refiner.name == expected_name and not list(tmp_path.iterdir())
    embedding = keywords.get("embedding")
    comparison = segaware.compare_models(
        [model, model], database, refine_b=tuning, embedding=embedding
    )
    assert comparison.mean_iou.a == pytest.approx(tuning.unrefined_mean_iou)
    assert comparison.mean_iou.b == pytest.approx(tuning.mean_iou) and tuning.gain > 0
    scores = segaware.evaluate_model(model, database, refine=tuning.refiner, embedding=embedding)
    assert scores.mean_iou == tuning.mean_iou


@pytest.mark.parametrize("model", [ShiftedModel(), EmbeddingModel()])
def test_custom_model_has_report(database, tmp_path, model):
    segaware.evaluate_model(model, database, refine="rgb", report_path=str(tmp_path / "r.html"))
    assert type(model).__name__ in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    ("scores", "cause"),
    [
        (np.zeros((24, 40, 2)), r"of shape \(2, 24, 40\) from ShiftedModel, got \(24, 40, 2\)"),
        (np.zeros((3, 24, 40)), r"got \(3, 24, 40\)"),
        (np.zeros((2, 3, 5)), r"got \(2, 3, 5\)"),
        (None, r"got \(\)"),
        ({"out": 1}, "expected a numeric array as the scores of ShiftedModel, got dict"),
        (np.full((2, 24, 40), np.inf), "the scores of ShiftedModel are not finite$"),
    ],
)
def test_invalid_scores_are_rejected(database, scores, cause):
    model = ShiftedModel()
    model.scores = lambda image: scores
    with pytest.raises(UserError, match=f"^0: .*{cause}"):
        segaware.evaluate_model(model, database)


@pytest.mark.parametrize(
    ("function_name", "arguments", "cause"),
    [
        ("evaluate_model", {"model": object()}, r"scores\(image\) method .* got object"),
        ("evaluate_model", {"model": "missing"}, "missing: no such run"),
        ("evaluate_model", {"database": 3}, "`database` must be a path or a Database, got int"),
        ("evaluate_model", {"refine": True}, "`refine` must be a SPEC such as 'crf', got bool"),
        ("evaluate_model", {"refine": "crf"}, "ShiftedModel: has no embedding, which crf needs"),
        ("evaluate_model", {"refine": "tuned"}, "pass the result of tune_refiner as `refine`"),
        ("evaluate_model", {"refine": "crf", "embedding": 3}, "`embedding` must be a path or"),
        ("evaluate_model", {"scales": [0]}, "`scales` must be above 0"),
        ("evaluate_model", {"scales": 2}, "`scales` must be a sequence of numbers, got 2"),
        ("tune_refiner", {"scales": "1,2"}, "`scales` must be a sequence of numbers"),
        ("tune_refiner", {"model": None}, "got NoneType"),
        ("tune_refiner", {"metric": "iou"}, "`metric` must be one of mean_iou, pixel_accuracy"),
        ("tune_refiner", {"max_trials": 0}, "`max_trials` must be at least 1, got 0"),
        ("tune_refiner", {"image_count": 0}, "`image_count` must be at least 2, got 0"),
    ],
)
def test_invalid_arguments_are_rejected(database, function_name, arguments, cause):
    with pytest.raises(UserError, match=cause):
        getattr(segaware, function_name)(
            **{"model": ShiftedModel(), "database": database} | arguments
        )


@pytest.mark.parametrize("models", [[], [ShiftedModel()], "ab", Path("run"), ShiftedModel()])
def test_compare_models_rejects_fewer_than_two_models(database, models):
    with pytest.raises(UserError, match=r"`models` must be a list of at least 2 models"):
        segaware.compare_models(models, database)


def test_compare_models_validates_both_before_scoring(database):
    first, second = ShiftedModel(), ShiftedModel()
    first.scores = lambda image: pytest.fail("scored before the second model was validated")
    second.label_set = LabelSet.from_names(["a", "b", "c"])
    with pytest.raises(UserError, match="has 2 classes, but the model has 3"):
        segaware.compare_models([first, second], database)


def test_overlay_labels_colors_each_class(database):
    image, labels = np.full((2, 5, 3), 128, np.uint8), np.array([[0, 1, 255, -1, 65537]] * 2)
    overlay = segaware.overlay_labels(Image.fromarray(image), labels, Database(database).label_set)
    assert (overlay.mode, overlay.size) == ("RGB", (5, 2))
    dark, bright, *void = np.array(overlay)[0].tolist()
    assert dark[0] == dark[1] == dark[2] < 128 and bright[0] > bright[1] == bright[2]
    assert void[0] == void[1] == void[2] not in (dark, bright)


@pytest.mark.parametrize("labels", [np.zeros((5, 2), int), np.zeros((2, 5)), None])
def test_overlay_labels_rejects_invalid_labels(labels):
    with pytest.raises(UserError, match=r"`labels` must be an integer array .* \(2, 5\)"):
        segaware.overlay_labels(np.zeros((2, 5, 3), np.uint8), labels, LABEL_SET)
