"""A task's speed-up and efficiency at each measured size, and at those that its law predicts."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from benchyard.analysis.charts import scaling
from benchyard.analysis.charts.quantities import ChartPoint, Quantity, make_axis
from benchyard.analysis.data.samples import SampleGroup
from benchyard.analysis.data.view import ResultsView, Row
from benchyard.analysis.stats.scaling_laws import FEWEST_SIZES, LawFit, fit_law
from benchyard.errors import InputError, Place, shorten
from benchyard.model.plan import ScalingSettings
from benchyard.text.values import spell

# Past these, the terms of a law could overflow a float.
LEAST_SIZE = 1e-6
MOST_SIZE = 1e12
_MOST_MAGNITUDE = 1e50


@dataclass(frozen=True)
class SizeFigures:
    """The figures at one size, measured or predicted."""

    size: float
    value: ChartPoint
    speedup: ChartPoint  # in weak scaling, that of the grown work
    efficiency: ChartPoint  # 1 is perfect


@dataclass(frozen=True)
class ScalingSeries:
    """The points that differ only in their size, and in what varies with it."""

    scaling: ScalingSettings
    is_rate: bool
    group: SampleGroup  # of its smallest size
    params: dict[str, Any]  # those that all its sizes share
    measured: Sequence[SizeFigures]  # in ascending order
    sizes_to_predict: Sequence[float]

    @cached_property
    def fit(self) -> LawFit | None:
        """None with too few sizes. A value that is only a bound is left out."""
        exact = [figures for figures in self.measured if not figures.value.bound]
        if len(exact) < FEWEST_SIZES:
            return None
        costs = [self._converted(figures.value.middle or 0, figures.size) for figures in exact]
        return fit_law([figures.size for figures in exact], costs, shares_work=self.scaling.kind == "strong")

    @cached_property
    def figures(self) -> list[SizeFigures]:
        """Those measured and those predicted, by size. No measured size is predicted, nor one under the smallest."""
        if not self.fit:
            return list(self.measured)
        known = {figures.size for figures in self.measured}
        new_sizes = [size for size in self.sizes_to_predict if size not in known and size > self.fit.sizes[0]]
        return sorted([*self.measured, *map(self.predict, new_sizes)], key=lambda figures: figures.size)

    def predict(self, size: float) -> SizeFigures:
        assert self.fit
        base = self.measured[0]
        labels = base.value.labels | {self.scaling.over: spell(plain_number(size))}

        def point(middle: float, *ends: float) -> ChartPoint:
            return ChartPoint(labels, middle, min(ends), max(ends), predicted=True)

        costs = self.fit.predict(size)
        growth = size / base.size
        base_cost = self._converted(base.value.middle or 0, base.size)
        speedups = [base_cost / cost * (growth if self.scaling.kind == "weak" else 1) for cost in costs]
        return SizeFigures(
            size,
            point(*(self._converted(cost, size) for cost in costs)),
            point(*speedups),
            point(*(speedup / growth for speedup in speedups)),
        )

    def _converted(self, number: float, size: float) -> float:
        """A value as a cost, which is in proportion to the run's time; or such a cost as a value."""
        if not self.is_rate:
            return number
        return (size if self.scaling.kind == "weak" else 1) / number


@dataclass(frozen=True)
class Study:
    """The series of one task and one metric."""

    task: str
    scaling: ScalingSettings
    quantity: Quantity  # the metric at all the task's points, also at those with no result
    growing_names: Sequence[str]  # of the other parameters that vary with the size
    series: Sequence[ScalingSeries]
    assumptions: Sequence[str] = ()

    def rows(self) -> Iterator[Row]:
        """As `benchyard scaling --format json` prints them."""
        for series in self.series:
            for figures in series.figures:
                group = figures.value.group
                yield {
                    "task": self.task,
                    "site": (group or series.group).site,
                    "params": group.params
                    if group
                    else series.params | {self.scaling.over: plain_number(figures.size)},
                    "metric": self.quantity.name,
                    "predicted": figures.value.predicted,
                    "value": figures.value.middle,
                    "low": figures.value.low,
                    "high": figures.value.high,
                    "speedup": figures.speedup.middle,
                    "efficiency": figures.efficiency.middle,
                    "speedup_low": figures.speedup.low,
                    "speedup_high": figures.speedup.high,
                    "efficiency_low": figures.efficiency.low,
                    "efficiency_high": figures.efficiency.high,
                    "bound": figures.value.bound,
                }


def make_study(
    view: ResultsView, quantity: Quantity, declared: ScalingSettings, predict: Sequence[float] = ()
) -> Study:
    """`quantity` is of one task, and has a direction. All its points have the size."""
    over = declared.over
    workers = make_axis(quantity, [over])
    if not workers.numbers or workers.numbers[0] < LEAST_SIZE or workers.numbers[-1] > MOST_SIZE:
        problem = f"{over} must count something, with numbers from {LEAST_SIZE:g} to {MOST_SIZE:g}"
        raise InputError(f"{problem}. It has: {shorten(', '.join(workers.levels))}.", Place("--over"))
    if not all(1 / _MOST_MAGNITUDE <= middle <= _MOST_MAGNITUDE for middle in quantity.middles):
        advice = "Choose a time or a rate, or leave such points out with --where."
        raise InputError(
            f"{quantity.name} is zero, negative or out of range at some point. {advice}", Place("--metric")
        )
    growing = scaling.growing_names(quantity, workers)
    sizes = dict(zip(workers.levels, workers.numbers, strict=True))
    percentages = scaling.derived(
        view, quantity, workers, "weak-efficiency" if declared.kind == "weak" else "strong-efficiency"
    )
    efficiencies = {id(point.labels): point for point in percentages.points}

    found = []
    for line in scaling.lines(quantity, workers):
        measured = []
        for point, growth in [(line.base, 1.0), *line.others]:
            percentage = efficiencies[id(point.labels)]
            size = sizes[workers.level(point.labels)]
            measured.append(
                SizeFigures(size, point, multiplied(percentage, growth / 100), multiplied(percentage, 1 / 100))
            )
        group = line.base.group
        assert group
        params = {name: value for name, value in group.params.items() if name not in growing}
        found.append(ScalingSeries(declared, quantity.better == "higher", group, params, measured, predict))
    if all(len(series.measured) < 2 for series in found):
        advice = "If a parameter is computed from it and from others, make that one a var."
        raise InputError(f"no two points with a value of {quantity.name} differ only in {over}. {advice}")
    return Study(found[0].group.task, declared, quantity, sorted(growing - {over}), found)


def plain_number(size: float) -> int | float:
    return int(size) if size == math.floor(size) else size


def multiplied(point: ChartPoint, factor: float) -> ChartPoint:
    middle, low, high = (
        None if figure is None else figure * factor for figure in (point.middle, point.low, point.high)
    )
    return replace(point, middle=middle, low=low, high=high)
