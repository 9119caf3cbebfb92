"""Jobs that really ran, on hosts known by name, as the events that the cluster logs take."""

import itertools
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from benchyard.traces.cluster import Cluster
from benchyard.traces.logs.usage import Reading
from benchyard.traces.logs.writer import ClusterLog
from benchyard.traces.model import TraceJob


class Stretch(NamedTuple):
    """`held` has how many devices on each host. `named` has those of them whose numbers are known."""

    start_s: float
    end_s: float
    held: Mapping[str, int]
    named: Mapping[str, Sequence[int]] = {}


class Observed(NamedTuple):
    """Its times never go back: the stretches are in order, and lie between its arrival and its end."""

    job: TraceJob
    arrived_s: float
    stretches: Sequence[Stretch]
    end_s: float
    extra: Sequence[float | str | None]


def most_held(jobs: Iterable[Observed]) -> Counter[str]:
    """The most devices that were in use at once on each host."""
    changes = sorted(
        (time_s, sign * count, host)
        for job in jobs
        for stretch in job.stretches
        for host, count in stretch.held.items()
        for time_s, sign in ((stretch.start_s, 1), (max(stretch.end_s, stretch.start_s + 1e-6), -1))
    )
    held = Counter[str]()
    most = Counter[str]()
    for _, change, host in changes:
        held[host] += change
        most[host] = max(most[host], held[host])
    return most


def write(
    folder: str | os.PathLike[str],
    cluster: Cluster,
    hosts: Sequence[str | None],
    jobs: Sequence[Observed],
    extra: Sequence[str],
    readings: Iterable[tuple[float, str, Reading | None]] = (),
    tick_s: float | None = None,
) -> None:
    """`hosts` names the cluster's nodes. A job gets the devices that are least in use, unless its own are known."""
    node_of = {host: at for at, host in enumerate(hosts)}
    events: list[tuple[float, int, int, int, Reading | None]] = []
    for number, each in enumerate(jobs):
        times = [each.arrived_s, *itertools.chain(*(stretch[:2] for stretch in each.stretches)), each.end_s]
        # At one instant, jobs that came earlier go first, and so make room.
        events += [(time_s, 0, number, step, None) for step, time_s in enumerate(times)]
    events += [(time_s, 1, order, node_of[host], seen) for order, (time_s, host, seen) in enumerate(readings)]
    users = [Counter[int]() for _ in hosts]
    places: dict[int, dict[int, Sequence[int]]] = {}
    with ClusterLog(folder, cluster, tick_s=tick_s, extra=extra) as log:
        for time_s, is_reading, number, step, seen in sorted(events):
            if is_reading:
                log.reading(time_s, step, seen)
                continue
            job, _, stretches, end_s, cells = jobs[number]
            if step == 0:
                log.arrive(time_s, job)
            elif step > 2 * len(stretches):
                log.end(time_s, job.id, cells)
            elif step % 2:
                stretch = stretches[step // 2]
                where = places.setdefault(number, {})
                for host, count in stretch.held.items():
                    node = node_of[host]
                    least_used = sorted(range(cluster.devices[node]), key=users[node].__getitem__)
                    where[node] = stretch.named.get(host) or least_used[:count]
                    users[node].update(where[node])
                log.start(time_s, job.id, {node: devices for node, devices in where.items() if devices})
            else:
                for node, devices in places.pop(number).items():
                    users[node].subtract(devices)
                if step < 2 * len(stretches) or time_s < end_s:
                    log.preempt(time_s, job.id)
