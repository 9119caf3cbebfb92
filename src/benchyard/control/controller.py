"""The controller: events in, actions out, and no I/O.

All that must survive is in `journal_state`, which changes only by the records that also go to the journal. So a
controller that starts from a journal is in the same position as the one that wrote it.

A run comes from a source, waits for its needs, and is then *due*. `DueRuns` reuses it, skips it or has it queued.
`_dispatch` orders queued runs on the hosts that the placer finds. `_finish` records the end of an attempt, with what
`retries.decide_retry` says of it, and the run is due again. It is then settled, or its next attempt is queued.
"""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from benchyard.control.delegation import Delegation
from benchyard.control.due import DueRuns
from benchyard.control.events import (
    Action,
    AllocationFailed,
    Cancel,
    Draining,
    Event,
    Finished,
    HostDown,
    HostsChecked,
    HostsListed,
    Joined,
    Left,
    ObtainHosts,
    OrdersRefused,
    Paused,
    Quarantine,
    Send,
    Started,
    Stop,
    Taken,
    Write,
)
from benchyard.control.first_runs import FirstRuns
from benchyard.control.placement.decisions import Placed, Unplaceable, Untested
from benchyard.control.placement.hosts import JoinedHost
from benchyard.control.placement.placer import Placer
from benchyard.control.placement.warmups import Warmup, Warmups
from benchyard.control.retries import MAX_LOSSES, decide_retry, warmup_losses
from benchyard.control.runs import Run, RunTable
from benchyard.control.sources.adaptive import AdaptiveRepeats
from benchyard.control.sources.base import RunsAndHosts, RunSource
from benchyard.control.sources.fixed import FixedRepeats
from benchyard.control.sources.together import Sources
from benchyard.control.taken import TakenAttempts
from benchyard.model.plan import Plan, Resources, RunSettings
from benchyard.model.records import (
    UNTESTED,
    Attempt,
    Began,
    Ended,
    Losses,
    Ordered,
    Record,
    Status,
    Withdrawn,
)
from benchyard.store.layout import attempt_dir
from benchyard.store.state import JournalState


class _EndedWarmup(NamedTuple):
    """A warm-up whose hosts are kept for the run that waits for it, until the next dispatch."""

    warmup: Warmup
    outcome: Ended


class Controller:
    """Brings runs to an end. Tell it events with `handle`, then perform what `actions` returns."""

    def __init__(
        self,
        plan: Plan,
        journal_state: JournalState,
        runs: Sequence[Run],
        most_runs: int | None = None,
        adapt: bool = True,
        sources: Sequence[RunSource] = (),
    ) -> None:
        """`runs` must include every run that any of them needs. `most_runs` caps the runs under way.

        With `adapt`, `runs` has all of a point's runs so far, and adaptive repeats add more. `sources` add others.
        """
        self.plan = plan
        self.journal_state = journal_state
        self.stopping = False
        self._runs = RunTable(plan)
        self.delegation = Delegation(plan, journal_state, self._runs)
        self._warmups = Warmups(plan, salt=journal_state.position)
        self._placer = Placer(plan, self._warmups, most_runs)
        repeats: list[RunSource] = [FixedRepeats(plan, journal_state, self._runs, runs)]
        if adapt:
            repeats.append(AdaptiveRepeats(plan, journal_state, runs, self._placer.hosts.slots))
        self._actions: list[Action] = []
        self._sources = Sources(plan, [*repeats, *sources], self._add_runs, self._write, self._actions.append)
        self._due = DueRuns(plan, journal_state, self._runs, self._write, self._enqueue, self._sources.settled)
        self._ended_warmups: list[_EndedWarmup] = []
        self._sites_asked_for: set[str] = set()
        self._taken = TakenAttempts(
            plan, journal_state, self._runs, self.delegation, self._placer, self._write, self._actions.append
        )

        if any(task.revisions for task in plan.tasks):
            self._due.hold_together(runs)
        self._end_orphans()
        for attempt in journal_state.open_attempts():
            self._placer.hosts.mark_used(attempt)
        self._sources.start()
        self._unselected = self._find_unselected()
        self._due.consider_all()

    # Questions

    @property
    def counts(self) -> list[dict[Status, int]]:
        """For each task, how many runs have each status."""
        return self._runs.counts

    @property
    def unsettled(self) -> int:
        return self._runs.unsettled

    @property
    def run_count(self) -> int:
        return len(self._runs.by_id)

    def settled_since(self, count: int) -> list[Run]:
        """The runs that have settled after the first `count`."""
        return self._runs.settled[count:]

    def is_settled(self, run: Run) -> bool:
        return self._runs.is_settled(run)

    @property
    def may_add_runs(self) -> bool:
        return self._sources.may_add

    @property
    def expected_runs(self) -> int:
        """How many runs the sources should still add."""
        return self._sources.expected_runs

    @property
    def under_way(self) -> int:
        """How many attempts and warm-ups have been ordered, and have not ended."""
        return self.journal_state.open_count + len(self._warmups.under_way)

    @property
    def done(self) -> bool:
        has_work = self._runs.unsettled or self._sources.is_working
        return (self.stopping or not has_work) and not self.under_way

    def attempt(self, run_id: str, n: int) -> Attempt | None:
        """The attempt, if we are waiting for it."""
        warmup = self._warmups.under_way.get(run_id)
        attempt = warmup.attempt if warmup else self.journal_state.open_attempt(run_id)
        return attempt if attempt and attempt.n == n else None

    def attempts(self, lease: str) -> list[Attempt]:
        """Those that we are waiting for on a lease, with its warm-ups."""
        return self.journal_state.open_attempts(lease) + self._warmups.attempts(lease)

    def run(self, run_id: str) -> Run | None:
        """None for a run of another definition."""
        warmup = self._warmups.under_way.get(run_id)
        if warmup:
            return warmup.run
        return self._runs.by_id.get(run_id) or self._unselected.get(run_id)

    def waiting_runs(self, site: str) -> dict[Resources, int]:
        """How many runs of each kind wait for a site whose hosts are made on demand."""
        queues = self._placer.queue.on_demand_queues(site)
        return {resources: len(queue) for resources, queue in queues.items() if queue}

    def expected_run_s(self, site: str, resources: Resources) -> float:
        """How long the next of those should take."""
        queue = self._placer.queue.on_demand_queues(site).get(resources)
        return self._placer.expected_s(queue[0]) if queue else 0.0

    def is_draining(self, lease: str) -> bool:
        return self._placer.hosts.is_draining(lease)

    @property
    def has_pinned_runs(self) -> bool:
        return self._placer.has_pinned_runs

    def should_give_way(self, run_id: str) -> bool:
        """Whether a pinned run that waits with a scheduler should be taken back."""
        run = self.run(run_id)
        return run is not None and self._placer.should_give_way(run)

    # Events in, actions out

    def handle(self, event: Event) -> None:
        match event:
            case Finished():
                self._finish(event)
            case Started():
                self._start(event)
            case Taken():
                self._taken.note(event)
            case HostsListed():
                self._placer.note_hosts(event)
            case AllocationFailed():
                self._placer.allocation_failed(event)
            case OrdersRefused():
                self._refuse(event)
            case HostsChecked():
                self._placer.pinned.site(event.site).note_states(event.states)
            case HostDown():
                self._placer.pinned.site(event.site).note_down(event.name, event.problem)
            case Joined():
                self._join(event)
            case Paused():
                self._placer.pause(event.lease)
            case Draining():
                self._placer.hosts.drain(event.lease)
            case Left():
                self._withdraw(self.attempts(event.lease))
                self._placer.leave(event.lease)
            case Stop():
                self.stopping = True
        self._due.consider_all()

    def actions(self) -> list[Action]:
        """What to do about the events so far."""
        sends = [] if self.stopping else self._dispatch()
        attempts = [send.attempt for send in sends if send.repeat]  # warm-ups are not recorded
        if attempts:
            self._write(Ordered(attempts))
        actions = [*self._actions, *sends]
        self._actions.clear()
        return actions

    def poll_sources(self) -> bool:
        """Call it after `actions`. Returns whether a source has answered, so that there are more actions."""
        if self.stopping or not self._sources.is_working:
            return False
        has_answer = self._sources.poll(RunsAndHosts(self._runs, self._placer.hosts, self.journal_state))
        self._due.consider_all()
        return has_answer

    def _write(self, record: Record) -> None:
        self.journal_state.apply(record)
        self._actions.append(Write(record))

    def _settings_of(self, run: Run) -> RunSettings:
        return self.plan.run_settings[self.plan.points[run.point].run_settings]

    # What an earlier controller has left

    def _end_orphans(self) -> None:
        """Open attempts on leases that are over: the records of their ends were damaged."""
        for attempt in self.journal_state.open_attempts():
            if not any(lease in self.journal_state.leases for lease in attempt.leases):
                self._write(Ended(attempt.id, attempt.n, "failed", "lost", "its record was damaged", again=True))

    def _find_unselected(self) -> dict[str, Run]:
        """The plan's runs that have open attempts, but are outside this selection. Their results are still recorded."""
        ids = {attempt.id for attempt in self.journal_state.open_attempts() if attempt.id not in self._runs.by_id}
        found: dict[str, Run] = {}
        if not ids:
            return found
        for index, point in enumerate(self.plan.points):
            for repeat, run_id in enumerate(self.plan.possible_ids(point), 1):
                if run_id in ids:
                    found[run_id] = Run(run_id, index, repeat)
        return found

    # Adding and queueing runs

    def _add_runs(self, runs: Sequence[Run]) -> None:
        if isinstance(runs, FirstRuns) and self.journal_state.knows_no_run and self._placer.can_push_all():
            # `DueRuns` would have each of them queued.
            self._runs.add_counted(runs, runs.counts_by_task())
            self._placer.queue.push_all(runs)
            for group in runs.groups:
                self._ask_for_hosts(group.site)
        else:
            self._runs.add(runs)
            self._due.add_new(runs)

    def _ask_for_hosts(self, site: str) -> None:
        if site not in self._sites_asked_for and not self.stopping:
            self._sites_asked_for.add(site)
            self._actions.append(ObtainHosts(site))

    def _enqueue(self, run: Run) -> None:
        """Queue the run's next attempt, unless a job has begun that by itself."""
        if self._taken.early and self._taken.order(run):
            return
        point = self.plan.points[run.point]
        self._ask_for_hosts(point.site)
        settings = self.plan.run_settings[point.run_settings]
        if settings.warmup and not settings.service:  # each instance of a service is warmed just before its runs
            for warmup in self._warmups.rounds(run.point, settings.warmup):
                self._placer.push(warmup)
        self._placer.push(run)

    # Ordering queued runs

    def _dispatch(self) -> list[Send]:
        """The placement loop: order all that can be ordered now."""
        sends = self._follow_warmups() if self._ended_warmups else []
        while True:
            self._due.consider_all()
            decision = self._placer.take_next()
            if (
                self._taken.still_queued
                and isinstance(decision, Placed | Unplaceable)
                and self._taken.drop_from_queue(decision.run)
            ):
                continue
            if isinstance(decision, Placed):
                sends.append(self._order(decision.run, decision.hosts))
            elif isinstance(decision, Unplaceable):
                self._reject(decision)
            elif isinstance(decision, Untested):
                self._due.skip(decision.run, UNTESTED, decision.message, decision.problems)
            elif decision is None:
                self._review_host_health(has_sent=bool(sends))
                if not self._due:
                    return sends

    def _reject(self, decision: Unplaceable) -> None:
        """A container that cannot start fails its runs, as on any other site."""
        if decision.is_setup_fault:
            self._due.fail_without_attempt(decision.run, "setup", decision.reason)
        else:
            self._due.skip(decision.run, "infeasible", decision.reason)

    def _order(self, run: Run, hosts: list[JoinedHost]) -> Send:
        """Order the run, or first a warm-up in its place."""
        point = self.plan.points[run.point]
        settings = self.plan.run_settings[point.run_settings]
        self._placer.note_order(run, hosts)
        next_run = None
        if settings.warmup and self._warmups.is_cold(run, hosts):
            next_run = run
            run = self._warmups.new(run.point)
        past = self.journal_state.of(run.id)
        n = past.n + 1
        repeat = max(run.repeat, 0)
        # A checkpoint's attempts all use the folder of the first.
        folder = attempt_dir(self.plan, point, repeat, run.id, past.first if settings.checkpoint else n)
        attempt = Attempt(run.id, n, folder, tuple([host.lease for host in hosts]))
        if run.is_warmup:
            self._warmups.start(run, attempt, hosts, next_run)
        else:
            self._runs.by_id.note(run)
            self._placer.hosts.mark_used(attempt)
        self._placer.occupy(attempt, run)
        warmups_in_job = settings.warmup if hosts[0].queue else 0
        return Send(attempt, run.point, repeat, n - past.first + 1, warmups_in_job, next_run.repeat if next_run else 0)

    def _follow_warmups(self) -> list[Send]:
        """Order each run that has waited for a warm-up, on the same hosts."""
        sends = []
        for warmup, outcome in self._ended_warmups:
            if not warmup.next_run:
                continue
            hosts = self._placer.hosts.taking_orders(warmup.attempt.leases)
            if len(hosts) == len(warmup.attempt.leases):
                sends.append(self._order(warmup.next_run, hosts))
            else:
                self._requeue_after_warmup(warmup.next_run, outcome)
        self._ended_warmups = []
        return sends

    def _requeue_after_warmup(self, run: Run, warmup_outcome: Ended) -> None:
        """A host of the run's warm-up has gone."""
        self._add_losses(run.id, warmup_losses(warmup_outcome))
        if warmup_outcome.cause and self.journal_state.of(run.id).losses > MAX_LOSSES:
            self._due.fail_without_attempt(run, warmup_outcome.cause, f"in its warm-up, {warmup_outcome.message}")
        else:
            self._placer.push(run)

    def _review_host_health(self, has_sent: bool) -> None:
        """Quarantine the hosts that have proved broken, and make due the runs whose failures are held no longer."""
        health = self._placer.health
        hosts = self._placer.hosts
        is_idle = not has_sent and not self.under_way
        if health.has_failing_hosts:
            health.review(hosts.available_machines, is_idle)
        # A broken host gets no more unpinned runs, but is given up only once no pinned run can start.
        if health.newly_quarantined and (not self._placer.has_pinned_runs or (is_idle and not health.released)):
            for host in hosts.by_lease.values():
                if host.machine in health.newly_quarantined:
                    self._actions.append(Quarantine(host.lease))
            health.newly_quarantined.clear()
        if health.released:
            self._due.add_again(health.released)
            health.released.clear()

    # What happens to ordered attempts

    def _start(self, event: Started) -> None:
        attempt = self.journal_state.open_attempt(event.id)
        if not attempt or self.journal_state.has_begun(event.id):
            return
        self._write(Began(event.id, event.time, event.hosts, event.job))
        self._placer.hosts.mark_begun(attempt)
        run = self._runs.by_id.get(event.id)
        if run:
            self._runs.set_status(run, "running")

    def _finish(self, event: Finished) -> None:
        outcome = event.outcome
        attempt = self.attempt(outcome.id, outcome.n)
        if not attempt:
            return
        run = self.run(outcome.id)
        self._placer.vacate(attempt)
        if run and event.elapsed_s:
            self._placer.note_duration(run, event.elapsed_s)
        if outcome.id in self._warmups.under_way:
            self._ended_warmups.append(_EndedWarmup(self._warmups.finish(outcome.id), outcome))
            return
        losses = 0
        if event.cancelled_externally:
            outcome = replace(outcome, again=True)
        elif outcome.status != "passed":
            settings = self._settings_of(run) if run else None
            outcome, losses = decide_retry(event, settings, self.journal_state.of(outcome.id), self.stopping)
            if run:
                self._placer.note_failure(run, attempt, outcome)
        self._write(outcome)
        # After the outcome. If that record is torn, the attempt is collected again, and must not count twice.
        if outcome.again:
            self._add_losses(outcome.id, losses)
        if run and run.id in self._runs.by_id:
            self._after_attempt(run, attempt, outcome, event)

    def _after_attempt(self, run: Run, attempt: Attempt, outcome: Ended, event: Finished) -> None:
        """Make a selected run due again, unless it is left to the next controller or its failure is held."""
        if event.cancelled_externally:
            self._due.settle(run, "cancelled")
            return
        self._runs.set_status(run, "cancelled" if self.stopping and outcome.status == "cancelled" else "pending")
        is_held = False
        if outcome.status == "passed":
            self._placer.note_pass(run, attempt)
        elif outcome.status == "failed" and outcome.cause != "lost" and not self.stopping:
            is_held = self._placer.holds_failure(run, attempt, outcome, event.failed_host_index)
        if not is_held:
            self._due.add_again([run])

    def _add_losses(self, run_id: str, count: int) -> None:
        if count:
            self._write(Losses(run_id, self.journal_state.of(run_id).losses + count))

    def _join(self, event: Joined) -> None:
        held = set(event.held)
        self._withdraw([attempt for attempt in self.attempts(event.lease) if (attempt.id, attempt.n) not in held])
        self._placer.join(event)
        for attempt in self.attempts(event.lease):
            run = self.run(attempt.id)
            self._placer.occupy(attempt, run)
            was_reset = attempt.n < self.journal_state.of(attempt.id).first
            if not run or was_reset:
                self._actions.append(Cancel(attempt))

    def _refuse(self, event: OrdersRefused) -> None:
        attempts = []
        for run_id, n in event.attempts:
            attempt = self.attempt(run_id, n)
            if not attempt:
                continue
            attempts.append(attempt)
            run = self.run(run_id)
            if run and event.reason is not None:
                self._placer.refuse(event.lease, self.plan.resources_of(self.plan.points[run.point]), event.reason)
        self._withdraw(attempts)

    def _withdraw(self, attempts: list[Attempt]) -> None:
        """These attempts never began, so their runs are due again at no cost."""
        withdrawn = []
        for attempt in attempts:
            if len(attempt.leases) > 1:
                continue  # it may have begun on its other hosts, so it ends as lost
            self._placer.vacate(attempt)
            if attempt.id in self._warmups.under_way:
                warmup = self._warmups.withdraw(attempt.id)
                self._placer.push(warmup.next_run or warmup.run)
                continue
            withdrawn.append(attempt.id)
            run = self._runs.by_id.get(attempt.id)
            if run:
                self._runs.set_status(run, "pending")
                self._due.add_again([run])
        if withdrawn:
            self._write(Withdrawn(withdrawn))
