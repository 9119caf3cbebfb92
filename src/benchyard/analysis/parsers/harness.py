"""What the parsers of benchmark harnesses share: named benchmarks, their inner samples, and finding JSON reports.

Besides `read` and `NO_VALUE`, such a parser's module has:

- `benchmarks(output)`, which gives the benchmarks in one `HarnessOutput`;
- `FILES`, if it looks for files in run.dir, with their globs;
- `MORE_SAMPLES`, the advice for a comparison that has too few samples.
"""

import contextlib
import gzip
import io
import itertools
import math
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from benchyard.analysis.parsers import measurements
from benchyard.analysis.parsers.measurements import MAX_KEY_LENGTH, MAX_VALUES, TablesRead, Values
from benchyard.analysis.reading import json_documents, text_blocks
from benchyard.analysis.reading.numerals import MissingError, UnreadableError
from benchyard.analysis.reading.text_blocks import Readable
from benchyard.analysis.stats.batches import batch_means
from benchyard.model.plan import digest
from benchyard.text.printable import plain, printable

# pytest-benchmark writes megabytes for each quick benchmark, so this is far above the limit for other JSON.
MAX_REPORT_BYTES = 256 << 20

_LARGEST = 1e100
_UNITS_PER_SECOND = {"ps": 1e12, "ns": 1e9, "us": 1e6, "\u00b5s": 1e6, "\u03bcs": 1e6, "ms": 1e3, "s": 1.0}
_SECONDS_PER_UNIT = {"min": 60, "hr": 3600, "day": 86400}
TIME_UNIT = "|".join(_UNITS_PER_SECOND)  # as a pattern


class HarnessOutput(NamedTuple):
    """One log or file."""

    name: str
    blocks: Callable[[], Iterable[str]]  # gives its text anew, in pieces that end with a line


@dataclass
class InnerSamples:
    """What a harness measured, again and again, for one benchmark."""

    values: list[float]  # in the order in which they were measured
    processes: int = 1  # how many processes gave them, each the same number, one after the other


class HarnessEstimate(NamedTuple):
    """A harness's own figure for a benchmark, where its output lacks the samples."""

    value: float
    relative_error: float | None = None  # its standard error, as a share of it
    degrees: float = 9  # of freedom of that error. Where they are not known, those of ten samples


Measured = InnerSamples | HarnessEstimate


@dataclass
class Benchmark:
    """One benchmark's results in one start of a harness."""

    name: str
    # What tells benchmarks of one name apart, such as a package. A key has only the labels that it needs.
    labels: tuple[str, ...] = ()
    metrics: dict[str, Measured] = field(default_factory=dict)
    counters: dict[str, InnerSamples] = field(default_factory=dict)  # the user's own figures, by name
    problem: str = ""  # why it has no values, such as "failed: no device"
    conditions: Mapping[str, Any] = field(default_factory=dict)  # where and how it was measured

    def add_sample(self, metric: str, value: float | None) -> None:
        if value is not None:
            samples = self.metrics.setdefault(metric, InnerSamples([]))
            assert isinstance(samples, InnerSamples)
            samples.values.append(value)

    def add_counter(self, name: str, value: float | None) -> None:
        if value is not None:
            self.counters.setdefault(name, InnerSamples([])).values.append(value)


Reader = Callable[[HarnessOutput], Iterable[Benchmark]]


# Numbers


def finite(found: Any) -> float | None:
    """A number that can be stored and summed, or None."""
    if isinstance(found, bool) or not isinstance(found, int | float) or not abs(found) < _LARGEST:
        return None
    return found if abs(found) < 2**63 else float(found)


def amount(found: Any) -> float | None:
    """A finite number that is not below zero, or None."""
    value = finite(found)
    return None if value is None or value < 0 else value


def positive(found: Any) -> float | None:
    """A finite number above zero, or None. Harnesses print 0 for a time or a rate that they did not measure."""
    return amount(found) or None


def seconds(found: Any, unit: str) -> float | None:
    """A time above zero, or None."""
    if unit not in _UNITS_PER_SECOND and unit not in _SECONDS_PER_UNIT:
        raise UnreadableError(f"{measurements.quoted(unit)} is no known unit of time")
    value = positive(found)
    if value is None:
        return None
    return value / _UNITS_PER_SECOND[unit] if unit in _UNITS_PER_SECOND else value * _SECONDS_PER_UNIT[unit]


def samples_of(found: Any, processes: int = 1) -> InnerSamples | None:
    """None unless it is a list of nothing but amounts, not all zero."""
    if not isinstance(found, list) or any(amount(value) is None for value in found) or not any(found):
        return None
    return InnerSamples(list(map(float, found)), processes)


def estimate_of_mean(mean: float, deviation: float | None, count: float | None) -> HarnessEstimate:
    """From the mean and the standard deviation of so many samples."""
    if deviation is None or count is None or count < 2:
        return HarnessEstimate(mean)
    return HarnessEstimate(mean, deviation / math.sqrt(count) / mean, count - 1)


# Finding benchmarks


def output_of(path: Readable) -> HarnessOutput:
    if path.name.endswith(".gz"):
        text = plain(decompressed(path.read_bytes(), path.name))
        return HarnessOutput(path.name, lambda: [text])
    return HarnessOutput(path.name, lambda: text_blocks.blocks(path))


def decompressed(data: bytes, name: str) -> bytes:
    try:
        with gzip.open(io.BytesIO(data)) as file:
            content = file.read(MAX_REPORT_BYTES + 1)
    except (OSError, EOFError, zlib.error):
        raise UnreadableError(f"{name} is not a whole gzip file") from None
    if len(content) > MAX_REPORT_BYTES:
        raise UnreadableError(f"{name} holds more than the limit of {MAX_REPORT_BYTES >> 20} MiB")
    return content


def reports(output: HarnessOutput, key: str) -> list[Any]:
    """The JSON documents that have `key` somewhere. To skip a broken one would lose benchmarks, so that is an error."""
    pattern = re.compile(rf'"{key}"\s*:')
    in_text = sum(len(pattern.findall(block)) for block in output.blocks())
    if not in_text:
        return []
    found = []
    in_documents = 0
    for document in json_documents.documents(output.blocks(), MAX_REPORT_BYTES):
        if count := _count_key(document, key):
            found.append(document)
            in_documents += count
    if in_documents < in_text:
        raise UnreadableError(f"a JSON report in {output.name} is cut short, or has other output inside it")
    return found


def _count_key(document: Any, key: str) -> int:
    count = 0
    waiting = [document]
    while waiting:
        node = waiting.pop()
        if isinstance(node, dict):
            if key in node:
                count += 1
            waiting += node.values()
        elif isinstance(node, list) and node and isinstance(node[0], dict | list):
            waiting += node
    return count


def entries(report: Any, list_name: str, *keys: str) -> list[dict[str, Any]]:
    """The objects in one of a report's lists. There are none unless they have these keys, which tell the harness."""
    listed = report.get(list_name) if isinstance(report, dict) else None
    if not isinstance(listed, list):
        return []
    has_keys = any(isinstance(entry, dict) and all(key in entry for key in keys) for entry in listed)
    return listed if has_keys else []


def benchmarks_in(output: HarnessOutput, reader: Reader) -> list[Benchmark]:
    """A benchmark that has a problem is left with no values."""
    with _expecting_the_usual_form(output):
        found = list(reader(output))
    for benchmark in found:
        if benchmark.problem:
            benchmark.metrics.clear()
            benchmark.counters.clear()
    return found


@contextlib.contextmanager
def _expecting_the_usual_form(output: HarnessOutput) -> Iterator[None]:
    try:
        yield
    except UnreadableError:
        raise
    except (MissingError, AttributeError, LookupError, TypeError, ArithmeticError, ValueError, RecursionError):
        raise UnreadableError(f"a report in {output.name} does not have the form that its harness writes") from None


# Tables


def read_tables(paths: Sequence[Readable], reader: Reader, counter_metric: str = "") -> Values:
    """A table by benchmark for each metric. `counter_metric` names the table of all the user's own figures."""
    found = [benchmark for path in paths for benchmark in benchmarks_in(output_of(path), reader)]
    (keys,) = keys_of([found])
    tables = TablesRead({metric: _storable(rows) for metric, rows in tables_of(found, keys, counter_metric).items()})
    tables.failures = [f"{key} ({reason})" for key, reason in zip(keys, map(_failure, found), strict=True) if reason]
    return tables


def _failure(benchmark: Benchmark) -> str:
    """Why it has no row. That is empty if it has one, or was skipped on purpose."""
    if benchmark.metrics or benchmark.counters or benchmark.problem.startswith("skipped"):
        return ""
    return " ".join(printable(benchmark.problem.encode(errors="replace").decode()).split()) or "nothing was measured"


def tables_of(found: Sequence[Benchmark], keys: Sequence[str], counter_metric: str) -> dict[str, dict[str, Measured]]:
    tables: dict[str, dict[str, Measured]] = defaultdict(dict)
    for key, benchmark in zip(keys, found, strict=True):
        for metric, measured in benchmark.metrics.items():
            tables[metric][key] = measured
        for name, samples in benchmark.counters.items():
            tables[counter_metric][_printable_key(f"{key} {name}")] = samples
    return dict(tables)


def keys_of(results: Sequence[Sequence[Benchmark]]) -> list[list[str]]:
    """For each set of results, a different key for each benchmark. The same benchmark has the same key in all.

    A key is the name, then the labels that differ between benchmarks of that name, then a number if need be.
    """
    needed_labels: dict[str, set[int]] = defaultdict(set)
    for found in results:
        labels_by_name = defaultdict(list)
        for benchmark in found:
            labels_by_name[benchmark.name].append(benchmark.labels)
        for name, rows in labels_by_name.items():
            columns = itertools.zip_longest(*rows)
            needed_labels[name].update(position for position, column in enumerate(columns) if len(set(column)) > 1)

    def labelled(benchmark: Benchmark) -> str:
        needed = needed_labels[benchmark.name]
        labels = [label for position, label in enumerate(benchmark.labels) if position in needed]
        return _printable_key(" ".join(filter(None, [benchmark.name, *labels])))

    return [measurements.numbered(list(map(labelled, found))) for found in results]


def _printable_key(text: str) -> str:
    """Long names often differ only at their ends, so one that is cut gets a digest of the whole."""
    data = text.encode(errors="replace")
    key = printable(data.decode()).replace("\n", " ").replace("\t", " ")
    if len(key) <= MAX_KEY_LENGTH:
        return key
    ending = f"... {digest(data)[:8]}"
    return key[: MAX_KEY_LENGTH - len(ending)] + ending


def _storable(rows: Mapping[str, Measured]) -> dict[str, float | list[float]]:
    """Samples as a list, and an estimate as its number. The longest lists are shortened if the table needs it."""
    lengths = Counter(len(measured.values) for measured in rows.values() if isinstance(measured, InnerSamples))
    longest = _longest_that_fits(lengths)
    table: dict[str, float | list[float]] = {}
    for key, measured in rows.items():
        table[key] = batch_means(measured.values, longest) if isinstance(measured, InnerSamples) else measured.value
    return table


def _longest_that_fits(rows_by_length: Counter[int]) -> int:
    room = MAX_VALUES
    rows_left = rows_by_length.total()
    for length, row_count in sorted(rows_by_length.items()):
        if length * rows_left > room:
            return max(1, room // rows_left)
        room -= length * row_count
        rows_left -= row_count
    return MAX_VALUES
