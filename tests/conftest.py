"""Fixtures that several test directories use."""

import pytest


@pytest.fixture(scope="session", name="shapes_database")
def create_shapes_database(tmp_path_factory):
    """A database of seven small images of the demo's four classes."""
    from segaware.data import write_database
    from segaware.demo.shapes import LABEL_SET, make_samples

    path = tmp_path_factory.mktemp("shapes") / "shapes.lmdb"
    write_database(path, LABEL_SET, make_samples(7, 40, seed=0))
    return path
