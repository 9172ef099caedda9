"""Plotting a run's loss, validation scores and hardness."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from segaware.checkpoints.logs import LogEntry
from segaware.training.log import COUNT_KEYS

_MAX_PLOTTED_CLASSES = 6


def plot_curves(metrics: Sequence[LogEntry], validation: Sequence[LogEntry]) -> bytes:
    """Return a PNG with one subplot each for the loss, validation and hardness, if logged."""
    hardness_entries = [entry for entry in metrics if "hardness" in entry]
    candidates = (
        (_plot_loss, metrics),
        (_plot_validation, validation),
        (_plot_hardness, hardness_entries),
    )
    subplots = [(draw, entries) for draw, entries in candidates if entries]
    figure = Figure(figsize=(5 * len(subplots), 4))
    figure.subplots_adjust(left=0.13 / len(subplots), right=0.98, bottom=0.13, top=0.92)
    for index, (draw, entries) in enumerate(subplots, start=1):
        axes = figure.add_subplot(1, len(subplots), index, xlabel="iteration")
        draw(axes, [entry["iteration"] for entry in entries], entries)
        axes.grid(alpha=0.3)
    png = io.BytesIO()
    figure.savefig(png, format="png")
    return png.getvalue()


def _plot_loss(axes: Axes, iterations: list[int], entries: Sequence[LogEntry]) -> None:
    loss = [entry["loss"] for entry in entries]
    window_size = max(1, len(loss) // 25)
    axes.plot(iterations, loss, color="C0", alpha=0.25)
    axes.plot(
        iterations[window_size - 1 :],
        np.convolve(loss, np.ones(window_size) / window_size, "valid"),
        color="C0",
    )
    axes.set_title("training loss")


def _plot_validation(axes: Axes, iterations: list[int], entries: Sequence[LogEntry]) -> None:
    for key, value in entries[-1].items():
        if key not in ("iteration", "time", *COUNT_KEYS) and not isinstance(value, dict):
            # The earlier entries of a run that an older release began have fewer keys.
            values = np.array([entry.get(key) for entry in entries], float)
            axes.plot(iterations, values, "o-", label=key)
    if len(class_names := entries[-1].get("class_iou", {})) <= _MAX_PLOTTED_CLASSES:
        for name in class_names:
            values = np.array([entry.get("class_iou", {}).get(name) for entry in entries], float)
            axes.plot(iterations, values, ".:", label=f"IoU of {name}".replace("$", r"\$"))
    axes.set_title("validation")
    axes.legend(fontsize="x-small")


def _plot_hardness(axes: Axes, iterations: list[int], entries: Sequence[LogEntry]) -> None:
    axes.set_prop_cycle(color=[colormaps["tab20"](index) for index in range(20)])
    for name in entries[-1]["hardness"]:
        values = [entry["hardness"][name] for entry in entries]
        axes.plot(iterations, values, label=name.replace("$", r"\$"))
    axes.set_title("hardness")
    axes.legend(fontsize="x-small", ncols=2)
