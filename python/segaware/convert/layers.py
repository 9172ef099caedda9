"""Helpers that create and edit layer messages."""

from collections.abc import Iterable
from typing import Any, TypeAlias

from numpy.typing import NDArray

from caffe.proto import caffe_pb2

# These are called as constructors, which a `type` alias does not support.
Layer: TypeAlias = caffe_pb2.LayerParameter  # noqa: UP040
Net: TypeAlias = caffe_pb2.NetParameter  # noqa: UP040

FROZEN = {"lr_mult": 0, "decay_mult": 0}


def create_layer(
    name: str, layer_type: str, bottoms: Iterable[str], top: str = "", **fields: Any
) -> Layer:
    return Layer(name=name, type=layer_type, bottom=bottoms, top=[top or name], **fields)


def replace_layers(net: Net, layers: Iterable[Layer]) -> Net:
    """Return a copy of `net` whose layers are `layers`."""
    fields = {field.name: value for field, value in net.ListFields()}
    return Net(**fields | {"layer": list(layers)})


def serialize_state_rules(layer: Layer) -> tuple[bytes, bytes]:
    """Return a key that is equal for layers with the same include and exclude rules."""
    include, exclude = (Layer(include=rules) for rules in (layer.include, layer.exclude))
    return include.SerializeToString(), exclude.SerializeToString()


def copy_state_rules(source: Layer, layers: Iterable[Layer]) -> None:
    for layer in layers:
        if not (layer.include or layer.exclude):
            layer.include.extend(source.include)
            layer.exclude.extend(source.exclude)


def pad_param_specs(layer: Layer) -> None:
    """Give a convolution a `param` for each blob, so that the next one applies to the hardness."""
    while len(layer.param) < 1 + layer.convolution_param.bias_term:
        layer.param.add()


def build_inline_blob(array: NDArray[Any]) -> dict[str, Any]:
    """Return the fields of a BlobProto that stores `array` in a prototxt."""
    values = array + 0  # Turns -0.0 into 0.0.
    return {"shape": {"dim": array.shape}, "data": values.ravel().tolist()}
