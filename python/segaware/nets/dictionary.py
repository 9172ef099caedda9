"""The layer dictionary of `multiscale` and `conv-deconv`. This module does not import Caffe.

The fields of these classes are also the keys of the TOML file.
"""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

from segaware.utils.error_reporting import report_file_errors
from segaware.utils.errors import UserError

MAX_BYTES = 2**16
_MAX_FILTER_COUNT = 4096
_MAX_STAGE_COUNT = 16
_STRIDES = (1, 2, 4, 8)


@dataclass(frozen=True)
class Block:
    """Convolutions, each with a ReLU. A scale is the standard deviation of the initial values."""

    filters: int
    convolutions: int = 1
    kernel: int = 3
    weight_scale: float | None = None
    bias_scale: float | None = None

    def __post_init__(self) -> None:
        _validate_count("filters", self.filters, _MAX_FILTER_COUNT)
        _validate_count("convolutions", self.convolutions, 16)
        _validate_window("kernel", self.kernel)
        _validate_scales(self.weight_scale, self.bias_scale)


@dataclass(frozen=True)
class Stage(Block):
    """A block and its pooling. `stride` is the first convolution's, and `pool=1` is no pooling."""

    stride: int = 1
    pool: int = 3
    pool_stride: int | None = None
    mirror_kernel: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _validate_window("pool", self.pool)
        if self.mirror_kernel is not None:
            _validate_window("mirror_kernel", self.mirror_kernel)
        _validate_choice("stride", self.stride, _STRIDES)
        if self.pool_stride is not None:
            _validate_choice("pool_stride", self.pool_stride, _STRIDES)
        for name, stride, window_size in (
            ("stride", self.stride, self.kernel),
            ("pool_stride", self.effective_pool_stride, self.pool),
        ):
            if stride > window_size:
                raise UserError(
                    f"a {name} of {stride} would skip pixels, with a window of size {window_size}"
                )

    @property
    def effective_pool_stride(self) -> int:
        return self.pool_stride or min(2, self.pool)


@dataclass(frozen=True)
class Layers:
    """None keeps the model's default. The scales apply to every block that sets none."""

    stages: tuple[Stage, ...] | None = None
    pooling: Literal["max", "2-norm"] | None = None
    classifier: Literal["linear", "two-layer"] | None = None
    hidden: int | None = None
    dropout: float | None = None
    weight_scale: float | None = None
    bias_scale: float | None = None
    pyramid: Literal["gaussian", "laplacian"] | None = None
    levels: int | None = None
    code: Block | None = None

    def __post_init__(self) -> None:
        if self.stages is not None and not 1 <= len(self.stages) <= _MAX_STAGE_COUNT:
            raise UserError(f"expected 1 to {_MAX_STAGE_COUNT} stages, got {len(self.stages)}")
        for name, choices in (
            ("pooling", ("max", "2-norm")),
            ("classifier", ("linear", "two-layer")),
            ("pyramid", ("gaussian", "laplacian")),
        ):
            if (choice := getattr(self, name)) is not None:
                _validate_choice(name, choice, choices)
        for name, maximum in (("hidden", _MAX_FILTER_COUNT), ("levels", 8)):
            if (count := getattr(self, name)) is not None:
                _validate_count(name, count, maximum)
        if self.dropout is not None and not (_is_number(self.dropout) and 0 <= self.dropout < 1):
            raise UserError(f"dropout must be at least 0 and below 1, got {self.dropout!r}")
        _validate_scales(self.weight_scale, self.bias_scale)

    @classmethod
    def create_from_dict(cls, table: dict[str, Any]) -> Layers:
        """Create the dictionary from parsed TOML or JSON."""
        table = dict(table)
        if (stages := table.get("stages")) is not None:
            if not isinstance(stages, list | tuple):
                raise UserError("stages must be a list of tables, each headed [[stages]]")
            table["stages"] = tuple(
                _parse_table(Stage, stage, f"stage {number}: ")
                for number, stage in enumerate(stages, start=1)
            )
        if table.get("code") is not None:
            table["code"] = _parse_table(Block, table["code"], "code: ")
        return _parse_table(cls, table, "")


def read_layers(path: str | Path) -> Layers:
    with report_file_errors(Path(path), "read it"), Path(path).open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    try:
        if len(content) > MAX_BYTES:
            raise UserError(f"not a layer dictionary; it is over {MAX_BYTES // 2**10} KB")
        table = tomllib.loads(content.decode("utf-8-sig"))
        if not table:
            raise UserError("sets nothing")
        return Layers.create_from_dict(table)
    except UnicodeDecodeError:
        raise UserError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path}: not valid TOML: {error}") from None
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def _parse_table[T: (Block, Stage, Layers)](table_type: type[T], table: object, prefix: str) -> T:
    """`prefix` locates a nested table in error messages, and is empty for the top-level one."""
    if not isinstance(table, dict):
        raise UserError(f"{prefix}must be one table of settings, got {table!r}")
    names = [field.name for field in fields(table_type)]
    for key in table:
        if key not in names:
            if prefix and key in (field.name for field in fields(Layers)):
                raise UserError(f"{prefix}{key} is set for the whole net, above the first table")
            raise UserError(f"{prefix}no setting is named {key!r}; there are {', '.join(names)}")
    if "filters" in names and "filters" not in table:
        raise UserError(f"{prefix}filters is missing")
    try:
        return table_type(**table)
    except UserError as error:
        raise UserError(f"{prefix}{error}") from None


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _validate_count(name: str, value: int, maximum: int) -> None:
    if type(value) is not int or not 1 <= value <= maximum:
        raise UserError(f"{name} must be an integer from 1 to {maximum}, got {value!r}")


def _validate_window(name: str, size: int) -> None:
    _validate_count(name, size, 31)
    if size % 2 == 0:
        raise UserError(f"{name} must be odd, so that its window has a center pixel; got {size}")


def _validate_choice(name: str, value: object, choices: Sequence[object]) -> None:
    if type(value) is not type(choices[0]) or value not in choices:
        raise UserError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")


def _validate_scales(weight_scale: float | None, bias_scale: float | None) -> None:
    def is_valid(scale: float) -> bool:
        return _is_number(scale) and 1e-12 <= scale <= 1000

    if weight_scale is not None and not is_valid(weight_scale):
        raise UserError(f"weight_scale must be from 1e-12 to 1000, got {weight_scale!r}")
    if bias_scale is not None and not (_is_number(bias_scale) and is_valid(bias_scale or 1)):
        raise UserError(f"bias_scale must be 0, or from 1e-12 to 1000; got {bias_scale!r}")
