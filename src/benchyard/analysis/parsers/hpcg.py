"""HPCG: the report of the reference code and of those derived from it, and the output of NVIDIA's builds."""

import re
from collections.abc import Sequence

from benchyard.analysis.parsers import measurements
from benchyard.analysis.parsers.measurements import Measurement, Values
from benchyard.analysis.reading.numerals import UnreadableError
from benchyard.analysis.reading.text_blocks import Readable

NO_VALUE = "HPCG writes its report where it runs, so give the task `workdir: ${{ run.dir }}`"
# The last two are the names that Intel's build gives its reports, such as n104-8p-1t_V3.1_DATE.txt.
FILES = ("HPCG-Benchmark*.txt", "HPCG-Benchmark*.yaml", "n*-*p-*t*.txt", "n*-*p-*t*.yaml")

_START = re.compile(r"Machine Summary[=:] *$")
_RATING = re.compile(r".*HPCG result is VALID with a GFLOP/s rating of *[=:]? *(\S+)")
_INVALID = re.compile(r"HPCG result is[=: ]+INVALID")
_FIGURES = {
    "hpcg_gflops": _RATING,
    "hpcg_gb_s": re.compile(r"GB/s Summary::Total with convergence and optimization phase overhead=(\S+)"),
    "hpcg_time_s": re.compile(r"Benchmark Time Summary::Total=(\S+)"),
}
_NVIDIA = {
    "hpcg_gflops": re.compile(r"final += *(\S+) GF\b"),
    "hpcg_gb_s": re.compile(r"final += *\S+ GF \( *(\S+) GB/s"),
}


def read(paths: Sequence[Readable]) -> Values:
    ratings: list[Measurement] = []
    nvidia: list[Measurement] = []
    for line in map(str.strip, measurements.lines(paths)):
        if _INVALID.search(line):
            raise UnreadableError("HPCG reports that its result is INVALID")
        if "HPCG result" in line and (values := measurements.rates([line], {"hpcg_gflops": _RATING})):
            measurements.add(ratings, Measurement(values=values))
        if line.startswith("final") and (values := measurements.rates([line], _NVIDIA)):
            measurements.add(nvidia, Measurement(values=values))

    reports: list[Measurement] = []
    for report in measurements.sections(paths, _START):
        values = measurements.rates(report, _FIGURES)
        if "hpcg_gflops" not in values:
            raise UnreadableError("a report ends before its rating")
        measurements.add(reports, Measurement(values=values))
    # An output may give one result in all three ways.
    return measurements.last_and_each(reports or ratings or nvidia)
