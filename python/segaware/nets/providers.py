"""The protocols that supply class scores and embeddings, and the functions that call them.

Three attributes are optional on any provider:

- `tiling_requirements`, so that a large image is processed in tiles;
- `embedding_dim`, which tiling also needs of an embedding provider;
- `snapshot`, the weights file in a model directory, where a tuning can be stored.
"""

from pathlib import Path
from typing import Literal, Protocol, cast, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from segaware.data.label_set import LabelSet, Pixels
from segaware.nets.model import FeatureMaps, Model
from segaware.nets.tiling import TilingRequirements
from segaware.utils.errors import UserError


@runtime_checkable
class ScoreProvider(Protocol):
    """A source of class scores: a net, or scores that were saved under the samples' ids."""

    @property
    def label_set(self) -> LabelSet: ...

    def score_sample(self, sample_id: str, image: Pixels, /) -> ArrayLike:
        """Return C x H x W scores, before the softmax, for an H x W x 3 RGB `image`."""


class ImageModel(Protocol):
    """A model that needs only the image. It is accepted wherever a `ScoreProvider` is."""

    @property
    def label_set(self) -> LabelSet: ...

    def scores(self, image: Pixels, /) -> ArrayLike: ...


class EmbeddingProvider(Protocol):
    def embedding(self, image: Pixels, /) -> ArrayLike:
        """Return an E x H x W embedding of an H x W x 3 RGB `image`."""


type ScoreSource = ScoreProvider | ImageModel
type Provider = ScoreSource | EmbeddingProvider
type OutputName = Literal["scores", "embedding"]


def validate_score_source(model: object) -> None:
    if isinstance(model, type):
        raise UserError(f"expected a model, got the class {model.__name__}; pass an instance of it")
    has_scores = isinstance(model, ScoreProvider) or callable(getattr(model, "scores", None))
    if not (has_scores and isinstance(getattr(model, "label_set", None), LabelSet)):
        raise UserError(
            "expected a model: a path, or an object with a scores(image) method and a label_set "
            f"of type LabelSet; got {type(model).__name__}"
        )


def get_embedder(model: object) -> EmbeddingProvider | None:
    """Return `model` if it provides an embedding, and otherwise None."""
    has_method = callable(getattr(model, "embedding", None))
    if has_method and getattr(model, "has_embedding", True):
        return cast(EmbeddingProvider, model)
    return None


def get_tiling_requirements(provider: Provider) -> TilingRequirements | None:
    """Return None for a provider that must be given whole images."""
    return getattr(provider, "tiling_requirements", None)


def get_embedding_dim(provider: EmbeddingProvider) -> int | None:
    return getattr(provider, "embedding_dim", None)


def get_snapshot(provider: Provider | None) -> Path | None:
    snapshot = getattr(provider, "snapshot", None)
    return snapshot if isinstance(snapshot, Path) else None


def describe_provider(provider: Provider) -> str:
    """Return the snapshot's path, or the class name of a provider that has no snapshot."""
    return str(get_snapshot(provider) or type(provider).__name__)


def compute_outputs(
    provider: Provider, sample_id: str, image: Pixels, *names: OutputName
) -> list[FeatureMaps]:
    """Return the named outputs, after validating their shapes and that they are finite."""
    outputs = call_provider(provider, sample_id, image, *names)
    for name, output in zip(names, outputs, strict=True):
        validate_output(provider, sample_id, image, name, output)
    return outputs


def call_provider(
    provider: Provider, sample_id: str, image: Pixels, *names: OutputName
) -> list[FeatureMaps]:
    """Return the named outputs as float32, unvalidated. A `Model` computes them in one pass."""
    if len(names) > 1 and isinstance(provider, Model):
        return provider.compute_outputs(image, *names)
    outputs = []
    for name in names:
        if name == "embedding":
            output = cast(EmbeddingProvider, provider).embedding(image)
        elif isinstance(provider, ScoreProvider):
            output = provider.score_sample(sample_id, image)
        else:
            output = cast(ImageModel, provider).scores(image)
        try:
            outputs.append(np.asarray(output, np.float32))
        except (TypeError, ValueError) as error:
            raise UserError(
                f"{sample_id}: expected a numeric array as the {name} of "
                f"{describe_provider(provider)}, got {type(output).__name__}"
            ) from error
    return outputs


def validate_output(
    provider: Provider, sample_id: str, image: Pixels, name: OutputName, output: FeatureMaps
) -> None:
    height, width = image.shape[:2]
    channels = cast(ScoreProvider, provider).label_set.class_count if name == "scores" else None
    if output.shape[1:] != (height, width) or channels not in (None, len(output)):
        raise UserError(
            f"{sample_id}: expected {name} of shape ({channels or 'E'}, {height}, {width}) from "
            f"{describe_provider(provider)}, got {output.shape}"
        )
    if not np.isfinite(output).all():
        hint = ". Use an earlier snapshot." if get_snapshot(provider) else ""
        raise UserError(
            f"{sample_id}: the {name} of {describe_provider(provider)} "
            f"{'are' if name == 'scores' else 'is'} not finite{hint}"
        )
