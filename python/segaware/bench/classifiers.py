"""Image classifiers to time: ResNet-50, MobileNet v2, or a user's deploy prototxt."""

from pathlib import Path

import caffe
from caffe import layers as L
from caffe import params as P
from caffe.proto import caffe_pb2
from segaware.bench.workloads import Workload
from segaware.graph.prototxt import filter_layers_by_phase, read_prototxt
from segaware.graph.traits import get_traits
from segaware.nets.backbones.resnet import add_resnet
from segaware.nets.blocks import Top
from segaware.utils.errors import UserError

# The expansion, channel count, block count and stride of each stage (Sandler et al., 2018).
_MOBILENET_STAGES = (
    *((1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2)),
    *((6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)),
)


def build_classifier(workload: Workload, backward: bool) -> caffe_pb2.NetParameter:
    """Return the net without its final Softmax. `backward` selects batch statistics."""
    net = (
        _read_classifier(workload.prototxt)
        if workload.prototxt
        else _generate_classifier(workload.name)
    )
    shape = net.layer[0].input_param.shape[0].dim
    shape[:] = [workload.batch_size, shape[1], *workload.size]
    if net.layer[-1].type == "Softmax":
        del net.layer[-1]
    for layer in net.layer:
        if get_traits(layer.type).has_running_statistics:
            layer.batch_norm_param.use_global_stats = not backward
        else:
            del layer.param[:]  # Every weight gets a gradient.
        # A deploy net need not have fillers, and the default is 0.
        for field in ("convolution_param", "inner_product_param"):
            if layer.HasField(field):
                getattr(layer, field).weight_filler.type = "msra"
    if backward:
        net.layer[-1].loss_weight[:] = [1]
    return net


def _read_classifier(path: Path) -> caffe_pb2.NetParameter:
    source, net = read_prototxt(path, caffe_pb2.NetParameter()), caffe_pb2.NetParameter()
    if source.input:
        dimensions = source.input_shape[0].dim if source.input_shape else source.input_dim
        input_param = {"shape": [{"dim": dimensions}]}
        net.layer.add(name="input", type="Input", top=source.input, input_param=input_param)
    for layer in filter_layers_by_phase(source, caffe_pb2.TEST):
        if layer.type != "Dropout" or layer.top != layer.bottom:
            net.layer.append(layer)
            del net.layer[-1].include[:], net.layer[-1].exclude[:]
    inputs = [layer for layer in net.layer if not layer.bottom]
    ranks = [len(shape.dim) for layer in inputs for shape in layer.input_param.shape]
    if ranks != [4] or len(inputs) != 1 or len(inputs[0].top) != 1 or len(net.layer) < 2:
        raise UserError(f"{path}: expected a deploy net with one input of N x C x H x W")
    return net


def _generate_classifier(name: str) -> caffe_pb2.NetParameter:
    spec = caffe.NetSpec()
    spec.data = L.Input(shape={"dim": [1, 3, 1, 1]})
    features = _add_mobilenet(spec) if name == "mobilenet-v2" else _add_resnet(spec, name)
    spec.pool = L.Pooling(features, pool=P.Pooling.AVE, global_pooling=True)
    spec.scores = L.InnerProduct(spec.pool, num_output=1000)
    return spec.to_proto()


def _add_resnet(spec: caffe.NetSpec, name: str) -> Top:
    return add_resnet(spec, name, output_stride=32, frozen_statistics=True)[-1].top


def _add_mobilenet(spec: caffe.NetSpec) -> Top:
    def add_chain(bottom: Top, num_output: int, has_relu: bool = True, **window: int) -> Top:
        kernel_size = 3 if window else 1
        window |= {"kernel_size": kernel_size, "pad": kernel_size // 2}
        top = L.Convolution(bottom, num_output=num_output, bias_term=False, **window)
        top = L.Scale(L.BatchNorm(top, in_place=True), in_place=True, bias_term=True)
        return L.ReLU(top, in_place=True) if has_relu else top

    top, input_count = add_chain(spec.data, 32, stride=2), 32
    for expansion, output_count, block_count, stride in _MOBILENET_STAGES:
        for index in range(block_count):
            width = input_count * expansion
            branch = add_chain(top, width) if expansion > 1 else top
            branch = add_chain(branch, width, group=width, stride=1 if index else stride)
            branch = add_chain(branch, output_count, has_relu=False)
            top, input_count = L.Eltwise(top, branch) if index else branch, output_count
    return add_chain(top, 1280)
