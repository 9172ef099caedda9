"""Mapping the values and colors in mask files to labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from segaware.data.label_set import UINT8_VOID, UINT16_VOID, VOID_COLOR, Color, LabelSet


@dataclass(frozen=True)
class LabelMapping:
    label_set: LabelSet
    source_name: str  # The class list or the data set, for error messages.
    value_to_label: Mapping[int, int]  # The keys are gray levels or palette indices.
    color_to_label: Mapping[Color, int] = field(default_factory=dict)
    # True for a published format. It disables the checks for ambiguous or anti-aliased masks.
    is_trusted: bool = False
    is_void_declared: bool = False
    are_values_declared: bool = False
    # The palette that all palette masks must match, if the classes have no colors.
    shared_palette: Sequence[Color] = ()
    # Replaces the default hint in the error for a value that `value_to_label` lacks.
    unknown_value_hint: str = ""

    @classmethod
    def create_from_label_set(cls, label_set: LabelSet, source_name: str) -> LabelMapping:
        """Return the mapping for masks that contain the labels themselves, or their colors."""
        values = dict.fromkeys(
            (UINT8_VOID, UINT16_VOID, label_set.void_label), label_set.void_label
        )
        values |= {label: label for label in range(label_set.class_count)}
        colors = {VOID_COLOR: label_set.void_label}
        colors |= {color: label for label, color in enumerate(label_set.palette)}
        return cls(label_set, source_name, values, colors, is_trusted=True)

    def map_prediction_palette(self, palette: Sequence[Color]) -> dict[int, int] | None:
        """Return the label of each index, if `palette` is one that `segaware predict` writes.

        Such a palette has the class colors in order, and the void color at every other index. It
        therefore identifies the classes whatever the model's `mask_values` are.
        """
        class_count, void_label = self.label_set.class_count, self.label_set.void_label
        indices = [index for index, color in enumerate(palette) if color != VOID_COLOR]
        if len(indices) != class_count or len(palette) < class_count + 2:
            return None
        colors = tuple(palette[index] for index in indices)
        if self.color_to_label and not self.is_trusted and colors != self.label_set.palette:
            return None
        void_values = {
            value: label for value, label in self.value_to_label.items() if label == void_label
        }
        return void_values | {index: label for label, index in enumerate(indices)}
