"""Each function of the API returns the result of its command."""

import json
import logging
import shutil

import numpy as np
import pytest
from PIL import Image
from support.cli import run_cli

import segaware
from segaware import UserError
from segaware.data import Database, write_database
from segaware.demo.shapes import LABEL_SET, make_samples
from segaware.evaluation import Predictor, evaluate, training_overlap
from segaware.evaluation.formatting import serialize_json
from segaware.nets.model import Model
from segaware.refine.tuning_file import read_tuning


@pytest.fixture(scope="module", name="root")
def create_root(tmp_path_factory):
    """A directory with databases, a plain run, a tuned copy of it, and a run with an embedding."""
    root = tmp_path_factory.mktemp("api")
    write_database(root / "val", LABEL_SET, make_samples(6, 65, seed=1))
    write_database(root / "train", LABEL_SET, make_samples(60, 65, seed=0))
    options = {"database": root / "train", "crop_size": 49, "batch_size": 4, "cpu": True}
    segaware.train_model("small", output_directory=root / "plain", max_iter=300, **options)
    segaware.train_model("small-segaware", output_directory=root / "aware", max_iter=2, **options)
    shutil.copytree(root / "plain", root / "tuned")
    run_cli("tune", root / "tuned", "--data", root / "val", "--trials", 6)
    assert read_tuning(root / "tuned").refiner.name == "rgb-crf"
    Image.fromarray(Database(root / "val")[0].image).save(root / "image.png")
    return root


def run_with_json(tmp_path, *command):
    run_cli(*command, "--json", tmp_path / "command.json")
    return (tmp_path / "command.json").read_bytes()


OPTIONS = [
    ({}, []),
    ({"refine": "none"}, ["--refine", "none"]),
    ({"scales": [1, 1.25], "mirror": True}, ["--scales", "1,1.25", "--mirror"]),
    ({"refine": "crf", "embedding": "aware"}, ["--refine", "crf", "--embedding", "aware"]),
]


@pytest.mark.parametrize(("keywords", "flags"), OPTIONS)
def test_evaluate_model_matches_eval(root, tmp_path, monkeypatch, keywords, flags):
    monkeypatch.chdir(root)
    expected = run_with_json(tmp_path, "eval", "tuned", "--data", "val", *flags)
    scores = segaware.evaluate_model("tuned", database="val", **keywords)
    assert serialize_json(scores.to_dict()) == expected
    with Database("val") as database:
        model, json_path = segaware.load_model("tuned"), str(tmp_path / "api.json")
        segaware.evaluate_model(model, database, json_path=json_path, **keywords)
        assert database[0].id  # The caller's database is still open.
    assert (tmp_path / "api.json").read_bytes() == expected


def test_evaluate_applies_stored_tuning_except_to_predictor(root):
    model, database = Model.load(root / "tuned"), Database(root / "val")
    tuning = read_tuning(root / "tuned")
    assert evaluate(model, database).mean_iou == tuning.mean_iou > tuning.unrefined_mean_iou
    assert segaware.evaluate_model(model, database).mean_iou == tuning.mean_iou
    assert evaluate(Predictor(model), database).mean_iou == tuning.raw_mean_iou


def test_compare_models_matches_compare(root, tmp_path):
    paths = root / "plain", root / "tuned"
    expected = run_with_json(tmp_path, "compare", *paths, "--data", root / "val")
    comparison = segaware.compare_models(list(map(str, paths)), database=root / "val")
    assert serialize_json(comparison.to_dict()) == expected
    tuning = read_tuning(root / "tuned")
    assert comparison.mean_iou.difference == pytest.approx(tuning.mean_iou - tuning.raw_mean_iou)
    assert json.loads(expected).keys() - {"offsets_b"} == {
        *("covers_training_variance", "settings", "models", "groups"),
        *("class_dice", "class_precision", "class_recall"),
        *("a", "b", "snapshot_a", "snapshot_b", "trained_images_a", "trained_images_b", "refine_b"),
        *("images", "resamples", "confidence", "class_names", "class_iou", "trimap"),
        *("mean_iou", "pixel_accuracy", "class_accuracy", "boundary_iou"),
    }
    models = list(map(segaware.load_model, paths))
    assert segaware.compare_models(models, root / "val").mean_iou == comparison.mean_iou


def test_tune_refiner_matches_tune_and_updates_loaded_model(root, tmp_path):
    model = segaware.load_model(shutil.copytree(root / "plain", tmp_path / "run"))
    unrefined = model.predict_labels(root / "image.png")
    tuning = segaware.tune_refiner(model, database=str(root / "val"), max_trials=6)
    assert tuning == read_tuning(model.directory) == read_tuning(root / "tuned")
    expected = segaware.load_model(root / "tuned").predict_labels(root / "image.png")
    np.testing.assert_array_equal(model.predict_labels(root / "image.png"), expected)
    assert (expected != unrefined).any()


@pytest.mark.parametrize(("keywords", "flags"), OPTIONS)
def test_predict_labels_matches_predict(root, tmp_path, monkeypatch, keywords, flags):
    monkeypatch.chdir(root)
    run_cli("predict", "tuned", "image.png", "--out", tmp_path, *flags)
    expected, model = np.array(Image.open(tmp_path / "image.png")), segaware.load_model("tuned")
    with Image.open("image.png") as pil_image:
        for image in "image.png", root / "image.png", pil_image, np.array(pil_image):
            np.testing.assert_array_equal(model.predict_labels(image, **keywords), expected)


def test_predict_labels_loads_embedding_once(root, monkeypatch):
    model, paths, load = segaware.load_model(root / "plain"), [], Model.load
    monkeypatch.setattr(Model, "load", lambda path: paths.append(path) or load(path))
    for _ in range(2):
        model.predict_labels(root / "image.png", refine="crf", embedding=root / "aware")
    assert paths == [root / "aware"]


def test_api_logs_instead_of_printing(root, tmp_path, capsys, caplog):
    caplog.set_level(logging.INFO, "segaware")
    run_directory = shutil.copytree(root / "tuned", tmp_path / "run")
    segaware.compare_models([root / "plain", run_directory], root / "val")
    segaware.tune_refiner(run_directory, root / "val", max_trials=1)
    assert capsys.readouterr() == ("", "")
    assert "as tuned for small_iter_300" in caplog.text
    assert "tuned on 6 of the 6 images" in caplog.text


@pytest.mark.parametrize("model_count", [1, 2])
def test_report_counts_overlap_once_per_model(root, tmp_path, monkeypatch, model_count):
    calls = []

    def record_calls(name):
        function = getattr(training_overlap, name)
        monkeypatch.setattr(training_overlap, name, lambda *a: calls.append(name) or function(*a))

    record_calls("find_trained_indices")
    record_calls("compute_image_digest")
    command = "eval" if model_count == 1 else "compare", *[root / "tuned"] * model_count
    run_cli(*command, "--data", root / "val", "--report", tmp_path / "report.html")
    assert calls == ["find_trained_indices", *["compute_image_digest"] * 6] * model_count
    assert "trained on 0 of these 6 images" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    "image", [None, [[0]], np.zeros((9, 9), np.uint8), np.zeros((9, 9, 3)), np.zeros((3, 9, 9))]
)
def test_image_of_unsupported_type_is_rejected(root, image):
    model = segaware.load_model(root / "aware")

    def overlay_labels(image):
        segaware.overlay_labels(image, np.zeros((9, 9), int), LABEL_SET)

    for function in model.predict_labels, model.scores, model.embedding, overlay_labels:
        with pytest.raises(UserError, match="must be a path, a PIL image or an H x W x 3 uint8"):
            function(image)


def test_tune_refiner_rejects_embedding_that_cannot_be_stored(root):
    class ColorEmbedding:
        def embedding(self, image):
            return image.transpose(2, 0, 1) / 255

    with pytest.raises(UserError, match="needs a run or a snapshot as `embedding`"):
        segaware.tune_refiner(root / "plain", root / "val", embedding=ColorEmbedding())
    assert read_tuning(root / "plain") is None
