"""Configures a new embedding branch from the settings and the given weights."""

from collections.abc import Sequence

from segaware.convert.branch import (
    ADAPTER_LAYER,
    EmbeddingBranch,
    compute_adapter_blobs,
    initialize_weights,
)
from segaware.convert.embedding_losses import find_pixel_labels, match_class_loss
from segaware.convert.inputs import InputImage, get_declared_preprocessing
from segaware.convert.layers import Layer
from segaware.convert.result import join_unique_names
from segaware.convert.settings import Settings
from segaware.graph.preprocessing import Preprocessing
from segaware.graph.traits import get_traits
from segaware.nets import imagenet
from segaware.nets.embeddings.vgg import DEFAULT_DIM, FIRST_FUSING_LAYER
from segaware.nets.weights import Blobs, Weights
from segaware.utils.errors import UserError


class BranchSetup:
    """The layers, losses and initial weights of the branch that a conversion adds."""

    def __init__(
        self,
        branch: EmbeddingBranch,
        net_layers: Sequence[Layer],
        image: InputImage,
        settings: Settings,
        base_weights: Weights | None,
        layer_sources: dict[str, Weights],
    ) -> None:
        """`layer_sources` loses the adapter's entry if its stored scale may not fit this net."""
        self._branch, self._image, self._settings = branch, image, settings
        self._layer_sources = layer_sources
        self._adapter = branch.prefix + ADAPTER_LAYER
        # Only this net's own weights store its input scale, and `input_scale` overrides them.
        is_foreign = base_weights and layer_sources.get(self._adapter) is not base_weights
        if settings.input_scale or is_foreign:
            layer_sources.pop(self._adapter, None)

        declared = get_declared_preprocessing(image.blob, net_layers) or (
            base_weights.preprocessing if base_weights else None
        )
        scale = settings.input_scale or (declared.scale if declared else 1)
        self._preprocessing = Preprocessing(declared.mean if declared else (), scale)

        fusing_layer = branch.prefix + FIRST_FUSING_LAYER
        pretrained = layer_sources.get(fusing_layer)
        is_trainable = _is_trainable(settings, pretrained, base_weights)
        pretrained_dim = len(pretrained.layers[fusing_layer][0]) if pretrained else None
        dim = settings.embedding_dim or pretrained_dim or DEFAULT_DIM
        self.layers = branch.build_layers(image.blob, self._preprocessing, dim, int(is_trainable))
        self.notes = [self._describe_branch(dim, bool(pretrained), is_trainable)]
        self.loss_layers = self._build_loss_layers(net_layers) if is_trainable else []

    def build_initial_weights(self) -> dict[str, Blobs]:
        """Return the fillers' weights, with an adapter for the preprocessing of the loaded ones."""
        channel_count = self._image.channel_count
        weights = initialize_weights(self.layers, channel_count, self._settings.seed)
        sources = (self._layer_sources[name] for name in weights if name in self._layer_sources)
        targets = (source.preprocessing for source in sources if self._adapter not in source.layers)
        target = next(filter(None, targets), imagenet.PREPROCESSING)
        adapter_blobs = compute_adapter_blobs(self._preprocessing, target, channel_count)
        return weights | {self._adapter: adapter_blobs}

    def _describe_branch(self, dim: int, is_pretrained: bool, is_trainable: bool) -> str:
        sources = self._layer_sources
        origins = join_unique_names(
            sources[layer.name].origin for layer in self.layers if layer.name in sources
        )
        state = f"from {origins}" if is_pretrained else "untrained"
        if origins and not is_pretrained:
            state += f", with first layers from {origins}"
        if not is_trainable:
            state += ", frozen"
        is_stored = self._adapter in sources
        scale = "the scale in the weights" if is_stored else f"{self._preprocessing.scale:g}"
        return (
            f"The embedding ({dim} channels, {state}) reads {self._image.blob}, assumed to be BGR "
            f"from 0 to 255 times {scale}"
        )

    def _build_loss_layers(self, net_layers: Sequence[Layer]) -> list[Layer]:
        if labels := self._settings.labels or find_pixel_labels(self._image, net_layers):
            self.notes.append(f"In the TRAIN phase it has its own losses, on {labels}")
            config = match_class_loss(self._image, labels, net_layers)
            return self._branch.build_loss_layers(labels, config)
        if any(get_traits(layer.type).is_loss for layer in net_layers):
            self.notes.append(
                "It has no loss of its own; to add one, set `labels` to a blob of labels at the "
                "image's size"
            )
        return []


def _is_trainable(
    settings: Settings, pretrained: Weights | None, base_weights: Weights | None
) -> bool:
    """As in training, an embedding from `embedding_weights` is frozen by default."""
    if settings.tune_embedding is None:
        # An embedding in the base weights may be an earlier conversion's untrained one.
        return not pretrained or pretrained is base_weights
    if not (settings.tune_embedding or pretrained):
        raise UserError(
            "disabling `tune_embedding` would freeze an untrained embedding; pass a run of the "
            "embedding model as `embedding_weights`"
        )
    return settings.tune_embedding
