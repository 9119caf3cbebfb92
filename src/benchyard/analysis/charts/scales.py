"""Axes and colours: their units, their ticks, and whether they are logarithmic."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import altair as alt

from benchyard.analysis.charts.pictures import COLOURS
from benchyard.analysis.charts.quantities import Axis, ChartPoint, Quantity
from benchyard.text.printable import printable
from benchyard.text.units import scaled

_MOST_TICKS = 10
_WIDE = 30
NUMBER = "abs(datum.value) >= 1e6 && abs(datum.value) < 1e18 ? format(datum.value, '~s') : format(datum.value, ',~g')"
_BINARY = "".join(
    f"datum.value >= {1024**power} ? datum.value / {1024**power} + '{name}' : "
    for power, name in ((3, "Gi"), (2, "Mi"), (1, "Ki"))
)


@dataclass(frozen=True)
class Measure:
    """How a quantity lies along an axis. Intervals are cut at `floor`, below which nothing can be drawn or be true."""

    title: str
    divisor: float
    log: bool
    floor: float
    least: float
    most: float

    @classmethod
    def of(cls, quantity: Quantity, wide: float = _WIDE) -> "Measure":
        least = min(quantity.middles)
        most = max(quantity.middles)
        log = least > 1e-100 and wide * least <= most < 1e100
        divisor, unit = scaled(quantity.unit, math.sqrt(least) * math.sqrt(most) if log else max(most, -least))
        notes = ", ".join(filter(None, [printable(unit), "log scale" * log]))
        floor = least / 2 if log else 0 if least >= 0 else -math.inf
        return cls(quantity.name + f" ({notes})" * bool(notes), divisor, log, floor, least, most)

    def figures(self, each: ChartPoint, prefix: str = "") -> dict[str, float | None]:
        figures = {"value": each.middle, "low": each.low and max(each.low, self.floor), "high": each.high}
        if self.log and each.low == 0:
            figures["low"] = self.floor
        drawn = {prefix + name: figure and figure / self.divisor for name, figure in figures.items()}
        return {name: figure if math.isfinite(figure or 0) else None for name, figure in drawn.items()}

    @property
    def has_zero(self) -> bool:
        """Zero is shown unless the values would then be hard to tell apart."""
        return self.least < self.most / 2 or self.least == self.most

    def position(self, value: float) -> float:
        """About where along the axis a value lies, from 0 to 1."""
        if self.log:
            return math.log(value / self.least) / math.log(self.most / self.least)
        low, high = (min(0, self.least), max(0, self.most)) if self.has_zero else (self.least, self.most)
        return (value / 2 - low / 2) / (high / 2 - low / 2 or 1)

    def channel(self, zero: bool | None = None) -> dict[str, Any]:
        if self.log:
            scale = alt.Scale(type="log", nice=False, padding=10)
            ticks = alt.Axis(labelExpr=NUMBER, values=log_ticks(self.floor / self.divisor, self.most / self.divisor))
        else:
            scale = alt.Scale(zero=self.has_zero if zero is None else zero)
            ticks = alt.Axis(labelExpr=NUMBER, tickCount=5)
        return {"type": "quantitative", "title": self.title, "scale": scale, "axis": ticks}


def log_ticks(least: float, most: float) -> list[float]:
    powers = range(math.floor(math.log10(least)), min(math.ceil(math.log10(most)) + 1, 308))
    steps = (1, 2, 5) if len(powers) <= 4 else (1, 3) if len(powers) <= 5 else (1,)
    return [float(f"{step}e{power}") for power in powers[:: math.ceil(len(powers) / 12)] for step in steps]


def is_geometric(numbers: Sequence[float]) -> bool:
    """Whether ascending numbers lie more evenly on a logarithmic axis. They may begin with a zero."""
    positive = numbers[1:] if numbers[0] == 0 else numbers
    if len(positive) < 3 or positive[0] <= 0 or positive[-1] < 4 * positive[0]:
        return False
    return _widest_gap([math.log(number) for number in positive]) < _widest_gap(positive)


def _widest_gap(numbers: Sequence[float]) -> float:
    return max(b - a for a, b in itertools.pairwise(numbers)) / (numbers[-1] - numbers[0])


def numeric(along: Axis) -> dict[str, Any]:
    """The channel of a parameter that is a number."""
    numbers = along.numbers or [0]
    geometric = is_geometric(numbers)
    ticks: dict[str, Any] = {"labelExpr": NUMBER, "labelOverlap": "greedy", "labelSeparation": 6, "grid": False}
    if geometric or len(numbers) <= _MOST_TICKS:
        zeros = int(numbers[0] == 0 and len(numbers) > _MOST_TICKS)
        ticks["values"] = numbers[zeros :: math.ceil(len(numbers) / _MOST_TICKS)]
    if numbers[-1] > 4096 and all(number == 0 or math.log2(abs(number)).is_integer() for number in numbers):
        ticks["labelExpr"] = _BINARY + "datum.value"
    kind: dict[str, Any] = {"zero": False}
    if geometric:
        kind = {"type": "log"} if numbers[0] else {"type": "symlog", "constant": numbers[1]}
    notes = ["log scale"] * geometric + [f"{name} varies with it" for name in along.names[1:]]
    return {
        "type": "quantitative",
        "title": along.names[0] + f" ({', '.join(notes)})" * bool(notes),
        "scale": alt.Scale(**kind, nice=False, padding=12),
        "axis": alt.Axis(**ticks, labelFlush=False),
    }


def colours(along: Axis) -> alt.Color:
    """Many numbers get shades in their order."""
    shaded = len(along.levels) > (6 if along.numbers else len(COLOURS))
    scheme: dict[str, Any] = {"scheme": alt.SchemeParams("viridis", extent=[0, 0.88])} if shaded else {}
    legend = alt.Legend(
        orient="top", titleOrient="left", labelLimit=220, symbolOpacity=1, columns=_legend_columns(along), offset=10
    )
    scale = alt.Scale(domain=along.levels, **scheme)
    return alt.Color("color", type="ordinal" if shaded else "nominal", title=along.title, scale=scale, legend=legend)


def _legend_columns(along: Axis) -> int:
    return max(1, min(len(along.levels), 56 // (min(max(map(len, along.levels)), 32) + 5)))
