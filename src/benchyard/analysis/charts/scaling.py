"""Speed-up and efficiency. Efficiency means one thing where the work is fixed, and another where it grows."""

import math
from typing import Literal, NamedTuple, get_args

from benchyard.analysis.charts.quantities import Axis, ChartPoint, Quantity, is_worker_count, varying_axes
from benchyard.analysis.comparisons.compare_results import compare_matches
from benchyard.analysis.comparisons.matching import Match
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.stats.student import RISK
from benchyard.model.plan import ScalingSettings

ScalingKind = Literal["speedup", "efficiency", "strong-efficiency", "weak-efficiency"]
KINDS: tuple[ScalingKind, ...] = get_args(ScalingKind)

_NAMES = {"speedup": "speed-up", "weak-efficiency": "weak-scaling efficiency"}
_TIME_UNITS = ("s", "ms", "us", "µs", "ns", "min", "h")
_CLEAR_SPEEDUP = 1.5
# So far beyond perfect scaling, the times are not those of one piece of work.
_MOST_EFFICIENCY = 3


class ScaledPoint(NamedTuple):
    """A point with more workers than the first of its line."""

    point: ChartPoint
    growth: float  # its workers over the fewest


class ScalingLine(NamedTuple):
    """Points that differ only in their workers."""

    base: ChartPoint  # the one with the fewest
    others: list[ScaledPoint]


def is_speed(quantity: Quantity) -> bool:
    """Whether it is a time or a rate."""
    if quantity.row_key or not quantity.better:
        return False
    unit = (quantity.unit or "").lower()
    if quantity.better == "lower":
        return unit in _TIME_UNITS
    return "/s" in unit or unit.endswith("ps")


def known_kinds(view: ResultsView, quantity: Quantity, workers: Axis) -> list[ScalingKind]:
    """What may be drawn without being told whether the work is fixed.

    A program can also size its work by itself. A line that gains nothing from more workers may then be perfect weak
    scaling as well as poor strong scaling, so only a clear gain shows that the work is shared out.
    """
    if work_may_grow(view, quantity, workers):
        return []
    gains_by_line = []
    for line in lines(quantity, workers):
        speedups = [(_speedup(quantity, line.base, point), growth) for point, growth in line.others]
        if any(speedup > _MOST_EFFICIENCY * growth for speedup, growth in speedups):
            return []
        if speedups:
            gains_by_line.append(any(speedup >= min(_CLEAR_SPEEDUP, math.sqrt(growth)) for speedup, growth in speedups))
    if not any(gains_by_line):
        return []
    return ["speedup", "efficiency"] if all(gains_by_line) else ["speedup"]


def derived(view: ResultsView, quantity: Quantity, workers: Axis, kind: ScalingKind) -> Quantity:
    """Each point against the one with the fewest workers that agrees with it on everything else."""
    all_lines = lines(quantity, workers)
    matches = [_speedup_match(quantity, line.base, point) for line in all_lines for point, _ in line.others]
    speedups = iter(compare_matches(matches, view, RISK))
    points = []
    for line in all_lines:
        points.append(ChartPoint(line.base.labels, _factor(quantity, kind, growth=1)))
        for point, growth in line.others:
            speedup = next(speedups)
            factor = _factor(quantity, kind, growth)
            ratios = (speedup.ratio, speedup.ratio_low, speedup.ratio_high)
            middle, low, high = (None if ratio is None else ratio * factor for ratio in ratios)
            points.append(ChartPoint(point.labels, middle, low, high, bound=speedup.bound))
    unit = None if kind == "speedup" else "%"
    return Quantity(_NAMES.get(kind, "efficiency"), points, unit, "higher")


def work_may_grow(view: ResultsView, quantity: Quantity, workers: Axis) -> bool:
    """Whether the campaign changes anything else with the workers: another parameter, or a value computed from them."""
    growing = growing_names(quantity, workers)
    if any(name != workers.names[0] and not is_worker_count(name) for name in growing):
        return True
    tasks = {point.group.point.task for point in quantity.points if point.group}
    return any(growing.intersection(view.plan.tasks[task].computes_from) for task in tasks)


def _factor(quantity: Quantity, kind: ScalingKind, growth: float) -> float:
    """What turns a speed-up into this kind of figure. In perfect weak scaling a time stays, and a rate grows."""
    if kind == "speedup":
        return 1.0
    if kind == "weak-efficiency" and quantity.better == "lower":
        return 100.0
    return 100 / growth


def growing_names(quantity: Quantity, workers: Axis) -> set[str]:
    """The names of the workers, and those that vary with them."""
    names = set(workers.names)
    for axis in varying_axes(quantity):
        if workers.names[0] in axis.names:
            names.update(name for name in axis.names if _follows(quantity, name, workers))
    return names


def _follows(quantity: Quantity, name: str, workers: Axis) -> bool:
    """Whether the name has one value for each count of workers. Ranks do not follow nodes in 1 x 1, 1 x 8 and 2 x 8."""
    pairs = {(workers.level(point.labels), point.labels.get(name)) for point in quantity.points}
    return len(pairs) == len({level for level, _ in pairs})


def declared_scaling(view: ResultsView, quantity: Quantity) -> ScalingSettings | None:
    """The `scaling` key of the quantity's tasks, if they agree on one."""
    declared = {view.plan.tasks[point.group.point.task].scaling for point in quantity.points if point.group}
    return declared.pop() if len(declared) == 1 else None


def lines(quantity: Quantity, workers: Axis) -> list[ScalingLine]:
    counts_by_level = dict(zip(workers.levels, workers.numbers or (), strict=True))
    growing = growing_names(quantity, workers)

    def worker_count(point: ChartPoint) -> float:
        return counts_by_level[workers.level(point.labels)]

    by_other_labels: dict[object, list[ChartPoint]] = {}
    for point in quantity.points:
        if point.middle:
            other_labels = tuple((name, text) for name, text in point.labels.items() if name not in growing)
            by_other_labels.setdefault(other_labels, []).append(point)
    found = []
    for points in by_other_labels.values():
        base, *rest = sorted(points, key=worker_count)
        others = [ScaledPoint(point, worker_count(point) / worker_count(base)) for point in rest]
        found.append(ScalingLine(base, others))
    return found


def _speedup(quantity: Quantity, base: ChartPoint, point: ChartPoint) -> float:
    assert base.middle and point.middle
    return point.middle / base.middle if quantity.better == "higher" else base.middle / point.middle


def _speedup_match(quantity: Quantity, base: ChartPoint, point: ChartPoint) -> Match:
    """The two points in the order whose ratio is the speed-up."""
    assert base.group and point.group
    return Match(point.group, base.group) if quantity.better == "higher" else Match(base.group, point.group)
