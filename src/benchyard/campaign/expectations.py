"""`expect`: the key's type, and from what is written to the expectations of a point."""

from collections.abc import Collection, Mapping
from typing import Any, Literal

from benchyard.campaign.field_types import ListOf, Record, Text, Word
from benchyard.errors import InputError, Place, shorten, unknown
from benchyard.model import monitors
from benchyard.model.plan import MEASURED, SERVICE_METRICS, Expectation, Metric, Monitor
from benchyard.text.measures import Measure, converted, read_measure
from benchyard.text.values import Value, spell

_PEERS: Literal["peers"] = "peers"


def _measure(value: Value) -> Measure:
    return read_measure(spell(value))


def _reference(value: Value) -> Measure | str:
    if spell(value).strip().lower() == _PEERS:
        return _PEERS
    try:
        return _measure(value)
    except ValueError:
        raise ValueError(f'"{shorten(spell(value))}" is no reference. Write a number, or peers.') from None


def _tolerance(value: Value) -> Measure:
    measure = _measure(value)
    if measure.number < 0:
        raise ValueError("it cannot be negative. The metric's `better` says on which side it applies.")
    return measure


EXPECT = Record(
    {
        "min": (Text(_measure), "The lowest value that passes, such as 80 or 10 GB/s."),
        "max": (Text(_measure), "The highest value that passes, such as 3 or 2 ms."),
        "value": (Text(_reference), "The reference: a number, or peers for the median of the other hosts."),
        "tolerance": (Text(_tolerance), "How much worse than `value` passes: a share such as 5%, or an amount."),
        "rows": (ListOf(Word()), "For a table: the keys of the rows to check. Default: all."),
    }
)


def separate(tree: dict[str, Any]) -> None:
    """Moves each metric's `expect` to a key of the task's own, since it has no part in how output is read.

    An entry that has nothing else is about a metric that comes from elsewhere, and leaves `metrics`.
    """
    rules = tree.get("metrics", {})
    for name, rule in list(rules.items()):
        if isinstance(rule, dict) and "expect" in rule:
            tree.setdefault("expect", {})[name] = rule.pop("expect")
            if not rule:
                del rules[name]


def check_names(expected: Collection[str], known: Collection[str], places: Mapping[str, Place]) -> None:
    """Each expectation must be about a metric that the task has."""
    for name in expected:
        if name in known:
            continue
        for monitor in map(Monitor, monitors.BUILT_IN):
            if name in monitors.units([monitor]):
                raise InputError(f"{name} comes from a monitor. Add `monitors: [{monitor.name}]`.", places[name])
        advice = "For a new metric, add one of regex, json, column and expr beside `expect`."
        raise InputError(f"{unknown('metric', name, known)} {advice}", places[name])


def expectations(
    written: Mapping[str, Mapping[str, Any]],
    metrics: Mapping[str, Metric],
    monitored: Collection[Monitor],
    places: Mapping[str, Place],
) -> tuple[Expectation, ...]:
    """`written` has each `expect` of one point, by its metric's name."""
    units = {**MEASURED, **SERVICE_METRICS, **monitors.units(monitored)}
    found = []
    for name, given in written.items():
        metric = metrics.get(name) or Metric(name, unit=units.get(name))
        try:
            found.append(_expectation(metric, given))
        except ValueError as error:
            raise InputError(f'`expect` of the metric "{name}" {error}', places[name]) from None
    return tuple(found)


def _expectation(metric: Metric, given: Mapping[str, Any]) -> Expectation:
    if given.keys().isdisjoint(("min", "max", "value")):
        raise ValueError("needs `min`, `max`, or `value` with `tolerance`.")
    if ("value" in given) != ("tolerance" in given):
        raise ValueError("needs both `value` and `tolerance`, as in {value: peers, tolerance: 5%}.")
    if "rows" in given and not metric.by:
        raise ValueError("has `rows`, but the metric is no table. Remove it.")
    amounts = {key: _in_unit_of(metric, given[key]) for key in ("min", "max") if key in given}
    if len(amounts) == 2 and amounts["min"] > amounts["max"]:
        raise ValueError("has a `min` above its `max`, so no run could pass. Swap them.")

    reference = given.get("value")
    if isinstance(reference, Measure):
        reference = _in_unit_of(metric, reference)
    tolerance = given.get("tolerance", Measure(0, None))
    is_share = tolerance.unit == "%"
    return Expectation(
        metric.name,
        min=amounts.get("min"),
        max=amounts.get("max"),
        value=reference,
        tolerance=tolerance.number / 100 if is_share else _in_unit_of(metric, tolerance),
        tolerance_is_share=is_share,
        rows=tuple(given.get("rows", ())),
    )


def _in_unit_of(metric: Metric, measure: Measure) -> float:
    number = converted(measure, metric.unit)
    if number is not None:
        return number
    unit = shorten(measure.unit or "")
    if not metric.unit:
        raise ValueError(f"is in {unit}, but the metric has no `unit`. Give it one, or write a bare number.")
    advice = "Write MB, GB, MiB or GiB." if metric.unit == "B" else f"Write the number in {metric.unit}."
    raise ValueError(f"is in {unit}, which does not convert to {metric.unit}. {advice}")
