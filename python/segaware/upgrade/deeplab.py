"""Translates DeepLab's Interp and data layers."""

import shlex
from pathlib import Path

from segaware.convert.layers import Layer
from segaware.graph.crop import CropShape, set_crop_shape
from segaware.graph.topology import Node
from segaware.upgrade.legacy_schema import LegacyLayer, strip_legacy_fields
from segaware.upgrade.translation import Translation, UnsupportedLayerError

DATA_TYPES = ("ImageSegData", "TwoImageData")
_NONE, _PIXEL = 0, 2  # Values of label_type.
# The index of the labels among each type's bottoms.
_LABEL_BOTTOMS = {"SoftmaxWithLoss": 1, "Accuracy": 1, "SegAccuracy": 1, "Im2parity": 0}
_LABELS_NOTE = "Subsamples labels; the old layer interpolated class indices at unaligned sizes"


def translate_interp(node: Node) -> Translation:
    """Keep only the size fields that the legacy layer used, since Interp now rejects the others."""
    layer = strip_legacy_fields(node.layer)
    param = layer.interp_param
    factors = [name for name in ("shrink_factor", "zoom_factor") if param.HasField(name)]
    has_fixed_size = param.HasField("height") and param.HasField("width")
    for name in factors if has_fixed_size and len(factors) != 1 else ("height", "width"):
        param.ClearField(name)
    produces_labels = node.consumers and all(
        _LABEL_BOTTOMS.get(consumer.type) == index for consumer, index in node.consumers
    )
    if produces_labels and factors == ["shrink_factor"] and not param.HasField("mode"):
        param.mode = param.SUBSAMPLE
        return Translation([layer], notes=[_LABELS_NOTE])
    return Translation([layer])


def get_image_size(legacy_layer: LegacyLayer) -> tuple[int, int]:
    """Return the height and width of a data layer's tops, or zeros if they vary."""
    transform, source = legacy_layer.transform_param, legacy_layer.image_data_param
    return (
        transform.crop_size or transform.crop_height or source.new_height,
        transform.crop_size or transform.crop_width or source.new_width,
    )


def translate_data_layer(node: Node) -> Translation:
    """Translate to SegData, which reads a database that the user builds from the layer's list."""
    legacy_layer, source = node.layer, node.layer.image_data_param
    label_type = _PIXEL if legacy_layer.type == "TwoImageData" else source.label_type
    height, width = get_image_size(legacy_layer)
    tops = list(legacy_layer.top[: 1 if label_type == _NONE else 2])
    consumed_tops = {
        consumer.layer.bottom[index]
        for consumer, index in node.consumers
        if consumer.type != "Silence"
    }
    for is_used, feature in (
        (source.new_height or source.new_width, "new_height and new_width"),
        (
            not (source.is_color and legacy_layer.two_image_data_param.first_is_color),
            "grayscale images",
        ),
        (label_type not in (_NONE, _PIXEL), "one label for an image; set label_type: PIXEL"),
        (consumed_tops - set(tops), f"the top {', '.join(sorted(consumed_tops - set(tops)))}"),
    ):
        if is_used:
            raise UnsupportedLayerError(f"SegData does not support {feature}")
    layer = strip_legacy_fields(legacy_layer)
    layer.type, layer.top[:] = "SegData", tops
    layer.ClearField("image_data_param")
    database = f"{Path(source.source).parent / Path(source.source).stem}.lmdb"
    param = {"source": database, "batch_size": source.batch_size, "shuffle": source.shuffle}
    command = ["segaware", "data", "build", "list", source.source, database]
    command += ["--root", source.root_folder] * bool(source.root_folder)
    notes = [f"Reads a database; build it with `{shlex.join(command)}`"]
    if factors := legacy_layer.transform_param.scale_factors:
        param |= {"min_scale": min(factors), "max_scale": max(factors)}
        notes.append(
            "Samples scales from the whole range of scale_factors, and only in the TRAIN phase"
        )
    layer.MergeFrom(Layer(seg_data_param=param))
    set_crop_shape(layer, CropShape(height, width))
    return Translation([layer], notes=notes)
