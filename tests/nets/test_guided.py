"""The options `head`, `filter_after` and `per_filter`."""

import numpy as np
import pytest
from nets.helpers import (
    create_definition,
    create_solver,
)
from support.cli import run_cli, run_cli_expecting_error
from support.training import build_train_command, read_losses, run_training

from segaware.data import Database
from segaware.nets.model import Model
from segaware.nets.weights import Weights, load_weights, read_weights

FILTERS = ("--filter-after", "small1,small4", "--filter-after", "small3")
TINY_BATCH = {"crop_size": 17, "batch_size": 1}


@pytest.fixture(scope="module", name="plain_run")
def train_plain_run(shapes_database, tmp_path_factory):
    return run_training(
        shapes_database, tmp_path_factory.mktemp("plain"), "--iterations", 20, model="small"
    )


def score_first_image(run, database_path):
    with Database(database_path) as database:
        return Model.load(run).scores(database[0].image)


@pytest.mark.parametrize(
    ("model", "options", "learned_layers"),
    [
        ("small", ("--head", "crf"), ["crf"]),
        ("small-segaware", ("--head", "crf"), ["crf"]),
        ("small", ("--head", "bilateral"), ["scores"]),
        ("small", FILTERS, [f"small{n}_{part}" for n in (1, 3, 4) for part in ("filter", "gate")]),
        ("small-segaware", ("--per-filter",), ["small4"]),
    ],
)
def test_guided_layers_learn_from_random_weights(
    model, options, learned_layers, shapes_database, tmp_path
):
    start, end = (
        run_training(shapes_database, tmp_path / str(n), *options, "--iterations", n, model=model)
        for n in (0, 12)
    )
    before, after = read_weights(start).layers, read_weights(end).layers
    for name in learned_layers:
        assert all((a != b).any() for a, b in zip(before[name], after[name], strict=True)), name
    assert np.isfinite(read_losses(end)).all()
    assert score_first_image(end, shapes_database).shape == (4, 40, 40)


@pytest.mark.parametrize(
    ("model", "options"),
    [("small", FILTERS), ("small-segaware", ("--per-filter", "--head", "none", *FILTERS))],
)
def test_filters_and_masks_initially_match_plain_net(
    model, options, plain_run, shapes_database, tmp_path
):
    run_training(
        shapes_database, tmp_path, *options, "--weights", plain_run, "--iterations", 0, model=model
    )
    np.testing.assert_allclose(
        score_first_image(tmp_path, shapes_database),
        score_first_image(plain_run, shapes_database),
        atol=1e-5,
    )


def test_crf_head_loads_weights_of_bilateral_head(shapes_database, tmp_path):
    first = run_training(shapes_database, tmp_path / "a")
    options = "--head", "crf", "--per-filter", "--weights", first, "--iterations", 0
    before = read_weights(first).layers
    after = read_weights(str(run_training(shapes_database, tmp_path / "b", *options))).layers
    assert before["small4"][2] != 0
    np.testing.assert_array_equal(after["small4"][2], np.repeat(before["small4"][2], 32))
    np.testing.assert_array_equal(after["classifier"][0], before["classifier"][0])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("deeplab", {"head": "bilateral", "filter_after": ("conv1_2", "fc7")}),
        ("segaware", {"head": "crf", "per_filter": True, "filter_after": ("fc6",)}),
    ],
)
def test_guided_deeplab_loads_plain_weights_and_trains(name, options, shapes_database, tmp_path):
    net = create_solver(create_definition("deeplab", shapes_database, **TINY_BATCH), tmp_path).net
    layers = {key: [blob.data for blob in blobs] for key, blobs in net.params.items()}
    extended = create_definition(name, shapes_database, **TINY_BATCH, **options)
    solver = create_solver(extended, tmp_path)
    assert load_weights(solver.net, [Weights("plain", layers)]).loaded_layers == {
        "plain": list(layers)
    }
    assert solver.get_hardness()["crf" if options["head"] == "crf" else "scores"] == 3
    assert all(0 < solver.step() < 10 for _ in range(2))
    deploy_layer_names = {layer.name for layer in extended.build_deploy_net().layer}
    assert deploy_layer_names >= solver.net.params.keys()


def test_deeplab_has_embedding_only_for_guided_layers():
    def list_embedding_lr_mults(**options):
        layers = create_definition("deeplab", **options).net.layer
        return [layer.param[0].lr_mult for layer in layers if layer.name == "emb1_1"]

    assert list_embedding_lr_mults() == list_embedding_lr_mults(head="none") == []
    assert list_embedding_lr_mults(head="crf") == [1]
    assert list_embedding_lr_mults(filter_after=("fc6",), tune_embedding=False) == [0]


def test_net_command_accepts_guided_options(shapes_database, tmp_path):
    run_cli(
        "net",
        "segaware-fc6",
        "--data",
        shapes_database,
        "--out",
        tmp_path,
        "--head=crf",
        "--per-filter",
    )
    text = (tmp_path / "deploy.prototxt").read_text()
    assert (text.count("SegAwareCRF"), text.count("per_filter: true")) == (1, 1)


@pytest.mark.parametrize(
    ("model", "options", "expected_message"),
    [
        ("small", ["--per-filter"], "--per-filter applies to segaware-fc6"),
        ("embedding", ["--head", "crf"], "--head applies to deeplab"),
        ("small", ["--filter-after", "fc6"], "small has small1, small2, small3, small4; not 'fc6'"),
        ("small", ["--backbone", "resnet18"], "--backbone applies to deeplab-resnet; not to small"),
        ("deeplab", ["--embedding-type", "fast"], "deeplab without --head or --filter-after"),
        ("deeplab-resnet", ["--embedding-dim", 4], "deeplab-resnet without --seg-aware"),
        ("small-segaware", ["--embedding-dim", 4], "applies to --embedding-type vgg or fast"),
        ("embedding", ["--embedding-type=fast", "--supervision=all"], "not to the fast embedding"),
    ],
)
def test_inapplicable_option_is_rejected(
    model, options, expected_message, shapes_database, tmp_path
):
    assert expected_message in run_cli_expecting_error(
        *build_train_command(shapes_database, tmp_path / "run", *options, model=model)
    )
