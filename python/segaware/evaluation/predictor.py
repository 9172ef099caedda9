"""Predicting labels from a model's scores, with optional multi-view averaging and refinement."""

import logging
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from segaware.data.label_set import Labels, Pixels
from segaware.data.raster import validate_image_size
from segaware.evaluation.output_cache import OutputCache
from segaware.nets.model import FeatureMaps
from segaware.nets.providers import (
    EmbeddingProvider,
    OutputName,
    Provider,
    ScoreSource,
    compute_outputs,
    describe_provider,
    get_embedder,
    get_snapshot,
    get_tiling_requirements,
    validate_score_source,
)
from segaware.nets.tiling import (
    Region,
    TilingRequirements,
    compute_enclosing_tile,
    split_into_tiles,
)
from segaware.refine.refiner import Unrefined
from segaware.refine.sharpener import (
    DEFAULT_SAMPLE_ID,
    TUNED,
    EmbeddingArgument,
    RefineArgument,
    Sharpener,
    choose_sharpener,
    describe_model,
    get_model_directory,
)
from segaware.refine.tuning_file import TUNING_FILE, Tuning, read_tuning
from segaware.utils.arguments import validate_boolean
from segaware.utils.errors import UserError

logger = logging.getLogger(__name__)

MAX_SCALE = 4


@dataclass(frozen=True)
class Predictor:
    """Refines only with `sharpener`. `create_predictor` selects the model's stored tuning."""

    model: ScoreSource
    scales: Sequence[float] = (1.0,)
    mirror: bool = False
    sharpener: Sharpener | None = None
    cache: OutputCache | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "scales", parse_scales(self.scales))
        validate_boolean("mirror", self.mirror)

    @property
    def embedder(self) -> EmbeddingProvider | None:
        """The sharpener's embedding provider, or else the model if it has an embedding."""
        if self.sharpener and self.sharpener.embedder is not None:
            return self.sharpener.embedder
        return get_embedder(self.model)

    def attach_cache(self, cache: OutputCache) -> Self:
        """Return a copy that shares its forward passes with the other users of `cache`."""
        cache.register_output(self.model, "scores")
        if (embedder := self.embedder) is not None:
            cache.register_output(embedder, "embedding")
        return replace(self, cache=cache)

    def labels(self, image: Pixels, sample_id: str = DEFAULT_SAMPLE_ID) -> Labels:
        """Return H x W class indices. A large image is tiled if every component supports it."""
        height, width = image.shape[:2]
        if self.sharpener:
            self.sharpener.refiner.validate_input(self.model.label_set, height, width, sample_id)
        scoring = self._tiling_requirements
        # `compute_scores` reads its own halo, so its region needs only the refiner's halo.
        refining = self._add_sharpening(scoring and replace(scoring, receptive_radius=0))
        labels = np.empty((height, width), np.uint16)
        for tile in split_into_tiles(height, width, self._add_sharpening(scoring)):
            averaged = None
            if not self._is_single_pass:
                tile = compute_enclosing_tile(tile.output_region, height, width, refining)
                averaged = self.compute_scores(image, sample_id, tile.input_region)
            scores = self._compute_refined_scores(image[tile.input_region], averaged, sample_id)
            labels[tile.output_region] = compute_argmax_labels(scores[:, *tile.valid_region])
            del scores, averaged  # Free them before the next tile's pass.
        return labels

    def compute_scores(
        self, image: Pixels, sample_id: str = DEFAULT_SAMPLE_ID, region: Region | None = None
    ) -> FeatureMaps:
        """Return unrefined scores; for several views, the logarithm of the summed probabilities.

        With `region`, return that part of the image's scores, without computing the rest.
        """
        region = region or (slice(0, image.shape[0]), slice(0, image.shape[1]))
        views = self._score_views(image, region, sample_id)
        if len(self.scales) == 1 and not self.mirror:
            return next(views)
        probabilities = map(_compute_softmax, views)
        total = next(probabilities)
        for view in probabilities:
            total += view
            del view  # Free it before the next view's pass.
        np.log(total.clip(np.finfo(np.float32).tiny, out=total), out=total)
        return total

    def compute_embedding(self, image: Pixels, sample_id: str = DEFAULT_SAMPLE_ID) -> FeatureMaps:
        if (embedder := self.embedder) is None:
            raise UserError(f"{describe_model(self.model)}: has no embedding")
        return self._get_outputs(embedder, sample_id, image, "embedding")[0]

    @property
    def _is_single_pass(self) -> bool:
        return self.scales == (1,) and not self.mirror

    @property
    def _tiling_requirements(self) -> TilingRequirements | None:
        """The requirements of `compute_scores`, in pixels of the unscaled image."""
        requirements = get_tiling_requirements(self.model)
        if requirements is None or self._is_single_pass:
            return requirements
        zoom, class_count = max(1, *self.scales), self.model.label_set.class_count
        # The largest view's scores, and at the image's size one view, its softmax and their sum.
        floats = (requirements.floats_per_pixel + class_count) * zoom**2 + 3 * class_count
        radius = math.ceil(requirements.receptive_radius / zoom)
        return replace(requirements, receptive_radius=radius, floats_per_pixel=floats)

    def _add_sharpening(self, scoring: TilingRequirements | None) -> TilingRequirements | None:
        if self.sharpener is None:
            return scoring
        return self.sharpener.get_tiling_requirements(scoring, self.model.label_set.class_count)

    def _get_outputs(
        self, provider: Provider, sample_id: str, image: Pixels, *names: OutputName
    ) -> list[FeatureMaps]:
        get_outputs = self.cache.get_outputs if self.cache else compute_outputs
        return get_outputs(provider, sample_id, image, *names)

    def _compute_refined_scores(
        self, image: Pixels, scores: FeatureMaps | None, sample_id: str
    ) -> FeatureMaps:
        embedder: Provider | None = self.sharpener.embedder if self.sharpener else None
        embedding: FeatureMaps | None
        if scores is None and embedder is self.model:  # One pass computes both outputs.
            scores, embedding = self._get_outputs(embedder, sample_id, image, "scores", "embedding")
        else:
            scores = self.compute_scores(image, sample_id) if scores is None else scores
            embedding = None if embedder is None else self.compute_embedding(image, sample_id)
        return self.sharpener(image, scores, embedding) if self.sharpener else scores

    def _score_views(self, image: Pixels, region: Region, sample_id: str) -> Iterator[FeatureMaps]:
        """Yield the scores of each scale and orientation, resampled to `region` of the image."""
        for scale in self.scales:
            height, width = (max(1, round(size * scale)) for size in image.shape[:2])
            validate_image_size(sample_id, height, width)
            is_resized = (height, width) != image.shape[:2]
            scaled = _resize_array(image, (width, height)) if is_resized else image
            for is_mirrored in (False, True) if self.mirror else (False,):
                if is_resized:
                    yield self._score_resized(scaled, image, region, is_mirrored, sample_id)
                else:
                    yield self._score_region(image, region, is_mirrored, sample_id)

    def _score_resized(
        self, scaled: Pixels, image: Pixels, region: Region, is_mirrored: bool, sample_id: str
    ) -> FeatureMaps:
        (rows, top, bottom), (columns, left, right) = map(
            _find_source_range, region, image.shape[:2], scaled.shape[:2], strict=True
        )
        scores = self._score_region(scaled, (rows, columns), is_mirrored, sample_id)
        height, width = image[region].shape[:2]
        resized = np.empty((len(scores), height, width), np.float32)
        for source, target in zip(scores, resized, strict=True):
            target[:] = _resize_array(source, (width, height), (left, top, right, bottom))
        return resized

    def _score_region(
        self, image: Pixels, region: Region, is_mirrored: bool, sample_id: str
    ) -> FeatureMaps:
        (rows, columns), (height, width), step = region, image.shape[:2], -1 if is_mirrored else 1
        if is_mirrored:
            columns = slice(width - columns.stop, width - columns.start)
        requirements = get_tiling_requirements(self.model)
        tile = compute_enclosing_tile((rows, columns), height, width, requirements)
        pixels = np.ascontiguousarray(image[:, ::step][tile.input_region])
        (scores,) = self._get_outputs(self.model, sample_id, pixels, "scores")
        return scores[:, *tile.valid_region][..., ::step]


def create_predictor(
    model: ScoreSource,
    refine: RefineArgument = None,
    embedding: EmbeddingArgument = None,
    scales: Sequence[float] = (1.0,),
    mirror: bool = False,
    offsets: bool = True,
) -> Predictor:
    """Return a predictor with the sharpener that `choose_sharpener` selects, and log the choice."""
    validate_score_source(model)
    validate_boolean("offsets", offsets)
    sharpener = choose_sharpener(model, refine, embedding, offsets=offsets)
    predictor = Predictor(model, scales, mirror, sharpener)
    if refine is None and sharpener is None:
        _warn_if_tuning_is_stale(model)
    if embedding is not None and (sharpener is None or sharpener.embedder is None):
        logger.warning(
            "Warning: `embedding` has no effect on %s without `refine` crf or `refine` bilateral",
            describe_model(model),
        )
    if sharpener and sharpener.score_offsets and sharpener.tuning:
        _log_offsets(model, sharpener.tuning)
    if sharpener and not isinstance(sharpener.refiner, Unrefined):
        _log_sharpener(model, sharpener, refine)
    return predictor


def parse_scales(scales: Sequence[float]) -> tuple[float, ...]:
    if not isinstance(scales, Collection) or not all(isinstance(scale, Real) for scale in scales):
        raise UserError(f"`scales` must be a sequence of numbers, got {scales!r}")
    values = tuple(map(float, scales))
    if not values or not all(0 < scale <= MAX_SCALE for scale in values):
        raise UserError(f"`scales` must be above 0 and at most {MAX_SCALE}, got {values}")
    return values


def compute_argmax_labels(scores: FeatureMaps) -> Labels:
    labels = np.empty(scores.shape[1:], np.uint16)
    for index, row in enumerate(labels):  # On the whole array, argmax would first copy it.
        row[:] = scores[:, index].argmax(axis=0)
    return labels


def _warn_if_tuning_is_stale(model: ScoreSource) -> None:
    snapshot, directory = get_snapshot(model), get_model_directory(model)
    tuning = read_tuning(directory) if directory else None
    if snapshot and directory and tuning and not tuning.matches_snapshot(snapshot):
        logger.warning(
            "Not sharpening: %s was fitted to other weights than %s. "
            "`segaware tune` fits it again.",
            directory / TUNING_FILE,
            snapshot.name,
        )


def _log_offsets(model: ScoreSource, tuning: Tuning) -> None:
    logger.info(
        "Adding tuned offsets to the scores of %s (`offsets` turns this off)", describe_model(model)
    )
    if (snapshot := get_snapshot(model)) and snapshot.name != tuning.snapshot_name:
        logger.warning(
            "Warning: the score offsets were fitted to %s, and may not suit %s. "
            "`segaware tune` fits them again.",
            tuning.snapshot_name,
            snapshot.name,
        )


def _log_sharpener(model: ScoreSource, sharpener: Sharpener, refine: RefineArgument) -> None:
    refiner, tuning, source = sharpener.refiner, sharpener.tuning, ""
    if tuning and (refine in (None, TUNED) or refine is tuning):
        source = f", as tuned for {tuning.snapshot_name} (`refine` none turns this off)"
    elif tuning and refiner.get_state():
        source = f", and the {refiner.state_name} that was trained for {tuning.snapshot_name}"
    elif refiner.state_name and refiner.get_state() is None:
        command = f"`segaware tune --refine {refiner.name}`"
        source = f", and no {refiner.state_name} ({command} trains one)"
    logger.info("Sharpening %s with %s%s", describe_model(model), refiner, source)
    embedder: Provider | None = sharpener.embedder
    if embedder is not None and embedder is not model:
        logger.info("The embedding is %s", describe_provider(embedder))


def _find_source_range(
    target: slice, target_size: int, source_size: int
) -> tuple[slice, float, float]:
    """Return the source indices that resampling to `target` reads, and its bounds within them."""
    low, high = (edge * source_size / target_size for edge in (target.start, target.stop))
    radius = math.ceil(source_size / target_size) + 1  # Pillow widens its filter to downsample.
    start = max(0, math.floor(low) - radius)
    return slice(start, min(source_size, math.ceil(high) + radius)), low - start, high - start


def _resize_array[Element: (np.uint8, np.float32)](
    array: NDArray[Element],
    size: tuple[int, int],
    box: tuple[float, float, float, float] | None = None,
) -> NDArray[Element]:
    return np.array(Image.fromarray(array).resize(size, Image.Resampling.BILINEAR, box))


def _compute_softmax(scores: FeatureMaps) -> FeatureMaps:
    probabilities: FeatureMaps = scores - scores.max(axis=0)
    np.exp(probabilities, out=probabilities)
    probabilities /= probabilities.sum(axis=0)
    return probabilities
