"""`deeplab-resnet`: its backbones, their ImageNet weights, and its segmentation-aware head."""

import numpy as np
import pytest
from graph.helpers import assert_close
from nets.helpers import create_definition, create_deploy_net, create_solver, require_cached_weights
from safetensors.numpy import load_file, save_file
from support.cli import run_cli, run_cli_expecting_error
from support.training import build_train_command, read_losses, run_training

from segaware.nets import imagenet
from segaware.nets.backbones.resnet import PRETRAINED_WEIGHTS
from segaware.nets.backbones.vgg import VGG16_WEIGHTS
from segaware.nets.model import Model
from segaware.nets.options import CHOICES
from segaware.nets.pretrained import select_pretrained_weights
from segaware.nets.weights import compute_weights_digest, load_weights, read_weights

MODEL = "deeplab-resnet"
WEIGHTS_BY_BACKBONE = dict(zip(CHOICES["backbone"], PRETRAINED_WEIGHTS, strict=True))
IMAGE = np.random.default_rng(0).integers(0, 256, (49, 81, 3), np.uint8)


@pytest.fixture(scope="module", name="resnet18_file")
def write_resnet18_file(tmp_path_factory):
    """Write random weights with timm's keys and shapes."""
    random, tensors = np.random.default_rng(0), {}
    params = create_deploy_net(create_definition(MODEL, crop_size=17)).params
    for name in sorted(name for name in params if f"{name}_bn" in params):
        module = name.replace("stem_conv", "conv1").replace("_", ".")
        module = module.replace("downsample", "downsample.0")
        norm = module.replace("conv", "bn").replace("downsample.0", "downsample.1")
        shape = params[name][0].data.shape
        tensors[f"{module}.weight"] = random.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        for key in ("weight", "running_var"):
            tensors[f"{norm}.{key}"] = random.uniform(0.5, 1.5, shape[0])
        for key in ("bias", "running_mean"):
            tensors[f"{norm}.{key}"] = random.normal(0, 0.1, shape[0])
    path = tmp_path_factory.mktemp("resnet18") / "model.safetensors"
    save_file({key: tensor.astype(np.float32) for key, tensor in tensors.items()}, path)
    return path


@pytest.fixture(scope="module", name="plain_run")
def train_plain_run(shapes_database, resnet18_file, tmp_path_factory):
    options = "--weights", resnet18_file, "--iterations", 2, "--crop", 33
    return run_training(shapes_database, tmp_path_factory.mktemp("plain"), *options, model=MODEL)


def assert_features_match_timm(backbone, output_stride, path):
    torch, timm = pytest.importorskip("torch"), pytest.importorskip("timm")
    reference = timm.create_model(backbone, output_stride=output_stride).eval()
    reference.load_state_dict({key: torch.tensor(x) for key, x in load_file(path).items()})
    normalized_image = (IMAGE / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    with torch.no_grad():
        batch = torch.tensor(normalized_image, dtype=torch.float32).permute(2, 0, 1)[None]
        expected = reference.forward_intermediates(batch, intermediates_only=True)[1:]

    definition = create_definition(
        MODEL, backbone=backbone, output_stride=output_stride, crop_size=17
    )
    net = create_deploy_net(definition)
    load_weights(net, [read_weights(path, net=definition.net)])
    net.blobs["data"].reshape(1, 3, *IMAGE.shape[:2])
    net.blobs["data"].data[0] = imagenet.PREPROCESSING.transform_image(IMAGE)
    net.forward()
    assert len(expected) == 4
    for number, features in enumerate(expected, start=1):
        block_count = len(getattr(reference, f"layer{number}"))
        actual = net.blobs[f"layer{number}_{block_count - 1}"].data
        np.testing.assert_allclose(actual, features, rtol=0, atol=1e-4 * float(features.max()))


@pytest.mark.parametrize("backbone", WEIGHTS_BY_BACKBONE)
def test_pretrained_features_match_pytorch(backbone):
    assert_features_match_timm(backbone, 16, require_cached_weights(WEIGHTS_BY_BACKBONE[backbone]))


@pytest.mark.parametrize(("backbone", "output_stride"), [("resnet18", 8), ("resnet101", 8)])
def test_random_features_match_pytorch(backbone, output_stride, tmp_path):
    torch, timm = pytest.importorskip("torch"), pytest.importorskip("timm")
    torch.manual_seed(0)
    state = timm.create_model(backbone).state_dict()
    for key, tensor in state.items():
        if tensor.ndim == 1:  # The initial values would disable each block's residual branch.
            tensor.uniform_(*((0.5, 1.5) if key.endswith("running_var") else (-0.5, 0.5)))
    path = tmp_path / "model.safetensors"
    save_file({key: tensor.numpy() for key, tensor in state.items()}, path)
    assert_features_match_timm(backbone, output_stride, path)
    path.unlink()


@pytest.mark.parametrize("backbone", WEIGHTS_BY_BACKBONE)
def test_imagenet_selects_weights_of_backbone(backbone):
    weights, net = WEIGHTS_BY_BACKBONE[backbone], create_definition(MODEL, backbone=backbone).net
    assert weights.repository == f"timm/{backbone}.tv_in1k"
    assert weights.layer_names <= {layer.name for layer in net.layer}
    assert select_pretrained_weights(net) == [weights]
    assert compute_weights_digest("imagenet", net) == weights.revision


def test_imagenet_also_selects_weights_of_vgg_embedding():
    net = create_definition(MODEL, seg_aware=True, embedding_type="vgg").net
    assert select_pretrained_weights(net) == [WEIGHTS_BY_BACKBONE["resnet18"], VGG16_WEIGHTS]


def test_imagenet_initializes_written_solver(shapes_database, resnet18_file, tmp_path, monkeypatch):
    downloads = []

    def download_file(repository, file_name, revision):
        downloads.append((repository, revision))
        return resnet18_file

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download_file)
    run_cli("net", MODEL, "--data", shapes_database, "--out", tmp_path / "net")
    options = "--weights", "imagenet", "--iterations", 0
    solver_path = tmp_path / "net" / "solver.prototxt"
    run = run_training(shapes_database, tmp_path / "run", *options, model=solver_path)
    assert downloads == [("timm/resnet18.tv_in1k", WEIGHTS_BY_BACKBONE["resnet18"].revision)]
    expected = load_file(resnet18_file)["layer4.1.conv2.weight"]
    np.testing.assert_array_equal(read_weights(run).layers["layer4_1_conv2"][0], expected)


def test_weights_file_of_other_depth_is_rejected(shapes_database, resnet18_file, tmp_path):
    options = "--weights", resnet18_file, "--backbone", "resnet34"
    command = build_train_command(shapes_database, tmp_path, *options, model=MODEL)
    assert "architecture of timm/resnet18.tv_in1k, but" in run_cli_expecting_error(*command)


def test_weights_file_with_extra_modules_is_rejected(shapes_database, resnet18_file, tmp_path):
    """A squeeze-and-excitation ResNet has every tensor of a plain one, with the same shapes."""
    path = tmp_path / "seresnet18.safetensors"
    save_file(load_file(resnet18_file) | {"layer1.0.se.fc1.weight": np.zeros(1, np.float32)}, path)
    command = build_train_command(shapes_database, tmp_path / "run", "--weights", path, model=MODEL)
    assert f"{path}: not the model.safetensors of" in run_cli_expecting_error(*command)


def test_frozen_statistics_are_unchanged_by_training(plain_run, resnet18_file):
    initial, trained = read_weights(resnet18_file).layers, read_weights(plain_run).layers
    for name, blobs in initial.items():
        for before, after in zip(blobs, trained[name], strict=True):
            assert np.array_equal(before, after) == name.endswith("_bn"), name


@pytest.mark.parametrize("batch_statistics", ["frozen", "live"])
def test_iter_size_changes_loss_only_with_live_statistics(
    batch_statistics, shapes_database, resnet18_file, tmp_path
):
    losses = []
    for iter_size in (1, 2):
        options = {"batch_size": 4, "iter_size": iter_size, "batch_statistics": batch_statistics}
        solver = create_solver(
            create_definition(MODEL, shapes_database, crop_size=33, **options), tmp_path
        )
        load_weights(solver.net, [read_weights(resnet18_file)])
        losses.append([solver.step() for _ in range(2)])
    assert np.allclose(*losses, rtol=1e-5) == (batch_statistics == "frozen")


def test_deep_backbone_trains_without_pretrained_weights(shapes_database, tmp_path):
    options = "--backbone", "resnet50", "--iterations", 1
    run = run_training(shapes_database, tmp_path, *options, model=MODEL)
    assert 0 < read_losses(run)[0] < 2 * np.log(4)


@pytest.mark.parametrize(("output_stride", "crop_size"), [(None, 49), (8, 41)])
def test_crop_size_is_aligned_to_output_stride(output_stride, crop_size):
    definition = create_definition(MODEL, crop_size=34, output_stride=output_stride)
    assert definition.data_layer.transform_param.crop_size == crop_size


def test_seg_aware_net_initially_matches_plain_net(plain_run, shapes_database, tmp_path):
    options = "--seg-aware", "--weights", plain_run, "--iterations", 0
    model = Model.load(run_training(shapes_database, tmp_path, *options, model=MODEL))
    image = IMAGE[:45, :70]  # Not of the form k * stride + 1.
    assert_close(model.scores(image), Model.load(plain_run).scores(image))
    assert model.embedding(image).shape == (12, 45, 70)


def test_seg_aware_net_learns_all_masks(shapes_database, resnet18_file, tmp_path):
    # In a smaller crop, the atrous convolutions have only their center taps.
    definition = create_definition(
        MODEL, shapes_database, seg_aware=True, crop_size=113, batch_size=1
    )
    solver = create_solver(definition, tmp_path)
    load_weights(solver.net, [read_weights(resnet18_file)])
    initial_hardness = solver.get_hardness()
    for _ in range(3):
        solver.step()
    assert len(initial_hardness) == 7
    assert all(value != initial_hardness[name] for name, value in solver.get_hardness().items())
    gates = [blobs[0].data for name, blobs in solver.net.params.items() if name.endswith("_gate")]
    assert len(gates) == 4 and all(gates)


@pytest.mark.parametrize(
    ("warmup_iter", "expected_lr"), [(None, 5e-5 / 30), (4, 5e-5 / 4), (0, 5e-5)]
)
def test_warmup_scales_first_learning_rate(warmup_iter, expected_lr, shapes_database, tmp_path):
    definition = create_definition(MODEL, shapes_database, crop_size=17, warmup_iter=warmup_iter)
    assert create_solver(definition, tmp_path).learning_rate == pytest.approx(expected_lr)
