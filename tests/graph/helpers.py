"""Building and running nets, for the tests of the graph library and of tiling."""

import numpy as np
from google.protobuf import text_format
from support.plain_nets import format_layer

import caffe
from caffe.proto import caffe_pb2
from segaware.utils.caffe_logging import disable_caffe_logging


def parse_net(text):
    return text_format.Parse(text, caffe_pb2.NetParameter())


def create_net(message, phase=caffe.TEST):
    disable_caffe_logging()
    caffe.set_random_seed(1)
    return caffe.Net(message, phase)


def format_interp(name, bottoms, settings=""):
    return format_layer(name, "Interp", bottoms, f"interp_param {{ {settings} }}")


def compute_untiled_output(model, image, blob="scores"):
    """Run the model's files in a new Caffe net, on the whole padded image."""
    deploy_path = model.snapshot.with_name("deploy.prototxt")
    net = caffe.Net(str(deploy_path), caffe.TEST, weights=str(model.snapshot))
    height, width = image.shape[:2]
    data = net.blobs["data"]
    data.reshape(1, 3, *map(model.input_alignment.align_size, (height, width)))
    data.data[0, :, :height, :width] = model.metadata.preprocessing.transform_image(image)
    net.forward()
    return net.blobs[blob].data[0, :, :height, :width]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-5 * np.abs(expected).max())
