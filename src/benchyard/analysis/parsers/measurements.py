"""What the parsers share: lines, numbers, and tables whose rows are kept apart."""

import math
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from benchyard.analysis.reading import json_documents, numerals, text_blocks
from benchyard.analysis.reading.numerals import MissingError, UnreadableError
from benchyard.analysis.reading.text_blocks import Readable
from benchyard.errors import shorten
from benchyard.text.printable import printable

# Limits on a table, which is stored in one line of the journal.
MAX_ROWS = 10_000
MAX_VALUES = 100_000  # in all its rows, where those are lists
MAX_KEY_LENGTH = 200
_MOST_NAMED_FAILURES = 5
_LONGEST_LINE = 2000  # no result is longer, and the parsers' patterns need no time limit on this much
_MOST_LINES_OF_SECTION = 100_000  # a section is held in memory
# What each prefix of a unit stands for, where it is a power of 1024 and where it is one of 1000.
BINARY = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40, "P": 1 << 50}
DECIMAL = {"": 1, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15}

# By each metric's name, a number or a table. A row is a number, or a list of a harness's inner samples.
Values = dict[str, float | Mapping[str, float | list[float]]]


class TablesRead(Values):
    """The values of a harness, which may go on after one of its benchmarks has failed."""

    failures: Sequence[str] = ()  # one for each benchmark that has no row, such as `Sort (failed: no device)`


def failures_in(values: Values) -> Sequence[str]:
    return values.failures if isinstance(values, TablesRead) else ()


def describe_failures(failures: Sequence[str]) -> str:
    text = "no result for " + ", ".join(shorten(failure, 300) for failure in failures[:_MOST_NAMED_FAILURES])
    more = len(failures) - _MOST_NAMED_FAILURES
    return f"{text}, and {more:,} more" if more > 0 else text


@dataclass
class Measurement:
    """One test, or one row of a program's table, with a value for each of several metrics."""

    key: str = ""  # its row in a table, such as a message size
    labels: tuple[str, ...] = ()  # what was measured; those that differ between rows are added to the key
    values: dict[str, float] = field(default_factory=dict)


def lines(paths: Sequence[Readable]) -> Iterator[str]:
    """The lines of all the files, without colours and line ends."""
    for path in paths:
        yield from lines_in(text_blocks.blocks(path))


def lines_in(blocks: Iterable[str]) -> Iterator[str]:
    for block in blocks:
        for line in block.removesuffix("\n").split("\n"):
            yield line[:_LONGEST_LINE]


def sections(paths: Sequence[Readable], start: re.Pattern[str]) -> Iterator[list[str]]:
    """The stripped lines from each line that `start` matches, up to the next such line or the end of its file.

    Of a very long section, the middle is left out. Programs print their progress there.
    """
    for path in paths:
        head: list[str] = []
        tail: deque[str] = deque(maxlen=_MOST_LINES_OF_SECTION // 2)
        for line in map(str.strip, lines([path])):
            if start.match(line):
                if head:
                    yield [*head, *tail]
                head = [line]
                tail.clear()
            elif len(head) >= _MOST_LINES_OF_SECTION // 2:
                tail.append(line)
            elif head:
                head.append(line)
        if head:
            yield [*head, *tail]


def first_match(pattern: re.Pattern[str], section: Iterable[str]) -> re.Match[str] | None:
    return next(filter(None, map(pattern.match, section)), None)


def label(pattern: re.Pattern[str], section: Iterable[str], noun: str = "") -> str:
    """The first group of the first match, and then the noun. Empty if there is none."""
    match = first_match(pattern, section)
    return f"{match[1]} {noun}".rstrip() if match and match[1] else ""


def rates(section: Sequence[str], patterns: Mapping[str, re.Pattern[str]]) -> dict[str, float]:
    """By each name, the `rate` in the first line that its pattern matches."""
    return without_missing({name: rate(label(pattern, section)) for name, pattern in patterns.items()})


def json_objects(paths: Sequence[Readable]) -> Iterator[dict[str, Any]]:
    """The JSON documents that are objects, and the objects in those that are lists."""
    for path in paths:
        for document in json_documents.documents(text_blocks.blocks(path)):
            yield from objects_in(document)


def objects_in(value: Any) -> Iterator[dict[str, Any]]:
    """The value if it is an object, or else the objects in a list and in the lists inside it."""
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            yield item
        elif isinstance(item, list):
            pending += reversed(item)


def member(document: Any, *keys: str) -> Any:
    """What lies under these keys in nested JSON objects, or None."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def add(rows: list[Measurement], row: Measurement) -> None:
    """Appends a row, unless there are too many."""
    if len(rows) >= MAX_ROWS:
        raise UnreadableError(f"a table is limited to {MAX_ROWS:,} rows")
    rows.append(row)


def number(text: str) -> float | None:
    """A field that printf wrote. It groups no digits, so a comma is a decimal mark. None for `N/A` or `nan`."""
    is_decimal_comma = "," in text and "." not in text and text.count(",") == 1
    try:
        value = numerals.Notation("comma" if is_decimal_comma else "point").read(text)
    except UnreadableError:
        raise
    except MissingError:
        return None
    return value if math.isfinite(value) else None


def rate(text: str) -> float | None:
    """A number above zero, or None. Programs print 0 or -1 for a rate that they did not measure."""
    value = number(text)
    return None if value is None or value <= 0 else value


def scaled(text: str, factor: float) -> float | None:
    """A `rate` in another unit."""
    value = rate(text)
    return None if value is None else rounded(value * factor)


def rounded(value: float) -> float:
    """Drops the error that a change of unit leaves in the last digits, as in 0.44778999999999997."""
    return float(f"{value:.14g}")


def without_missing(values: Mapping[str, float | None]) -> dict[str, float]:
    return {name: value for name, value in values.items() if value is not None}


def _distinct_keys(rows: Sequence[Measurement]) -> list[str]:
    """A different key for each row: its own, then the labels that tell rows apart, then a number if need be."""
    label_columns = zip(*(row.labels for row in rows), strict=True)
    differing = [position for position, labels in enumerate(label_columns) if len(set(labels)) > 1]
    names = []
    for row in rows:
        words = [row.key, *(row.labels[position] for position in differing)]
        name = " ".join(word for word in words if word)[:MAX_KEY_LENGTH]
        names.append(printable(name.encode(errors="replace").decode()))
    return numbered(names)


def numbered(names: Sequence[str]) -> list[str]:
    """The names, with `#1`, `#2` and so on after those that are not unique."""
    totals = Counter(names)
    seen: Counter[str] = Counter()
    keys = []
    for name in names:
        seen[name] += 1
        is_unique = name and totals[name] == 1
        keys.append(name if is_unique else f"{name} #{seen[name]}".lstrip())
    return keys


def tables(rows: Sequence[Measurement]) -> Values:
    """A table for each metric, with a row for each measurement that has it."""
    found: dict[str, dict[str, float]] = {}
    for key, row in zip(_distinct_keys(rows), rows, strict=True):
        for name, value in row.values.items():
            found.setdefault(name, {})[key] = value
    return dict(found)


def each_test(rows: Sequence[Measurement]) -> Values:
    """For metrics that are single numbers, tables of all the tests: `npb_mops` gives `npb_each_mops`."""
    return {name.replace("_", "_each_", 1): table for name, table in tables(rows).items()}


def last_and_each(rows: Sequence[Measurement]) -> Values:
    """The values of the last test and, where the output has several, the tables of them all."""
    if len(rows) > 1:
        return {**rows[-1].values, **each_test(rows)}
    return dict(rows[0].values) if rows else {}


def quoted(line: str) -> str:
    """A line of output, for a message."""
    return f'"{shorten(printable(" ".join(line.split())), 100)}"'
