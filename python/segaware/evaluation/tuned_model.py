"""The model that `load_model` and `train_model` return."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from segaware.data.images import ImageInput, load_rgb_image
from segaware.data.label_set import Labels
from segaware.evaluation.predictor import Predictor, create_predictor, parse_scales
from segaware.nets.model import Model
from segaware.refine.sharpener import DEFAULT_SAMPLE_ID, EmbeddingArgument, RefineArgument
from segaware.refine.tuning_file import TUNING_FILE
from segaware.utils.paths import is_regular_file


@dataclass(frozen=True)
class TunedModel(Model):
    """A `Model` that also predicts labels, by default with its run's stored tuning."""

    is_best_snapshot: bool = False  # Whether its validation score selected the snapshot.

    def predict_labels(
        self,
        image: ImageInput,
        *,
        refine: RefineArgument = None,
        embedding: EmbeddingArgument = None,
        scales: Sequence[float] = (1.0,),
        mirror: bool = False,
        offsets: bool = True,
    ) -> Labels:
        """Return H x W class indices, as `segaware predict` computes them.

        `image` is a path, a PIL image or an H x W x 3 uint8 RGB array. `evaluate_model` describes
        the other parameters.
        """
        sample_id = str(image) if isinstance(image, str | Path) else DEFAULT_SAMPLE_ID
        pixels = load_rgb_image(image)
        predictor = self.get_predictor(refine, embedding, scales, mirror, offsets)
        return predictor.labels(pixels, sample_id)

    def get_predictor(
        self,
        refine: RefineArgument = None,
        embedding: EmbeddingArgument = None,
        scales: Sequence[float] = (1.0,),
        mirror: bool = False,
        offsets: bool = True,
    ) -> Predictor:
        """Return the predictor of `predict_labels`.

        Creating one may load an embedding's net, so it is reused until the arguments or the run's
        tuning change.
        """
        path = self.directory / TUNING_FILE
        stored_tuning = path.read_bytes() if is_regular_file(path) else None
        key = refine, embedding, parse_scales(scales), mirror, offsets, stored_tuning
        for cached_key, predictor in self._cached_predictors:
            if cached_key == key:
                return predictor
        predictor = create_predictor(self, refine, embedding, scales, mirror, offsets)
        self._cached_predictors.append((key, predictor))
        return predictor

    @cached_property
    def _cached_predictors(self) -> deque[tuple[object, Predictor]]:
        return deque(maxlen=1)
