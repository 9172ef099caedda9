"""The thesis's figures, as images for use in a paper."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import batched, cycle
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from numpy.typing import NDArray
from PIL import Image

from segaware.data import LabelSet, Sample
from segaware.data.label_set import Pixels, colourise
from segaware.evaluation.counts import TRIMAP_WIDTHS, compute_boundary_distance
from segaware.report.charts import Chart
from segaware.report.embedding import EmbeddingView, select_display_region
from segaware.report.gallery import PredictedSample, list_largest_classes
from segaware.report.masks import compute_masks, select_points_near_edges
from segaware.utils.tables import sanitize_text

# The color (as in style.css) and marker of each subject. Markers are for grayscale printing.
_CURVE_STYLES = {
    "A": ("#b95c08", "o"),
    "B": ("#2463d1", "s"),
    "C": ("#14794a", "^"),
    "D": ("#8a46c9", "v"),
    "E": ("#c92f7b", "D"),
    "F": ("#1b2330", "P"),
}
LETTERS = "".join(_CURVE_STYLES)
_STYLE = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # A name may contain dollar signs.
}
_DPI = 220
_CELL_WIDTH, _GAP = 1.7, 0.05  # In inches, as are all positions and sizes here.
_MARKER_COLOR = "#ff2846"
_DISPLAYED_HALF_WIDTHS = (3, 10)
_MAX_LEGEND_CLASSES = 30


@contextmanager
def _apply_figure_style() -> Iterator[None]:
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


@_apply_figure_style()
def draw_trimap_figure(
    sample: Sample, void_label: int, charts: Sequence[Chart], names: Mapping[str, str]
) -> Image.Image:
    """Draw Figure 4.2, and beside it each subject's gain over the first."""
    assert sample.labels is not None
    figure, region = _create_figure(), select_display_region(sample.labels)
    distance = compute_boundary_distance(sample.labels, max(_DISPLAYED_HALF_WIDTHS) + 1)[region]
    panels: dict[str, NDArray[Any]] = {"Image": sample.image[region]}
    for width in _DISPLAYED_HALF_WIDTHS:
        panels[f"Half-width {width}"] = (distance <= width) & (sample.labels[region] != void_label)
    for row, (title, pixels) in enumerate(panels.items()):
        _draw_image(_add_axes(figure, 0, 1.3 * row, 1.4, 1.05), pixels, title)
    for column, chart in enumerate(charts):
        axes = _add_axes(figure, 2.1 + 4.3 * column, 0, 3.4, 3.25)
        _plot_chart(axes, chart)
        if column == 0:
            labels = [_wrap_label(names[key], 45) for key in chart.curves]
            anchor = -0.02, -0.16
            axes.legend(axes.get_lines(), labels, ncols=2, loc="upper left", bbox_to_anchor=anchor)
        else:
            axes.set_ylabel("Gain (points), with a paired 95% interval")
            axes.axhline(0, color=_CURVE_STYLES[LETTERS[0]][0], linewidth=1)
            axes.set_title(_wrap_label(f"Over {names[LETTERS[0]]}", 50))
    if not charts:
        figure.text(2.1, -1.8, "This set has no edges between classes.")
    return _render_figure(figure)


@_apply_figure_style()
def draw_predictions_figure(
    samples: Sequence[PredictedSample], names: Sequence[str], label_set: LabelSet
) -> Image.Image:
    """Draw Figure 4.3."""
    figure = _create_figure()
    rows = [
        [
            each.image,
            *(colourise(labels, label_set) for labels in (*each.predictions, each.ground_truth)),
        ]
        for each in samples
    ]
    bottom = _draw_grid(figure, rows, ["Image", *names, "Ground truth"])
    classes = list_largest_classes(samples, label_set, label_set.class_count)
    entries = [
        (label, label_set.class_names[label]) for label in sorted(classes[:_MAX_LEGEND_CLASSES])
    ]
    if any((each.ground_truth == label_set.void_label).any() for each in samples):
        entries.append((label_set.void_label, "unlabeled"))
    colors = colourise(np.array([label for label, _ in entries]), label_set) / 255
    labels = [_wrap_label(name, 24) for _, name in entries]
    widths = [0.45 + 0.075 * max(map(len, label.split("\n"))) for label in labels]
    width = len(rows[0]) * (_CELL_WIDTH + _GAP)
    figure.legend(
        [Patch(facecolor=color, edgecolor="0.5", linewidth=0.4) for color in colors],
        labels,
        title=f"The {_MAX_LEGEND_CLASSES} largest classes"
        if classes[_MAX_LEGEND_CLASSES:]
        else None,
        loc="upper center",
        bbox_to_anchor=(width / 2, -bottom),
        ncols=len(labels) if sum(widths) < width else int(width / max(widths)),
        handlelength=1,
        columnspacing=1.4,
    )
    return _render_figure(figure)


@_apply_figure_style()
def draw_embeddings_figure(pairs: Sequence[tuple[Pixels, Pixels]]) -> Image.Image:
    """Draw Figure 3.2 from (image, embedding colors) pairs, with two pairs per row."""
    figure = _create_figure()
    top = 0.0
    for row_pairs in batched(pairs, 2, strict=False):
        row = [pixels for pair in row_pairs for pixels in pair]
        aspects = [min(3, max(0.3, pixels.shape[1] / pixels.shape[0])) for pixels in row]
        left, height = 0.0, len(row) * _CELL_WIDTH / sum(aspects)  # Full rows have equal widths.
        for pixels, aspect, title in zip(row, aspects, cycle(["Image", "Embedding"])):
            _draw_image(
                _add_axes(figure, left, top, aspect * height, height), pixels, "" if top else title
            )
            left += aspect * height + _GAP
        top += height + _GAP
    return _render_figure(figure)


@_apply_figure_style()
def draw_masks_figure(view: EmbeddingView, void_label: int, norm: str) -> Image.Image:
    """Draw Figure 3.3."""
    figure, patch_size = _create_figure(), 1.0
    points = select_points_near_edges(view.labels, void_label)
    height = len(points) * (patch_size + _GAP) - _GAP
    width = height * min(1.6, view.image.shape[1] / view.image.shape[0])
    scene = _add_axes(figure, 0, 0, width, height)
    _draw_image(scene, view.image, "Image")
    rgb, rgb_hardness = compute_masks(points, view.image.transpose(2, 0, 1) / 255, "L1")
    learned, learned_hardness = compute_masks(points, view.embedding, norm)
    hardness = {"RGB mask": rgb_hardness, "Learned mask": learned_hardness}
    for row, point in enumerate(points):
        radius = point.radius
        panels: dict[str, NDArray[Any]] = {
            "Patch": view.image[point.window],
            "RGB mask": rgb[row],
            "Embedding": view.colors[point.window],
            "Learned mask": learned[row],
        }
        for column, (title, pixels) in enumerate(panels.items()):
            left = width + 0.3 + column * (patch_size + _GAP)
            axes = _add_axes(figure, left, row * (patch_size + _GAP), patch_size, patch_size)
            _draw_image(axes, pixels, "" if row else title)
            _draw_marker(axes, radius, radius)
            if column == 0:
                axes.set_ylabel(str(row + 1), rotation=0, va="center", labelpad=6)
            if title in hardness and point == points[-1]:
                axes.set_xlabel(f"hardness {hardness[title]:.2g}", fontsize=8, color="0.35")
        corner, size = (point.x - radius - 0.5, point.y - radius - 0.5), 2 * radius + 1
        scene.add_patch(Rectangle(corner, size, size, fill=False, color=_MARKER_COLOR))
        box = {"color": _MARKER_COLOR, "pad": 1.5, "linewidth": 0}
        scene.text(*corner, str(row + 1), color="white", va="top", bbox=box)
        _draw_marker(scene, point.x, point.y)
    return _render_figure(figure)


def _create_figure() -> Figure:
    """The figure is 1 x 1 inch, so its units are inches. `_render_figure` fits the bounds."""
    return Figure(figsize=(1, 1), dpi=_DPI)


def _add_axes(figure: Figure, left: float, top: float, width: float, height: float) -> Axes:
    return figure.add_axes((left, -top - height, width, height))


def _render_figure(figure: Figure) -> Image.Image:
    file = io.BytesIO()
    figure.savefig(file, format="tiff", bbox_inches="tight", pad_inches=0.05)
    return Image.open(file).convert("RGB")


def _wrap_label(name: str, width: int) -> str:
    lines = textwrap.wrap(sanitize_text(name), width, max_lines=3, placeholder="…")
    # Older versions of matplotlib drop a legend entry that starts with an underscore.
    return "\N{ZERO WIDTH SPACE}" + "\n".join(lines)


def _draw_image(axes: Axes, pixels: NDArray[Any], title: str) -> None:
    """`pixels` is RGB, or grayscale from 0 to 1."""
    axes.imshow(pixels, cmap="gray", vmin=0, vmax=1)
    axes.set(xticks=[], yticks=[], frame_on=pixels.ndim == 2, autoscale_on=False)
    axes.spines[:].set(visible=True, linewidth=0.5)  # Separates white pixels from the page.
    axes.set_title(title, y=1, pad=4)


def _draw_marker(axes: Axes, x: int, y: int) -> None:
    axes.plot(x, y, "o", color=_MARKER_COLOR, markersize=3.5, markeredgecolor="white", mew=0.5)


def _draw_grid(figure: Figure, rows: Sequence[Sequence[Pixels]], titles: Sequence[str]) -> float:
    """Draw the images, and return the grid's height."""
    top = 0.0
    for row in rows:
        max_aspect = max(pixels.shape[0] / pixels.shape[1] for pixels in row)
        height = _CELL_WIDTH * min(1.5, max(0.2, max_aspect))
        for column, (pixels, title) in enumerate(zip(row, titles, strict=True)):
            axes = _add_axes(figure, column * (_CELL_WIDTH + _GAP), top, _CELL_WIDTH, height)
            _draw_image(axes, pixels, "" if top else _wrap_label(title, 24))
        top += height + _GAP
    return top


def _plot_chart(axes: Axes, chart: Chart) -> None:
    for key, curve in chart.curves.items():
        color, marker = _CURVE_STYLES[key]
        values = [100 * value for value in curve.values()]
        marker_indices = [
            index for index, width in enumerate(curve) if width == 1 or width % 5 == 0
        ]
        axes.plot(
            list(curve), values, color=color, marker=marker, markevery=marker_indices, ms=4, lw=1.3
        )
    if chart.interval_polygon:
        widths, bounds = np.transpose(chart.interval_polygon)
        axes.fill(widths, 100 * bounds, color=color, alpha=0.13, linewidth=0)
    axes.set(xlabel="Half-width of the band (pixels)", ylabel=chart.title)
    axes.set(xlim=(0, TRIMAP_WIDTHS[-1] + 1), xticks=[1, *TRIMAP_WIDTHS[4::5]])
    axes.grid(alpha=0.3)
