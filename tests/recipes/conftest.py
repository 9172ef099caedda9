import pytest
from recipes.small_recipe import create_stages

from segaware.data import write_database
from segaware.demo.shapes import LABEL_SET, make_samples
from segaware.recipes import runner
from segaware.recipes.config import RecipeConfig


@pytest.fixture(scope="session", name="validation_database")
def create_validation_database(tmp_path_factory):
    """Three images that are not in `shapes_database`."""
    path = tmp_path_factory.mktemp("validation") / "val.lmdb"
    write_database(path, LABEL_SET, make_samples(3, 40, seed=1))
    return path


@pytest.fixture(name="config")
def configure_small_recipe(shapes_database, validation_database, tmp_path, monkeypatch):
    """A configuration whose recipe is replaced by that of `small_recipe`."""
    monkeypatch.setattr(runner, "create_stages", create_stages)
    directory = tmp_path / "out"
    return RecipeConfig("thesis", shapes_database, validation_database, directory, max_trials=3)
