"""Transfers weights to a converted net by layer name."""

from collections.abc import Collection, Container, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from segaware.convert.layers import Layer, Net
from segaware.convert.result import join_unique_names
from segaware.convert.shape_inference import NetShapes
from segaware.graph.traits import SEG_AWARE_CONV
from segaware.nets.weights import Blobs, Weights, read_weights
from segaware.utils.arguments import convert_to_path, convert_to_tuple
from segaware.utils.errors import UserError


@dataclass(frozen=True)
class WeightSources:
    """The original net's weights, and additional weights for the embedding."""

    base_weights: Weights | None
    embedding_weights: Sequence[Weights]

    @classmethod
    def read_files(
        cls, caffemodel: Path | str | None, embedding_weights: Path | str | Sequence[Path | str]
    ) -> WeightSources:
        weights = None if caffemodel is None else _read_source("caffemodel", caffemodel)
        if weights and weights.is_imagenet:
            raise UserError(
                f"{caffemodel}: is not a .caffemodel; to initialize the embedding, pass it as "
                "`embedding_weights`"
            )
        sources = convert_to_tuple(embedding_weights)
        return cls(weights, [_read_source("embedding_weights", source) for source in sources])

    @property
    def paths(self) -> list[Path]:
        return [
            Path(source.origin) for source in (self.base_weights, *self.embedding_weights) if source
        ]

    def find_base_arrays(self, layer_name: str) -> Blobs | None:
        """Return the weights of one of the original net's layers, if any source provides them."""
        sources = [self.base_weights] if self.base_weights else self.embedding_weights
        for source in reversed(sources):
            if layer_name in source.layers and not source.is_imagenet:
                return source.layers[layer_name]
        return None

    def map_layers_to_sources(
        self, net_names: Collection[str], embedding_names: Collection[str], prefix: str
    ) -> dict[str, Weights]:
        """Map layer names to weights. Later sources override; ImageNet has the lowest priority.

        `embedding_names` are the embedding's layers, whose names in a source may lack `prefix`.
        """
        sources = [self.base_weights] if self.base_weights else []
        sources += [
            self._select_embedding_layers(source, embedding_names, prefix)
            for source in self.embedding_weights
        ]
        layer_sources: dict[str, Weights] = {}
        for source in sorted(sources, key=lambda weights: not weights.is_imagenet):
            matches = [
                name for name in source.layers if name in net_names or name in embedding_names
            ]
            if not matches:
                raise UserError(f"{source.origin}: none of its layer names is in the net")
            layer_sources |= dict.fromkeys(matches, source)
        return layer_sources

    def _select_embedding_layers(
        self, source: Weights, names: Collection[str], prefix: str
    ) -> Weights:
        layers = {
            prefix + name: arrays
            for name, arrays in source.layers.items()
            if prefix + name in names
        }
        # Without base weights, this source may provide the other layers too.
        if not (self.base_weights or source.is_imagenet):
            layers = source.layers | layers
        elif not layers:
            raise UserError(
                f"{source.origin}: contains no embedding; pass a run of the embedding model"
            )
        return replace(source, layers=layers)


def transfer_weights(
    layers: Sequence[Layer], layer_sources: dict[str, Weights], shapes: NetShapes
) -> dict[str, Blobs]:
    weights = {}
    for layer in layers:
        if source := layer_sources.get(layer.name):
            arrays = source.layers[layer.name]
            if layer.type == SEG_AWARE_CONV:
                arrays = _append_hardness(
                    layer, arrays, has_hardness=layer.name in source.masked_layers
                )
            hint = f"; to skip its weights, pass {layer.name} to `reinit`"
            weights[layer.name] = shapes.reshape_weights(layer.name, arrays, source.origin, hint)
    return weights


def describe_unmatched_layers(
    net: Net,
    weights: dict[str, Blobs],
    shapes: NetShapes,
    base_weights: Weights | None,
    used_names: Container[str],
) -> list[str]:
    """Return notes on the layers without weights, and on the unused weights."""
    shared_param_names = {
        spec.name for layer in net.layer if layer.name in weights for spec in layer.param
    } - {""}
    missing = [
        layer.name
        for layer in net.layer
        if shapes.params.get(layer.name)
        and not (layer.name in weights or layer.blobs)
        and shared_param_names.isdisjoint(spec.name for spec in layer.param)
    ]
    notes = (
        [f"No weights, so initialized by fillers: {join_unique_names(missing)}"] if missing else []
    )
    if base_weights and (
        unused := [name for name in base_weights.layers if name not in used_names]
    ):
        notes.append(f"Not used from {base_weights.origin}: {join_unique_names(unused)}")
    return notes


def _append_hardness(layer: Layer, arrays: Blobs, has_hardness: bool) -> Blobs:
    per_filter = layer.seg_aware_param.per_filter
    count = layer.convolution_param.num_output if per_filter else 1
    if not has_hardness:
        return [
            *arrays,
            np.full(count, layer.seg_aware_param.hardness_filler.value, np.float32),
        ]
    return [*arrays[:-1], np.repeat(arrays[-1], count)] if arrays[-1].size == 1 else arrays


def _read_source(parameter_name: str, source: object) -> Weights:
    """Only the string "imagenet", not a `Path` of that name, means the pretrained weights."""
    return read_weights(
        source if isinstance(source, str) else convert_to_path(parameter_name, source)
    )
