"""Small nets in common styles, and helpers that run them."""

import numpy as np

import caffe
from segaware.utils.caffe_logging import disable_caffe_logging


def format_layer(name, layer_type, bottoms="", fields="", top=None):
    tops = name if top is None else top
    blobs = [f'bottom: "{b}"' for b in bottoms.split()] + [f'top: "{t}"' for t in tops.split()]
    return f'layer {{ name: "{name}" type: "{layer_type}" {" ".join(blobs)} {fields} }}\n'


def format_input(*shape, name="data"):
    dims = " ".join(f"dim: {size}" for size in shape)
    return format_layer(name, "Input", "", f"input_param {{ shape {{ {dims} }} }}")


def format_conv(
    name,
    bottom,
    window="kernel_size: 3 pad: 1",
    output_count=4,
    extra_fields="",
    layer_type="Convolution",
    **options,
):
    fillers = 'weight_filler { type: "msra" }'
    fields = f"convolution_param {{ num_output: {output_count} {window} {fillers} }} {extra_fields}"
    return format_layer(name, layer_type, bottom, fields, **options)


def format_relu(blob):
    return format_layer(f"{blob}_relu", "ReLU", blob, top=blob)


def format_pool(name, bottom, window="kernel_size: 2 stride: 2"):
    return format_layer(name, "Pooling", bottom, f"pooling_param {{ {window} }}")


def format_deconv(name, bottom, window, output_count=4):
    return format_conv(
        name, bottom, f"{window} bias_term: false", output_count, layer_type="Deconvolution"
    )


def format_crop(name, bottoms, offset):
    return format_layer(name, "Crop", bottoms, f"crop_param {{ axis: 2 offset: {offset} }}")


def format_fcn(pad=100):
    """Return FCN-16s's topology at stride 8, with a 3x3 layer after each geometric transform."""
    return "".join(
        [
            format_conv("conv1", "data", f"kernel_size: 3 pad: {pad}") + format_relu("conv1"),
            format_pool("pool1", "conv1") + format_conv("conv2", "pool1") + format_relu("conv2"),
            format_pool("pool2", "conv2") + format_conv("conv3", "pool2") + format_relu("conv3"),
            format_pool("pool3", "conv3")
            + format_conv("fc6", "pool3", "kernel_size: 7")
            + format_relu("fc6"),
            format_layer("drop6", "Dropout", "fc6", top="fc6"),
            format_conv("score_fr", "fc6", "kernel_size: 1"),
            format_deconv("up2", "score_fr", "kernel_size: 4 stride: 2"),
            format_conv("score_pool2", "pool2", "kernel_size: 1"),
            format_crop("score_pool2c", "score_pool2 up2", 5),
            format_layer("fuse", "Eltwise", "up2 score_pool2c") + format_conv("smooth", "fuse"),
            format_deconv("up4", "smooth", "kernel_size: 8 stride: 4"),
            format_crop("cropped", "up4 data", pad - 19) + format_conv("score", "cropped"),
        ]
    )


def format_batch_norm(blob):
    return format_layer(f"{blob}_bn", "BatchNorm", blob, top=blob) + format_layer(
        f"{blob}_scale", "Scale", blob, "scale_param { bias_term: true }", top=blob
    )


def format_resnet():
    text = format_conv("conv1", "data", "kernel_size: 7 pad: 3 stride: 2 bias_term: false")
    text += (
        format_batch_norm("conv1")
        + format_relu("conv1")
        + format_pool("pool1", "conv1", "kernel_size: 3 stride: 2")
    )
    top = "pool1"
    for name, stride, dilation in (("res2", 1, 1), ("res3", 2, 1), ("res4", 1, 2)):
        window = f"kernel_size: 3 pad: {dilation} dilation: {dilation} bias_term: false"
        text += format_conv(f"{name}_skip", top, f"kernel_size: 1 stride: {stride}")
        text += format_conv(f"{name}a", top, f"{window} stride: {stride}") + format_batch_norm(
            f"{name}a"
        )
        text += format_relu(f"{name}a") + format_conv(f"{name}b", f"{name}a", f"{window} group: 2")
        text += (
            format_batch_norm(f"{name}b")
            + format_layer(name, "Eltwise", f"{name}_skip {name}b")
            + format_relu(name)
        )
        top = name
    text += format_pool("mean", top, "pool: AVE global_pooling: true")
    text += format_layer("fc", "InnerProduct", "mean", "inner_product_param { num_output: 5 }")
    return (
        text + format_layer("prob", "Softmax", "fc") + format_conv("dense", top, "kernel_size: 1")
    )


def load_net(prototxt, caffemodel=None, phase=caffe.TEST):
    disable_caffe_logging()
    return caffe.Net(str(prototxt), phase, weights=caffemodel and str(caffemodel))


def save_net(directory, text, name="net"):
    """Write the prototxt and random weights, and return both paths."""
    prototxt, caffemodel = directory / f"{name}.prototxt", directory / f"{name}.caffemodel"
    prototxt.write_text(text)
    net, rng = load_net(prototxt), np.random.default_rng(0)
    for layer_name, blobs in net.params.items():
        for blob in blobs:
            fan_in = blob.data[0].size
            blob.data[...] = rng.normal(size=blob.data.shape) / np.sqrt(fan_in)
            if net.layer_dict[layer_name].type == "BatchNorm":
                blob.data[...] = rng.uniform(0.5, 1.5, blob.data.shape)
    net.save(str(caffemodel))
    return prototxt, caffemodel


def compute_outputs(net, shape=None):
    rng = np.random.default_rng(1)
    for name in net.inputs:
        blob = net.blobs[name]
        blob.reshape(*(shape or blob.shape))
        blob.data[...] = rng.uniform(-100, 100, blob.data.shape)
    return {name: array.copy() for name, array in net.forward().items()}


def assert_close(actual, expected, tolerance=1e-4):
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() <= tolerance * np.abs(expected).max()


def assert_same_outputs(converted_net, original_net, shape=None):
    assert (converted_net.inputs, sorted(converted_net.outputs)) == (
        original_net.inputs,
        sorted(original_net.outputs),
    )
    actual = compute_outputs(converted_net, shape)
    for name, expected in compute_outputs(original_net, shape).items():
        assert_close(actual[name], expected)


def list_masked_layers(net):
    return [name for name, layer in net.layer_dict.items() if layer.type == "SegAwareConv"]
