"""Which attempts are due under a lease's standing orders, given those that have begun and ended. Pure.

It follows `control.retries` and `control.needs`, as far as a job can know. See `protocol.standing`.
"""

from __future__ import annotations

import enum
from typing import TYPE_CHECKING, Iterable, Mapping, NamedTuple, cast

if TYPE_CHECKING:
    from ..protocol.orders import QueuedOrder
    from ..protocol.standing import StandingNeed, StandingOrder, StandingOrders

# Each attempt that has begun, by the run's id and its number, with its verdict once it has ended.
Attempts = Mapping["tuple[str, int]", "str | None"]


class _State(enum.Enum):
    OPEN = enum.auto()  # it waits, is due, or is under way
    PASSED = enum.auto()
    NOT_PASSED = enum.auto()  # and it never will


class PassedRun(NamedTuple):
    """The attempt with which a needed run has passed."""

    id: str
    n: int
    dir: str


class _NeedState(NamedTuple):
    state: _State
    passed: list[PassedRun]


class DueAttempt(NamedTuple):
    """An attempt that a job may start now."""

    standing: StandingOrder
    n: int
    needs: list[tuple[str, list[PassedRun]]]  # by task

    @property
    def is_retry(self) -> bool:
        return self.n > self.standing["first"]

    def order(self) -> QueuedOrder:
        standing = self.standing
        order = standing["order"].copy()
        later_by = self.n - order["n"]
        if later_by and "later" in standing:
            order.update(cast("QueuedOrder", standing["later"][later_by - 1]))
        order["n"] = self.n
        order["dir"] = _folder(standing, self.n)
        if order.get("checkpoint"):
            order["earlier_logs"] = f"attempt-{self.n - standing['first']}"
        if self.needs:
            order["needs"] = {task: [run.dir for run in passed] for task, passed in self.needs}
        if "warmup" in order:
            order["warmup"] = order["warmup"].copy()
            order["warmup"]["dir"] = f"{order['dir']}.warm-up-{self.n}"
            if self.needs:
                order["warmup"]["needs"] = order["needs"]
        return order

    def basis(self) -> list[str]:
        return [need_digest((run.id, run.n) for run in passed) for _, passed in self.needs]


def need_digest(passed: Iterable[tuple[str, int]]) -> str:
    """Tells whether a job and the controller agree on which attempts of a need have passed."""
    import hashlib  # imported late, since most jobs never need it

    text = " ".join(f"{run_id}.{n}" for run_id, n in passed)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def due_attempts(orders: StandingOrders, attempts: Attempts) -> list[DueAttempt]:
    """First attempts come before retries, and otherwise they keep the order of the file."""
    walk = _Walk(orders, attempts)
    for standing in orders["runs"]:
        walk.visit(standing)
    if orders.get("in_steps"):
        least = min((_depth(standing) for standing in orders["runs"] if not walk.has_ended(standing)), default=0)
        walk.due = [due for due in walk.due if _depth(due.standing) == least]
    return sorted(walk.due, key=lambda due: due.is_retry)


def _depth(standing: StandingOrder) -> int:
    return standing["order"]["tracking"]["depth"]


def _folder(standing: StandingOrder, n: int) -> str:
    """A checkpoint's attempts all use the folder of the first."""
    order = standing["order"]
    if order.get("checkpoint"):
        return order["dir"]
    return f"{order['dir'].rpartition('.')[0]}.{n}"


class _Walk:
    """Finds the state of one run after another."""

    def __init__(self, orders: StandingOrders, attempts: Attempts) -> None:
        self.due: list[DueAttempt] = []
        self._needs = orders["needs"]
        self._attempts = attempts
        self._passed: dict[str, PassedRun] = {}
        self._not_passed: set[str] = set()
        self._need_states: dict[int, _NeedState] = {}

    def visit(self, standing: StandingOrder) -> None:
        run_id = standing["order"]["id"]
        needs = [self._need_state(position) for position in standing["needs"]]
        if any(need.state is _State.NOT_PASSED for need in needs):
            self._not_passed.add(run_id)
            return
        if any(need.state is _State.OPEN for need in needs):
            return
        n = self._next_attempt(standing)
        if n is not None:
            tasks = [self._needs[position]["task"] for position in standing["needs"]]
            self.due.append(DueAttempt(standing, n, [(task, need.passed) for task, need in zip(tasks, needs)]))

    def has_ended(self, standing: StandingOrder) -> bool:
        run_id = standing["order"]["id"]
        return run_id in self._passed or run_id in self._not_passed

    def _next_attempt(self, standing: StandingOrder) -> int | None:
        """None if the run has ended, which is then noted, or if there is nothing to start for now."""
        order = standing["order"]
        run_id = order["id"]
        n = order["n"]
        left = {"failed": standing["retries"], "lost": standing["losses"]}
        while (run_id, n) in self._attempts:
            verdict = self._attempts[run_id, n]
            if verdict == "passed":
                self._passed[run_id] = PassedRun(run_id, n, _folder(standing, n))
                return None
            if verdict is None or verdict == "unknown":
                return None
            # Whether a checkpoint has moved on is left to the controller. Each such loss takes a job, and those end.
            is_free = verdict == "lost" and order.get("checkpoint")
            if not is_free:
                if not left.get(verdict):
                    self._not_passed.add(run_id)
                    return None
                left[verdict] -= 1
            n += 1
        later_by = n - order["n"]
        if not later_by and standing["is_queued"]:
            return None
        if "later" in standing and later_by > len(standing["later"]):
            return None
        return n

    def _need_state(self, position: int) -> _NeedState:
        if position not in self._need_states:
            self._need_states[position] = self._judge_need(self._needs[position])
        return self._need_states[position]

    def _judge_need(self, need: StandingNeed) -> _NeedState:
        passed = []
        is_open = False
        for run in need["runs"]:
            if "dir" in run:
                passed.append(PassedRun(run["id"], run["n"], run["dir"]))
            elif run["id"] in self._passed:
                passed.append(self._passed[run["id"]])
            elif run["id"] not in self._not_passed:
                is_open = True
            elif not need["any"]:
                return _NeedState(_State.NOT_PASSED, [])
        if is_open:
            return _NeedState(_State.OPEN, [])
        return _NeedState(_State.PASSED if passed else _State.NOT_PASSED, passed)
