"""Finds a net's input image, its shape and its preprocessing."""

from collections.abc import Sequence
from dataclasses import dataclass

from segaware.convert.layers import Layer, Net
from segaware.convert.shape_inference import NetShapes, infer_shapes
from segaware.convert.weight_transfer import WeightSources
from segaware.graph.preprocessing import Preprocessing
from segaware.graph.topology import trace_first_bottoms
from segaware.nets.weights import Weights
from segaware.utils.errors import UserError


@dataclass(frozen=True)
class InputImage:
    """The blob that the embedding reads, and the net input from which it is computed."""

    blob: str
    source_blob: str
    source_channel_count: int
    # The shapes of the original net.
    net_shapes: NetShapes

    @property
    def channel_count(self) -> int:
        shape = self.net_shapes.blobs.get(self.blob)
        return shape[1] if shape else self.source_channel_count


def find_input_image(
    net: Net, first_convolution: Layer, image: str | None, sources: WeightSources
) -> InputImage:
    """Describe `image` or, by default, the first 4-D blob that leads to `first_convolution`."""
    # The bottom of a PadToStride exists only in the TEST phase, and has another size.
    layers = (layer for layer in net.layer if layer.type != "PadToStride")
    chain = trace_first_bottoms(layers, image or first_convolution.bottom[0])
    channel_count = _infer_channel_count(chain[0], net.layer, sources)
    shapes = infer_shapes(net, chain[0], channel_count)
    images = (blob for blob in chain if len(shapes.blobs.get(blob, ())) == 4)
    return InputImage(image or next(images, chain[0]), chain[0], channel_count, shapes)


def get_declared_preprocessing(image: str, layers: Sequence[Layer]) -> Preprocessing | None:
    """Return the transform of the data layer of `image`. A `mean_file` gives an empty mean."""
    for layer in layers:
        if image in layer.top and (layer.HasField("transform_param") or layer.type == "SegData"):
            if not layer.transform_param.scale:
                raise UserError(f"layer {layer.name}: transform_param.scale must not be 0")
            if layer.transform_param.mean_file:
                return Preprocessing((), layer.transform_param.scale)
            return Preprocessing.create_from_data_layer(layer)
    return None


def validate_preprocessing(
    image: InputImage, layers: Sequence[Layer], weights: Weights | None, reinit: Sequence[str]
) -> None:
    """Reject `weights` that were trained with other preprocessing than the data layer's.

    Converted weights record no preprocessing, so training could not detect the mismatch later.
    """
    if not (weights and (expected := weights.preprocessing)):
        return
    first_name = _find_first_convolution(layers).name
    actual = get_declared_preprocessing(image.source_blob, layers)
    if actual is None or first_name not in weights.layers or first_name in reinit:
        return
    if len(actual.mean) not in (1, 3):  # A mean_file is not read, so compare only the scale.
        actual = Preprocessing(expected.mean, actual.scale)
    if not expected.is_compatible_with(actual):
        raise UserError(
            f"{weights.origin}: was trained on {expected}, but the net's data layer gives "
            f"{actual}. Set mean_value and scale in its transform_param to the trained values."
        )


def _infer_channel_count(blob: str, layers: Sequence[Layer], sources: WeightSources) -> int:
    """A data layer declares no channel count, so read it from the first convolution's weights."""
    first = _find_first_convolution(layers)
    arrays = sources.find_base_arrays(first.name)
    if first.bottom[:1] == [blob] and arrays and arrays[0].ndim > 1:
        return int(arrays[0].shape[1] * first.convolution_param.group)
    return 3


def _find_first_convolution(layers: Sequence[Layer]) -> Layer:
    return next(layer for layer in layers if layer.type == "Convolution")
