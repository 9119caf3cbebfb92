"""What monitors recorded during a run, and the metrics that follow from it."""

import itertools
import math
import re
import statistics
from array import array
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from benchyard.analysis.reading import log_files
from benchyard.model.monitors import BUILT_IN, OF_PROCESSES, PER_CORE, STATISTICS, total_of

_FILE = re.compile(r"monitors\.jsonl(?:\.([1-9][0-9]*))?")
_LONGEST_LINE_BYTES = 1 << 22
_LARGEST_VALUE = 1e100  # a larger one is a gap, since its square could overflow in a sum
_MOST_MISSING = 0.1  # of the window, for a total to be worked out from the rest
_GAP_STEPS = 3  # samples that are so many usual steps apart have a gap between them
_SHORTEST_SPAN = 0.4  # of the usual step: a mean over less than this is too coarse for a maximum

# A weight and a value. There can be millions, so they are plain tuples.
_Weighted = tuple[float, float]


@dataclass
class Series:
    """The samples of one quantity on one host, or on one device of it, in one attempt."""

    name: str
    unit: str | None
    host: str
    rank: int
    device: str | None
    source: str
    start: float  # seconds since 1970
    every_s: float
    window_s: float = 0.0  # how long the command ran; all times lie within it
    shared: bool = False  # whether other runs used what was measured
    times: "array[float]" = field(default_factory=lambda: array("d"))  # seconds since `start`
    # Where a span is not 0, the value is the mean of a counter over that many seconds before its time.
    spans: "array[float]" = field(default_factory=lambda: array("d"))
    values: "array[float]" = field(default_factory=lambda: array("d"))  # NaN is a gap

    def samples(self) -> Iterator[tuple[float, float, float]]:
        """The time, span and value of each sample, without the gaps."""
        for time_s, span_s, value in zip(self.times, self.spans, self.values, strict=True):
            if not math.isnan(value):
                yield time_s, span_s, value

    def figures(self) -> dict[str, float]:
        """The statistics of the samples, weighted by their spans.

        Deviations divide by n. The busy samples are those at or above the middle of the range.
        """
        samples = [(span_s or 1.0, value) for _, span_s, value in self.samples()]
        if not samples:
            return {}
        reliable = samples
        if any(self.spans):
            shortest_s = _SHORTEST_SPAN * self.every_s
            reliable = [(span_s, value) for span_s, value in samples if span_s >= shortest_s] or samples
        low = min(value for _, value in reliable)
        high = max(value for _, value in reliable)
        busy = [(weight, value) for weight, value in reliable if high - value <= value - low]
        mean = _weighted_mean(samples)
        figures = {"mean": mean, "max": max(high, mean), "busy_mean": _weighted_mean(busy)}
        if len(reliable) > 1:
            figures["stdev"] = _weighted_stdev(reliable)
            figures["busy_stdev"] = _weighted_stdev(busy)
        return figures

    def total(self) -> float | None:
        """The integral over the window; none if too much of that is a gap."""
        samples = list(self.samples())
        if not samples or not self.window_s:
            return None
        integrate = self._integral_of_means if any(self.spans) else self._integral_by_trapezoids
        area, covered_s = integrate(samples)
        return area if covered_s >= (1 - _MOST_MISSING) * self.window_s else None

    def _integral_of_means(self, samples: Sequence[tuple[float, float, float]]) -> tuple[float, float]:
        """The area, scaled up to the whole window, and the seconds that the samples cover."""
        covered_s = math.fsum(span_s for _, span_s, _ in samples)
        area = math.fsum(span_s * value for _, span_s, value in samples)
        return area * self.window_s / covered_s, covered_s

    def _integral_by_trapezoids(self, samples: Sequence[tuple[float, float, float]]) -> tuple[float, float]:
        """The area, and the seconds that the samples cover. The first and last value hold up to the window's ends."""
        times = [0.0, *(time_s for time_s, _, _ in samples), self.window_s]
        values = [value for _, _, value in samples]
        values = [values[0], *values, values[-1]]
        steps_s = [later - earlier for earlier, later in itertools.pairwise(times)]
        heights = [(earlier + later) / 2 for earlier, later in itertools.pairwise(values)]
        area = math.fsum(step_s * height for step_s, height in zip(steps_s, heights, strict=True))
        usual_step_s = max(self.every_s, statistics.median_low(steps_s[1:-1] or [0]))
        failed_samples_s = usual_step_s * (len(self.values) - len(samples))
        long_steps_s = sum(step_s for step_s in steps_s if step_s > _GAP_STEPS * usual_step_s)
        return area, self.window_s - max(failed_samples_s, long_steps_s)

    def clip(self, window_s: float) -> None:
        """Drops what was sampled after the end of a shorter window."""
        self.window_s = min(self.window_s, window_s)
        while self.times and self.times[-1] > window_s:
            if self.times[-1] - self.spans[-1] >= window_s:
                del self.times[-1], self.spans[-1], self.values[-1]
                continue
            span_within_s = self.spans[-1] - (self.times[-1] - window_s)
            if self.unit == "B/s":  # traffic ends with the run, whereas power goes on
                self.values[-1] *= self.spans[-1] / span_within_s
            self.times[-1] = window_s
            self.spans[-1] = span_within_s


def _weighted_mean(samples: Sequence[_Weighted]) -> float:
    """It is summed from the first value, so that the mean of equal values is exact."""
    total_weight = math.fsum(weight for weight, _ in samples)
    _, first = samples[0]
    return first + math.fsum(weight * (value - first) for weight, value in samples) / total_weight


def _weighted_stdev(samples: Sequence[_Weighted]) -> float:
    total_weight = math.fsum(weight for weight, _ in samples)
    mean = _weighted_mean(samples)
    return math.sqrt(math.fsum(weight * (value - mean) * (value - mean) for weight, value in samples) / total_weight)


# Reading the files


class _InfoLine(msgspec.Struct):
    """Any line of a file that is not samples. It has the fields of only one of three kinds."""

    # The first line.
    host: str | None = None
    start: float = 0.0
    follows: bool = False  # whether the host ran no process of the attempt
    # The line that introduces a group of columns.
    group: int | None = None
    source: str = ""
    every_s: float = 1.0
    columns: list[tuple[str, str | None, str | None]] = []  # the name, device and unit of each
    # The last line.
    window_s: float | None = None
    shared: bool = False
    shared_gpus: bool = False


class _HostSeries(NamedTuple):
    """What one host's file holds."""

    series: list[Series]
    follows: bool


# A line of samples has its group's number, a time, a span, and a value for each column.
_decode = msgspec.json.Decoder(_InfoLine | tuple[int, float, float, list[float | None]]).decode


def read(folder: Path, *, per_core: bool = False) -> list[Series]:
    """The series of a run's folder, host by host. Those of a checkpoint's earlier attempts come first."""
    left_out = () if per_core else PER_CORE
    found = []
    for attempt in (*log_files.earlier_attempts(folder), folder):
        found += _read_attempt(attempt, left_out)
    return found


def _read_attempt(folder: Path, left_out: Collection[str]) -> list[Series]:
    files_by_rank = {}
    for path in folder.glob("monitors.*"):
        match = _FILE.fullmatch(path.name)
        if match and not path.is_symlink():
            files_by_rank[int(match[1] or 0)] = path
    hosts = [_read_host(path, rank, left_out) for rank, path in sorted(files_by_rank.items())]
    # A host with no process of ours learns late that the run is over, much later if the controller is away.
    window_s = max((series.window_s for host in hosts if not host.follows for series in host.series), default=math.inf)
    for host in hosts:
        if host.follows:
            for series in host.series:
                series.clip(window_s)
    return [series for host in hosts for series in host.series]


def _read_host(path: Path, rank: int, left_out: Collection[str]) -> _HostSeries:
    head = _InfoLine()
    by_name_and_device = dict[tuple[str, str | None], Series]()
    columns_by_group = dict[int, list[tuple[int, Series]]]()
    for line in _lines(path):
        if isinstance(line, tuple):
            group, time_s, span_s, values = line
            for column, series in columns_by_group.get(group, ()):
                value = values[column] if column < len(values) else None
                series.times.append(time_s)
                series.spans.append(max(span_s, 0.0))
                series.values.append(math.nan if value is None or abs(value) > _LARGEST_VALUE else value)
        elif line.host is not None:
            head = line
        elif line.group is not None:
            columns_by_group[line.group] = []
            for column, (name, device, unit) in enumerate(line.columns):
                if name not in left_out:
                    new = Series(name, unit, head.host or "", rank, device, line.source, head.start, line.every_s)
                    series = by_name_and_device.setdefault((name, device), new)
                    columns_by_group[line.group].append((column, series))
        elif line.window_s is not None:
            for series in by_name_and_device.values():
                series.window_s = line.window_s
                series.shared = _is_shared(series.name, line)
    return _HostSeries(list(by_name_and_device.values()), head.follows)


def _is_shared(name: str, last_line: _InfoLine) -> bool:
    if name in BUILT_IN["gpu"].series:
        return last_line.shared_gpus
    return last_line.shared and name not in OF_PROCESSES


def _lines(path: Path) -> Iterator[Any]:
    """The decoded lines. What cannot be read is passed over, and so becomes a gap."""
    try:
        with path.open("rb") as file:
            while line := file.readline(_LONGEST_LINE_BYTES):
                try:
                    yield _decode(line)
                except (msgspec.DecodeError, UnicodeDecodeError):
                    continue
    except OSError:
        return


# From series to a run's metrics


def metrics(recorded: Iterable[Series], hosts: int) -> dict[str, float]:
    """Means and deviations are those of a typical host or device, and a maximum is of any. Totals are sums."""
    by_name: dict[str, list[Series]] = {}
    for series in recorded:
        by_name.setdefault(series.name, []).append(series)
    found: dict[str, float] = {}
    for name, parts in by_name.items():
        weighted_figures = [(part.window_s or 1.0, part.figures()) for part in parts]
        for statistic in STATISTICS:
            values = [(weight, figures[statistic]) for weight, figures in weighted_figures if statistic in figures]
            if values:
                found[f"{name}_{statistic}"] = _pooled(statistic, values)
        total = total_of(name, parts[0].unit)
        has_every_host = len({part.rank for part in parts}) >= hosts
        if total and has_every_host:
            total_name, _ = total
            areas = [part.total() for part in parts]
            if None not in areas:
                found[total_name] = math.fsum(filter(None, areas))
    return {name: float(f"{value:.10g}") for name, value in found.items() if math.isfinite(value)}


def _pooled(statistic: str, values: Sequence[_Weighted]) -> float:
    """One figure from those of several series. Deviations are pooled as variances."""
    if statistic == "max":
        return max(value for _, value in values)
    if statistic.endswith("mean"):
        return _weighted_mean(values)
    return math.sqrt(_weighted_mean([(weight, value * value) for weight, value in values]))
