"""Making a net's preprocessing agree with the one that its initial weights were trained on."""

from collections.abc import Collection, Sequence

from caffe.proto import caffe_pb2
from segaware.graph.preprocessing import Preprocessing
from segaware.graph.prototxt import filter_layers_by_phase
from segaware.graph.traits import get_traits
from segaware.nets.definition import Definition
from segaware.nets.weights import Weights, select_sources
from segaware.utils.errors import UserError


def match_preprocessing(
    definition: Definition, sources: Sequence[Weights], reinit: Collection[str]
) -> list[str]:
    """Give the data layer the preprocessing of the loaded layers that read it, or raise.

    Changing the input is exact. Folding the difference into the first convolution would be wrong
    in its padding, and would change its effective learning rate. Returns notes for the user.
    """
    current = Preprocessing.create_from_data_layer(definition.data_layer)
    selected = select_sources(sources, reinit)
    consumers = {name: selected.get(name) for name in _find_input_consumers(definition)}
    for source in filter(None, consumers.values()):
        if source.preprocessing and not source.preprocessing.is_compatible_with(current):
            _validate_consumers(source, source.preprocessing, current, consumers)
            for layer in definition.net.layer:  # A TEST phase has its own data layer.
                if (
                    layer.type == "SegData"
                    and Preprocessing.create_from_data_layer(layer) == current
                ):
                    layer.transform_param.mean_value[:] = source.preprocessing.mean
                    layer.transform_param.scale = source.preprocessing.scale
            return [f"The net's input is now that of {source.origin}: {source.preprocessing}"]
    unknown = (s.origin for s in consumers.values() if s and not s.preprocessing)
    return [
        f"Check that {name} was trained on this net's input: {current}"
        for name in dict.fromkeys(unknown)
    ]


def _validate_consumers(
    source: Weights,
    required: Preprocessing,
    current: Preprocessing,
    consumers: dict[str, Weights | None],
) -> None:
    # A layer without weights is compatible with the source's input if the source's net had it too.
    shared_layers = {layer.name for layer in source.definitions} - source.layers.keys()
    for name, other in consumers.items():
        known = other.preprocessing if other else None
        if name not in shared_layers and not (known and known.is_compatible_with(required)):
            loaded_layers = " ".join(f"`reinit` {n}" for n, s in consumers.items() if s is source)
            raise UserError(
                f"{source.origin}: was trained on the input {required}, but layer {name} expects "
                f"{known or current}. Give all of them one transform_param, or pass {loaded_layers}"
            )


def _find_input_consumers(definition: Definition) -> list[str]:
    """Return the layers, up to the first projections, whose results depend on the input's units."""
    input_blobs, consumers = {definition.data_layer.top[0]}, []
    for layer in filter_layers_by_phase(definition.net, caffe_pb2.TRAIN):
        traits = get_traits(layer.type)
        if input_blobs.isdisjoint(layer.bottom[:1] if traits.is_resampling else layer.bottom):
            continue
        if not traits.is_resampling and layer.top:
            consumers.append(layer.name)
        if traits.is_projection or (traits.is_seg_aware and layer.bottom[0] not in input_blobs):
            input_blobs.difference_update(layer.top)
        else:
            input_blobs.update(layer.top)
    return consumers
