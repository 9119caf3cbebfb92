"""A campaign's results as a workload: a trace, or the cluster logs with what the monitors saw."""

import itertools
import logging
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from benchyard.analysis.data.snapshots import snapshot_of
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.metrics import series
from benchyard.errors import InputError, Place
from benchyard.model.plan import Need, Point
from benchyard.model.records import Ended
from benchyard.store.state import JournalState
from benchyard.text.hostlist import natural
from benchyard.text.units import counted
from benchyard.text.values import label
from benchyard.traces.cluster import Cluster, Node
from benchyard.traces.formats.tiresias import to_csv
from benchyard.traces.logs.monitor_readings import GB, HostSamples
from benchyard.traces.logs.observed import ObservedJob, RunPeriod, most_held, write_observed
from benchyard.traces.model import TraceJob, Unit, gather

log = logging.getLogger("benchyard")

_EXTRA_COLUMNS = ("task", "site", "params", "repeat", "status", "hosts")
# A smaller difference between two clocks is no more than the error in measuring it.
_LEAST_OFFSET_S = 0.5


@dataclass
class _EndedRun:
    """A run's last attempt, as a job of the workload."""

    point: Point
    repeat: int
    outcome: Ended
    ready_s: float  # once `run` had been called, and what it needs had ended
    start_s: float
    end_s: float
    cpus_per_host: int
    gpus_per_host: int
    # By host, the GPUs that its monitor watched, which are just those that it was given.
    watched_gpus: dict[str, list[str]] = field(default_factory=dict)

    def devices_per_host(self, unit: Unit) -> int:
        return self.gpus_per_host if unit == "gpu" else self.cpus_per_host


def to_trace(view: ResultsView) -> bytes:
    """The runs that were made, as a CSV file that `simulate` and `replay` read."""
    runs = _ended_runs(view)
    unit = _unit(runs)
    return to_csv(gather((_trace_job(view, run, unit) for run in runs), unit, str(view.path)))


def write_logs(view: ResultsView, folder: str | os.PathLike[str] | None, tick_s: float | None = None) -> None:
    """The cluster logs of the runs that were made. The nodes are their hosts, in the order of their names."""
    if folder is None or folder == "-":
        raise InputError("the cluster logs are several files. Name a folder for them.", Place("-o"))
    runs = _ended_runs(view)
    unit = _unit(runs)
    hosts = sorted({host for run in runs for host in run.outcome.hosts}, key=natural)
    samples = {host: HostSamples(host) for host in hosts}
    for run in runs:
        _read_monitors(view, run, samples)
    facts = {host: view.journal_state.hosts.get(host, {}) for host in hosts}
    gpu_ids = {host: _gpu_ids(facts[host], samples[host].gpu_ids()) for host in hosts}
    jobs = [_observed_job(view, run, unit, gpu_ids) for run in runs]

    most_in_use = most_held(jobs)
    nodes = []
    readings = []
    for host in hosts:
        cpus = samples[host].cores or facts[host].get("cpus", 0)
        gpus = len(gpu_ids[host])
        # A host that did not tell its size is taken to have what its runs held.
        if unit == "gpu":
            gpus = gpus or most_in_use[host]
        else:
            cpus = cpus or most_in_use[host]
        nodes.append(Node(gpus, cpus, gpu_memory_gb=_gpu_memory_gb(runs, host)))
        readings.append(samples.pop(host).readings(cpus, gpu_ids[host]))
    cluster = Cluster(tuple(nodes), unit)
    write_observed(folder, cluster, hosts, jobs, _EXTRA_COLUMNS, itertools.chain(*readings), tick_s)


def _ended_runs(view: ResultsView) -> list[_EndedRun]:
    """In the order of their starts. Times count from when the first was ready."""
    if view.has_sources:
        raise InputError("a trace, or cluster logs, are of one campaign. Give one results folder, with no name.")
    plan = view.plan
    state = view.journal_state
    runs = []
    left_out = 0
    need_ends: dict[int, float] = {}
    for point, repeat, run_id in view.runs():
        outcome = state.outcome(run_id)
        if not (outcome and outcome.hosts and outcome.started and outcome.ended):
            left_out += 1
            continue
        for need in point.needs:
            if need not in need_ends:
                need_ends[need] = _last_end(view, plan.needs[need])
        called = state.snapshots[snapshot_of(state, run_id)].time
        start = _on_our_clock(state, outcome, outcome.started)
        end = max(start, _on_our_clock(state, outcome, outcome.ended))
        ready = max([called, *(need_ends[need] for need in point.needs)])
        resources = plan.settings_of(point).resources
        cpus = resources.cpus or math.ceil(resources.ranks / len(outcome.hosts)) or 1
        runs.append(_EndedRun(point, repeat, outcome, min(ready, start), start, end, cpus, resources.gpus))
    if left_out:
        log.info(f"Left out, as not made or not over: {counted(left_out, 'run')}.")
    origin = min((run.ready_s for run in runs), default=0)
    for run in runs:
        run.ready_s = round(run.ready_s - origin, 6)
        run.start_s = round(run.start_s - origin, 6)
        run.end_s = round(run.end_s - origin, 6)
    return sorted(runs, key=lambda run: run.start_s)


def _last_end(view: ResultsView, need: Need) -> float:
    """When the last of the needed runs ended, or 0."""
    state = view.journal_state
    outcomes = (state.of(run_id).last for run_id in view.plan.needed_ids(need))
    return max((_on_our_clock(state, last, last.ended) for last in outcomes if last and last.ended), default=0)


def _on_our_clock(state: JournalState, outcome: Ended, time: float) -> float:
    """A time of an attempt, which is by the clock of its first host."""
    if not outcome.hosts:
        return time
    offset_s: float = state.hosts.get(outcome.hosts[0], {}).get("clock_offset_s", 0)
    return time - offset_s if abs(offset_s) > _LEAST_OFFSET_S else time


def _unit(runs: Sequence[_EndedRun]) -> Unit:
    return "gpu" if any(run.gpus_per_host for run in runs) else "cpu"


def _exact_metric(outcome: Ended, name: str, divisor: float = 1) -> float | None:
    value = outcome.metrics.get(name)
    if isinstance(value, int | float) and name not in outcome.bounds:
        return value / divisor
    return None


def _trace_job(view: ResultsView, run: _EndedRun, unit: Unit) -> TraceJob:
    resources = view.plan.settings_of(run.point).resources
    hosts = len(run.outcome.hosts)
    memory_gb: float | None = hosts * resources.memory_bytes / GB
    if not memory_gb:
        memory_gb = _exact_metric(run.outcome, "max_rss_bytes", GB / hosts)
    gpu_percent = None
    gpu_memory_gb = None
    if run.gpus_per_host:
        gpu_percent = _exact_metric(run.outcome, "gpu_percent_mean")
        gpu_memory_gb = _exact_metric(run.outcome, "gpu_memory_bytes_max", GB)
    if gpu_percent:
        gpu_percent = min(max(gpu_percent, 0), 100)
    return TraceJob(
        run.outcome.id,
        submit_s=run.ready_s,
        duration_s=run.end_s - run.start_s,
        size=hosts * run.devices_per_host(unit),
        walltime_s=resources.walltime_s,
        cpus=hosts * run.cpus_per_host,
        memory_gb=memory_gb,
        gpu_utilization=gpu_percent,
        gpu_memory_gb=gpu_memory_gb,
    )


def _observed_job(view: ResultsView, run: _EndedRun, unit: Unit, gpu_ids: Mapping[str, list[str]]) -> ObservedJob:
    outcome = run.outcome
    known_devices = {}
    for host, watched in run.watched_gpus.items():
        if len(watched) == run.gpus_per_host:
            known_devices[host] = [gpu_ids[host].index(gpu) for gpu in watched]
    period = RunPeriod(run.start_s, run.end_s, dict.fromkeys(outcome.hosts, run.devices_per_host(unit)), known_devices)
    task = view.plan.tasks[run.point.task].name
    params = label(view.plan.params(run.point))
    extra_cells = (task, run.point.site, params, run.repeat, outcome.status, " ".join(outcome.hosts))
    return ObservedJob(_trace_job(view, run, unit), run.ready_s, [period], run.end_s, extra_cells)


def _read_monitors(view: ResultsView, run: _EndedRun, samples: Mapping[str, HostSamples]) -> None:
    """Add what a run's monitors recorded to its hosts' `samples`, and note which GPUs they watched."""
    outcome = run.outcome
    if not outcome.dir:
        return
    # Those of the last attempt come last, and so replace the others.
    latest = {}
    for recorded in series.read(view.path / outcome.dir, per_core=True):
        if recorded.rank < len(outcome.hosts):
            latest[recorded.rank, recorded.name, recorded.device] = recorded
    by_host: dict[str, list[series.Series]] = {}
    for recorded in latest.values():
        host = outcome.hosts[recorded.rank]
        by_host.setdefault(host, []).append(recorded)
        if recorded.name == "gpu_percent" and recorded.device:
            run.watched_gpus.setdefault(host, []).append(recorded.device)
    for host, host_series in by_host.items():
        samples[host].add_run(outcome.id, run.start_s, run.end_s, host_series)


def _gpu_ids(facts: dict[str, Any], watched: set[str]) -> list[str]:
    """A host's GPUs, in the order of their columns. Monitors may know them by other names than the host lists."""
    listed = [str(gpu) for gpu in facts.get("gpus", ())]
    if watched <= set(listed):
        return listed
    return sorted(watched | {gpu for gpu in listed if gpu.isdigit()}, key=natural)


def _gpu_memory_gb(runs: Sequence[_EndedRun], host: str) -> float | None:
    """A card's size follows from what is in use and the share that this is."""
    for run in runs:
        if host not in run.outcome.hosts:
            continue
        used_bytes = run.outcome.metrics.get("gpu_memory_bytes_max")
        percent = run.outcome.metrics.get("gpu_memory_percent_max")
        if isinstance(used_bytes, int | float) and isinstance(percent, int | float) and percent:
            return used_bytes * 100 / percent / GB
    return None
