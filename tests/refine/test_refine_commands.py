"""`--refine` and `segaware tune`, with real nets."""

import json
import re
import shutil
from contextlib import chdir
from dataclasses import replace

import numpy as np
import pytest
from support.cli import invoke_cli, run_cli, run_cli_expecting_error
from support.training import run_training, write_custom_solver

import caffe
from segaware.data import Database, LabelSet, Sample, write_database
from segaware.demo.shapes import LABEL_SET, make_samples
from segaware.evaluation import Predictor, tuning_samples
from segaware.evaluation.tuning import Budget, fit, fit_and_store
from segaware.nets import tiling
from segaware.nets.model import Model
from segaware.refine.classifier import Classifier
from segaware.refine.sharpener import choose_sharpener
from segaware.refine.tuning_file import Tuning, read_tuning, write_tuning
from segaware.utils.locking import lock_directory


@pytest.fixture(scope="module", name="root")
def create_root(tmp_path_factory):
    root = tmp_path_factory.mktemp("refine")
    write_database(root / "db", LABEL_SET, make_samples(6, 65, seed=1))
    write_database(root / "train", LABEL_SET, make_samples(60, 65, seed=0))
    for name, model in (("plain", "small"), ("aware", "small-segaware")):
        options = "--iterations", 300, "--crop", 49, "--batch", 4  # Enough to generalize.
        run_training(root / "train", root / name, *options, model=model)
    return root


@pytest.fixture(name="plain_run")
def copy_plain_run(root, tmp_path):
    """A copy of the plain run, to tune."""
    return shutil.copytree(root / "plain", tmp_path / "plain")


@pytest.fixture(name="run_eval")
def create_eval_runner(root, tmp_path):
    def run_eval(model, *options, data=root / "db", command="eval"):
        """Return the command's JSON output, and its CompletedProcess."""
        result = invoke_cli(
            command, model, *options, "--data", data, "--json", tmp_path / "out.json"
        )
        assert result.returncode == 0, result.stderr
        return json.loads((tmp_path / "out.json").read_text()), result

    return run_eval


def run_tune(root, model, *options, require_significance=False):
    """Return the stored tuning.

    Whether a gain on 6 images is significant depends on the rounding in training, and so on the
    machine. By default the best trial is therefore stored whatever its gain.
    """
    with pytest.MonkeyPatch.context() as patch:
        if not require_significance:
            patch.setattr(Tuning, "disable_if_insignificant", lambda tuning: tuning)
        run_cli("tune", model, "--data", root / "db", "--trials", 6, *options)
    return json.loads((model / "tuning.json").read_text())


@pytest.mark.parametrize("averaging", [[], ["--scales", "1,1.25", "--mirror"]])
def test_eval_reproduces_tuning_scores(root, plain_run, run_eval, averaging):
    before, _ = run_eval(plain_run, *averaging)
    stored = run_tune(root, plain_run, *averaging)
    after, process = run_eval(plain_run, *averaging)
    assert stored["refiner"].startswith("rgb-crf:")
    assert after["refine"] == stored["refiner"]
    assert f"with {stored['refiner']}, as tuned" in process.stdout
    assert before["mean_iou"] == stored["raw_mean_iou"]
    unrefined, _ = run_eval(plain_run, "--refine", "none", *averaging)
    assert unrefined["mean_iou"] == stored["unrefined_mean_iou"] < stored["mean_iou"]
    assert after["mean_iou"] == stored["mean_iou"]
    assert run_eval(plain_run, "--refine", "none", "--no-offsets", *averaging)[0] == before
    assert run_eval(plain_run, "--refine", stored["refiner"], *averaging)[0] == after


def test_tuned_run_is_relocatable_without_embedding_run(root, plain_run, tmp_path, run_eval):
    embedding = shutil.copytree(root / "aware", tmp_path / "embedding")
    stored = run_tune(root, plain_run, "--embedding", embedding)
    assert stored["refiner"].startswith("crf:")
    shutil.rmtree(embedding)
    moved = plain_run.rename(tmp_path / "moved é")
    assert run_eval(moved)[0]["mean_iou"] == stored["mean_iou"]
    run_cli("predict", moved, "--data", root / "db", "--out", tmp_path / "labels")
    assert run_eval(tmp_path / "labels", command="score")[0]["mean_iou"] == stored["mean_iou"]
    retuned = run_tune(root, moved, "--refine", "bilateral:kernel=5,dilation=1")
    assert retuned["refiner"].startswith("bilateral:kernel=5,dilation=1,")
    assert run_eval(moved)[0]["mean_iou"] == retuned["mean_iou"]


def test_retuning_replaces_embedding_copy(root, plain_run, tmp_path):
    run_tune(root, plain_run, "--embedding", root / "aware")
    stored = run_tune(
        root, plain_run, "--embedding", run_training(root / "train", tmp_path / "other")
    )
    assert list(plain_run.glob("*/*.caffemodel")) == [plain_run / stored["embedding"]]
    assert stored["embedding"].endswith("_iter_4.caffemodel")


def test_embedding_defaults_to_model(root, run_eval):
    model = root / "aware"
    scores, _ = run_eval(model, "--refine", "crf")
    assert scores == run_eval(model, "--refine", "crf", "--embedding", model)[0]
    assert scores["confusion"] != run_eval(model)[0]["confusion"]


def test_tune_stores_none_for_negative_gain(root, plain_run, run_eval):
    spec = "rgb:hardness=0,dilation=8,passes=8"
    stored = run_tune(root, plain_run, "--refine", spec, require_significance=True)
    assert stored["refiner"] == "none"
    assert "refine" not in run_eval(plain_run)[0]


def test_eval_warns_about_tuning_images_under_any_id(root, plain_run, tmp_path, run_eval):
    run_tune(root, plain_run, "--images", 4)
    renamed = [replace(sample, id=f"new{sample.id}") for sample in Database(root / "db")]
    write_database(tmp_path / "same", LABEL_SET, renamed)
    write_database(tmp_path / "other", LABEL_SET, make_samples(2, 33, seed=0))
    assert "tuned on 4 of the 6 images" in run_eval(plain_run, data=tmp_path / "same")[1].stderr
    assert "Warning" not in run_eval(plain_run, data=tmp_path / "other")[1].stderr
    assert "Warning" not in run_eval(plain_run, "--refine", "none", "--no-offsets")[1].stderr


def test_compare_applies_refine_per_model(root, plain_run, run_eval):
    stored = run_tune(root, plain_run)
    result, _ = run_eval(plain_run, plain_run, "--refine-a", "none", command="compare")
    assert result["mean_iou"]["a"] == pytest.approx(stored["unrefined_mean_iou"])
    assert result["mean_iou"]["b"] == pytest.approx(stored["mean_iou"])
    assert ("refine_a" in result, result["refine_b"]) == (False, stored["refiner"])
    result, _ = run_eval(plain_run, plain_run, "--refine", "rgb", command="compare")
    assert result["refine_a"] == result["refine_b"] != stored["refiner"]


@pytest.mark.parametrize("name", ["superpixels", "graph-cut"])
def test_tune_maximizes_pixel_accuracy(root, plain_run, run_eval, name):
    stored = run_tune(root, plain_run, "--refine", name, "--metric", "pixel-accuracy")
    assert (stored["refiner"].partition(":")[0], stored["metric"]) == (name, "pixel_accuracy")
    before, after = (run_eval(plain_run, "--refine", spec)[0] for spec in ("none", "tuned"))
    assert before["pixel_accuracy"] == stored["unrefined_pixel_accuracy"] < stored["pixel_accuracy"]
    assert after["pixel_accuracy"] == stored["pixel_accuracy"]


def test_purity_classifier_is_reported_and_stored_with_run(root, plain_run, run_eval):
    untrained, process = run_eval(plain_run, "--refine", "purity")
    assert untrained["refine"].endswith("trust=0")
    assert "and no classifier" in process.stdout
    stored = run_tune(root, plain_run, "--refine", "purity")
    assert stored["classifier"]["class_names"] == list(LABEL_SET.class_names)
    moved = plain_run.rename(plain_run.with_name("moved"))
    trained, process = run_eval(moved, "--refine", "purity")
    snapshot = {"snapshot": str(moved / "small_iter_300.caffemodel")}
    assert trained["confusion"] != untrained["confusion"]
    assert "the classifier that was trained for" in process.stdout
    assert "tuned on 6 of the 6 images" in process.stderr
    assert run_eval(moved, "--refine", "purity:trust=0", "--no-offsets")[0] == untrained | snapshot
    assert run_eval(moved)[0] == run_eval(moved, "--refine", stored["refiner"])[0]


@pytest.mark.parametrize("spec", ["purity", "rgb:hardness=0,dilation=8,passes=8"])
def test_fit_writes_nothing_and_result_round_trips(root, plain_run, tmp_path, spec):
    files = set(plain_run.iterdir())
    tuning = fit(Predictor(Model.load(plain_run)), Database(root / "db"), Budget(None, 1), spec)
    assert set(plain_run.iterdir()) == files
    assert tuning.refiner.name == spec.partition(":")[0]
    assert tuning.refiner.classifier if spec == "purity" else tuning.gain < 0
    write_tuning(tmp_path, tuning)
    assert read_tuning(tmp_path) == tuning


def test_search_scores_images_with_held_out_classifiers(root, monkeypatch):
    trained, used_classifiers, fit_examples, predict = (
        {},
        [],
        Classifier.fit_examples,
        Classifier.predict_histograms,
    )

    def record_training(names, images):
        classifier = fit_examples(names, images)
        trained[classifier] = [id(image) for image in images]
        return classifier

    def record_prediction(classifier, descriptors, trust):
        if len(descriptors) == 1:  # An image's root.
            used_classifiers.append(classifier)
        return predict(classifier, descriptors, trust)

    monkeypatch.setattr(Classifier, "fit_examples", record_training)
    monkeypatch.setattr(Classifier, "predict_histograms", record_prediction)
    predictor = Predictor(Model.load(root / "plain"))
    all_examples = trained[
        fit(predictor, Database(root / "db"), Budget(None, 1), "purity").refiner.classifier
    ]
    assert len(all_examples) == 6
    for image, classifier in zip(all_examples, used_classifiers, strict=True):
        assert image not in trained[classifier]
        assert len(trained[classifier]) >= 4


@pytest.mark.parametrize("trained_by", ["model", "embedding"])
def test_trained_images_are_rejected_by_tune_and_counted_by_eval(
    root, plain_run, tmp_path, run_eval, trained_by
):
    untrained, trained = list(Database(root / "db")), list(Database(root / "train"))[:2]
    options = ()
    if trained_by == "embedding":
        trained = list(make_samples(2, 65, seed=2))
        write_database(tmp_path / "trained", LABEL_SET, trained)
        embedding = run_training(tmp_path / "trained", tmp_path / "embedding")
        options = "--refine", "crf", "--embedding", embedding
    mixed = tmp_path / "mixed"
    write_database(mixed, LABEL_SET, [*untrained, *(replace(s, id=f"x{s.id}") for s in trained)])
    assert "trained on 2 of these 8 images (x" in run_cli_expecting_error(
        "tune", plain_run, "--data", mixed, *options
    )
    assert not list(plain_run.glob("tuning*"))
    assert "trained on 2 of these 8 images" in run_cli("eval", plain_run, "--data", mixed, *options)
    assert run_eval(plain_run, *options, data=mixed)[0]["trained_images"] == 2
    assert run_eval(plain_run, *options)[0]["trained_images"] == 0
    result, _ = run_eval(plain_run, plain_run, *options, data=mixed, command="compare")
    assert result["trained_images_a"] == result["trained_images_b"] == 2


def test_eval_distinguishes_unknown_training_images_from_zero(root, plain_run, run_eval):
    for name in ("training_images.json", "run.json", "solver.prototxt"):
        (plain_run / name).unlink()
    assert run_eval(plain_run)[0]["trained_images"] is None
    assert "training images are unknown" in run_cli("eval", plain_run, "--data", root / "db")


def test_tune_prints_cross_validated_gain_per_class(root, plain_run):
    output = run_cli("tune", plain_run, "--data", root / "db", "--trials", 6)
    tuning = read_tuning(plain_run)
    offsets, refining = tuning.offset_validation, tuning.cross_validation
    assert "on 6 images" in output and "small_iter_300" in output
    assert f"The offsets: {100 * offsets.gain:+.2f} over the raw scores" in output
    assert f"The refiner: {100 * refining.gain:+.2f} over the" in output
    rows = [line.split()[-3:] for line in output.splitlines()]
    columns = offsets.unrefined_class_iou, offsets.class_iou, refining.class_iou
    for values in zip(*columns, strict=True):
        assert [f"{100 * iou:.2f}" for iou in values] in rows


def test_tune_stores_none_for_gain_on_single_image(root, plain_run, tmp_path):
    """The first image's labels are the sharpened prediction, and the others' the plain one."""
    model, spec = Model.load(plain_run), "rgb:hardness=20,dilation=2,passes=2"
    first, *others = Database(root / "db")
    labels = Predictor(model, sharpener=choose_sharpener(model, spec)).labels(first.image)
    samples = [replace(first, labels=labels)]
    for sample in others:
        labels = np.full_like(sample.labels, LABEL_SET.void_label)
        labels[:9, :9] = Predictor(model).labels(sample.image)[:9, :9]
        samples.append(replace(sample, labels=labels))
    write_database(tmp_path / "db", LABEL_SET, samples)
    assert fit(Predictor(model), Database(tmp_path / "db"), Budget(None, 1), spec).gain > 0
    stored = run_tune(tmp_path, plain_run, "--refine", spec, require_significance=True)
    assert stored["refiner"] == "none"


def test_concurrent_tune_is_rejected(root, plain_run):
    messages = []

    def run_second_tune(refiner, score):
        messages.append(run_cli_expecting_error("tune", plain_run, "--data", root / "db"))

    arguments = Predictor(Model.load(plain_run)), Database(root / "db"), Budget(None, 1)
    with lock_directory(plain_run, "unused"):  # As training does.
        stored = fit_and_store(*arguments, on_trial=run_second_tune)
    assert messages and all("another process is tuning" in message for message in messages)
    assert read_tuning(plain_run) == stored


def test_fit_recomputes_outputs_beyond_cache_limit(root, plain_run, monkeypatch):
    arguments = Predictor(Model.load(plain_run)), Database(root / "db"), Budget(6, 3)
    expected, sizes, save = fit(*arguments), [], np.save

    def record_size(file, array):
        sizes.append(array.nbytes)
        save(file, array)

    monkeypatch.setattr(np, "save", record_size)
    monkeypatch.setattr("segaware.evaluation.tuning.MAX_SCORE_BYTES", 160_000)
    monkeypatch.setattr("segaware.evaluation.tuning.MAX_GUIDANCE_BYTES", 40_000)
    assert fit(*arguments) == expected
    assert 0 < sum(sizes) <= 200_000


def test_default_crops_of_many_classes_fit_cache_limit(tmp_path):
    labels = np.full((900, 1200), 255, np.uint16)
    labels[-1, -1] = 0
    samples = (Sample(str(i), np.zeros((900, 1200, 3), np.uint8), labels) for i in range(10))
    write_database(tmp_path / "db", LabelSet.from_names(list(map(str, range(150)))), samples)
    crops = [
        labels[crop.region] for crop in tuning_samples.draw_crops(Database(tmp_path / "db"), None)
    ]
    assert len(crops) == 8 and all(crop.min() == 0 for crop in crops)
    assert 1.9e9 < 4 * 150 * sum(crop.size for crop in crops) <= 2e9


def store_tuning(root, snapshot):
    model = Model.load(snapshot)
    tuning = fit(Predictor(model), Database(root / "db"), Budget(2, 1), "rgb")
    write_tuning(model.directory, tuning)
    return tuning


def run_caffe_solver(directory, iteration_count):
    path = directory / "solver.prototxt"
    path.write_text(re.sub(r"max_iter: \d+", f"max_iter: {iteration_count}", path.read_text()))
    with chdir(directory):
        caffe.get_solver(path).solve()


@pytest.mark.parametrize("is_run", [False, True])
@pytest.mark.parametrize("iteration_count", [2, 3, 4])
def test_tuning_does_not_apply_after_retraining(root, tmp_path, run_eval, is_run, iteration_count):
    directory = tmp_path / "model"
    if is_run:
        run_training(root / "train", directory, "--iterations", 3, model="small")
    else:
        write_custom_solver(root / "train", directory, model="small")
        run_caffe_solver(directory, 3)
    tuning = store_tuning(root, directory)
    assert run_eval(directory)[0]["refine"] == str(tuning.refiner)

    net_path = directory / "train.prototxt"
    net_path.write_text(net_path.read_text().replace("lr_mult: 1", "lr_mult: 3"))
    run_caffe_solver(directory, iteration_count)
    scores, process = run_eval(directory)
    assert scores == run_eval(directory, "--refine", "none")[0]
    assert f"fitted to other weights than small_iter_{iteration_count}.caffemodel" in process.stderr
    message = run_cli_expecting_error("eval", directory, "--data", root / "db", "--refine", "tuned")
    assert f"has no tuning.json for small_iter_{iteration_count}.caffemodel" in message


def test_tuning_applies_to_every_snapshot_of_resumed_run(root, tmp_path):
    directory = tmp_path / "run"
    run_training(root / "train", directory, "--iterations", 4, "--snapshot-every", 2, model="small")
    tuned_snapshot = directory / "small_iter_2.caffemodel"
    tuning = store_tuning(root, tuned_snapshot)
    run_cli("train", "--resume", tuned_snapshot)
    assert choose_sharpener(Model.load(directory)).tuning == tuning
    tuned_snapshot.unlink()
    assert choose_sharpener(Model.load(directory)).tuning == tuning


def test_read_tuning_accepts_version_2(root, plain_run):
    stored = run_tune(root, plain_run, "--refine", "purity")
    added_fields = dict.fromkeys(["cross_validation", "snapshot_digest", "solver_digest"])
    expected = replace(read_tuning(plain_run), **added_fields)
    stored = {key: value for key, value in stored.items() if key not in added_fields}
    (plain_run / "tuning.json").write_text(json.dumps(stored | {"format_version": 2}))
    assert read_tuning(plain_run) == expected


def test_read_tuning_accepts_version_1(plain_run, run_eval):
    fields = {"format_version": 1, "refiner": "rgb:passes=2", "embedding": None, "snapshot": "s"}
    fields |= {"data": "db", "images": [], "unrefined_mean_iou": 0.5, "mean_iou": 0.75}
    (plain_run / "tuning.json").write_text(json.dumps(fields))
    assert read_tuning(plain_run).gain == 0.25
    assert run_eval(plain_run)[0] == run_eval(plain_run, "--refine", "rgb:passes=2")[0]


def test_tune_runs_each_net_once_per_image(root, plain_run, monkeypatch):
    calls, outputs = [], Model.compute_outputs
    monkeypatch.setattr(
        Model, "compute_outputs", lambda *args: calls.append(args[2:]) or outputs(*args)
    )
    run_tune(root, plain_run, "--embedding", root / "aware")
    assert calls == [("scores",), ("embedding",)] * 6


@pytest.mark.parametrize(
    ("spec", "mirror"),
    [("crf:kernel=5,dilation=4,passes=2", False), ("rgb:dilation=2,passes=3,hardness=1", True)],
)
def test_tiled_labels_match_untiled_labels(root, monkeypatch, spec, mirror):
    model = Model.load(root / "plain")
    sharpener = choose_sharpener(model, spec, root / "aware")
    image = np.hstack([sample.image for sample in Database(root / "db")] * 4)[:, :-3]
    image = np.vstack([image] * 2)
    predictor = Predictor(model, mirror=mirror, sharpener=sharpener)
    scores = sharpener(image, predictor.compute_scores(image))
    expected, is_untied = scores.argmax(axis=0), np.ptp(np.sort(scores, axis=0)[-2:], axis=0) > 1e-5
    assert is_untied.mean() > 0.999  # Rounding may break the other pixels' ties either way.
    monkeypatch.setattr(tiling, "MEMORY_BUDGET_BYTES", 1)
    requirements = sharpener.get_tiling_requirements(model.tiling_requirements, 4)
    assert len(tiling.split_into_tiles(*expected.shape, requirements)) > 1
    np.testing.assert_array_equal(predictor.labels(image)[is_untied], expected[is_untied])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["eval", "plain", "--refine", "crf"], "plain: has no embedding, which crf needs"),
        (["tune", "plain", "--refine", "bilateral"], "Pass an embedding run as --embedding"),
        (["tune", "aware", "--embedding", "plain"], "plain: has no embedding;"),
        (["eval", "plain", "--refine", "tuned"], "has no tuning.json"),
        (["eval", "plain", "--refine", "rgb:kernel=2"], "must be odd"),
        (["eval", "plain", "--refine", "purity:trust=1"], "plain: has no classifier"),
        (["tune", "plain", "--images", "1"], "--images must be at least 2, got 1"),
        (["tune", "plain", "--images", "0"], "--images must be at least 2, got 0"),
        (["compare", "plain", "db", "--refine-b", "rgb"], "db: is not a run or a snapshot"),
    ],
)
def test_commands_reject_invalid_refine_options(root, monkeypatch, arguments, cause):
    monkeypatch.chdir(root)
    assert cause in run_cli_expecting_error(*arguments, "--data", "db")
    assert not list(root.glob("*/tuning*"))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": 99}, "upgrade segaware"),
        ({"refiner": "rgb:kernel=2"}, "is corrupt"),
        ({"images": None}, "is corrupt"),
        ({"mean_iou": "high"}, "is corrupt"),
        ({"metric": "recall"}, "is corrupt"),
        ({"offsets": [0, 0, 0, float("nan")]}, "is corrupt"),
        ({"offsets": [0, 1]}, "has 2 score offsets, but the model has 4 classes"),
        ({"classifier": {"class_names": ["a"], "weights": [0] * 25}}, "is corrupt"),
        ({"refiner": "purity", "classifier": {"weights": [1]}}, "is corrupt"),
        ({"refiner": "purity", "classifier": {"class_names": ["a"], "weights": [1]}}, "is corrupt"),
        (
            {"refiner": "purity", "classifier": {"class_names": ["a"], "weights": [0] * 25}},
            "trained for other classes",
        ),
    ],
)
def test_invalid_tuning_is_rejected_until_overridden_or_replaced(root, plain_run, change, cause):
    stored = run_tune(root, plain_run)
    (plain_run / "tuning.json").write_text(json.dumps(stored | change))
    command = "eval", plain_run, "--data", root / "db"
    message = run_cli_expecting_error(*command)
    assert "tuning.json: " in message
    assert cause in message
    run_cli(*command, "--refine", "none", "--no-offsets")
    assert run_tune(root, plain_run, "--embedding", root / "aware")["refiner"].startswith("crf:")
