"""`multiscale` and `conv-deconv`: their pyramid, shared weights, alignment and masks."""

import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from graph.helpers import assert_close, compute_untiled_output
from nets.helpers import (
    create_definition,
    create_deploy_net,
    create_solver,
)
from scipy.ndimage import convolve1d
from support.cli import run_cli, run_cli_expecting_error
from support.training import read_flat_weights, run_training

from segaware.checkpoints.model_directory import index_snapshots
from segaware.nets import tiling
from segaware.nets.dictionary import Block, Layers, Stage, read_layers
from segaware.nets.model import Model
from segaware.nets.models import conv_deconv, multiscale
from segaware.nets.models.scene import merge_layers
from segaware.nets.weights import read_weights

STAGES = "stages = [{filters = 4, stride = 2}, {filters = 6}, {filters = 5, pool = %d}]\n"
# A model, a dictionary, and its stride.
VARIANTS = {
    "gaussian": ("multiscale", STAGES % 1 + 'pyramid = "gaussian"\nlevels = 3', 32),
    "laplacian": ("multiscale", STAGES % 1 + 'pyramid = "laplacian"\nlevels = 2', 16),
    "max": ("conv-deconv", STAGES % 3 + 'pooling = "max"\ncode = {filters = 7}', 16),
    "2-norm": ("conv-deconv", STAGES % 3 + 'pooling = "2-norm"\ncode = {filters = 7}', 16),
    "strided trained_run": (
        "conv-deconv",
        "stages = [{filters = 4, pool = 5, pool_stride = 4}, {filters = 5, stride = 2, pool = 1},"
        '{filters = 3}]\ncode = {filters = 7}\npooling = "2-norm"\nclassifier = "two-layer"',
        16,
    ),
}
IMAGE = np.random.default_rng(0).integers(0, 256, (70, 900, 3), np.uint8)


def train_variant(shapes_database, run_directory, variant, *options):
    model, text, _ = VARIANTS[variant]
    file = run_directory.with_suffix(".toml")
    file.write_text(text)
    return run_training(shapes_database, run_directory, "--layers", file, *options, model=model)


def test_pyramid_is_unchanged_by_caffe_training(shapes_database, tmp_path):
    run_cli(
        "net",
        "multiscale",
        "--data",
        shapes_database,
        "--out",
        tmp_path,
        "--iterations",
        2,
        "--crop",
        9,
    )
    caffe_executable = Path(sys.executable).with_name("caffe")
    subprocess.run([caffe_executable, "train", "-solver", tmp_path / "solver.prototxt"], check=True)
    net = Model.load(tmp_path).net
    image = np.random.default_rng(0).normal(size=(3, 65, 129))
    net.blobs["data"].reshape(1, *image.shape)
    net.blobs["data"].data[0] = image
    net.forward()
    for level in range(3):
        downsampled = image
        for axis in (1, 2):
            downsampled = convolve1d(downsampled, [0.25, 0.5, 0.25], axis, mode="constant")
        downsampled = downsampled[:, ::2, ::2]
        assert_close(net.blobs[f"gaussian{level + 1}"].data[0], downsampled)
        band, lowpass = np.split(net.blobs[f"laplacian{level}"].data[0], 2)
        assert_close(lowpass[:, ::2, ::2], downsampled)
        assert_close(band / 4 + lowpass, image)
        image = downsampled


def test_shared_weight_gradient_sums_over_levels(shapes_database, tmp_path):
    layers = Layers(stages=(Stage(4), Stage(3)), levels=3, dropout=0)
    shared = create_definition(
        "multiscale", shapes_database, layers=layers, crop_size=33, batch_size=2
    )
    unshared = shared.copy()
    for layer in unshared.net.layer:
        for param in layer.param:
            param.ClearField("name")
    nets = [create_solver(definition, tmp_path).net for definition in (shared, unshared)]
    for name, blobs in nets[0].params.items():
        for source, target in zip(blobs, nets[1].params[name], strict=True):
            target.data[...] = source.data
    for net in nets:
        net.clear_param_diffs()
        net.forward()
        net.backward()
    for prefix in ("stage1_1", "stage2_1"):
        for blob in (0, 1):
            parts = [
                nets[1].params[prefix + suffix][blob].diff for suffix in ("", "_level1", "_level2")
            ]
            assert all(part.any() for part in parts)
            assert_close(nets[0].params[prefix][blob].diff, sum(parts))


@pytest.mark.parametrize("deleted_iterations", [{4}, {2, 4}])
def test_run_resumes_without_layers_file(shapes_database, tmp_path, deleted_iterations):
    run = train_variant(shapes_database, tmp_path / "run", "gaussian", "--snapshot-every", 2)
    expected = read_flat_weights(run)
    run.with_suffix(".toml").unlink()
    for suffix in (".caffemodel", ".solverstate"):
        for iteration in deleted_iterations:
            index_snapshots(run, suffix)[iteration].unlink()
    run_cli("train", "--resume", run)
    np.testing.assert_array_equal(read_flat_weights(run), expected)
    layers = read_weights(run).layers
    np.testing.assert_array_equal(layers["stage2_1"][0], layers["stage2_1_level2"][0])


def test_run_metadata_without_layers_key_resumes(shapes_database, tmp_path):
    metadata_path = run_training(shapes_database, tmp_path / "run", model="small") / "run.json"
    fields = json.loads(metadata_path.read_text())
    del fields["options"]["layers"], fields["options"]["seg_aware"]
    metadata_path.write_text(json.dumps(fields))
    assert "Resuming" in run_cli("train", "--resume", metadata_path.parent)


def test_reinit_applies_to_all_levels_of_shared_layer(shapes_database, tmp_path):
    first = train_variant(shapes_database, tmp_path / "first", "gaussian")
    reinit_options = ("--weights", first, "--reinit", "stage2_1", "--iterations", 0, "--seed", 1)
    second = train_variant(shapes_database, tmp_path / "second", "gaussian", *reinit_options)
    old, new = (read_weights(run).layers for run in (first, second))
    changed = {name for name in old if not np.array_equal(old[name][0], new[name][0])}
    assert changed == {"stage2_1", "stage2_1_level1", "stage2_1_level2"}


@pytest.mark.parametrize("variant", VARIANTS)
def test_tiled_scores_match_untiled_scores(shapes_database, tmp_path, monkeypatch, variant):
    model = Model.load(train_variant(shapes_database, tmp_path / "run", variant))
    assert model.stride == model.tiling_requirements.stride == VARIANTS[variant][2]
    image = np.tile(IMAGE, (7, 1, 1))
    expected = compute_untiled_output(model, image)
    monkeypatch.setattr(tiling, "MEMORY_BUDGET_BYTES", 1)
    assert len(tiling.split_into_tiles(*image.shape[:2], model.tiling_requirements)) > 1
    assert_close(model.scores(image), expected)
    assert model.scores(IMAGE[:1, :1]).shape == (4, 1, 1)


@pytest.mark.parametrize("variant", ["gaussian", "laplacian", "2-norm", "strided trained_run"])
def test_levels_are_aligned_with_input_pixels(shapes_database, tmp_path, variant):
    """With symmetric kernels, a symmetric image's scores are symmetric about the same column."""
    model = Model.load(train_variant(shapes_database, tmp_path / "run", variant))
    for blobs in model.net.params.values():
        blobs[0].data[...] = (blobs[0].data + blobs[0].data[..., ::-1]) / 2
    center, radius = 256, 40
    image = np.concatenate([IMAGE[:, center:0:-1], IMAGE[:, :231]], axis=1)
    scores = model.scores(image)[..., center - radius : center + radius + 1]
    assert_close(scores, scores[..., ::-1])


def test_crop_size_is_aligned_to_net_stride():
    layers = Layers(stages=(Stage(4), Stage(4)), levels=4)
    definitions = [
        create_definition("multiscale", layers=layers, crop_size=n) for n in (33, 34, None)
    ]
    assert [definition.data_layer.transform_param.crop_size % 32 for definition in definitions] == [
        1,
        1,
        1,
    ]
    assert [definition.data_layer.transform_param.crop_size for definition in definitions[:2]] == [
        33,
        65,
    ]


@pytest.mark.parametrize("variant", ["laplacian", "max"])
def test_masked_net_initially_matches_plain_net_and_learns_hardness(
    shapes_database, tmp_path, variant
):
    plain = train_variant(shapes_database, tmp_path / "plain", variant)
    seg_aware_options = ("--seg-aware", "--weights", plain)
    start = Model.load(
        train_variant(
            shapes_database, tmp_path / "start", variant, *seg_aware_options, "--iterations", 0
        )
    )
    assert_close(start.scores(IMAGE[:, :50]), Model.load(plain).scores(IMAGE[:, :50]))
    assert start.has_embedding
    unmasked = [layer for layer in start.layers if layer.type == "Convolution"]
    windows = [layer.name for layer in unmasked if layer.convolution_param.kernel_size != [1]]
    assert all(name.startswith(("blur", "small_emb")) for name in windows)
    trained_run = train_variant(
        shapes_database, tmp_path / "trained_run", variant, *seg_aware_options
    )
    assert all(json.loads((trained_run / "hardness.json").read_text())["hardness"].values())


def test_trained_embedding_is_loaded_and_frozen(shapes_database, tmp_path):
    embedding = run_training(
        shapes_database, tmp_path / "e", "--embedding-dim", 3, "--iterations", 1, model="embedding"
    )
    run = train_variant(
        shapes_database,
        tmp_path / "run",
        "gaussian",
        "--seg-aware",
        "--weights",
        embedding,
    )
    before, after = (read_weights(path).layers for path in (embedding, run))
    for name, blobs in before.items():
        np.testing.assert_array_equal(after[name][0], blobs[0])


def test_layers_set_shapes_and_initial_values():
    stages = Stage(40, 2, kernel=5, weight_scale=0.5, bias_scale=0, mirror_kernel=1), Stage(60)
    layers = Layers(stages, code=Block(90, kernel=7), weight_scale=0.02, bias_scale=3)
    layers = replace(layers, classifier="two-layer", hidden=11)
    params = create_deploy_net(create_definition("conv-deconv", layers=layers)).params
    assert {name: blobs[0].data.shape[:3] for name, blobs in params.items()} == {
        "stage1_1": (40, 3, 5),
        "stage1_2": (40, 40, 5),
        "stage2_1": (60, 40, 3),
        "code_1": (90, 60, 7),
        "decode_1": (60, 90, 1),
        "mirror2_1": (40, 120, 3),
        "mirror1_1": (40, 80, 1),
        "hidden_1": (11, 40, 1),
        "classifier": (4, 11, 1),
    }
    deviations = [blob.data.std() for name in ("stage1_2", "code_1") for blob in params[name]]
    assert deviations == pytest.approx([0.5, 0, 0.02, 3], rel=0.3)


@pytest.mark.parametrize(
    ("model", "text", "message"),
    [
        ("multiscale", "", "sets nothing"),
        ("multiscale", "levels: 3", "not valid TOML"),
        ("multiscale", "level = 3", "no setting is named 'level'"),
        ("multiscale", "levels = true", "levels must be an integer"),
        ("multiscale", "levels = 8", "the limit is 256"),
        ("conv-deconv", "[[stages]]\nfilters = 1\nstride = 2\n" * 16, "the limit is 256"),
        ("multiscale", 'pyramid = ["gaussian"]', "pyramid must be one of"),
        ("multiscale", "weight_scale = nan", "weight_scale must be"),
        ("multiscale", "dropout = 1", "dropout must be"),
        ("multiscale", "stages = []", "1 to 16 stages"),
        ("multiscale", "[stages]\nfilters = 4", "[[stages]]"),
        ("multiscale", "[[stages]]\nkernel = 3", "stage 1: filters is missing"),
        ("multiscale", "[[stages]]\nfilters = 4\npool = 2", "stage 1: pool must be odd"),
        ("multiscale", "[[stages]]\nfilters = 4\nstride = 4", "would skip pixels"),
        ("multiscale", "[[stages]]\nfilters = 4\nlevels = 2", "above the first table"),
        ("multiscale", "[[stages]]\nfilters = 4\nmirror_kernel = 3", "has no mirror_kernel"),
        ("multiscale", "[code]\nfilters = 4", "multiscale has no code"),
        ("multiscale", 'classifier = "linear"\nhidden = 9', "hidden needs"),
        ("conv-deconv", "levels = 2", "conv-deconv has no levels"),
        ("conv-deconv", "code = 64", "code: must be one table"),
        ("small", "levels = 2", "--layers applies to multiscale, conv-deconv"),
    ],
)
def test_invalid_layers_file_is_rejected(shapes_database, tmp_path, model, text, message):
    (file := tmp_path / "net.toml").write_text(text)
    output_directory = tmp_path / "out"
    assert message in run_cli_expecting_error(
        "net", model, "--data", shapes_database, "--out", output_directory, "--layers", file
    )
    assert not output_directory.exists()


def test_documented_layers_match_defaults(tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "models.md").read_text()
    files = dict(re.findall(r"```toml\n# (\S+)\n(.*?)```", manual, re.DOTALL))
    for name, module in (("multiscale", multiscale), ("conv-deconv", conv_deconv)):
        (file := tmp_path / "net.toml").write_text(files[name])
        assert merge_layers(name, module.DEFAULT_LAYERS, read_layers(file)) == module.DEFAULT_LAYERS


def test_guided_options_require_seg_aware(shapes_database, tmp_path):
    command = "net", "multiscale", "--data", shapes_database, "--out", tmp_path, "--head", "crf"
    assert "without --seg-aware" in run_cli_expecting_error(*command)
    run_cli(*command, "--seg-aware")
