"""Writing reports, and reading them as a browser shows them."""

import base64
import io
import json

import numpy as np
from PIL import Image
from support.cli import run_cli


def write_report(directory, *command):
    """Run `command`, and return the path of its report and its parsed JSON."""
    page, scores = directory / "report.html", directory / "scores.json"
    run_cli(*command, "--report", page, "--json", scores)
    return page, json.loads(scores.read_text())


def get_texts(scope, selector):
    return scope.locator(selector).all_text_contents()


def get_table_rows(page, selector):
    return page.locator(f"{selector} tbody tr").evaluate_all(
        "rows => rows.map(row => [...row.cells].map(cell => cell.textContent.trim()))"
    )


def read_canvas(scope, selector):
    """Return the canvas as an H x W x 4 RGBA array."""
    return _decode_data_url(scope.locator(selector).evaluate("canvas => canvas.toDataURL()"))


def read_image_element(image):
    return _decode_data_url(image.get_attribute("src"))


def _decode_data_url(url):
    return np.array(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))), float)
