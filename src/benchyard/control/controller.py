"""The controller: events in, actions out, and no I/O.

All that must survive is in `journal_state`, which changes only by the records that also go to the journal. So a
controller that starts from a journal is in the same position as the one that wrote it.
"""

from collections import Counter, deque
from collections.abc import Collection, Iterable

import msgspec

from benchyard.analysis.judge import matched_fail_pattern
from benchyard.control.events import (
    Action,
    AllocationFailed,
    Cancel,
    Draining,
    Event,
    Finished,
    Joined,
    Left,
    ObtainHosts,
    OrdersRefused,
    Paused,
    Quarantine,
    Send,
    Started,
    Stop,
    Surveyed,
    Write,
)
from benchyard.control.needs import Needs
from benchyard.control.placement.host_health import HostHealth
from benchyard.control.placement.hosts import Host, Hosts
from benchyard.control.placement.warmups import Spot, Warmup, Warmups
from benchyard.control.runs import Queue, Run
from benchyard.control.sources.adaptive import Repeats
from benchyard.model.plan import Plan, Resources, RunSettings
from benchyard.model.records import STATUSES, Attempt, Began, Ended, Losses, Ordered, Record, Reset, Status, Withdrawn
from benchyard.store.layout import attempt_dir
from benchyard.store.state import JournalState

# Attempts that a run may lose with its host before it fails. They are not the run's fault, so they are no `retries`.
MAX_LOSSES = 5
# An attempt that failed on a disk which was full for a moment counts as this many, since the run may have filled it.
_FULL_DISK_LOSSES = 2


class Controller:
    """Brings `runs` to an end. They must include every run that any of them needs.

    With `adapt`, they include all of a point's runs so far, and adaptive repeats add more.
    """

    def __init__(
        self, plan: Plan, journal_state: JournalState, runs: Iterable[Run], jobs: int | None = None, adapt: bool = True
    ) -> None:
        self.plan = plan
        self.journal_state = journal_state
        self.stopping = False
        self.counts = [dict.fromkeys(STATUSES, 0) for _ in plan.tasks]
        self._runs = {run.id: run for run in runs}
        self.unsettled = 0
        self._actions: list[Action] = []
        self._queue = Queue(plan)
        self._aside: dict[tuple[str, Resources], list[Run]] = {}
        self._lines: dict[str, dict[Resources, deque[Run]]] = {}
        self._unbuildable: set[tuple[str, Resources]] = set()
        self._hosts = Hosts(jobs)
        self._obtained: set[str] = set()
        self._pace_s: dict[int, float] = {}
        self._warmups = Warmups(journal_state.position)
        self._warmed: list[tuple[Warmup, Ended]] = []
        self._needs = Needs(plan)
        self._suspects = HostHealth()
        self._write_off_orphans()
        self._hosts.used.update(lease for attempt in journal_state.open.values() for lease in attempt.leases)
        self._strangers = self._locate({run_id for run_id in journal_state.open if run_id not in self._runs})
        self._counted: set[str] = set()
        self.repeats = Repeats(plan, journal_state, self._runs.values() if adapt else (), self._hosts, jobs)
        self._count_in(self._runs.values())
        for run_id in journal_state.began:
            self._show(self._runs.get(run_id), "running")
        for run in self._runs.values() if plan.needs else ():
            self._needs.enrol(run)
        self._due = [run for run in reversed(self._runs.values()) if not run.waits]
        self._consider_due()

    @property
    def idle(self) -> bool:
        return not self.journal_state.open and not self._warmups.under_way

    @property
    def done(self) -> bool:
        return self.idle and (self.stopping or not self.unsettled)

    @property
    def under_way(self) -> int:
        return len(self.journal_state.open) + len(self._warmups.under_way)

    def attempt(self, run_id: str, n: int) -> Attempt | None:
        """The attempt, if we are waiting for it."""
        warmup = self._warmups.under_way.get(run_id)
        attempt = warmup.attempt if warmup else self.journal_state.open.get(run_id)
        return attempt if attempt and attempt.n == n else None

    def run(self, run_id: str) -> Run | None:
        """None for a run of another definition."""
        warmup = self._warmups.under_way.get(run_id)
        return warmup.run if warmup else self._runs.get(run_id) or self._strangers.get(run_id)

    def attempts(self, lease: str) -> list[Attempt]:
        held = [*self.journal_state.open.values(), *(warmup.attempt for warmup in self._warmups.under_way.values())]
        return [attempt for attempt in held if lease in attempt.leases]

    def waiting_runs(self, site: str) -> dict[Resources, int]:
        """How many runs of each kind wait for a site whose hosts are made on demand."""
        return {resources: len(line) for resources, line in self._lines.get(site, {}).items() if line}

    def expected_run_s(self, site: str, resources: Resources) -> float:
        """How long the next of those should take."""
        line = self._lines.get(site, {}).get(resources)
        return self._pace_s.get(self.plan.points[line[0].point].task, 0.0) if line else 0.0

    def is_draining(self, lease: str) -> bool:
        return self._hosts.is_draining(lease)

    def handle(self, event: Event) -> None:
        match event:
            case Finished():
                self._finish(event)
            case Started() if event.id in self.journal_state.open and event.id not in self.journal_state.began:
                self._write(Began(event.id, event.time, event.hosts, event.job))
                self._hosts.began(self.journal_state.open[event.id])
                self._show(self._runs.get(event.id), "running")
            case Surveyed():
                self._hosts.survey(event.site, event.sizes, event.member)
                if event.on_demand:
                    self._lines.setdefault(event.site, {})
                self._recall_aside()
            case AllocationFailed():
                self._hosts.refuse(event.site, event.member, event.resources, event.reason)
                self._unbuildable.update([(event.site, event.resources)] * event.is_setup_fault)
            case Draining():
                self._hosts.spent.add(event.lease)
            case OrdersRefused():
                self._refuse(event)
            case Joined():
                self._join(event)
            case Paused():
                self._hosts.pause(event.lease)
            case Left():
                self._withdraw(self.attempts(event.lease))
                self._hosts.leave(event.lease)
            case Stop():
                self.stopping = True
        self._consider_due()

    def actions(self) -> list[Action]:
        """What to do about the events so far."""
        sends = [] if self.stopping else self._dispatch()
        if attempts := [send.attempt for send in sends if send.repeat]:
            self._write(Ordered(attempts))
        actions = [*self._actions, *sends]
        self._actions = []
        return actions

    def _write(self, record: Record) -> None:
        self.journal_state.apply(record)
        self._actions.append(Write(record))

    def _run_settings(self, run: Run) -> RunSettings:
        return self.plan.run_settings[self.plan.points[run.point].run_settings]

    def _write_off_orphans(self) -> None:
        """Attempts on leases that are over: the records of their ends were damaged."""
        for attempt in list(self.journal_state.open.values()):
            if not any(lease in self.journal_state.leases for lease in attempt.leases):
                self._write(Ended(attempt.id, attempt.n, "failed", "lost", "its record was damaged", again=True))

    def _locate(self, ids: set[str]) -> dict[str, Run]:
        """Attempts that an earlier controller ordered for runs outside this selection."""
        return {
            run_id: Run(run_id, index, repeat)
            for index, point in enumerate(self.plan.points if ids else ())
            for repeat, run_id in enumerate(self.plan.possible_ids(point), 1)
            if run_id in ids
        }

    def _count_in(self, runs: Collection[Run]) -> None:
        self.unsettled += len(runs)
        points = self.plan.points
        for task, count in Counter([points[run.point].task for run in runs]).items():
            self.counts[task]["pending"] += count

    def _show(self, run: Run | None, state: Status) -> None:
        if run:
            counts = self.counts[self.plan.points[run.point].task]
            counts[run.state] -= 1
            counts[state] += 1
            run.state = state

    def _consider_due(self) -> None:
        while self._due:
            run = self._due.pop()
            if not run.waits and run.id not in self.journal_state.open:
                self._consider(run)

    def _consider(self, run: Run) -> None:
        """The one place that decides whether a run is reused, skipped or made. Its needs have all settled."""
        past = self.journal_state.runs.get(run.id)
        result = past.result if past else None
        blocker = None
        if self.plan.points[run.point].needs:
            blocker = self._needs.blocker(run)
            if past and past.last and past.last.n and (blocker or self._needs.changed_since(run, past.ordered_at)):
                self._write(Reset([run.id]))
                result = None
        if result and not run.redo:
            self._settle(run, result.status)
        elif blocker:
            self._skip(run, "dependency", blocker)
        else:
            run.redo = False
            self._enqueue(run)

    def _skip(self, run: Run, cause: str, message: str) -> None:
        record = Ended(run.id, 0, "skipped", cause, message)
        if self.journal_state.of(run.id).last != record:
            self._write(record)
        self._settle(run, "skipped")

    def _settle(self, run: Run, status: Status) -> None:
        self._show(run, status)
        self.unsettled -= 1
        if self.plan.needs:
            self._due += self._needs.settle(run, self.journal_state.of(run.id).ended_at)
        if added := self.repeats.settle(run):
            self._runs.update((each.id, each) for each in added)
            self._count_in(added)
            for each in (each for each in added if each.id in self.journal_state.began):
                self._show(each, "running")
            self._due += added

    def _enqueue(self, run: Run) -> None:
        point = self.plan.points[run.point]
        if point.site not in self._obtained and not self.stopping:
            self._obtained.add(point.site)
            self._actions.append(ObtainHosts(point.site))
        if count := self.plan.settings_of(point).warmup:
            for warmup in self._warmups.rounds(run.point, count):
                self._queue.push(warmup)
        self._queue.push(run)

    def _dispatch(self) -> list[Send]:
        sends: list[Send] = []
        while self._warmed:
            self._follow_up(*self._warmed.pop(0), sends)
        self._consider_due()
        while self._place_next(sends) or self._place_from_lines(sends) or self._review(idle=not sends and self.idle):
            self._consider_due()
        return sends

    def _place_next(self, sends: list[Send]) -> bool:
        """Nothing overtakes a site's next run, so that one which needs much is not starved by smaller ones.

        A run that needs a host which is away stands aside until that is back.
        """
        hosts = self._hosts
        reserved = self._suspects.barred
        heads = self._queue.heads()
        for run in heads:
            point = self.plan.points[run.point]
            resources = self._run_settings(run).resources
            shortage = hosts.shortage(point.site, resources)
            # With several hosts, a point warms up wherever it lands, and not in rounds of its own.
            if point.site in self._lines and run.repeat > 0:
                self._queue.pop(run)
                self._lines[point.site].setdefault(resources, deque()).append(run)
                return True
            if shortage or (run.repeat < 1 and hosts.is_several(point.site)):
                self._queue.pop(run)
                if shortage and run.repeat > 0:
                    self._skip(run, "infeasible", shortage)
                return True
            found = hosts.find(point.site, resources, self._pace_s.get(point.task), reserved, self._suspects.trusted)
            if found and not (run.repeat > 0 and self._is_cold(run, found) and self._warmups.busy(_spot(run, found))):
                self._queue.pop(run)
                sends.append(self._order(run, found))
                return True
            if not found and hosts.too_few(point.site, resources):
                self._queue.pop(run)
                self._aside.setdefault((point.site, resources), []).append(run)
                return True
            if run is not heads[-1]:
                reserved = reserved | hosts.machines(point.site)
        return False

    def _place_from_lines(self, sends: list[Send]) -> bool:
        """Where hosts are made for the runs, each kind has a line of its own, and none waits for another."""
        hosts = self._hosts
        suspects = self._suspects
        for site, resources, line in ((site, *pair) for site, lines in self._lines.items() for pair in lines.items()):
            if not line:
                continue
            run = line[0]
            if shortage := hosts.shortage(site, resources):
                self._turn_down(line.popleft(), shortage, (site, resources) in self._unbuildable)
                return True
            cost_s = self._pace_s.get(self.plan.points[run.point].task)
            found = hosts.find(site, resources, cost_s, suspects.barred, suspects.trusted)
            if found and not (self._is_cold(run, found) and self._warmups.busy(_spot(run, found))):
                sends.append(self._order(line.popleft(), found))
                return True
        return False

    def _turn_down(self, run: Run, reason: str, failed: bool) -> None:
        """A container that cannot start fails its runs, as on any other site."""
        if failed:
            self._fail(run, "setup", reason)
        else:
            self._skip(run, "infeasible", reason)

    def _fail(self, run: Run, cause: str, reason: str) -> None:
        n = self.journal_state.of(run.id).n + 1
        rules = self._run_settings(run).rules.version()
        self._write(Ended(run.id, n, "failed", cause, reason, fault=cause, detail=reason, rules=rules))
        self._settle(run, "failed")

    def _is_cold(self, run: Run, hosts: list[Host]) -> bool:
        count = self._run_settings(run).warmup
        return bool(count) and not hosts[0].queue and self._warmups.done[_spot(run, hosts)] < count

    def _follow_up(self, warmup: Warmup, outcome: Ended, sends: list[Send]) -> None:
        hosts = [
            host for lease in warmup.attempt.leases if (host := self._hosts.by_lease.get(lease)) and not host.paused
        ]
        if warmup.then and len(hosts) == len(warmup.attempt.leases):
            sends.append(self._order(warmup.then, hosts))
        elif warmup.then:
            # A warm-up that takes its host down with it would do so again on each new one.
            if outcome.cause:
                self._count_losses(warmup.then, 1 if outcome.cause == "lost" else MAX_LOSSES // 2)
            if outcome.cause and self.journal_state.of(warmup.then.id).losses > MAX_LOSSES:
                self._fail(warmup.then, outcome.cause, f"in its warm-up, {outcome.message}")
            else:
                self._queue.push(warmup.then)

    def _count_losses(self, run: Run, more: int) -> None:
        self._write(Losses(run.id, self.journal_state.of(run.id).losses + more))

    def _review(self, idle: bool) -> bool:
        """Returns whether any failure that was held back has been decided."""
        suspects = self._suspects
        if suspects:
            suspects.review(self._hosts.available(), idle)
        for host in self._hosts.by_lease.values() if suspects.convicted else ():
            if host.machine in suspects.convicted:
                self._actions.append(Quarantine(host.lease))
        self._due += suspects.released
        suspects.released = []
        suspects.convicted = []
        return bool(self._due)

    def _order(self, run: Run, hosts: list[Host]) -> Send:
        """Order the run, or first a warm-up in its place."""
        then = run if run.repeat > 0 and self._is_cold(run, hosts) else None
        run = self._warmups.new(run.point) if then else run
        point = self.plan.points[run.point]
        run_settings = self._run_settings(run)
        past = self.journal_state.of(run.id)
        n = past.n + 1
        repeat = max(run.repeat, 0)
        folder = attempt_dir(self.plan, point, repeat, run.id, past.first if run_settings.checkpoint else n)
        attempt = Attempt(run.id, n, folder, tuple([host.lease for host in hosts]))
        if not repeat:
            self._warmups.under_way[run.id] = Warmup(run, attempt, _spot(run, hosts), then)
        self._occupy(attempt, run_settings.resources, point.task)
        self._hosts.used.update(attempt.leases if repeat else ())
        return Send(attempt, run.point, repeat, n - past.first + 1, run_settings.warmup if hosts[0].queue else 0)

    def _occupy(self, attempt: Attempt, resources: Resources, task: int | None) -> None:
        for lease in attempt.leases:
            if (host := self._hosts.by_lease.get(lease)) and attempt.id not in host.load:
                self._hosts.take(host, attempt.id, resources, None if task is None else self._pace_s.get(task))
        if task is not None and attempt.id not in self._counted:
            self._counted.add(attempt.id)
            self._queue.under_way[task] += 1

    def _vacate(self, attempt: Attempt) -> Run | None:
        for lease in attempt.leases:
            self._hosts.give_back(lease, attempt.id)
        run = self.run(attempt.id)
        if run and attempt.id in self._counted:
            self._counted.remove(attempt.id)
            self._queue.under_way[self.plan.points[run.point].task] -= 1
        return run

    def _join(self, event: Joined) -> None:
        held = set(event.held)
        self._withdraw([attempt for attempt in self.attempts(event.lease) if (attempt.id, attempt.n) not in held])
        self._hosts.join(event)
        self._recall_aside()
        for attempt in self.attempts(event.lease):
            run = self.run(attempt.id)
            task = self.plan.points[run.point].task if run else None
            self._occupy(attempt, self._run_settings(run).resources if run else Resources(exclusive=True), task)
            if not run or attempt.n < self.journal_state.of(attempt.id).first:
                self._actions.append(Cancel(attempt))

    def _recall_aside(self) -> None:
        for key in list(self._aside):
            if key[0] in self._lines or self._hosts.shortage(*key) or not self._hosts.too_few(*key):
                for waiting in self._aside.pop(key):
                    self._queue.push(waiting)

    def _refuse(self, event: OrdersRefused) -> None:
        attempts = [attempt for key in event.attempts if (attempt := self.attempt(*key))]
        for run in filter(None, (self.run(attempt.id) for attempt in attempts)):
            if host := self._hosts.by_lease.get(event.lease):
                self._hosts.refuse(host.site, host.member, self._run_settings(run).resources, event.reason)
        self._withdraw(attempts)

    def _withdraw(self, attempts: list[Attempt]) -> None:
        """An attempt on several hosts is never withdrawn, as it may have begun on the others: it ends as lost."""
        recorded = []
        for attempt in (attempt for attempt in attempts if len(attempt.leases) == 1):
            self._vacate(attempt)
            if warmup := self._warmups.under_way.pop(attempt.id, None):
                self._queue.push(warmup.then or warmup.run)
                continue
            recorded.append(attempt.id)
            if run := self._runs.get(attempt.id):
                self._show(run, "pending")
                self._due.append(run)
        if recorded:
            self._write(Withdrawn(recorded))

    def _finish(self, event: Finished) -> None:
        outcome = event.outcome
        attempt = self.attempt(outcome.id, outcome.n)
        if not attempt:
            return
        run = self._vacate(attempt)
        if run and event.elapsed_s:
            task = self.plan.points[run.point].task
            self._pace_s[task] = max(event.elapsed_s, 0.8 * self._pace_s.get(task, 0) + 0.2 * event.elapsed_s)
        if warmup := self._warmups.under_way.pop(outcome.id, None):
            self._warmups.done[warmup.spot] += 1
            self._warmed.append((warmup, outcome))
            return
        if event.cancelled_externally:
            self._write(msgspec.structs.replace(outcome, again=True))
            if run := self._runs.get(outcome.id):
                self._settle(run, "cancelled")
            return
        if outcome.status != "passed":
            outcome = self._weigh(event, run)
        self._write(outcome)
        if run := self._runs.get(outcome.id):
            self._show(run, "cancelled" if self.stopping and outcome.status == "cancelled" else "pending")
            if not self._is_held_back(run, attempt, outcome, event.failed_host_index):
                self._due.append(run)

    def _is_held_back(self, run: Run, attempt: Attempt, outcome: Ended, culprit: int | None) -> bool:
        hosts = [self._hosts.by_lease.get(lease) for lease in attempt.leases]
        site = self.plan.points[run.point].site
        count = self._hosts.count(site)
        if not self._hosts.is_several(site):
            return False
        for host in filter(None, hosts) if outcome.status == "passed" else ():
            self._suspects.passed(host.machine, run)
        if outcome.status != "failed" or outcome.cause == "lost" or self.stopping:
            return False
        # Only a run that could do without the host can show that the host is at fault.
        culprit = 0 if len(hosts) == 1 else culprit if count > len(hosts) else None
        blamed = None if culprit is None else hosts[culprit]
        return self._suspects.failed(
            blamed.machine if blamed and not (blamed.queue or blamed.dedicated_to) else None,
            run,
            final=not outcome.again,
        )

    def _weigh(self, event: Finished, run: Run | None) -> Ended:
        """Decide whether an attempt that did not pass is the run's last."""
        outcome = event.outcome
        void = outcome.n < self.journal_state.of(outcome.id).first
        if outcome.status == "cancelled" and not (self.stopping or void or not run):
            outcome = msgspec.structs.replace(outcome, status="failed", cause="lost", message="the agent was stopped")
        if outcome.status == "cancelled" or not run or void:
            again = True
        elif outcome.cause == "lost":
            if not (event.progressed and self._run_settings(run).checkpoint):
                self._count_losses(run, 1)
            again = self.journal_state.of(run.id).losses <= MAX_LOSSES
        elif self._run_settings(run).checkpoint and matched_fail_pattern(outcome):
            again = False  # the line would fail every later attempt too
        elif event.met_full_disk and self.journal_state.of(run.id).losses + _FULL_DISK_LOSSES <= MAX_LOSSES:
            self._count_losses(run, _FULL_DISK_LOSSES)
            again = True
        else:
            again = (
                outcome.cause != "metric" and self.journal_state.of(run.id).failures < self._run_settings(run).retries
            )
        return msgspec.structs.replace(outcome, again=again)


def _spot(run: Run, hosts: list[Host]) -> Spot:
    return run.point, tuple([host.machine for host in hosts])
