"""Upgrades Caffe's deprecated `layers { }` and `input:` syntax, as Caffe itself does."""

from itertools import batched
from pathlib import Path

import caffe
from segaware.convert.layers import Layer, Net
from segaware.utils.errors import UserError

# Maps V1 enum names without underscores, such as INNERPRODUCT, to layer types.
_TYPES = {layer_type.upper(): layer_type for layer_type in caffe.layer_type_list()} | {
    "SOFTMAXLOSS": "SoftmaxWithLoss"
}
_PARAM_SPEC_FIELDS = {
    "param": "name",
    "blob_share_mode": "share_mode",
    "blobs_lr": "lr_mult",
    "weight_decay": "decay_mult",
}


def upgrade_legacy_net(net: Net, path: Path) -> None:
    if net.layers and net.layer:
        raise UserError(f"{path}: mixes `layer {{}}` with the deprecated `layers {{}}`")
    for v1_layer in net.layers:
        if v1_layer.HasField("layer"):
            raise UserError(
                f"{path}: uses the V0 format, `layers {{ layer {{}} }}`, which is not supported"
            )
        _copy_v1_layer(v1_layer, net.layer.add())
    if not net.layer:
        raise UserError(f"{path}: has no layers")
    if net.input:
        _add_input_layer(net, path)
    for field in ("layers", "input", "input_shape", "input_dim"):
        net.ClearField(field)
    for layer in net.layer:
        _clear_cudnn(layer)


def _copy_v1_layer(v1_layer: Layer, layer: Layer) -> None:
    for field, value in v1_layer.ListFields():
        if field.name == "type":
            name = field.enum_type.values_by_number[value].name
            layer.type = _TYPES.get(name.replace("_", ""), name)
        elif field.name in _PARAM_SPEC_FIELDS:
            for index, entry in enumerate(value):
                spec = layer.param[index] if index < len(layer.param) else layer.param.add()
                setattr(spec, _PARAM_SPEC_FIELDS[field.name], entry)
        else:
            layer.MergeFrom(type(layer)(**{field.name: value}))
    for source in (layer.data_param, layer.image_data_param, layer.window_data_param):
        for name in ("scale", "mean_file", "crop_size", "mirror"):
            if source.HasField(name):
                setattr(layer.transform_param, name, getattr(source, name))
                source.ClearField(name)


def _add_input_layer(net: Net, path: Path) -> None:
    shapes = [list(shape.dim) for shape in net.input_shape] or [
        list(dims) for dims in batched(net.input_dim, 4, strict=False)
    ]
    if len(shapes) != len(net.input) or len(net.input_dim) % 4:
        raise UserError(f"{path}: each input needs one input_shape or four input_dim values")
    layer = type(net.layer[0])(name="input", type="Input", top=net.input)
    for shape in shapes:
        layer.input_param.shape.add(dim=shape)
    net.layer.insert(0, layer)


def _clear_cudnn(layer: Layer) -> None:
    """Clear `engine: CUDNN`, which this Caffe rejects because it has no cuDNN engine."""
    for field, param in layer.ListFields():
        if field.name.endswith("_param") and hasattr(param, "CUDNN"):  # noqa: SIM102
            if param.engine == param.CUDNN:
                param.ClearField("engine")
