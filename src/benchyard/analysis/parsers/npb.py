"""The NAS Parallel Benchmarks: serial, OpenMP and MPI."""

import re
from collections.abc import Sequence

from benchyard.analysis.output import Readable
from benchyard.analysis.parsers import rows
from benchyard.analysis.parsers.rows import Row, Values

NO_VALUE = "It should end with `Time in seconds` and `Mop/s total`"

_TITLE = re.compile(r" *(\S+) Benchmark Completed")
_FIELD = re.compile(r" *(class|time in seconds|mop/s total) *= *(\S+)", re.IGNORECASE)


def read(paths: Sequence[Readable]) -> Values:
    tests: list[Row] = []
    benchmark = ""
    size = ""
    for line in rows.lines(paths):
        if title := _TITLE.match(line):
            benchmark = title[1]
        field = _FIELD.match(line)
        if not field:
            continue
        name = field[1].lower()
        if name == "class":
            size = f"class {field[2]}"
        elif name == "time in seconds":
            rows.add(tests, Row("", (benchmark, size), rows.measured({"npb_time_s": rows.number(field[2])})))
        elif tests:
            tests[-1].values |= rows.measured({"npb_mops": rows.rate(field[2])})
    return rows.last_and_each(tests)
