"""sysbench 1.0 and later: its tests of the CPU, memory, files, threads and databases."""

import re
from collections.abc import Iterator, Sequence

from benchyard.analysis.parsers import measurements
from benchyard.analysis.parsers.measurements import Measurement, Values
from benchyard.analysis.reading.numerals import UnreadableError
from benchyard.analysis.reading.text_blocks import Readable

NO_VALUE = "It should have the statistics of `sysbench run`, version 1.0 or later"

_START = re.compile(r"Running the test with following options")
_THREADS = re.compile(r"Number of threads: *(\d+)")
_LAST_OF_REPORT = re.compile(r"sum: ")
_ELAPSED = re.compile(r"(?:total time|time elapsed): +([\d.]+)s")
_EVENTS = re.compile(r"total number of events: +(\d+)")
_IGNORED_ERRORS = re.compile(r"ignored errors: +\d+ +\((\S+) per sec")
# Where a pattern has two forms, the first is that of 1.0 and the second that of 1.1.
_FIGURES = {
    name: re.compile(pattern)
    for name, pattern in {
        "sysbench_events_s": r"(?:events per second:|events/s \(eps\):|(?:Total op\w+|transactions):.*\() *(\S+)",
        "sysbench_queries_s": r"queries: +\d+ +\((\S+) per sec",
        "sysbench_memory_mib_s": r"\S+ MiB transferred \((\S+) MiB/sec",
        "sysbench_read_mib_s": r"(?:read, MiB/s:|read: +IOPS=\S+) +(\S+)",
        "sysbench_write_mib_s": r"(?:written, MiB/s:|write: +IOPS=\S+) +(\S+)",
        "sysbench_reads_s": r"(?:reads/s: +|read: +IOPS=)(\S+)",
        "sysbench_writes_s": r"(?:writes/s: +|write: +IOPS=)(\S+)",
        "sysbench_fsyncs_s": r"(?:fsyncs/s: +|fsync: +IOPS=)(\S+)",
        "sysbench_latency_ms": r"avg: +(\S+)",
        "sysbench_p50_ms": r"50th percentile: +(\S+)",
        "sysbench_p90_ms": r"90th percentile: +(\S+)",
        "sysbench_p95_ms": r"95th percentile: +(\S+)",
        "sysbench_p99_ms": r"99th percentile: +(\S+)",
        "sysbench_max_ms": r"max: +(\S+)",
    }.items()
}


def read(paths: Sequence[Readable]) -> Values:
    tests: list[Measurement] = []
    for section in measurements.sections(paths, _START):
        labels = (measurements.label(_THREADS, section, "threads"),)
        reports = list(_reports(section))
        if not reports:
            raise UnreadableError(f"a test ends before its latencies. {NO_VALUE}")
        began_s = 0.0
        for report in reports:
            totals = measurements.rates(report, {"elapsed_s": _ELAPSED, "events": _EVENTS})
            values = _values(report)
            ended_s = totals.get("elapsed_s", began_s)
            if "events" in totals and ended_s > began_s:
                values.setdefault("sysbench_events_s", totals["events"] / (ended_s - began_s))
            began_s = ended_s
            if not any(name.endswith("_s") and name != "sysbench_ignored_errors_s" for name in values):
                raise UnreadableError("a test completed no event")
            measurements.add(tests, Measurement("", labels, values))
    return measurements.last_and_each(tests)


def _reports(section: list[str]) -> Iterator[list[str]]:
    """With --report-checkpoints there are several. Each counts events since the last, but time since the start."""
    report = []
    for line in section:
        report.append(line)
        if _LAST_OF_REPORT.match(line):
            yield report
            report = []


def _values(report: list[str]) -> dict[str, float]:
    values = measurements.rates(report, _FIGURES)
    if errors := measurements.first_match(_IGNORED_ERRORS, report):
        values |= measurements.without_missing({"sysbench_ignored_errors_s": measurements.number(errors[1])})
    return values
