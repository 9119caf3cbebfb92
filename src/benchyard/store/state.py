"""What the journal's records add up to. Pure: the controller and the readers fold them the same way."""

from typing import Any

from msgspec import Struct, structs

from benchyard.model.plan import Plan, Point
from benchyard.model.records import (
    Attempt,
    Began,
    Ended,
    Late,
    Leased,
    Losses,
    Met,
    Named,
    Opened,
    Ordered,
    Record,
    Released,
    Reset,
    Resurveyed,
    Status,
    Submitted,
    Unnamed,
    Withdrawn,
)


class RunState(Struct, gc=False):
    """`n` is the newest attempt, and those from `first` on count. The `_at` fields are positions in the journal."""

    n: int = 0
    first: int = 1
    failures: int = 0
    losses: int = 0
    last: Ended | None = None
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
        return last if last and not last.again and last.status != "skipped" else None


_UNTRIED = RunState()


class JournalState:
    def __init__(self) -> None:
        self.runs: dict[str, RunState] = {}
        self.open: dict[str, Attempt] = {}
        self.began: dict[str, float] = {}
        self.leases: dict[str, Leased] = {}
        self.abandoned: dict[str, dict[tuple[str, int], Attempt]] = {}
        self.host_of: dict[str, str] = {}
        self.hosts: dict[str, dict[str, Any]] = {}
        self.submissions: dict[str, list[Submitted]] = {}
        self.placed: dict[str, Began] = {}
        self.snapshots: list[Opened] = []
        self.opened_at: list[int] = []
        self.busy_until: list[float] = []
        self.tags: dict[str, int] = {}
        self.position = 0

    def of(self, run_id: str) -> RunState:
        return self.runs.get(run_id, _UNTRIED)

    def run_ids(self, plan: Plan, point: Point) -> list[str]:
        """The point's runs so far: those that it always has, and up to the last that adaptive repeats have added."""
        ids = plan.run_ids(point)
        run_settings = plan.settings_of(point)
        if not run_settings.adaptive:
            return ids
        while len(ids) < run_settings.most_runs and (run_id := point.run_id(len(ids) + 1)) in self.runs:
            ids.append(run_id)
        while len(ids) > run_settings.repeat and not self.runs[ids[-1]].is_touched:
            ids.pop()
        return ids

    def outcome(self, run_id: str) -> Ended | None:
        """The record that a run's status rests on; none while it waits or runs."""
        last = self.runs.get(run_id, _UNTRIED).last
        return None if not last or run_id in self.open or (last.again and last.status != "cancelled") else last

    def status(self, run_id: str) -> Status:
        return last.status if (last := self.outcome(run_id)) else "running" if run_id in self.began else "pending"

    def attempts(self, run_id: str) -> int:
        run = self.of(run_id)
        return max(0, run.n - run.first + 1 - (run_id in self.open and run_id not in self.began))

    def apply(self, record: Record) -> None:
        self.position += 1
        match record:
            case Ended():
                self._end(record)
            case Ordered():
                self._order(record.attempts)
            case Began() if record.id in self.open:
                self.began[record.id] = record.time
                if record.job:
                    self.placed[record.id] = record
            case Withdrawn():
                for run_id in record.ids:
                    if closed := self._close(run_id):
                        run = self.runs[run_id]
                        run.n = closed.n - 1
                        run.first = min(run.first, closed.n)
            case Reset():
                for run_id in record.ids:
                    n = self.of(run_id).n
                    self.runs[run_id] = RunState(n, first=n + 1)
            case Losses():
                self.runs.setdefault(record.id, RunState()).losses = record.count
            case Leased():
                self.leases[record.lease], self.host_of[record.lease] = record, record.target.host
                if not record.target.terms:
                    self.hosts[record.target.host] = record.facts
            case Met():
                self.hosts[record.host] = record.facts
            case Submitted():
                self.submissions.setdefault(record.lease, []).append(record)
            case Released():
                self.leases.pop(record.lease, None)
                self.abandoned.pop(record.lease, None)
                self.submissions.pop(record.lease, None)
            case Late():
                self.abandoned.get(record.lease, {}).pop((record.id, record.n), None)
            case Opened():
                self.snapshots.append(record)
                self.opened_at.append(self.position)
                self.busy_until.append(record.time)
            case Resurveyed() if self.snapshots:
                self.snapshots[-1] = structs.replace(self.snapshots[-1], survey=record.survey)
            case Named():
                self.tags[record.tag] = self.position
            case Unnamed():
                self.tags.pop(record.tag, None)

    def _order(self, attempts: list[Attempt]) -> None:
        for attempt in attempts:
            if run := self.runs.get(attempt.id):
                run.n = attempt.n
                run.ordered_at = self.position
                self._close(attempt.id)
            else:
                self.runs[attempt.id] = RunState(attempt.n, ordered_at=self.position)
            self.open[attempt.id] = attempt

    def _close(self, run_id: str) -> Attempt | None:
        if run_id in self.began:
            del self.began[run_id]
            self.placed.pop(run_id, None)
        return self.open.pop(run_id, None)

    def _end(self, record: Ended) -> None:
        run = self.runs.get(record.id) or self.runs.setdefault(record.id, RunState())
        attempt = self.open.get(record.id)
        if attempt and attempt.n <= record.n:
            self._close(record.id)
            for lease in self.leases.keys() & attempt.leases if record.cause == "lost" else ():
                self.abandoned.setdefault(lease, {})[attempt.id, attempt.n] = attempt
        elif record.n > run.n:
            run.ordered_at = self.position  # the record of its order was damaged
        if record.n and (record.n < run.first or (run.last and record.n < run.last.n)):
            return
        if not (record.n and run.last and run.last.n == record.n):
            run.ended_at = self.position
            run.failures = run.failures + (record.status == "failed" and record.cause != "lost") if record.again else 0
            if not record.again:
                run.losses = 0
            if self.busy_until and record.ended and record.ended > self.busy_until[-1]:
                self.busy_until[-1] = record.ended
        if record.n > run.n:
            run.n = record.n
        run.last = record
