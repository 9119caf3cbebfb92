"""The NAS Parallel Benchmarks: serial, OpenMP and MPI."""

import re
from collections.abc import Sequence

from benchyard.analysis.parsers import measurements
from benchyard.analysis.parsers.measurements import Measurement, Values
from benchyard.analysis.reading.text_blocks import Readable

NO_VALUE = "It should end with `Time in seconds` and `Mop/s total`"

_TITLE = re.compile(r" *(\S+) Benchmark Completed")
_FIELD = re.compile(r" *(?P<name>class|time in seconds|mop/s total) *= *(?P<value>\S+)", re.IGNORECASE)


def read(paths: Sequence[Readable]) -> Values:
    """The output may have several tests. Each ends with a block like this:

    CG Benchmark Completed
    Class           =        A
    Time in seconds =     1.25
    Mop/s total     =  1197.31
    """
    tests: list[Measurement] = []
    benchmark = ""
    size = ""
    for line in measurements.lines(paths):
        if title := _TITLE.match(line):
            benchmark = title[1]
        field = _FIELD.match(line)
        if not field:
            continue
        name = field["name"].lower()
        if name == "class":
            size = f"class {field['value']}"
        elif name == "time in seconds":  # the first value of a test
            time_s = measurements.number(field["value"])
            test = Measurement(labels=(benchmark, size))
            if time_s is not None:
                test.values["npb_time_s"] = time_s
            measurements.add(tests, test)
        elif name == "mop/s total" and tests:
            mops = measurements.rate(field["value"])
            if mops is not None:
                tests[-1].values["npb_mops"] = mops
    # The last test gives `npb_time_s` and `npb_mops`. Several tests also give the tables `npb_each_...`.
    return measurements.last_and_each(tests)
