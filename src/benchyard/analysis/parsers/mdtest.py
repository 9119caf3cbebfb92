"""mdtest, the benchmark of a file system's metadata."""

import re
from collections.abc import Iterator, Sequence

from benchyard.analysis.parsers import measurements
from benchyard.analysis.parsers.measurements import Measurement, Values
from benchyard.analysis.reading.numerals import UnreadableError
from benchyard.analysis.reading.text_blocks import Readable

NO_VALUE = "It should have a `SUMMARY` of rates"

_START = re.compile(r"(\d+) tasks, \d+ (?:files|directories)")
_FIGURE = r"(?:[\d.]+|NA|inf|-?nan)"
# The last two columns are the mean and the standard deviation, also where columns for single ranks precede them.
_ROW = re.compile(rf"(?P<operation>[A-Za-z][A-Za-z ()]*[a-z)])(?: *:)?(?P<figures>(?: +{_FIGURE}){{1,7}})$")
_COLUMN_COUNTS = (4, 7)


def read(paths: Sequence[Readable]) -> Values:
    operations: list[Measurement] = []
    for section in measurements.sections(paths, _START):
        labels = (measurements.label(_START, section, "tasks"),)
        if not any(line.startswith("SUMMARY") for line in section):
            raise UnreadableError(f"the test of {measurements.quoted(section[0])} ends before its summary")
        for row in _rate_rows(section):
            figures = row["figures"].split()
            if len(figures) not in _COLUMN_COUNTS:
                raise UnreadableError(f"the row {measurements.quoted(row[0])} is cut short")
            # mdtest prints 0 for a phase that it did not run.
            if mean := measurements.rate(figures[-2]):
                measurements.add(operations, Measurement(row["operation"], labels, {"mdtest_ops_s": mean}))
    return measurements.tables(operations)


def _rate_rows(section: list[str]) -> Iterator[re.Match[str]]:
    """The rows under the summary of rates. With -P, a summary of times has the same form."""
    in_rates = False
    for line in section:
        if line.startswith(("SUMMARY", "-- finished")):
            in_rates = line.startswith(("SUMMARY:", "SUMMARY rate"))
        elif in_rates and (row := _ROW.match(line)):
            yield row
