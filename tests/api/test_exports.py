"""What `import segaware` exports, and what it loads."""

import inspect
import subprocess
import sys

import pytest

import segaware
from segaware import api


def test_import_does_not_load_dependencies():
    code = "import sys, segaware; dir(segaware); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"caffe", "numpy", "PIL", "segaware.api"} & set(modules)


def test_every_api_function_is_exported():
    functions = {
        name: function
        for name, function in inspect.getmembers(api, inspect.isfunction)
        if function.__module__ == api.__name__ and not name.startswith("_")
    }
    assert set(segaware.__all__) == {"UserError", *functions} <= set(dir(segaware))
    assert all(getattr(segaware, name) is function for name, function in functions.items())


def test_unknown_name_raises_attribute_error():
    with pytest.raises(AttributeError, match="has no attribute 'evaluate_models'"):
        _ = segaware.evaluate_models
