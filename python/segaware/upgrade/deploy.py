"""Extracts the layers of a legacy train or test net that compute one blob from the image."""

from typing import Any

import caffe
from segaware.convert.shape_inference import SELF_CONTAINED_TYPES
from segaware.graph.deploy import copy_for_inference
from segaware.graph.prototxt import filter_layers_by_phase
from segaware.graph.topology import find_ancestor_layers
from segaware.upgrade.deeplab import get_image_size
from segaware.upgrade.legacy_schema import LegacyLayer
from segaware.utils.errors import UserError

_DEFAULT_INPUT_SIZE = 513  # DeepLab's test size.


def extract_deploy_layers(blob: str, net: Any) -> list[LegacyLayer]:
    """Return the TEST-phase ancestors of `blob`, with an Input in place of a data layer."""
    # A train net has its data layer only in the TRAIN phase.
    sources = [layer for layer in filter_layers_by_phase(net, caffe.TRAIN) if not layer.bottom]
    candidates = copy_for_inference([*sources, *filter_layers_by_phase(net, caffe.TEST)])
    if not (layers := find_ancestor_layers(candidates, blob)):
        raise UserError(f"`deploy`: the net has no blob named {blob} in the TEST phase")
    consumed_blobs = {blob, *(bottom for layer in layers for bottom in layer.bottom)}
    for index, layer in enumerate(layers):
        if not layer.bottom and layer.type not in SELF_CONTAINED_TYPES:
            if labels := consumed_blobs.intersection(layer.top[1:]):
                raise UserError(f"`deploy`: {blob} depends on {min(labels)}, not only on the image")
            layers[index] = _create_input_layer(layer)
    return layers


def _create_input_layer(data_layer: LegacyLayer) -> LegacyLayer:
    layer = type(data_layer)(name=data_layer.name, type="Input", top=data_layer.top[:1])
    is_color = (
        data_layer.image_data_param.is_color and data_layer.two_image_data_param.first_is_color
    )
    sizes = [size or _DEFAULT_INPUT_SIZE for size in get_image_size(data_layer)]
    layer.input_param.shape.add(dim=[1, 3 if is_color else 1, *sizes])
    return layer
