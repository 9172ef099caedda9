"""Starting a classifier's bias at the logarithms of the classes' frequencies.

From a bias of 0, the first updates turn the classifier's inputs into detectors of the commonest
class. They are then all 0 on a rare class, where the ReLUs pass no gradient.
"""

from collections.abc import Collection, Sequence

import numpy as np

import caffe
from caffe.proto import caffe_pb2
from segaware.graph.outputs import list_classified_blobs
from segaware.graph.prototxt import filter_layers_by_phase
from segaware.graph.topology import trace_first_bottoms
from segaware.graph.traits import SEG_AWARE_CONV, Layer
from segaware.utils.errors import UserError

# Caffe has no filler with a value for each channel, so the bias is marked by its `param` name.
_PARAM_NAME = "class_prior"
_BIAS_INDEX = 1
# This bounds the distance that the score of a very rare or absent class has to rise.
_MIN_FREQUENCY = 1e-4


def set_prior_bias(net: caffe_pb2.NetParameter, is_enabled: bool) -> None:
    """Mark or unmark the bias of the last convolution before the final class loss."""
    layers = list(filter_layers_by_phase(net, caffe_pb2.TRAIN))
    for layer in filter(_has_prior_bias, layers):
        layer.param[_BIAS_INDEX].ClearField("name")
    if not is_enabled:
        return
    classifier = _find_classifier(layers)
    if classifier is None or not classifier.convolution_param.bias_term:
        raise UserError(f"`prior_bias`: {net.name or 'net'} has no classifier with a bias")
    while len(classifier.param) <= _BIAS_INDEX:
        classifier.param.add()
    if name := classifier.param[_BIAS_INDEX].name:
        raise UserError(f"`prior_bias`: the bias of layer {classifier.name} is shared as {name}")
    classifier.param[_BIAS_INDEX].name = _PARAM_NAME


def initialize_prior_bias(
    net: caffe.Net,
    net_param: caffe_pb2.NetParameter,
    unloaded_layers: Collection[str],
    class_pixels: Sequence[int],
) -> list[str]:
    """Fill the marked biases of `unloaded_layers`, and return lines for the loading report."""
    frequencies = np.array(class_pixels, np.float64) / max(1, sum(class_pixels))
    logits = np.log(np.maximum(frequencies, _MIN_FREQUENCY))
    layers = filter(_has_prior_bias, filter_layers_by_phase(net_param, caffe_pb2.TRAIN))
    names = [layer.name for layer in layers if layer.name in unloaded_layers]
    for name in names:
        bias = net.params[name][_BIAS_INDEX].data
        if bias.size == len(logits):
            bias[...] = logits - logits.mean()
        elif (bias.size, len(logits)) == (1, 2):  # One logit for two classes.
            bias[...] = logits[1] - logits[0]
        else:
            raise UserError(
                f"`prior_bias`: layer {name} has {bias.size} outputs, for {len(logits)} classes"
            )
    return [f"The bias of {name} starts at the classes' log frequencies" for name in names]


def _has_prior_bias(layer: Layer) -> bool:
    return len(layer.param) > _BIAS_INDEX and layer.param[_BIAS_INDEX].name == _PARAM_NAME


def _find_classifier(layers: Sequence[Layer]) -> Layer | None:
    blobs = list_classified_blobs(layers)
    chain = set(trace_first_bottoms(layers, blobs[0])) if blobs else set()
    convolutions = (x for x in reversed(layers) if x.type in ("Convolution", SEG_AWARE_CONV))
    return next((layer for layer in convolutions if chain.intersection(layer.top)), None)
