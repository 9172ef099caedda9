"""caffe.io, caffe.Classifier, caffe.Detector and caffe.draw, on current libraries."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import caffe
from caffe import draw
from caffe import layers as L
from caffe import params as P

ARRAY = np.arange(24).reshape(2, 3, 4)
COLOR = np.array([255, 0, 51])


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_datum_round_trip(dtype):
    datum = caffe.io.array_to_datum(ARRAY.astype(dtype), label=3)
    actual = caffe.io.datum_to_array(datum)
    assert_array_equal(actual, ARRAY.astype(dtype), strict=True)
    assert datum.label == 3 and actual.flags.writeable


def test_blob_proto_round_trip():
    blob = caffe.io.array_to_blobproto(ARRAY, diff=-ARRAY)
    assert_array_equal(caffe.io.blobproto_to_array(blob), ARRAY)
    assert_array_equal(caffe.io.blobproto_to_array(blob, return_diff=True), -ARRAY)
    serialized = caffe.io.arraylist_to_blobprotovector_str([ARRAY, ARRAY[0]])
    first, second = caffe.io.blobprotovector_str_to_arraylist(serialized)
    assert_array_equal(first, ARRAY)
    assert_array_equal(second, ARRAY[0])


def test_transformer_deprocess_inverts_preprocess():
    transformer = caffe.io.Transformer({"data": (1, 3, 2, 4)})
    transformer.set_transpose("data", (2, 0, 1))
    transformer.set_channel_swap("data", (2, 1, 0))
    transformer.set_raw_scale("data", 255)
    transformer.set_mean("data", np.array([1.0, 2.0, 3.0]))
    transformer.set_input_scale("data", 0.5)
    image = np.tile(COLOR / 255, (2, 4, 1))
    blob = transformer.preprocess("data", image)
    assert_allclose(blob[:, 1, 3], [25, -1, 126], atol=1e-5)
    assert_allclose(transformer.deprocess("data", blob), image, atol=1e-6)


@pytest.mark.parametrize("channel_count", [1, 3, 4])
def test_resize_image_interpolates(channel_count):
    image = np.tile(np.arange(6.0)[None, :, None], (6, 1, channel_count))
    resized = caffe.io.resize_image(image, (3, 3))
    assert_allclose(resized[1, 1], np.full(channel_count, 2.5), strict=False)
    assert resized.shape == (3, 3, channel_count)


def test_oversample_returns_corners_center_and_mirrors():
    image = np.arange(16).reshape(4, 4, 1)
    crops = caffe.io.oversample([image], (2, 2))
    assert crops[:, 0, 0, 0].tolist() == [0, 2, 8, 10, 5, 1, 3, 9, 11, 6]


@pytest.fixture(name="model_files")
def create_model_files(tmp_path):
    """A net that outputs the mean of each channel of an 8 x 8 image."""
    data = L.Input(shape={"dim": [2, 3, 8, 8]})
    means = L.Flatten(L.Pooling(data, pool=P.Pooling.AVE, global_pooling=True))
    prototxt, weights = tmp_path / "net.prototxt", tmp_path / "net.caffemodel"
    prototxt.write_text(str(means.to_proto()))
    caffe.Net(prototxt, caffe.TEST).save(weights)
    return prototxt, weights


@pytest.fixture(name="image_path")
def create_image(tmp_path):
    Image.new("RGB", (40, 30), tuple(COLOR.tolist())).save(tmp_path / "image.png")
    return tmp_path / "image.png"


@pytest.mark.parametrize("oversample", [False, True])
def test_classifier_predicts(model_files, image_path, oversample):
    classifier = caffe.Classifier(*model_files, image_dims=(10, 12), raw_scale=255)
    predictions = classifier.predict([caffe.io.load_image(image_path)], oversample)
    assert_allclose(predictions, [COLOR], atol=1e-3)


@pytest.mark.parametrize("context_pad", [None, 2])
def test_detector_scores_windows(model_files, image_path, context_pad, monkeypatch):
    windows = np.array([[10, 10, 19, 19], [8, 20, 17, 29]])
    proposals = SimpleNamespace(get_windows=lambda paths, cmd: [windows])
    monkeypatch.setitem(sys.modules, "selective_search_ijcv_with_python", proposals)
    detector = caffe.Detector(*model_files, raw_scale=255, context_pad=context_pad)
    for detections in (
        detector.detect_windows([(image_path, windows)]),
        detector.detect_selective_search([image_path]),
    ):
        assert_array_equal([detection["window"] for detection in detections], windows)
        assert_allclose([d["prediction"] for d in detections], [COLOR, COLOR], atol=1e-3)


def test_detector_pads_context_with_mean(model_files, image_path):
    mean = np.array([10, 20, 30])
    detector = caffe.Detector(*model_files, mean=mean, raw_scale=255, channel_swap=(2, 1, 0))
    detector.configure_crop(2)
    crop = 255 * detector.crop(caffe.io.load_image(image_path), np.array([0, 0, 11, 11]))
    expected = np.tile(mean[::-1], (8, 8, 1))
    expected[2:, 2:] = COLOR
    assert_allclose(crop, expected, atol=1e-3)


def test_draw_labels_and_renders_layers(tmp_path):
    spec = caffe.NetSpec()
    spec.data = L.Input()
    spec.conv = L.Convolution(spec.data, num_output=7, kernel_size=3, param=[{"lr_mult": 2}])
    spec.pool = L.Pooling(spec.conv, pool=P.Pooling.AVE, kernel_size=2)
    net = spec.to_proto()
    _, convolution, pooling = net.layer
    assert draw.get_pooling_types_dict()[P.Pooling.AVE] == "AVE"
    assert draw.get_edge_label(convolution) == "7"
    assert draw.get_layer_lr_mult(convolution) == (2, 1)
    assert "(Pooling AVE) kernel size: 2" in draw.get_layer_label(pooling, "TB")
    assert draw.choose_color_by_layertype("Pooling") == "#FF9900"
    assert len(draw.get_pydot_graph(net, "LR").get_edges()) == 5
    assert draw.draw_net(net, "LR").startswith(b"\x89PNG")
    draw.draw_net_to_file(net, tmp_path / "net.svg", display_lrm=True)
    assert "lr mult: 2.0, 1.0" in (tmp_path / "net.svg").read_text()
