"""redis-benchmark and valkey-benchmark: the full output, that of -q, and that of --csv."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence

from benchyard.analysis.parsers import measurements
from benchyard.analysis.parsers.measurements import Measurement, Values
from benchyard.analysis.reading.numerals import UnreadableError
from benchyard.analysis.reading.text_blocks import Readable

NO_VALUE = "It should give the requests per second of each test"

_FIGURE = r"(?:[0-9.]+|inf|-?nan)"
_TITLE = re.compile(r"====== (.+) ======$")
# The second form is that of versions before 6.2, which have no summary of latencies.
_THROUGHPUT = re.compile(rf"(?:throughput summary: )?({_FIGURE}) requests per second$")
_QUIET = re.compile(rf"(?P<test>.+): (?P<rate>{_FIGURE}) requests per second(?:, p50=(?P<p50>\S+) msec)?$")
# Quotes inside a test's name are not escaped, so this is not CSV that a library could read.
_NAME = r'(?P<test>(?:(?!",").)+?)'
_CSV_ROW = re.compile(rf'"?{_NAME}"?(?P<figures>(?:,"?{_FIGURE}"?){{7}})$')
_OLD_CSV_ROW = re.compile(rf'"{_NAME}","(?P<rate>{_FIGURE})"$')
_CSV_HEADER = re.compile(r'[" ]*test[" ]*,[" ]*rps[" ]*,', re.IGNORECASE)

_COLUMNS = ["avg", "min", "p50", "p95", "p99", "max"]
_LATENCIES = {
    "avg": "redis_latency_ms",
    "p50": "redis_p50_ms",
    "p95": "redis_p95_ms",
    "p99": "redis_p99_ms",
    "max": "redis_max_ms",
}


def read(paths: Sequence[Readable]) -> Values:
    tests: list[Measurement] = []
    for test in _one_line_tests(paths):
        measurements.add(tests, test)
    for report in measurements.sections(paths, _TITLE):
        measurements.add(tests, _full_test(report))
    return measurements.tables(tests)


def _one_line_tests(paths: Sequence[Readable]) -> Iterator[Measurement]:
    has_csv_header = False
    for line in map(str.strip, measurements.lines(paths)):
        if _CSV_HEADER.match(line):
            has_csv_header = True
        elif has_csv_header and (row := _CSV_ROW.match(line)):
            rate, *latencies = row["figures"].replace('"', "").split(",")[1:]
            yield _test(row["test"], rate, dict(zip(_COLUMNS, latencies, strict=True)))
        elif has_csv_header and line.startswith('"'):
            raise UnreadableError(f"the row {measurements.quoted(line)} does not have a name and seven numbers")
        elif row := _OLD_CSV_ROW.match(line):
            yield _test(row["test"], row["rate"], {})
        elif not _THROUGHPUT.match(line) and (quiet := _QUIET.match(line)):
            yield _test(quiet["test"], quiet["rate"], {"p50": quiet["p50"] or ""})


def _full_test(report: list[str]) -> Measurement:
    name = measurements.label(_TITLE, report)
    throughput = measurements.first_match(_THROUGHPUT, report)
    if not throughput:
        raise UnreadableError(f"the test {measurements.quoted(name)} ends before its requests per second")
    latencies: dict[str, str] = {}
    for header, row in itertools.pairwise(filter(None, report)):
        if header.split() == _COLUMNS and len(row.split()) == len(_COLUMNS):
            latencies = dict(zip(_COLUMNS, row.split(), strict=True))
    return _test(name, throughput[1], latencies)


def _test(name: str, rate: str, latencies: Mapping[str, str]) -> Measurement:
    requests_s = measurements.rate(rate)
    if requests_s is None:
        raise UnreadableError(f"the test {measurements.quoted(name)} was too short to time. Raise -n")
    values = {metric: measurements.rate(latencies.get(column, "")) for column, metric in _LATENCIES.items()}
    return Measurement(name, (), measurements.without_missing({"redis_requests_s": requests_s, **values}))
