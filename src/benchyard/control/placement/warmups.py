"""Warm-ups: unrecorded runs that come before a point's others on each host that measures it."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from benchyard.control.placement.hosts import JoinedHost
from benchyard.control.runs import Run
from benchyard.model.plan import Plan, digest
from benchyard.model.records import Attempt


class _PointOnMachines(NamedTuple):
    """What a warm-up warms."""

    point: int
    machines: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Warmup:
    """A warm-up that has been ordered."""

    run: Run
    attempt: Attempt
    warms: _PointOnMachines
    # The run that takes over the same hosts afterwards. None for a warm-up that had a round of its own.
    next_run: Run | None


class Warmups:
    """Makes warm-ups, and counts those that each point has had on each set of machines."""

    def __init__(self, plan: Plan, salt: int) -> None:
        """`salt` keeps their ids apart from those of an earlier controller, whose warm-ups may still be running."""
        self._plan = plan
        self._salt = salt
        # By run id.
        self.under_way: dict[str, Warmup] = {}
        # The same, by lease and then by run id.
        self._on_lease: defaultdict[str, dict[str, Warmup]] = defaultdict(dict)
        # How many each point has had, by the machines and then by the point.
        self._done: defaultdict[tuple[str, ...], Counter[int]] = defaultdict(Counter)
        self._points_with_rounds: set[int] = set()
        self._made = 0

    def rounds(self, point: int, count: int) -> list[Run]:
        """The warm-ups for the rounds before the first, unless they have been asked for already."""
        if point in self._points_with_rounds:
            return []
        self._points_with_rounds.add(point)
        return [self.new(point, repeat) for repeat in range(1 - count, 1)]

    def new(self, point: int, repeat: int = 0) -> Run:
        self._made += 1
        return Run(digest(f"{self._salt}:{self._made}".encode()), point, repeat)

    def is_cold(self, run: Run, hosts: list[JoinedHost]) -> bool:
        """Whether a warm-up must come before this run on these hosts. On a scheduler, the job sees to that."""
        count = self._plan.settings_of(self._plan.points[run.point]).warmup
        if not count or run.is_warmup or hosts[0].queue:
            return False
        return self._done[_machines_of(hosts)][run.point] < count

    def is_warming(self, run: Run, hosts: list[JoinedHost]) -> bool:
        """Whether the run's point has a warm-up under way on these hosts."""
        warms = _point_on(run, hosts)
        return any(warmup.warms == warms for warmup in self._on_lease[hosts[0].lease].values())

    def attempts(self, lease: str) -> list[Attempt]:
        """Those of the warm-ups that are under way on a lease."""
        return [warmup.attempt for warmup in self._on_lease.get(lease, {}).values()]

    def forget(self, hosts: list[JoinedHost]) -> None:
        """The hosts get a new instance of a service, which earlier warm-ups have not reached."""
        done = self._done[_machines_of(hosts)]
        for point in list(done):
            if self._plan.settings_of(self._plan.points[point]).service:
                del done[point]

    def start(self, run: Run, attempt: Attempt, hosts: list[JoinedHost], next_run: Run | None) -> None:
        warmup = Warmup(run, attempt, _point_on(run, hosts), next_run)
        self.under_way[run.id] = warmup
        for lease in attempt.leases:
            self._on_lease[lease][run.id] = warmup

    def withdraw(self, run_id: str) -> Warmup:
        """The warm-up is under way no longer."""
        warmup = self.under_way.pop(run_id)
        for lease in warmup.attempt.leases:
            del self._on_lease[lease][run_id]
        return warmup

    def finish(self, run_id: str) -> Warmup:
        """A warm-up counts as made whether or not it passed."""
        warmup = self.withdraw(run_id)
        self._done[warmup.warms.machines][warmup.warms.point] += 1
        return warmup


def _point_on(run: Run, hosts: list[JoinedHost]) -> _PointOnMachines:
    return _PointOnMachines(run.point, _machines_of(hosts))


def _machines_of(hosts: list[JoinedHost]) -> tuple[str, ...]:
    return tuple([host.machine for host in hosts])
