"""Each workload as a Caffe net. Every backend runs this one description."""

from dataclasses import replace

import caffe
from caffe import layers as L
from caffe.proto import caffe_pb2
from segaware.bench.classifiers import build_classifier
from segaware.bench.workloads import Workload
from segaware.graph.deploy import build_deploy_net
from segaware.graph.traits import get_traits
from segaware.nets.blocks import make_window_param
from segaware.nets.generate import generate_definition
from segaware.nets.options import Options
from segaware.nets.registry import get_model_spec

# Not the 0 that training starts from: every mask would be flat, and the embedding's gradient 0.
_HARDNESS = 0.5


def build_net(workload: Workload, backward: bool) -> caffe_pb2.NetParameter:
    builders = {"net": _build_model, "classifier": build_classifier}
    net = builders.get(workload.category, _build_layers)(workload, backward)
    for layer in net.layer:
        if get_traits(layer.type).is_seg_aware:
            layer.seg_aware_param.hardness_filler.value = _HARDNESS
    return net


def build_plain_net(workload: Workload, backward: bool) -> caffe_pb2.NetParameter | None:
    """Return the workload without masks, or None if it has no such variant.

    Its parameters are a subset of the workload's.
    """
    if workload.seg_aware:
        return build_net(replace(workload, seg_aware=False), backward)
    if workload.plain_model:
        return build_net(replace(workload, name=workload.plain_model), backward)
    if workload.category != "convolution":
        return None
    net = build_net(workload, backward)
    net.layer[-1].type = "Convolution"
    del net.layer[-1].bottom[1]
    return net


def _create_input(workload: Workload, channel_count: int) -> object:
    return L.Input(shape={"dim": [workload.batch_size, channel_count, *workload.size]})


def _build_layers(workload: Workload, backward: bool) -> caffe_pb2.NetParameter:
    spec, window = caffe.NetSpec(), make_window_param(workload.kernel_size, workload.dilation)
    spec.embedding = _create_input(workload, workload.embedding_dim)
    if workload.category == "loss":
        spec.label = _create_input(workload, 1)
        spec.distances = L.Im2Dist(spec.embedding, convolution_param=window)
        spec.parities = L.Im2Parity(spec.label, convolution_param=window)
        spec.loss = L.EmbeddingLoss(spec.distances, spec.parities)
    elif workload.category == "filter":
        spec.data = _create_input(workload, workload.channel_count)
        spec.filter = L.SegAwareBilateral(
            spec.data,
            spec.embedding,
            convolution_param=window,
            seg_aware_param={"iterations": workload.iterations},
        )
    else:
        spec.data = _create_input(workload, workload.channel_count)
        fields = {"num_output": workload.filter_count, "stride": workload.stride, **window}
        spec.conv = L.SegAwareConv(
            spec.data,
            spec.embedding,
            convolution_param={"weight_filler": {"type": "msra"}, **fields},
        )
    net = spec.to_proto()
    net.force_backward = backward
    return net


def _build_model(workload: Workload, backward: bool) -> caffe_pb2.NetParameter:
    """Return the deploy net, or with `backward` the train net on fixed inputs."""
    name, options = workload.model or workload.name, Options(seg_aware=workload.seg_aware or None)
    if "loss" in get_model_spec(name).options:
        options = replace(options, loss="cross-entropy")  # The PyTorch backend has no DiceLoss.
    source = generate_definition(name, workload.channel_count, options).net
    if not backward:
        source = build_deploy_net(source)
    spec = caffe.NetSpec()
    spec.data = _create_input(workload, 3)
    if backward:
        spec.label = _create_input(workload, 1)
    net = spec.to_proto()
    # Dropout, which is in place, is left out: the backends' results could not be compared with it.
    net.layer.extend(layer for layer in source.layer if layer.bottom and layer.type != "Dropout")
    return net
