"""Each row of the trait table, and the geometry that it implies, agrees with Caffe."""

import re
from pathlib import Path

import numpy as np
import pytest
from graph.helpers import create_net, parse_net
from support.plain_nets import format_input, format_layer

import caffe
import segaware
from segaware.graph.input_alignment import compute_net_stride
from segaware.graph.receptive_field import SizeMismatchError, compute_receptive_fields
from segaware.graph.traits import LAYER_TRAITS, SpatialRule, get_traits, uses_batch_statistics

ZOO = Path(__file__).resolve().parents[3] / "shared/zoo"
FILLER = 'num_output: 2 weight_filler { type: "gaussian" }'
WINDOW = "kernel_h: 3 kernel_w: 4 stride_h: 2 stride_w: 3 pad_h: 2 pad_w: 1"
POOLING = f"pooling_param {{ {WINDOW} }}"
MASK = "seg_aware_param { hardness_filler { value: 0.125 } }"
FILTER = f"convolution_param {{ kernel_h: 3 kernel_w: 5 dilation: 2 }} {MASK}"
SUPPORT_LAYERS = (
    format_layer("square", "Power", "data", "power_param { power: 2 }")
    + format_layer("norms", "NormPool", "data", POOLING, top="norms mask")
    + format_layer("small", "Interp", "data", "interp_param { shrink_factor: 2 }")
    + format_layer(
        "gray", "Convolution", "data", "convolution_param { num_output: 1 kernel_size: 1 }"
    )
)
# The bottoms and settings of examples. Any other type is tested on `data`, without settings.
EXAMPLES = {
    "SegAwareConv": [("data square", f"convolution_param {{ {FILLER} {WINDOW} }} {MASK}")],
    "SegAwareBilateral": [("data square", FILTER)],
    "SegAwareCRF": [("data square", f"convolution_param {{ kernel_size: 3 }} {MASK}")],
    "Convolution": [("data", f"convolution_param {{ {FILLER} {WINDOW} dilation: 2 }}")],
    "Deconvolution": [("data", f"convolution_param {{ {FILLER} {WINDOW} }}")],
    "Im2col": [("data", f"convolution_param {{ {WINDOW} }}")],
    "Im2Dist": [("data", f"convolution_param {{ {WINDOW} }}")],
    "Im2Parity": [("gray", f"convolution_param {{ {WINDOW} }}")],
    "Pooling": [
        ("data", f"pooling_param {{ pool: AVE {settings} }}")
        for settings in (WINDOW, f"{WINDOW} round_mode: FLOOR", "global_pooling: true")
    ],
    "NormPool": [("data", POOLING)],
    "Unpool": [("norms mask data", POOLING)],
    "Interp": [
        ("small data", ""),
        ("small data", "interp_param { align_corners: false }"),
        ("data", "interp_param { zoom_factor: 3 pad_beg: -2 pad_end: -1 }"),
        ("data", "interp_param { zoom_factor: 3 shrink_factor: 4 }"),
        ("data", "interp_param { zoom_factor: 3 shrink_factor: 4 align_corners: false }"),
        ("data", "interp_param { zoom_factor: 2 pad_beg: -1 align_corners: false }"),
        ("data", "interp_param { shrink_factor: 3 mode: SUBSAMPLE }"),
        ("data", "interp_param { height: 5 width: 7 }"),
    ],
    "Crop": [
        ("data small", "crop_param { offset: [1, 4] }"),
        ("data small", "crop_param { axis: 3 offset: 2 }"),
    ],
    "Concat": [("data square", "")],
    "Eltwise": [("data square", "")],
    "Tile": [("data", "tile_param { tiles: 2 }")],
    "ArgMax": [("data", "argmax_param { axis: 1 out_max_val: true }")],
    "Clip": [("data", "clip_param { min: -9 max: 9 }")],
    "Softmax": [("data", ""), ("data", "softmax_param { axis: 3 }")],
    "BatchNorm": [("data", ""), ("data", "batch_norm_param { use_global_stats: false }")],
    "LRN": [("data", ""), ("data", "lrn_param { norm_region: WITHIN_CHANNEL }")],
}
SPATIAL_CASES = [
    pytest.param(layer_type, *example, id=f"{layer_type}-{index}")
    for layer_type, traits in LAYER_TRAITS.items()
    if traits.spatial_rule is not SpatialRule.UNKNOWN
    for index, example in enumerate(EXAMPLES.get(layer_type, [("data", "")]))
]


def build_example(layer_type, bottoms, settings, size):
    tested_layer = format_layer("top", layer_type, bottoms, settings)
    return parse_net(format_input(1, 2, size, size) + SUPPORT_LAYERS + tested_layer)


def compute_top(net, image):
    net.blobs["data"].data[...] = image
    net.forward()
    return net.blobs["top"].data.copy()


def test_table_has_a_row_for_each_caffe_layer_type():
    assert set(caffe.layer_type_list()) <= LAYER_TRAITS.keys()
    assert get_traits("Foreign").spatial_rule is SpatialRule.UNKNOWN


def test_seg_aware_type_literals_occur_only_in_the_table():
    pattern = re.compile(r'"SegAware(Conv|Bilateral|CRF)?"')
    sources = Path(segaware.__file__).parent.rglob("*.py")
    # ops.py is below the graph library, and the PyTorch benchmarks run without Caffe.
    sources = (
        p for p in sources if not (p.match("segaware/ops.py") or p.match("bench/torch_*.py"))
    )
    assert [path.name for path in sources if pattern.search(path.read_text())] == ["traits.py"]


@pytest.mark.parametrize(("layer_type", "bottoms", "settings"), SPATIAL_CASES)
def test_output_size_matches_caffe(layer_type, bottoms, settings):
    for size in range(11, 17):
        message = build_example(layer_type, bottoms, settings, size)
        actual = tuple(field.size for field in compute_receptive_fields(message.layer, size)["top"])
        assert actual == tuple(create_net(message).blobs["top"].shape)[-2:]


@pytest.mark.parametrize(("layer_type", "bottoms", "settings"), SPATIAL_CASES)
def test_input_pixel_affects_only_its_receptive_fields(layer_type, bottoms, settings):
    size = 25
    message = build_example(layer_type, bottoms, settings, size)
    net, fields = create_net(message), compute_receptive_fields(message.layer, size)["top"]
    image = np.random.default_rng(0).uniform(0.5, 1, (1, 2, size, size))
    reference = compute_top(net, image)
    for position in range(10, 16):
        perturbed = image.copy()
        perturbed[0, 0, position, position] += 1
        *_, rows, columns = np.nonzero(np.abs(compute_top(net, perturbed) - reference) > 1e-6)
        for field, indices in zip(fields, (rows, columns), strict=True):
            if field.bounds:
                offsets = [position - index * field.grid.stride for index in indices.tolist()]
                assert all(field.bounds[0] <= offset <= field.bounds[1] for offset in offsets)


@pytest.mark.parametrize(
    "layer_type", ["Convolution", "Deconvolution", "Pooling", "Interp", "Crop"]
)
def test_offset_and_stride_match_caffe_on_a_coordinate_image(layer_type):
    size = 41
    window = "kernel_h: 4 kernel_w: 6 stride_h: 2 stride_w: 3 pad_h: 2 pad_w: 1"
    bottoms, settings = EXAMPLES[layer_type][0]
    if "convolution_param" in settings:
        settings = f"convolution_param {{ num_output: 2 group: 2 {window} }}"
    message = build_example(layer_type, bottoms, settings, size)
    net, fields = create_net(message), compute_receptive_fields(message.layer, size)["top"]
    if "top" in net.params:  # Symmetric triangular taps, which reproduce a linear function.
        net.params["top"][0].data[...] = np.outer([1, 3, 3, 1], [1, 3, 5, 5, 3, 1])
    weight = compute_top(net, np.ones((1, 2, size, size)))[0, :, 8, 8]
    actual = compute_top(net, np.mgrid[:size, :size])[0, :, 8, 8] / weight
    expected = [float(field.grid.offset + 8 * field.grid.stride) for field in fields]
    np.testing.assert_allclose(actual, expected, atol=0.06)


@pytest.mark.parametrize(
    ("layer_type", "bottoms", "settings"),
    [
        ("Eltwise", "data small", ""),
        ("SegAwareBilateral", "data small", FILTER),
        ("Crop", "data small", "crop_param { offset: 9 }"),
        ("SoftmaxWithLoss", "small gray", ""),
    ],
)
def test_size_mismatch_is_raised_where_caffe_fails(layer_type, bottoms, settings):
    message = build_example(layer_type, bottoms, settings, 13)
    with pytest.raises(SizeMismatchError, match="layer top"):
        compute_receptive_fields(message.layer, 13)
    with pytest.raises(caffe.CaffeError):
        create_net(message)


@pytest.mark.parametrize("layer_type", [n for n, row in LAYER_TRAITS.items() if row.is_seg_aware])
def test_hardness_and_embedding_indices_match_caffe(layer_type):
    traits = get_traits(layer_type)
    net = create_net(build_example(layer_type, *EXAMPLES[layer_type][0], 13))
    hardness = list(net.params["top"])[traits.hardness_index]
    assert hardness.data.item() == 0.125
    hardness.data[...] = 0
    expected = compute_top(net, np.random.default_rng(0).random((1, 2, 13, 13)))
    net.blobs[net.bottom_names["top"][traits.embedding_index]].data[...] = 0
    np.testing.assert_allclose(net.forward(start="top")["top"], expected, atol=1e-5)


@pytest.mark.parametrize("layer_type", [n for n, row in LAYER_TRAITS.items() if row.is_loss])
def test_loss_has_a_default_loss_weight(layer_type):
    shapes = {"ContrastiveLoss": [(2, 1), (2, 1), (2, 1)], "InfogainLoss": [(2, 2), (2, 1), (2, 2)]}
    shapes = shapes.get(layer_type, [(2, 1), (2, 1)])
    text = "".join(format_input(*shape, 1, 1, name=f"b{i}") for i, shape in enumerate(shapes))
    text += format_layer("top", layer_type, " ".join(f"b{i}" for i in range(len(shapes))))
    assert create_net(parse_net(text)).blob_loss_weights["top"] == 1


def test_each_loss_type_is_marked():
    assert all(row.is_loss == name.endswith("Loss") for name, row in LAYER_TRAITS.items())


@pytest.mark.parametrize("layer_type", ["Split", "Reshape", "Flatten", "Power", "Interp"])
def test_shares_memory_matches_caffe(layer_type):
    settings = "reshape_param { shape { dim: -1 } } interp_param { zoom_factor: 1 }"
    net = create_net(
        parse_net(format_input(1, 2, 3, 3) + format_layer("top", layer_type, "data", settings))
    )
    net.forward()
    is_shared = np.shares_memory(net.blobs["top"].data, net.blobs["data"].data)
    assert is_shared == get_traits(layer_type).shares_memory


@pytest.mark.parametrize("phase", [caffe.TRAIN, caffe.TEST])
@pytest.mark.parametrize(
    "settings",
    ["", "phase: TRAIN", *(f"batch_norm_param {{ use_global_stats: {v} }}" for v in (0, 1))],
)
def test_uses_batch_statistics_matches_caffe(phase, settings):
    message = build_example("BatchNorm", "data", settings, 13)
    net = create_net(message, phase)
    compute_top(net, 1)
    assert uses_batch_statistics(message.layer[-1], phase) == net.params["top"][0].data.any()


@pytest.mark.skipif(not ZOO.is_dir(), reason="the public nets are not distributed with the project")
@pytest.mark.parametrize(
    ("path", "stride"),
    [
        ("fcn/deploy.prototxt", 32),
        ("resnet/ResNet-50-deploy.prototxt", 32),
        ("mobilenet/mobilenet_v2_deploy.prototxt", 32),
    ],
)
def test_blob_sizes_of_public_nets_match_caffe(path, stride):
    message = parse_net((ZOO / path).read_text())
    net = create_net(message)
    fields = compute_receptive_fields(message.layer, net.blobs["data"].width)
    actual = {name: (y.size, x.size) for name, (y, x) in fields.items() if y.size}
    assert len(actual) >= len(fields) - 2  # A classifier's InnerProduct and Softmax have no size.
    assert actual == {name: tuple(net.blobs[name].shape)[2:] for name in actual}
    assert compute_net_stride(message.layer) == stride
