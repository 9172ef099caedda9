"""Reading a mask file as labels. An ambiguous mask raises an error."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from segaware.data.decoders import decode_raster, open_image_file, read_palette
from segaware.data.label_mapping import LabelMapping
from segaware.data.label_set import UINT8_VOID, Color, Labels
from segaware.data.raster import Raster
from segaware.data.run_length import RunLengthEncoding
from segaware.utils.error_reporting import format_truncated_list
from segaware.utils.errors import FileError, UserError

_BLACK, _WHITE = (0, 0, 0), (255, 255, 255)
# The gray levels of VOC's 20 object colors and of its void color.
_VOC_LUMINANCES = {38, 75, 113, 15, 53, 90, 128, 19, 57, 94, 132, 34, 72, 109, 147, 76, 151, 220}
_ANTIALIASING_HINT = "export it without anti-aliasing, and resize it by nearest neighbor only"


class _MaskFormatError(Exception):
    """The message has the cause and a hint. `read_mask` adds the path."""


def read_mask(path: Path, mapping: LabelMapping) -> Labels:
    with open_image_file(path) as file:
        raster = decode_raster(file, path)
    try:
        _validate_raster(raster)
        is_rgb = raster.samples.ndim == 3
        pixels = _pack_colors(raster.samples) if is_rgb else raster.samples
        runs = RunLengthEncoding.create_from_array(pixels)
        values = runs.values.tolist()
        if raster.palette:
            return runs.map_values(
                _map_palette_indices([*map(int, values)], raster.palette, mapping)
            )
        if is_rgb:
            colors = [(value & 255, value >> 8 & 255, value >> 16) for value in values]
            return runs.map_values(_map_rgb_pixels(colors, mapping))
        if raster.format == "PBM":
            return runs.map_values(_map_pbm_bits(values, mapping))
        if pixels.dtype == bool:
            return runs.map_values(_map_bilevel_values([255 * bit for bit in values], mapping))
        labels = _map_gray_levels(values, mapping)
        if not (mapping.is_trusted or mapping.are_values_declared):
            _validate_not_antialiased(pixels, runs)
        return runs.map_values(labels)
    except _MaskFormatError as error:
        raise FileError(path, str(error)) from None


def find_largest_palette(paths: Iterable[Path], mapping: LabelMapping) -> list[Color]:
    """Return the palette with the most distinct entries, preferring one that is not gray."""
    largest: list[Color] = []
    for path in paths:
        try:
            palette = read_palette(path)
        except UserError:
            continue  # `build_database` reports this error.
        is_gray_ramp = all(color == (index,) * 3 for index, color in enumerate(palette))
        if not (is_gray_ramp or _is_blank(palette) or mapping.map_prediction_palette(palette)):
            largest = max(largest, palette, key=lambda p: (not _is_grayscale(p), len(set(p))))
    return largest


def _validate_raster(raster: Raster) -> None:
    if raster.is_lossy:
        raise _MaskFormatError(
            f"is a {raster.format} file, and lossy compression changes labels. "
            "Export the mask again from its original, as PNG."
        )
    if raster.converted_from:
        raise _MaskFormatError(
            f"uses the color space {raster.converted_from}. Save it as gray, palette or RGB."
        )
    if raster.samples.ndim == 3 and raster.samples.dtype != np.uint8:
        raise _MaskFormatError(
            f"has several {8 * raster.samples.itemsize}-bit channels. "
            "Save it as 16-bit gray, or with 8 bits."
        )
    # A transparent palette entry or value only affects display: the sample is still stored.
    alpha = None if raster.is_alpha_keyed else raster.alpha
    if alpha is not None and alpha.min() < raster.alpha_max_value:
        raise _MaskFormatError(
            "has transparent pixels, which could be background, void or anti-aliased edges. "
            "Fill them with a class color or the void color, and save it opaque."
        )


def _pack_colors(samples: NDArray[np.uint8]) -> NDArray[Any]:
    """Return H x W integers, with red as the low byte."""
    padded = np.asarray(Image.fromarray(samples).convert("RGBX"))
    return np.asarray(padded.view("<u4")[..., 0] & 0xFFFFFF)


def _is_blank(palette: Sequence[Color]) -> bool:
    return len(palette) > 1 and len(set(palette)) == 1


def _map_pbm_bits(bits: Sequence[bool], mapping: LabelMapping) -> list[int]:
    """Map by color only: PBM stores 1 for black, and only some writers invert masks to match."""
    if _BLACK not in mapping.color_to_label or _WHITE not in mapping.color_to_label:
        raise _MaskFormatError(
            "is a PBM, which stores 1 for black, so class 1 could be black or white. Save it as "
            f"PNG, or give two classes the colors #000000 and #ffffff in {mapping.source_name}."
        )
    return [mapping.color_to_label[_BLACK if bit else _WHITE] for bit in bits]


def _is_grayscale(colors: Iterable[Color]) -> bool:
    return all(red == green == blue for red, green, blue in colors)


def _map_bilevel_values(levels: Sequence[int], mapping: LabelMapping) -> list[int]:
    """Map a 1-bit mask. White is the class with the value 255, or else the second of two."""
    if _BLACK in mapping.color_to_label and _WHITE in mapping.color_to_label:
        return [mapping.color_to_label[_WHITE if level else _BLACK] for level in levels]
    is_white_void = mapping.value_to_label.get(255) == mapping.label_set.void_label
    # The stored bit is 1, but optimizers also reduce a mask of 0 and 255 to one bit.
    is_one_a_class = mapping.value_to_label.get(1) in range(mapping.label_set.class_count)
    if 255 not in levels or not (is_white_void or is_one_a_class):
        return _look_up_values(levels, mapping)
    if is_white_void and mapping.label_set.class_count == 2:
        return _look_up_values([level // 255 for level in levels], mapping)
    raise _MaskFormatError(
        f"is black and white, but there are {mapping.label_set.class_count} classes in "
        f"{mapping.source_name}, so white could be any of them or void. Save it as 8-bit gray."
    )


def _map_palette_indices(
    indices: Sequence[int], palette: Sequence[Color], mapping: LabelMapping
) -> list[int]:
    if values := mapping.map_prediction_palette(palette):
        return _look_up_values(indices, replace(mapping, value_to_label=values))
    if mapping.is_trusted:
        return _look_up_values(indices, mapping)
    # Scripts save indices with no palette, or a blank one.
    if indices[-1] >= len(palette) or _is_blank(palette):
        return _look_up_values(indices, mapping)
    used_colors = [palette[index] for index in indices]
    if used_colors == [(index,) * 3 for index in indices] and _is_grayscale(palette):
        return _map_gray_levels(indices, mapping)
    # PNG optimizers save a gray mask with a palette of only the levels that it uses.
    is_gray = _is_grayscale(palette) and len(set(used_colors)) == len(used_colors)
    if is_gray and all(level in mapping.value_to_label for level, _, _ in palette):
        levels = [level for level, _, _ in used_colors]
        if set(palette) == {_BLACK, _WHITE}:
            return _map_bilevel_values(levels, mapping)
        return _map_gray_levels(levels, mapping)
    if mapping.color_to_label:
        void_label = mapping.label_set.void_label
        # VOC's convention: index 255 is void, whatever its palette color is.
        if (
            used_colors[-1] not in mapping.color_to_label
            and mapping.value_to_label.get(indices[-1]) == void_label
        ):
            return [*_look_up_colors(used_colors[:-1], mapping), void_label]
        return _look_up_colors(used_colors, mapping)
    for index, color, shared_color in zip(
        indices, used_colors, _get_shared_colors(indices, mapping), strict=False
    ):
        if color != shared_color:
            raise _MaskFormatError(
                f"shows index {index} as {_format_color(color)} and other masks show it as "
                f"{_format_color(shared_color)}, so indices may not be classes. Give each class "
                f"its color in {mapping.source_name}."
            )
    return _look_up_values(indices, mapping)


def _get_shared_colors(indices: Sequence[int], mapping: LabelMapping) -> list[Color]:
    return [mapping.shared_palette[i] for i in indices if i < len(mapping.shared_palette)]


def _map_rgb_pixels(colors: Sequence[Color], mapping: LabelMapping) -> list[int]:
    unlisted = {color for color in colors if color not in mapping.color_to_label}
    if not unlisted or not _is_grayscale(colors):
        return _look_up_colors(colors, mapping)
    levels = [level for level, _, _ in colors]
    if not mapping.color_to_label:
        return _map_gray_levels(levels, mapping)
    # Pure black and white are more likely unlisted colors than the values 0 and 255.
    is_unlisted_color = {*colors} <= {_BLACK, _WHITE} and (
        _BLACK in unlisted or not mapping.is_void_declared
    )
    if all(level in mapping.value_to_label for level in levels) and (
        mapping.is_trusted or not is_unlisted_color
    ):
        return _map_gray_levels(levels, mapping)
    return _look_up_colors(colors, mapping)


def _map_gray_levels(levels: Sequence[int], mapping: LabelMapping) -> list[int]:
    colors = [(level, level, level) for level in levels]
    if _is_grayscale(mapping.color_to_label) and all(
        color in mapping.color_to_label for color in colors
    ):
        return _look_up_colors(colors, mapping)
    labels = _look_up_values(levels, mapping)
    class_names, void_label = mapping.label_set.class_names, mapping.label_set.void_label
    is_void_assumed = (
        levels[-1] >= UINT8_VOID and labels[-1] == void_label and not mapping.is_void_declared
    )
    if len(class_names) == 2 and 1 not in labels and is_void_assumed and not mapping.is_trusted:
        raise _MaskFormatError(
            f"has only the values {format_truncated_list(levels)}, so {levels[-1]} could be "
            f"'{class_names[1]}' or void. In {mapping.source_name}, write the line "
            f"'{levels[-1]} {class_names[1]}' or add the line '{levels[-1]} void'."
        )
    return labels


def _look_up_values(values: Sequence[int], mapping: LabelMapping) -> list[int]:
    unknown = [value for value in values if value not in mapping.value_to_label]
    if not unknown:
        return [mapping.value_to_label[value] for value in values]
    if all({value - 1, value, value + 1} & _VOC_LUMINANCES for value in unknown) and 220 in unknown:
        hint = "These are VOC's colors converted to gray. Use the original palette files."
    elif mapping.unknown_value_hint:
        hint = mapping.unknown_value_hint
    elif mapping.is_trusted:
        max_label = mapping.label_set.class_count - 1
        hint = f"Expected labels from 0 to {max_label}."
        if mapping.label_set.mask_values:
            mask_values = format_truncated_list(mapping.label_set.mask_values)
            hint += f" Alternatively, every file must use the values {mask_values}."
    else:
        hint = (
            f"List each value there, as in '{unknown[-1]} name'. "
            f"If it is interpolated, {_ANTIALIASING_HINT}."
        )
    raise _MaskFormatError(
        f"has values that match no class in {mapping.source_name}: "
        f"{format_truncated_list(unknown)}. {hint}"
    )


def _look_up_colors(colors: Sequence[Color], mapping: LabelMapping) -> list[int]:
    unknown = [_format_color(color) for color in colors if color not in mapping.color_to_label]
    if not unknown:
        return [mapping.color_to_label[color] for color in colors]
    if mapping.is_trusted:
        hint = "Save the labels as a gray or palette PNG."
    else:
        hint = (
            f"List each color there, as in 'name {unknown[-1]}'. "
            f"If it is interpolated, {_ANTIALIASING_HINT}."
        )
    raise _MaskFormatError(
        f"has colors that match no class in {mapping.source_name}: "
        f"{format_truncated_list(unknown)}. {hint}"
    )


def _format_color(color: Color) -> str:
    return "#" + bytes(color).hex()


def _validate_not_antialiased(pixels: NDArray[Any], runs: RunLengthEncoding) -> None:
    """Detect smoothed edges: one from 0 to 2 leaves a line of 1, a valid but incorrect label."""
    if len(runs.values) < 3:
        return
    is_on_ramp = np.zeros(pixels.shape, bool)
    for values, flags in ((pixels, is_on_ramp), (pixels.T, is_on_ramp.T)):
        for left, right in ((1, 1), (1, 2), (2, 1)):  # Lines one or two pixels thick.
            before, center, after = (
                values[: -left - right],
                values[left:-right],
                values[left + right :],
            )
            is_rising = (before < center) & (center < after)
            flags[left:-right] |= is_rising | (before > center) & (center > after)
    ramp_values = np.searchsorted(runs.values, pixels[is_on_ramp])
    if ramp_values.size > pixels.size / 4:  # A pattern, and not the edges of regions.
        return
    ramp_counts, counts = np.bincount(ramp_values, minlength=len(runs.values)), runs.count_values()
    if interpolated := runs.values[(counts >= 30) & (ramp_counts >= 0.9 * counts)].tolist():
        raise _MaskFormatError(
            f"looks anti-aliased: {format_truncated_list(interpolated)} occur only in thin lines "
            f"between a lower and a higher value. If so, {_ANTIALIASING_HINT}. If the lines are "
            "intended, number the classes in the class list, as in '0 background'."
        )
