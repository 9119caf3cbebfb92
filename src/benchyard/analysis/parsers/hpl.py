"""High-Performance Linpack."""

import re
from collections.abc import Sequence

from benchyard.analysis.parsers import measurements
from benchyard.analysis.parsers.measurements import Measurement, Values
from benchyard.analysis.reading.text_blocks import Readable

NO_VALUE = "It should have a result line, which begins with WR or WC"

_RESULT = re.compile(r"(W[RC]\w+) +(\d{1,18}) +(\d+) +(\d+) +(\d+) +(\S+) +([^\s(]+)")


def tests(paths: Sequence[Readable]) -> list[Measurement]:
    """The tests that gave a rate: one for each combination of the sizes, grids and variants in HPL.dat."""
    found: list[Measurement] = []
    for result in filter(None, map(_RESULT.match, measurements.lines(paths))):
        variant, n, nb, p, q, time, rate = result.groups()
        if gflops := measurements.rate(rate):
            values = measurements.without_missing(
                {"hpl_gflops": gflops, "hpl_time_s": measurements.number(time), "hpl_n": int(n)}
            )
            measurements.add(found, Measurement("", (f"N={n}", f"NB={nb}", f"{p}x{q}", variant), values))
    return found


def read(paths: Sequence[Readable]) -> Values:
    return measurements.last_and_each(tests(paths))
