"""The geometry of the trimap charts, which the page draws as SVG."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from matplotlib.ticker import MaxNLocator

from segaware.evaluation.comparison import Difference
from segaware.evaluation.counts import TRIMAP_WIDTHS

Curve = dict[int, float]  # A score, as a fraction, for each trimap half-width.


@dataclass(frozen=True)
class Chart:
    title: str
    curves: dict[str, Curve]
    # The vertices of the confidence interval around the last curve.
    interval_polygon: list[tuple[int, float]] = field(default_factory=list)
    is_difference: bool = False

    width, height = 460, 220  # The size of the plot area, in SVG units.

    @cached_property
    def ticks(self) -> list[float]:
        values = [value for curve in self.curves.values() for value in curve.values()]
        values += [value for _, value in self.interval_polygon] + [0.0] * self.is_difference
        low, high = min(values), max(values)
        locator = MaxNLocator(5, steps=[1, 2, 5, 10])
        return [round(tick, 9) for tick in locator.tick_values(low, max(high, low + 0.01))]

    def compute_x(self, half_width: int) -> float:
        return round(self.width * half_width / TRIMAP_WIDTHS[-1], 1)

    def compute_y(self, value: float) -> float:
        low, *_, high = self.ticks
        return round(self.height * (high - value) / (high - low), 1)


def create_trimap_charts(
    curves: Mapping[str, Curve], gains: Mapping[int, Difference] | None = None
) -> list[Chart]:
    """Return a chart of `curves`, and one of `gains` if given. Without edges, return no chart."""
    defined = {name: _drop_undefined(curve) for name, curve in curves.items()}
    if not all(defined.values()):
        return []
    charts = [Chart("Mean IoU in the band (%)", defined)]
    if gains:
        gain = _drop_undefined({width: each.difference for width, each in gains.items()})
        title = "B - A, with its interval (points)"
        charts.append(
            Chart(title, {"B": gain}, _compute_interval_polygon(gains), is_difference=True)
        )
    return charts


def create_experiment_charts(
    curves: Mapping[str, Curve], gains: Mapping[int, Difference]
) -> list[Chart]:
    """Chart each curve and its gain over the first. `gains` has the last curve's intervals."""
    if not (charts := create_trimap_charts(curves)):
        return []
    (first, reference), *others = charts[0].curves.items()
    gain = {
        key: {width: value - reference[width] for width, value in curve.items()}
        for key, curve in others
    }
    title = f"Gain over {first}, with {others[-1][0]}'s interval (points)"
    return [*charts, Chart(title, gain, _compute_interval_polygon(gains), is_difference=True)]


def compute_interval_span(differences: Iterable[Difference]) -> float:
    """Return the length of an axis that is centered on 0 and contains every interval."""
    ends = (abs(end) for difference in differences for end in (difference.low, difference.high))
    return 2 * max([0.01, *(end for end in ends if not math.isnan(end))])


def _compute_interval_polygon(gains: Mapping[int, Difference]) -> list[tuple[int, float]]:
    low = _drop_undefined({width: gain.low for width, gain in gains.items()})
    high = _drop_undefined({width: gain.high for width, gain in gains.items()})
    return [*low.items(), *reversed(high.items())]


def _drop_undefined(curve: Curve) -> Curve:
    return {width: value for width, value in curve.items() if not math.isnan(value)}
