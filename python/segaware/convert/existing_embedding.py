"""Detects the embedding of a net that already has one."""

from collections.abc import Sequence

from segaware.convert.layers import Layer
from segaware.graph.geometry import NetGeometry
from segaware.graph.outputs import EMBEDDING
from segaware.graph.topology import find_ancestor_layers, find_dependent_blobs, trace_first_bottoms
from segaware.graph.traits import LAYER_TRAITS, get_traits

# The embedding's name in generated nets, and in those of the 2017 fork.
_CONVENTIONAL_NAMES = (EMBEDDING, "emb")
# The types that bring an embedding onto another grid. `convert` pads and subsamples with Im2col.
_RESAMPLING_TYPES = {name for name, row in LAYER_TRAITS.items() if row.is_resampling} | {"Im2col"}
# A mean-field layer's features are the scaled embedding, concatenated with pixel positions.
_FEATURE_TYPES = _RESAMPLING_TYPES | {"Scale", "Concat"}


def find_existing_embedding(layers: Sequence[Layer], image: str) -> str | None:
    """Return the learned blob whose pairwise distances the net uses, at its highest resolution.

    Without one, return a conventionally named blob on the image's grid that feeds no convolution.
    """
    geometry = NetGeometry(image)
    for layer in layers:
        geometry.add_layer(layer)
    data_flow = list(map(_remove_shape_references, layers))
    image_features = find_dependent_blobs(data_flow, image)

    def is_on_image_grid(blob: str) -> bool:
        return geometry.get_grid(blob).parent is None

    def trace_to_source(blob: str) -> str:
        chain = trace_first_bottoms(layers, blob, _FEATURE_TYPES)
        resampled_from = trace_first_bottoms(layers, blob, _RESAMPLING_TYPES)[0]
        return next(filter(is_on_image_grid, reversed(chain)), resampled_from)

    def count_learned_layers(blob: str) -> int:
        return sum(
            get_traits(layer.type).is_projection and not image_features.isdisjoint(layer.bottom)
            for layer in find_ancestor_layers(data_flow, blob)
        )

    loss_sources = []
    for layer in layers:
        traits = get_traits(layer.type)
        if traits.embedding_index is not None and traits.embedding_index < len(layer.bottom):
            source = trace_to_source(layer.bottom[traits.embedding_index])
            if count_learned_layers(source):
                if traits.is_seg_aware:
                    return source
                loss_sources.append(source)
    if loss_sources:  # With side losses on intermediate layers, the deepest is the embedding.
        return max(loss_sources, key=count_learned_layers)
    for blob in filter(is_on_image_grid, _CONVENTIONAL_NAMES):
        dependents = find_dependent_blobs(data_flow, blob)
        feeds_convolution = any(
            get_traits(layer.type).is_projection and dependents.intersection(layer.bottom)
            for layer in layers
        )
        if count_learned_layers(blob) and not feeds_convolution:
            return blob
    return None


def _remove_shape_references(layer: Layer) -> Layer:
    """Return the layer's connections, without the bottoms of which it reads only the shape."""
    bottoms = layer.bottom[:1] if get_traits(layer.type).is_resampling else layer.bottom
    if layer.reduction_param.coeff == 0:  # `upgrade` obtains the batch size in this way.
        bottoms = []
    return Layer(
        type=layer.type, bottom=bottoms, top=layer.top, include=layer.include, exclude=layer.exclude
    )
