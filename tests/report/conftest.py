import os
import shutil

import pytest
from playwright.sync_api import sync_playwright
from support.cli import run_cli

from segaware.data import write_database
from segaware.demo.shapes import LABEL_SET, make_samples


@pytest.fixture(scope="package", name="browser")
def launch_browser():
    executable = shutil.which("chromium")
    assert executable, "these tests need chromium on PATH; tools/test installs it"
    with sync_playwright() as playwright:
        # Chromium will not start its sandbox as root.
        yield playwright.chromium.launch(
            executable_path=executable, chromium_sandbox=os.geteuid() > 0
        )


@pytest.fixture(name="open_report")
def create_report_opener(browser):
    """Open reports offline. The test fails if a page logs a message or requests a resource."""
    errors, contexts = [], []

    def open_report(path, **context_options):
        contexts.append(browser.new_context(offline=True, **context_options))
        page, url = contexts[-1].new_page(), path.as_uri()
        page.on("pageerror", errors.append)
        page.on("console", lambda message: errors.append(message.text))
        page.on("request", lambda request: request.url == url or errors.append(request.url))
        page.goto(url)
        return page

    yield open_report
    for context in contexts:
        context.close()
    assert not errors


@pytest.fixture(scope="package", name="root")
def create_runs(tmp_path_factory):
    """A directory with a database `db`, runs `aware` and `plain`, and `plain`'s `predictions`."""
    root = tmp_path_factory.mktemp("report")
    write_database(root / "db", LABEL_SET, make_samples(14, 60, seed=0))
    data = "--data", root / "db"
    for model, name in (("small-segaware", "aware"), ("small", "plain")):
        run_cli("train", model, *data, "--out", root / name, "--iterations", 60, "--crop", 33)
    run_cli("predict", root / "plain", *data, "--out", root / "predictions")
    return root
