"""Which of a run's metrics are only bounds, and on which side of them the true value lies."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from benchyard.errors import InputError
from benchyard.model import monitors
from benchyard.model.plan import TIMES, Metric, Plan, Point, RunSettings
from benchyard.model.records import Ended
from benchyard.text.values import from_json

# The true value is at least a `lower` bound and at most an `upper` one. With `unknown` it may lie on either side.
Bound = Literal["lower", "upper", "unknown"]
SIGNS: dict[Bound | None, str] = {"lower": "≥", "upper": "≤", "unknown": "≈", None: ""}
NOTE = "≥ and ≤ mark values that are only bounds, and ≈ those that may be off either way."

_OPPOSITE: dict[Bound | None, Bound | None] = {"lower": "upper", "upper": "lower", "unknown": "unknown", None: None}
# An expression is tried with each input that is a bound moved by these factors, to see which way its result goes.
_FACTORS = (1.001, 1.1, 2, 10, 1000)


def opposite(bound: Bound | None) -> Bound | None:
    """The bound of a value that falls when this one rises."""
    return _OPPOSITE[bound]


def combined(bounds: Iterable[Bound | None]) -> Bound | None:
    """The bound of a figure that rises with each of its parts, as a median or a mean does."""
    found = {bound for bound in bounds if bound}
    if len(found) > 1:
        return "unknown"
    return found.pop() if found else None


def marked(text: str, bound: Bound | None) -> str:
    """Such as `≥ 1.2 s`."""
    return f"{SIGNS[bound]} {text}" if bound else text


def of_run(plan: Plan, point: Point, run: Ended) -> dict[str, Bound]:
    """The run's metrics that are bounds: the measured ones that the journal names, and those that follow from them."""
    if not run.bounds:
        return {}
    run_settings = plan.settings_of(point)
    found = _measured_bounds(run_settings, run)
    if any(metric.expr is not None for metric in run_settings.rules.metrics):
        found = _ExpressionBounds(run_settings, plan.params(point), run, found).all_bounds()
    return {name: bound for name, bound in found.items() if name in run.metrics}


def _measured_bounds(run_settings: RunSettings, run: Ended) -> dict[str, Bound]:
    found: dict[str, Bound] = {name: "lower" if name in TIMES else "upper" for name in run.bounds}
    if "user_s" in run.bounds:
        # Some processes were not accounted for, and the largest may be among them.
        found["max_rss_bytes"] = "unknown" if "max_rss_bytes" in run.bounds else "lower"
    if "wall_s" in run.bounds:
        # An attempt was lost, and so were its samples.
        for monitor in run_settings.monitors:
            for series, unit in monitors.yield_of(monitor).series.items():
                found[f"{series}_max"] = "lower"
                if total := monitors.total_of(series, unit):
                    found[total[0]] = "lower"
    return found


class _ExpressionBounds:
    """Finds the bounds of the metrics that have an `expr`, by moving their inputs and watching the result."""

    def __init__(
        self, run_settings: RunSettings, params: Mapping[str, Any], run: Ended, measured: Mapping[str, Bound]
    ) -> None:
        self._metrics = {metric.name: metric for metric in run_settings.rules.metrics}
        self._given = {**params, **run_settings.rules.values}
        self._run = run
        self._bounds: dict[str, Bound | None] = dict(measured)

    def all_bounds(self) -> dict[str, Bound]:
        for name in self._metrics:
            self._bound(name)
        return {name: bound for name, bound in self._bounds.items() if bound}

    def _bound(self, name: str) -> Bound | None:
        # Imported late, here and below: few runs have bounds, and every command imports this module.
        from benchyard.analysis.metrics.expressions import names_read

        metric = self._metrics.get(name)
        if name not in self._bounds and metric and metric.expr is not None:
            self._bounds[name] = None  # in case the expression reads its own name
            inputs = names_read(metric)
            inexact = [input_name for input_name in inputs if self._bound(input_name)]
            self._bounds[name] = combined(self._bound_from_input(metric, inputs, moved) for moved in inexact)
        return self._bounds.get(name)

    def _bound_from_input(self, metric: Metric, inputs: Iterable[str], moved: str) -> Bound:
        """The bound that one of its inputs gives the metric."""
        from benchyard.analysis.metrics.expressions import computed
        from benchyard.analysis.reading.numerals import MissingError

        bound = self._bounds[moved]
        values = self._run.metrics
        if bound == "unknown" or moved not in values:
            return "unknown"
        results = []
        try:
            for factor in (1, *_FACTORS):
                trial = _moved(values[moved], factor, upwards=bound == "lower")
                scope = self._scope(inputs, values | {moved: trial})
                results.append(_flattened(computed(metric, scope)))
        except (MissingError, InputError, TypeError):
            return "unknown"
        sides: set[Bound] = set()
        for before, after in itertools.pairwise(results):
            for old, new in zip(before, after, strict=False):
                if new != old:
                    sides.add("lower" if new > old else "upper")
        return combined(sides) or "unknown"

    def _scope(self, names: Iterable[str], values: Mapping[str, Any]) -> dict[str, Any]:
        from benchyard.analysis.metrics.expressions import MetricTable

        scope: dict[str, Any] = {}
        for name in names:
            metric = self._metrics.get(name)
            if name not in values:
                scope[name] = from_json(self._given.get(name))
            elif metric and metric.by:
                scope[name] = MetricTable(metric, values[name])
            else:
                scope[name] = values[name]
        return scope


def _moved(value: Any, factor: float, upwards: bool) -> Any:
    """A number, a list or a table, moved by a factor. No number changes its sign, but zero may rise."""
    if isinstance(value, dict):
        return {key: _moved(item, factor, upwards) for key, item in value.items()}
    if isinstance(value, list):
        return [_moved(item, factor, upwards) for item in value]
    if value == 0 and upwards:
        return factor - 1
    away_from_zero = (value > 0) == upwards
    return value * factor if away_from_zero else value / factor


def _flattened(value: Any) -> list[float]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return [number for item in value for number in _flattened(item)]
    return [value]
