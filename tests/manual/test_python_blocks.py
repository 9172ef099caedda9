"""Runs every Python block of the manual as written, in order, with one namespace for each page.

A page runs in its own copy of the files that `create_example_files` writes. They have the names
that the pages use, but hold a few 40x40 images and nets that have trained for two iterations.
To keep the cost low, `train_model` is wrapped: it applies `TRAINING_LIMITS`, and omits "imagenet"
from `weights`, so that nothing is downloaded.
"""

import logging
import shutil
from pathlib import Path

import numpy as np
import pytest
from manual.pages import Page, list_pages
from PIL import Image
from support.plain_nets import format_input, format_layer

import caffe
from segaware import api
from segaware.data import write_database
from segaware.demo.shapes import LABEL_SET, make_samples
from segaware.nets import device

IMAGE_SIZE = 40
TRAINING_LIMITS = {"max_iter": 2, "batch_size": 2, "crop_size": 33}
MODELS_BY_RUN = {"deeplab": "small", "segaware": "small-segaware", "embedding": "embedding"}
RELEASED_PAGES = map(Page, sorted(Path(__file__).with_name("release-0.2.0").glob("*.md")))


@pytest.fixture(scope="module", name="example_files")
def create_example_files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("manual")
    for seed, name in enumerate(("train", "val", "holdout")):
        write_database(directory / f"{name}.lmdb", LABEL_SET, make_samples(4, IMAGE_SIZE, seed))
    for run, model in MODELS_BY_RUN.items():
        api.train_model(
            model,
            database=directory / "train.lmdb",
            output_directory=directory / "runs" / run,
            **TRAINING_LIMITS,
        )
    (sample,) = make_samples(1, IMAGE_SIZE, seed=3)
    for name in ("photo.jpg", "street.jpg"):
        Image.fromarray(sample.image).save(directory / name)
    np.save(directory / "street-depth.npy", sample.labels.astype(np.float32))
    convolution = "convolution_param { num_output: 4 kernel_size: 3 pad: 1 }"
    (directory / "deploy.prototxt").write_text(
        format_input(1, 3, 33, 33) + format_layer("fc6", "Convolution", "data", convolution)
    )
    caffe.Net(directory / "deploy.prototxt", caffe.TEST).save(directory / "fcn.caffemodel")
    return directory


@pytest.fixture(name="working_directory")
def enter_working_directory(example_files, tmp_path, monkeypatch):
    """Change to a copy of the example files, and restore the global state that a page may set."""
    monkeypatch.chdir(shutil.copytree(example_files, tmp_path / "files"))
    monkeypatch.setattr(api, "train_model", limit_training(api.train_model))
    monkeypatch.setattr(device, "_selected_device", None)
    logger = logging.getLogger("segaware")
    level = logger.level
    yield
    logger.setLevel(level)


def limit_training(train_model):
    def train_limited_model(*args, **keywords):
        if "resume" not in keywords:
            for name, limit in TRAINING_LIMITS.items():
                value = keywords.get(name)
                keywords[name] = min(value, limit) if isinstance(value, int) else limit
            weights = keywords.get("weights", [])
            weights = weights if isinstance(weights, list | tuple) else [weights]
            keywords["weights"] = [source for source in weights if source != "imagenet"]
        return train_model(*args, **keywords)

    return train_limited_model


def run_python_blocks(page):
    namespace = {"__name__": "__main__"}
    for block in page.list_code_blocks("python", "py"):
        # The blank lines make a traceback show the page's own line numbers.
        source = "\n" * (block.line_number - 1) + block.text
        exec(compile(source, page.path, "exec"), namespace)


@pytest.mark.usefixtures("working_directory")
@pytest.mark.parametrize(
    "page", [page for page in list_pages() if page.list_code_blocks("python", "py")], ids=str
)
def test_page_runs(page):
    run_python_blocks(page)


@pytest.mark.usefixtures("working_directory")
@pytest.mark.parametrize("page", list(RELEASED_PAGES), ids=str)
def test_released_page_runs(page):
    """These pages hold the Python blocks of release 0.2.0's manual. Never edit them."""
    run_python_blocks(page)


def test_failing_block_raises_at_its_line(tmp_path):
    path = tmp_path / "page.md"
    path.write_text("```python\ndivisor = 0\n```\n\n- Item\n  ```python\n  1 / divisor\n  ```\n")
    with pytest.raises(ZeroDivisionError) as error:
        run_python_blocks(Page(path))
    assert (error.traceback[-1].path, error.traceback[-1].lineno + 1) == (path, 7)
