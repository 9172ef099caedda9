"""Measurements, as Markdown and as JSON."""

import json
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct, field

from segaware.utils.tables import format_markdown_table

CAFFE_COLUMN = "segaware"
_COLUMN_TITLES = {
    "eager": "PyTorch eager",
    "compiled": "torch.compile",
    "onnxruntime": "ONNX Runtime",
    "plain": "PyTorch without masks",
    "plain_net": "segaware without masks",
}
# These columns do less work, so their ratio is shown as a cost instead of a speed-up.
_COST_COLUMNS = ("plain", "plain_net")
_DIRECTIONS = {"forward": "forward", "forward_backward": "with backward"}


class Timing(Struct, frozen=True):
    rounds_ms: dict[str, list[float]]  # For each column.
    peak_bytes: int | None  # Of a new process that ran the Caffe net once. None on a GPU.
    checked_against: str | None
    variants: dict[str, str] = field(default_factory=dict, name="forms")  # The timed ones.
    trials: dict[str, dict[str, float | str]] = field(default_factory=dict)

    @property
    def ms(self) -> dict[str, float]:
        """The minimum of the rounds, since other load on the machine can only add time."""
        return {column: min(durations) for column, durations in self.rounds_ms.items()}

    @property
    def speedup(self) -> dict[str, float]:
        others = self.ms
        caffe_ms = others.pop(CAFFE_COLUMN)
        return {column: ms / caffe_ms for column, ms in others.items()}


class Measurement(Struct, frozen=True):
    name: str
    description: str = field(name="work")
    precision: str
    forward: Timing
    forward_backward: Timing

    @property
    def timings(self) -> dict[str, Timing]:
        return {direction: getattr(self, direction) for direction in _DIRECTIONS}


class Report(Struct, frozen=True):
    command: str
    hardware: str
    pytorch_version: str | None = field(name="pytorch")
    measurements: Sequence[Measurement] = field(name="rows")
    out_of_memory: Sequence[str] = ()  # The error of each workload that was not measured.
    onnxruntime_version: str | None = field(default=None, name="onnxruntime")

    def find_worst(self, column: str, direction: str) -> tuple[Measurement, float] | None:
        """Return the measurement with the minimum speed-up over `column`, and that speed-up."""
        candidates = [
            (measurement, speedups[column])
            for measurement in self.measurements
            if column in (speedups := measurement.timings[direction].speedup)
        ]
        return min(candidates, key=lambda pair: pair[1], default=None)

    def to_json(self) -> str:
        document: dict[str, Any] = msgspec.to_builtins(self)
        for entry, measurement in zip(document["rows"], self.measurements, strict=True):
            for direction, timing in measurement.timings.items():
                entry[direction] |= {"ms": timing.ms, "speedup": timing.speedup}
        document["worst"] = [
            {"column": column, "direction": direction, "row": worst[0].name, "speedup": worst[1]}
            for column in _COLUMN_TITLES
            for direction in _DIRECTIONS
            if (worst := self.find_worst(column, direction))
        ]
        return json.dumps(document, indent=2) + "\n"

    def to_markdown(self) -> str:
        versions = "no PyTorch for this device"
        if self.pytorch_version:
            versions = f"PyTorch {self.pytorch_version}"
        if self.onnxruntime_version:
            versions += f", ONNX Runtime {self.onnxruntime_version}"
        timings = [timing for x in self.measurements for timing in x.timings.values()]
        references = {timing.checked_against or "nothing but being finite" for timing in timings}
        columns = [name for name in _COLUMN_TITLES if any(name in x.ms for x in timings)]
        legend = "Milliseconds, forward / forward and backward, in the fastest round."
        if columns:
            legend += " In brackets, our speed-up; for a column without masks, our cost."
        paragraphs = [
            f"`{self.command}`: {self.hardware}; {versions}.",
            f"{legend} Results were checked against {' and '.join(sorted(references))}.",
            self._format_table(columns),
            "\n".join([*map(self._describe_worst, columns), *self._describe_failed_variants()]),
            "\n".join(f"- Not measured: {message}" for message in self.out_of_memory),
        ]
        return "\n\n".join(filter(None, paragraphs)) + "\n"

    def _format_table(self, columns: list[str]) -> str:
        header = ["Work", "segaware", "Peak MB", *(_COLUMN_TITLES[column] for column in columns)]
        rows = []
        for measurement in self.measurements:
            peaks = [timing.peak_bytes for timing in measurement.timings.values()]
            rows.append(
                [
                    _add_precision(measurement, measurement.description),
                    _format_cell(measurement, CAFFE_COLUMN),
                    " / ".join(f"{peak / 1e6:.0f}" for peak in peaks if peak),
                    *(_format_cell(measurement, column) for column in columns),
                ]
            )
        return format_markdown_table(header, rows)

    def _describe_worst(self, column: str) -> str:
        parts = [
            f"{_format_ratio(column, worst[1])} {label} ({_add_precision(worst[0], worst[0].name)})"
            for direction, label in _DIRECTIONS.items()
            if (worst := self.find_worst(column, direction))
        ]
        quantity = "cost" if column in _COST_COLUMNS else "speed-up"
        return f"- {_COLUMN_TITLES[column]}, our worst {quantity}: {', '.join(parts)}."

    def _describe_failed_variants(self) -> list[str]:
        return [
            f"- {_add_precision(measurement, measurement.name)}, {_DIRECTIONS[direction]}: "
            f"no {_COLUMN_TITLES[column]} ({variant}): {outcome}"
            for measurement in self.measurements
            for direction, timing in measurement.timings.items()
            for column, trials in timing.trials.items()
            for variant, outcome in trials.items()
            if isinstance(outcome, str)
        ]


def _add_precision(measurement: Measurement, label: str) -> str:
    return label if measurement.precision == "float32" else f"{label}, {measurement.precision}"


def _format_ratio(column: str, speedup: float) -> str:
    return f"{1 / speedup if column in _COST_COLUMNS else speedup:.2f}x"


def _format_cell(measurement: Measurement, column: str) -> str:
    timings = measurement.timings.values()
    if not any(column in timing.ms for timing in timings):
        return ""
    durations = " / ".join(_format_ms(x.ms[column]) if column in x.ms else "-" for x in timings)
    if column == CAFFE_COLUMN:
        return durations
    ratios = (_format_ratio(column, x.speedup[column]) if column in x.ms else "-" for x in timings)
    return f"{durations} ({' / '.join(ratios)})"


def _format_ms(ms: float) -> str:
    return f"{ms:.0f}" if ms >= 100 else f"{ms:.3g}"
