"""What the journal's records add up to. Pure: the controller and the readers fold them the same way."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from msgspec import Struct, structs

from benchyard.model.plan import NewPoint, Plan, Point
from benchyard.model.records import (
    Attempt,
    Began,
    Charged,
    Delegated,
    Ended,
    HandedOver,
    Late,
    Leased,
    Losses,
    Met,
    Named,
    Opened,
    Ordered,
    Proposed,
    Record,
    Released,
    Replanned,
    Reset,
    Resurveyed,
    Searched,
    Status,
    Submitted,
    Unnamed,
    Withdrawn,
)
from benchyard.store.charges import Charges


class RunState(Struct, gc=False):
    """What the journal says of one run."""

    # The number of its newest attempt.
    n: int = 0
    # The number of the first attempt that counts. Those before it were reset.
    first: int = 1
    # Failed attempts that have used up one of its `retries`.
    failures: int = 0
    # Attempts and warm-ups that were lost with their hosts.
    losses: int = 0
    last: Ended | None = None
    # The positions in the journal at which it was last ordered, and last ended.
    ordered_at: int = 0
    ended_at: int = 0

    @property
    def is_touched(self) -> bool:
        """Whether it was ordered or skipped since it was last reset."""
        return self.n >= self.first or self.last is not None

    @property
    def result(self) -> Ended | None:
        """The accepted result, if the run has one."""
        last = self.last
        if last is None or last.again or last.status == "skipped":
            return None
        return last


_UNTRIED = RunState()


class DelegatedRun(NamedTuple):
    """That a lease's jobs may start a run by themselves."""

    lease: str
    version: int  # of the first standing orders that count for it
    position: int  # of the record in the journal


class JournalState:
    """The state of a results folder. It changes only by `apply`, and is read through its queries.

    An attempt is *open* from the record of its order to that of its end. A run has at most one open attempt.
    """

    def __init__(self) -> None:
        # How many records have been applied.
        self.position = 0
        # The leases that have not been released.
        self.leases: dict[str, Leased] = {}
        # The facts of each host, by name.
        self.hosts: dict[str, dict[str, Any]] = {}
        # Three lists with an entry for each `run` that began: its record, that record's position, and the latest
        # time at which an attempt ended before the next `run`.
        self.snapshots: list[Opened] = []
        self.opened_at: list[int] = []
        self.busy_until: list[float] = []
        # The position at which each tag was set.
        self.tags: dict[str, int] = {}
        # What the jobs of every lease, released or not, have cost.
        self.charges = Charges()
        # These four are by run id. The last two are only for open attempts that have begun.
        self._runs: dict[str, RunState] = {}
        self._open: dict[str, Attempt] = {}
        self._began: dict[str, float] = {}
        self._placed: dict[str, Began] = {}
        # The open attempts by lease, then by run id. It is kept only once it is asked for, as few readers need it.
        self._open_by_lease: dict[str, dict[str, Attempt]] | None = None
        # These four are by lease.
        self._abandoned: dict[str, dict[tuple[str, int], Attempt]] = {}
        self._host_of: dict[str, str] = {}
        self._submissions: dict[str, list[Submitted]] = {}
        self._standing_versions: dict[str, int] = {}
        # By run id.
        self._delegated: dict[str, DelegatedRun] = {}
        # Whether the last `run` has left the campaign to its jobs on purpose.
        self.is_handed_over = False
        # By definition, then by what tells points apart.
        self._proposed: dict[str, dict[str, NewPoint]] = {}
        # By the task's name.
        self._searched: dict[str, Searched] = {}

    # Runs

    def of(self, run_id: str) -> RunState:
        return self._runs.get(run_id, _UNTRIED)

    def knows(self, run_id: str) -> bool:
        """Whether any record mentions the run, also one that no longer counts."""
        return run_id in self._runs

    @property
    def knows_no_run(self) -> bool:
        """Whether every run is untried, so that none needs to be looked up by its id."""
        return not self._runs and not self._delegated

    def known_runs(self) -> Collection[tuple[str, RunState]]:
        """Every run that the journal mentions, of any definition, with its id."""
        return self._runs.items()

    def run_ids(self, plan: Plan, point: Point) -> list[str]:
        """The point's runs so far: those that it always has, and up to the last that adaptive repeats have added."""
        ids = plan.run_ids(point)
        settings = plan.settings_of(point)
        if not settings.adaptive:
            return ids
        for repeat in range(len(ids) + 1, settings.most_runs + 1):
            run_id = point.run_id(repeat)
            if run_id not in self._runs:
                break
            ids.append(run_id)
        while len(ids) > settings.repeat and not self._runs[ids[-1]].is_touched:
            ids.pop()
        return ids

    def result(self, run_id: str) -> Ended | None:
        """The run's accepted result: a pass, or a failure that is not to be tried again."""
        return self._runs.get(run_id, _UNTRIED).result

    def outcome(self, run_id: str) -> Ended | None:
        """The record that a run's status rests on; none while it waits or runs."""
        last = self._runs.get(run_id, _UNTRIED).last
        if last is None or run_id in self._open:
            return None
        if last.again and last.status != "cancelled":
            return None
        return last

    def status(self, run_id: str) -> Status:
        outcome = self.outcome(run_id)
        if outcome:
            return outcome.status
        return "running" if run_id in self._began else "pending"

    def attempts(self, run_id: str) -> int:
        """How many attempts have begun since the run was last reset."""
        run = self.of(run_id)
        count = run.n - run.first + 1
        if run_id in self._open and run_id not in self._began:
            count -= 1
        return max(0, count)

    # Attempts

    @property
    def open_count(self) -> int:
        return len(self._open)

    def is_open(self, run_id: str) -> bool:
        return run_id in self._open

    def open_attempt(self, run_id: str) -> Attempt | None:
        return self._open.get(run_id)

    def open_attempts(self, lease: str | None = None) -> list[Attempt]:
        """Those of one lease, or all."""
        if lease is None:
            return list(self._open.values())
        if self._open_by_lease is None:
            self._open_by_lease = {}
            for attempt in self._open.values():
                _file_by_lease(attempt, self._open_by_lease)
        return list(self._open_by_lease.get(lease, {}).values())

    def has_begun(self, run_id: str) -> bool:
        """Whether the run has an open attempt that is known to have begun."""
        return run_id in self._began

    def began_at(self, run_id: str) -> float | None:
        return self._began.get(run_id)

    def running(self) -> Mapping[str, float]:
        """When each open attempt that has begun did so, by its run's id."""
        return self._began

    def placement(self, run_id: str) -> Began | None:
        """The job and the hosts of an attempt that is running on a scheduler."""
        return self._placed.get(run_id)

    # Leases

    def lease_host(self, lease: str) -> str:
        """The name of a lease's host, also after its release. Empty for an unknown lease."""
        return self._host_of.get(lease, "")

    def abandoned_on(self, lease: str) -> list[Attempt]:
        """The attempts that were given up for lost, and that the lease may still report."""
        return list(self._abandoned.get(lease, {}).values())

    def abandoned_attempt(self, lease: str, run_id: str, n: int) -> Attempt | None:
        return self._abandoned.get(lease, {}).get((run_id, n))

    def submissions_of(self, lease: str) -> list[Submitted]:
        return self._submissions.get(lease, [])

    # Runs that jobs may start by themselves

    def delegation(self, run_id: str) -> DelegatedRun | None:
        return self._delegated.get(run_id)

    def delegated_ids(self) -> Collection[str]:
        return self._delegated.keys()

    def standing_version(self, lease: str) -> int:
        """That of the lease's newest standing orders, or 0."""
        return self._standing_versions.get(lease, 0)

    # Points that were added to a plan while it ran

    @property
    def has_proposed_points(self) -> bool:
        return bool(self._proposed)

    def proposed_points(self, definition: str) -> list[NewPoint]:
        """Those of one definition, in the order in which they were first proposed."""
        return list(self._proposed.get(definition, {}).values())

    def searched(self, task: str) -> Searched:
        return self._searched.get(task) or Searched(task)

    def all_searched(self) -> list[Searched]:
        return list(self._searched.values())

    # The fold

    def apply(self, record: Record) -> None:
        self.position += 1
        match record:
            case Ended():
                self._end(record)
            case Ordered():
                self._order(record.attempts)
            case Began() if record.id in self._open:
                self._began[record.id] = record.time
                if record.job:
                    self._placed[record.id] = record
            case Withdrawn():
                self._withdraw(record.ids)
            case Reset():
                for run_id in record.ids:
                    n = self.of(run_id).n
                    self._runs[run_id] = RunState(n, first=n + 1)
                    self._delegated.pop(run_id, None)
            case Losses():
                self._runs.setdefault(record.id, RunState()).losses = record.count
            case Leased():
                self._lease(record)
            case Met():
                self.hosts[record.host] = record.facts
            case Submitted():
                self._submissions.setdefault(record.lease, []).append(record)
                if record.lease in self.leases:
                    self.charges.note_submission(record.lease, self.leases[record.lease].site)
            case Charged():
                self.charges.apply(record)
            case Released():
                self.leases.pop(record.lease, None)
                self._abandoned.pop(record.lease, None)
                self._submissions.pop(record.lease, None)
                self._delegated = {key: value for key, value in self._delegated.items() if value.lease != record.lease}
            case Delegated():
                self._standing_versions[record.lease] = max(record.version, self.standing_version(record.lease))
                self._delegated |= dict.fromkeys(record.ids, DelegatedRun(record.lease, record.version, self.position))
            case HandedOver():
                self.is_handed_over = True
            case Late():
                self._abandoned.get(record.lease, {}).pop((record.id, record.n), None)
            case Proposed() if self.snapshots:
                self._propose(record.point)
            case Replanned() if self.snapshots:
                self._proposed[self.snapshots[-1].definition] = {point.key(): point for point in record.points}
            case Searched():
                self._searched[record.task] = record
            case Opened():
                self.is_handed_over = False
                self.snapshots.append(record)
                self.opened_at.append(self.position)
                self.busy_until.append(record.time)
            case Resurveyed() if self.snapshots:
                self.snapshots[-1] = structs.replace(self.snapshots[-1], survey=record.survey)
            case Named():
                self.tags[record.tag] = self.position
            case Unnamed():
                self.tags.pop(record.tag, None)

    def _lease(self, record: Leased) -> None:
        self.leases[record.lease] = record
        self._host_of[record.lease] = record.target.host
        is_front_end = bool(record.target.terms)
        if not is_front_end:
            self.hosts[record.target.host] = record.facts

    def _propose(self, point: NewPoint) -> None:
        """A second record for the same values replaces the first: the point has become a finalist."""
        points = self._proposed.setdefault(self.snapshots[-1].definition, {})
        points[point.key()] = point

    def _order(self, attempts: list[Attempt]) -> None:
        for attempt in attempts:
            run = self._runs.get(attempt.id)
            if run:
                run.n = attempt.n
                run.ordered_at = self.position
                self._close(attempt.id)
            else:
                self._runs[attempt.id] = RunState(attempt.n, ordered_at=self.position)
            self._open[attempt.id] = attempt
            if self._open_by_lease is not None:
                _file_by_lease(attempt, self._open_by_lease)

    def _withdraw(self, run_ids: list[str]) -> None:
        """The attempts never began, so their numbers are free again."""
        for run_id in run_ids:
            attempt = self._close(run_id)
            if attempt:
                run = self._runs[run_id]
                run.n = attempt.n - 1
                run.first = min(run.first, attempt.n)

    def _close(self, run_id: str) -> Attempt | None:
        if run_id in self._began:
            del self._began[run_id]
            self._placed.pop(run_id, None)
        attempt = self._open.pop(run_id, None)
        if attempt and self._open_by_lease:
            for lease in attempt.leases:
                self._open_by_lease[lease].pop(run_id, None)
        return attempt

    def _end(self, record: Ended) -> None:
        run = self._runs.get(record.id)
        if run is None:
            run = RunState()
            self._runs[record.id] = run
        attempt = self._open.get(record.id)
        if attempt and attempt.n <= record.n:
            self._close(record.id)
            if record.cause == "lost":
                self._abandon(attempt)
        elif record.n > run.n:
            run.ordered_at = self.position  # the record of its order was damaged
        if record.n:  # it is an attempt's, and not a skipped run's
            last_n = run.last.n if run.last else 0
            if record.n < run.first or record.n < last_n:
                return  # the attempt was reset, or a later one has ended
            if record.n == last_n:
                run.last = record  # a new verdict on the same attempt
                return
        if not record.again:
            run.failures = 0
            run.losses = 0
            if self._delegated:
                self._delegated.pop(record.id, None)
        elif record.status == "failed" and record.cause != "lost":
            run.failures += 1
        if self.busy_until and record.ended and record.ended > self.busy_until[-1]:
            self.busy_until[-1] = record.ended
        if record.n > run.n:
            run.n = record.n
        run.ended_at = self.position
        run.last = record

    def _abandon(self, attempt: Attempt) -> None:
        for lease in attempt.leases:
            if lease in self.leases:
                self._abandoned.setdefault(lease, {})[attempt.id, attempt.n] = attempt


def _file_by_lease(attempt: Attempt, by_lease: dict[str, dict[str, Attempt]]) -> None:
    for lease in attempt.leases:
        by_lease.setdefault(lease, {})[attempt.id] = attempt
