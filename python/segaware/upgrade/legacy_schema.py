"""The legacy forks' protobuf schema, as an extension of Caffe's, and readers for their files."""

import re
from functools import cache
from pathlib import Path
from typing import Any

from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    json_format,
    message_factory,
)
from google.protobuf.message import Message

from caffe.proto import caffe_pb2
from segaware.convert.layers import Layer, Net
from segaware.convert.legacy import upgrade_legacy_net
from segaware.graph.foreign_layers import scan_layers
from segaware.graph.prototxt import read_prototxt
from segaware.nets.weights import Weights, read_weights
from segaware.utils.errors import UserError

# A LayerParameter of the legacy schema, which is a superset of the current one.
type LegacyLayer = Any

_NORM = ".caffe.Im2DistParameter.Norm"
_FILLER = ".caffe.FillerParameter"
_TAP_REMOVAL_FIELDS = {"remove_center": "bool", "remove_bounds": "bool"}
_ENUMS = {
    "LabelType": ("NONE", "IMAGE", "PIXEL"),
    "ReduceOp": ("SUM", "MAX"),
    "AccuracyMetric": ("PixelAccuracy", "ClassAccuracy", "PixelIOU"),
    "CompatibilityMode": ("POTTS",),
}
# Each field is "[repeated] type [= default]". Only text is parsed, so field numbers are arbitrary.
_LEGACY_FIELDS = {
    "LayerParameter": {
        "channel_reduce_param": ".caffe.ChannelReduceParameter",
        "dist_loss_param": ".caffe.DistLossParameter",
        "mat_write_param": ".caffe.MatWriteParameter",
        "norm_conv_param": ".caffe.NormConvParameter",
        "norm_conv_meanfield_param": ".caffe.NormConvMeanfieldParameter",
        "seg_accuracy_param": ".caffe.SegAccuracyParameter",
        "two_image_data_param": ".caffe.TwoImageDataParameter",
        "deletebottom": "bool",
        "deletetop": "bool",
        "pullsfrom": "string",
    },
    "BatchNormParameter": {"update_global_stats": "bool"},
    "ConvolutionParameter": {"bottom_is_im2col": "bool"},
    "Im2DistParameter": _TAP_REMOVAL_FIELDS,
    "ImageDataParameter": {"ignore_label": "int32 = 255", "label_type": ".caffe.LabelType = IMAGE"},
    "TransformationParameter": {
        "scale_factors": "repeated float",
        "crop_width": "uint32",
        "crop_height": "uint32",
    },
    "ChannelReduceParameter": {"num_channels": "uint32 = 1", "operation": ".caffe.ReduceOp = MAX"},
    "DistLossParameter": {"ignore_label": "uint32", "alpha": "float", "beta": "float"},
    "MatWriteParameter": {
        "prefix": "string",
        "source": "string",
        "strip": "int32",
        "period": "int32",
    },
    "NormConvParameter": {
        "scale_term": "bool = true",
        "norm": f"{_NORM} = L2",
        "scale_filler": _FILLER,
        **_TAP_REMOVAL_FIELDS,
    },
    "NormConvMeanfieldParameter": {
        "num_iterations": "uint32 = 1",
        "scale": "repeated float",
        **dict.fromkeys((*_TAP_REMOVAL_FIELDS, "scale_term", "bias_term"), "repeated bool"),
        **dict.fromkeys(("pad", "kernel_size", "stride", "dilation", "group"), "repeated uint32"),
        **dict.fromkeys(("weight_filler", "bias_filler"), f"repeated {_FILLER}"),
        **dict.fromkeys(("threshold", "iter_multiplier"), "float"),
        **dict.fromkeys(("spatial_filter_weight", "forced_spatial_filter_weight"), "float"),
        **dict.fromkeys(("bilateral_filter_weight", "forced_bilateral_filter_weight"), "float"),
        "norm": f"repeated {_NORM}",
        "compatibility_mode": ".caffe.CompatibilityMode",
        "engine": ".caffe.ConvolutionParameter.Engine",
    },
    "SegAccuracyParameter": {
        "metric": ".caffe.AccuracyMetric",
        "ignore_label": "repeated int32",
        "reset": "bool",
    },
    "TwoImageDataParameter": {"first_is_color": "bool = true", "second_is_color": "bool"},
}
# The forks used field numbers that upstream later assigned to other fields, so only these fields
# are read from a binary file.
_READ_FROM_WEIGHTS = {
    "LayerParameter": ("name", "type", "blobs", "transform_param"),
    "V1LayerParameter": ("name", "blobs"),
}
_FIRST_ADDED_NUMBER = 9000
# The forks' layer types that can be upgraded. Their parameters are in `_LEGACY_FIELDS`.
_LEGACY_TYPES = {
    *("ChannelReduce", "DistLoss", "Im2dist", "Im2parity", "ImageSegData", "MatWrite"),
    *("NormConv", "NormConvMeanfield", "SegAccuracy", "TwoImageData"),
}


def read_legacy_net(path: Path) -> Any:
    try:
        net = read_prototxt(path, _build_text_schema()(), _strip_unsupported_params)
    except UserError as error:
        if placeholder := re.search(r"\$\{\w+\}", str(error)):
            raise UserError(f"{path}: is a template; fill in {placeholder[0]} first") from None
        raise
    upgrade_legacy_net(net, path)
    return net


def _strip_unsupported_params(text: str) -> str:
    """Remove the parameters of unsupported layer types, but keep the line numbers.

    The net then parses, so those layers can be named in an error or omitted from a deploy net.
    """
    spans = [
        (start, end)
        for layer in scan_layers(text)
        if layer.has_foreign_type and layer.type not in _LEGACY_TYPES
        for name, start, end in layer.message_spans
        if name not in ("include", "exclude")
    ]
    for start, end in reversed(spans):
        text = text[:start] + "\n" * text.count("\n", start, end) + text[end:]
    return text


def read_legacy_weights(path: Path) -> Weights:
    return read_weights(str(path), _build_weights_schema())


def strip_legacy_fields(legacy_layer: LegacyLayer) -> Layer:
    layer = Layer.FromString(legacy_layer.SerializeToString())
    layer.DiscardUnknownFields()
    return layer


def strip_layers(legacy_net: Any) -> Net:
    net = Net.FromString(legacy_net.SerializeToString())
    net.ClearField("layer")
    return net


@cache
def _build_text_schema() -> Any:
    file_descriptor = _copy_file_descriptor()
    for name, values in _ENUMS.items():
        enum = file_descriptor.enum_type.add(name=name)
        for number, value in enumerate(values):
            enum.value.add(name=value, number=number)
    messages = {message.name: message for message in file_descriptor.message_type}
    for name, fields in _LEGACY_FIELDS.items():
        message = (
            messages[name] if name in messages else file_descriptor.message_type.add(name=name)
        )
        for number, (field, declaration) in enumerate(fields.items(), _FIRST_ADDED_NUMBER):
            _declare_field(message.field.add(name=field, number=number), declaration)
    return _create_net_class(file_descriptor)


def _declare_field(field: descriptor_pb2.FieldDescriptorProto, declaration: str) -> None:
    field_type, _, default = declaration.removeprefix("repeated ").partition(" = ")
    descriptor_fields = {
        "label": f"LABEL_{'REPEATED' if 'repeated ' in declaration else 'OPTIONAL'}"
    }
    if field_type.startswith("."):
        descriptor_fields["type_name"] = field_type
    else:
        descriptor_fields["type"] = f"TYPE_{field_type.upper()}"
    json_format.ParseDict(
        descriptor_fields | ({"default_value": default} if default else {}), field
    )


@cache
def _build_weights_schema() -> type[Message]:
    file_descriptor = _copy_file_descriptor()
    for message in file_descriptor.message_type:
        if names := _READ_FROM_WEIGHTS.get(message.name):
            for field in [field for field in message.field if field.name not in names]:
                message.field.remove(field)
    return _create_net_class(file_descriptor)


def _copy_file_descriptor() -> descriptor_pb2.FileDescriptorProto:
    return descriptor_pb2.FileDescriptorProto.FromString(caffe_pb2.DESCRIPTOR.serialized_pb)


def _create_net_class(file_descriptor: descriptor_pb2.FileDescriptorProto) -> type[Message]:
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file_descriptor)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("caffe.NetParameter"))
