"""The public functions of pycaffe's nets, solvers and global state."""

import subprocess
import sys
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import caffe
from caffe import layers as L
from caffe import net_spec
from caffe.proto import caffe_pb2

SOLVER_TYPES = ["SGD", "Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam"]


def build_product(bottom, filler=None):
    return L.InnerProduct(
        bottom, num_output=1, bias_term=False, weight_filler=filler or {"value": 2}
    )


@pytest.fixture(name="load_net")
def create_net_loader(tmp_path):
    def load_net(data=None, filler=None):
        """Return a net that computes y = 2 * sum(x)."""
        spec = caffe.NetSpec()
        spec.x = data or L.Input(shape={"dim": [2, 3]})
        spec["y"] = build_product(spec["x"], filler)
        (tmp_path / "net.prototxt").write_text(f"force_backward: true\n{spec.to_proto()}")
        return caffe.Net(tmp_path / "net.prototxt", caffe.TRAIN)

    return load_net


def test_net_describes_its_graph(load_net):
    net = load_net()
    assert (net.inputs, net.outputs) == (["x"], ["y"])
    assert (net.bottom_names["y"], net.top_names["y"]) == (["x"], ["y"])
    assert net.blob_loss_weights == {"x": 0, "y": 0}
    assert net.layer_dict["y"].type == net.layers[1].type == "InnerProduct"
    blob = net.blobs["x"]
    blob.reshape(5, 3)
    net.reshape()
    assert (blob.num, blob.channels, blob.height, blob.width, blob.count) == (5, 3, 1, 1, 15)
    assert list(net.blobs["y"].shape) == [5, 1]
    net.layers[0].blobs.add_blob(4)
    assert net.layers[0].blobs[0].count == 4


def test_net_processes_partial_batches(load_net):
    net, x = load_net(), np.arange(15.0).reshape(5, 3)
    expected = 2 * x.sum(axis=1, keepdims=True)
    assert_array_equal(net.forward_all(x=x)["y"], expected)
    outputs, diffs = net.forward_backward_all(x=x, y=np.ones((5, 1)))
    assert_array_equal(outputs["y"], expected)
    assert_array_equal(diffs["x"], np.full((5, 3), 2))
    assert_array_equal(net.params["y"][0].diff, [x.sum(axis=0)])
    net.clear_param_diffs()
    assert not net.params["y"][0].diff.any()


def test_net_calls_hooks_in_order(load_net):
    net, calls = load_net(), []
    names = ["before_forward", "after_forward", "before_backward", "after_backward"]
    for name in names:
        getattr(net, name)(lambda index, name=name: calls.append((name, index)))
    net.forward(start="y")
    net.backward(end="y")
    assert calls == [(name, 1) for name in names]


@pytest.mark.parametrize(("save", "load"), [("save", "copy_from"), ("save_hdf5", "load_hdf5")])
def test_net_weights_round_trip(load_net, tmp_path, save, load):
    getattr(load_net(filler={"value": 7}), save)(tmp_path / "weights")
    net = load_net()
    getattr(net, load)(tmp_path / "weights")
    assert_array_equal(net.params["y"][0].data, [[7, 7, 7]])


def test_share_with_aliases_weights(load_net):
    net, other = load_net(), load_net()
    net.share_with(other)
    other.params["y"][0].data[...] = 7
    assert_array_equal(net.params["y"][0].data, [[7, 7, 7]])


def test_set_input_arrays_feeds_memory_data(load_net):
    data, _ = L.MemoryData(batch_size=1, channels=3, height=1, width=1, ntop=2)
    net = load_net(data)
    net.set_input_arrays(np.ones((1, 3, 1, 1), np.float32), np.zeros(1, np.float32))
    assert net.forward()["y"].item() == 6


def test_random_seed_determines_fillers(load_net):
    weights = []
    for seed in (1, 1, 2):
        caffe.set_random_seed(seed)
        weights.append(load_net(filler={"type": "gaussian"}).params["y"][0].data.tolist())
    assert weights[0] == weights[1] != weights[2]


@pytest.mark.parametrize("solver_type", SOLVER_TYPES)
def test_solver_reduces_loss_and_restores(load_net, tmp_path, solver_type):
    spec = caffe.NetSpec()
    spec.x = L.DummyData(shape={"dim": [2, 3]}, data_filler={"value": 1})
    spec.y = build_product(spec.x)
    spec.loss = L.Reduction(spec.y, loss_weight=1)
    parameters = caffe_pb2.SolverParameter(
        type=solver_type,
        net_param=spec.to_proto(),
        base_lr=0.25,
        lr_policy="fixed",
        max_iter=3,
        snapshot_prefix=str(tmp_path / "model"),
        solver_mode="CPU",
    )
    (tmp_path / "solver.prototxt").write_text(str(parameters))
    solver = getattr(caffe, f"{solver_type}Solver")(tmp_path / "solver.prototxt")
    assert (solver.param.max_iter, solver.param.display, solver.lr) == (3, 0, 0.25)
    assert solver.param.layer_wise_reduce and not solver.test_nets
    solver.step(1)
    assert solver.smoothed_loss == 12
    solver.snapshot()
    weights = solver.net.params["y"][0].data
    first_step_weights = weights.copy()
    solver.solve()
    assert solver.iter == 3 and solver.smoothed_loss < 12
    solver.restore(tmp_path / "model_iter_1.solverstate")
    assert_array_equal(weights, first_step_weights)
    solver.param.base_lr = 0.5
    assert solver.lr == 0.5
    solver.net.params["y"][0].diff[...] = 1
    solver.apply_update()
    assert (weights < first_step_weights).all()
    net = load_net()
    solver.share_weights(net)
    assert_array_equal(net.params["y"][0].data, weights)


def test_global_state_setters(tmp_path):
    script = """
import caffe
caffe.init_log(0, True)
caffe.log("logged message")
caffe.set_mode_cpu()
caffe.synchronize()
caffe.set_precision("float32")
caffe.set_multiprocess(True)
caffe.set_solver_count(3)
caffe.set_solver_rank(2)
caffe.set_instruction_set(caffe.instruction_sets()[-1])
print(caffe.solver_count(), caffe.solver_rank(), caffe.has_nccl(), caffe.threads() > 0)
print(caffe.instruction_set() == caffe.instruction_sets()[-1], "Unpool" in caffe.layer_type_list())
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "3 2 False True\nTrue True\n", result.stderr
    assert "logged message" in result.stderr


@pytest.mark.skipif(caffe.gpu_count() > 0, reason="a GPU is present")
@pytest.mark.parametrize(
    ("name", "args"), [("set_mode_gpu", ()), ("set_device", (0,)), ("gpu_name", (0,))]
)
def test_gpu_function_raises_without_gpu(name, args):
    with pytest.raises(caffe.CaffeError, match="GPU"):
        getattr(caffe, name)(*args)


def test_timer_measures_milliseconds():
    timer, start = caffe.Timer(), time.monotonic()
    timer.start()
    time.sleep(0.02)
    timer.stop()
    assert 19 <= timer.ms <= 1000 * (time.monotonic() - start) + 1


def test_net_spec_helpers():
    assert net_spec.param_name_dict()["SegAware"] == "seg_aware"
    layer = caffe_pb2.LayerParameter()
    net_spec.assign_proto(layer, "convolution_param", {"kernel_size": 3, "pad": [1, 2]})
    assert_allclose([*layer.convolution_param.kernel_size, *layer.convolution_param.pad], [3, 1, 2])
