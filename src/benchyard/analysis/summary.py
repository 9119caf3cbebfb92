"""Statistics per point, over the runs that passed."""

import functools
import math
import statistics
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from benchyard.analysis.rows import Row, View
from benchyard.errors import InputError, Place, unknown
from benchyard.plan import MEASURED, Plan, Point


def units(plan: Plan) -> dict[str, str | None]:
    """Every metric of a plan, with its unit."""
    return {**MEASURED, **{metric.name: metric.unit for policy in plan.policies for metric in policy.rules.metrics}}


def check_metrics(plan: Plan, names: Collection[str]) -> None:
    for name in names:
        if name not in units(plan):
            raise InputError(unknown("metric", name, units(plan)), Place("--metric"))


def summarise(view: View, metrics: Collection[str] = ()) -> Iterator[Row]:
    check_metrics(view.plan, metrics)
    for point in view.points:
        head = {"task": view.plan.tasks[point.task].name, "site": point.site, "params": view.plan.params(point)}
        for name, figures in of_point(view, point, metrics).items():
            yield {**head, "metric": name, **figures}


def of_point(view: View, point: Point, metrics: Collection[str] = ()) -> dict[str, Row]:
    """A run that gave a list of values counts once, with their mean."""
    policy = view.plan.policies[point.policy]
    passed = [run for run in map(view.outcome, view.plan.run_ids(point)) if run and run.status == "passed"]
    result = {}
    for name in (*MEASURED, *(metric.name for metric in policy.rules.metrics)):
        if not metrics or name in metrics:
            values = [value for run in passed if (value := _single(run.metrics.get(name))) is not None]
            result[name] = {"n": len(values), "of": policy.repeat, **describe(values)}
    return result


def _single(value: Any) -> float | None:
    if isinstance(value, list):
        finite = [item for item in value if item is not None]
        return _mean(finite) if finite else None
    return value  # type: ignore[no-any-return]


def _mean(values: Sequence[float]) -> float:
    if min(values) == max(values):
        return values[0]
    try:
        return statistics.fmean(values)
    except OverflowError:
        return statistics.mean(values)


def describe(values: Sequence[float]) -> dict[str, float | None]:
    """The interval is Student's, for the mean, at 95%. One value has no spread, and none has no figures at all."""
    figures: dict[str, float | None] = dict.fromkeys(("mean", "median", "stdev", "min", "max", "ci_low", "ci_high"))
    if values:
        mean = _mean(values)
        figures.update(mean=mean, median=statistics.median(values), min=min(values), max=max(values))
    if len(values) > 1:
        stdev = math.hypot(*(value - mean for value in values)) / math.sqrt(len(values) - 1)
        margin = stdev and _t_quantile(len(values) - 1) * stdev / math.sqrt(len(values))
        figures.update(stdev=stdev, ci_low=mean - margin, ci_high=mean + margin)
    return {name: value if value is None or math.isfinite(value) else None for name, value in figures.items()}


@functools.cache
def _t_quantile(degrees: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(degrees, 0.975))
