"""Speed-up and efficiency. Efficiency means one thing where the work is fixed, and another where it grows."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, get_args

from benchyard.analysis.charts.quantities import Axis, ChartPoint, Quantity, counts_workers, varying
from benchyard.analysis.comparisons import compare_results
from benchyard.analysis.comparisons.matching import Match
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.stats.student import RISK

ScalingKind = Literal["speedup", "efficiency", "strong-efficiency", "weak-efficiency"]
KINDS: tuple[ScalingKind, ...] = get_args(ScalingKind)

_NAMES = {"speedup": "speed-up", "weak-efficiency": "weak-scaling efficiency"}
_TIMES = ("s", "ms", "us", "µs", "ns", "min", "h")
_CLEAR_GAIN = 1.5
_MOST_EFFICIENCY = 3


def is_speed(quantity: Quantity) -> bool:
    """Whether it is a time or a rate."""
    if quantity.key or not quantity.better:
        return False
    unit = (quantity.unit or "").lower()
    return unit in _TIMES if quantity.better == "lower" else "/s" in unit or unit.endswith("ps")


def work_may_grow(view: ResultsView, quantity: Quantity, workers: Axis) -> bool:
    """Whether the campaign changes anything else with the workers: another parameter, or a value computed from them."""
    growing = _growing(quantity, workers)
    if any(name != workers.names[0] and not counts_workers(name) for name in growing):
        return True
    tasks = {each.group.point.task for each in quantity.estimates if each.group}
    return any(growing.intersection(view.plan.tasks[task].computes_from) for task in tasks)


def known_kinds(view: ResultsView, quantity: Quantity, workers: Axis) -> list[ScalingKind]:
    """What may be drawn unasked.

    A program can also size its work by itself. A line that gains nothing from more workers may then be perfect weak
    scaling as well as poor strong scaling, so only a clear gain shows that the work is shared out.
    """
    if work_may_grow(view, quantity, workers):
        return []
    gains = []
    for line in _lines(quantity, workers):
        steps = [(growth, _speedup(quantity, line[0][1], each)) for growth, each in line[1:]]
        if any(speedup > _MOST_EFFICIENCY * growth for growth, speedup in steps):
            return []  # far beyond perfect scaling, the time is not that of one piece of work
        if steps:
            gains.append(any(speedup >= min(_CLEAR_GAIN, math.sqrt(growth)) for growth, speedup in steps))
    if not any(gains):
        return []
    return ["speedup", "efficiency"] if all(gains) else ["speedup"]


def derived(view: ResultsView, quantity: Quantity, workers: Axis, kind: ScalingKind) -> Quantity:
    """Each point against the one with the fewest workers that agrees with it on everything else."""
    lines = list(_lines(quantity, workers))
    matches = [_match(quantity, line[0][1], each) for line in lines for _, each in line[1:]]
    ratios = iter(compare_results.compare_matches(matches, view, RISK))
    estimates = []
    for line in lines:
        estimates.append(ChartPoint(line[0][1].labels, _scale(quantity, kind, 1)))
        for growth, each in line[1:]:
            found = next(ratios)
            scale = _scale(quantity, kind, growth)
            middle, low, high = (end and end * scale for end in (found.ratio, found.ratio_low, found.ratio_high))
            estimates.append(ChartPoint(each.labels, middle, low, high, bound=found.bound))
    return Quantity(_NAMES.get(kind, "efficiency"), estimates, None if kind == "speedup" else "%", "higher")


def _scale(quantity: Quantity, kind: ScalingKind, growth: float) -> float:
    """What turns a speed-up into this kind of figure. In perfect weak scaling a time stays, and a rate grows."""
    if kind == "speedup":
        return 1.0
    if kind == "weak-efficiency" and quantity.better == "lower":
        return 100.0
    return 100 / growth


def _growing(quantity: Quantity, workers: Axis) -> set[str]:
    together = {name for each in varying(quantity) if workers.names[0] in each.names for name in each.names}
    return together | {*workers.names}


def _lines(quantity: Quantity, workers: Axis) -> Iterator[Sequence[tuple[float, ChartPoint]]]:
    """The points that differ only in the workers, the fewest first, each with its workers over the fewest."""
    counts = dict(zip(workers.levels, workers.numbers or (), strict=True))
    growing = _growing(quantity, workers)
    lines: dict[object, list[tuple[float, ChartPoint]]] = {}
    for each in quantity.estimates:
        if each.middle:
            others = tuple(item for item in each.labels.items() if item[0] not in growing)
            lines.setdefault(others, []).append((counts[workers.level(each.labels)], each))
    for line in lines.values():
        line.sort(key=lambda pair: pair[0])
        yield [(count / line[0][0], each) for count, each in line]


def _speedup(quantity: Quantity, base: ChartPoint, each: ChartPoint) -> float:
    assert base.middle and each.middle
    return each.middle / base.middle if quantity.better == "higher" else base.middle / each.middle


def _match(quantity: Quantity, base: ChartPoint, each: ChartPoint) -> Match:
    """The two points in the order whose ratio is the speed-up."""
    assert base.group and each.group
    return Match(each.group, base.group) if quantity.better == "higher" else Match(base.group, each.group)
