"""Validating and converting the arguments of public functions. Errors name the parameter."""

from collections.abc import Iterable
from numbers import Integral
from os import PathLike
from pathlib import Path

from segaware.utils.errors import UserError


def convert_to_path(name: str, value: object) -> Path:
    if not isinstance(value, str | PathLike):
        raise UserError(f"`{name}` must be a path, got {type(value).__name__}")
    return Path(value)


def convert_to_tuple(value: object) -> tuple[object, ...]:
    """Accept None, one item or an iterable of items. A string is one item."""
    if value is None:
        return ()
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)


def validate_count(name: str, value: object, minimum: int = 1) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise UserError(f"`{name}` must be an integer, got {value!r}")
    if int(value) < minimum:
        raise UserError(f"`{name}` must be at least {minimum}, got {value}")


def validate_boolean(name: str, value: object) -> None:
    """Reject a value such as "no", which is truthy. 0, 1 and NumPy's booleans are accepted."""
    if isinstance(value, Iterable) or value not in (False, True):
        raise UserError(f"`{name}` must be True or False, got {value!r}")
