"""x"""

import functools
import re
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from benchyard.analysis.metrics import extraction
from benchyard.errors import InputError, Place
from benchyard.model.plan import Metric
from benchyard.text.values import read, spell

_WHOLE_TABLE = "it computes with a whole table. Give it the table's `by`, or write max(TABLE) or TABLE[KEY]"


class MetricTable:
    """A table in an expression. Functions such as `max` see its values, and `table[8]` is one row."""

    def __init__(self, by: str, rows: dict[str, Any]) -> None:
        self.by = by
        self.rows = rows

    def __getitem__(self, key: Any) -> Any:
        if spell(key) not in self.rows:
            raise ValueError(f"the table has no row with {self.by}={spell(key)}")
        return self.rows[spell(key)]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.rows.values())

    def __len__(self) -> int:
        return len(self.rows)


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
    tables = {name: each.rows for name, each in read_values.items() if isinstance(each, MetricTable) and each.by == by}
    first, *others = tables.values()
    if not (keys := [key for key in first if all(key in rows for rows in others)]):
        raise extraction.MissingError(f"its tables have no value of {by} in common")
    return {
        key: _evaluated(source, read_values | {by: read(key)} | {name: rows[key] for name, rows in tables.items()})
        for key in keys
    }


def _evaluated(source: str, scope: Mapping[str, Any]) -> Any:
    try:
        result = _expression(source).evaluate(scope)
    except InputError as error:
        if re.search(r"'MetricTable'|a MetricTable\b", str(error)):
            raise extraction.MissingError(_WHOLE_TABLE) from None
        raise
    if isinstance(result, MetricTable):
        raise extraction.MissingError(_WHOLE_TABLE)
    if isinstance(result, list | tuple):
        return [extraction.number(item) for item in result]
    return extraction.number(float(result) if isinstance(result, float) else result)


@functools.lru_cache(maxsize=256)
def _parsed(source: str, thread: int) -> Any:
    from benchyard.text.expressions import Expression

    return Expression(source, Place("expr"))


def _expression(source: str) -> Any:
    """An evaluator holds the names that it is working on, so each thread has its own."""
    return _parsed(source, threading.get_ident())
