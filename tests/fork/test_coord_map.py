"""caffe.coord_map, against the coordinates that each layer's forward pass produces."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import caffe
from caffe import coord_map
from caffe import layers as L
from caffe import params as P

SIZE = 13
WINDOW = {"kernel_size": 3, "stride": 2, "pad": 1}
AVERAGE = {"num_output": 1, "weight_filler": {"value": 1 / 9}}


def create_input():
    return L.Input(shape={"dim": [1, 1, SIZE, SIZE]})


def create_zeros(top):
    return L.Power(top, scale=0)


def run_on_ramp(tmp_path, top):
    """Return the output for an input in which each pixel is its column index."""
    (tmp_path / "net.prototxt").write_text(str(caffe.to_proto(top)))
    net = caffe.Net(tmp_path / "net.prototxt", caffe.TEST)
    net.blobs[net.inputs[0]].data[...] = np.arange(SIZE)
    return net.forward()[net.outputs[-1]][0, 0]


def build_unpooled(data):
    window = {"kernel_size": 2, "stride": 2}
    values, mask = L.NormPool(data, pooling_param=window, ntop=2)
    return L.Unpool(values, mask, data, pooling_param=window)


LAYER_BUILDERS = {
    "concat": lambda x: L.Concat(x, L.ReLU(x)),
    "slice": lambda x: L.Slice(L.Concat(x, x), ntop=2)[1],
    "pooling": lambda x: L.Pooling(x, pooling_param=WINDOW | {"pool": P.Pooling.AVE}),
    "convolution": lambda x: L.SegAwareConv(
        x, create_zeros(x), convolution_param=AVERAGE | WINDOW | {"dilation": 2}
    ),
    "bilateral": lambda x: L.SegAwareBilateral(
        x, create_zeros(x), convolution_param={"kernel_size": 3}
    ),
    "crf": lambda x: L.SegAwareCRF(
        x,
        create_zeros(x),
        convolution_param={"kernel_size": 3},
        bilateral_weight=0,
        spatial_weight=0,
    ),
    "zoom": lambda x: L.Interp(x, zoom_factor=2, pad_beg=-1),
    "shrink": lambda x: L.Interp(x, interp_param={"shrink_factor": 3, "zoom_factor": 2}),
    "unaligned zoom": lambda x: L.Interp(x, zoom_factor=2, pad_beg=-1, align_corners=False),
    "unaligned shrink": lambda x: L.Interp(x, shrink_factor=3, zoom_factor=2, align_corners=False),
    "subsample": lambda x: L.Interp(x, shrink_factor=2, pad_beg=-3, mode=P.Interp.SUBSAMPLE),
    "unpool": build_unpooled,
}


@pytest.mark.parametrize("name", LAYER_BUILDERS)
def test_map_matches_forward_pass(tmp_path, name):
    data = create_input()
    top = LAYER_BUILDERS[name](data)
    _, scale, shift = coord_map.coord_map_from_to(top, data)
    output = run_on_ramp(tmp_path, top)
    columns = np.arange(2, output.shape[1] - 2)
    assert columns.size
    assert_allclose(output[2, columns], scale * columns + shift, atol=1e-4)


@pytest.mark.parametrize(
    ("layer_type", "field"),
    [
        ("Im2Dist", "convolution_param"),
        ("Im2Parity", "convolution_param"),
        ("NormPool", "pooling_param"),
    ],
)
def test_window_layer_maps_to_window_center(layer_type, field):
    data = create_input()
    top = getattr(L, layer_type)(data, **{field: WINDOW | {"kernel_size": 5}})
    assert coord_map.coord_map_from_to(top, data) == (1, 2, 1)


@pytest.mark.parametrize(("pad", "offset"), [(1, 0), (4, 3)])
def test_crop_crosses_concat_and_masked_convolution(pad, offset):
    data = create_input()
    window = {"kernel_size": 3, "pad": pad}
    top = L.Softmax(L.Concat(L.SegAwareConv(data, data, convolution_param=window)))
    assert coord_map.crop_params(coord_map.crop(top, data).fn) == (2, offset)


def test_crop_across_pass_through_layers_has_no_offset():
    data = create_input()
    assert coord_map.crop_params(coord_map.crop(L.Concat(data, data), data).fn) == (2, 0)


@pytest.mark.parametrize(
    "build",
    [
        lambda x: L.Concat(x, x, axis=2),
        lambda x: L.Concat(x, x, concat_param={"axis": -1}),
        lambda x: L.Interp(x, height=5, width=5),
        lambda x: L.Interp(x, x),
    ],
)
def test_size_dependent_map_is_undefined(build):
    with pytest.raises(coord_map.UndefinedMapException):
        coord_map.coord_map(build(create_input()).fn)


def test_map_composed_with_inverse_is_identity():
    function = L.Convolution(create_input(), kernel_size=3, dilation=2, stride=4).fn
    assert coord_map.conv_params(function) == (1, 4, 5, 0)
    forward = coord_map.coord_map(function)
    assert coord_map.compose(forward, coord_map.inverse(forward)) == (1, 1, 0)
