"""docs/architecture.md agrees with the code."""

import re
import sys
import tomllib
from types import ModuleType

from manual.pages import Page
from support.build_paths import ROOT
from support.cli import run_cli
from support.training import run_training

from segaware.nets import registry

PAGE = Page(ROOT / "docs/architecture.md")


def test_package_table_matches_import_contract():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    (contract,) = settings["tool"]["importlinter"]["contracts"]
    expected = [layer.split(" | ") for layer in contract["layers"] if layer != "__main__"]
    first_cells = re.findall(r"^\| (`\w+`(?:, `\w+`)*) \|", PAGE.path.read_text(), re.MULTILINE)
    assert [re.findall(r"\w+", cell) for cell in first_cells] == expected


def test_example_model_trains_and_evaluates(shapes_database, tmp_path, monkeypatch):
    module = ModuleType("segaware.nets.models.shallow")
    exec(PAGE.list_code_blocks("python")[0].text, vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    entry = re.sub(r"(?m)^\+", "", PAGE.list_code_blocks("diff")[0].text)
    monkeypatch.setitem(registry.MODELS, "shallow", eval(f"{{{entry}}}", vars(registry))["shallow"])
    run = run_training(shapes_database, tmp_path, model="shallow")
    assert "mean IoU" in run_cli("eval", run, "--data", shapes_database)
