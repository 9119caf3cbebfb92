"""STREAM, in C or Fortran."""

import re
from collections.abc import Sequence

from benchyard.analysis.parsers import measurements
from benchyard.analysis.parsers.measurements import Measurement, Values
from benchyard.analysis.reading.text_blocks import Readable

NO_VALUE = "It should have lines for Copy, Scale, Add and Triad"

_HEADER = re.compile(r" *Function .*?([MG])B/s")
_KERNEL = re.compile(r" *(Copy|Scale|Add|Triad): *(\S+)")


def read(paths: Sequence[Readable]) -> Values:
    tests: list[Measurement] = []
    kernels_seen: set[str] = set()
    scale = 1
    for line in measurements.lines(paths):
        if header := _HEADER.match(line):
            scale = 1000 if header[1] == "G" else 1  # the copy in HPC Challenge prints GB/s
        kernel = _KERNEL.match(line)
        if not kernel:
            continue
        if not tests or kernel[1] in kernels_seen:
            measurements.add(tests, Measurement())
            kernels_seen.clear()
        kernels_seen.add(kernel[1])
        if rate := measurements.rate(kernel[2]):
            tests[-1].values[f"stream_{kernel[1].lower()}_mb_s"] = rate * scale
    return measurements.last_and_each(tests)
