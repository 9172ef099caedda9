"""The options of a net and its solver. This module does not import Caffe."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Literal, TypedDict, get_args

from segaware.nets.dictionary import Layers, read_layers
from segaware.utils.errors import UserError

MAX_CROP_SIZE = 4097
MAX_EMBEDDING_DIM = 1024
INT32_MAX = 2**31 - 1

Backbone = Literal["resnet18", "resnet34", "resnet50", "resnet101"]
BatchStatistics = Literal["frozen", "live"]
ClassWeighting = Literal["balanced", "sqrt"]
EmbeddingType = Literal["vgg", "fast"]
Head = Literal["none", "bilateral", "crf"]
Loss = Literal["cross-entropy", "dice", "cross-entropy+dice"]
OutputStride = Literal[8, 16]
Supervision = Literal["all", "final"]

CHOICES: Mapping[str, tuple[Any, ...]] = {
    "backbone": get_args(Backbone),
    "batch_statistics": get_args(BatchStatistics),
    "embedding_type": get_args(EmbeddingType),
    "head": get_args(Head),
    "loss": get_args(Loss),
    "output_stride": get_args(OutputStride),
    "supervision": get_args(Supervision),
}
_INTEGER_RANGES = {
    "max_iter": (0, INT32_MAX),
    "batch_size": (1, 2**16),
    "iter_size": (1, 2**16),
    "crop_size": (9, MAX_CROP_SIZE),
    "lr_steps": (1, 100),
    "warmup_iter": (0, INT32_MAX),
    "seed": (0, INT32_MAX),
    "snapshot_interval": (1, INT32_MAX),
    "embedding_dim": (1, MAX_EMBEDDING_DIM),
}
_BOOLEAN_OPTIONS = (
    "mirror",
    "tune_embedding",
    "per_filter",
    "mask_pooling",
    "seg_aware",
    "rare_class_crops",
    "prior_bias",
    "compensate_weights",
)


class OptionValues(TypedDict, total=False):
    """The fields of `Options` as keyword arguments, for `Options.create_from_dict`."""

    max_iter: int | None
    batch_size: int | None
    iter_size: int | None
    crop_size: int | Sequence[int] | None
    scale: Sequence[float] | None
    mirror: bool | None
    lr: float | None
    lr_steps: int | None
    seed: int | None
    snapshot_interval: int | None
    class_weights: Sequence[float] | ClassWeighting | None
    embedding_dim: int | None
    supervision: Supervision | None
    tune_embedding: bool | None
    head: Head | None
    per_filter: bool | None
    mask_pooling: bool | None
    fc6_hardness: float | None
    filter_after: Sequence[str] | None
    layers: Layers | str | Path | None
    seg_aware: bool | None
    output_blob: str | None
    backbone: Backbone | None
    output_stride: OutputStride | None
    batch_statistics: BatchStatistics | None
    embedding_type: EmbeddingType | None
    warmup_iter: int | None
    loss: Loss | None
    rare_class_crops: bool | None
    prior_bias: bool | None
    compensate_weights: bool | None


@dataclass(frozen=True)
class Options:
    """A field that is None keeps the value of the model or of the solver file."""

    max_iter: int | None = None
    batch_size: int | None = None
    iter_size: int | None = None
    crop_size: int | tuple[int, int] | None = None  # A pair is (height, width).
    scale: tuple[float, float] | None = None
    mirror: bool | None = None
    lr: float | None = None
    lr_steps: int | None = None
    seed: int | None = None
    snapshot_interval: int | None = None
    class_weights: tuple[float, ...] | ClassWeighting | None = None
    embedding_dim: int | None = None
    supervision: Supervision | None = None
    tune_embedding: bool | None = None
    head: Head | None = None
    per_filter: bool | None = None
    mask_pooling: bool | None = None
    fc6_hardness: float | None = None
    filter_after: tuple[str, ...] | None = None
    layers: Layers | None = None
    seg_aware: bool | None = None
    output_blob: str | None = None
    backbone: Backbone | None = None
    output_stride: OutputStride | None = None
    batch_statistics: BatchStatistics | None = None
    embedding_type: EmbeddingType | None = None
    warmup_iter: int | None = None
    loss: Loss | None = None
    rare_class_crops: bool | None = None
    prior_bias: bool | None = None
    compensate_weights: bool | None = None

    @classmethod
    def create_from_dict(cls, values: Mapping[str, Any]) -> Options:
        """Create options from keyword arguments, or from the values of argparse or JSON.

        Lists and NumPy values are converted. `layers` may be a dict or the path of a TOML file.
        """
        names = [field.name for field in fields(cls)]
        if unknown := [name for name in values if name not in names]:
            raise UserError(f"unknown option {unknown[0]!r}; expected one of {', '.join(names)}")
        values = {name: _convert_to_builtin(value) for name, value in values.items()}
        if isinstance(layers := values.get("layers"), dict):
            values["layers"] = Layers.create_from_dict(layers)
        elif isinstance(layers, str | Path):
            values["layers"] = read_layers(layers)
        if isinstance(layer_name := values.get("filter_after"), str):
            values["filter_after"] = (layer_name,)
        return cls(**values)

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is not None and (requirement := _find_violation(field.name, value)):
                raise UserError(f"`{field.name}` must be {requirement}, got {value!r}")


def _convert_to_builtin(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(map(_convert_to_builtin, value)) if isinstance(value, list | tuple) else value


def _find_violation(name: str, value: Any) -> str | None:
    """Return the requirement of the option `name` if `value` violates it."""
    if name == "crop_size" and isinstance(value, tuple):
        if len(value) != 2 or any(isinstance(size, tuple) for size in value):
            return "an integer or (height, width)"
        return _find_violation(name, value[0]) or _find_violation(name, value[1])
    if name in _INTEGER_RANGES:
        minimum, maximum = _INTEGER_RANGES[name]
        if not isinstance(value, Integral) or isinstance(value, bool):
            return "an integer"
        is_valid, requirement = minimum <= int(value) <= maximum, f"from {minimum} to {maximum}"
    elif name in CHOICES:
        choices = CHOICES[name]
        is_valid = type(value) is type(choices[0]) and value in choices
        requirement = f"one of {', '.join(map(repr, choices))}"
    elif name in _BOOLEAN_OPTIONS:
        is_valid, requirement = isinstance(value, bool), "True or False"
    elif name == "lr":
        is_valid, requirement = _is_finite(value) and value > 0, "a positive number"
    elif name == "fc6_hardness":
        is_valid, requirement = _is_finite(value) and 0 <= value <= 100, "from 0 to 100"
    elif name == "scale":
        is_pair = _is_finite_tuple(value) and len(value) == 2
        is_valid = is_pair and 1 / 16 <= value[0] <= value[1] <= 16
        requirement = "(min, max) with 1/16 <= min <= max <= 16"
    elif name == "class_weights":
        is_name = value in get_args(ClassWeighting)
        is_valid = min(value) >= 0 < max(value) if _is_finite_tuple(value) else is_name
        requirement = "'balanced', 'sqrt', or numbers that are finite, not negative, and not all 0"
    elif name == "filter_after":
        is_valid = isinstance(value, tuple) and all(isinstance(item, str) for item in value)
        requirement = "a sequence of layer names"
    elif name == "layers":
        is_valid, requirement = isinstance(value, Layers), "a layer dictionary"
    else:
        is_valid, requirement = isinstance(value, str) and bool(value), "a non-empty string"
    return None if is_valid else requirement


def _is_finite(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _is_finite_tuple(value: object) -> bool:
    return isinstance(value, tuple) and bool(value) and all(map(_is_finite, value))
