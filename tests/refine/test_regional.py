"""Superpixels, graph cuts and the purity cover, against brute-force references."""

import itertools
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage, special, stats
from skimage.segmentation import felzenszwalb

from segaware import UserError
from segaware.data import LabelSet
from segaware.evaluation import Predictor
from segaware.refine.classifier import Classifier
from segaware.refine.expansion import PottsModel
from segaware.refine.regional import GraphCut, Purity, Superpixels
from segaware.refine.regions import compute_distributions
from segaware.refine.sharpener import Sharpener
from segaware.refine.spec import parse_spec
from segaware.refine.tree import compute_descriptors

RANDOM = np.random.default_rng(0)
NAMES = "a", "b", "c"
IMAGE = RANDOM.integers(0, 256, (17, 22, 3), np.uint8)
SCORES = np.float32(12 * ndimage.gaussian_filter(RANDOM.normal(size=(3, 17, 22)), (0, 2, 2)))
PROBABILITIES = special.softmax(np.float64(SCORES), axis=0)
CLASSIFIER = Classifier(NAMES, tuple(RANDOM.normal(0, 0.3, 55)))
REFINERS = [Superpixels(), GraphCut(), Purity(trust=0), Purity(classifier=CLASSIFIER)]


def apply_refiner(refiner, scores=SCORES, image=IMAGE):
    return refiner.refine_scores(scores, refiner.compute_guidance(image, None))


def test_superpixels_assign_mean_distribution():
    regions = felzenszwalb(IMAGE, scale=20, sigma=0.5, min_size=6)
    expected = np.empty_like(PROBABILITIES)
    for region in np.unique(regions):
        expected[:, regions == region] = PROBABILITIES[:, regions == region].mean(1, keepdims=True)
    assert regions.max() > 10
    np.testing.assert_allclose(apply_refiner(Superpixels(20, 6, 0.5)), expected, atol=1e-6)


def test_blockwise_softmax_matches_scipy():
    scores = RANDOM.normal(0, 50, (150, 9, 101)).astype(np.float32)
    expected = special.softmax(scores, axis=0).reshape(150, -1).T
    np.testing.assert_allclose(compute_distributions(scores), expected, atol=1e-6)


def make_random_potts(seed, label_count):
    random = np.random.default_rng(seed)
    pairs = [pair for pair in itertools.combinations(range(7), 2) if random.random() < 0.4]
    scale = 10.0 ** random.integers(-9, 10)  # The integer capacities must work at any scale.
    costs, weights = random.random((7, label_count)), random.random(len(pairs)) * random.random()
    potts = PottsModel(scale * costs, *np.array(pairs).T, scale * weights)

    def compute_energy(labeling):
        cut_weight = sum(
            w for (i, j), w in zip(pairs, weights, strict=True) if labeling[i] != labeling[j]
        )
        return sum(costs[node, label] for node, label in enumerate(labeling)) + cut_weight

    return potts, compute_energy, random


def compute_min_expansion_energy(compute_energy, labels, label):
    return min(map(compute_energy, itertools.product(*({current, label} for current in labels))))


@pytest.mark.parametrize("seed", range(25))
def test_alpha_expansion_is_optimal(seed):
    potts, compute_energy, random = make_random_potts(seed, 4)
    labels = random.integers(4, size=7)
    for label in range(4):
        expanded = potts.expand_label(labels, label)
        assert ((expanded == labels) | (expanded == label)).all()
        assert compute_energy(expanded) == pytest.approx(
            compute_min_expansion_energy(compute_energy, labels, label)
        )


@pytest.mark.parametrize("seed", range(25))
def test_minimize_energy_is_locally_optimal_and_exact_for_two_labels(seed):
    potts, compute_energy, _ = make_random_potts(seed, 4)
    labels = potts.minimize_energy()
    for label in range(4):
        assert compute_energy(labels) == pytest.approx(
            compute_min_expansion_energy(compute_energy, labels, label)
        )
    potts, compute_energy, _ = make_random_potts(seed, 2)
    minimum = min(map(compute_energy, itertools.product((0, 1), repeat=7)))
    assert compute_energy(potts.minimize_energy()) == pytest.approx(minimum)


@pytest.mark.parametrize(("shape", "size"), [((3, 4), 1), ((6, 7), 3)])
def test_graph_cut_minimizes_pixel_energy(shape, size):
    refiner = GraphCut(0, size, 0, blur=0.5, weight=0.6, hardness=3, confidence=1.5)
    smoothed_count = 0
    for seed in range(8):
        random = np.random.default_rng(seed)
        image = random.integers(0, 256, (*shape, 3), np.uint8)
        scores = random.normal(0, 2, (2, *shape)).astype(np.float32)
        regions = felzenszwalb(image, 0, 0, size)
        assert size > 1 or regions.max() == 11
        labelings = np.array(list(itertools.product((0, 1), repeat=regions.max() + 1)))[:, regions]
        costs = np.exp(-1.5 * special.softmax(scores, axis=0))
        energies = unaries = np.where(labelings, costs[1], costs[0]).sum(axis=(1, 2))
        colors = ndimage.gaussian_filter(image / 255, (0.5, 0.5, 0))
        for y, x in np.ndindex(shape):
            for v, u in (y + 1, x), (y, x + 1):
                if v < shape[0] and u < shape[1]:
                    weight = 0.6 * np.exp(-3 * np.linalg.norm(colors[y, x] - colors[v, u]))
                    energies = energies + weight * (labelings[:, y, x] != labelings[:, v, u])
        actual = apply_refiner(refiner, scores, image).argmax(axis=0)
        np.testing.assert_array_equal(actual, labelings[energies.argmin()])
        smoothed_count += energies.argmin() != unaries.argmin()
    assert smoothed_count >= 4


def list_node_masks(guidance):
    return [
        [nodes[guidance["regions"]] == node for node in range(nodes.max() + 1)]
        for nodes in guidance["tree"]
    ]


def compute_descriptor(mask):
    ys, xs = np.nonzero(mask)
    cells = np.zeros((3, 3, 3), np.float32)
    for y, x in zip(ys, xs, strict=True):
        row = 3 * (y + 0.5 - ys.min()) // (np.ptp(ys) + 1)
        column = 3 * (x + 0.5 - xs.min()) // (np.ptp(xs) + 1)
        cells[int(row), int(column)] += PROBABILITIES[:, y, x] / mask.size
    return cells.reshape(9, 3)


def test_tree_nests_connected_regions():
    guidance = Purity(size=4).compute_guidance(IMAGE, None)
    levels = list_node_masks(guidance)
    np.testing.assert_array_equal(
        guidance["tree"][0][guidance["regions"]], felzenszwalb(IMAGE, 30, 0.8, 4)
    )
    assert len(levels[-1]) == 1
    for children, parents in itertools.pairwise(levels):
        assert len(parents) <= 0.75 * len(children)
        assert all(any(parent[child].all() for parent in parents) for child in children)
        assert all(ndimage.label(parent, np.ones((3, 3)))[1] == 1 for parent in parents)


def test_tree_merges_similar_colors_first():
    image = np.uint8([[200, 0, 0], [180, 10, 0], [0, 0, 200], [0, 40, 150]]).repeat(5, 0)
    guidance = Purity(size=2, sigma=0).compute_guidance(np.stack([image] * 5), None)
    assert guidance["tree"][:, guidance["regions"][0, ::5]].tolist() == [
        [0, 1, 2, 3], [0, 0, 1, 2], [0, 0, 1, 1], [0, 0, 0, 0],
    ]  # fmt: skip


def test_descriptor_pools_node_pixels_on_bounding_box_grid():
    guidance = Purity(size=4).compute_guidance(IMAGE, None)
    actual = compute_descriptors(
        compute_distributions(SCORES), guidance["regions"], guidance["tree"]
    )
    for level, masks in zip(actual, list_node_masks(guidance), strict=True):
        np.testing.assert_allclose(level, list(map(compute_descriptor, masks)), atol=1e-7)


@pytest.mark.parametrize(("detail", "trust"), [(0, 0), (0.05, 0), (0, 1), (0.05, 0.5)])
def test_purity_selects_purest_ancestor(detail, trust):
    purity = Purity(size=4, detail=detail, trust=trust, classifier=CLASSIFIER)
    minimum, expected = np.full(IMAGE.shape[:2], np.inf), np.empty_like(SCORES)
    for mask in itertools.chain(*list_node_masks(purity.compute_guidance(IMAGE, None))):
        histogram = PROBABILITIES[:, mask].mean(axis=1)
        if trust:
            histogram = CLASSIFIER.predict_histograms(compute_descriptor(mask)[None], trust)[0]
        impurity = stats.entropy(histogram) + detail * np.log(mask.sum())
        is_purer = mask & (impurity < minimum)
        minimum[is_purer], expected[:, is_purer] = impurity, histogram[:, None]
    np.testing.assert_allclose(apply_refiner(purity), expected, atol=1e-5)
    assert not np.allclose(expected, apply_refiner(replace(purity, detail=10)), atol=0.01)


def test_examples_pair_descriptors_with_label_histograms():
    purity, ground_truth = Purity(size=4), RANDOM.choice(np.uint16([0, 1, 2, 255]), IMAGE.shape[:2])
    ground_truth[:8] = 255
    guidance = purity.compute_guidance(IMAGE, None)
    masks = list(itertools.chain(*list_node_masks(guidance)))
    descriptors = np.array(list(map(compute_descriptor, masks)))
    inputs, targets = purity.sample_examples(SCORES, guidance, ground_truth, 40)
    assert len(inputs) == 40
    for descriptor, target in zip(inputs, targets, strict=True):
        labels = ground_truth[masks[np.abs(descriptors - descriptor).sum(axis=(1, 2)).argmin()]]
        counts = np.bincount(labels[labels != 255], minlength=3)
        np.testing.assert_allclose(40 * target, counts / counts.sum(), atol=1e-6)


def make_random_descriptors(random, count):
    return np.float32(random.dirichlet(np.full(27, 0.3), count).reshape(count, 9, 3) / 50)


def test_classifier_learns_spatial_layout():
    random = np.random.default_rng(1)
    train_inputs, test_inputs = (
        make_random_descriptors(random, 2000),
        make_random_descriptors(random, 500),
    )
    targets = np.eye(3, dtype=np.float32)[train_inputs[:, :3].sum(axis=1).argmax(axis=1)]
    classifier = Classifier.fit_examples(NAMES, [(train_inputs, targets / 10)])
    ground_truth = test_inputs[:, :3].sum(axis=1).argmax(axis=1)
    assert np.mean(test_inputs.sum(axis=1).argmax(axis=1) == ground_truth) < 0.7
    assert np.mean(classifier.predict_histograms(test_inputs).argmax(axis=1) == ground_truth) > 0.95


def test_untrained_classifier_returns_mean_distribution():
    descriptors = make_random_descriptors(RANDOM, 20)
    actual = Classifier.fit_examples(NAMES, []).predict_histograms(descriptors)
    np.testing.assert_allclose(actual, 50 * descriptors.sum(axis=1), atol=3e-4)


@pytest.mark.parametrize(
    "spec", ["superpixels", "graph-cut", "graph-cut:scale=0,size=1,blur=0", "purity"]
)
def test_refiner_aligns_boundary_with_image_edge(spec):
    columns = np.broadcast_to(np.arange(48), (20, 48))
    ground_truth = columns > 24
    image = np.repeat(np.uint8(200 * ground_truth)[..., None], 3, axis=2)
    scores = np.float32([0 * columns, np.tanh((columns - 21.5) / 4)])
    refiner = replace(parse_spec(spec).refiner, sigma=0)
    np.testing.assert_array_equal(
        apply_refiner(refiner, scores, image).argmax(axis=0), ground_truth
    )


@pytest.mark.parametrize("shape", [(1, 1), (1, 22), (17, 1), (3, 3)])
@pytest.mark.parametrize("size", [1, 30])
@pytest.mark.parametrize("refiner", REFINERS, ids=str)
def test_refiner_handles_tiny_images_and_saturated_scores(refiner, size, shape):
    scores = np.zeros((3, *shape), np.float32)
    scores[2] = 1e30
    refined = apply_refiner(replace(refiner, size=size), scores, IMAGE[: shape[0], : shape[1]])
    assert np.isfinite(refined).all()
    np.testing.assert_array_equal(refined.argmax(axis=0), np.full(shape, 2))


@pytest.mark.parametrize("refiner", REFINERS[:3], ids=str)
def test_absent_classes_do_not_change_labels(refiner):
    refiner, present = replace(refiner, size=4, scale=10), np.array([7, 80, 299])
    scores = np.full((300, *IMAGE.shape[:2]), -100, np.float32)
    scores[present] = SCORES
    expected = present[apply_refiner(refiner).argmax(axis=0)]
    np.testing.assert_array_equal(apply_refiner(refiner, scores).argmax(axis=0), expected)


class ModelWithoutScores:
    def __init__(self, names):
        self.label_set = LabelSet.from_names(names)


@pytest.mark.parametrize(
    ("spec", "class_count", "limit"),
    [("superpixels", 8, 8.06), ("purity", 150, 1.81), ("graph-cut:scale=0,size=1", 8, 0.3)],
)
def test_oversized_image_is_rejected_before_scoring(spec, class_count, limit):
    model = ModelWithoutScores(list(map(str, range(class_count))))
    predictor = Predictor(model, sharpener=Sharpener(parse_spec(spec).refiner))
    with pytest.raises(UserError, match=f"^big.jpg: 4000x3000 exceeds the {limit} megapixels"):
        predictor.labels(np.broadcast_to(np.uint8(0), (3000, 4000, 3)), "big.jpg")


def test_classifier_rejects_mismatched_classes():
    purity = Purity(classifier=CLASSIFIER)
    with pytest.raises(UserError, match="trained for other classes"):
        Predictor(ModelWithoutScores(NAMES[::-1]), sharpener=Sharpener(purity)).labels(IMAGE)
    with pytest.raises(UserError, match="expects 3 classes, got 2"):
        apply_refiner(purity, SCORES[:2])


def test_regional_dependencies_are_imported_lazily():
    code = "import sys, segaware.evaluation.tuning; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "segaware.refine.regional" in modules
    assert not {"skimage.segmentation", "scipy.sparse.csgraph", "scipy.optimize"} & set(modules)
