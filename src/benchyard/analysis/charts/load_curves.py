"""Latency against throughput, with a curve along the load for each setting of the other parameters."""

import dataclasses
import math
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from benchyard.analysis.charts import dot_charts, drawing, layouts, pictures
from benchyard.analysis.charts.choice import Figure
from benchyard.analysis.charts.quantities import Axis, ChartPoint, Quantity, note_on, varying_axes
from benchyard.model.plan import MEASURED

_SHORT_TIME_UNITS = ("ms", "us", "µs", "ns")
# A time in seconds is more often that of the whole run, so its name must say that it is a latency.
_LATENCY_NAME = re.compile(r"(?i)latenc|response|delay|ttft|tpot|(?<![a-z])(lat|rtt|p\d+|median|tail)(?![a-z])")
_RATE_UNIT = re.compile(r"(?i).*/s(ec)?|[a-z]+ps(?<!flops)")
_LOAD_NAME = re.compile(r"(?i)client|conn|concurr|user|load|(?<![a-z])(rate|[qrt]ps)(?![a-z])")
# Where latency times throughput varies by less than this factor, the two are one measurement of a fixed piece of work.
_FIXED_WORK_FACTOR = 1.1
_MOST_PANELS = 6


@dataclass(frozen=True)
class LoadCurves:
    """A task's throughput and latency at the same points, in the same order."""

    throughput: Quantity
    latency: Quantity
    load: Axis
    settings: Sequence[Axis]  # the other axes, those with the fewest levels first


def find_curves(quantities: Sequence[Quantity]) -> LoadCurves | None:
    """The curves of the first throughput and the first latency, if a parameter that is a number moves along them."""
    for throughput in filter(_is_throughput, quantities):
        for latency in filter(_is_latency, quantities):
            if latency.row_key == throughput.row_key and (curves := _curves(throughput, latency)):
                return curves
    return None


def figure(curves: LoadCurves) -> Figure | None:
    """None if there are too many curves to tell apart."""
    settings = list(curves.settings)
    facet = None
    color = layouts.merged(curves.latency, settings)
    if len(settings) > 1 and len(settings[0].levels) <= _MOST_PANELS:
        facet = settings.pop(0)
        color = layouts.merged(curves.latency, settings)
    if color and len(color.levels) > len(pictures.COLOURS):
        return None
    chart = dot_charts.scatter(curves.throughput, curves.latency, curves.load, color, facet)
    note = f"Each curve follows {curves.load.title}. Lower and further right is better."
    return Figure(
        f"{curves.latency.name} against {curves.throughput.name}",
        f"{note} {note_on([curves.throughput, curves.latency])}",
        drawing.captioned(chart, failures=curves.latency.failures),
    )


def _is_throughput(quantity: Quantity) -> bool:
    return quantity.better == "higher" and bool(_RATE_UNIT.fullmatch(quantity.unit or ""))


def _is_latency(quantity: Quantity) -> bool:
    if quantity.better != "lower" or quantity.name in MEASURED:
        return False
    return quantity.unit in _SHORT_TIME_UNITS or (quantity.unit == "s" and bool(_LATENCY_NAME.search(quantity.name)))


def _curves(throughput: Quantity, latency: Quantity) -> LoadCurves | None:
    rates = {frozenset(point.labels.items()): point for point in throughput.points if _is_positive(point)}
    shared = [point for point in latency.points if _is_positive(point) and frozenset(point.labels.items()) in rates]
    latency = dataclasses.replace(latency, points=shared)
    throughput = dataclasses.replace(throughput, points=[rates[frozenset(point.labels.items())] for point in shared])
    axes = varying_axes(latency)
    candidates = [axis for axis in axes if axis.has_order and latency.row_key not in axis.names]
    if not candidates:
        return None
    load = max(candidates, key=lambda axis: (bool(_LOAD_NAME.search(axis.title)), _rise(latency, axis)))
    settings = sorted((axis for axis in axes if axis is not load), key=lambda axis: len(axis.levels))
    curves = LoadCurves(throughput, latency, load, settings)
    return None if _is_fixed_work(curves) else curves


def _is_positive(point: ChartPoint) -> bool:
    return point.middle is not None and point.middle > 0


def _rise(latency: Quantity, axis: Axis) -> float:
    """How much the latency grows from the first level of an axis to its last, as a logarithm."""

    def typical(level: str) -> float:
        at_level = [point for point in latency.points if axis.level(point.labels) == level]
        return statistics.fmean(math.log(point.middle or 1) for point in at_level)

    return typical(axis.levels[-1]) - typical(axis.levels[0])


def _is_fixed_work(curves: LoadCurves) -> bool:
    products: dict[tuple[str, ...], list[float]] = {}
    for point, rate, time in zip(curves.latency.points, curves.throughput.middles, curves.latency.middles, strict=True):
        setting = tuple(axis.level(point.labels) for axis in curves.settings)
        products.setdefault(setting, []).append(rate * time)
    return all(max(along_curve) < _FIXED_WORK_FACTOR * min(along_curve) for along_curve in products.values())
