"""IOR 3 and later: its text, and its summary as JSON or CSV."""

import re
import statistics
from collections.abc import Iterator, Sequence

from benchyard.analysis.parsers import measurements
from benchyard.analysis.parsers.measurements import Measurement, Values
from benchyard.analysis.reading.numerals import UnreadableError
from benchyard.analysis.reading.text_blocks import Readable

NO_VALUE = "It should have a table with the columns `access` and `bw(MiB/s)`"
FILES = ("*.json", "*.csv")

# One iteration's writing or reading, by the names of the table's columns.
_Row = dict[str, str]

_HEADER = re.compile(r"access[ ,]+bw\(MiB/s\)")
_ROW = re.compile(r"(?:write|read)[ ,]+[-\d]")
_COLUMNS_OF_JSON = {
    "access": "access",
    "bwMiB": "bw(MiB/s)",
    "iops": "IOPS",
    "blockKiB": "block(KiB)",
    "xferKiB": "xfer(KiB)",
}


def read(paths: Sequence[Readable]) -> Values:
    tests: list[Measurement] = []
    for rows in [*map(_table_rows, measurements.sections(paths, _HEADER)), *_json_tests(paths)]:
        if not rows:
            raise UnreadableError("a test ends before its first result")
        labels = tuple(f"{size}={rows[0].get(f'{size}(KiB)', '')}KiB" for size in ("xfer", "block"))
        measurements.add(tests, Measurement("", labels, _values(rows, "write") | _values(rows, "read")))
    # IOR is often started twice, to write and then to read. So each figure is that of the last test that has it.
    latest: Values = {name: value for test in tests for name, value in test.values.items()}
    return latest | measurements.last_and_each(tests)


def _values(rows: list[_Row], access: str) -> dict[str, float]:
    iterations = [row for row in rows if row["access"] == access]
    if not iterations:
        return {}
    bandwidths = _column(iterations, "bw(MiB/s)")
    if len(bandwidths) < len(iterations):
        raise UnreadableError(f"an iteration has no bandwidth for its {access}")
    values = {f"ior_{access}_mib_s": statistics.mean(bandwidths), f"ior_{access}_max_mib_s": max(bandwidths)}
    if rates := _column(iterations, "IOPS"):
        values[f"ior_{access}_iops"] = statistics.mean(rates)
    return values


def _column(rows: list[_Row], name: str) -> list[float]:
    return list(filter(None, (measurements.rate(row.get(name, "")) for row in rows)))


def _table_rows(section: list[str]) -> list[_Row]:
    separator = "," if "," in section[0] else None
    header = section[0].split(separator)
    rows = []
    for line in filter(_ROW.match, section):
        cells = line.split(separator)
        if len(cells) < len(header):
            raise UnreadableError(f"the row {measurements.quoted(line)} is cut short")
        if len(cells) == len(header):  # a longer row belongs to the summary
            rows.append(dict(zip(header, cells, strict=True)))
    return rows


def _json_tests(paths: Sequence[Readable]) -> Iterator[list[_Row]]:
    for report in measurements.json_objects(paths):
        if "Began" not in report:
            continue
        for test in measurements.objects_in(report.get("tests")):
            results = measurements.objects_in(test.get("Results"))
            yield [{column: str(result.get(key)) for key, column in _COLUMNS_OF_JSON.items()} for result in results]
