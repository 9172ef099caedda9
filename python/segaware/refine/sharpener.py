"""Score offsets, a refiner and its embedding provider, and the rules that select them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from segaware.checkpoints.model_directory import find_model_directory
from segaware.data.label_set import Pixels
from segaware.nets.model import Model
from segaware.nets.providers import (
    EmbeddingProvider,
    ScoreSource,
    compute_outputs,
    describe_provider,
    get_embedder,
    get_embedding_dim,
    get_snapshot,
    get_tiling_requirements,
)
from segaware.nets.tiling import TilingRequirements
from segaware.ops import Array
from segaware.refine.refiner import Guidance, Refiner, Unrefined
from segaware.refine.spec import parse_spec
from segaware.refine.tuning_file import TUNING_FILE, Tuning, find_tuning
from segaware.utils.errors import UserError

TUNED = "tuned"
# Stands for the sample's id when an image has none.
DEFAULT_SAMPLE_ID = "the image"

# A SPEC, a refiner, the result of tuning, or None for the model's stored tuning.
type RefineArgument = str | Refiner | Tuning | None
# A run or snapshot, a provider, or None for the default of `find_embedder`.
type EmbeddingArgument = str | Path | EmbeddingProvider | None
# One constant for each class.
type ScoreOffsets = tuple[float, ...]


@dataclass(frozen=True)
class Sharpener:
    refiner: Refiner
    embedder: EmbeddingProvider | None = None
    # The source of the offsets, or of the refiner's settings or state, if any was fitted.
    tuning: Tuning | None = None
    score_offsets: ScoreOffsets | None = None  # Added before the refiner.

    def __call__(self, image: Pixels, scores: Array, embedding: Array | None = None) -> Array:
        scores = add_score_offsets(scores, self.score_offsets)
        return self.refiner.refine_scores(scores, self.compute_guidance(image, embedding))

    def compute_guidance(self, image: Pixels, embedding: Array | None = None) -> Guidance:
        """Run the embedder if the refiner needs an embedding and `embedding` is None."""
        if self.refiner.needs_embedding and embedding is None:
            if self.embedder is None:
                raise UserError(f"{self.refiner.name} needs a model that provides an embedding")
            (embedding,) = compute_outputs(self.embedder, DEFAULT_SAMPLE_ID, image, "embedding")
        return self.refiner.compute_guidance(image, embedding)

    def get_tiling_requirements(
        self, scoring: TilingRequirements | None, class_count: int
    ) -> TilingRequirements | None:
        """Add the requirements of the embedder and the refiner to those of `scoring`."""
        embedder = self.embedder
        embedding = get_tiling_requirements(embedder) if embedder else TilingRequirements(0, 0)
        embedding_dim = get_embedding_dim(embedder) if embedder else 3
        if not (scoring and embedding and embedding_dim):
            return None
        if not (refining := self.refiner.get_tiling_requirements(class_count, embedding_dim)):
            return None
        offset_floats = class_count if self.score_offsets else 0
        return TilingRequirements(
            max(scoring.receptive_radius, embedding.receptive_radius) + refining.receptive_radius,
            scoring.floats_per_pixel
            + offset_floats
            + max(embedding.floats_per_pixel, refining.floats_per_pixel),
            max(scoring.stride, embedding.stride, refining.stride),
        )


def add_score_offsets(scores: Array, offsets: ScoreOffsets | None) -> Array:
    """`scores` is C x H x W, and is not modified."""
    return scores + np.array(offsets, np.float32)[:, None, None] if offsets else scores


def choose_sharpener(
    model: ScoreSource,
    spec: RefineArgument = None,
    embedding: EmbeddingArgument = None,
    *,
    offsets: bool = True,
) -> Sharpener | None:
    """Return the sharpener for `spec`, by default the model's stored tuning. None means none.

    `spec` selects only the refiner: the stored offsets apply with every SPEC, including "none", so
    that two SPECs differ by nothing else. A `Tuning` has its own. `offsets=False` omits them.
    """
    refiner, tuning = _choose_refiner(model, spec)
    score_offsets = None
    if offsets and (source := tuning or find_model_tuning(model)) and source.score_offsets:
        tuning, score_offsets = source, source.score_offsets
        if len(score_offsets) != model.label_set.class_count:
            directory = None if isinstance(spec, Tuning) else get_model_directory(model)
            raise UserError(
                f"{directory / TUNING_FILE if directory else '`refine`'}: has {len(score_offsets)} "
                f"score offsets, but the model has {model.label_set.class_count} classes"
            )
    if isinstance(refiner, Unrefined) and score_offsets is None:
        return None
    if not refiner.matches_label_set(model.label_set):
        directory = None if isinstance(spec, Refiner | Tuning) else get_model_directory(model)
        raise UserError(
            f"{directory / TUNING_FILE if directory else '`refine`'}: its {refiner.state_name} was "
            "trained for other classes than the model's. Train it again with "
            f"`segaware tune --refine {refiner.name}`"
        )
    if not refiner.needs_embedding:
        return Sharpener(refiner, None, tuning, score_offsets)
    embedder = find_embedder(model, embedding, tuning)
    require_embedder(refiner, model, embedder)
    return Sharpener(refiner, embedder, tuning, score_offsets)


def find_embedder(
    model: ScoreSource, embedding: EmbeddingArgument, tuning: Tuning | None = None
) -> EmbeddingProvider | None:
    """Return `embedding`, else that of `tuning` or of the stored tuning, else the model's own."""
    if embedding is None and (tuning := tuning or find_model_tuning(model)):
        embedding = tuning.embedding_snapshot
    if embedding is None:
        return get_embedder(model)
    provider = Model.load(embedding) if isinstance(embedding, str | Path) else embedding
    if (embedder := get_embedder(provider)) is not None:
        return embedder
    if snapshot := get_snapshot(provider):
        path = snapshot if provider is embedding else embedding
        raise UserError(f"{path}: has no embedding; `segaware train embedding` trains one")
    raise UserError(
        "`embedding` must be a path or an object with an embedding(image) method, got "
        f"{type(embedding).__name__}"
    )


def require_embedder(
    refiner: Refiner, model: ScoreSource, embedder: EmbeddingProvider | None
) -> None:
    if refiner.needs_embedding and embedder is None:
        raise UserError(
            f"{describe_model(model)}: has no embedding, which {refiner.name} needs. Pass an "
            "embedding run as `embedding`, or refine by color with `refine` rgb-crf or `refine` rgb"
        )


def get_model_directory(model: ScoreSource | EmbeddingProvider | None) -> Path | None:
    snapshot = get_snapshot(model)
    return find_model_directory(snapshot) if snapshot else None


def describe_model(model: ScoreSource) -> str:
    """Return the model's directory, or the class name of a model that has none."""
    return str(get_model_directory(model) or describe_provider(model))


def find_model_tuning(model: ScoreSource) -> Tuning | None:
    snapshot = get_snapshot(model)
    return find_tuning(snapshot) if snapshot else None


def _choose_refiner(model: ScoreSource, spec: RefineArgument) -> tuple[Refiner, Tuning | None]:
    if isinstance(spec, Tuning):
        return spec.refiner, spec
    if isinstance(spec, Refiner):
        return spec, None
    if spec is not None and spec != TUNED:
        return _parse_with_stored_state(model, spec)
    if tuning := find_model_tuning(model):
        return tuning.refiner, tuning
    if spec is None:
        return Unrefined(), None
    if snapshot := get_snapshot(model):
        raise UserError(
            f"{describe_model(model)}: has no {TUNING_FILE} for {snapshot.name}; "
            "`segaware tune` writes one"
        )
    raise UserError(
        f"{describe_model(model)}: has no directory with a stored tuning; pass the result of "
        "tune_refiner as `refine`"
    )


def _parse_with_stored_state(model: ScoreSource, text: str) -> tuple[Refiner, Tuning | None]:
    """Load the state of the model's tuning, or else disable the settings that need a state."""
    spec = parse_spec(text)
    refiner = spec.refiner
    if not refiner.needs_state:
        return refiner, None
    tuning = find_model_tuning(model)
    if tuning and tuning.refiner.name == refiner.name and (state := tuning.refiner.get_state()):
        return refiner.load_state(state), tuning
    stateless = refiner.disable_state()
    for name in spec.explicit_settings:
        if stateless.settings[name] != refiner.settings[name]:
            raise UserError(
                f"{describe_model(model)}: has no {refiner.state_name}, which "
                f"{name}={refiner.settings[name]:g} needs; "
                f"`segaware tune --refine {refiner.name}` trains one"
            )
    return stateless, None
