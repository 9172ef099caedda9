import tracemalloc
from dataclasses import dataclass

import numpy as np
import pytest

from segaware import UserError
from segaware.data import LabelSet
from segaware.evaluation import Predictor
from segaware.nets import tiling

IMAGE = np.zeros((8, 12, 3), np.uint8)
IMAGE[:, :4, 0] = IMAGE[:, 4:, 2] = 200


@dataclass
class FunctionModel:
    scores: object
    label_set = LabelSet.from_names(["red", "green", "blue"])


def test_views_are_resampled_to_image_coordinates():
    calls = []

    def score_by_channel(image):
        calls.append((image.shape[:2], image[0, 0].argmax()))
        return np.float32(image).transpose(2, 0, 1)

    labels = Predictor(FunctionModel(score_by_channel), (0.5, 2), mirror=True).labels(IMAGE)
    np.testing.assert_array_equal(labels, IMAGE.argmax(axis=2))
    assert calls == [((4, 6), 0), ((4, 6), 2), ((16, 24), 0), ((16, 24), 2)]


def test_views_average_probabilities_not_logits():
    def score_by_size(image):
        scores = [1000, 0, 0] if len(image) == 8 else [0, 5, 0]
        return np.tile(np.float32(scores)[:, None, None], (1, *image.shape[:2]))

    assert (Predictor(FunctionModel(score_by_size), (0.5, 1, 2)).labels(IMAGE) == 1).all()


def test_predictor_rejects_non_finite_scores():
    with pytest.raises(UserError, match="not finite"):
        Predictor(FunctionModel(lambda _: np.full((3, 8, 12), np.nan))).labels(IMAGE)


@pytest.mark.parametrize("scales", [(), (0,), (-1,), (75,), (float("nan"),)])
def test_predictor_rejects_invalid_scales(scales):
    with pytest.raises(UserError, match="`scales` must be"):
        Predictor(FunctionModel(None), scales)


@pytest.mark.parametrize(
    ("scales", "mirror"), [((1,), True), ((0.4, 1, 1.7), True), ((0.75,), False)]
)
def test_averaged_views_are_computed_in_tiles(monkeypatch, scales, mirror):
    image = np.random.default_rng(0).integers(0, 256, (150, 203, 3), np.uint8)
    sizes = []

    def blur_subsampled(pixels):
        """Depends on the grid's origin and on the orientation, as a strided net does."""
        sizes.append(pixels.size)
        coarse = np.float32(pixels[::2, ::2].transpose(2, 0, 1)) / 50
        coarse[:, 1:, 1:] += coarse[:, :-1, :-1].copy()
        return coarse.repeat(2, 1).repeat(2, 2)[:, : pixels.shape[0], : pixels.shape[1]]

    expected = Predictor(FunctionModel(blur_subsampled), scales, mirror).compute_scores(image)
    untiled_size, model = max(sizes), FunctionModel(blur_subsampled)
    sizes.clear()
    model.tiling_requirements = tiling.TilingRequirements(receptive_radius=4, floats_per_pixel=1)
    monkeypatch.setattr(tiling, "MEMORY_BUDGET_BYTES", 1)
    labels = Predictor(model, scales, mirror).labels(image)
    assert max(sizes) < untiled_size / 4
    selected_scores = np.take_along_axis(expected, labels[None], axis=0)[0]
    np.testing.assert_allclose(selected_scores, expected.max(axis=0), atol=1e-4)
    region = slice(13, 77), slice(101, 203)
    actual = Predictor(model, scales, mirror).compute_scores(image, region=region)
    np.testing.assert_allclose(actual, expected[:, *region], atol=1e-3)


def test_mirror_with_many_classes_stays_within_memory_budget(monkeypatch):
    model = FunctionModel(lambda image: np.zeros((150, *image.shape[:2]), np.float32))
    model.label_set = LabelSet.from_names([str(label) for label in range(150)])
    model.tiling_requirements = tiling.TilingRequirements(receptive_radius=8, floats_per_pixel=150)
    monkeypatch.setattr(tiling, "MEMORY_BUDGET_BYTES", 30_000_000)
    tracemalloc.start()
    try:
        Predictor(model, mirror=True).labels(np.zeros((300, 400, 3), np.uint8))  # 72 MB of scores.
        assert tracemalloc.get_traced_memory()[1] < tiling.MEMORY_BUDGET_BYTES
    finally:
        tracemalloc.stop()
