"""A deploy net computes the trained function on the right pixels, or the net is refused."""

from pathlib import Path

import numpy as np
import pytest
from graph.helpers import assert_close, create_net, format_interp, parse_net
from support.cli import run_cli, run_cli_expecting_error
from support.plain_nets import (
    format_conv,
    format_crop,
    format_deconv,
    format_fcn,
    format_layer,
    format_pool,
    format_relu,
)

from segaware import UserError
from segaware.graph.deploy import build_deploy_net, validate_deploy_net
from segaware.graph.deploy_check import find_deploy_mismatch
from segaware.graph.input_alignment import InputAlignment, compute_input_alignment
from segaware.graph.outputs import NetOutput, select_output
from segaware.graph.topology import find_ancestor_layers
from segaware.nets import tiling
from segaware.nets.model import Model
from segaware.upgrade import upgrade

ZOO = Path(__file__).resolve().parents[3] / "shared/zoo/segaware-2017"
POINTWISE, UNPADDED, UP = "kernel_size: 1", "kernel_size: 3", "kernel_size: 2 stride: 2"
TEST_ONLY = "include { phase: TEST }"
HALVE = "kernel_size: 3 stride: 2 pad: 1"


def format_data(crop_size=33, tops="data label", name="data"):
    transform = f"transform_param {{ crop_size: {crop_size} scale: 0.01 }}"
    settings = f"seg_data_param {{ batch_size: 2 }} {transform}"
    return format_layer(name, "SegData", "", settings, top=tops)


def format_loss(scores, labels="label", settings=""):
    settings += " propagate_down: [true, false]"
    return format_layer(f"{scores}_loss", "SoftmaxWithLoss", f"{scores} {labels}", settings)


def format_subsample(name, bottom, factor):
    return format_interp(name, bottom, f"shrink_factor: {factor} mode: SUBSAMPLE")


# Each net's crop size and layers. The loss reads `out` and `target`.
NETS = {
    "cropped labels": (
        33,
        format_conv("a", "data", "kernel_size: 7")
        + format_conv("out", "a", "kernel_h: 7 kernel_w: 3")
        + format_crop("target", "label out", "[6, 4]"),
    ),
    "labels cropped off center": (
        33,
        format_conv("out", "data", "kernel_size: 11") + format_crop("target", "label out", 0),
    ),
    "unpadded U-Net": (
        44,
        format_conv("c1", "data", UNPADDED)
        + format_relu("c1")
        + format_pool("p1", "c1")
        + format_conv("c2", "p1", "kernel_size: 4")
        + format_pool("p2", "c2")
        + format_conv("c3", "p2", UNPADDED)
        + format_deconv("u2", "c3", UP)
        + format_crop("skip2", "c2 u2", 2)
        + format_layer("cat2", "Concat", "u2 skip2")
        + format_deconv("u1", "cat2", UP)
        + format_crop("skip1", "c1 u1", 7)
        + format_layer("cat1", "Concat", "u1 skip1")
        + format_conv("out", "cat1", UNPADDED)
        + format_crop("target", "label out", 9),
    ),
    "padded U-Net": (
        32,
        format_conv("c1", "data")
        + format_pool("p1", "c1", "kernel_size: 16 stride: 16")
        + format_deconv("u1", "p1", "kernel_size: 16 stride: 16")
        + format_layer("cat", "Concat", "u1 c1")
        + format_conv("out", "cat", POINTWISE)
        + format_layer("target", "Split", "label"),
    ),
    "FCN": (
        40,
        format_fcn(30)
        + format_layer("out", "Power", "score")
        + format_layer("target", "Split", "label"),
    ),
    "cropped and subsampled labels": (
        35,
        format_conv("a", "data", "kernel_size: 7")
        + format_conv("out", "a", "kernel_size: 1 stride: 4")
        + format_crop("cropped", "label a", 3)
        + format_subsample("target", "cropped", 4),
    ),
    "subsampled labels, rounding down": (
        32,
        format_conv("out", "data", "kernel_size: 4 stride: 4")
        + format_subsample("target", "label", 4),
    ),
    "cropped labels, crop size not aligned": (
        40,
        format_conv("out", "data", "kernel_size: 9 stride: 2")
        + format_subsample("half", "label", 2)
        + format_crop("target", "half out", 0),
    ),
    "subsampled labels": (
        33,
        format_conv("out", "data", HALVE) + format_subsample("target", "label", 2),
    ),
}


def write_train_command(database, directory, text, *options):
    (directory / "train.prototxt").write_text(text)
    solver = 'net: "train.prototxt" base_lr: 0.001 lr_policy: "fixed" max_iter: 1'
    (directory / "solver.prototxt").write_text(solver)
    paths = directory / "solver.prototxt", "--data", database, "--out", directory / "run"
    return "train", *paths, *options


def train_model(database, directory, text, *options):
    run_cli(*write_train_command(database, directory, text, *options))
    return Model.load(directory / "run")


def make_image(height, width):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


def run_train_net(model, text, image, *blobs, image_blob="data"):
    """Run the train net's own layers, with each pixel's index as its label."""
    height, width = image.shape[:2]
    shapes = "".join(f"shape {{ dim: [1, {count}, {height}, {width}] }}" for count in (3, 1))
    source = format_layer(
        "source", "Input", "", f"input_param {{ {shapes} }}", top=f"{image_blob} label"
    )
    message = parse_net(source)
    message.layer.extend(x for x in find_ancestor_layers(parse_net(text).layer, *blobs) if x.bottom)
    net = create_net(message)
    net.copy_from(str(model.snapshot))
    net.blobs[image_blob].data[0] = model.metadata.preprocessing.transform_image(image)
    net.blobs["label"].data.flat = np.arange(height * width)
    net.forward()
    return [net.blobs[blob].data[0].copy() for blob in blobs]


@pytest.mark.parametrize("name", NETS)
def test_scores_are_on_the_pixels_of_their_labels(shapes_database, tmp_path, monkeypatch, name):
    crop_size, layers = NETS[name]
    text = format_data(crop_size) + layers + format_loss("out", "target")
    model = train_model(shapes_database, tmp_path, text)
    image = make_image(crop_size + 16, crop_size + 32)
    expected, (indices,) = run_train_net(model, text, image, "out", "target")
    actual = model.scores(image).reshape(4, -1)[:, indices.astype(int)]
    margin = 6 if name == "FCN" else 0  # Its windows read the zeros that Model appends.
    region = np.s_[:, : len(indices) - margin, : indices.shape[1] - margin]
    assert_close(actual[region], expected[region])

    for shape in ((1, 1), (2, 47), (30, 19)):
        assert model.scores(make_image(*shape)).shape == (4, *shape)

    image = make_image(301, 342)
    expected = model.scores(image)
    monkeypatch.setattr(tiling, "MEMORY_BUDGET_BYTES", 1)
    assert len(tiling.split_into_tiles(*image.shape[:2], model.tiling_requirements)) > 1
    assert_close(model.scores(image), expected)


def format_random_net(random):
    """Return random windows and upsamplings, with a loss on subsampled and cropped labels."""
    text, top, net_stride = format_data(random.integers(80, 100)), "data", 1
    for name in "abcde"[: random.integers(1, 6)]:
        kernel, stride, choice = random.integers(2, 6), random.integers(1, 3), random.integers(4)
        window = f"kernel_size: {kernel} pad: {random.integers(kernel // 2)} stride: {stride}"
        if choice == 0 and net_stride % stride == 0:
            text += format_deconv(name, top, window)
            net_stride //= stride
        elif choice == 1:
            rounding = random.choice(["CEIL", "FLOOR"])
            text += format_pool(name, top, f"{window} pool: AVE round_mode: {rounding}")
            net_stride *= stride
        else:
            text += format_conv(name, top, f"{window} dilation: {random.integers(1, 3)}")
            net_stride *= stride
        top = name
    # The last window leaves the scores smaller than the labels.
    text += format_conv("out", top, f"kernel_size: {1 + max(1, 24 // net_stride)}")
    text += format_subsample("subsampled", "label", net_stride)
    return text + format_crop("target", "subsampled out", 1) + format_loss("out", "target")


@pytest.mark.parametrize("seed", range(20))
def test_random_net_is_aligned_and_tiled(shapes_database, tmp_path, monkeypatch, seed):
    text = format_random_net(np.random.default_rng(seed))
    model, image = train_model(shapes_database, tmp_path, text), make_image(211, 260)
    scores = model.scores(image)
    expected, (indices,) = run_train_net(model, text, image, "out", "target")
    row, column = np.array(indices.shape) // 2  # Elsewhere, windows may read the padding.
    assert_close(scores.reshape(4, -1)[:, int(indices[row, column])], expected[:, row, column])
    monkeypatch.setattr(tiling, "MEMORY_BUDGET_BYTES", 1)
    assert_close(model.scores(image), scores)


def test_crop_size_is_aligned_to_the_sizes_that_the_net_accepts(shapes_database, tmp_path):
    text = format_data(32) + NETS["padded U-Net"][1] + format_loss("out", "target")
    assert compute_input_alignment(parse_net(text).layer) == InputAlignment(16, 0, 16)
    model = train_model(shapes_database, tmp_path, text, "--crop", 40)
    assert model.net.blobs["data"].width == 48


def test_inner_embedding_is_cropped_with_the_scores(shapes_database, tmp_path):
    text = (
        format_data()
        + format_conv("embedding", "data", POINTWISE)
        + format_conv("out", "data embedding", "kernel_size: 5", layer_type="SegAwareConv")
        + format_crop("target", "label out", 2)
        + format_loss("out", "target")
    )
    model, image = train_model(shapes_database, tmp_path, text), make_image(20, 31)
    assert_close(model.embedding(image), *run_train_net(model, text, image, "embedding"))


def test_blob_and_layer_names_do_not_collide(shapes_database, tmp_path):
    text = (
        format_data(tops="image label", name="reader")
        + format_layer("data", "Scale", "image", "scale_param { filler { value: -1 } }")
        + format_layer("pad_data", "Eltwise", "image data", "eltwise_param { coeff: [1, -1] }")
        + format_conv("coarse_scores", "pad_data", POINTWISE)
        + format_conv("crop_scores", "coarse_scores", POINTWISE, top="inner_data")
        + format_conv("scores", "inner_data", UNPADDED)
        + format_crop("target", "label scores", 1)
        + format_loss("scores", "target")
    )
    model, image = train_model(shapes_database, tmp_path, text), make_image(20, 31)
    for names in ([x.name for x in model.layers], [x.top[0] for x in model.layers]):
        assert len(set(names)) == len(names)
    (expected,) = run_train_net(model, text, image, "scores", image_blob="image")
    assert_close(model.scores(image)[:, 1:-1, 1:-1], expected)


@pytest.mark.parametrize(
    "resize",
    [
        format_interp("out", "a", "height: 17 width: 17"),
        format_layer(
            "flat",
            "InnerProduct",
            "a",
            'inner_product_param { num_output: 1156 weight_filler { type: "msra" } }',
        )
        + format_layer("maps", "Reshape", "flat", "reshape_param { shape { dim: [0, 4, 17, 17] } }")
        + format_layer("out", "ReLU", "maps"),
    ],
    ids=["Interp", "InnerProduct"],
)
def test_fixed_size_net_runs_in_windows(shapes_database, tmp_path, resize):
    text = format_data(17) + format_conv("a", "data", HALVE) + resize + format_loss("out")
    model, image = train_model(shapes_database, tmp_path, text), make_image(17, 40)
    scores = model.scores(image)
    assert_close(scores[..., 17:34], *run_train_net(model, text, image[:, 17:34], "out"))
    assert_close(scores[..., 34:], run_train_net(model, text, image[:, 23:], "out")[0][..., 11:])
    assert model.scores(image[:3, :5]).shape == (4, 3, 5)


def test_loss_on_flattened_scores_deploys_the_unflattened_blob():
    text = (
        format_data()
        + format_conv("out", "data")
        + format_layer("flat", "Reshape", "out", "reshape_param { shape { dim: [2, 4, -1] } }")
        + format_loss("flat")
    )
    assert [x.name for x in build_deploy_net(parse_net(text)).layer] == ["data", "out"]


@pytest.mark.parametrize(
    "settings", ["batch_norm_param { use_global_stats: false }", "phase: TRAIN"]
)
def test_batch_norm_uses_stored_statistics(shapes_database, tmp_path, settings):
    text = format_data() + format_layer("norm", "BatchNorm", "data", settings)
    text += format_conv("out", "norm", POINTWISE) + format_loss("out")
    model, image = train_model(shapes_database, tmp_path, text), make_image(20, 30)
    assert_close(model.scores(image[:2, :2]), model.scores(image)[:, :2, :2])


TRUNK = format_data() + format_conv("trunk", "data")
TWO_HEADS = TRUNK + "".join(format_conv(name, "trunk") + format_loss(name) for name in "ab")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (TWO_HEADS + format_layer("scores", "Eltwise", "a b"), "scores"),
        (TWO_HEADS + format_layer("sum", "Eltwise", "a b") + format_loss("sum"), "sum"),
        (TRUNK + format_conv("b", "trunk") + format_loss("b") + format_loss("trunk"), "b"),
        (  # The side output is upsampled only for its loss.
            TRUNK
            + format_conv("side", "trunk", HALVE)
            + format_deconv("final", "side", HALVE)
            + format_loss("final")
            + format_interp("zoomed", "side data")
            + format_loss("zoomed"),
            "final",
        ),
        (
            TRUNK
            + format_loss("trunk")
            + format_subsample("half", "trunk", 2)
            + format_subsample("half_label", "label", 2)
            + format_loss("half", "half_label"),
            "trunk",
        ),
        (
            TRUNK
            + format_conv("a", "trunk")
            + format_loss("a")
            + format_conv("b", "trunk", extra_fields="include { phase: TRAIN }")
            + format_loss("b", settings="include { phase: TRAIN }"),
            "a",
        ),
        (
            TRUNK
            + format_conv("scores", "trunk", UNPADDED)
            + format_interp("up", "scores data")
            + format_loss("up"),
            "up",
        ),
    ],
    ids=["named", "fused", "chained", "zoomed side", "subsampled", "TRAIN side", "trained zoom"],
)
def test_final_output_is_selected(text, expected):
    assert select_output(parse_net(text)) == NetOutput(expected, "scores")


@pytest.mark.parametrize(
    "layers",
    [
        format_conv("scores", "data", UNPADDED) + format_interp("out", "scores data"),
        format_conv("scores", "data") + format_pool("out", "scores", "kernel_size: 3 pad: 1"),
        format_conv("out", "data") + format_layer("scores", "Softmax", "out", TEST_ONLY),
    ],
    ids=["zoomed", "pooled", "TEST head"],
)
def test_model_loads_when_scores_is_not_the_loss_input(shapes_database, tmp_path, layers):
    model = train_model(shapes_database, tmp_path, format_data() + layers + format_loss("out"))
    assert model.scores(make_image(20, 31)).shape == (4, 20, 31)


def test_independent_outputs_need_output_blob(shapes_database, tmp_path):
    message = run_cli_expecting_error(*write_train_command(shapes_database, tmp_path, TWO_HEADS))
    assert "--output to one of a, b" in message and not (tmp_path / "run").exists()
    model, image = (
        train_model(shapes_database, tmp_path, TWO_HEADS, "--output", "a"),
        make_image(17, 25),
    )
    assert_close(model.scores(image), *run_train_net(model, TWO_HEADS, image, "a"))


def test_output_blob_overrides_the_blob_named_scores(shapes_database, tmp_path):
    text = (
        TRUNK
        + format_conv("scores", "trunk")
        + format_loss("scores")
        + format_conv("b", "scores")
        + format_loss("b")
    )
    model, image = train_model(shapes_database, tmp_path, text, "--output", "b"), make_image(17, 25)
    assert_close(model.scores(image), *run_train_net(model, text, image, "b"))


@pytest.mark.parametrize("output_blob", ["trunk", "missing", "label"])
def test_output_blob_without_scores_is_refused(output_blob):
    with pytest.raises(
        UserError, match=f"`output_blob` must be .* such as a, b; got {output_blob}"
    ):
        build_deploy_net(parse_net(TWO_HEADS), output_blob)


def test_output_blob_may_be_the_embedding_but_not_masked_features():
    net = parse_net(
        format_data()
        + format_conv("embedding", "data")
        + format_conv("masked", "data embedding", layer_type="SegAwareConv")
        + format_conv("out", "masked")
        + format_loss("out")
    )
    assert select_output(net, "embedding") == NetOutput("embedding", "embedding")
    with pytest.raises(UserError, match="such as out, embedding; got masked"):
        select_output(net, "masked")


CROPPED = format_data() + NETS["cropped labels"][1] + format_loss("out", "target")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CROPPED + format_interp("scores", "out data"), "scores cannot be aligned"),
        (
            CROPPED.replace("[6, 4]", "0") + format_interp("scores", "out data"),
            "scores cannot be aligned",
        ),
        (
            format_data()
            + format_conv("out", "data", HALVE)
            + format_crop("target", "label out", 8)
            + format_loss("out", "target"),
            "out cannot be aligned .* target are cropped",
        ),
        (format_data() + format_conv("out", "label") + format_loss("out"), "depends on the labels"),
        (
            format_data()
            + format_layer("noisy", "Dropout", "data", "include { phase: TRAIN }")
            + format_conv("out", "noisy")
            + format_loss("out"),
            "layer out reads noisy",
        ),
        (TRUNK, "needs a SoftmaxWithLoss"),
        (
            TRUNK
            + format_layer(
                "pairs", "Reshape", "trunk", "reshape_param { shape { dim: [2, 4, 33, 33] } }"
            )
            + format_conv("out", "pairs")
            + format_loss("out"),
            "cannot predict on one image",
        ),
        (
            TRUNK
            + format_loss("trunk")
            + format_layer("scores", "ArgMax", "trunk", "argmax_param { axis: 1 }"),
            "has 1 channels, but the database has 4",
        ),
    ],
    ids=[
        "stretched",
        "offset 0",
        "strided",
        "labels",
        "phase",
        "no loss",
        "batch size",
        "channels",
    ],
)
def test_undeployable_net_is_refused_before_the_run(shapes_database, tmp_path, text, cause):
    with pytest.raises(UserError, match=cause):
        validate_deploy_net(build_deploy_net(parse_net(text)), 4)
    run_cli_expecting_error(*write_train_command(shapes_database, tmp_path, text))
    assert not (tmp_path / "run").exists()


def test_embedding_under_another_name_is_deployed(shapes_database, tmp_path):
    window = "convolution_param { kernel_size: 3 pad: 1 }"
    text = (
        TRUNK
        + format_layer("distances", "Im2Dist", "trunk", window)
        + format_layer("parities", "Im2Parity", "label", window)
        + format_layer("loss", "EmbeddingLoss", "distances parities")
    )
    model, image = train_model(shapes_database, tmp_path, text), make_image(17, 25)
    assert not model.has_classes
    assert_close(model.embedding(image), *run_train_net(model, text, image, "trunk"))


@pytest.mark.skipif(not ZOO.is_dir(), reason="the 2017 nets are not distributed with the project")
def test_2017_res_net_predicts_from_its_crf():
    net = upgrade(ZOO / "res/train_voc_trainval_aug.prototxt").net
    assert select_output(net).blob == "crf"
    deploy_net = build_deploy_net(net)
    assert {"emb", "crf", "fc_fusion"} <= {top for x in deploy_net.layer for top in x.top}
    validate_deploy_net(deploy_net, 21)
    assert find_deploy_mismatch(net.layer, deploy_net.layer, (), ()) is None
