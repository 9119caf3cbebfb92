"""`take`: from all the numbers that were found to a metric's value, in bounded memory."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from benchyard.analysis.parsers.measurements import MAX_KEY_LENGTH, MAX_ROWS
from benchyard.analysis.reading.numerals import MissingError
from benchyard.errors import shorten
from benchyard.text.printable import printable
from benchyard.text.values import spell

MAX_VALUES = 100_000  # with `take: all`; they are stored in one line of the journal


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


def table(take: str, keyed_numbers: Iterable[tuple[Any, float]]) -> dict[str, Any]:
    """A row for each key. `take` applies to the numbers that have the same key."""
    rows: dict[str, Any] = {}
    counts: Counter[str] = Counter()
    for total, (written_key, number) in enumerate(keyed_numbers, 1):
        key = _row_key(written_key)
        counts[key] += 1
        if take == "all":
            rows.setdefault(key, []).append(number)
        elif key not in rows or take == "last":
            rows[key] = number
        elif take != "first":
            rows[key] = _accumulated(take, rows[key], number)
        if len(rows) > MAX_ROWS or (take == "all" and total > MAX_VALUES):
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
