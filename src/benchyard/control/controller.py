"""The controller: events in, actions out, and no I/O.

All that must survive is in `history`, which changes only by the records that are also written to the journal. So a
controller that starts from a journal is in the same position as the one that wrote it.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec

from benchyard.control.events import (
    Action,
    Cancel,
    Event,
    Finished,
    Joined,
    Left,
    Obtain,
    Paused,
    Send,
    Started,
    Stop,
    Surveyed,
    Write,
)
from benchyard.control.hosts import Host, Hosts
from benchyard.control.runs import Queue, Run
from benchyard.language.values import label
from benchyard.plan import Demand, Plan, Policy
from benchyard.store.folder import attempt_dir
from benchyard.store.history import History
from benchyard.store.records import STATUSES, Began, Ended, Ordered, Record, Reset, Status, Ticket, Withdrawn

# Attempts that a run may lose with its host before it fails. They are not the run's fault, so they are no `retries`.
MAX_LOSSES = 5


@dataclass(slots=True)
class Gate:
    """The state of a need. `latest` is where in the journal the newest of its results stands."""

    unsettled: int = 0
    passed: int = 0
    latest: int = 0
    culprit: Run | None = None
    waiting: list[Run] = field(default_factory=list)


class Controller:
    """Brings `runs` to an end. They must include every run that any of them needs."""

    def __init__(self, plan: Plan, history: History, runs: Iterable[Run], jobs: int | None = None) -> None:
        self.plan, self.history = plan, history
        self.stopping = False
        self.counts = [dict.fromkeys(STATUSES, 0) for _ in plan.tasks]
        self._runs = {run.id: run for run in runs}
        self.unsettled = len(self._runs)
        self._actions: list[Action] = []
        self._queue = Queue(plan)
        self._hosts = Hosts(jobs)
        self._obtained: set[str] = set()
        self._pace_s: dict[int, float] = {}
        self._warmups: dict[str, tuple[Run, Ticket]] = {}
        self._cold: dict[int, tuple[int, list[Run]]] = {}
        self._warm: set[int] = set()
        self._gates: dict[int, Gate] = {}
        self._feeds: dict[int, list[Gate]] = {}
        self._write_off_orphans()
        self._strangers = self._locate(history.open.keys() - self._runs.keys())
        self._counted: set[str] = set()
        self._due = [run for run in self._runs.values() if self._enrol(run)]
        self._due.reverse()
        self._consider_due()

    @property
    def done(self) -> bool:
        return not self.history.open and not self._warmups and (self.stopping or not self.unsettled)

    def ticket(self, run_id: str, n: int) -> Ticket | None:
        """The attempt, if we are waiting for it."""
        ticket = self._warmups[run_id][1] if run_id in self._warmups else self.history.open.get(run_id)
        return ticket if ticket and ticket.n == n else None

    def run(self, run_id: str) -> Run | None:
        """None for a run of another definition."""
        return self._runs.get(run_id) or self._strangers.get(run_id) or self._warmups.get(run_id, (None,))[0]

    def tickets(self, lease: str) -> list[Ticket]:
        held = [*self.history.open.values(), *(ticket for _, ticket in self._warmups.values())]
        return [ticket for ticket in held if lease in ticket.leases]

    def handle(self, event: Event) -> None:
        match event:
            case Finished():
                self._finish(event)
            case Started() if event.id in self.history.open and event.id not in self.history.began:
                self._write(Began(event.id, event.time))
                self._show(self._runs.get(event.id), "running")
            case Surveyed():
                self._hosts.survey(event.site, event.sizes)
            case Joined():
                self._join(event)
            case Paused():
                self._hosts.pause(event.lease)
            case Left():
                self._withdraw(self.tickets(event.lease))
                self._hosts.leave(event.lease)
            case Stop():
                self.stopping = True
        self._consider_due()

    def actions(self) -> list[Action]:
        """What to do about the events so far."""
        sends = [] if self.stopping else self._dispatch()
        if tickets := [send.ticket for send in sends if send.repeat]:
            self._write(Ordered(tickets))
        actions, self._actions = [*self._actions, *sends], []
        return actions

    def _write(self, record: Record) -> None:
        self.history.apply(record)
        self._actions.append(Write(record))

    def _policy(self, run: Run) -> Policy:
        return self.plan.policies[self.plan.points[run.point].policy]

    def _write_off_orphans(self) -> None:
        """Attempts on leases that are over: the records of their ends were damaged."""
        for ticket in list(self.history.open.values()):
            if not any(lease in self.history.leases for lease in ticket.leases):
                self._write(Ended(ticket.id, ticket.n, "failed", "lost", "its record was damaged", again=True))

    def _locate(self, ids: set[str]) -> dict[str, Run]:
        """Attempts that an earlier controller ordered for runs outside this selection."""
        return {
            run_id: Run(run_id, index, repeat)
            for index, point in enumerate(self.plan.points if ids else ())
            for repeat, run_id in enumerate(self.plan.run_ids(point), 1)
            if run_id in ids
        }

    def _show(self, run: Run | None, state: Status) -> None:
        if run:
            counts = self.counts[self.plan.points[run.point].task]
            counts[run.state] -= 1
            counts[state] += 1
            run.state = state

    def _enrol(self, run: Run) -> bool:
        """Returns whether the run needs no other."""
        point = self.plan.points[run.point]
        self.counts[point.task]["pending"] += 1
        if run.id in self.history.began:
            self._show(run, "running")
        for need in point.needs:
            if need not in self._gates:
                gate = self._gates[need] = Gate()
                for index in self.plan.needs[need].points:
                    gate.unsettled += self.plan.policies[self.plan.points[index].policy].repeat
                    self._feeds.setdefault(index, []).append(gate)
            self._gates[need].waiting.append(run)
        run.waits = len(point.needs)
        return not run.waits

    def _consider_due(self) -> None:
        while self._due:
            run = self._due.pop()
            if not run.waits and run.id not in self.history.open:
                self._consider(run)

    def _consider(self, run: Run) -> None:
        """The one place that decides whether a run is reused, skipped or made. Its needs have all settled."""
        past, needs = self.history.of(run.id), self.plan.points[run.point].needs
        result = past.result
        if past.last and past.last.n and any(self._gates[need].latest > past.ordered_at for need in needs):
            self._write(Reset([run.id]))
            result = None
        blocker = next(filter(None, map(self._blocker, needs)), None) if needs else None
        if result and (blocker or not run.redo):
            self._settle(run, result.status)
        elif blocker:
            self._skip(run, "dependency", blocker)
        else:
            run.redo = False
            self._enqueue(run)

    def _blocker(self, need: int) -> str | None:
        gate, wanted = self._gates[need], self.plan.needs[need]
        if not gate.culprit or (wanted.any and gate.passed):
            return None
        name = self.plan.tasks[wanted.task].name
        if wanted.any:
            return f"needs a run of {name}, and none passed"
        point = label(self.plan.params(self.plan.points[gate.culprit.point]))
        return (
            f"needs {f'{name} {point}'.strip()}, which {'failed' if gate.culprit.state == 'failed' else 'was skipped'}"
        )

    def _skip(self, run: Run, cause: str, message: str) -> None:
        record = Ended(run.id, 0, "skipped", cause, message)
        if self.history.of(run.id).last != record:
            self._write(record)
        self._settle(run, "skipped")

    def _settle(self, run: Run, status: Status) -> None:
        self._show(run, status)
        self.unsettled -= 1
        for gate in self._feeds.get(run.point, ()):
            gate.unsettled -= 1
            gate.latest = max(gate.latest, self.history.of(run.id).ended_at)
            if status == "passed":
                gate.passed += 1
            elif not gate.culprit or (run.point, run.repeat) < (gate.culprit.point, gate.culprit.repeat):
                gate.culprit = run
            if not gate.unsettled:
                for waiting in gate.waiting:
                    waiting.waits -= 1
                    if not waiting.waits:
                        self._due.append(waiting)

    def _enqueue(self, run: Run) -> None:
        point, count = self.plan.points[run.point], self._policy(run).warmup
        if point.site not in self._obtained and not self.stopping:
            self._obtained.add(point.site)
            self._actions.append(Obtain(point.site))
        if not count or run.point in self._warm:
            self._queue.push(run)
            return
        if run.point not in self._cold:
            self._cold[run.point] = count, []
            for repeat in range(1 - count, 1):
                self._queue.push(Run(point.run_id(repeat), run.point, repeat))
        self._cold[run.point][1].append(run)

    def _warmed(self, point: int) -> None:
        left, held = self._cold.pop(point)
        if left > 1:
            self._cold[point] = left - 1, held
            return
        self._warm.add(point)
        for run in held:
            self._queue.push(run)

    def _dispatch(self) -> list[Send]:
        sends: list[Send] = []
        while self._place_next(sends):
            self._consider_due()
        return sends

    def _place_next(self, sends: list[Send]) -> bool:
        """Nothing overtakes a site's next run, so that one which needs much is not starved by smaller ones."""
        reserved: set[str] = set()
        for run in self._queue.heads():
            point, demand = self.plan.points[run.point], self._policy(run).demand
            shortage = self._hosts.shortage(point.site, demand)
            hosts = None if shortage else self._hosts.find(point.site, demand, self._pace_s.get(point.task), reserved)
            if not shortage and not hosts:
                reserved |= self._hosts.machines(point.site)
                continue
            self._queue.pop(run)
            if hosts:
                sends.append(self._order(run, hosts))
            elif run.repeat > 0:
                self._skip(run, "infeasible", shortage or "")
            else:
                self._warmed(run.point)
            return True
        return False

    def _order(self, run: Run, hosts: list[Host]) -> Send:
        point, policy, past = self.plan.points[run.point], self._policy(run), self.history.of(run.id)
        n, repeat = past.n + 1, max(run.repeat, 0)
        folder = attempt_dir(self.plan, point, repeat, run.id, past.first if policy.checkpoint else n)
        ticket = Ticket(run.id, n, folder, tuple([host.lease for host in hosts]))
        if not repeat:
            self._warmups[run.id] = run, ticket
        self._occupy(ticket, policy.demand, point.task)
        return Send(ticket, run.point, repeat, n - past.first + 1)

    def _occupy(self, ticket: Ticket, demand: Demand, task: int | None) -> None:
        for lease in ticket.leases:
            if (host := self._hosts.by_lease.get(lease)) and ticket.id not in host.load:
                self._hosts.take(host, ticket.id, demand, None if task is None else self._pace_s.get(task))
        if task is not None and ticket.id not in self._counted:
            self._counted.add(ticket.id)
            self._queue.under_way[task] += 1

    def _vacate(self, ticket: Ticket) -> Run | None:
        for lease in ticket.leases:
            self._hosts.give_back(lease, ticket.id)
        run = self.run(ticket.id)
        if run and ticket.id in self._counted:
            self._counted.remove(ticket.id)
            self._queue.under_way[self.plan.points[run.point].task] -= 1
        return run

    def _join(self, event: Joined) -> None:
        held = set(event.held)
        self._withdraw([ticket for ticket in self.tickets(event.lease) if (ticket.id, ticket.n) not in held])
        self._hosts.join(event)
        for ticket in self.tickets(event.lease):
            run = self.run(ticket.id)
            task = self.plan.points[run.point].task if run else None
            self._occupy(ticket, self._policy(run).demand if run else Demand(exclusive=True), task)
            if not run or ticket.n < self.history.of(ticket.id).first:
                self._actions.append(Cancel(ticket))

    def _withdraw(self, tickets: list[Ticket]) -> None:
        recorded = []
        for ticket in tickets:
            self._vacate(ticket)
            if ticket.id in self._warmups:
                self._queue.push(self._warmups.pop(ticket.id)[0])
                continue
            recorded.append(ticket.id)
            if run := self._runs.get(ticket.id):
                self._show(run, "pending")
                self._due.append(run)
        if recorded:
            self._write(Withdrawn(recorded))

    def _finish(self, event: Finished) -> None:
        outcome = event.outcome
        ticket = self.ticket(outcome.id, outcome.n)
        if not ticket:
            return
        run = self._vacate(ticket)
        if run and event.elapsed_s:
            task = self.plan.points[run.point].task
            self._pace_s[task] = max(event.elapsed_s, 0.8 * self._pace_s.get(task, 0) + 0.2 * event.elapsed_s)
        if self._warmups.pop(outcome.id, None) and run:
            self._warmed(run.point)
            return
        if outcome.status != "passed":
            outcome = self._weigh(outcome, run, event.progressed)
        self._write(outcome)
        if run := self._runs.get(outcome.id):
            self._show(run, "cancelled" if self.stopping and outcome.status == "cancelled" else "pending")
            self._due.append(run)

    def _weigh(self, outcome: Ended, run: Run | None, progressed: bool) -> Ended:
        """Decide whether an attempt that did not pass is the run's last."""
        void = outcome.n < self.history.of(outcome.id).first
        if outcome.status == "cancelled" and not (self.stopping or void or not run):
            outcome = msgspec.structs.replace(outcome, status="failed", cause="lost", message="the agent was stopped")
        if outcome.status == "cancelled" or not run or void:
            again = True
        elif outcome.cause == "lost":
            run.losses += not (progressed and self._policy(run).checkpoint)
            again = run.losses <= MAX_LOSSES
        else:
            again = outcome.cause != "metric" and self.history.of(run.id).failures < self._policy(run).retries
        return msgspec.structs.replace(outcome, again=again)
