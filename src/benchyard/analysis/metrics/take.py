"""`take`: from all the numbers that were found to a metric's value, in bounded memory."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from benchyard.analysis.parsers.measurements import MAX_KEY_LENGTH, MAX_ROWS, MAX_VALUES
from benchyard.analysis.reading.numerals import MissingError
from benchyard.errors import shorten
from benchyard.text.printable import printable
from benchyard.text.values import spell


def combined(take: str, numbers: Iterator[float]) -> float | list[float]:
    """`all`, `sum`, `mean`, `min` or `max` of one number or more."""
    if take == "all":
        values = list(itertools.islice(numbers, MAX_VALUES + 1))
        if len(values) > MAX_VALUES:
            raise MissingError(f"there are more than {MAX_VALUES:,} values. Take their mean, sum, min or max")
        return values
    result = next(numbers)
    count = 1
    for number in numbers:
        result = _accumulated(take, result, number)
        count += 1
    return result / count if take == "mean" else result


def table(take: str, keyed_values: Iterable[tuple[Any, float | list[float]]]) -> dict[str, Any]:
    """A row for each key. `take` applies to the values that have the same key.

    `first` and `last` keep a value that is a list. The others take its items.
    """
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
