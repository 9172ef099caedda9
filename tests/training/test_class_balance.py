"""The options for rare classes: crops, the Dice loss, and class weights."""

import json

import numpy as np
import pytest
from support.training import read_flat_weights, read_losses, run_training

import segaware
from segaware.data import LabelSet, Sample, write_database
from segaware.nets.class_balance import compute_class_weights, compute_crop_probabilities
from segaware.nets.definition import read_definition
from segaware.nets.registry import MODELS
from segaware.nets.weights import read_weights
from segaware.utils.errors import UserError


@pytest.fixture(scope="module")
def rare_database(tmp_path_factory):
    """A red square on 0.2% of the pixels, in one of four images."""
    images = np.random.default_rng(0).integers(0, 128, (4, 80, 80, 3), np.uint8)
    labels = np.zeros((4, 80, 80), np.uint16)
    images[0, 30:37, 50:57], labels[0, 30:37, 50:57] = (255, 0, 0), 1
    path = tmp_path_factory.mktemp("rare") / "db"
    label_set = LabelSet.from_names(["background", "square"])
    write_database(path, label_set, map(Sample, "abcd", images, labels, strict=True))
    return path


def get_crop_probabilities(definition):
    return list(definition.data_layer.seg_data_param.class_crop_probability)


def get_loss_param(definition):
    return definition.get_layer("loss").softmax_with_loss_param


def test_balanced_weights_equalize_classes_up_to_limit():
    weights = compute_class_weights([600, 300, 100, 0], "balanced")
    assert weights[:3] == pytest.approx((5 / 9, 10 / 9, 10 / 3))
    assert compute_class_weights([10**6, 1], "balanced")[1] == 10


def test_sqrt_weights_have_mean_of_one_per_pixel():
    assert compute_class_weights([900, 100, 0], "sqrt")[:2] == pytest.approx((5 / 6, 5 / 2))


@pytest.mark.parametrize(
    ("class_pixels", "expected"),
    [
        ([50, 30, 20], [0, 0, 0]),
        ([99, 1], [0, 0.48]),
        ([99, 1, 0], [0, 0.48, 0]),
        ([90, 5, 5], [0, 0.7 / 3, 0.7 / 3]),
        ([0, 0], [0, 0]),
    ],
)
def test_crop_probabilities_rise_with_rarity(class_pixels, expected):
    assert compute_crop_probabilities(class_pixels) == pytest.approx(expected)


def test_class_weight_scales_uncompensated_loss(tmp_path):
    image, labels = np.zeros((20, 20, 3), np.uint8), np.ones((20, 20), np.uint16)
    database = tmp_path / "db"
    write_database(database, LabelSet.from_names(["a", "b"]), [Sample("a", image, labels)])
    unweighted = run_training(database, tmp_path / "plain", model="small")
    options = ("--class-weights", "1,3", "--no-compensate-weights")
    weighted = run_training(database, tmp_path / "weighted", *options, model="small")
    assert read_losses(weighted)[0] == pytest.approx(3 * read_losses(unweighted)[0])


def test_class_weights_do_not_bias_predictions(tmp_path):
    """The image is uninformative, so the net can learn only the classes' frequencies."""
    rng = np.random.default_rng(0)
    image, labels = np.full((200, 200, 3), 128, np.uint8), rng.random((200, 200)) < 0.25
    database = tmp_path / "db"
    samples = [Sample("a", image, labels.astype(np.uint16))]
    write_database(database, LabelSet.from_names(["a", "b"]), samples)
    for flag, expected in ("--compensate-weights", 0.25), ("--no-compensate-weights", 0.75):
        options = ("--class-weights", "1,9", flag, "--iterations", 120)
        run = run_training(database, tmp_path / flag[2:], *options, model="small")
        scores = segaware.load_model(run).scores(image[:17, :17])
        assert np.mean(1 / (1 + np.exp(scores[0] - scores[1]))) == pytest.approx(expected, abs=0.05)


def test_only_class_weights_option_is_compensated_by_default(rare_database, tmp_path):
    weighted = segaware.generate_net("small", class_count=2, class_weights=[1, 9])
    assert get_loss_param(weighted).compensate_weights
    definition = segaware.generate_net("small", class_count=2, crop_size=17)
    get_loss_param(definition).class_weight[:] = 1, 9
    segaware.train_model(definition, database=rare_database, output_directory=tmp_path, max_iter=0)
    assert not get_loss_param(read_definition(tmp_path / "solver.prototxt")).compensate_weights


@pytest.mark.parametrize("is_old_run", [False, True])
def test_run_without_snapshot_restarts_with_its_compensation(rare_database, tmp_path, is_old_run):
    flags = ["--no-compensate-weights"] * is_old_run
    run = run_training(rare_database, tmp_path, "--class-weights", "sqrt", *flags, model="small")
    expected = read_flat_weights(run)
    for path in run.glob("*_iter_*"):
        path.unlink()
    if is_old_run:
        metadata = json.loads((run / "run.json").read_text())
        del metadata["options"]["compensate_weights"]
        (run / "run.json").write_text(json.dumps(metadata))
    segaware.train_model(resume=run)
    np.testing.assert_array_equal(read_flat_weights(run), expected)


def test_rare_class_options_learn_class_that_plain_training_misses(rare_database, tmp_path):
    def compute_mean_iou(name, *options):
        schedule = ("--iterations", 150, "--batch", 4, "--lr", 1e-3)
        run = run_training(rare_database, tmp_path / name, *schedule, *options, model="small")
        return segaware.evaluate_model(run, database=rare_database).mean_iou

    # Predicting only the background gives a mean IoU just below 0.5.
    assert compute_mean_iou("plain", "--loss", "cross-entropy", "--no-rare-class-crops") < 0.5
    assert compute_mean_iou("rare", "--loss", "cross-entropy+dice", "--rare-class-crops") > 0.6


def test_dice_loss_alone_trains_deployable_net(shapes_database, tmp_path):
    options = ("--loss", "dice", "--iterations", 60, "--batch", 7, "--crop", 41, "--lr", 1e-3)
    losses = read_losses(run_training(shapes_database, tmp_path, *options, model="small"))
    assert np.mean(losses[-10:]) < 0.8 * losses[0]
    assert segaware.load_model(tmp_path).scores(np.zeros((9, 5, 3), np.uint8)).shape == (4, 9, 5)


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        ("cross-entropy", ["SoftmaxWithLoss"]),
        ("dice", ["DiceLoss"]),
        ("cross-entropy+dice", ["SoftmaxWithLoss", "DiceLoss"]),
    ],
)
def test_loss_option_selects_layers_that_ignore_void(loss, expected):
    definition = segaware.generate_net("multiscale", class_count=3, loss=loss)
    layers = [layer for layer in definition.net.layer if layer.type.endswith("Loss")]
    assert [(x.type, x.loss_param.ignore_label) for x in layers] == [(x, 255) for x in expected]


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        ("small", ()),
        ("small-segaware", ("--head", "crf")),
        ("multiscale", ()),
        ("conv-deconv", ()),
        ("deeplab-resnet", ("--seg-aware",)),
    ],
)
def test_prior_bias_starts_at_class_frequencies(rare_database, tmp_path, model, flags):
    run_training(rare_database, tmp_path, "--prior-bias", "--iterations", 0, *flags, model=model)
    layers = read_weights(str(tmp_path)).layers.values()
    [bias] = [blobs[1] for blobs in layers if len(blobs) > 1 and blobs[1].shape == (2,)]
    assert np.exp(bias[1]) / np.exp(bias).sum() == pytest.approx(7**2 / (4 * 80**2))


def test_prior_bias_does_not_replace_loaded_weights(rare_database, tmp_path):
    source = run_training(rare_database, tmp_path / "source", "--no-prior-bias", model="small")
    options = ("--prior-bias", "--iterations", 0, "--weights", source)
    run = run_training(rare_database, tmp_path / "run", *options, model="small")
    np.testing.assert_array_equal(read_flat_weights(run), read_flat_weights(source))


def test_crop_probabilities_come_from_training_database(rare_database, tmp_path):
    definition = segaware.generate_net("small", class_count=2, crop_size=17, rare_class_crops=True)
    assert get_crop_probabilities(definition) == [0, 0]

    def train_and_get_probabilities(name, **options):
        run = tmp_path / name
        segaware.train_model(
            definition, database=rare_database, output_directory=run, max_iter=0, **options
        )
        return get_crop_probabilities(read_definition(run / "solver.prototxt"))

    assert train_and_get_probabilities("computed") == pytest.approx([0, 0.496], abs=1e-3)
    definition.data_layer.seg_data_param.class_crop_probability[1] = 0.25
    assert train_and_get_probabilities("edited") == [0, 0.25]
    assert train_and_get_probabilities("disabled", rare_class_crops=False) == []


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("embedding", {"loss": "dice"}, "`loss` applies to"),
        ("embedding", {"prior_bias": True}, "no classifier"),
        ("small", {"loss": "focal"}, "`loss` must be one of"),
        ("small", {"loss": "dice", "class_weights": [1, 2]}, "no SoftmaxWithLoss"),
        ("small", {"class_weights": "sqrt"}, "needs the pixel counts"),
        ("small", {"compensate_weights": True}, "needs `class_weights`"),
    ],
)
def test_inapplicable_option_is_rejected(model, options, message):
    with pytest.raises(UserError, match=message):
        segaware.generate_net(model, class_count=2, **options)


def test_only_deeplab_resnet_balances_classes_by_default(rare_database):
    for name in MODELS:
        text = str(segaware.generate_net(name, database=rare_database).net)
        markers = ("DiceLoss", "class_prior", "class_crop_probability: 0.49")
        assert [marker in text for marker in markers] == [name == "deeplab-resnet"] * 3, name
