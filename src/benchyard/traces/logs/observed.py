"""Writes the cluster logs of jobs that really ran, on hosts that are known by name."""

import enum
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from benchyard.traces.cluster import Cluster
from benchyard.traces.logs.usage import DevicesByNode, NodeReading
from benchyard.traces.logs.writer import ClusterLog, ExtraCell
from benchyard.traces.model import TraceJob

# A period of no length still counts as having held its devices, for this long.
_LEAST_PERIOD_S = 1e-6


class RunPeriod(NamedTuple):
    """A time for which a job held devices without a break."""

    start_s: float
    end_s: float
    device_counts: Mapping[str, int]  # by host
    known_devices: Mapping[str, Sequence[int]] = {}  # their numbers, on the hosts where those are known


class ObservedJob(NamedTuple):
    """A job as it really went. Its periods are in order, and lie between its arrival and its end."""

    job: TraceJob
    arrived_s: float
    periods: Sequence[RunPeriod]
    end_s: float
    extra_cells: Sequence[ExtraCell]


class HostReading(NamedTuple):
    """What monitors saw on a host, from this time on."""

    time_s: float
    host: str
    reading: NodeReading


class _JobStep(enum.Enum):
    ARRIVE = enum.auto()
    START = enum.auto()
    PREEMPT = enum.auto()
    END = enum.auto()


class _JobEvent(NamedTuple):
    time_s: float
    step: _JobStep
    observed: ObservedJob
    period: RunPeriod | None = None  # for a start


def most_held(jobs: Iterable[ObservedJob]) -> Counter[str]:
    """The most devices that were in use at once on each host."""
    changes = []
    for job in jobs:
        for period in job.periods:
            end_s = max(period.end_s, period.start_s + _LEAST_PERIOD_S)
            for host, count in period.device_counts.items():
                changes.append((period.start_s, count, host))
                changes.append((end_s, -count, host))
    held = Counter[str]()
    most = Counter[str]()
    for _, change, host in sorted(changes):
        held[host] += change
        most[host] = max(most[host], held[host])
    return most


def write_observed(
    folder: str | os.PathLike[str],
    cluster: Cluster,
    hosts: Sequence[str | None],
    jobs: Sequence[ObservedJob],
    extra_columns: Sequence[str],
    readings: Iterable[HostReading] = (),
    tick_s: float | None = None,
) -> None:
    """`hosts` has the names of the cluster's nodes."""
    events: list[_JobEvent | HostReading] = []
    for observed in jobs:
        events += _events_of(observed)
    events += readings
    # The sort is stable. At one instant, jobs that came earlier go first, and so make room, and readings go last.
    events.sort(key=lambda event: event.time_s)
    node_of = {host: position for position, host in enumerate(hosts)}
    devices = _DeviceChooser(cluster, node_of)
    with ClusterLog(folder, cluster, tick_s=tick_s, extra=extra_columns) as log:
        for event in events:
            if isinstance(event, HostReading):
                log.reading(event.time_s, node_of[event.host], event.reading)
            else:
                _log_job_event(log, event, devices)


def _events_of(observed: ObservedJob) -> Iterator[_JobEvent]:
    yield _JobEvent(observed.arrived_s, _JobStep.ARRIVE, observed)
    for number, period in enumerate(observed.periods, 1):
        yield _JobEvent(period.start_s, _JobStep.START, observed, period)
        if number < len(observed.periods) or period.end_s < observed.end_s:
            yield _JobEvent(period.end_s, _JobStep.PREEMPT, observed)
    yield _JobEvent(observed.end_s, _JobStep.END, observed)


def _log_job_event(log: ClusterLog, event: _JobEvent, devices: "_DeviceChooser") -> None:
    job = event.observed.job
    match event.step:
        case _JobStep.ARRIVE:
            log.arrive(event.time_s, job)
        case _JobStep.START:
            assert event.period
            log.start(event.time_s, job.id, devices.take(job.id, event.period))
        case _JobStep.PREEMPT:
            devices.release(job.id)
            log.preempt(event.time_s, job.id)
        case _JobStep.END:
            devices.release(job.id)
            log.end(event.time_s, job.id, event.observed.extra_cells)


class _DeviceChooser:
    """Chooses the devices on which a job is shown: its own if they are known, and else those least in use."""

    def __init__(self, cluster: Cluster, node_of: Mapping[str | None, int]) -> None:
        self._cluster = cluster
        self._node_of = node_of
        self._jobs_on_device = [Counter[int]() for _ in cluster.nodes]
        self._taken: dict[str, DevicesByNode] = {}  # by the job's id

    def take(self, job_id: str, period: RunPeriod) -> DevicesByNode:
        taken = {}
        for host, count in period.device_counts.items():
            node = self._node_of[host]
            jobs_on_device = self._jobs_on_device[node]
            least_used = sorted(range(self._cluster.devices[node]), key=jobs_on_device.__getitem__)
            devices = period.known_devices.get(host) or least_used[:count]
            if devices:
                jobs_on_device.update(devices)
                taken[node] = devices
        self._taken[job_id] = taken
        return taken

    def release(self, job_id: str) -> None:
        for node, devices in self._taken.pop(job_id, {}).items():
            self._jobs_on_device[node].subtract(devices)
