"""What monitors recorded during a run, and the figures that follow from it."""

import itertools
import math
import re
import statistics
from array import array
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from benchyard.analysis.reading import log_files
from benchyard.model.monitors import BUILT_IN, PER_CORE, STATISTICS, total_of

_FILE = re.compile(r"monitors\.jsonl(?:\.([1-9][0-9]*))?")
_MOST_MISSING = 0.1  # of the window, for a total to be worked out from the rest
_GAP = 3  # times the usual distance between samples
_SCRAP = 0.4  # of the usual distance: a mean over less than this is too coarse for a maximum


@dataclass
class Series:
    """One quantity on one host, or on one device of it, in one attempt.

    `times` are seconds since `start`, which is seconds since 1970, and lie in `window_s`. A gap is NaN in `values`.
    Where a span is not 0, the value is the mean of a counter over that many seconds before its time.
    """

    name: str
    unit: str | None
    host: str
    rank: int
    device: str | None
    source: str
    start: float
    every_s: float
    window_s: float = 0.0
    shared: bool = False
    times: "array[float]" = field(default_factory=lambda: array("d"))
    spans: "array[float]" = field(default_factory=lambda: array("d"))
    values: "array[float]" = field(default_factory=lambda: array("d"))

    def samples(self) -> Iterator[tuple[float, float, float]]:
        """Time, span and value, without the gaps."""
        return (each for each in zip(self.times, self.spans, self.values, strict=True) if not math.isnan(each[2]))

    def figures(self) -> dict[str, float]:
        """Deviations divide by n. The busy half is the samples at or above the middle of the range."""
        samples = [(span or 1.0, value) for _, span, value in self.samples()]
        if not samples:
            return {}
        whole = [each for each in samples if each[0] >= _SCRAP * self.every_s] if any(self.spans) else samples
        whole = whole or samples
        low = min(value for _, value in whole)
        high = max(value for _, value in whole)
        mean = _moments(samples)[0]
        busy_mean, busy_stdev = _moments([each for each in whole if high - each[1] <= each[1] - low])
        spread = {"stdev": _moments(whole)[1], "busy_stdev": busy_stdev} if whole[1:] else {}
        return {"mean": mean, "max": max(high, mean), "busy_mean": busy_mean, **spread}

    def total(self) -> float | None:
        """The integral over the window; none if too much of that is a gap."""
        samples = list(self.samples())
        if not samples or not self.window_s:
            return None
        if any(self.spans):
            covered_s = math.fsum(span for _, span, _ in samples)
            area = math.fsum(span * value for _, span, value in samples) * self.window_s / covered_s
        else:
            corners = [(0.0, 0.0, samples[0][2]), *samples, (self.window_s, 0.0, samples[-1][2])]
            steps = [(b[0] - a[0], (a[2] + b[2]) / 2) for a, b in itertools.pairwise(corners)]
            usual_s = max(self.every_s, statistics.median_low([step for step, _ in steps[1:-1]] or [0]))
            missed_s = usual_s * (len(self.values) - len(samples))
            covered_s = self.window_s - max(missed_s, sum(step for step, _ in steps if step > _GAP * usual_s))
            area = math.fsum(step * value for step, value in steps)
        return area if covered_s >= (1 - _MOST_MISSING) * self.window_s else None


def _moments(samples: Sequence[tuple[float, float]]) -> tuple[float, float]:
    weight = math.fsum(weight for weight, _ in samples)
    first = samples[0][1]
    mean = first + math.fsum(span * (value - first) for span, value in samples) / weight
    return mean, math.sqrt(math.fsum(span * (value - mean) * (value - mean) for span, value in samples) / weight)


class _Note(msgspec.Struct):
    """Any line of a file that is not samples: its head, the columns of a group, or its end."""

    host: str | None = None
    start: float = 0.0
    follows: bool = False
    group: int | None = None
    source: str = ""
    every_s: float = 1.0
    columns: list[tuple[str, str | None, str | None]] = []
    window_s: float | None = None
    shared: bool = False
    shared_gpus: bool = False


_decode = msgspec.json.Decoder(_Note | tuple[int, float, float, list[float | None]]).decode


def read(folder: Path, *, per_core: bool = False) -> list[Series]:
    """The series of a run's folder, host by host. Those of a checkpoint's earlier attempts come first."""
    earlier = log_files.earlier_attempts(folder)
    return [each for attempt in (*earlier, folder) for each in _of_attempt(attempt, () if per_core else PER_CORE)]


def _of_attempt(folder: Path, left_out: Collection[str]) -> list[Series]:
    paths = [path for path in folder.glob("monitors.*") if not path.is_symlink()]
    files = {int(match[1] or 0): path for path in paths if (match := _FILE.fullmatch(path.name))}
    hosts = [_of_host(path, rank, left_out) for rank, path in sorted(files.items())]
    # A host with no process of ours learns late that the run is over, much later if the controller is away.
    window_s = max((each.window_s for follows, found in hosts if not follows for each in found), default=math.inf)
    for each in (each for follows, found in hosts if follows for each in found):
        _clip(each, window_s)
    return [each for _, found in hosts for each in found]


def _clip(series: Series, window_s: float) -> None:
    series.window_s = min(series.window_s, window_s)
    while series.times and series.times[-1] > window_s:
        if series.times[-1] - series.spans[-1] < window_s:
            span_s = series.spans[-1] - (series.times[-1] - window_s)
            if series.unit == "B/s":  # traffic ends with the run, whereas power goes on
                series.values[-1] *= series.spans[-1] / span_s
            series.times[-1], series.spans[-1] = window_s, span_s
        else:
            del series.times[-1], series.spans[-1], series.values[-1]


def _of_host(path: Path, rank: int, left_out: Collection[str]) -> tuple[bool, list[Series]]:
    head = _Note()
    found = dict[Any, Series]()
    groups = dict[int, list[tuple[int, Series]]]()
    for line in _lines(path):
        if isinstance(line, tuple):
            number, time, span, values = line
            for column, series in groups.get(number, ()):
                value = values[column] if column < len(values) else None
                series.times.append(time)
                series.spans.append(max(span, 0.0))
                series.values.append(math.nan if value is None or abs(value) > 1e100 else value)
        elif line.host is not None:
            head = line
        elif line.group is not None:
            groups[line.group] = []
            for column, (name, device, unit) in enumerate(line.columns):
                if name not in left_out:
                    new = Series(name, unit, head.host or "", rank, device, line.source, head.start, line.every_s)
                    groups[line.group].append((column, found.setdefault((name, device), new)))
        elif line.window_s is not None:
            for series in found.values():
                series.window_s = line.window_s
                if series.name in BUILT_IN["gpu"].series:
                    series.shared = line.shared_gpus
                elif series.name not in BUILT_IN["process"].series:
                    series.shared = line.shared
    return head.follows, list(found.values())


def _lines(path: Path) -> Iterator[Any]:
    """What cannot be read is a gap."""
    try:
        with path.open("rb") as file:
            for line in iter(lambda: file.readline(1 << 22), b""):
                try:
                    yield _decode(line)
                except (msgspec.DecodeError, UnicodeDecodeError):
                    continue
    except OSError:
        return


def metrics(series: Iterable[Series], hosts: int) -> dict[str, float]:
    """Means and deviations are those of a typical host or device, and a maximum is of any. Totals are sums."""
    by_name: dict[str, list[Series]] = {}
    for each in series:
        by_name.setdefault(each.name, []).append(each)
    found: dict[str, float] = {}
    for name, parts in by_name.items():
        figures = [(part.window_s or 1.0, part.figures()) for part in parts]
        for statistic in STATISTICS:
            if known := [(window_s, own[statistic]) for window_s, own in figures if statistic in own]:
                found[f"{name}_{statistic}"] = _pooled(statistic, known)
        if (total := total_of(name, parts[0].unit)) and len({part.rank for part in parts}) >= hosts:
            areas = [part.total() for part in parts]
            if None not in areas:
                found[total[0]] = math.fsum(filter(None, areas))
    return {name: float(f"{value:.10g}") for name, value in found.items() if math.isfinite(value)}


def _pooled(statistic: str, known: Sequence[tuple[float, float]]) -> float:
    if statistic == "max":
        return max(value for _, value in known)
    if statistic.endswith("mean"):
        return _moments(known)[0]
    return math.sqrt(_moments([(weight, value * value) for weight, value in known])[0])
