from contextlib import nullcontext

import numpy as np
import pytest

from segaware import UserError
from segaware.data import LabelSet
from segaware.evaluation import Predictor
from segaware.evaluation.output_cache import OutputCache, open_disk_cache
from segaware.refine.sharpener import choose_sharpener

IMAGES = np.random.default_rng(0).integers(0, 256, (2, 9, 11, 3), np.uint8)


class RecordingModel:
    label_set = LabelSet.from_names(["red", "green", "blue"])

    def __init__(self, sign=1):
        self.sign, self.calls = sign, []

    def scores(self, image):
        self.calls.append("scores")
        return self.sign * np.float32(image).transpose(2, 0, 1) / 100

    def embedding(self, image):
        self.calls.append("embedding")
        return np.float32(image).transpose(2, 0, 1)[:2] / 255


@pytest.mark.parametrize("is_on_disk", [False, True])
def test_cache_stores_arrays_up_to_limit(tmp_path, is_on_disk):
    computed_keys = []

    def get_arrays(key):
        def compute_arrays():
            computed_keys.append(key)
            return np.full(5, key, np.int64), np.full(10, key, np.uint8)  # 50 bytes.

        return cache.get_arrays(key, compute_arrays)

    with open_disk_cache(tmp_path, 100) if is_on_disk else nullcontext(OutputCache(100)) as cache:
        for key in [0, 1, 2] * 3:
            first, second = get_arrays(key)
            assert (first.tolist(), second.tolist()) == ([key] * 5, [key] * 10)
            first += 1  # This must not modify the stored array.
        assert not list(tmp_path.iterdir())
    assert computed_keys == [0, 1, 2, 2, 2]


@pytest.mark.parametrize(("max_bytes", "is_cached"), [(10**6, True), (0, False)])
def test_predictors_share_outputs_without_changing_labels(max_bytes, is_cached):
    model, other_model, cache = RecordingModel(), RecordingModel(-1), OutputCache(max_bytes)
    predictors = [
        Predictor(model),
        Predictor(model, sharpener=choose_sharpener(model, "crf")),
        Predictor(other_model, sharpener=choose_sharpener(other_model, "bilateral", model)),
    ]
    cached_predictors = [predictor.attach_cache(cache) for predictor in predictors]
    actual = [predictor.labels(image) for predictor in cached_predictors for image in IMAGES]
    assert (model.calls == ["scores", "embedding"] * 2) == is_cached
    assert other_model.calls == ["scores"] * 2
    expected = [predictor.labels(image) for predictor in predictors for image in IMAGES]
    np.testing.assert_array_equal(actual, expected)


def test_cache_distinguishes_identical_images_by_sample_id():
    class SavedScores:
        label_set = RecordingModel.label_set

        def score_sample(self, sample_id, image):
            return np.broadcast_to(np.eye(3)[int(sample_id), :, None, None], (3, *image.shape[:2]))

    predictor = Predictor(SavedScores()).attach_cache(OutputCache(10**6))
    assert [predictor.labels(IMAGES[0], sample_id)[0, 0] for sample_id in "212"] == [2, 1, 2]


def test_invalid_cached_output_raises_only_when_requested():
    model = RecordingModel()
    model.embedding = lambda image: np.full((2, *image.shape[:2]), np.nan)
    predictor = Predictor(model).attach_cache(OutputCache(10**6))
    predictor.labels(IMAGES[0])
    with pytest.raises(UserError, match="the embedding of RecordingModel is not finite"):
        predictor.compute_embedding(IMAGES[0])
