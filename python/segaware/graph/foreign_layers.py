"""Detection of layers from other Caffe forks, in prototxt text that our schema may not parse."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from google.protobuf.message import Message

import caffe
from caffe.proto import caffe_pb2
from segaware.utils.errors import UserError

UPGRADE_HINT = "a net of the 2017 fork or of DeepLab v2 needs `segaware upgrade` first"

# The layer types and fields that identify an unsupported fork, with the closest equivalent here.
_UNSUPPORTED = {
    # SegNet and PSPNet
    "BN": "BatchNorm and Scale",
    "Upsample": "Unpool",
    "DenseImageData": "SegData",
    # DeepLab v1
    "IMAGE_SEG_DATA": "SegData",
    "INTERP": "Interp",
    "hole": "dilation",
}
_UNSUPPORTED_PATTERN = re.compile(rf"\b({'|'.join(_UNSUPPORTED)})\b")
_TOKEN = re.compile(r"""#.*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|\$\{\w+\}|[\w.+-]+|[{}<>]""")
_MAX_LISTED_NAMES = 3


@dataclass
class LayerText:
    """What a layer's text declares, found without a schema."""

    is_v1: bool
    name: str = ""
    type: str = ""
    # Unquoted tokens at any depth: field names, enum values and numbers.
    identifiers: set[str] = field(default_factory=set)
    # The character range of each of the layer's own `name { ... }` fields.
    message_spans: list[tuple[str, int, int]] = field(default_factory=list)

    @property
    def has_foreign_type(self) -> bool:
        v1_types = caffe_pb2.V1LayerParameter.LayerType.keys()
        return bool(self.type) and self.type not in (
            v1_types if self.is_v1 else caffe.layer_type_list()
        )


def scan_layers(text: str) -> Iterator[LayerText]:
    """Yield each `layer` or `layers` block of a net, or of a solver's inline net."""
    open_fields: list[re.Match[str] | None] = []
    layer, layer_depth, previous = None, 0, None
    for token in _TOKEN.finditer(text):
        value, key = token[0], previous[0] if previous else ""
        if value.startswith("#"):
            continue
        if value in ("{", "<"):
            open_fields.append(previous)
            if layer is None and key in ("layer", "layers"):
                layer, layer_depth = LayerText(is_v1=key == "layers"), len(open_fields)
        elif value in ("}", ">"):
            start = open_fields.pop() if open_fields else None
            if layer and len(open_fields) < layer_depth:
                yield layer
                layer = None
            elif layer and start and len(open_fields) == layer_depth:
                layer.message_spans.append((start[0], start.start(), token.end()))
        elif layer and key in ("name", "type") and len(open_fields) == layer_depth:
            setattr(layer, key, value.strip("\"'"))
        elif layer and value[0] not in "\"'":
            layer.identifiers.add(value)
        previous = token


def reject_unsupported_fork(path: Path, text: str) -> None:
    """Raise one error that names all foreign layers, if `text` is from an unsupported fork."""
    if not _UNSUPPORTED_PATTERN.search(text):
        return
    layers_by_feature = _group_foreign_layers(text)
    equivalents = [
        f"{equivalent} for {feature}"
        for feature, equivalent in _UNSUPPORTED.items()
        if feature in layers_by_feature
    ]
    if equivalents:
        raise UserError(
            f"{path}: is a net of a Caffe fork that segaware cannot run, convert or upgrade. Its "
            f"foreign layers are {_format_groups(layers_by_feature)}. To port it by hand, use "
            f"{', '.join(equivalents)}."
        )


def describe_fork_hint(text: str, message: Message, parse_error: str) -> str:
    """Return a suffix for `parse_error` if a fork's layer field may be its cause, or else ""."""
    has_unknown_field = re.search(r'"caffe\.(\w+)" has no field', parse_error)
    if (
        message.DESCRIPTOR.file is not caffe_pb2.DESCRIPTOR  # `upgrade` extends the schema.
        or not has_unknown_field
        or has_unknown_field[1] in ("NetParameter", "SolverParameter")
    ):
        return ""
    groups = _format_groups(_group_foreign_layers(text))
    return f" (foreign layers: {groups}; {UPGRADE_HINT})" if groups else f" ({UPGRADE_HINT})"


def _group_foreign_layers(text: str) -> dict[str, list[str]]:
    """Map each foreign layer type or field to the names of the layers that use it."""
    groups: dict[str, list[str]] = {}
    for layer in scan_layers(text):
        fields = sorted(layer.identifiers & _UNSUPPORTED.keys())
        for feature in [layer.type] if layer.has_foreign_type else fields:
            groups.setdefault(feature, []).append(layer.name)
    return groups


def _format_groups(layers_by_feature: dict[str, list[str]]) -> str:
    descriptions = []
    for feature, names in layers_by_feature.items():
        omitted_count = len(names) - _MAX_LISTED_NAMES
        suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
        descriptions.append(f"{feature} ({', '.join(names[:_MAX_LISTED_NAMES])}{suffix})")
    return ", ".join(descriptions)
