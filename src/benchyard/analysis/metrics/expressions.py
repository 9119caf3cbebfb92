"""Computing a metric that has an `expr`, from other metrics and from parameters."""

import functools
import math
import re
import threading
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from benchyard.analysis.reading.numerals import MissingError, Notation
from benchyard.analysis.stats.summary import mean
from benchyard.errors import InputError, Place
from benchyard.model.plan import Metric
from benchyard.text.values import read, spell

if TYPE_CHECKING:
    from benchyard.text.expressions import Expression

_WHOLE_TABLE = "it computes with a whole table. Give it the table's `by`, or write max(TABLE) or TABLE[KEY]"


class _RowOfSamples(float):
    """Stands for a row's inner samples: their mean in arithmetic, and all of them in functions such as `min`."""

    samples: list[float]

    def __new__(cls, samples: list[float]) -> "_RowOfSamples":
        finite = [sample for sample in samples if sample is not None and math.isfinite(sample)]
        row = super().__new__(cls, mean(finite) if finite else math.nan)
        row.samples = finite
        return row

    def __iter__(self) -> Iterator[float]:
        return iter(self.samples)

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, position: Any) -> Any:
        return self.samples[position]


class MetricTable:
    """Stands for a table in an expression. Functions such as `max` see its values, and `table[8]` is one row."""

    def __init__(self, metric: Metric, rows: dict[str, Any]) -> None:
        self.by = metric.by
        self.rows = rows
        # What `take: all` has collected, or an expression has made, is a plain list.
        self._lists_are_samples = metric.take != "all" and metric.expr is None

    def __getitem__(self, key: Any) -> Any:
        if spell(key) not in self.rows:
            raise ValueError(f"the table has no row with {self.by}={spell(key)}")
        row = self.rows[spell(key)]
        return _RowOfSamples(row) if isinstance(row, list) and self._lists_are_samples else row

    def __iter__(self) -> Iterator[Any]:
        return (self[key] for key in self.rows)

    def __len__(self) -> int:
        return len(self.rows)


# How the evaluator's errors name that class, as in "unsupported operand type(s) for +: 'MetricTable' and 'int'".
_NAMES_A_TABLE = re.compile(rf"'{MetricTable.__name__}'|a {MetricTable.__name__}\b")


def computed(metric: Metric, scope: Mapping[str, Any]) -> Any:
    """The value of a metric that has an `expr`; of a table, its rows."""
    assert metric.expr is not None
    return _row_by_row(metric.expr, metric.by, scope) if metric.by else _evaluated(metric.expr, scope)


def names_read(metric: Metric) -> frozenset[str]:
    """The names in a metric's `expr`."""
    assert metric.expr is not None
    return frozenset(_expression(metric.expr).names)


def _row_by_row(source: str, by: str, scope: Mapping[str, Any]) -> dict[str, Any]:
    """A row for each key that all the expression's tables have. In that row, a table's name stands for its cell."""
    inputs = {name: scope[name] for name in sorted(_expression(source).names - {by})}
    tables = {name: value for name, value in inputs.items() if isinstance(value, MetricTable) and value.by == by}
    first, *others = tables.values()
    keys = [key for key in first.rows if all(key in table.rows for table in others)]
    if not keys:
        raise MissingError(f"its tables have no value of {by} in common")
    result = {}
    for key in keys:
        cells = {name: table[key] for name, table in tables.items()}
        result[key] = _evaluated(source, {**inputs, by: read(key), **cells})
    return result


def _evaluated(source: str, scope: Mapping[str, Any]) -> float | list[float]:
    try:
        result = _expression(source).evaluate(scope)
    except InputError as error:
        if _NAMES_A_TABLE.search(str(error)):
            raise MissingError(_WHOLE_TABLE) from None
        raise
    if isinstance(result, MetricTable):
        raise MissingError(_WHOLE_TABLE)
    notation = Notation()
    if isinstance(result, list | tuple):
        return [notation.read(item) for item in result]
    # A parameter's value may be a subclass of float that keeps its spelling.
    return notation.read(float(result) if isinstance(result, float) else result)


def _expression(source: str) -> "Expression":
    """An evaluator holds the names that it is working on, so each thread has its own."""
    return _parsed(source, threading.get_ident())


@functools.lru_cache(maxsize=256)
def _parsed(source: str, thread: int) -> "Expression":
    from benchyard.text.expressions import Expression

    return Expression(source, Place("expr"))
