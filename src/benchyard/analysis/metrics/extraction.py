"""The value of a metric that has a `regex`, a `json` path or a `column`. It may be infinite or NaN."""

import itertools
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from benchyard.analysis.metrics import csv_columns, json_values, regex_matches, take
from benchyard.analysis.metrics.captures import Capture
from benchyard.analysis.metrics.csv_columns import Cell
from benchyard.analysis.metrics.plain_matches import PlainMatches
from benchyard.analysis.reading import text_blocks
from benchyard.analysis.reading.numerals import MissingError, Notation
from benchyard.analysis.reading.text_blocks import Readable
from benchyard.errors import shorten
from benchyard.model.plan import Metric

# The end of a pattern's group that takes digits and commas, but no point: `[\d,]+)`.
_DIGITS_AND_COMMAS = re.compile(r"\[(?:(?:\\d|0-9),|,(?:\\d|0-9))\]\+\)")


def extract(metric: Metric, files: Sequence[Readable]) -> Any:
    """A number, or a list of them for `take: all`; for a table, one of those by each key."""
    value = _value_in(metric, files)
    if value is None:
        raise _not_found_error(metric)
    return value


def extract_by_host(metric: Metric, logs_by_host: Mapping[str, Sequence[Readable]]) -> dict[str, Any]:
    """A row for each host in whose own output the metric is found."""
    of_one_host = msgspec.structs.replace(metric, by=None)
    rows = {}
    for host, logs in logs_by_host.items():
        value = _value_in(of_one_host, logs)
        if value is not None:
            rows[host] = value
    if not rows:
        raise _not_found_error(metric)
    return rows


def _value_in(metric: Metric, files: Sequence[Readable]) -> Any:
    """None if nothing is found. With `first` or `last`, only that one occurrence has to be a number."""
    occurrences = _occurrences(metric, files)
    first = next(occurrences, None)
    if first is None:
        return None
    occurrences = itertools.chain([first], occurrences)
    notation = Notation(
        metric.decimal,
        texts=lambda: _texts(metric, files),
        values=lambda: _as_written(_occurrences(metric, files)),
        whole=bool(_DIGITS_AND_COMMAS.search(metric.regex or "")),
    )

    def number(found: Any) -> float:
        if isinstance(found, Capture):
            return notation.read(found.checked_text(metric.decimal))
        if not isinstance(found, Cell):
            return notation.read(found)
        try:
            return notation.read(found.text)
        except MissingError as error:
            raise type(error)(f"{found.place}: {error}") from None

    def numbers(found: Any) -> Iterable[float]:
        return notation.read_plain(found.texts) if isinstance(found, PlainMatches) else [number(found)]

    def row_value(found: Any) -> float | list[float]:
        return list(map(number, found)) if isinstance(found, list) else number(found)

    if metric.by:
        return take.table(metric.take, ((key, row_value(found)) for key, found in occurrences))
    if metric.take in ("first", "last"):
        _, found = first if metric.take == "first" else deque(occurrences, maxlen=1).pop()
        if isinstance(found, PlainMatches):
            return notation.read(found.texts[0 if metric.take == "first" else -1])
        return number(found)
    batches = (numbers(found) for _, found in occurrences)
    return take.combined(metric.take, itertools.chain.from_iterable(batches))


def _occurrences(metric: Metric, files: Sequence[Readable]) -> Iterator[tuple[Any, Any]]:
    """Each key with its cell, capture or JSON value. The keys are None unless the metric is a table."""
    if metric.column is not None:
        return csv_columns.occurrences(metric, metric.column, files)
    if metric.regex is not None:
        return regex_matches.occurrences(metric, metric.regex, files)
    return json_values.occurrences(metric, metric.json or "", files)


def _texts(metric: Metric, files: Sequence[Readable]) -> Iterator[str]:
    """The text in which to look for numbers that show the decimal mark."""
    for file in files:
        if metric.column is None:
            yield from text_blocks.blocks(file)
        else:
            yield csv_columns.as_prose(file, [metric.column])


def _as_written(occurrences: Iterable[tuple[Any, Any]]) -> Iterator[Any]:
    for _, found in occurrences:
        if isinstance(found, PlainMatches):
            yield from found.texts
        else:
            yield found.text if isinstance(found, Capture | Cell) else found


def _not_found_error(metric: Metric) -> MissingError:
    if metric.column is not None:
        return MissingError(f'{metric.file} has no value in the column "{metric.column}"')
    sought = f"'{shorten(metric.regex)}'" if metric.regex is not None else f"the JSON path {metric.json}"
    return MissingError(f"nothing in {metric.file or 'the output'} matches {sought}")
