"""A replay's journal as jobs on a cluster, and as the cluster logs."""

import logging
from collections.abc import Mapping

from benchyard.text.hostlist import natural
from benchyard.traces.cluster import Cluster, Node
from benchyard.traces.logs.observed import ObservedJob, RunPeriod, most_held, write_observed
from benchyard.traces.replay.journal import Journal

log = logging.getLogger("benchyard")

_EXTRA = ("submit_lag", "status", "scheduler_id", "hosts", "trace_line", "reason")
_MOST_SKEW_S = 0.1


class ReplayResult:
    """`jobs` are those that were offered to the scheduler, with their `statuses` by id. No job is in the queue."""

    def __init__(self, journal: Journal) -> None:
        assert journal.begun
        self.begun = journal.begun
        self._folder = journal.path.parent
        self.jobs: list[ObservedJob] = []
        self.statuses: dict[str, str] = {}
        self._early_s = 0.0
        for job, course in zip(self.begun.jobs, journal.courses, strict=True):
            if not course.turns or (course.arrived_s is None and not course.is_over):
                continue
            last = course.turns[-1]
            ran = [turn for turn in course.turns if turn.start_s is not None]
            # A job may start before the command that submitted it has returned.
            known = [course.arrived_s, last.end_s, *(turn.start_s for turn in ran)]
            first_s = min(time_s for time_s in known if time_s is not None)
            self._early_s = max(self._early_s, job.submit_s - first_s)
            arrived_s = now_s = max(first_s, job.submit_s)
            stretches = []
            for turn in ran:
                start_s = max(now_s, turn.start_s or 0)
                now_s = start_s + max(0, turn.end_s - (turn.start_s or 0))
                stretches.append(RunPeriod(start_s, now_s, _spread(job.size, turn.shares)))
            self.statuses[job.id] = last.status
            hosts = " ".join(sorted(ran[-1].shares, key=natural)) if ran else ""
            cells = (arrived_s - job.submit_s, last.status, last.id, hosts, job.line, last.reason)
            end_s = now_s if last.start_s is not None else max(now_s, last.end_s)
            self.jobs.append(ObservedJob(job, arrived_s, stretches, end_s, cells))
        self.hosts, self.cluster = self._cluster()

    def write(self, tick_s: float | None = None) -> None:
        if (skew_s := self._early_s / self.begun.speedup) > _MOST_SKEW_S:
            log.warning(f"a node's clock is at least {skew_s:.1f} s behind the front end's, so times are off. Use NTP.")
        write_observed(self._folder, self.cluster, self.hosts, self.jobs, _EXTRA, tick_s=tick_s)

    def _cluster(self) -> tuple[list[str | None], Cluster]:
        """Hosts that were not foreseen take the places of unnamed nodes, or are added."""
        most = most_held(self.jobs)
        unit = self.begun.unit
        names = [name for name, *_ in self.begun.hosts]
        nodes = [Node(gpus, cpus) for _, cpus, gpus in self.begun.hosts]
        for host in sorted(most.keys() - set(names), key=natural):
            if None not in names:
                names.append(None)
                nodes.append(nodes[-1] if self.begun.hosts else Node())
            names[names.index(None)] = host
        for at, (name, node) in enumerate(zip(names, nodes, strict=True)):
            seen = most[name or ""]
            nodes[at] = node._replace(gpus=node.gpus or seen) if unit == "gpu" else Node(0, node.cpus or seen)
        return names, Cluster(tuple(nodes), unit)


def _spread(size: int, shares: Mapping[str, int]) -> dict[str, int]:
    """A job's devices by host, in proportion to its processors: a scheduler may give several with each GPU."""
    total = sum(shares.values())
    before = 0
    held = {}
    for host, share in shares.items():
        held[host] = round(size * (before + share) / total) - round(size * before / total)
        before += share
    return {host: count for host, count in held.items() if count}
