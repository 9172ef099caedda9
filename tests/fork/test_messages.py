"""Nets and solvers constructed from protobuf messages, with no file."""

import numpy as np
import pytest

import caffe
from caffe import layers as L
from caffe.proto import caffe_pb2


def create_net_param():
    spec = caffe.NetSpec()
    spec.data = L.DummyData(shape={"dim": [1, 2]}, data_filler={"value": 3})
    spec.product = L.InnerProduct(spec.data, num_output=1, weight_filler={"value": 1})
    spec.loss = L.Reduction(spec.product, loss_weight=1, include={"phase": caffe.TRAIN})
    spec.negated = L.Power(spec.product, scale=-1, include={"stage": "negate"})
    return spec.to_proto()


@pytest.mark.parametrize(
    ("phase", "stages", "expected"),
    [
        (caffe.TRAIN, None, {"loss": 6}),
        (caffe.TEST, None, {"product": 6}),
        (caffe.TEST, ["negate"], {"negated": -6}),
    ],
)
def test_net_from_message_applies_phase_and_stages(phase, stages, expected):
    net_param = create_net_param()
    outputs = caffe.Net(net_param, phase, stages=stages).forward()
    assert {name: value.item() for name, value in outputs.items()} == expected
    assert net_param == create_net_param()


def test_net_from_message_upgrades_input_fields():
    net_param = caffe_pb2.NetParameter(input=["data"], input_dim=[1, 2, 3, 4])
    assert caffe.Net(net_param, caffe.TEST).blobs["data"].data.shape == (1, 2, 3, 4)


def test_solver_from_message_trains():
    solver = caffe.get_solver(
        caffe_pb2.SolverParameter(
            net_param=create_net_param(), base_lr=0.1, lr_policy="fixed", solver_mode="CPU"
        )
    )
    solver.step(1)
    np.testing.assert_allclose(solver.net.params["product"][0].data, [[0.7, 0.7]])


def test_message_of_another_type_is_rejected():
    with pytest.raises(TypeError):
        caffe.Net(caffe_pb2.SolverParameter(), caffe.TEST)
    with pytest.raises(TypeError):
        caffe.get_solver(create_net_param())
