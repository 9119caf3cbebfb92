"""Applying a task's rules to an attempt's output."""

import functools
import math
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from benchyard import monitors
from benchyard.analysis import metrics, output, series
from benchyard.analysis.patterns import Matcher, TooSlowError
from benchyard.errors import InputError, Place, shorten
from benchyard.language.values import from_json, read, spell
from benchyard.plan import MEASURED, Metric, Policy, Rules
from benchyard.store.records import Ended

# After any other fault the command did not come to its own end, so its output proves nothing.
_JUDGED_FAULTS = (None, "exit", "signal", "teardown")
_WHOLE_TABLE = "it computes with a whole table. Give it the table's `by`, or write max(TABLE) or TABLE[KEY]"


class _GapError(Exception):
    """An expression reads what a monitor failed to give. That is never the run's fault."""


class Table:
    """A table in an expression. Functions such as `max` see its values, and `table[8]` is one row."""

    def __init__(self, by: str, rows: dict[str, Any]) -> None:
        self.by, self.rows = by, rows

    def __getitem__(self, key: Any) -> Any:
        if spell(key) not in self.rows:
            raise ValueError(f"the table has no row with {self.by}={spell(key)}")
        return self.rows[spell(key)]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.rows.values())

    def __len__(self) -> int:
        return len(self.rows)


def reads_output(rules: Rules) -> bool:
    return bool(rules.pass_patterns or rules.fail_patterns or any(metric.expr is None for metric in rules.metrics))


def judge(attempt: Ended, policy: Policy, version: str, params: Mapping[str, Any], results: Path) -> Ended:
    """The attempt with its verdict. A fail pattern comes first, then the exit code, pass patterns and metrics."""
    cause, message, rules = attempt.fault, attempt.detail, policy.rules
    found = {name: value for name, value in attempt.metrics.items() if name in MEASURED}
    folder = results / attempt.dir if attempt.dir else None
    if folder and (policy.monitors or len(found) < len(attempt.metrics)):
        found |= series.metrics(series.read(folder), len(attempt.hosts))
    if cause in _JUDGED_FAULTS and (rules.metrics or rules.pass_patterns or rules.fail_patterns):
        try:
            bad_line, unmatched = _scan(rules, output.logs(folder) if folder else [])
        except OSError as error:
            bad_line, unmatched = f"the output cannot be read: {error.strerror}", []
        except TooSlowError as error:
            bad_line, unmatched = str(error), []
        if bad_line is not None:
            cause, message = "pattern", bad_line
        elif cause is None and unmatched:
            cause, message = "pattern", f"no line of output matches '{shorten(unmatched[0])}'"
        if cause is None:
            missing, odd = _measure(policy, params, folder, attempt.hosts, found)
            if missing:
                cause, message = "metric", missing[0]
            elif odd:
                message = f"not a finite number, and left out of statistics: {', '.join(odd)}"
    return msgspec.structs.replace(
        attempt,
        status="passed" if cause is None else "cancelled" if cause == "cancelled" else "failed",
        cause=None if cause == "cancelled" else cause,
        message=message,
        metrics=found,
        rules=version,
    )


def _scan(rules: Rules, paths: Sequence[Path]) -> tuple[str | None, list[str]]:
    """The first line that matches a fail pattern, and the pass patterns that match no line."""
    failing = [Matcher(pattern) for pattern in rules.fail_patterns]
    unmatched = [Matcher(pattern) for pattern in rules.pass_patterns]
    for path in paths:
        if not failing and not unmatched:
            break
        for window in output.windows(path):
            if bad := [found for matcher in failing if (found := matcher.first_line(*window))]:
                return min(bad)[1], []
            unmatched = [matcher for matcher in unmatched if not matcher.first_line(*window)]
    return None, [matcher.pattern for matcher in unmatched]


def _measure(
    policy: Policy, params: Mapping[str, Any], folder: Path | None, hosts: Sequence[str], found: dict[str, Any]
) -> tuple[list[str], list[str]]:
    """Add the metrics to `found`. Returns why required ones are missing, and the names of those not finite."""
    rules = policy.rules
    by_name = {metric.name: metric for metric in rules.metrics}
    given = {**params, **rules.values}
    parsed: metrics.Parsed = {}

    class Scope(dict[str, Any]):
        def __missing__(self, name: str) -> Any:
            if name not in by_name and name in monitors.units(policy.monitors):
                raise _GapError
            if name not in by_name:
                return from_json(given.get(name))
            self[name] = value = _value(by_name[name], self, folder, hosts, policy, parsed)
            return value

    scope, missing, odd = Scope(found), [], []
    for metric in rules.metrics:
        try:
            value = scope[metric.name]
        except _GapError:
            continue
        except (TooSlowError, metrics.UnreadableError) as error:
            # Even an optional metric: its value is not absent, but unknown.
            source = f"from the parser {metric.parser}" if metric.parser else f"for the metric {metric.name}"
            missing.append(f"no value {source}: {error}")
            if metric.parser or isinstance(error, TooSlowError):
                break  # the others could take as long again
            continue
        except (metrics.MissingError, InputError, OSError) as error:
            if not metric.optional:
                missing.append(f"no value for the metric {metric.name}: {error}")
            continue
        value = value.rows if isinstance(value, Table) else value
        found[metric.name] = _finite(value)
        if found[metric.name] != value:
            odd.append(metric.name)
    return missing, odd


def _finite(value: Any) -> Any:
    """With None for NaN and infinity, which JSON cannot hold."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    return list(map(_finite, value)) if isinstance(value, list) else value if math.isfinite(value) else None


def _value(
    metric: Metric,
    scope: dict[str, Any],
    folder: Path | None,
    hosts: Sequence[str],
    policy: Policy,
    parsed: metrics.Parsed,
) -> Any:
    if metric.expr is None and metric.by == "host":
        value = metrics.extract_by_host(metric, folder, hosts, policy)
    elif metric.expr is None:
        value = metrics.extract(metric, folder, len(hosts), parsed)
    else:
        value = computed(metric, scope)
    return Table(metric.by, value) if metric.by else value


def computed(metric: Metric, scope: dict[str, Any]) -> Any:
    """The value of a metric that has an `expr`; of a table, its rows."""
    assert metric.expr is not None
    return _row_by_row(metric.expr, metric.by, scope) if metric.by else _evaluated(metric.expr, scope)


def names_read(metric: Metric) -> frozenset[str]:
    """The names in a metric's `expr`."""
    assert metric.expr is not None
    return frozenset(_expression(metric.expr).names)


def _row_by_row(source: str, by: str, scope: dict[str, Any]) -> dict[str, Any]:
    """For each key that all its tables have."""
    read_values = {name: scope[name] for name in sorted(_expression(source).names - {by})}
    tables = {name: each.rows for name, each in read_values.items() if isinstance(each, Table) and each.by == by}
    first, *others = tables.values()
    if not (keys := [key for key in first if all(key in rows for rows in others)]):
        raise metrics.MissingError(f"its tables have no value of {by} in common")
    return {
        key: _evaluated(source, read_values | {by: read(key)} | {name: rows[key] for name, rows in tables.items()})
        for key in keys
    }


def _evaluated(source: str, scope: Mapping[str, Any]) -> Any:
    try:
        result = _expression(source).evaluate(scope)
    except InputError as error:
        if re.search(r"'Table'|a Table\b", str(error)):
            raise metrics.MissingError(_WHOLE_TABLE) from None
        raise
    if isinstance(result, Table):
        raise metrics.MissingError(_WHOLE_TABLE)
    if isinstance(result, list | tuple):
        return [metrics.number(item) for item in result]
    return metrics.number(float(result) if isinstance(result, float) else result)


@functools.lru_cache(maxsize=256)
def _parsed(source: str, thread: int) -> Any:
    from benchyard.language.expressions import Expression

    return Expression(source, Place("expr"))


def _expression(source: str) -> Any:
    """An evaluator holds the names that it is working on, so each thread has its own."""
    return _parsed(source, threading.get_ident())
