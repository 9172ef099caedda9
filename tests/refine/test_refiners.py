"""Specs, the refiners' arithmetic, and the search."""

from dataclasses import replace

import numpy as np
import pytest
from support import layer_reference as reference
from support.layer_reference import Masking, Window

from segaware import UserError, ops
from segaware.refine.search import search_settings
from segaware.refine.spec import REFINER_TYPES, parse_spec
from segaware.refine.windowed import Bilateral, Crf, Rgb, RgbCrf

RANDOM = np.random.default_rng(0)
SCORES = RANDOM.normal(size=(3, 12, 15)).astype(np.float32)
EMBEDDING = RANDOM.random((5, 12, 15), np.float32)
IMAGE = RANDOM.integers(0, 256, (12, 15, 3), np.uint8)


def apply_refiner(spec, scores=SCORES, image=IMAGE, embedding=EMBEDDING):
    refiner = parse_spec(spec).refiner
    return refiner.refine_scores(scores, refiner.compute_guidance(image, embedding))


def test_spec_round_trips_through_str(monkeypatch):
    monkeypatch.setattr("segaware.refine.dense.is_installed", lambda: True)  # It is optional.
    spec = parse_spec(" bilateral: kernel = 5, hardness=1.23456789e-5, ")
    assert spec.refiner == Bilateral(kernel=5, hardness=1.23456789e-5)
    assert spec.explicit_settings == {"kernel", "hardness"}
    for refiner in (spec.refiner, *(refiner_type() for refiner_type in REFINER_TYPES.values())):
        assert parse_spec(str(refiner)).refiner == refiner


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("dense", "expected one of none, bilateral, rgb, crf"),
        ("", "unknown refiner"),
        ("none:kernel=3", "it has none"),
        ("rgb:weight=3", "its settings are kernel, dilation, hardness, passes, shrink$"),
        ("rgb:kernel=4", "kernel must be odd"),
        ("rgb:kernel", "kernel must be an integer"),
        ("rgb:passes=1.5", "passes must be an integer"),
        ("rgb:passes=1,passes=2", "set twice"),
        ("rgb:dilation=0", "dilation must be from 1 to 256"),
        ("crf:hardness=nan", "hardness must be from 0"),
        ("crf:weight=inf", "weight must be from 0"),
    ],
)
def test_parse_spec_rejects_invalid_text(spec, cause):
    with pytest.raises(UserError, match=f"^'{spec}': .*{cause}"):
        parse_spec(spec)


@pytest.mark.parametrize(
    ("name", "guidance"), [("bilateral", EMBEDDING), ("rgb", IMAGE.transpose(2, 0, 1) / 255)]
)
def test_filters_match_equation_3_4(name, guidance):
    window = Window.create_square(5, dilation=2)
    mask = reference.compute_mask(guidance[None], 1.5, window, Masking("L1", "SUM"))
    np.testing.assert_allclose(
        apply_refiner(f"{name}:kernel=5,dilation=2,hardness=1.5,passes=3"),
        reference.compute_bilateral(SCORES[None], mask, window, 3)[0],
        atol=1e-5,
    )


@pytest.mark.parametrize("shrink", [1, 2, 3])
def test_crf_upsampling_preserves_pixel_positions(shrink):
    subsampled = np.s_[:, ::shrink, ::shrink]
    settings = {"dilation": 2, "hardness": 1, "weight": 3, "passes": 2}
    spec = ",".join(f"{key}={value}" for key, value in settings.items())
    np.testing.assert_allclose(
        apply_refiner(f"crf:kernel=3,smoothness=2,shrink={shrink},{spec}")[subsampled],
        ops.crf(SCORES[subsampled], EMBEDDING[subsampled], 3, spatial_weight=2, **settings),
        atol=1e-5,
    )


def test_subsampled_crf_keeps_full_resolution_scores():
    np.testing.assert_allclose(
        apply_refiner("crf:weight=0,smoothness=0,shrink=4"), SCORES, atol=1e-6
    )


@pytest.mark.parametrize("name", ["bilateral", "rgb", "crf:dilation=2", "rgb-crf:exclude_center=0"])
def test_refiner_aligns_boundary_with_image_edge(name):
    columns = np.broadcast_to(np.arange(48), (20, 48))
    ground_truth = columns > 24
    image = np.repeat(np.uint8(200 * ground_truth)[..., None], 3, axis=2)
    scores = np.float32([0 * columns, np.tanh((columns - 21.5) / 4)])
    assert np.sum(scores.argmax(axis=0) != ground_truth) == 3 * 20
    refined = apply_refiner(name, scores, image, np.float32(3 * ground_truth[None])).argmax(axis=0)
    assert not (refined != ground_truth)[:, columns[0] != 25].any()  # Subsampling skips column 25.


def test_exclude_center_erases_uncertain_object_smaller_than_tap_spacing():
    object_mask = np.zeros((41, 41), np.float32)
    object_mask[18:23, 18:23] = 1
    for spec, expected_count in (("crf:exclude_center=0", 25), ("crf", 0)):
        refined = apply_refiner(
            spec, np.float32([1 - object_mask, object_mask]), IMAGE, 3 * object_mask[None]
        )
        assert refined.argmax(axis=0)[18:23, 18:23].sum() == expected_count


@pytest.mark.parametrize("size", [(1, 1), (2, 7)])
@pytest.mark.parametrize("name", ["bilateral:shrink=4", "rgb", "crf", "rgb-crf"])
def test_refiner_accepts_image_smaller_than_window(name, size):
    region = np.s_[: size[0], : size[1]]
    refined = apply_refiner(name, SCORES[:, *region], IMAGE[region], EMBEDDING[:, *region])
    assert refined.shape == (3, *size)
    assert np.isfinite(refined).all()


def test_refiner_rejects_masks_over_memory_limit():
    with pytest.raises(UserError, match="400x300 image would take over 8 GB"):
        Rgb(kernel=101).compute_guidance(np.zeros((300, 400, 3), np.uint8), None)


def make_convex_objective(optimum, trials):
    def compute_score(refiner):
        trials.append(refiner)
        return -sum(abs(value - vars(optimum)[key]) for key, value in vars(refiner).items())

    return compute_score


def test_search_steps_in_both_directions_without_repeats():
    optimum, trials = Crf(hardness=12, dilation=1, weight=1, smoothness=6, passes=10), []
    assert search_settings(Crf(), (), make_convex_objective(optimum, trials), 100) == (optimum, 0)
    assert len(trials) == len(set(trials)) < 30


def test_search_respects_fixed_settings_and_max_trials():
    initial, trials = Bilateral(hardness=7, dilation=1), []
    best, _ = search_settings(
        initial, {"hardness"}, make_convex_objective(Bilateral(hardness=50, dilation=32), trials), 3
    )
    assert (best, len(trials)) == (replace(initial, dilation=3), 3)


def test_search_revisits_coupled_settings():
    def compute_score(refiner):
        return refiner.passes - abs(refiner.dilation - refiner.passes) / 10

    best, _ = search_settings(Bilateral(dilation=4, passes=4), (), compute_score, 100)
    assert (best.dilation, best.passes) == (16, 16)


def test_search_finds_crf_that_keeps_small_objects():
    image = np.full((64, 64, 3), 40, np.uint8)
    image[30:34, 30:34] = 220
    ground_truth = image[..., 0] > 100
    scores = np.float32([~ground_truth, ground_truth])

    def compute_iou(refiner):
        predicted = (
            refiner.refine_scores(scores, refiner.compute_guidance(image, None)).argmax(axis=0) == 1
        )
        return (predicted & ground_truth).sum() / (predicted | ground_truth).sum()

    assert compute_iou(RgbCrf()) == 0
    best, iou = search_settings(RgbCrf(), (), compute_iou, 40)
    assert best.exclude_center == 0 and iou >= 15 / 16  # shrink=2 may cost a corner.
