"""High-Performance Linpack."""

import re
from collections.abc import Sequence

from benchyard.analysis.output import Readable
from benchyard.analysis.parsers import rows
from benchyard.analysis.parsers.rows import Row, Values

NO_VALUE = "It should have a result line, which begins with WR or WC"

_RESULT = re.compile(r"(W[RC]\w+) +(\d{1,18}) +(\d+) +(\d+) +(\d+) +(\S+) +([^\s(]+)")


def tests(paths: Sequence[Readable]) -> list[Row]:
    """HPL.dat may list several sizes, grids and variants, and each combination is a test."""
    found: list[Row] = []
    for result in filter(None, map(_RESULT.match, rows.lines(paths))):
        variant, n, nb, p, q, time, rate = result.groups()
        if gflops := rows.rate(rate):
            values = rows.measured({"hpl_gflops": gflops, "hpl_time_s": rows.number(time), "hpl_n": int(n)})
            rows.add(found, Row("", (f"N={n}", f"NB={nb}", f"{p}x{q}", variant), values))
    return found


def read(paths: Sequence[Readable]) -> Values:
    return rows.last_and_each(tests(paths))
