"""A large image runs in tiles, with the same result as a single pass on the whole image."""

import gc
import weakref
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
from graph.helpers import assert_close, compute_untiled_output, format_interp, parse_net
from support.cli import run_cli
from support.plain_nets import format_conv, format_deconv, format_input, format_layer, format_pool

import caffe
from segaware.convert import Settings, convert
from segaware.evaluation import Predictor
from segaware.graph.input_alignment import InputAlignment
from segaware.graph.prototxt import serialize_prototxt
from segaware.nets import tiling
from segaware.nets.model import Model
from segaware.nets.tiling import TilingRequirements, compute_tiling_requirements, split_into_tiles
from segaware.refine.sharpener import choose_sharpener

IMAGE = np.random.default_rng(0).integers(0, 256, (230, 203, 3), np.uint8)
INPUT = format_input(1, 3, 33, 33)
HALVE = "kernel_size: 3 stride: 2 pad: 1"
LOW_HARDNESS = "hardness_filler { value: 0.01 }"


def format_zoom(bottom, settings=""):
    return format_interp("scores", f"{bottom} data", settings)


def format_filter(layer_type, settings):
    features = format_conv("a", "data", "kernel_size: 1")
    return features + format_layer("scores", layer_type, "a data", settings)


# Each net's layers, and its receptive radius as derived from them.
LOCAL_NETS = {
    "dilated": (
        format_conv("scores", "data", "kernel_h: 3 kernel_w: 5 pad_h: 4 pad_w: 8 dilation: 4"),
        8,
    ),
    "masked": (
        format_conv("e", "data", "kernel_size: 7 pad: 3")
        + format_conv("scores", "data e", "kernel_size: 11 pad: 5", layer_type="SegAwareConv"),
        8,
    ),
    "pooled": (
        format_conv("a", "data", HALVE)
        + format_pool("b", "a", "kernel_size: 2 stride: 2")
        + format_pool("c", "b", f"pool: AVE {HALVE}")
        + format_zoom("c"),
        1 + 2 + 4 + 7,
    ),
    "stride 16": (format_conv("a", "data", "kernel_size: 1 stride: 16") + format_zoom("a"), 15),
    "deconvolved": (
        format_conv("a", "data", "kernel_size: 9 pad: 4 stride: 4")
        + format_deconv("scores", "a", "kernel_size: 9 pad: 4 stride: 4"),
        8,
    ),
    "by factors": (
        format_interp("a", "data", "shrink_factor: 4")
        + format_conv("b", "a")
        + format_layer("norm", "BatchNorm", "b", top="b")
        + format_layer("scale", "Scale", "b", top="b")
        + format_interp("scores", "b", "zoom_factor: 4"),
        4 + 3,
    ),
    "unaligned corners": (
        format_conv("a", "data", "kernel_size: 3 pad: 1 stride: 4")
        + format_zoom("a", "align_corners: false"),
        1 + 5,
    ),
    "bilateral": (
        format_filter(
            "SegAwareBilateral",
            "convolution_param { kernel_size: 3 dilation: 4 } "
            f"seg_aware_param {{ iterations: 4 {LOW_HARDNESS} }}",
        ),
        16,
    ),
    "crf": (
        format_filter(
            "SegAwareCRF",
            "convolution_param { kernel_size: 3 dilation: 8 } "
            f"seg_aware_param {{ {LOW_HARDNESS} }}",
        ),
        40,
    ),
    "spatial crf": (
        format_filter(
            "SegAwareCRF",
            "convolution_param { kernel_size: 3 } "
            f"seg_aware_param {{ iterations: 2 {LOW_HARDNESS} }} "
            "seg_aware_crf_param { spatial_kernel_size: 9 spatial_sigma: 5 }",
        ),
        8,
    ),
}
UNTILEABLE_NETS = {
    "global pooling": format_pool("a", "data", "global_pooling: true") + format_zoom("a"),
    "stride 3": format_conv("a", "data", "kernel_size: 1 stride: 3") + format_zoom("a"),
    "no padding": format_conv("a", "data", "kernel_size: 3") + format_zoom("a"),
    "fixed size": format_interp("a", "data", "height: 5 width: 5") + format_zoom("a"),
    "image statistics": format_layer("scores", "MVN", "data"),
    "batch statistics": format_layer(
        "scores", "BatchNorm", "data", "batch_norm_param { use_global_stats: false }"
    ),
    "softmax along rows": format_layer("scores", "Softmax", "data", "softmax_param { axis: 3 }"),
    "squeeze and excitation": format_pool("mean", "data", "global_pooling: true")
    + format_layer("gate", "Flatten", "mean")
    + format_layer("scores", "Scale", "data gate", "scale_param { axis: 0 }"),
}


@pytest.fixture(name="create_model")
def create_model_factory(shapes_database, tmp_path):
    def create_model(name="small", deploy_text=None):
        """Return the model `name`, or the deploy net `deploy_text`, with random weights."""
        directory = tmp_path / "model"
        run_cli("net", name, "--data", shapes_database, "--out", directory)
        deploy_path = directory / "deploy.prototxt"
        if deploy_text:  # A snapshot needs at least one layer with weights.
            deploy_path.write_text(deploy_text + format_conv("unused", "data", "kernel_size: 1"))
        caffe.set_random_seed(1)
        net = caffe.Net(str(deploy_path), caffe.TEST)
        for layer_name, blobs in net.params.items():
            if net.layer_dict[layer_name].type == "SegAwareConv":
                blobs[-1].data[...] = 0.1
        net.save(str(directory / "net_iter_0.caffemodel"))
        return Model.load(directory)

    return create_model


@pytest.fixture(name="minimal_budget")
def set_minimal_budget(monkeypatch):
    monkeypatch.setattr(tiling, "MEMORY_BUDGET_BYTES", 1)


def assert_labels_maximize_scores(labels, scores):
    assert_close(np.take_along_axis(scores, labels[None], axis=0)[0], scores.max(axis=0))


@pytest.mark.parametrize("name", ["small", "small-segaware"])
@pytest.mark.parametrize("size", [(230, 203), (5, 6030), (225, 201)])
def test_tiled_scores_and_labels_match_one_pass(create_model, minimal_budget, name, size):
    model, image = create_model(name), np.resize(IMAGE, (*size, 3))
    assert len(split_into_tiles(*size, model.tiling_requirements)) > 1
    expected = compute_untiled_output(model, image)
    assert_close(model.scores(image), expected)
    assert_labels_maximize_scores(Predictor(model).labels(image), expected)


def test_inner_embedding_matches_one_pass_and_the_net_is_freed(create_model, minimal_budget):
    model = create_model("small-segaware")
    scores, embedding = model.compute_outputs(IMAGE, "scores", "embedding")
    assert_close(scores, compute_untiled_output(model, IMAGE))
    assert_close(embedding, compute_untiled_output(model, IMAGE, "embedding"))
    net = weakref.ref(model.net)
    del model
    gc.collect()
    assert net() is None


@pytest.mark.parametrize("name", LOCAL_NETS)
def test_receptive_radius_is_sufficient_for_each_layer_type(create_model, minimal_budget, name):
    layers, radius = LOCAL_NETS[name]
    model = create_model(deploy_text=INPUT + layers)
    assert model.tiling_requirements.receptive_radius == radius
    assert len(split_into_tiles(*IMAGE.shape[:2], model.tiling_requirements)) > 1
    assert_close(model.scores(IMAGE), compute_untiled_output(model, IMAGE))


def test_insufficient_halo_changes_the_scores(create_model, minimal_budget):
    model = create_model(deploy_text=INPUT + LOCAL_NETS["bilateral"][0])
    vars(model)["tiling_requirements"] = replace(model.tiling_requirements, receptive_radius=8)
    with pytest.raises(AssertionError):
        assert_close(model.scores(IMAGE), compute_untiled_output(model, IMAGE))


@pytest.mark.parametrize("name", UNTILEABLE_NETS)
def test_untileable_net_runs_on_the_whole_image(create_model, minimal_budget, name):
    model = create_model(deploy_text=INPUT + UNTILEABLE_NETS[name])
    assert model.tiling_requirements is None
    assert_close(model.scores(IMAGE), compute_untiled_output(model, IMAGE))


@pytest.mark.parametrize(("settings", "remainder"), [("", 1), ("align_corners: false", 0)])
def test_net_with_global_pooling_is_padded_for_its_stride(create_model, settings, remainder):
    layers = (
        format_conv("a", "data", "kernel_size: 3 pad: 1 stride: 16")
        + format_pool("mean", "a", "pool: AVE global_pooling: true")
        + format_interp("context", "mean a", settings)
        + format_layer("sum", "Eltwise", "context a")
        + format_zoom("sum", settings)
    )
    model = create_model(deploy_text=INPUT + layers)
    assert (model.input_alignment.stride, model.input_alignment.remainder) == (16, remainder)
    assert model.tiling_requirements is None


def test_converted_strided_net_keeps_its_stride_and_tiling(create_model, minimal_budget, tmp_path):
    layers = (
        format_conv("a", "data", "kernel_size: 7 pad: 3 stride: 4")
        + format_pool("b", "a", "kernel_size: 2 stride: 2")
        + format_conv("c", "b", HALVE)
        + format_conv("d", "c")
        + format_zoom("d")
    )
    (path := tmp_path / "plain.prototxt").write_text(INPUT + layers)
    converted = convert(path, settings=Settings(embedding_dim=3)).net
    assert {"Im2col", "Crop"} <= {layer.type for layer in converted.layer}
    model, image = (
        create_model(deploy_text=serialize_prototxt(converted)),
        np.tile(IMAGE, (2, 1, 1)),
    )
    assert model.input_alignment == InputAlignment(stride=16)
    assert len(split_into_tiles(*image.shape[:2], model.tiling_requirements)) > 1
    assert_close(model.scores(image), compute_untiled_output(model, image))


def test_vgg_receptive_radius(shapes_database, tmp_path):
    trunk = 2 + 1 + 2 * (2 + 1) + 4 * (3 + 1) + 8 * (3 + 1 + 3 * 2 + 2 + 12)
    branch = 2 + 1 + 2 * (2 + 1) + 4 + 3
    for name, radius in {"deeplab": trunk + 7, "segaware": branch + trunk + 7}.items():
        run_cli("net", name, "--data", shapes_database, "--out", tmp_path / name)
        layers = parse_net((tmp_path / name / "deploy.prototxt").read_text()).layer
        actual = compute_tiling_requirements(layers, InputAlignment(), ["scores"], defaultdict(int))
        assert actual.receptive_radius == radius


def test_predictor_computes_scores_one_tile_at_a_time(create_model, minimal_budget, monkeypatch):
    sizes, compute_scores = [], Model.scores
    monkeypatch.setattr(
        Model,
        "scores",
        lambda model, image: sizes.append(image.size) or compute_scores(model, image),
    )
    Predictor(create_model()).labels(IMAGE)
    assert 0 < max(sizes) < IMAGE.size / 2


@pytest.mark.parametrize("radius", [0, 30, 240])
@pytest.mark.parametrize("size", [(3000, 4000), (1, 1), (7, 400_000), (2900, 1001), (1537, 1537)])
def test_tiles_cover_the_image_once_within_the_budget(size, radius):
    coverage = np.zeros(size, np.uint8)
    for tile in split_into_tiles(*size, TilingRequirements(radius, floats_per_pixel=330)):
        coverage[tile.output_region] += 1
        assert coverage[tile.input_region].size * 330 * 4 <= tiling.MEMORY_BUDGET_BYTES
        for outer, inner, length in zip(tile.input_region, tile.output_region, size, strict=True):
            assert outer.start % 8 == 0 and (outer.stop == length or outer.stop % 8 == 1)
            assert outer.start <= max(0, inner.start - radius)
            assert outer.stop >= min(length, inner.stop + radius)
    assert (coverage == 1).all()


def test_image_within_the_budget_is_one_tile():
    assert len(split_into_tiles(1080, 1920, TilingRequirements(240, floats_per_pixel=330))) == 1


def test_enclosing_tile_reproduces_its_region(create_model):
    model, region = create_model("small-segaware"), np.s_[77:101, 180:203]
    tile = tiling.compute_enclosing_tile(region, *IMAGE.shape[:2], model.tiling_requirements)
    assert IMAGE[tile.input_region].size < IMAGE.size / 2
    actual = model.scores(IMAGE[tile.input_region])[:, *tile.valid_region]
    assert_close(actual, compute_untiled_output(model, IMAGE)[:, *region])


@pytest.mark.parametrize("spec", ["bilateral:kernel=3", "crf:kernel=3,dilation=2,passes=2"])
def test_refining_by_the_inner_embedding_takes_one_pass_per_tile(create_model, monkeypatch, spec):
    model, layer_indices = create_model("small-segaware"), []
    sharpener, image = choose_sharpener(model, spec), np.tile(IMAGE, (2, 1, 1))
    outputs = (compute_untiled_output(model, image, blob) for blob in ("scores", "embedding"))
    expected = sharpener(image, *outputs)
    requirements = sharpener.get_tiling_requirements(model.tiling_requirements, len(expected))
    budget = 4 * requirements.floats_per_pixel * 250 * 250
    monkeypatch.setattr(tiling, "MEMORY_BUDGET_BYTES", budget)
    tile_count = len(split_into_tiles(*image.shape[:2], requirements))
    model.net.before_forward(layer_indices.append)
    assert_labels_maximize_scores(Predictor(model, sharpener=sharpener).labels(image), expected)
    assert layer_indices.count(0) == tile_count > 1
