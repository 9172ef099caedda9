"""Segmentation-aware networks on Caffe: from a raw data set to a trained, scored model.

The functions of `segaware.api` are exported lazily, because importing them loads Caffe and NumPy.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from segaware.utils.errors import UserError

__all__ = [
    "UserError",
    "compare_models",
    "evaluate_model",
    "generate_net",
    "load_model",
    "overlay_labels",
    "train_model",
    "tune_refiner",
]

if TYPE_CHECKING:
    from segaware.api import (
        compare_models,
        evaluate_model,
        generate_net,
        load_model,
        overlay_labels,
        train_model,
        tune_refiner,
    )
else:  # A type checker that saw __getattr__ would accept any misspelled name.

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("segaware.api"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
