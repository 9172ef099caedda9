"""A reference implementation of the 2017 fork: its layers in NumPy, upstream's through Caffe.

test_golden.py checks it against the fork's recorded outputs.
"""

import numpy as np

import caffe
from caffe.proto import caffe_pb2
from segaware.convert.shape_inference import instantiate_net
from segaware.graph.prototxt import filter_layers_by_phase
from segaware.graph.windows import parse_window
from segaware.upgrade.legacy_schema import read_legacy_net, strip_legacy_fields

MAX_DISTANCE = np.finfo(np.float32).max / 100


def extract_taps(x, window):
    """N x C x K x Ho x Wo, with 0 outside the image."""
    (kh, sh, ph, dh), (kw, sw, pw, dw) = window
    padded = np.pad(x, ((0, 0), (0, 0), (ph, ph), (pw, pw)))
    extent = dh * (kh - 1) + 1, dw * (kw - 1) + 1
    views = np.lib.stride_tricks.sliding_window_view(padded, extent, (2, 3))
    views = views[:, :, ::sh, ::sw, ::dh, ::dw]
    return np.moveaxis(views.reshape(*views.shape[:4], -1), -1, 2)


def get_window_axes(layer):
    return [(s.kernel, s.stride, s.pad, s.dilation) for s in parse_window(layer)]


def get_center_index(window):
    return window[0][0] // 2 * window[1][0] + window[1][0] // 2


def compute_distances(e, window, l1, remove_center, remove_bounds):
    columns, inside, k0 = (
        extract_taps(e, window),
        extract_taps(np.ones_like(e[:, :1]), window)[:, 0],
        get_center_index(window),
    )
    delta = columns - columns[:, :, [k0]]
    d = (np.abs(delta) if l1 else delta**2 / 2).sum(1)
    d = np.where(inside, d, MAX_DISTANCE * remove_bounds)
    d[:, k0] = MAX_DISTANCE * remove_center
    return d * inside[:, [k0]]


def compute_softmax(x):
    e = np.exp(x - x.max(1, keepdims=True))
    return e / e.sum(1, keepdims=True)


def convolve_columns(columns, param, blobs):
    n, *_, h, w = columns.shape
    weights = blobs[0].reshape(param.group, param.num_output // param.group, -1)
    y = np.einsum("gfk,ngkhw->ngfhw", weights, columns.reshape(n, param.group, -1, h, w))
    return y.reshape(n, -1, h, w) + (blobs[1][:, None, None] if param.bias_term else 0)


def forward_im2dist(layer, blobs, e):
    p = layer.im2dist_param
    l1 = p.HasField("norm") and p.norm == p.L1
    return compute_distances(e, get_window_axes(layer), l1, p.remove_center, p.remove_bounds)


def forward_im2parity(layer, blobs, labels):
    columns, p = extract_taps(labels, get_window_axes(layer))[:, 0], layer.im2parity_param
    center = columns[:, [get_center_index(get_window_axes(layer))]]
    void = (columns == p.ignore_label) | (center == p.ignore_label)
    return np.where(void & p.HasField("ignore_label"), p.ignore_label, columns == center)


def forward_dist_loss(layer, blobs, d, q):
    p = layer.dist_loss_param
    hinge = np.maximum(np.where(q, d - p.alpha, p.beta - d), 0)
    return np.mean(np.where((q == p.ignore_label) & p.HasField("ignore_label"), 0, hinge))


def forward_norm_conv(layer, blobs, x, e):
    p, window = layer.norm_conv_param, get_window_axes(layer)
    d = compute_distances(e, window, p.norm == 1, p.remove_center, p.remove_bounds)
    mask = compute_softmax(-(blobs[-1].item() if p.scale_term else -1) * d)
    return convolve_columns(extract_taps(x, window) * mask[:, None], layer.convolution_param, blobs)


def forward_meanfield(layer, blobs, unary, z, *embeddings):
    p = layer.norm_conv_meanfield_param
    spatial, bilateral, compatibility = (blob[0, 0] for blob in blobs)
    for _ in range(p.num_iterations):
        total = 0
        for j, matrix in enumerate((bilateral, spatial)):
            window = [(p.kernel_size[j], 1, p.pad[j], p.dilation[j])] * 2
            mask = compute_softmax(
                -p.scale[j] * compute_distances(embeddings[j], window, False, True, True)
            )
            total += np.einsum(
                "oc,nckhw,nkhw->nohw", matrix, extract_taps(compute_softmax(z), window), mask
            )
        z = unary - np.einsum("oc,nchw->nohw", compatibility, total)
    return z


def forward_interp(layer, blobs, x):
    p = layer.interp_param
    by_size = p.HasField("height") and p.HasField("shrink_factor") == p.HasField("zoom_factor")
    for axis, size in ((2, p.height), (3, p.width)):
        n = x.shape[axis] + p.pad_beg + p.pad_end
        count = size if by_size else (n - 1) // p.shrink_factor * p.zoom_factor + 1
        positions = np.linspace(0, n - 1, count) - p.pad_beg
        weights = np.maximum(0, 1 - abs(positions[:, None] - np.arange(x.shape[axis])))
        x = np.moveaxis(np.tensordot(weights, x, (1, axis)), 0, axis)
    return x


def forward_channel_reduce(layer, blobs, x):
    return x.reshape(len(x), layer.channel_reduce_param.num_channels, -1, *x.shape[2:]).sum(2)


def forward_xy_filler(layer, blobs):
    return np.indices(layer.dummy_data_param.shape[0].dim[2:], float)[None, ::-1]


def forward_upstream_layer(layer, blobs, *bottoms):
    if layer.convolution_param.bottom_is_im2col and layer.type == "Convolution":
        return convolve_columns(bottoms[0], layer.convolution_param, blobs)
    names = [f"in{index}" for index in range(len(bottoms))]
    net = caffe_pb2.NetParameter()
    shapes = {"shape": [{"dim": bottom.shape} for bottom in bottoms]}
    net.layer.add(name="in", type="Input", top=names, input_param=shapes)
    net.layer.append(strip_legacy_fields(layer))
    net.layer[1].bottom[:], net.layer[1].top[:] = names, ["out"]
    net.layer[1].ClearField("include")
    single_layer_net = instantiate_net(net, caffe.TEST)
    for blob, array in zip(single_layer_net.layers[1].blobs, blobs, strict=bool(blobs)):
        blob.data[...] = array
    return single_layer_net.forward(**dict(zip(names, bottoms, strict=True)))["out"].astype(float)


FORWARD_FUNCTIONS = {
    "ChannelReduce": forward_channel_reduce,
    "DistLoss": forward_dist_loss,
    "DummyData": forward_xy_filler,
    "Im2dist": forward_im2dist,
    "Im2parity": forward_im2parity,
    "Interp": forward_interp,
    "NormConv": forward_norm_conv,
    "NormConvMeanfield": forward_meanfield,
}


def forward_net(prototxt, weights, inputs, phase=caffe.TEST):
    """Return every blob of a legacy net. `inputs` replaces its Input or data layers."""
    blobs = {name: np.array(array, float) for name, array in inputs.items()}
    for layer in filter_layers_by_phase(read_legacy_net(prototxt), phase):
        if layer.type == "DummyData" or (
            layer.bottom and layer.top and layer.type != "SegAccuracy"
        ):
            bottoms = [blobs[name] for name in layer.bottom]
            forward = FORWARD_FUNCTIONS.get(layer.type, forward_upstream_layer)
            blobs[layer.top[0]] = forward(layer, weights.get(layer.name, []), *bottoms)
    return blobs


def encode_varint(number):
    return (
        bytes([number])
        if number < 128
        else bytes([number & 127 | 128]) + encode_varint(number >> 7)
    )


def encode_field(number, content):
    return encode_varint(number << 3 | 2) + encode_varint(len(content)) + content


# Settings as the fork's schema encodes them. Upstream has since given 143 to 145 to other messages.
LEGACY_SETTINGS = (
    encode_field(143, b"\x18\x08")  # interp_param { zoom_factor: 8 }
    + encode_field(144, b"\x10\xff\x01")  # seg_accuracy_param { ignore_label: 255 }
    + encode_field(
        145, encode_field(1, b"segaware/features/vgg/val/fc8/")
    )  # mat_write_param { prefix }
    + encode_field(154, b"\x08\x01")  # im2dist_param { norm: L1 }
    + encode_varint(69696 << 3)
    + b"\x01"  # deletebottom: true
)


def write_legacy_weights(path, weights):
    layers = [encode_field(1, b"settings") + encode_field(2, b"MatWrite") + LEGACY_SETTINGS]
    for name, arrays in weights.items():
        blobs = [{"shape": {"dim": a.shape}, "data": a.ravel().tolist()} for a in arrays]
        layers.append(caffe_pb2.LayerParameter(name=name, blobs=blobs).SerializeToString())
    path.write_bytes(b"".join(encode_field(100, layer) for layer in layers))
    return path
