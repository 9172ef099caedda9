"""Configures a new embedding's losses to match the labels and the scale of the net's own loss."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import caffe
from caffe import layers as L
from segaware.convert.inputs import InputImage
from segaware.convert.layers import Layer
from segaware.graph.geometry import NetGeometry
from segaware.graph.outputs import list_class_losses
from segaware.graph.topology import trace_first_bottoms
from segaware.graph.traits import get_traits
from segaware.nets.blocks import Top
from segaware.nets.embeddings.vgg import add_final_losses

_TAPS_PER_PIXEL = 9  # Each of the embedding's losses has a 3x3 window.
_SUM_NORMALIZATIONS = ("BATCH_SIZE", "NONE")
_DEFAULT_VOID_LABEL = 255


@dataclass(frozen=True)
class LossConfig:
    void_label: int = _DEFAULT_VOID_LABEL
    # FULL for a mean over pixels, or BATCH_SIZE or NONE for a sum.
    normalization: str = "FULL"
    weight: float = 1
    # If true, the labels may be N x H x W as well as N x 1 x H x W.
    has_unknown_rank: bool = False


def build_loss_spec(embedding: Top, labels: Top, config: LossConfig) -> caffe.NetSpec:
    spec = caffe.NetSpec()
    if config.has_unknown_rank:
        labels = spec.embedding_flat_labels = L.Flatten(labels, axis=0, end_axis=-3)
        labels = spec.embedding_labels = L.Reshape(labels, axis=1, num_axes=0, shape={"dim": 1})
    spec.embedding, spec.label = embedding, labels
    is_sum = config.normalization in _SUM_NORMALIZATIONS
    add_final_losses(spec, config.weight / (_TAPS_PER_PIXEL if is_sum else 1))
    del spec.tops["embedding"], spec.tops["label"]
    for top in spec.tops.values():
        if top.fn.type_name == "Im2Parity":
            top.fn.params["ignore_label"] = config.void_label
        elif top.fn.type_name == "EmbeddingLoss":
            top.fn.params["loss_param"] = {"normalization": config.normalization}
    return spec


def find_pixel_labels(image: InputImage, layers: Sequence[Layer]) -> str | None:
    """Return the labels of a class loss, if they have the image's height and width."""
    shapes, geometry = image.net_shapes.blobs, NetGeometry(image.blob)
    for layer in layers:
        geometry.add_layer(layer)
    for loss in _list_labeled_losses(layers):
        scores, labels = loss.bottom[:2]
        source, image_shape = trace_first_bottoms(layers, labels)[0], shapes.get(image.blob)
        if image_shape and shapes.get(source) == (image_shape[0], 1, *image_shape[2:]):
            return source
        # A Python data layer declares no shapes, but a softmax loss has one label per pixel.
        is_softmax = get_traits(loss.type).class_activation == "softmax"
        if is_softmax and labels not in shapes and geometry.get_grid(scores).parent is None:
            return str(labels)
    return None


def match_class_loss(image: InputImage, labels: str, layers: Sequence[Layer]) -> LossConfig:
    """Return losses of the same magnitude as the net's largest class loss.

    The solver's learning rate suits that loss. For a sum over pixels, it is far too low for a mean.
    """
    shapes = image.net_shapes.blobs
    loss_params = (layer.loss_param for layer in layers)
    void_labels = (param.ignore_label for param in loss_params if param.HasField("ignore_label"))
    void_label = next(void_labels, _DEFAULT_VOID_LABEL)

    def count_pixels(blob: str) -> int:
        return math.prod(shapes.get(blob, shapes.get(image.blob, ()))[2:])

    normalization, weight, max_magnitude = "FULL", 1.0, 0.0
    for loss in _list_labeled_losses(layers):
        sum_normalization = _get_sum_normalization(loss)
        loss_weight = loss.loss_weight[0] if loss.loss_weight else 1
        magnitude = loss_weight * (count_pixels(loss.bottom[0]) if sum_normalization else 1)
        if magnitude > max_magnitude:
            normalization, max_magnitude = sum_normalization or "FULL", magnitude
            # A sum over strided scores has fewer terms than one over the embedding's pixels.
            weight = magnitude / (count_pixels(image.blob) if sum_normalization else 1)
    return LossConfig(void_label, normalization, weight, has_unknown_rank=labels not in shapes)


def _list_labeled_losses(layers: Sequence[Layer]) -> list[Layer]:
    return [loss for loss in list_class_losses(layers) if len(loss.bottom) >= 2]


def _get_sum_normalization(loss: Layer) -> str | None:
    """Return the `normalization` of a class loss that is a sum over pixels, or None for a mean."""
    param = loss.loss_param
    if param.HasField("normalization"):
        name: str = param.NormalizationMode.Name(param.normalization)
        return name if name in _SUM_NORMALIZATIONS else None
    is_softmax = get_traits(loss.type).class_activation == "softmax"
    is_mean = param.normalize if param.HasField("normalize") else is_softmax
    return None if is_mean else "BATCH_SIZE"
