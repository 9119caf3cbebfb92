"""Taking numbers out of output."""

import functools
import itertools
import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from benchyard.analysis import columns, output
from benchyard.errors import shorten
from benchyard.language.values import spell
from benchyard.plan import Metric, Policy

MAX_VALUES = 100_000
MAX_ROWS = 10_000
MAX_KEY_LENGTH = 200
MAX_JSON_BYTES = 32 << 20

_NUMBER = re.compile(r"[-+]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eEdD][-+]?[0-9]+)?|(?i:nan|inf|infinity))")
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}(?:,[0-9]{3})+(?:\.[0-9]*)?")
_TOKEN = re.compile(r"(?:(?<![\w-])-)?(?:[0-9]+(?:\.[0-9]+)?|(?<![\w.])\.[0-9]+)(?:[eED][-+]?[0-9]+)?")
_AMBIGUOUS = re.compile(
    r"(?<![\w,.:])(?:[1-9][0-9]{0,2}(?:,[0-9]{3})+|[0-9]+(?::[0-5][0-9])+)(?:\.[0-9]+)?(?![,:]?[0-9])"
)
_WILDCARD = r"(?:(?<!\\)\.|\\[DSW]|\[\^[^\]]*\])[*+]\??"
_JOINED = frozenset("0123456789.+-eED")


class MissingError(Exception):
    """A metric has no value. The text says why."""


def extract(metric: Metric, folder: Path | None, hosts: int = 1) -> Any:
    """A number, or a list of them for `take: all`; for a table, one of those by each key. It may be infinite or NaN."""
    paths = [] if folder is None else output.copies(folder, metric.file, hosts) if metric.file else output.logs(folder)
    if metric.file and not paths:
        raise MissingError(f"the run left no file {metric.file} in run.dir")
    value = _taken(metric, paths)
    if value is None:
        raise _unmatched(metric)
    return value


def extract_by_host(metric: Metric, folder: Path | None, hosts: Sequence[str], policy: Policy) -> dict[str, Any]:
    """A row for each host in whose own output the metric is found."""
    written: dict[str, list[Path]] = {}
    for host, logs in zip(
        hosts, output.logs_by_host(folder, len(hosts), policy) if folder and hosts else [], strict=False
    ):
        written.setdefault(host, []).extend(logs)  # several pods may be on one node
    single = msgspec.structs.replace(metric, by=None)
    if rows := {host: value for host, logs in written.items() if (value := _taken(single, logs)) is not None}:
        return rows
    raise _unmatched(metric)


def _unmatched(metric: Metric) -> MissingError:
    if metric.column is not None:
        return MissingError(f'{metric.file} has no value in the column "{metric.column}"')
    source = f"'{shorten(metric.regex)}'" if metric.regex is not None else f"the JSON path {metric.json}"
    return MissingError(f"nothing in {metric.file or 'the output'} matches {source}")


def _taken(metric: Metric, paths: Sequence[Path]) -> Any:
    found = _found(metric, paths)
    first = next(found, None)
    if first is None:
        return None
    if metric.by:
        return _table(metric.take, metric.by, itertools.chain([first], found))
    if metric.take == "last":
        for first in found:  # noqa: B007
            pass
    if metric.take in ("first", "last"):
        return number(first)
    return _combine(metric.take, number(first), map(number, found))


def _found(metric: Metric, paths: Sequence[Path]) -> Iterator[Any]:
    """Matches, cells or JSON values. Of a table, only those that have a key and a value."""
    by = metric.by
    if metric.column is not None:
        return _cells(metric.column, by, paths)
    if metric.regex is None:
        items = _json_values(metric.json or "", paths)
        return (row for row in items if not by or (isinstance(row, dict) and None not in map(row.get, (by, "value"))))
    if metric.within is None:
        matches = _matches(metric.regex, paths)
    else:
        pieces = (piece[0] for piece in _matches(metric.within, paths))
        matches = (match for piece in pieces for match in _in_windows(metric.regex, [(piece, 0, len(piece))]))
    return (match for match in matches if match[by] is not None) if by else matches


def _table(take: str, by: str, found: Iterable[Any]) -> dict[str, Any]:
    """`take` applies to the values that have the same key."""
    rows, counts = dict[str, Any](), Counter[str]()
    for total, item in enumerate(found, 1):
        # JSON can spell half a surrogate pair, which no file of ours could hold.
        key = output.printable(spell(item[by]).strip()[: MAX_KEY_LENGTH + 1].encode(errors="replace").decode())
        if len(key) > MAX_KEY_LENGTH:
            raise MissingError(f'the key "{shorten(key)}" is longer than {MAX_KEY_LENGTH} characters')
        value = number(item["value"] if isinstance(item, dict) else _whole_number(item, strict=True, key=by)[0])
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


def _combine(take: str, first: float, rest: Iterator[float]) -> Any:
    if take == "all":
        values = [first, *(value for value, _ in zip(rest, range(MAX_VALUES), strict=False))]
        if len(values) > MAX_VALUES:
            raise MissingError(f"there are more than {MAX_VALUES:,} values. Take their mean, sum, min or max")
        return values
    result, count = first, 1
    for value in rest:
        count += 1
        if take in ("sum", "mean"):
            result += value
        elif math.isnan(value) or (value < result if take == "min" else value > result):
            result = value
    return result / count if take == "mean" else result


def number(found: Any) -> float:
    if isinstance(found, re.Match):
        found = _whole_number(found, strict=True)[0]
    if isinstance(found, str):
        text = found.strip().rstrip(",")
        text = text.removesuffix(".") if text.count(".") > 1 else text  # the end of a sentence
        text = text.replace(",", "") if _GROUPED.fullmatch(text) else text
        if re.fullmatch(r"[-+]?[0-9]{1,18}|0[xX][0-9a-fA-F]{1,15}", text):
            return int(text, 16 if "x" in text.lower() else 10)
        if _NUMBER.fullmatch(text):
            return float(text.lower().replace("d", "e"))
    elif isinstance(found, int):
        return int(found) if abs(found) < 2**63 else float(found) if abs(found) < 1e308 else math.inf
    elif isinstance(found, float):
        return found
    raise MissingError(f'"{shorten(str(found))}" is not a number')


@functools.lru_cache(maxsize=256)
def _beside_wildcards(pattern: str) -> tuple[bool, bool]:
    """Whether the pattern's one group follows, and precedes, something like `.*?` that can eat part of a number."""
    group = re.fullmatch(r"((?:\\.|[^(\\])*)\(.*\)((?:\\.|[^)\\])*)", pattern, re.DOTALL)
    return bool(group and re.search(_WILDCARD + "$", group[1])), bool(group and re.match(_WILDCARD, group[2]))


def _whole_number(match: re.Match[str], strict: bool = False, key: str = "") -> tuple[str, int]:
    """The captured text, and where it ends. A pattern that stops inside a number gets all of it: 4.2E8, not 4.2.

    Where it stops inside what may or may not be one number, `strict` raises MissingError rather than guess.
    The group named `key` is never the number.
    """
    groups, skipped = range(1, match.re.groups + 1), key and match.re.groupindex[key]
    group = next((index for index in groups if match[index] is not None and index != skipped), 0)
    text, (start, end) = match.string, match.span(match.re.groupindex.get("value", group))
    loose = _beside_wildcards(match.re.pattern) if match.re.groups == 1 else (False, False)
    open_left, open_right = start == match.start() or loose[0], end == match.end() or loose[1]
    if (open_left and text[start - 1 : start] in _JOINED) or (open_right and text[end : end + 1] in _JOINED):
        for token in _TOKEN.finditer(text, max(0, start - 40), end + 40):
            if token.start() < end and start < token.end():
                start = min(start, token.start()) if open_left else start
                end = max(end, token.end()) if open_right else end
    if strict and (text[start - 1 : start] in (",", ":") or text[end : end + 1] in (",", ":")):
        for whole in _AMBIGUOUS.finditer(text, max(0, start - 40), end + 40):
            if (open_left and whole.start() < start < whole.end()) or (
                open_right and whole.start() < end < whole.end()
            ):
                raise MissingError(f'the pattern takes only part of "{whole[0]}". Make it match all of that')
    return text[start:end], end


def _matches(pattern: str, paths: Sequence[Path]) -> Iterator[re.Match[str]]:
    for path in paths:
        yield from _in_windows(pattern, output.windows(path))


def _in_windows(pattern: str, windows: Iterable[tuple[str, int, int]]) -> Iterator[re.Match[str]]:
    expression = re.compile(pattern, re.MULTILINE)
    taken = 0  # how far the last match reached into this window's range
    for window, start, stop in windows:
        position = start + taken
        for match in expression.finditer(window, position):
            if match.start() >= stop:
                break
            end = match.end()
            if match.start() >= position and end > match.start():
                # The rest of a number that was taken whole is no match of its own.
                position = max(end, _whole_number(match)[1]) if window[end : end + 1] in _JOINED else end
                yield match
        taken = max(0, position - stop)


def _json_values(path_expression: str, paths: Sequence[Path]) -> Iterator[Any]:
    import jmespath

    expression = jmespath.compile(path_expression)
    for path in paths:
        whole = path.stat().st_size <= MAX_JSON_BYTES
        for text in [output.plain(path.read_bytes())] if whole else output.blocks(path):
            for document in _documents(text):
                try:
                    found = expression.search(document)
                except (jmespath.exceptions.JMESPathError, TypeError):
                    continue  # a document of another shape
                yield from (item for item in (found if isinstance(found, list) else [found]) if item is not None)


def _documents(text: str) -> Iterator[Any]:
    """The JSON documents that begin a line, whatever else is printed around them."""
    decoder, position = json.JSONDecoder(), 0
    for start in re.finditer(r'^[ \t]*(?=\{\s*["}]|\[\s*[-0-9"\[{])', text, re.MULTILINE):
        if start.end() < position:
            continue
        # Tried on growing pieces, since an error costs time in proportion to the text before it.
        size = 4096
        while True:
            piece = text[start.end() : start.end() + size]
            try:
                document, length = decoder.raw_decode(piece)
            except json.JSONDecodeError as error:
                if len(piece) == size and (error.pos > size - 32 or error.msg.startswith("Unterminated string")):
                    size *= 4
                    continue
                position = start.end() + error.pos
            except (ValueError, RecursionError):
                pass
            else:
                position = start.end() + length
                yield document
            break


def _cells(column: str, by: str | None, paths: Sequence[Path]) -> Iterator[Any]:
    try:
        for path in paths:
            for value, *key in columns.cells(path, [column, by] if by else [column]):
                yield {by: key[0], "value": value} if by else value
    except ValueError as error:
        raise MissingError(str(error)) from None
