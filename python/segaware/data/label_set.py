"""Class names, class colors and the void label."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from segaware.utils.errors import UserError

Color = tuple[int, int, int]
Pixels = NDArray[np.uint8]  # H x W x 3, RGB
Labels = NDArray[np.uint16]  # H x W

UINT8_VOID = 255
UINT16_VOID = 65535
VOID_COLOR: Color = (224, 224, 192)
_VOID_SYNONYM = re.compile(r"void(label)?|(ignore|(un|not)(labell?ed|annotated)).*|dontcare|nodata")


@dataclass(frozen=True)
class LabelSet:
    """Classes 0 to N-1, each with a name and a color, and the label of unlabeled pixels."""

    class_names: tuple[str, ...]
    palette: tuple[Color, ...]
    void_label: int = UINT8_VOID
    # Each class's value in the user's masks. Empty if those values are the labels themselves.
    mask_values: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        class_count = len(self.class_names)
        values = tuple(self.mask_values)
        if values and not len(values) == len(set(values)) == class_count:
            raise UserError(f"mask_values must have {class_count} distinct values, got {values}")
        object.__setattr__(
            self, "mask_values", () if values == tuple(range(class_count)) else values
        )
        if len(self.palette) != class_count:
            raise UserError(f"palette must have {class_count} colors, got {len(self.palette)}")
        if not class_count <= self.void_label <= UINT16_VOID:
            raise UserError(
                f"void_label must be from {class_count} to {UINT16_VOID}, got {self.void_label}"
            )

    @classmethod
    def from_names(cls, names: Sequence[str], palette: Sequence[Color] | None = None) -> LabelSet:
        """`palette` defaults to VOC's. The void label is 255, or 65535 if 255 is a class."""
        colors = palette or [compute_voc_color(label) for label in range(len(names))]
        void_label = UINT8_VOID if len(names) <= UINT8_VOID else UINT16_VOID
        return cls(tuple(names), tuple(colors), void_label)

    @property
    def class_count(self) -> int:
        return len(self.class_names)


def validate_label_set(label_set: object) -> None:
    if not isinstance(label_set, LabelSet):
        raise UserError(
            f"`label_set` must be a LabelSet, got {type(label_set).__name__}; "
            "LabelSet.from_names creates one"
        )


def normalize_class_name(name: str) -> str:
    """Return `name` without case, spaces or punctuation, as 'ignore' for '__Ignore__'."""
    return re.sub(r"[\W_]", "", name.casefold())


def is_void_synonym(name: str) -> bool:
    return bool(_VOID_SYNONYM.fullmatch(normalize_class_name(name)))


def compute_voc_color(label: int) -> Color:
    """PASCAL VOC's color map: bit 3 * i + c of `label` becomes bit 7 - i of channel c."""
    red, green, blue = (
        sum((label >> (3 * bit + channel) & 1) << (7 - bit) for bit in range(8))
        for channel in range(3)
    )
    return red, green, blue


def colourise(labels: NDArray[np.integer], label_set: LabelSet) -> Pixels:
    """Return an RGB image of the class colors. Labels past the last class get `VOID_COLOR`."""
    colors = np.array([*label_set.palette, VOID_COLOR], np.uint8)
    return colors.take(labels, axis=0, mode="clip")


# In an instance database, 0 is background and each image's objects are numbered from 1.
INSTANCE_LABEL_SET = LabelSet(
    ("background", "objects"), (compute_voc_color(0), compute_voc_color(1)), UINT16_VOID
)
