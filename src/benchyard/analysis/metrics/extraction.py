"""Taking numbers out of output."""

import functools
import itertools
import math
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

from benchyard.analysis import parsers
from benchyard.analysis.metrics import csv_columns
from benchyard.analysis.metrics.captures import Capture
from benchyard.analysis.parsers.measurements import MAX_KEY_LENGTH, Values
from benchyard.analysis.parsers.measurements import MAX_ROWS as MAX_ROWS
from benchyard.analysis.reading import json_documents, text_blocks
from benchyard.analysis.reading.attempt_output import AttemptOutput
from benchyard.analysis.reading.numerals import MissingError as MissingError
from benchyard.analysis.reading.numerals import Notation
from benchyard.analysis.reading.numerals import UnreadableError as UnreadableError
from benchyard.analysis.reading.patterns import Matcher
from benchyard.analysis.reading.text_blocks import Readable
from benchyard.errors import shorten
from benchyard.model.plan import Metric
from benchyard.text.printable import printable
from benchyard.text.values import spell

MAX_VALUES = 100_000
MAX_PIECE_LENGTH = 64 << 20

_OVERLAP = 16 << 10
_SLICE = 1 << 20
_DIGITS_AND_COMMAS = re.compile(r"\[(?:(?:\\d|0-9),|,(?:\\d|0-9))\]\+\)")

# What each parser has found in one attempt's files, since it gives all its metrics at once.
Parsed = dict[tuple[str, str | None], Values]


def extract(metric: Metric, evidence: AttemptOutput, parsed: Parsed) -> Any:
    """A number, or a list of them for `take: all`; for a table, one of those by each key. It may be infinite or NaN."""
    paths = evidence.files(metric.file) if metric.file else evidence.metric_logs(metric.take)
    if metric.parser:
        return _from_parser(metric, metric.parser, paths, parsed)
    if metric.file and not paths:
        raise MissingError(f"the run left no file {metric.file} in run.dir")
    value = _taken(metric, paths)
    if value is None:
        raise _unmatched(metric)
    return value


def extract_by_host(metric: Metric, evidence: AttemptOutput) -> dict[str, Any]:
    """A row for each host in whose own output the metric is found."""
    written = evidence.metric_logs_by_host(metric.take)
    single = msgspec.structs.replace(metric, by=None)
    if rows := {host: value for host, logs in written.items() if (value := _taken(single, logs)) is not None}:
        return rows
    raise _unmatched(metric)


def number(found: Any) -> float:
    """The result of an expression as a number."""
    return Notation().read(found)


def _from_parser(metric: Metric, parser: str, paths: Sequence[Readable], parsed: Parsed) -> Any:
    if metric.file and not paths:
        raise UnreadableError(f"the run left no file {metric.file} in run.dir")
    source = metric.file or "the output"
    if (parser, metric.file) not in parsed:
        parsed[parser, metric.file] = parsers.read(parser, paths, source)
    values = parsed[parser, metric.file]
    if metric.name not in values:
        raise MissingError(f"{source} has no {metric.name}")
    return values[metric.name]


def _unmatched(metric: Metric) -> MissingError:
    if metric.column is not None:
        return MissingError(f'{metric.file} has no value in the column "{metric.column}"')
    source = f"'{shorten(metric.regex)}'" if metric.regex is not None else f"the JSON path {metric.json}"
    return MissingError(f"nothing in {metric.file or 'the output'} matches {source}")


def _taken(metric: Metric, paths: Sequence[Readable]) -> Any:
    found = _found(metric, paths)
    first = next(found, None)
    if first is None:
        return None
    notation = Notation(
        metric.decimal,
        texts=lambda: _texts(metric, paths),
        values=lambda: (_written(value) for _, value in _found(metric, paths)),
        whole=bool(_DIGITS_AND_COMMAS.search(metric.regex or "")),
    )

    def read(value: Any) -> float:
        if isinstance(value, Capture):
            return notation.read(value.checked(metric.decimal))
        if not isinstance(value, csv_columns.Cell):
            return notation.read(value)
        try:
            return notation.read(value.text)
        except MissingError as error:
            raise type(error)(f"{value.place}: {error}") from None

    everything = itertools.chain([first], found)
    if metric.by:
        return _table(metric.take, ((key, read(value)) for key, value in everything))
    if metric.take == "first":
        return read(first[1])
    if metric.take == "last":
        return read(deque(everything, maxlen=1)[0][1])
    return _combine(metric.take, read(first[1]), (read(value) for _, value in found))


def _texts(metric: Metric, paths: Sequence[Readable]) -> Iterator[str]:
    for path in paths:
        if metric.column is None:
            yield from text_blocks.blocks(path)
        else:
            yield csv_columns.as_prose(path, [metric.column])


def _written(value: Any) -> Any:
    return value.text if isinstance(value, Capture | csv_columns.Cell) else value


def _found(metric: Metric, paths: Sequence[Readable]) -> Iterator[tuple[Any, Any]]:
    """Each key with its capture, cell or JSON value. The keys are None unless the metric is a table."""
    if metric.column is not None:
        return _cells(metric, metric.column, paths)
    if metric.regex is not None:
        return _captures(metric, metric.regex, paths)
    items = _json_values(metric.json or "", paths)
    if not metric.by:
        return ((None, item) for item in items)
    pairs = ((item.get(metric.by), item.get("value")) for item in items if isinstance(item, dict))
    return (pair for pair in pairs if None not in pair)


def _table(take: str, found: Iterable[tuple[Any, float]]) -> dict[str, Any]:
    """`take` applies to the values that have the same key."""
    rows: dict[str, Any] = {}
    counts: Counter[str] = Counter()
    for total, (written, value) in enumerate(found, 1):
        key = _key(written)
        counts[key] += 1
        if take == "all":
            rows.setdefault(key, []).append(value)
        elif key not in rows or take == "last":
            rows[key] = value
        elif take != "first":
            rows[key] = _combine("sum" if take == "mean" else take, rows[key], iter([value]))
        if len(rows) > MAX_ROWS or (take == "all" and total > MAX_VALUES):
            raise MissingError(f"a table is limited to {MAX_ROWS:,} rows and {MAX_VALUES:,} values")
    return {key: value / counts[key] for key, value in rows.items()} if take == "mean" else rows


def _key(written: Any) -> str:
    try:
        text = spell(written).strip()
    except RecursionError:
        raise MissingError("a key is nested too deeply") from None
    # JSON can spell half a surrogate pair, which no file of ours could hold.
    key = printable(text[: MAX_KEY_LENGTH + 1].encode(errors="replace").decode())
    if len(key) > MAX_KEY_LENGTH:
        raise MissingError(f'the key "{shorten(key)}" is longer than {MAX_KEY_LENGTH} characters')
    return key


def _combine(take: str, first: float, rest: Iterator[float]) -> Any:
    if take == "all":
        values = [first, *(value for value, _ in zip(rest, range(MAX_VALUES), strict=False))]
        if len(values) > MAX_VALUES:
            raise MissingError(f"there are more than {MAX_VALUES:,} values. Take their mean, sum, min or max")
        return values
    result = first
    count = 1
    for value in rest:
        count += 1
        if take in ("sum", "mean"):
            result += value
        elif math.isnan(value) or (value < result if take == "min" else value > result):
            result = value
    return result / count if take == "mean" else result


def _captures(metric: Metric, pattern: str, paths: Sequence[Readable]) -> Iterator[tuple[str | None, Capture]]:
    matcher = Matcher(pattern)
    if metric.within is None:
        for path in paths:
            yield from _in_windows(matcher, metric.by, text_blocks.windows(path))
        return
    within = Matcher(metric.within)
    for path in paths:
        for piece in _pieces(within, text_blocks.blocks(path)):
            yield from _in_windows(matcher, metric.by, _windows_of(piece))


def _in_windows(
    matcher: Matcher, by: str | None, windows: Iterable[tuple[str, int, int]]
) -> Iterator[tuple[str | None, Capture]]:
    taken = 0  # how far the last match reached into this window's range
    for window, start, stop in windows:
        position = start + taken
        for match in matcher.matches(window, position):
            if match.start() >= stop:
                break
            if match.start() < position or match.end() == match.start():
                continue
            capture = Capture(match, matcher.pattern, by)
            # The rest of a number that was taken whole is no match of its own.
            position = max(match.end(), capture.end)
            if not by:
                yield None, capture
            elif match[by] is not None:
                yield match[by], capture
        taken = max(0, position - stop)


def _windows_of(text: str) -> Iterator[tuple[str, int, int]]:
    """As `output.windows` gives them for a file."""
    for start in range(0, len(text), _SLICE):
        before = min(start, _OVERLAP)
        yield text[start - before : start + _SLICE + _OVERLAP], before, before + _SLICE


def _pieces(within: Matcher, blocks: Iterator[str]) -> Iterator[str]:
    """Each match of `within`, whole. One that reaches the end of the text in memory is tried again with more."""
    text = next(blocks, "")
    following = next(blocks, None)
    position = 0
    while True:
        is_last = following is None
        stop = len(text) - _OVERLAP
        resume = max(position, stop)
        for match in within.matches(text, position, partial=not is_last):
            if not is_last and match.end() > stop:
                resume = min(resume, match.start())
                break
            resume = max(resume, match.end())
            yield match[0]
        if is_last:
            return
        if len(text) - resume > MAX_PIECE_LENGTH:
            problem = f"'{shorten(within.pattern)}' reaches over more than {MAX_PIECE_LENGTH >> 20} MiB of output"
            raise UnreadableError(f"{problem}, which is the limit for `within`")
        # Some text before the position stays, so that `^` and `\b` keep their meaning.
        position = min(resume, _OVERLAP)
        text = text[resume - position :]
        wanted = min(2 * len(text), MAX_PIECE_LENGTH + _OVERLAP) + 1
        while following is not None and len(text) < wanted:
            text += following
            following = next(blocks, None)


@functools.lru_cache(maxsize=256)
def _json_path(source: str) -> Any:
    import jmespath

    return jmespath.compile(source)


def _json_values(source: str, paths: Sequence[Readable]) -> Iterator[Any]:
    expression = _json_path(source)
    for path in paths:
        for document in json_documents.documents(text_blocks.blocks(path)):
            try:
                found = expression.search(document)
            except (ValueError, TypeError, ArithmeticError, RecursionError):
                continue  # a document of another shape
            yield from (item for item in (found if isinstance(found, list) else [found]) if item is not None)


def _cells(metric: Metric, column: str, paths: Sequence[Readable]) -> Iterator[tuple[str | None, csv_columns.Cell]]:
    names = [column, metric.by] if metric.by else [column]
    # A total is a row of a table, and it may be the last value that is asked for. It is no part of a sum or a mean.
    with_totals = bool(metric.by) or metric.take == "last"
    for path in paths:
        for value, *key in csv_columns.cells(path, names, with_totals):
            yield (key[0].text if key else None), value
