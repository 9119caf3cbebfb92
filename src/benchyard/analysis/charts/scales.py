"""Axes and colours: their units, their ticks, and whether they are logarithmic."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import altair as alt

from benchyard.analysis.charts.pictures import COLOURS
from benchyard.analysis.charts.quantities import Axis, ChartPoint, Quantity
from benchyard.analysis.charts.short_labels import label_options, shortened
from benchyard.text.printable import printable
from benchyard.text.units import scaled

# Vega expressions for the labels of ticks: such as 1,500 or 2M; and such as 64Ki.
NUMBER_LABEL = (
    "abs(datum.value) >= 1e6 && abs(datum.value) < 1e18 ? format(datum.value, '~s') : format(datum.value, ',~g')"
)
_BINARY_LABEL = (
    "datum.value >= 1073741824 ? datum.value / 1073741824 + 'Gi' : "
    "datum.value >= 1048576 ? datum.value / 1048576 + 'Mi' : "
    "datum.value >= 1024 ? datum.value / 1024 + 'Ki' : "
    "datum.value"
)
_MOST_TICKS = 10
_MOST_POWERS_WITH_TICKS = 12
_LARGEST_POWER = 308  # of ten, that a float can hold
_LOG_FROM = 30
_LEGEND_LETTERS = 32
_MOST_NUMBERS_IN_DISTINCT_COLOURS = 6


@dataclass(frozen=True)
class ValueScale:
    """Says how a quantity's values lie along an axis."""

    title: str
    divisor: float  # gives the unit that the title names
    log: bool
    floor: float  # intervals are cut here, as nothing lower can be drawn or be true
    least: float
    most: float

    @classmethod
    def of(cls, quantity: Quantity, log_from: float = _LOG_FROM) -> "ValueScale":
        """The scale is logarithmic if the largest value is at least `log_from` times the smallest."""
        least = min(quantity.middles)
        most = max(quantity.middles)
        log = least > 1e-100 and log_from * least <= most < 1e100
        if log:
            typical = math.sqrt(least) * math.sqrt(most)
            floor = least / 2
        else:
            typical = max(most, -least)
            floor = 0 if least >= 0 else -math.inf
        divisor, unit = scaled(quantity.unit, typical)
        notes = [printable(unit)] if unit else []
        if log:
            notes.append("log scale")
        return cls(_with_notes(quantity.name, notes), divisor, log, floor, least, most)

    @property
    def has_zero(self) -> bool:
        """Zero is shown unless the values would then be hard to tell apart."""
        return self.least < self.most / 2 or self.least == self.most

    @property
    def halfway(self) -> float:
        if self.log:
            return math.sqrt(self.least) * math.sqrt(self.most)
        return (self.least + self.most) / 2

    def figures(self, point: ChartPoint, prefix: str = "") -> dict[str, float | None]:
        """The point's `value`, `low` and `high`, as they are drawn."""
        low = None if point.low is None else max(point.low, self.floor)
        figures = {"value": point.middle, "low": low, "high": point.high}
        return {prefix + name: self._drawn(figure) for name, figure in figures.items()}

    def _drawn(self, figure: float | None) -> float | None:
        if not figure:
            return figure
        figure /= self.divisor
        return figure if math.isfinite(figure) else None

    def position(self, value: float) -> float:
        """About where along the axis a value lies, from 0 to 1."""
        if self.log:
            return math.log(value / self.least) / math.log(self.most / self.least)
        low = min(0, self.least) if self.has_zero else self.least
        high = max(0, self.most) if self.has_zero else self.most
        return (value / 2 - low / 2) / (high / 2 - low / 2 or 1)  # halves cannot overflow

    def channel(self, zero: bool | None = None) -> dict[str, Any]:
        """The options of Altair's channel. `zero` overrides `has_zero`."""
        if self.log:
            scale = alt.Scale(type="log", nice=False, padding=10)
            values = log_ticks(self.floor / self.divisor, self.most / self.divisor)
            ticks = alt.Axis(labelExpr=NUMBER_LABEL, values=values)
        else:
            scale = alt.Scale(zero=self.has_zero if zero is None else zero)
            ticks = alt.Axis(labelExpr=NUMBER_LABEL, tickCount=5)
        return {"type": "quantitative", "title": self.title, "scale": scale, "axis": ticks}


def log_ticks(least: float, most: float) -> list[float]:
    """Round values for a logarithmic axis. The more powers of ten it spans, the fewer each gets."""
    powers = range(math.floor(math.log10(least)), min(math.ceil(math.log10(most)) + 1, _LARGEST_POWER))
    if len(powers) <= 4:
        mantissas = [1, 2, 5]
    elif len(powers) == 5:
        mantissas = [1, 3]
    else:
        mantissas = [1]
    stride = math.ceil(len(powers) / _MOST_POWERS_WITH_TICKS)
    return [float(f"{mantissa}e{power}") for power in powers[::stride] for mantissa in mantissas]


def is_geometric(numbers: Sequence[float]) -> bool:
    """Whether ascending numbers lie more evenly on a logarithmic axis. They may begin with a zero."""
    positive = numbers[1:] if numbers[0] == 0 else numbers
    if len(positive) < 3 or positive[0] <= 0 or positive[-1] < 4 * positive[0]:
        return False
    return _widest_gap([math.log(number) for number in positive]) < _widest_gap(positive)


def _widest_gap(numbers: Sequence[float]) -> float:
    """The widest gap between neighbours, as a share of the whole range."""
    return max(higher - lower for lower, higher in itertools.pairwise(numbers)) / (numbers[-1] - numbers[0])


def numeric(axis: Axis) -> dict[str, Any]:
    """The channel of a parameter that is a number."""
    numbers = axis.numbers or [0]
    geometric = is_geometric(numbers)
    ticks: dict[str, Any] = {"labelExpr": NUMBER_LABEL, "labelOverlap": "greedy", "labelSeparation": 6, "grid": False}
    if len(numbers) <= _MOST_TICKS:
        ticks["values"] = list(numbers)
    elif geometric:
        first = 1 if numbers[0] == 0 else 0
        ticks["values"] = numbers[first :: math.ceil(len(numbers) / _MOST_TICKS)]
    are_powers_of_two = all(number == 0 or math.log2(abs(number)).is_integer() for number in numbers)
    if numbers[-1] > 4096 and are_powers_of_two:
        ticks["labelExpr"] = _BINARY_LABEL

    scale: dict[str, Any] = {"zero": False}
    notes = []
    if geometric:
        scale = {"type": "log"} if numbers[0] else {"type": "symlog", "constant": numbers[1]}
        notes.append("log scale")
    notes += [f"{name} varies with it" for name in axis.names[1:]]
    return {
        "type": "quantitative",
        "title": _with_notes(axis.names[0], notes),
        "scale": alt.Scale(**scale, nice=False, padding=12),
        "axis": alt.Axis(**ticks, labelFlush=False),
    }


def colours(axis: Axis) -> alt.Color:
    """The colour channel of an axis. Many levels get shades in their order."""
    most_distinct = _MOST_NUMBERS_IN_DISTINCT_COLOURS if axis.numbers else len(COLOURS)
    is_shaded = len(axis.levels) > most_distinct
    scheme: dict[str, Any] = {"scheme": alt.SchemeParams("viridis", extent=[0, 0.88])} if is_shaded else {}
    labels = label_options(axis.levels, _LEGEND_LETTERS)
    legend = alt.Legend(
        orient="top", titleOrient="left", symbolOpacity=1, columns=_legend_columns(axis), offset=10, **labels
    )
    scale = alt.Scale(domain=axis.levels, **scheme)
    return alt.Color("color", type="ordinal" if is_shaded else "nominal", title=axis.title, scale=scale, legend=legend)


def _legend_columns(axis: Axis) -> int:
    """As many as fit in 56 letters. A label's symbol takes the room of 5."""
    entry_letters = max(map(len, shortened(axis.levels, _LEGEND_LETTERS))) + 5
    return max(1, min(len(axis.levels), 56 // entry_letters))


def _with_notes(title: str, notes: Sequence[str]) -> str:
    return f"{title} ({', '.join(notes)})" if notes else title
