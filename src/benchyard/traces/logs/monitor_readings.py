"""Turns the series that a campaign's monitors recorded into readings for the cluster logs."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from benchyard.analysis.metrics.series import Series
from benchyard.traces.logs.observed import HostReading
from benchyard.traces.logs.usage import NodeReading

GB = 2**30
_MB = 1e6
# The series that the logs show, and what to divide their values by.
_DIVISORS = {
    "cpu_percent": 100,
    "memory_used_bytes": GB,
    "network_received_bytes_per_s": _MB,
    "network_sent_bytes_per_s": _MB,
    "gpu_percent": 1,
    "gpu_memory_bytes": GB,
}
_OF_GPUS = ("gpu_percent", "gpu_memory_bytes")


class _ValueChange(NamedTuple):
    """From `time_s` on, one run's monitor gives this value for a quantity."""

    time_s: float
    run_id: str
    name: str
    device: str | None
    value: float  # NaN for a gap, and once the run has ended


class _CurrentValues:
    """The quantities of a host at one moment. Runs that share it all measure the whole of it, so the latest counts."""

    def __init__(self) -> None:
        # By name and device, and then by run, with the latest last.
        self._values: dict[tuple[str, str | None], dict[str, float]] = defaultdict(dict)

    def apply(self, change: _ValueChange) -> None:
        by_run = self._values[change.name, change.device]
        by_run.pop(change.run_id, None)
        if not math.isnan(change.value):
            by_run[change.run_id] = change.value

    def reading(self, cpus: int, gpu_ids: Sequence[str]) -> NodeReading:
        busy_share = self._latest("cpu_percent")
        reading = NodeReading(
            cores=None if busy_share is None else busy_share * cpus,
            memory_gb=self._latest("memory_used_bytes"),
            in_mb_s=self._latest("network_received_bytes_per_s"),
            out_mb_s=self._latest("network_sent_bytes_per_s"),
        )
        percents = [self._latest("gpu_percent", gpu) for gpu in gpu_ids]
        memories_gb = [self._latest("gpu_memory_bytes", gpu) for gpu in gpu_ids]
        if all(value is None for value in percents + memories_gb):
            return reading
        return reading._replace(gpu_utilization=percents, gpu_memory_gb=memories_gb)

    def _latest(self, name: str, device: str | None = None) -> float | None:
        return next(reversed(self._values[name, device].values()), None)


class HostSamples:
    """Collects what the monitors of all runs saw on one host."""

    def __init__(self, host: str) -> None:
        self._host = host
        self._changes: list[_ValueChange] = []
        self.cores = 0  # 0 unless a monitor has watched each of them

    def add_run(self, run_id: str, start_s: float, end_s: float, all_series: Sequence[Series]) -> None:
        """Add one run's series on this host. They count from the run's start, whatever the hosts' clocks say."""
        core_series = [series for series in all_series if series.name == "core_percent"]
        if core_series:
            self.cores = len(core_series)
        for series in all_series:
            if series.name in _DIVISORS:
                self._changes += _changes(series, run_id, start_s, end_s)

    def gpu_ids(self) -> set[str]:
        """Of the GPUs that were watched."""
        return {change.device for change in self._changes if change.device and change.name in _OF_GPUS}

    def readings(self, cpus: int, gpu_ids: Sequence[str]) -> Iterator[HostReading]:
        """One for each moment at which some value changed."""
        current = _CurrentValues()
        self._changes.sort(key=lambda change: change.time_s)
        for time_s, changes in itertools.groupby(self._changes, key=lambda change: change.time_s):
            for change in changes:
                current.apply(change)
            yield HostReading(time_s, self._host, current.reading(cpus, gpu_ids))


def _changes(series: Series, run_id: str, start_s: float, end_s: float) -> Iterator[_ValueChange]:
    """A mean holds over its span, and a level until the next. The first holds from the run's start."""
    divisor = _DIVISORS[series.name]
    watched_until_s = min(end_s, start_s + (series.window_s or math.inf))
    samples = zip(series.times, series.spans, series.values, strict=True)
    for position, (time_s, span_s, value) in enumerate(samples):
        since_s = start_s
        if position > 0:
            # To the millisecond, so that the monitors of one moment share a row.
            since_s += round(max(0, time_s - span_s), 3)
        if since_s < watched_until_s:
            yield _ValueChange(since_s, run_id, series.name, series.device, value / divisor)
    yield _ValueChange(end_s, run_id, series.name, series.device, math.nan)
