"""The `convert` function."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import caffe
from segaware.convert.branch import NAME_PREFIX, EmbeddingBranch
from segaware.convert.branch_setup import BranchSetup
from segaware.convert.convolutions import (
    get_unsupported_reason,
    is_spatial_convolution,
    mask_convolution,
    select_convolutions,
    split_by_bottom,
)
from segaware.convert.embedding_alignment import EmbeddingAligner
from segaware.convert.existing_embedding import find_existing_embedding
from segaware.convert.inputs import find_input_image, validate_preprocessing
from segaware.convert.layer_order import hoist_ancestors
from segaware.convert.layers import (
    Layer,
    Net,
    copy_state_rules,
    replace_layers,
    serialize_state_rules,
)
from segaware.convert.legacy import upgrade_legacy_net
from segaware.convert.result import ConversionResult, join_unique_names, prefix_errors_with_path
from segaware.convert.settings import Settings
from segaware.convert.shape_inference import NetShapes, infer_shapes
from segaware.convert.weight_transfer import (
    WeightSources,
    describe_unmatched_layers,
    transfer_weights,
)
from segaware.graph.foreign_layers import UPGRADE_HINT
from segaware.graph.geometry import NetGeometry
from segaware.graph.names import collect_names
from segaware.graph.outputs import EMBEDDING
from segaware.graph.prototxt import read_prototxt
from segaware.graph.topology import build_graph, find_ancestor_layers
from segaware.nets.weights import Blobs, Weights
from segaware.utils.arguments import convert_to_path
from segaware.utils.errors import UserError

# The fields of Settings that configure only a branch that the conversion adds.
_NEW_BRANCH_SETTINGS = ("embedding_dim", "tune_embedding", "labels", "input_scale")


def convert(
    prototxt: Path | str,
    caffemodel: Path | str | None = None,
    settings: Settings | None = None,
    embedding_weights: Path | str | Sequence[Path | str] = (),
) -> ConversionResult:
    """Make a net's convolutions segmentation-aware. The result's `write` method saves it."""
    path = convert_to_path("prototxt", prototxt)
    net = read_prototxt(path, Net())
    upgrade_legacy_net(net, path)
    sources = WeightSources.read_files(caffemodel, embedding_weights)
    with prefix_errors_with_path(path, *sources.paths):
        conversion = _Conversion(net, sources, settings or Settings())
        converted_net = replace_layers(net, conversion.build_layers())
        image = conversion.image
        shapes = infer_shapes(converted_net, image.source_blob, image.source_channel_count)
        weights = conversion.build_weights(converted_net, shapes) if sources.paths else None
    return ConversionResult(converted_net, weights, conversion.notes, [path, *sources.paths])


class _Conversion:
    """Masks the selected convolutions by the net's own embedding, or else by a new branch."""

    def __init__(self, net: Net, sources: WeightSources, settings: Settings) -> None:
        self._sources, self._settings = sources, settings
        self._layers = layers = list(net.layer)
        self.notes: list[str] = []
        convolutions = [layer for layer in layers if is_spatial_convolution(layer) and layer.bottom]
        if not convolutions:
            raise UserError("has no Convolution larger than 1x1")
        for name, blob in (("image", settings.image), ("labels", settings.labels)):
            if blob is not None and not any(blob in layer.top for layer in layers):
                raise UserError(f"`{name}`: the net has no blob named {blob}")
        self.image = find_input_image(net, convolutions[0], settings.image, sources)
        validate_preprocessing(self.image, layers, sources.base_weights, settings.reinit)

        self._new_branch: BranchSetup | None = None
        if embedding := find_existing_embedding(layers, self.image.blob):
            self._use_existing_embedding(embedding)
        else:
            self._create_branch()

    def build_layers(self) -> list[Layer]:
        layers, branch = self._layers, self._new_branch
        # Only layers after the anchor's last writer, in place or in any phase, can be masked.
        anchor = self.image.blob if branch else self._embedding
        start = 1 + max(index for index, layer in enumerate(layers) if anchor in layer.top)
        reasons = self._find_unsupported_convolutions(anchor, start)
        names = select_convolutions(layers, reasons, self._settings.layers)
        selected = [layer for layer in layers if _is_selected(layer, names)]
        self.notes.insert(0, f"Converted: {join_unique_names(layer.name for layer in selected)}")
        if not self._settings.layers:
            ancestor_names = {layer.name for layer in find_ancestor_layers(layers, anchor)}
            self.notes += [
                f"Not converted: {name} {reason}"
                for name, reason in reasons.items()
                if name not in ancestor_names
            ]
        self._note_unknown_types()
        if branch:
            if len(set(map(serialize_state_rules, selected))) == 1 and not branch.loss_layers:
                # In other phases the embedding would be an extra output.
                copy_state_rules(selected[0], branch.layers)
            layers = [*layers[:start], *branch.layers, *layers[start:], *branch.loss_layers]
        return list(self._mask_convolutions(layers, names))

    def build_weights(self, net: Net, shapes: NetShapes) -> dict[str, Blobs]:
        weights = self._new_branch.build_initial_weights() if self._new_branch else {}
        weights |= transfer_weights(net.layer, self._layer_sources, shapes)
        base_weights = self._sources.base_weights
        self.notes += describe_unmatched_layers(net, weights, shapes, base_weights, weights)
        return weights

    def _create_branch(self) -> None:
        branch = EmbeddingBranch.create_with_unique_names(collect_names(self._layers))
        self._embedding = branch.embedding_blob
        self._layer_sources = self._map_layers_to_sources(branch.list_names(), branch.prefix)
        self._new_branch = BranchSetup(
            branch,
            self._layers,
            self.image,
            self._settings,
            self._sources.base_weights,
            self._layer_sources,
        )
        self.notes += self._new_branch.notes

    def _use_existing_embedding(self, embedding: str) -> None:
        self._embedding = embedding
        names = {layer.name for layer in find_ancestor_layers(self._layers, embedding)}
        prefix = embedding.removesuffix(EMBEDDING) if embedding.startswith(NAME_PREFIX) else ""
        self._layer_sources = self._map_layers_to_sources(names, prefix)
        for index, layer in enumerate(self._layers):
            if is_spatial_convolution(layer) and layer.name not in names:
                self._layers = hoist_ancestors(self._layers, embedding, index) or self._layers
                break
        self.notes.append(f"The masks use the net's own embedding, {embedding}")
        settings = self._settings
        if ignored := [
            name for name in _NEW_BRANCH_SETTINGS if getattr(settings, name) is not None
        ]:
            options = ", ".join(f"`{name}`" for name in ignored)
            self.notes.append(f"Ignored, because no embedding is added: {options}")

    def _map_layers_to_sources(
        self, embedding_names: Collection[str], prefix: str
    ) -> dict[str, Weights]:
        net_names = {layer.name for layer in self._layers}
        layer_sources = self._sources.map_layers_to_sources(net_names, embedding_names, prefix)
        for name in self._settings.reinit:
            if layer_sources.pop(name, None) is None:
                raise UserError(f"`reinit`: no weights were given for a layer named {name}")
        return layer_sources

    def _find_unsupported_convolutions(self, anchor: str, start: int) -> dict[str, str]:
        """Map the name of each convolution that cannot be masked to the reason."""
        nodes, reasons = build_graph(self._layers), {}
        ancestor_names = {layer.name for layer in find_ancestor_layers(self._layers, anchor)}
        phases = {phase for node in nodes if anchor in node.layer.top for phase in node.phases}
        has_own_embedding = self._new_branch is None
        for index, node in enumerate(nodes):
            if not is_spatial_convolution(node.layer):
                continue
            if reason := get_unsupported_reason(node.layer, self.image.blob, self.image.net_shapes):
                reasons[node.name] = reason
            elif has_own_embedding and node.name in ancestor_names:
                reasons[node.name] = f"computes the net's own embedding, {anchor}"
            elif has_own_embedding and not node.phases <= phases:
                reasons[node.name] = f"runs in a phase that does not compute {anchor}"
            elif index < start:
                reasons[node.name] = f"comes before {anchor}"
        return reasons

    def _note_unknown_types(self) -> None:
        registered_types = set(caffe.layer_type_list())
        unknown_layers = [layer for layer in self._layers if layer.type not in registered_types]
        if names := join_unique_names(f"{layer.name} ({layer.type})" for layer in unknown_layers):
            self.notes.append(f"Kept, but this Caffe cannot run: {names}; {UPGRADE_HINT}")

    def _mask_convolutions(self, layers: list[Layer], names: set[str]) -> Iterator[Layer]:
        geometry = NetGeometry(self.image.blob)
        aligner = EmbeddingAligner(self._embedding, geometry, collect_names(layers))
        for original in layers:
            is_selected = _is_selected(original, names)
            for layer in split_by_bottom(original) if is_selected else [original]:
                if is_selected:
                    embedding, alignment_layers = aligner.align_to_blob(layer.bottom[0], layer)
                    mask_convolution(layer, embedding, self._settings)
                    yield from alignment_layers
                geometry.add_layer(layer)
                yield layer


def _is_selected(layer: Layer, names: Collection[str]) -> bool:
    """Layer names need not be unique, so the type and the kernel size are checked too."""
    return layer.name in names and is_spatial_convolution(layer)
