"""The OSU micro-benchmarks. A table's header says what its columns are."""

import re
from collections.abc import Sequence

from benchyard.analysis.parsers import measurements
from benchyard.analysis.parsers.measurements import Measurement, Values
from benchyard.analysis.reading.text_blocks import Readable

NO_VALUE = "It should have a table of latency, bandwidth or message rate, under its header"

# By a column's title without its spaces: the metric in a table by size, and the metric of a barrier.
_COLUMNS = {
    "Latency(us)": ("osu_latency_us", "osu_barrier_us"),
    "AvgLatency(us)": ("osu_latency_us", "osu_barrier_us"),
    "MinLatency(us)": ("osu_min_latency_us", "osu_barrier_min_us"),
    "MaxLatency(us)": ("osu_max_latency_us", "osu_barrier_max_us"),
    "Iterations": ("osu_iterations", "osu_barrier_iterations"),
    "Overall(us)": ("osu_overall_us", "osu_barrier_overall_us"),
    "Bandwidth(MB/s)": ("osu_bandwidth_mb_s", None),
    "Bi-Bandwidth(MB/s)": ("osu_bandwidth_mb_s", None),
    "MB/s": ("osu_bandwidth_mb_s", None),
    "Messages/s": ("osu_messages_per_s", None),
}
# `osu_mbw_mr -V` prints these above tables that have a column for each window size.
_BY_WINDOW = {"# Uni-directional Bandwidth": "osu_bandwidth_mb_s", "# Message Rate Profile": "osu_messages_per_s"}
_TITLE = re.compile(r"# OSU (.*?)(?: Test)?(?: v[0-9.]+\S*)?$")
_DATATYPE = re.compile(r"# Datatype: *([^.\s]+)")
_WINDOWS = re.compile(r"#(?: +[0-9]+)+")
_MEASUREMENT = re.compile(r"[0-9]+[.,][0-9]+|-?nan|inf")


class _OsuReader:
    """Collects the rows of the tables. Comment lines say what the rows under them are."""

    def __init__(self) -> None:
        self._test = ""
        self._datatype = ""
        self._metrics: list[str] = []  # of the current table's columns; empty between tables
        self._has_sizes = True
        self._has_rows = False
        self._metric_by_window = ""
        self._windows: list[str] = []
        # By their table's first metric. A row's key must differ only from those of the rows in the same list.
        self.by_size: dict[str, list[Measurement]] = {}
        self.barriers: dict[str, list[Measurement]] = {}

    def comment(self, line: str) -> None:
        titles = line[1:].replace(" ", "").replace("\t", "")
        if datatype := _DATATYPE.match(line):
            # Versions 7.1 to 7.3 print this under the header, once for each type. Later ones print it above.
            self._datatype = datatype[1]
        elif title := _TITLE.match(line):
            self._test = title[1]
            self._datatype = ""
            self._begin_table([], has_sizes=True)
        elif titles.startswith("Size"):
            self._begin_table(_metrics_of(titles.removeprefix("Size"), has_sizes=True), has_sizes=True)
        elif metrics := _metrics_of(titles, has_sizes=False):
            self._begin_table(metrics, has_sizes=False)
        elif line.startswith(tuple(_BY_WINDOW)):
            self._begin_table([], has_sizes=True)
            self._metric_by_window = next(metric for start, metric in _BY_WINDOW.items() if line.startswith(start))
        elif self._metric_by_window and _WINDOWS.fullmatch(line):
            self._windows = line[1:].split()
        elif self._has_rows:
            self._begin_table([], has_sizes=True)

    def _begin_table(self, metrics: list[str], has_sizes: bool) -> None:
        self._metrics = metrics
        self._has_sizes = has_sizes
        self._has_rows = False
        self._metric_by_window = ""
        self._windows = []

    def row(self, cells: list[str]) -> None:
        size = cells.pop(0) if self._has_sizes else ""
        if not cells or not _MEASUREMENT.fullmatch(cells[0]) or (self._has_sizes and not size.isdecimal()):
            return
        for window, cell in zip(self._windows, cells, strict=False):
            self._add(size, f"window {window}", {self._metric_by_window: cell})
        if self._metrics:
            self._add(size, "", dict(zip(self._metrics, cells, strict=False)))

    def _add(self, size: str, window: str, cells: dict[str, str]) -> None:
        values = measurements.without_missing({metric: measurements.number(cell) for metric, cell in cells.items()})
        by_first_metric = self.by_size if self._has_sizes else self.barriers
        measurements.add(
            by_first_metric.setdefault(next(iter(cells)), []),
            Measurement(size, (self._test, self._datatype, window), values),
        )
        self._has_rows = True


def _metrics_of(titles: str, has_sizes: bool) -> list[str]:
    """The metrics of the leading columns, up to the first that has none."""
    metrics = []
    while title := next((title for title in _COLUMNS if titles.startswith(title)), None):
        metric_by_size, metric_of_barrier = _COLUMNS[title]
        metric = metric_by_size if has_sizes else metric_of_barrier
        if metric is None:
            break
        metrics.append(metric)
        titles = titles.removeprefix(title)
    return metrics


def read(paths: Sequence[Readable]) -> Values:
    reader = _OsuReader()
    for line in map(str.strip, measurements.lines(paths)):
        if line.startswith("#"):
            reader.comment(line)
        elif line:
            reader.row(line.split())
    values: Values = {}
    for rows in reader.by_size.values():
        values |= measurements.tables(rows)
    for rows in reader.barriers.values():
        values |= measurements.last_and_each(rows)
    return values
