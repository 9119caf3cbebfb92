"""The NAS Parallel Benchmarks: serial, OpenMP and MPI."""

import re
from collections.abc import Sequence

from benchyard.analysis.parsers import measurements
from benchyard.analysis.parsers.measurements import Measurement, Values
from benchyard.analysis.reading.text_blocks import Readable

NO_VALUE = "It should end with `Time in seconds` and `Mop/s total`"

_TITLE = re.compile(r" *(\S+) Benchmark Completed")
_FIELD = re.compile(r" *(class|time in seconds|mop/s total) *= *(\S+)", re.IGNORECASE)


def read(paths: Sequence[Readable]) -> Values:
    tests: list[Measurement] = []
    benchmark = ""
    size = ""
    for line in measurements.lines(paths):
        if title := _TITLE.match(line):
            benchmark = title[1]
        field = _FIELD.match(line)
        if not field:
            continue
        name = field[1].lower()
        if name == "class":
            size = f"class {field[2]}"
        elif name == "time in seconds":
            measurements.add(
                tests,
                Measurement(
                    "", (benchmark, size), measurements.without_missing({"npb_time_s": measurements.number(field[2])})
                ),
            )
        elif tests:
            tests[-1].values |= measurements.without_missing({"npb_mops": measurements.rate(field[2])})
    return measurements.last_and_each(tests)
