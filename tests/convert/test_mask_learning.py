"""With the default settings, a converted net's masks learn, whatever its solver and loss."""

import numpy as np
import pytest
from support.plain_nets import format_conv, format_layer, format_pool, format_relu

import caffe
from caffe.proto import caffe_pb2
from segaware.convert import Settings, convert
from segaware.convert.shape_inference import instantiate_net
from segaware.data import write_database
from segaware.demo.shapes import LABEL_SET, make_samples

CROP_SIZE, ITERATION_COUNT = 25, 200
POOLED_SIZE = CROP_SIZE // 2 + 1
TRUNK = "".join(
    [
        format_conv("c1", "data", output_count=12) + format_relu("c1"),
        format_pool("p", "c1", "kernel_size: 3 stride: 2 pad: 1"),
        format_conv("c2", "p", output_count=12) + format_relu("c2"),
        format_conv("c3", "c2", "kernel_size: 3 pad: 2 dilation: 2", 12) + format_relu("c3"),
        format_conv("coarse", "c3", "kernel_size: 1"),
    ]
)
UPSAMPLING = format_layer("score", "Interp", "coarse data")
SUBSAMPLING = format_layer(
    "coarse_label", "Interp", "label", "interp_param { shrink_factor: 2 mode: SUBSAMPLE }"
)


def format_loss(bottoms, fields=""):
    return format_layer("loss", "SoftmaxWithLoss", bottoms, fields)


SUM = "loss_param { normalize: false }"
# Each loss, with its ratio to the mean over pixels.
LOSSES = {
    "mean": (UPSAMPLING + format_loss("score label"), 1),
    "sum": (UPSAMPLING + format_loss("score label", SUM), CROP_SIZE**2),
    "strided sum": (SUBSAMPLING + format_loss("coarse coarse_label", SUM), POOLED_SIZE**2),
    "weighted mean": (UPSAMPLING + format_loss("score label", "loss_weight: 100"), 100),
}


@pytest.fixture(scope="module", name="data_layer")
def create_data_layer(tmp_path_factory):
    path = tmp_path_factory.mktemp("shapes") / "shapes.lmdb"
    write_database(path, LABEL_SET, make_samples(200, 40, seed=0))
    source = f'seg_data_param {{ source: "{path}" batch_size: 2 shuffle: true }}'
    transform = f"transform_param {{ crop_size: {CROP_SIZE} mean_value: 128 scale: 0.02 }}"
    return format_layer("data", "SegData", "", f"{source} {transform}", top="data label")


def convert_text(directory, text):
    path = directory / "train.prototxt"
    path.write_text(text)
    return convert(path, settings=Settings(embedding_dim=8))


@pytest.mark.parametrize(
    ("solver_type", "loss"), [("SGD", "mean"), ("SGD", "sum"), ("Adam", "mean"), ("Adam", "sum")]
)
def test_hardness_learns_and_loss_decreases(tmp_path, data_layer, solver_type, loss):
    loss_text, magnitude = LOSSES[loss]
    solver = caffe.get_solver(
        caffe_pb2.SolverParameter(
            train_net_param=convert_text(tmp_path, data_layer + TRUNK + loss_text).net,
            type=solver_type,
            base_lr=0.01 / magnitude if solver_type == "SGD" else 0.003,
            momentum=0.9,
            lr_policy="fixed",
            random_seed=1,
        )
    )
    losses, blobs = [], solver.net.blobs
    for _ in range(ITERATION_COUNT):
        solver.step(1)
        losses.append(float(blobs["loss"].data))
    assert np.isfinite(losses).all() and np.mean(losses[-50:]) < 0.8 * np.mean(losses[:50])
    # The hardest mask must at least halve a tap's weight across a class boundary.
    hardness = max(solver.net.params[name][-1].data[0] for name in ("c1", "c2", "c3"))
    distances, parities = blobs["embedding_d5_dist"].data, blobs["embedding_d5_parity"].data
    assert hardness * (distances[parities == 0].mean() - distances[parities == 1].mean()) > np.log(
        2
    )


@pytest.mark.parametrize("loss", ["sum", "strided sum", "weighted mean"])
def test_embedding_gradient_scales_with_class_loss(tmp_path, data_layer, loss):
    gradients = []
    for name in ("mean", loss):
        result = convert_text(tmp_path, data_layer + TRUNK + LOSSES[name][0])
        caffe.set_random_seed(1)
        net = instantiate_net(result.net, caffe.TRAIN)
        net.forward()
        net.backward()
        gradients.append(np.abs(net.params["emb_fuse1"][0].diff).sum())
    assert gradients[1] / gradients[0] == pytest.approx(LOSSES[loss][1], rel=1e-3)


@pytest.mark.parametrize("label_shape", [(2, 1, 9, 11), (2, 9, 11)])
def test_labels_of_python_data_layer_train_embedding(tmp_path, label_shape):
    module = 'python_param { module: "absent" layer: "Layer" }'
    data_layer = format_layer("data", "Python", "", module, top="data label")
    net = convert_text(tmp_path, data_layer + TRUNK + LOSSES["sum"][0]).net
    shapes = {"shape": [{"dim": (2, 3, 9, 11)}, {"dim": label_shape}]}
    net.layer[0].CopyFrom(
        caffe_pb2.LayerParameter(type="Input", top=["data", "label"], input_param=shapes)
    )
    instance, rng = instantiate_net(net, caffe.TRAIN), np.random.default_rng(0)
    instance.forward(data=rng.normal(size=(2, 3, 9, 11)), label=rng.integers(0, 4, label_shape))
    instance.backward()
    assert np.abs(instance.params["emb_fuse1"][0].diff).max() > 0
