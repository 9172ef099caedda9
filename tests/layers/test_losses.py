"""EmbeddingLoss and SoftmaxWithLoss: defaults, margins, weights and invalid labels."""

import numpy as np
import pytest
from layers import cases
from support import layer_reference as reference
from support.layer_harness import (
    LAYER_NAME,
    Net,
    assert_close,
    assert_matches,
    create_case_net,
    format_layer,
    run_case,
)
from support.layer_reference import Window

import caffe

SHAPE = (2, 5, 6, 7)
LOSSES = pytest.mark.parametrize("case_type", [cases.EmbeddingLoss, cases.SoftmaxWithLoss])


def test_embedding_loss_defaults_to_the_mean_over_counted_pairs_at_the_thesis_margins(dtype):
    case = cases.EmbeddingLoss(shape=SHAPE, alpha=0.5, beta=2, normalization="VALID")
    net = Net(format_layer(case.layer_type, case.bottoms), case.bottoms, dtype)
    assert net.get_diff("top") == 1
    assert_matches(run_case(net, case), case, dtype)


def test_hinge_gradient_is_zero_at_margin(dtype):
    bottoms = {"d": np.reshape([0.5, 2], (1, 2, 1, 1)), "q": np.reshape([1, 0], (1, 2, 1, 1))}
    net = Net(format_layer("EmbeddingLoss", bottoms), bottoms, dtype)
    assert net.forward() == 0
    net.backward()
    np.testing.assert_array_equal(net.get_diff("d"), 0)


@LOSSES
@pytest.mark.parametrize("is_weighted", [False, True], ids=["plain", "weighted"])
def test_loss_is_zero_when_all_labels_are_ignored(case_type, is_weighted, dtype):
    embedding = case_type is cases.EmbeddingLoss
    case = case_type(shape=SHAPE, **{"balance" if embedding else "weighted": is_weighted})
    net = create_case_net(case, dtype)
    run_case(net, case)
    predicted, targets = case.bottoms
    net.blobs[targets].data[...] = -1 if embedding else 255
    results = run_case(net, case)
    assert results["top"] == 0
    np.testing.assert_array_equal(results[predicted], 0)


@LOSSES
def test_loss_weight_scales_the_gradient(case_type, dtype):
    case = case_type(shape=SHAPE)
    net = create_case_net(case, dtype, "loss_weight: 10")
    net.forward()
    net.backward()
    for name, gradient in case.backward(10, **case.bottoms).items():
        assert_close(net.get_diff(name), gradient, dtype)


@LOSSES
@pytest.mark.parametrize(
    ("normalize", "normalization"), [("true", "VALID"), ("false", "BATCH_SIZE")]
)
def test_loss_reads_deprecated_normalize_field(case_type, normalize, normalization, dtype):
    case = case_type(shape=SHAPE, normalization=normalization)
    settings = f"loss_param {{ ignore_label: 255 normalize: {normalize} }}"
    net = Net(format_layer(case.layer_type, case.bottoms, settings), case.bottoms, dtype)
    assert_matches(run_case(net, case), case, dtype)


@pytest.mark.parametrize(
    "window", [Window.create_square(5), Window.create_square(3, 2, 3, 2)], ids=str
)
def test_embedding_loss_pipeline_matches_reference(window, dtype):
    dist = cases.Im2Dist(shape=SHAPE, window=window)
    parity = cases.Im2Parity(shape=(2, 1, 6, 7), window=window)
    loss = cases.EmbeddingLoss(shape=dist.top.shape)
    geometry = cases.format_window(window)
    layers = (
        format_layer("Im2Dist", ["embedding"], geometry, "distances", "distances")
        + format_layer("Im2Parity", ["labels"], geometry, "parities", "parities")
        + format_layer("EmbeddingLoss", ["distances", "parities"])
    )
    net = Net(layers, dist.bottoms | parity.bottoms, dtype)
    assert_close(net.forward(), loss.forward(dist.top, parity.top), dtype)
    net.backward()
    diff = loss.backward(1, dist.top, parity.top)["distances"]
    assert_close(net.get_diff("embedding"), dist.backward(diff, **dist.bottoms)["embedding"], dtype)


@pytest.mark.large
@pytest.mark.parametrize(
    ("layer_type", "entry_loss"), [("EmbeddingLoss", 1.9), ("SoftmaxWithLoss", np.log(2))]
)
def test_loss_keeps_precision_over_a_million_entries(layer_type, entry_loss, backend):
    predicted = np.full((1, 2, 700, 700), 0.1)
    targets = np.zeros_like(predicted if layer_type == "EmbeddingLoss" else predicted[:, :1])
    bottoms = {"predicted": predicted, "truth": targets}
    assert_close(Net(format_layer(layer_type, bottoms), bottoms).forward(), entry_loss, np.float32)


def test_loss_is_mean_when_class_weights_sum_below_one(dtype):
    bottoms = {"scores": np.zeros((1, 2, 1, 2)), "labels": np.zeros((1, 1, 1, 2))}
    settings = "softmax_with_loss_param { class_weight: [0.125, 1] }"
    net = Net(format_layer("SoftmaxWithLoss", bottoms, settings), bottoms, dtype)
    assert_close(net.forward(), np.log(2), dtype)


def test_softmax_loss_is_stable_for_large_scores(dtype):
    case = cases.SoftmaxWithLoss(shape=SHAPE)
    bottoms = case.bottoms | {"scores": case.bottoms["scores"] * 2.0**40}
    net = Net(format_layer(case.layer_type, bottoms, case.settings), bottoms, dtype)
    results = run_case(net, case)
    assert_close(results["top"], case.forward(**bottoms), dtype, tolerance=1e-6)
    assert_close(results["scores"], case.backward(case.top_diff, **bottoms)["scores"], dtype)


def test_softmax_loss_outputs_probabilities_for_two_axes(dtype):
    case = cases.SoftmaxWithLoss(shape=(9, 4, 1, 1))
    scores, labels = case.bottoms.values()
    bottoms = {"scores": scores[:, :, 0, 0], "labels": labels.ravel()}
    settings = f'top: "probabilities" loss_weight: [1, 0] {case.settings}'
    net = Net(format_layer(case.layer_type, bottoms, settings), bottoms, dtype)
    assert_close(net.forward(), case.top, dtype)
    assert_close(net.get_data("probabilities"), reference.compute_softmax(bottoms["scores"]), dtype)


@pytest.mark.parametrize("label", [5, 147, -1, 1e10, np.nan])
def test_softmax_loss_rejects_label_out_of_range(label, dtype):
    case = cases.SoftmaxWithLoss(shape=SHAPE)
    net = create_case_net(case, dtype)
    net.blobs["labels"].data[-1, 0, -1, -1] = label
    with pytest.raises(caffe.CaffeError, match=r"(?i)label") as error:
        net.forward()
    assert LAYER_NAME in str(error.value)
    net.set_inputs(case.bottoms)
    assert_matches(run_case(net, case), case, dtype)
