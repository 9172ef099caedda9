"""Instantiates a net in Caffe without its data, to validate it and infer its shapes."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field

import caffe
from segaware.convert.layers import Layer, Net, create_layer, replace_layers
from segaware.graph.crop import get_crop_shape
from segaware.graph.prototxt import filter_layers_by_phase
from segaware.nets.weights import Blobs, format_shapes, pad_legacy_shape
from segaware.utils.caffe_logging import disable_caffe_logging
from segaware.utils.errors import UserError

Shape = tuple[int, ...]

# Tried in order if a data layer declares no size. Nearly any net accepts 8k + 1 or a power of 2.
_FALLBACK_INPUT_SIZES = (321, 512)
SELF_CONTAINED_TYPES = ("Input", "DummyData", "Parameter")
# Instantiating these would run the user's code or access the user's files.
_SKIPPED_TYPES = ("Python", "HDF5Output", "InfogainLoss")


@dataclass(frozen=True)
class NetShapes:
    """The shapes that could be inferred. Others depend on data or on Python layers."""

    blobs: dict[str, Shape] = field(default_factory=dict)
    params: dict[str, list[Shape]] = field(default_factory=dict)

    def reshape_weights(self, name: str, arrays: Blobs, origin: str, hint: str = "") -> Blobs:
        """Reshape `arrays` to the blobs of layer `name`. Legacy files store every blob as 4-D."""
        if name not in self.params:
            return arrays
        actual, expected = [array.shape for array in arrays], self.params[name]
        if list(map(pad_legacy_shape, actual)) != list(map(pad_legacy_shape, expected)):
            raise UserError(
                f"{origin}: layer {name} has shape {format_shapes(actual)}, but the net's has "
                f"{format_shapes(expected) or 'no weights'}{hint}"
            )
        return [array.reshape(shape) for array, shape in zip(arrays, expected, strict=True)]


def instantiate_net(net: Net, phase: int) -> caffe.Net:
    disable_caffe_logging()
    try:
        return caffe.Net(net, phase)
    except caffe.CaffeError as error:
        raise UserError(str(error)) from None


def infer_shapes(net: Net, image: str | None = None, channel_count: int = 3) -> NetShapes:
    """Infer shapes, with an Input of `channel_count` channels replacing a data layer's `image`."""
    shapes = NetShapes()
    has_phases = any(layer.include or layer.exclude for layer in net.layer)
    for phase in (caffe.TEST, caffe.TRAIN) if has_phases else (caffe.TEST,):
        instance = _instantiate_without_data(net, phase, image, channel_count)
        shapes.blobs.update({name: tuple(blob.shape) for name, blob in instance.blobs.items()})
        for name, layer in instance.layer_dict.items():
            shapes.params[name] = [tuple(blob.shape) for blob in layer.blobs]
    return shapes


def _instantiate_without_data(
    net: Net, phase: int, image: str | None, channel_count: int
) -> caffe.Net:
    errors: dict[bytes, str] = {}
    for size in _FALLBACK_INPUT_SIZES:
        probe_net = replace_layers(
            net, _substitute_data_layers(net, phase, image, channel_count, size)
        )
        if probe_net.SerializeToString() not in errors:
            try:
                return instantiate_net(probe_net, phase)
            except UserError as error:
                errors[probe_net.SerializeToString()] = str(error)
    hint = "; if the net accepts only one size, set the data layer's crop_size to it"
    raise UserError(next(iter(errors.values())) + (hint if len(errors) > 1 else ""))


def _substitute_data_layers(
    net: Net, phase: int, image: str | None, channel_count: int, fallback_size: int
) -> Iterator[Layer]:
    phase_layers = list(filter_layers_by_phase(net, phase))
    # A train net may have no data layer in the TEST phase.
    unknown_blobs = {top for layer in net.layer for top in layer.top} - {
        top for layer in phase_layers for top in layer.top if top not in layer.bottom
    }
    skipped_types = set(_SKIPPED_TYPES)
    registered_types = set(caffe.layer_type_list())
    for layer in phase_layers:
        if not layer.bottom and layer.type not in SELF_CONTAINED_TYPES:
            crop: tuple[int, int] | None = get_crop_shape(layer)
            channel_counts = {top: channel_count for top in layer.top if top == image}
            if layer.type == "SegData":
                channel_counts = dict(zip(layer.top, (3, 1), strict=False))
            if channel_counts and not crop:
                crop = fallback_size, fallback_size
                # Their parameters are valid for only one input size.
                skipped_types |= {"InnerProduct", "Reshape"}
            for top, count in channel_counts.items():
                shape = {"dim": [1, count, *(crop or ())]}
                yield create_layer(top, "Input", [], input_param={"shape": [shape]})
            unknown_blobs.update(top for top in layer.top if top not in channel_counts)
        elif (
            layer.type in skipped_types
            or layer.type not in registered_types
            or unknown_blobs & set(layer.bottom)
        ):
            unknown_blobs.update(layer.top)
        else:
            yield _remove_weight_fillers(layer)


def _remove_weight_fillers(layer: Layer) -> Layer:
    """Copy `layer` without weight fillers, which take seconds to sample for a large net."""
    layer = copy.deepcopy(layer)
    for name in ("convolution_param", "inner_product_param"):
        if layer.HasField(name):
            getattr(layer, name).ClearField("weight_filler")
    return layer
