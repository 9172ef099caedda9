"""Detecting and replacing the faulty deploy nets of runs from release 0.2.0.

That release predicted from the blob `scores` or else from the last loss, and stretched the result
over the input. It ignored cropped labels, side outputs and name collisions, and it kept
`use_global_stats: false`.
"""

import copy
from collections import Counter
from collections.abc import Iterable, Sequence
from fractions import Fraction

from caffe.proto import caffe_pb2
from segaware.graph.deploy import build_deploy_net
from segaware.graph.deploy_check import have_same_function
from segaware.graph.outputs import (
    DATA,
    EMBEDDING,
    SCORES,
    list_class_losses,
    list_classified_blobs,
    select_output,
)
from segaware.graph.prototxt import filter_layers_by_phase
from segaware.graph.receptive_field import compute_blob_strides
from segaware.graph.topology import find_ancestor_layers
from segaware.graph.traits import SEG_AWARE_BILATERAL, Layer, uses_batch_statistics
from segaware.utils.errors import UserError

_LEGACY_INPUT_SIZE = 321


def repair_legacy_deploy_net(
    deploy_net: caffe_pb2.NetParameter, train_nets: Iterable[caffe_pb2.NetParameter]
) -> caffe_pb2.NetParameter | None:
    """Return the correct deploy net, if `deploy_net` is a faulty one that 0.2.0 generated.

    Return None if it is correct, or is not the result for any of `train_nets`, and so was edited.
    Raise UserError if it may be faulty and its train net does not determine a replacement.
    """
    for train_net in train_nets:
        output = _select_legacy_output(train_net)
        if (
            output
            and deploy_net.layer
            and _are_equal(deploy_net.layer, _build_legacy_layers(train_net, *output))
        ):
            break
    else:
        return None
    blob, role = output
    try:
        select_output(train_net)
    except UserError:  # There are several heads, and none is computed from all the others.
        if not _is_main_head(train_net, blob):
            raise
        rebuilt = build_deploy_net(train_net, blob)
    else:
        rebuilt = build_deploy_net(train_net)
    layers = deploy_net.layer
    top_counts = Counter(top for layer in layers for top in layer.top if top not in layer.bottom)
    is_correct = (
        max(top_counts.values()) == 1
        and not any(uses_batch_statistics(layer, caffe_pb2.TEST) for layer in layers)
        and have_same_function(layers, rebuilt.layer, role)
    )
    return None if is_correct else rebuilt


def restore_train_net(snapshot_layers: Iterable[Layer]) -> caffe_pb2.NetParameter:
    """Return the TRAIN phase that a snapshot describes, without the Splits that Caffe inserted."""
    net, split_sources = caffe_pb2.NetParameter(), dict[str, str]()
    for layer in snapshot_layers:
        if layer.type == "Split" and layer.top[:1] == [f"{layer.name}_0"]:
            split_sources |= dict.fromkeys(layer.top, layer.bottom[0])
            continue
        net.layer.append(layer)
        net.layer[-1].bottom[:] = [split_sources.get(name, name) for name in layer.bottom]
        net.layer[-1].ClearField("phase")
    return net


def _are_equal(first: Sequence[Layer], second: Sequence[Layer]) -> bool:
    """Ignore `param`, which does not affect inference, and which BatchNorm adds to a snapshot."""
    copies = [list(map(copy.deepcopy, layers)) for layers in (first, second)]
    for layer in (*copies[0], *copies[1]):
        layer.ClearField("param")
    return copies[0] == copies[1]


def _is_main_head(net: caffe_pb2.NetParameter, blob: str) -> bool:
    """Return whether no other class loss has a higher weight, resolution or depth than `blob`'s."""
    layers = list(filter_layers_by_phase(net, caffe_pb2.TRAIN))
    strides = compute_blob_strides(layers)

    def rank_loss(loss: Layer) -> tuple[float, Fraction, int]:
        ancestors = find_ancestor_layers(layers, loss.bottom[0])
        stride = max(strides.get(loss.bottom[0], [Fraction(1)]))
        depth = sum(layer.convolution_param.num_output > 0 for layer in ancestors)
        return loss.loss_weight[0] if loss.loss_weight else 1.0, 1 / stride, depth

    ranks = {loss.bottom[0]: rank_loss(loss) for loss in list_class_losses(layers)}
    return ranks.get(blob) == tuple(map(max, zip(*ranks.values(), strict=True)))


# The functions below reproduce release 0.2.0, so they must not change.


def _list_test_layers(net: caffe_pb2.NetParameter) -> list[Layer]:
    return [x for x in filter_layers_by_phase(net, caffe_pb2.TEST) if x.type != "SegData"]


def _select_legacy_output(net: caffe_pb2.NetParameter) -> tuple[str, str] | None:
    """Return the output's name in the train net and in the deploy net."""
    tops = {top for layer in _list_test_layers(net) for top in layer.top}
    for name in (SCORES, *list_classified_blobs(filter_layers_by_phase(net, caffe_pb2.TRAIN))):
        if name in tops:
            return name, SCORES
    return (EMBEDDING, EMBEDDING) if EMBEDDING in tops else None


def _build_legacy_layers(net: caffe_pb2.NetParameter, blob: str, role: str) -> list[Layer]:
    train_layers = filter_layers_by_phase(net, caffe_pb2.TRAIN)
    data_layer = next((x for x in train_layers if x.type == "SegData" and x.top), None)
    if data_layer is None:
        return []
    image, required_blobs, layers = data_layer.top[0], {blob}, list[Layer]()
    for layer in reversed(_list_test_layers(net)):
        if required_blobs.intersection(layer.top):
            required_blobs.update(layer.bottom)
            layers.insert(0, copy.deepcopy(layer))
    names = {image: DATA}
    if role == SCORES and not (blob == SCORES and _has_size_of_image(layers, image)):
        names[SCORES] = "coarse_scores"
        layers.append(
            caffe_pb2.LayerParameter(name="zoom_scores", type="Interp", bottom=[blob, image])
        )
    for layer in layers:
        layer.bottom[:] = [names.get(name, name) for name in layer.bottom]
        layer.top[:] = [names.get(name, name) for name in layer.top] or [role]
        for field in ("include", "exclude", "loss_weight"):
            layer.ClearField(field)
    size = data_layer.transform_param.crop_size or _LEGACY_INPUT_SIZE
    input_layer = caffe_pb2.LayerParameter(name=DATA, type="Input", top=[DATA])
    input_layer.input_param.shape.add(dim=[1, 3, size, size])
    return [input_layer, *layers]


def _has_size_of_image(layers: Sequence[Layer], image: str) -> bool:
    full_size_blobs = {image}
    for layer in layers:
        is_zoomed = layer.type == "Interp" and layer.bottom[1:] == [image]
        is_filtered = layer.type == SEG_AWARE_BILATERAL and full_size_blobs >= {*layer.bottom[:1]}
        if is_zoomed or is_filtered:
            full_size_blobs.update(layer.top)
    return full_size_blobs.issuperset(layers[-1].top)
