"""The NCCL tests, and RCCL's.

A row has the size, count and type, then perhaps an operation and a root, and then the results out of place and in
place. It is printed in pieces as they are measured, so lines of NCCL's own log can fall inside it.
"""

import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from benchyard.analysis.parsers import measurements
from benchyard.analysis.parsers.measurements import Measurement, Values
from benchyard.analysis.reading.numerals import UnreadableError
from benchyard.analysis.reading.text_blocks import Readable

NO_VALUE = "It should have a row for each message size"

_RESULTS = ["time", "algbw", "busbw", "#wrong"]
_PER_ITERATION = ["i_min", "i_max", "i_p99", "i_cv%"]  # with -I 1
_OUT_OF_PLACE = {
    "time": "nccl_time_us",
    "cputime": "nccl_cpu_time_us",
    "algbw": "nccl_algbw_gb_s",
    "busbw": "nccl_busbw_gb_s",
}
_IN_PLACE = {
    "time": "nccl_in_place_time_us",
    "cputime": "nccl_in_place_cpu_time_us",
    "busbw": "nccl_in_place_busbw_gb_s",
}
_TIMES = ("time", "cputime")
_NUMBER = r"-?[0-9]+(?:[.,][0-9]+)?(?:e[-+][0-9]+)?"
_CELL = re.compile(rf"{_NUMBER}|N/A|-?nan|inf")
_ROW = re.compile(r" *([0-9]+) +[0-9]+ +([a-z]\w*)(?: +([a-z]+)\b)?( .*|)")
_TEST = re.compile(r"# Collective test starting: *(\S+)")
_AVERAGE = re.compile(r"# Avg bus bandwidth *: *(\S+)")
# The end of `host:pid:tid [device] NCCL INFO`, from the host's name on.
_LOG = re.compile(r":[0-9]+:[0-9]+ \[-?[0-9]+\] |[NR]CCL version")
_LOG_TIME = re.compile(r"\[[0-9][-0-9:. ]+\] ?")
_CELL_BEFORE_HOST = re.compile(rf"-1|N/A|{_NUMBER}|sum|prod|max|min|avg|mulsum|none")
_MOST_HOSTS = 10_000


@dataclass
class _PartialRow:
    """A row as far as it has been printed."""

    size: str
    datatype: str
    operation: str
    cells: list[str]


@dataclass
class _NcclTable:
    """The rows of one start of a test."""

    test: str = ""
    titles: list[str] = field(default_factory=list)  # from the root or the first time on; empty if there is no header
    in_place_only: bool = False
    # By size, type, operation and root. A row is repeated with -N, and where small sizes are rounded down to 0.
    repeats: dict[tuple[str, str, str, str], list[dict[str, float]]] = field(default_factory=dict)

    def is_whole(self, row: _PartialRow) -> bool:
        return len(row.cells) >= len(self.titles or _RESULTS * 2)

    def add(self, row: _PartialRow) -> None:
        titles = self.titles or _titles_for(len(row.cells))
        if not self.is_whole(row):
            if self.titles:
                raise UnreadableError(f"the row for {row.size} bytes has fewer values than the header has columns")
            return
        root = ""
        values: dict[str, float | None] = {}
        metrics: dict[str, str] = {}
        for title, cell in zip(titles, row.cells, strict=False):
            if title in _TIMES:  # the first time begins the results out of place, and the second those in place
                metrics = _IN_PLACE if metrics or self.in_place_only else _OUT_OF_PLACE
            if title == "root":
                root = "" if cell == "-1" else f"root {cell}"
            elif title in metrics:
                values[metrics[title]] = measurements.number(cell)
        if len(self.repeats) > measurements.MAX_ROWS:
            raise UnreadableError(f"a table is limited to {measurements.MAX_ROWS:,} rows")
        key = row.size, row.datatype, row.operation, root
        self.repeats.setdefault(key, []).append(measurements.without_missing(values))


def _titles_for(count: int) -> list[str]:
    """The columns of a row that has no header above it."""
    with_iterations = _RESULTS + _PER_ITERATION
    results = with_iterations if count >= 2 * len(with_iterations) else _RESULTS
    root = ["root"] if count % 2 else []
    return root + results + results


class _NcclReader:
    """Puts tables together from lines of output, leaving out NCCL's own log."""

    def __init__(self) -> None:
        self.tables = [_NcclTable()]
        self.averages: list[Measurement] = []
        self._test = ""
        self._in_place_only = False
        self._row: _PartialRow | None = None
        self._hosts: set[str] = set()  # those seen at the start of a line of the log

    def read(self, text: str) -> None:
        text = self._without_log(text)
        if text.lstrip().startswith("#"):
            self._comment(text.strip())
        elif match := _ROW.fullmatch(text):
            self.end_row()
            size, datatype, operation, rest = match.groups("")
            self._row = _PartialRow(size, datatype, operation, _leading_cells(rest))
        elif self._row and text.startswith((" ", "\t")) and not self.tables[-1].is_whole(self._row):
            self._row.cells += _leading_cells(text)

    def end_row(self) -> None:
        if self._row:
            self.tables[-1].add(self._row)
        self._row = None

    def _comment(self, text: str) -> None:
        words = text[1:].split()
        if test := _TEST.match(text):
            self._test = test[1]
        elif "in-place" in words:
            self._in_place_only = "out-of-place" not in words
        elif words[:2] == ["size", "count"] and "busbw" in words:
            self.end_row()
            self.tables.append(_NcclTable(self._test, _result_titles(words), self._in_place_only))
        elif average := _AVERAGE.match(text):
            self.end_row()
            table = self.tables[-1]
            if table.repeats:
                values = measurements.without_missing({"nccl_avg_busbw_gb_s": measurements.number(average[1])})
                measurements.add(self.averages, Measurement("", (table.test,), values))
            self.tables.append(_NcclTable())

    def _without_log(self, text: str) -> str:
        """What stands before a message of NCCL's log. Nothing separates that from the host's name."""
        log = _LOG.search(text)
        if not log:
            return text
        before = text[: log.start()]
        if time := _LOG_TIME.search(before):
            return before[: time.start()]
        if not log[0].startswith(":"):
            return before
        start, space, word = before.rpartition(" ")
        if not space:
            if len(self._hosts) < _MOST_HOSTS:
                self._hosts.add(word)
            return ""
        return f"{start} {self._without_host(word)}"

    def _without_host(self, word: str) -> str:
        """The cell in a word that ends with a host's name. If no such host has been seen, the cell is guessed."""
        for length in range(len(word)):
            if word[length:] in self._hosts:
                return word[:length]
        guess = _CELL_BEFORE_HOST.match(word)
        return guess[0] if guess else ""


def _result_titles(header: list[str]) -> list[str]:
    """The titles of the columns that hold numbers. A time stamp, or the names of algorithms, may follow them."""
    first = next((position for position, title in enumerate(header) if title in ("root", *_TIMES)), 0)
    known = ("root", "cputime", "error", *_RESULTS, *_PER_ITERATION)
    last = max(position for position, title in enumerate(header) if title in known)
    return header[first : last + 1]


def _leading_cells(text: str) -> list[str]:
    cells = []
    for word in text.split():
        if not _CELL.fullmatch(word):
            break
        cells.append(word)
    return cells


def read(paths: Sequence[Readable]) -> Values:
    reader = _NcclReader()
    for line in measurements.lines(paths):
        reader.read(line)
    reader.end_row()
    found: list[Measurement] = []
    for table in reader.tables:
        for (size, *labels), repeats in table.repeats.items():
            names = {name: None for repeat in repeats for name in repeat}
            means = {name: statistics.mean(repeat[name] for repeat in repeats if name in repeat) for name in names}
            measurements.add(found, Measurement(size, (table.test, *labels), means))
    return measurements.last_and_each(reader.averages) | measurements.tables(found)
