"""`take`: from all the numbers that were found to a metric's value, in bounded memory."""

import itertools
import math
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from benchyard.analysis.parsers.measurements import MAX_KEY_LENGTH, MAX_ROWS, MAX_VALUES
from benchyard.analysis.reading.numerals import MissingError, UnreadableError
from benchyard.errors import shorten
from benchyard.model.takes import percent_of
from benchyard.text.printable import printable
from benchyard.text.values import spell

MAX_PERCENTILE_VALUES = 20_000_000  # a percentile needs all its values in memory, at 8 bytes each
_BATCH = 10_000  # numbers that are added or compared in one call
_MOST_SORTED_IN_PYTHON = 100_000  # NumPy is quicker and needs less memory, but takes long to import


def combined(take: str, numbers: Iterator[float]) -> float | list[float]:
    """`all`, `sum`, `mean`, `min`, `max` or a percentile of one number or more."""
    percent = percent_of(take)
    if percent is not None:
        kept = array("d", itertools.islice(numbers, MAX_PERCENTILE_VALUES + 1))
        _check_count_for_percentile(len(kept))
        return _percentile(kept, percent)
    if take == "all":
        values = list(itertools.islice(numbers, MAX_VALUES + 1))
        if len(values) > MAX_VALUES:
            raise MissingError(f"there are more than {MAX_VALUES:,} values. Take their mean, sum, min or max")
        return values
    result = next(numbers)
    count = 1
    while batch := list(itertools.islice(numbers, _BATCH)):
        count += len(batch)
        result = _with_batch(take, result, batch)
    return result / count if take == "mean" else result


def table(take: str, keyed_values: Iterable[tuple[Any, float | list[float]]]) -> dict[str, Any]:
    """A row for each key. `take` applies to the values that have the same key.

    `first` and `last` keep a value that is a list. The others take its items.
    """
    percent = percent_of(take)
    if percent is not None:
        return _table_of_percentiles(percent, keyed_values)
    rows: dict[str, Any] = {}
    counts: Counter[str] = Counter()
    stored = 0  # the numbers in `rows`
    for written_key, value in keyed_values:
        key = _row_key(written_key)
        numbers = value if isinstance(value, list) else [value]
        if take == "all":
            rows.setdefault(key, []).extend(numbers)
            stored += len(numbers)
        elif take not in ("first", "last"):
            for number in numbers:
                rows[key] = _accumulated(take, rows[key], number) if key in rows else number
            counts[key] += len(numbers)
        elif key not in rows or take == "last":
            rows[key] = value
            stored += len(numbers) - counts[key]
            counts[key] = len(numbers)
        if len(rows) > MAX_ROWS or stored > MAX_VALUES:
            raise MissingError(f"a table is limited to {MAX_ROWS:,} rows and {MAX_VALUES:,} values")
    if take == "mean":
        return {key: row_sum / counts[key] for key, row_sum in rows.items()}
    return rows


def _table_of_percentiles(percent: float, keyed_values: Iterable[tuple[Any, float | list[float]]]) -> dict[str, Any]:
    rows: dict[str, array[float]] = {}
    count = 0
    for written_key, value in keyed_values:
        numbers = value if isinstance(value, list) else [value]
        rows.setdefault(_row_key(written_key), array("d")).extend(numbers)
        count += len(numbers)
        _check_count_for_percentile(count)
        if len(rows) > MAX_ROWS:
            raise MissingError(f"a table is limited to {MAX_ROWS:,} rows")
    return {key: _percentile(numbers, percent) for key, numbers in rows.items()}


def _check_count_for_percentile(count: int) -> None:
    if count > MAX_PERCENTILE_VALUES:
        raise UnreadableError(f"a median or percentile is limited to {MAX_PERCENTILE_VALUES:,} values")


def _percentile(numbers: "array[float]", percent: float) -> float:
    """Interpolates between the two nearest values, as NumPy and R do by default. One NaN makes it NaN."""
    if math.isnan(sum(numbers)) and any(map(math.isnan, numbers)):  # the sum is the quicker test
        return math.nan
    position = (len(numbers) - 1) * percent / 100
    ordered: Any
    if len(numbers) <= _MOST_SORTED_IN_PYTHON:
        ordered = sorted(numbers)
    else:
        import numpy

        ordered = numpy.frombuffer(numbers)
        ordered.sort()
    below = float(ordered[math.floor(position)])
    above = float(ordered[math.ceil(position)])
    if below == above:
        return below
    return below + (above - below) * (position % 1)


def _with_batch(take: str, so_far: float, numbers: list[float]) -> float:
    """As `_accumulated`, with many more numbers."""
    if take in ("sum", "mean"):
        return sum(numbers, so_far)
    if any(map(math.isnan, numbers)):
        return math.nan
    return _accumulated(take, so_far, min(numbers) if take == "min" else max(numbers))


def _accumulated(take: str, so_far: float, number: float) -> float:
    """The sum, minimum or maximum with one more number. One NaN makes each of them NaN."""
    if take in ("sum", "mean"):
        return so_far + number
    is_more_extreme = number < so_far if take == "min" else number > so_far
    return number if is_more_extreme or math.isnan(number) else so_far


def _row_key(written: Any) -> str:
    try:
        text = spell(written).strip()
    except RecursionError:
        raise MissingError("a key is nested too deeply") from None
    # JSON can spell half a surrogate pair, which no file of ours could hold.
    key = printable(text[: MAX_KEY_LENGTH + 1].encode(errors="replace").decode())
    if len(key) > MAX_KEY_LENGTH:
        raise MissingError(f'the key "{shorten(key)}" is longer than {MAX_KEY_LENGTH} characters')
    return key
