"""PadToStride and MeanIoU. tests/nets/test_validation_phase.py compares them with `eval`."""

import numpy as np
import pytest
from graph.helpers import create_net, parse_net
from support.plain_nets import format_layer

import caffe


def format_input(name, *shape):
    return format_layer(name, "Input", "", f"input_param {{ shape {{ dim: {list(shape)} }} }}")


def create_pad_net(height, width, window="kernel_size: 9 stride: 4"):
    pad = format_layer("top", "PadToStride", "image", f"convolution_param {{ {window} }}")
    text = "force_backward: true " + format_input("image", 2, 3, height, width) + pad
    return create_net(parse_net(text))


def create_metric_net(database, score_shape=(1, 4, 3, 5)):
    settings = f'seg_data_param {{ source: "{database}" }}'
    metric = format_layer("metric", "MeanIoU", "scores labels", settings, top="iou accuracy")
    inputs = format_input("scores", *score_shape) + format_input("labels", 1, 1, 3, 5)
    return create_net(parse_net(inputs + metric))


@pytest.mark.parametrize(("shape", "expected_shape"), [((2, 9), (9, 9)), ((10, 14), (13, 17))])
def test_pad_to_stride_pads_bottom_and_right(shape, expected_shape):
    net, random = create_pad_net(*shape), np.random.default_rng(0)
    image = random.standard_normal((2, 3, *shape), np.float32)
    expected = np.zeros((2, 3, *expected_shape), np.float32)
    expected[..., : shape[0], : shape[1]] = image
    net.blobs["top"].data[:] = 1
    np.testing.assert_array_equal(net.forward(image=image)["top"], expected)
    gradient = random.standard_normal(expected.shape, np.float32)
    actual = net.backward(top=gradient)["image"]
    np.testing.assert_array_equal(actual, gradient[..., : shape[0], : shape[1]])


def test_pad_to_stride_requires_a_stride():
    with pytest.raises(caffe.CaffeError, match="one kernel_size and one stride"):
        create_pad_net(4, 4, "kernel_size: 1")


def test_mean_iou_outputs_average_to_the_metric_of_each_prefix(shapes_database):
    net, random = create_metric_net(shapes_database), np.random.default_rng(0)
    for _ in range(2):  # The counts are reset after the database's 7 images.
        confusion, outputs = np.zeros((3, 3)), []
        for _ in range(7):
            scores = random.integers(0, 3, (1, 4, 3, 5)).astype(np.float32)  # With ties.
            scores[:, 3] = -1  # Class 3 is neither labeled nor predicted.
            labels = random.choice([0, 1, 2, 255], (1, 1, 3, 5))
            result = net.forward(scores=scores, labels=labels)
            outputs.append([result["iou"].item(), result["accuracy"].item()])
            is_valid = labels[0, 0] != 255
            np.add.at(confusion, (labels[0, 0][is_valid], scores[0].argmax(0)[is_valid]), 1)
            unions = confusion.sum(0) + confusion.sum(1) - confusion.diagonal()
            expected = np.mean(confusion.diagonal() / unions), confusion.trace() / confusion.sum()
            assert np.mean(outputs, axis=0) == pytest.approx(expected, abs=1e-6)


def test_mean_iou_rejects_invalid_bottoms(shapes_database):
    with pytest.raises(caffe.CaffeError, match="5 channels, but the database has 4 classes"):
        create_metric_net(shapes_database, (1, 5, 3, 5))
    with pytest.raises(caffe.CaffeError, match="must have the size of the labels"):
        create_metric_net(shapes_database, (1, 4, 5, 3))
    net = create_metric_net(shapes_database)
    net.blobs["labels"].data[:] = 4
    with pytest.raises(caffe.CaffeError, match="label 4 is neither"):
        net.forward()
