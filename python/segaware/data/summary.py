"""Describing a database as text and as a contact sheet."""

import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from segaware.data.database import Database
from segaware.data.label_set import (
    INSTANCE_LABEL_SET,
    Labels,
    LabelSet,
    colourise,
    compute_voc_color,
)
from segaware.data.records import DatabaseInfo, Sample
from segaware.utils.error_reporting import format_truncated_list
from segaware.utils.errors import FileError
from segaware.utils.png_output import save_png
from segaware.utils.tables import format_text_table

_MAX_LISTED_SIZES = 5
_TILE_SIZE = 200
_LINE_HEIGHT = 18
_COLUMN_COUNT = 3
_OBJECT_COLORS = LabelSet.from_names([""] * 255, [compute_voc_color(label) for label in range(255)])


def describe_database(info: DatabaseInfo) -> str:
    lines = [
        f"{info.sample_count:,} image{'s' * (info.sample_count != 1)}"
        + (f": {info.description}" if info.description else "")
    ]
    heights, widths = zip(*info.size_counts, strict=True)
    lines.append(
        f"Widths {min(widths)} to {max(widths)}, heights {min(heights)} to {max(heights)}. "
        "Most common: "
        + ", ".join(
            f"{w}x{h} ({n:,})" for (h, w), n in info.size_counts.most_common(_MAX_LISTED_SIZES)
        )
    )
    label_set = info.label_set
    if not info.is_labeled:
        return "\n".join([*lines, f"No labels. The set has {label_set.class_count} classes."])
    if info.instance_labels:
        lines.append("Labels number each image's objects, for training embeddings.")
    total = info.pixel_counts.total()
    rows = [*enumerate(label_set.class_names), (label_set.void_label, "void")]
    table = [["label", "class", "share", "pixels"]]
    for label, name in rows:
        pixel_count = info.pixel_counts[label]
        table.append([str(label), name, f"{pixel_count / total:.2%}", f"{pixel_count:,}"])
    lines += ["", format_text_table(table, text_columns=(1,))]
    if absent_classes := [name for label, name in rows[:-1] if not info.pixel_counts[label]]:
        lines += ["", f"No pixel has these classes: {format_truncated_list(absent_classes)}"]
    return "\n".join(lines)


def write_contact_sheet(database: Database, path: Path, sample_count: int = 24) -> None:
    """Draw `sample_count` evenly spaced images beside their labels, above a color legend."""
    if path.suffix.lower() != ".png":
        raise FileError(path, "a contact sheet is a PNG, so its name must end in .png")
    indices = (
        np.linspace(0, len(database) - 1, min(sample_count, len(database))).round().astype(int)
    )
    names = database.label_set.class_names if database.is_labeled else ()
    cell_width, cell_height = 2 * _TILE_SIZE + 8, _TILE_SIZE + _LINE_HEIGHT + 4
    legend_top, legend_columns = (
        math.ceil(len(indices) / _COLUMN_COUNT) * cell_height,
        2 * _COLUMN_COUNT,
    )
    size = (
        _COLUMN_COUNT * cell_width,
        legend_top + math.ceil(len(names) / legend_columns) * _LINE_HEIGHT,
    )
    sheet = Image.new("RGB", size, "white")
    draw, font = ImageDraw.Draw(sheet), _load_font()
    for cell_index, index in enumerate(indices):
        sample = database[index]
        left, top = (
            cell_index % _COLUMN_COUNT * cell_width,
            cell_index // _COLUMN_COUNT * cell_height,
        )
        draw.text((left + 2, top + 2), sample.id[-50:], "black", font)
        for tile_index, tile in enumerate(_render_tiles(sample, database.label_set)):
            sheet.paste(tile, (left + tile_index * _TILE_SIZE, top + _LINE_HEIGHT))
    for label, name in enumerate(names):
        left, top = (
            label % legend_columns * cell_width // 2,
            legend_top + label // legend_columns * _LINE_HEIGHT,
        )
        draw.rectangle((left + 2, top + 2, left + 14, top + 14), database.label_set.palette[label])
        draw.text((left + 20, top + 1), name[:26], "black", font)
    save_png(sheet, path)


def _load_font() -> ImageFont.FreeTypeFont:
    import matplotlib  # Pillow's default font has no accented letters.

    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 12)


def _render_tiles(sample: Sample, label_set: LabelSet) -> list[Image.Image]:
    scale = _TILE_SIZE / max(sample.image.shape[:2])
    height, width = (max(1, round(size * scale)) for size in sample.image.shape[:2])
    image = Image.fromarray(sample.image).resize((width, height))
    if sample.labels is None:
        return [image]
    label_image = _render_labels(sample.labels, label_set).resize(
        image.size, Image.Resampling.NEAREST
    )
    return [image, Image.blend(image, label_image, 0.75)]


def _render_labels(labels: Labels, label_set: LabelSet) -> Image.Image:
    if label_set == INSTANCE_LABEL_SET:
        is_object = (labels > 0) & (labels != label_set.void_label)
        labels, label_set = np.where(is_object, (labels - 1) % 254 + 1, labels), _OBJECT_COLORS
    return Image.fromarray(colourise(labels, label_set))
