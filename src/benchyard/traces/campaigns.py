"""A campaign's results as a workload: a trace, or the cluster logs with what the monitors saw."""

import logging
import math
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from benchyard.analysis.data.snapshots import snapshot_of
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.metrics import series
from benchyard.errors import InputError, Place
from benchyard.model.plan import Point
from benchyard.model.records import Ended
from benchyard.text.hostlist import natural
from benchyard.text.units import counted
from benchyard.text.values import label
from benchyard.traces.cluster import Cluster, Node
from benchyard.traces.formats.tiresias import to_csv
from benchyard.traces.logs import observed
from benchyard.traces.logs.observed import Observed, Stretch
from benchyard.traces.logs.usage import Reading
from benchyard.traces.model import TraceJob, Unit, gather

log = logging.getLogger("benchyard")

_EXTRA = ("task", "site", "params", "repeat", "status", "hosts")
_GB = 2**30
_MB = 1e6
# A smaller difference between two clocks is no more than the error in measuring it.
_LEAST_OFFSET_S = 0.5
_OF_HOSTS = {
    "cpu_percent": 100,
    "memory_used_bytes": _GB,
    "network_received_bytes_per_s": _MB,
    "network_sent_bytes_per_s": _MB,
}
_OF_GPUS = {"gpu_percent": 1, "gpu_memory_bytes": _GB}


@dataclass
class _Run:
    """A run's last attempt. `cpus` and `gpus` are on each host."""

    point: Point
    repeat: int
    outcome: Ended
    ready_s: float
    start_s: float
    end_s: float
    cpus: int
    gpus: int


class _Change(NamedTuple):
    """From `time_s`, what one run's monitor says of a quantity. NaN takes its word back."""

    time_s: float
    run: int
    name: str
    device: str | None
    value: float


def to_trace(view: ResultsView) -> bytes:
    """The runs that were made, as a CSV file that `simulate` and `replay` read."""
    runs = _runs(view)
    unit = _unit(runs)
    return to_csv(gather((_job(view, run, unit) for run in runs), unit, str(view.path)))


def write_logs(view: ResultsView, folder: str | os.PathLike[str] | None, tick_s: float | None = None) -> None:
    """The cluster logs of the runs that were made. The nodes are their hosts, in the order of their names."""
    if folder is None or folder == "-":
        raise InputError("the cluster logs are several files. Name a folder for them.", Place("-o"))
    runs = _runs(view)
    unit = _unit(runs)
    changes: dict[str, list[_Change]] = defaultdict(list)
    cores: dict[str, int] = {}
    jobs = []
    watched_gpus = []
    for number, run in enumerate(runs):
        found = _series(view.path, run.outcome)
        watched_gpus.append(defaultdict[str, list[str]](list))
        counts = defaultdict[str, int](int)
        for each in found:
            host = run.outcome.hosts[each.rank]
            counts[host] += each.name == "core_percent"
            watched_gpus[-1][host] += [each.device] if each.name == "gpu_percent" and each.device else []
            if each.name in _OF_HOSTS or each.name in _OF_GPUS:
                changes[host] += _changes(each, number, run)
        cores |= {host: count for host, count in counts.items() if count}
    hosts = sorted({host for run in runs for host in run.outcome.hosts}, key=natural)
    facts = {host: view.journal_state.hosts.get(host, {}) for host in hosts}
    gpus = {host: _gpu_ids(facts[host], changes[host]) for host in hosts}
    for run, watched in zip(runs, watched_gpus, strict=True):
        outcome = run.outcome
        point = run.point
        held = dict.fromkeys(outcome.hosts, run.gpus if unit == "gpu" else run.cpus)
        # A run's monitor watches just the GPUs that it was given.
        named = {host: list(map(gpus[host].index, ids)) for host, ids in watched.items() if len(ids) == run.gpus}
        params = label(view.plan.params(point))
        task = view.plan.tasks[point.task].name
        cells = (task, point.site, params, run.repeat, outcome.status, " ".join(outcome.hosts))
        stretch = Stretch(run.start_s, run.end_s, held, named)
        jobs.append(Observed(_job(view, run, unit), run.ready_s, [stretch], run.end_s, cells))
    most = observed.most_held(jobs)
    nodes = []
    for host in hosts:
        cpus = cores.get(host) or facts[host].get("cpus", 0)
        count = len(gpus[host]) or most[host] * (unit == "gpu")
        cpus = cpus or most[host] * (unit == "cpu")
        nodes.append(Node(count, cpus, gpu_memory_gb=_gpu_memory_gb(runs, host)))
    readings = (
        (time_s, host, reading)
        for host, node in zip(hosts, nodes, strict=True)
        for time_s, reading in _readings(changes.pop(host), node.cpus, gpus[host])
    )
    observed.write(folder, Cluster(tuple(nodes), unit), hosts, jobs, _EXTRA, readings, tick_s)


def _runs(view: ResultsView) -> list[_Run]:
    """In the order of their starts. A run is ready once `run` has been called and what it needs has ended."""
    plan = view.plan
    journal_state = view.journal_state
    runs = []
    others = 0
    needs_end: dict[int, float] = {}

    def ours(outcome: Ended, time: float) -> float:
        offset_s: float = journal_state.hosts.get(outcome.hosts[0], {}).get("clock_offset_s", 0) if outcome.hosts else 0
        return time - offset_s * (abs(offset_s) > _LEAST_OFFSET_S)

    for point, repeat, run_id in view.runs():
        outcome = view.journal_state.outcome(run_id)
        if not (outcome and outcome.hosts and outcome.started and outcome.ended):
            others += 1
            continue
        for need in (need for need in point.needs if need not in needs_end):
            lasts = (journal_state.of(each).last for each in plan.needed_ids(plan.needs[need]))
            needs_end[need] = max((ours(last, last.ended) for last in lasts if last and last.ended), default=0)
        called = journal_state.snapshots[snapshot_of(journal_state, run_id)]
        start = ours(outcome, outcome.started)
        ready = min(start, max([called.time, *(needs_end[need] for need in point.needs)]))
        resources = plan.settings_of(point).resources
        cpus = resources.cpus or math.ceil(resources.ranks / len(outcome.hosts)) or 1
        end = max(start, ours(outcome, outcome.ended))
        runs.append(_Run(point, repeat, outcome, ready, start, end, cpus, resources.gpus))
    if others:
        log.info(f"Left out, as not made or not over: {counted(others, 'run')}.")
    zero = min((run.ready_s for run in runs), default=0)
    for run in runs:
        run.ready_s, run.start_s, run.end_s = (round(time - zero, 6) for time in (run.ready_s, run.start_s, run.end_s))
    return sorted(runs, key=lambda run: run.start_s)


def _unit(runs: Sequence[_Run]) -> Unit:
    return "gpu" if any(run.gpus for run in runs) else "cpu"


def _job(view: ResultsView, run: _Run, unit: Unit) -> TraceJob:
    resources = view.plan.settings_of(run.point).resources
    outcome = run.outcome
    hosts = len(run.outcome.hosts)

    def measured(name: str, divisor: float) -> float | None:
        value = outcome.metrics.get(name)
        return value / divisor if isinstance(value, int | float) and name not in outcome.bounds else None

    busy = measured("gpu_percent_mean", 1) if run.gpus else None
    return TraceJob(
        outcome.id,
        run.ready_s,
        run.end_s - run.start_s,
        hosts * (run.gpus if unit == "gpu" else run.cpus),
        resources.walltime_s,
        hosts * run.cpus,
        hosts * resources.memory_bytes / _GB or measured("max_rss_bytes", _GB / hosts),
        busy and min(max(busy, 0), 100),
        measured("gpu_memory_bytes_max", _GB) if run.gpus else None,
    )


def _series(results: Path, outcome: Ended) -> list[series.Series]:
    """Those of the last attempt, which come last."""
    found = series.read(results / outcome.dir, per_core=True) if outcome.dir else []
    last = {(each.rank, each.name, each.device): each for each in found if each.rank < len(outcome.hosts)}
    return list(last.values())


def _changes(watched: series.Series, number: int, run: _Run) -> Iterator[_Change]:
    """A mean holds over its span, and a level until the next. They count from the run's start, whatever the clocks."""
    divisor = {**_OF_HOSTS, **_OF_GPUS}[watched.name]
    end_s = min(run.end_s, run.start_s + (watched.window_s or math.inf))
    for at, (time_s, span_s, value) in enumerate(zip(watched.times, watched.spans, watched.values, strict=True)):
        # To the millisecond, so that the monitors of one moment share a row.
        since_s = run.start_s + round(max(0, time_s - span_s), 3) * bool(at)
        if since_s < end_s:
            yield _Change(since_s, number, watched.name, watched.device, value / divisor)
    yield _Change(run.end_s, number, watched.name, watched.device, math.nan)


def _gpu_ids(facts: dict[str, Any], changes: Sequence[_Change]) -> list[str]:
    seen = {change.device for change in changes if change.device and change.name in _OF_GPUS}
    listed = list(map(str, facts.get("gpus", ())))
    return listed if seen <= set(listed) else sorted(seen | set(filter(str.isdigit, listed)), key=natural)


def _gpu_memory_gb(runs: Sequence[_Run], host: str) -> float | None:
    """A card's size follows from what is in use and the share that this is."""
    for metrics in (run.outcome.metrics for run in runs if host in run.outcome.hosts):
        used = metrics.get("gpu_memory_bytes_max")
        percent = metrics.get("gpu_memory_percent_max")
        if isinstance(used, int | float) and isinstance(percent, int | float) and percent:
            return used * 100 / percent / _GB
    return None


def _readings(changes: list[_Change], cpus: int, gpus: Sequence[str]) -> Iterator[tuple[float, Reading]]:
    """Runs that share a host all measure the whole of it, so the latest word counts."""
    words: dict[tuple[str, str | None], dict[int, float]] = defaultdict(dict)

    def latest(name: str, device: str | None = None) -> float | None:
        return next(reversed(words[name, device].values()), None)

    changes.sort(key=lambda change: change.time_s)
    for at, (time_s, run, name, device, value) in enumerate(changes, 1):
        words[name, device].pop(run, None)
        if not math.isnan(value):
            words[name, device][run] = value
        if at == len(changes) or changes[at].time_s != time_s:
            share, memory, received, sent = map(latest, _OF_HOSTS)
            loads, memories = ([latest(each, gpu) for gpu in gpus] for each in _OF_GPUS)
            of_gpus = (loads, memories) if any(each is not None for each in loads + memories) else ((), ())
            yield time_s, Reading(share and share * cpus, memory, received, sent, *of_gpus)
