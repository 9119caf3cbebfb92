"""llama.cpp's llama-bench, in each of its formats: Markdown, CSV, JSON, JSON Lines and SQL."""

import csv
import re
from collections.abc import Sequence

from benchyard.analysis.parsers import measurements
from benchyard.analysis.parsers.measurements import Measurement, Values
from benchyard.analysis.reading.numerals import UnreadableError
from benchyard.analysis.reading.text_blocks import Readable

NO_VALUE = "It should have a row for each test, with its tokens per second"

# A test's fields, by the names of their columns.
_Row = dict[str, str]

_INSERT = re.compile(r"INSERT INTO \w+ \((?P<names>[^)]*\bavg_ts\b[^)]*)\) VALUES \((?P<values>.*)\);")
# Columns that do not tell what was measured, or that the test's name or the model already tells.
_NOT_SETTINGS = re.compile(
    r"(?:build|avg|stddev|samples)_\w+|test|test_time|t/s|size|params|model_size|model_n_params|n_prompt|n_gen|n_depth"
)


def read(paths: Sequence[Readable]) -> Values:
    # With -oe, the same tests are printed in a second format.
    rows = _json_rows(paths) or _csv_and_sql_rows(paths) or _markdown_rows(paths)
    names = dict.fromkeys(name for row in rows for name in row)
    settings = [name for name in names if not _NOT_SETTINGS.fullmatch(name)]
    tests: list[Measurement] = []
    for row in rows:
        name = _test_name(row)
        mean = row.get("avg_ts", row.get("t/s", "")).partition(" ")[0]
        tokens_s = measurements.rate(mean)
        if tokens_s is None:
            raise UnreadableError(f"the test {measurements.quoted(name)} has no rate")
        labels = tuple(f"{setting}={row[setting]}" if setting in row else "" for setting in settings)
        measurements.add(tests, Measurement(name, labels, {"llama_tokens_s": tokens_s}))
    return measurements.tables(tests)


def _test_name(row: _Row) -> str:
    """The name in the Markdown table, such as `pp512`, `tg128` or `pp512+tg128 @ d4096`."""
    if "test" in row:
        return re.sub(r"^(pp|tg) ", r"\1", row["test"])  # early versions print `pp 512`
    counts = {"pp": row.get("n_prompt", "0"), "tg": row.get("n_gen", "0")}
    name = "+".join(kind + count for kind, count in counts.items() if count != "0")
    depth = row.get("n_depth", "0")
    return name if depth == "0" else f"{name} @ d{depth}"


def _json_rows(paths: Sequence[Readable]) -> list[_Row]:
    rows = []
    for test in measurements.json_objects(paths):
        if "avg_ts" in test:
            fields = {name: value for name, value in test.items() if not isinstance(value, list | dict)}
            rows.append({name: str(int(value) if isinstance(value, bool) else value) for name, value in fields.items()})
    if len(rows) < sum('"avg_ts":' in line for line in measurements.lines(paths)):
        raise UnreadableError("the JSON is cut short, or has other output inside it")
    return rows


def _csv_and_sql_rows(paths: Sequence[Readable]) -> list[_Row]:
    rows = []
    header: list[str] = []
    for line in map(str.strip, measurements.lines(paths)):
        if insert := _INSERT.match(line):
            cells = next(csv.reader([insert["values"]], quotechar="'", skipinitialspace=True), [])
            rows.append(_row(insert["names"].split(", "), cells, line))
        elif line.startswith("build_commit,"):
            header = line.split(",")
        elif header and line.startswith('"'):
            rows.append(_row(header, next(csv.reader([line])), line))
    return rows


def _markdown_rows(paths: Sequence[Readable]) -> list[_Row]:
    rows = []
    header: list[str] = []
    for line in map(str.strip, measurements.lines(paths)):
        if line.startswith("build: "):
            header = []
        if not line.startswith("|") or not line.strip("|-: "):
            continue
        cells = [cell.strip() for cell in line.split("|")[1:-1]]
        if "test" in cells and "t/s" in cells:
            header = cells
        elif header:
            rows.append(_row(header, cells, line))
    return rows


def _row(header: list[str], cells: list[str], line: str) -> _Row:
    if len(cells) != len(header):
        raise UnreadableError(f"the row {measurements.quoted(line)} does not have the columns of its header")
    return dict(zip(header, cells, strict=True))
