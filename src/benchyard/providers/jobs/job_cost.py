"""Works out one job's charge from the scheduler's figures, and from what we saw where those are missing. Pure.

Times are in seconds since 1970, on the controller's clock.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from benchyard.model.records import ChargeState, JobCharge
from benchyard.providers.base import Allocation, Job, JobRequest

# The facts of each host that is known, by name.
HostFacts = Mapping[str, Mapping[str, Any]]

_ABSURD = 10**9  # seconds, cores or anything else
_ESTIMATED_AT_FIRST = ("elapsed_s", "nodes", "cores", "gpus")


def requested(job_id: str, request: JobRequest | None) -> JobCharge:
    """The charge of a job that has yet to start. The size of whole nodes is not known until it has."""
    if request is None:
        return JobCharge(job_id, estimated=_ESTIMATED_AT_FIRST)
    nodes = max(request.nodes, request.most_nodes, 1)
    charge = JobCharge(job_id, nodes=nodes, walltime_s=request.walltime_s, estimated=_ESTIMATED_AT_FIRST)
    # A host that is made on demand gets only what it asks for, even on a node to itself.
    if request.exclusive and not request.container:
        return charge
    cores = request.cpus if request.container else max(request.cpus, request.ranks, 1)
    return replace(charge, cores=nodes * cores or None, gpus=nodes * request.gpus)


@dataclass
class Span:
    """From the first moment at which a job was seen to run, to the last."""

    first: float
    last: float

    def include(self, moment: float) -> None:
        self.first = min(self.first, moment)
        self.last = max(self.last, moment)


@dataclass
class JobCost:
    """Collects what is known of one job's cost."""

    known: JobCharge  # from the request, or from an earlier controller's record
    state: ChargeState = "waiting"
    # Whether it is the user's own. Then only the time for which we use it counts.
    is_held: bool = False
    # Whether it may have several runners in one start. Otherwise each runner's log is a start of its own.
    is_entered: bool = False
    was_cancelled: bool = False
    was_looked_up: bool = False
    hosts: tuple[str, ...] = ()
    was_told_of_end: bool = False
    seen: Span | None = None  # by polls
    logs: dict[str, Span] = field(default_factory=dict)  # by the name of a runner's log
    # What the scheduler has said of each start, when it said so, and whether the job had ended by then.
    _starts: list[Allocation] = field(default_factory=list)
    _told_at: float = 0.0
    _is_final: bool = False
    _is_left: bool = False  # we stopped counting before it had ended

    @property
    def is_over(self) -> bool:
        return self.state in ("ended", "settled")

    @property
    def has_unasked_size(self) -> bool:
        return self.state == "running" and not self.was_looked_up

    def leave(self, now: float) -> None:
        """Stop counting. A job that still runs is charged for its time so far, and one that waits for nothing more."""
        if self.state == "running":
            self.seen_running(now)
        self._is_left = not self.is_over and not self.was_cancelled
        self.was_cancelled = self.was_cancelled or self.state == "waiting"

    def seen_running(self, moment: float) -> None:
        self.seen = self.seen or Span(moment, moment)
        self.seen.include(moment)

    def logged(self, log_name: str, moment: float) -> None:
        """A runner's log has a line from this moment. The first one shows that the job runs."""
        if log_name not in self.logs and not self.is_over:
            self.state = "running"
        self.logs.setdefault(log_name, Span(moment, moment)).include(moment)

    def told(self, starts: Sequence[Job], now: float) -> None:
        """Take in what the scheduler says of the job's last starts, the earliest first."""
        job = starts[-1]
        self.hosts = _nodes_of(job) or self.hosts
        self.was_cancelled = self.was_cancelled or job.verdict == "cancelled"
        if job.state == "ended":
            self.state = "ended"
            self.was_told_of_end = True
        elif job.state == "running":
            self.state = "running"
            self.seen_running(now)
        else:
            self.state = "waiting"
            self.was_looked_up = False
            if len(starts) == 1:
                return
        allocations = [_allocation_of(start) for start in starts]
        last = allocations[-1]
        if last.elapsed_s is not None:
            self._told_at = now
            self._is_final = job.state == "ended"
        if self._starts:
            allocations[-1] = _updated(self._starts[-1], last)
        self._starts = [*self._starts[: -len(allocations)], *allocations]

    def charge(self, now: float, facts: HostFacts) -> JobCharge:
        elapsed_s, is_exact = self._elapsed_s(now)
        estimated = [] if is_exact else ["elapsed_s"]
        if elapsed_s == 0 and not (self.hosts or self.seen):
            if self.is_over:
                return JobCharge(self.known.job, self.state, nodes=0)
            # We may leave before the next poll, and a scheduler may keep no record of a job that never started.
            if self.was_cancelled and self.state == "waiting":
                return JobCharge(self.known.job, "ended", nodes=0)
        sizes: dict[str, Any] = {}
        for name in ("nodes", "cores", "gpus"):
            sizes[name] = self._told_size(name)
            if sizes[name] is None and name == "nodes" and self.hosts:
                sizes[name] = len(set(self.hosts))
            elif sizes[name] is None:
                sizes[name] = self._guessed_size(name, facts)
                if name in self.known.estimated:
                    estimated.append(name)
        return replace(self.known, state=self.state, elapsed_s=elapsed_s, estimated=tuple(estimated), **sizes)

    def _elapsed_s(self, now: float) -> tuple[float | None, bool]:
        """Of all its starts together, and whether that is exact."""
        spans = self._spans(now)
        own_s = [span.last - span.first for span in spans]
        if self.is_held:
            return sum(own_s), True
        if self._starts and self._starts[-1].elapsed_s is not None:
            earlier_s = own_s[: -len(self._starts)]  # of starts that the scheduler has not told of
            total_s = sum(earlier_s) + sum(start.elapsed_s or 0 for start in self._starts)
            if spans and not self._is_final:
                total_s += max(0.0, spans[-1].last - self._told_at)
            return total_s, not earlier_s and (self._is_final or self._is_left or not self.is_over)
        if self.is_over and self.known.state in ("ended", "settled"):  # an earlier controller saw it end
            return self.known.elapsed_s, "elapsed_s" not in self.known.estimated
        if spans:
            return sum(own_s), False
        never_started = not self.is_over or (self.was_cancelled and not self.hosts)
        return (0.0 if never_started else None), never_started

    def _spans(self, now: float) -> list[Span]:
        """One for each start that we have seen."""
        spans = sorted((dataclasses.replace(span) for span in self.logs.values()), key=lambda span: span.first)
        if self.is_entered and spans:
            spans = [Span(spans[0].first, max(span.last for span in spans))]
        if self.seen:
            spans = spans or [Span(self.seen.first, self.seen.last)]
            spans[0].first = min(spans[0].first, self.seen.first)
            spans[-1].last = max(spans[-1].last, self.seen.last)
        if spans and self.state == "running":
            spans[-1].include(now)
        return spans

    def _told_size(self, name: str) -> float | None:
        """Where its starts differed in size, the mean over their time."""
        sizes = [getattr(start, name) for start in self._starts]
        if not sizes or None in sizes:
            return None
        times_s = [start.elapsed_s or 0 for start in self._starts]
        if len(set(sizes)) == 1 or not sum(times_s):
            return float(sizes[-1])
        return float(sum(size * time_s for size, time_s in zip(sizes, times_s, strict=True)) / sum(times_s))

    def _guessed_size(self, name: str, facts: HostFacts) -> float | None:
        """What was asked for, or else all that its hosts have."""
        asked: float | None = getattr(self.known, name)
        if asked is not None or not self.hosts or not all(host in facts for host in self.hosts):
            return asked
        if name == "gpus":
            return sum(len(facts[host].get("gpus") or ()) for host in set(self.hosts))
        return sum(facts[host].get("cpus") or 0 for host in set(self.hosts)) or None


def _nodes_of(job: Job) -> tuple[str, ...]:
    return tuple(host.node for host in job.made_hosts) or job.hosts


def _allocation_of(job: Job) -> Allocation:
    """A figure that cannot be true counts as not given."""
    given = vars(_updated(Allocation(job.usage.get("wall_s")), job.allocation))
    return Allocation(**{name: value for name, value in given.items() if value is not None and 0 <= value < _ABSURD})


def _updated(old: Allocation, new: Allocation) -> Allocation:
    return dataclasses.replace(old, **{name: value for name, value in vars(new).items() if value is not None})
