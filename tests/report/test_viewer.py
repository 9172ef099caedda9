"""The embedding's colors, and the mask viewer compared with the SegAwareConv layer."""

import shutil

import numpy as np
import pytest
from report.pages import get_texts, read_canvas, read_image_element, write_report
from support.layer_harness import Net, format_layer

import caffe
from segaware.checkpoints.model_directory import find_weights
from segaware.data import Database, Sample, write_database
from segaware.demo.shapes import LABEL_SET, make_samples
from segaware.nets.model import Model
from segaware.report.embedding import project_to_rgb

SIZE = 49  # Of the viewer's window.


def compute_layer_mask(embedding, x, y, hardness, norm="L1"):
    """Return SegAwareConv's mask around (`x`, `y`), by using a one-hot filter for each tap."""
    parameters = (
        f"convolution_param {{ num_output: {SIZE**2} kernel_size: {SIZE} pad: 0 bias_term: false }}"
        f"seg_aware_param {{ norm: {norm} normalization: NONE }}"
    )
    padded = np.pad(embedding, [(0, 0), (SIZE // 2,) * 2, (SIZE // 2,) * 2], constant_values=1e6)
    inputs = {
        "x": np.ones((1, 1, SIZE, SIZE)),
        "e": padded[None, :, y : y + SIZE, x : x + SIZE],
    }
    net = Net(format_layer("SegAwareConv", inputs, parameters), inputs)
    net.set_params([np.eye(SIZE**2).reshape(-1, 1, SIZE, SIZE), [hardness]])
    return net.forward().reshape(SIZE, SIZE)


def assert_mask_drawn(page, mask_type, mask):
    assert mask.std() > 0.02
    np.testing.assert_allclose(
        read_canvas(page, f".{mask_type} canvas")[..., 0], 255 * mask, atol=1
    )


def move_pointer(page, x, y, click=False):
    """Move the pointer to a pixel of the viewer's scene."""
    scene = page.locator(".scene")
    scale = scene.bounding_box()["width"] / int(scene.get_attribute("width"))
    position = {"x": (x + 0.5) * scale, "y": (y + 0.5) * scale}
    (scene.click if click else scene.hover)(position=position)


def click_slider(page, mask_type, fraction):
    """Click at `fraction` of a slider's length, and return the new hardness."""
    slider = page.locator(f".{mask_type} input")
    slider.click(position={"x": fraction * slider.bounding_box()["width"], "y": 8})
    hardness = 2 ** float(slider.input_value())
    assert float(get_texts(page, f".{mask_type} output")[0]) == pytest.approx(hardness, rel=0.01)
    return hardness


def get_selected_image(page, database):
    return database[database.ids.index(page.locator("select").input_value())].image


@pytest.mark.parametrize("norm", ["L1", "L2", "SQUARED_L2"])
def test_viewer_matches_layer_mask(root, tmp_path, open_report, norm):
    run = shutil.copytree(root / "aware", tmp_path / "run")
    deploy = (run / "deploy.prototxt").read_text()
    (run / "deploy.prototxt").write_text(deploy.replace("iterations:", f"norm: {norm} iterations:"))
    caffe.Net(run / "deploy.prototxt", caffe.TEST, weights=find_weights(run)).save(
        find_weights(run)
    )
    page = open_report(write_report(tmp_path, "eval", run, "--data", root / "db")[0])
    page.locator("select").select_option(index=2)
    model, image = Model.load(run), get_selected_image(page, Database(root / "db"))
    embedding, rgb = model.embedding(image), image.transpose(2, 0, 1) / 255
    learned_hardness = model.net.params["scores"][0].data.item()

    move_pointer(page, 30, 27)
    assert_mask_drawn(
        page, "learned", compute_layer_mask(embedding, 30, 27, learned_hardness, norm)
    )
    assert_mask_drawn(page, "rgb", compute_layer_mask(rgb, 30, 27, 20))
    np.testing.assert_array_equal(read_canvas(page, ".image")[:20, :, :3], image[3:23, 6:55])

    move_pointer(page, 55, 4, click=True)
    move_pointer(page, 20, 20)
    assert get_texts(page, ".position") == ["x 55, y 4 (pinned)"]
    hard, soft = click_slider(page, "learned", 0.7), click_slider(page, "rgb", 0.6)
    assert hard > 2 * learned_hardness and soft < 10
    assert_mask_drawn(page, "learned", compute_layer_mask(embedding, 55, 4, hard, norm))
    assert_mask_drawn(page, "rgb", compute_layer_mask(rgb, 55, 4, soft))
    outside = read_canvas(page, ".learned canvas")[..., 3] == 0
    np.testing.assert_array_equal(outside, compute_layer_mask(0 * rgb, 55, 4, 1) == 0)

    move_pointer(page, 9, 9, click=True)
    move_pointer(page, 10, 0)
    for key in ("ArrowUp", "ArrowLeft", "ArrowDown"):
        page.keyboard.press(key)
    assert get_texts(page, ".position") == ["x 9, y 1"]
    assert_mask_drawn(page, "learned", compute_layer_mask(embedding, 9, 1, hard, norm))


def test_viewer_shows_edges_of_large_image_at_full_resolution(root, tmp_path, open_report):
    [sample] = make_samples(1, 90, seed=1)
    image = np.random.default_rng(0).integers(0, 256, (703, 1301, 3), np.uint8)
    labels = np.zeros(image.shape[:2], np.uint16)
    image[500:590, 850:940], labels[500:590, 850:940] = sample.image, sample.labels
    write_database(tmp_path / "db", LABEL_SET, [Sample("large", image, labels)])
    options = "--data", tmp_path / "db", "--refine", "bilateral:kernel=1,hardness=0.5"
    page = open_report(write_report(tmp_path, "eval", root / "aware", *options)[0])
    move_pointer(page, 30, 30)
    x, y = (int(part[2:]) for part in get_texts(page, ".position")[0].split(", "))
    assert x - 30 <= 850 < 940 <= x + 370 and y - 30 <= 500 < 590 <= y + 270
    embedding = Model.load(root / "aware").embedding(image)
    assert_mask_drawn(page, "learned", compute_layer_mask(embedding, x, y, 0.5))


def test_page_shows_embedding_as_colors(root, tmp_path, open_report):
    page = open_report(write_report(tmp_path, "eval", root / "aware", "--data", root / "db")[0])
    embedding = Model.load(root / "aware").embedding(
        get_selected_image(page, Database(root / "db"))
    )
    actual = read_image_element(page.locator("#embedding img").nth(1))
    assert np.abs(actual - project_to_rgb(embedding)).mean() < 15


def test_colors_are_first_three_principal_components():
    rng = np.random.default_rng(0)
    sources = rng.normal(size=(5, 60, 50))
    rotation = np.linalg.qr(rng.normal(size=(5, 5)))[0]
    embedding = 7 + np.einsum("ij,j,jyx->iyx", rotation, [1, 27, 0.3, 9, 3], sources)
    colors = project_to_rgb(embedding.astype(np.float32))
    for channel, source in enumerate(sources[[1, 3, 4]]):
        assert abs(np.corrcoef(colors[..., channel].ravel(), source.ravel())[0, 1]) > 0.99
        assert np.ptp(colors[..., channel]) == 255


@pytest.mark.parametrize("channels", [1, 2, 8])
def test_constant_embedding_is_gray(channels):
    assert (project_to_rgb(np.full((channels, 4, 5), 0.1, np.float32)) == 128).all()
