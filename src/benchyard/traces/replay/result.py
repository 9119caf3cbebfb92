"""A replay's journal as jobs on a cluster, and as the cluster logs."""

import logging
from collections.abc import Mapping, Sequence

from benchyard.text.hostlist import natural
from benchyard.traces.cluster import Cluster, Node
from benchyard.traces.logs.observed import ObservedJob, RunPeriod, most_held, write_observed
from benchyard.traces.model import TraceJob
from benchyard.traces.replay.journal import ReplayBegun, ReplayedJob, ReplayHost, ReplayJournal

log = logging.getLogger("benchyard")

_EXTRA_COLUMNS = ("submit_lag", "status", "scheduler_id", "hosts", "trace_line", "reason")
# A job that seems to start earlier than this before it was submitted shows that the clocks disagree.
_MOST_SKEW_S = 0.1


class ReplayResult:
    """What came of a replay that has no job in the queue."""

    def __init__(self, journal: ReplayJournal) -> None:
        assert journal.begun
        self.begun = journal.begun
        self.jobs: list[ObservedJob] = []  # those that the scheduler took or refused
        self.statuses: dict[str, str] = {}  # theirs, by id in the trace
        self._folder = journal.path.parent
        self._most_early_s = 0.0  # of the trace's time
        for job, replayed in zip(self.begun.jobs, journal.jobs, strict=True):
            was_taken = replayed.arrived_s is not None and bool(replayed.ends)
            if was_taken or replayed.is_over:
                self.jobs.append(_observed_job(job, replayed))
                self.statuses[job.id] = replayed.ends[-1].status
                self._most_early_s = max(self._most_early_s, job.submit_s - _first_sign_s(replayed))
        hosts = _all_hosts(self.begun, self.jobs)
        self._host_names = [host.name for host in hosts]
        self.cluster = Cluster(tuple(Node(host.gpus, host.cpus) for host in hosts), self.begun.unit)

    def write(self, tick_s: float | None = None) -> None:
        """Write the cluster logs into the replay's folder."""
        skew_s = self._most_early_s / self.begun.speedup
        if skew_s > _MOST_SKEW_S:
            log.warning(f"a node's clock is at least {skew_s:.1f} s behind the front end's, so times are off. Use NTP.")
        write_observed(self._folder, self.cluster, self._host_names, self.jobs, _EXTRA_COLUMNS, tick_s=tick_s)


def _first_sign_s(replayed: ReplayedJob) -> float:
    """When the scheduler is first known to have had a job. It may start before its submission has returned."""
    times_s = [replayed.arrived_s, replayed.ends[-1].end_s, *(end.start_s for end in replayed.ends)]
    return min(time_s for time_s in times_s if time_s is not None)


def _observed_job(job: TraceJob, replayed: ReplayedJob) -> ObservedJob:
    """Where clocks disagree, periods keep their lengths and are moved later, so that time never goes back."""
    arrived_s = max(_first_sign_s(replayed), job.submit_s)
    periods = []
    last_hosts: list[str] = []
    end_s = arrived_s
    for end in replayed.ends:
        if end.start_s is not None:
            start_s = max(end_s, end.start_s)
            end_s = start_s + max(0, end.end_s - end.start_s)
            periods.append(RunPeriod(start_s, end_s, _devices_by_host(job.size, end.shares)))
            last_hosts = sorted(end.shares, key=natural)
    last = replayed.ends[-1]
    if last.start_s is None:
        end_s = max(end_s, last.end_s)
    extra_cells = (arrived_s - job.submit_s, last.status, last.id, " ".join(last_hosts), job.line, last.reason)
    return ObservedJob(job, arrived_s, periods, end_s, extra_cells)


def _devices_by_host(size: int, shares: Mapping[str, int]) -> dict[str, int]:
    """A job's devices, in proportion to its processors on each host: a scheduler may give several with each GPU."""
    total = sum(shares.values())
    before = 0
    devices = {}
    for host, share in shares.items():
        count = round(size * (before + share) / total) - round(size * before / total)
        if count:
            devices[host] = count
        before += share
    return devices


def _all_hosts(begun: ReplayBegun, jobs: Sequence[ObservedJob]) -> list[ReplayHost]:
    """The hosts that were foreseen, and the others on which jobs ran. One of unknown size has what its jobs held."""
    most_in_use = most_held(jobs)
    hosts = list(begun.hosts)
    unforeseen = sorted(most_in_use.keys() - {host.name for host in hosts}, key=natural)
    unnamed = [position for position, host in enumerate(hosts) if host.name is None]
    for position, name in zip(unnamed, unforeseen, strict=False):
        hosts[position] = hosts[position]._replace(name=name)
    typical = begun.hosts[-1] if begun.hosts else ReplayHost(None, cpus=0, gpus=0)
    hosts += [typical._replace(name=name) for name in unforeseen[len(unnamed) :]]
    if begun.unit == "gpu":
        return [host._replace(gpus=host.gpus or most_in_use[host.name or ""]) for host in hosts]
    return [host._replace(cpus=host.cpus or most_in_use[host.name or ""], gpus=0) for host in hosts]
