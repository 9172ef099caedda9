"""SPEC: a refiner's name with optional settings, as in `bilateral:kernel=9,dilation=4`."""

from dataclasses import dataclass
from typing import get_type_hints

from segaware.refine.dense import DenseCrf
from segaware.refine.refiner import Refiner, Unrefined
from segaware.refine.regional import GraphCut, Purity, Superpixels
from segaware.refine.windowed import Bilateral, Crf, Rgb, RgbCrf
from segaware.utils.errors import UserError

REFINER_TYPES: dict[str, type[Refiner]] = {
    refiner_type.name: refiner_type
    for refiner_type in (
        Unrefined,
        Bilateral,
        Rgb,
        Crf,
        RgbCrf,
        Superpixels,
        GraphCut,
        Purity,
        DenseCrf,
    )
}


@dataclass(frozen=True)
class Spec:
    refiner: Refiner
    # The settings that the text names. Tuning does not change them.
    explicit_settings: frozenset[str]


def parse_spec(text: str) -> Spec:
    if not isinstance(text, str):
        raise UserError(f"`refine` must be a SPEC such as 'crf', got {type(text).__name__}")
    name, _, settings_text = (part.strip() for part in text.partition(":"))
    try:
        if name not in REFINER_TYPES:
            raise UserError(f"unknown refiner; expected one of {', '.join(REFINER_TYPES)}")
        settings = _parse_settings(REFINER_TYPES[name], settings_text)
        return Spec(REFINER_TYPES[name](**settings), frozenset(settings))
    except UserError as error:
        raise UserError(f"'{text}': {error}") from None


def _parse_settings(refiner_type: type[Refiner], text: str) -> dict[str, float]:
    types = {
        name: hint for name, hint in get_type_hints(refiner_type).items() if hint in (int, float)
    }
    settings: dict[str, float] = {}
    for item in filter(str.strip, text.split(",")):
        name, _, value = (part.strip() for part in item.partition("="))
        if name not in types:
            valid = f"its settings are {', '.join(types)}" if types else "it has none"
            raise UserError(f"{refiner_type.name} has no setting '{name}'; {valid}")
        if name in settings:
            raise UserError(f"{name} is set twice")
        try:
            settings[name] = types[name](value)
        except ValueError:
            expected = "an integer" if types[name] is int else "a number"
            raise UserError(f"{name} must be {expected}, got '{value}'") from None
    return settings
