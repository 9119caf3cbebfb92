"""Acts on the events in the job runners' logs."""

import logging

from msgspec.structs import replace

from benchyard.control.events import OrdersRefused, Started, Taken
from benchyard.model.records import Attempt
from benchyard.runtime import multi_node
from benchyard.runtime.context import Purpose, SessionContext
from benchyard.runtime.executors.queue.lease_jobs import LeaseJobs
from benchyard.runtime.executors.queue.pending_results import PendingResults
from benchyard.runtime.executors.queue.runner_logs import RunnerLog
from benchyard.runtime.executors.queue.state import BatchState
from benchyard.runtime.executors.queue.taken_attempts import EarlyAttempt
from benchyard.runtime.interfaces import AttemptSink, EventSink
from benchyard.text.units import roughly
from benchyard.transport.events import (
    AgentEvent,
    AttemptBegan,
    AttemptEnded,
    AttemptEvent,
    AttemptSuspended,
    JobHostLost,
    JobHostStarted,
    OrderUnfit,
    RunnerLeft,
    RunnerStarted,
    SecretsWanted,
    WarmupFailed,
    decode_events,
)

log = logging.getLogger("benchyard")

_USUAL_REASONS_TO_LEAVE = ("done", "idle", "stop", "time")
# Later jobs should know how long runs take, but not be told of every run: only of one that is clearly the longest.
_SHORTEST_PACE_S = 1.0
_CLEARLY_LONGER = 1.2


def _moment_of(event: AgentEvent) -> float | None:
    if isinstance(event, AttemptEnded):
        return event.ended
    return event.time if isinstance(event, RunnerStarted | AttemptBegan | RunnerLeft) else None


class RunnerEvents:
    """Turns a runner's events into changes of the lease's state, events for the controller, and results."""

    def __init__(
        self,
        state: BatchState,
        context: SessionContext,
        events: EventSink,
        attempts: AttemptSink,
        jobs: LeaseJobs,
        results: PendingResults,
    ) -> None:
        self._state = state
        self._site = state.site
        self._packed = state.site.packed
        self._campaign = context.campaign
        self._events = events
        self._attempts = attempts
        self._jobs = jobs
        self._results = results
        self._may_cancel = context.purpose is not Purpose.COLLECT
        self._warned_of_sharing = False

    def read(self, log_name: str, data: bytes) -> None:
        """Take in some lines of one log."""
        state = self._state
        runner = state.runners.named(log_name)
        state.runners.written(runner)
        events = decode_events(data)
        if events:
            state.tracker.note_activity()
            last = events[-1]
            runner.wants_secrets = last if isinstance(last, SecretsWanted) else None
        # A short run that has ended already needs no record of its start.
        over = {(event.id, event.n) for event in events if self._packed and isinstance(event, AttemptEnded)}
        for event in events:
            if isinstance(event, AttemptEvent):
                self._on_attempt_event(runner, event, is_over=(event.id, event.n) in over)
            else:
                self._on_runner_event(runner, event)
        self._meter(runner, events)

    def _meter(self, runner: RunnerLog, events: list[AgentEvent]) -> None:
        """The times in a log show for how long its job has run, where the scheduler does not say."""
        lease = self._state.lease
        moments = [moment - lease.facts["clock_offset_s"] for moment in map(_moment_of, events) if moment]
        # One from before the lease shows only that a node's clock is wrong.
        moments = [moment for moment in moments if moment >= lease.record.time]
        if moments and runner.job_id:
            for moment in (min(moments), max(moments)):
                self._jobs.scaler.meter.logged(runner.job_id, runner.name, moment, runner.hosts)

    def _on_runner_event(self, runner: RunnerLog, event: AgentEvent) -> None:
        state = self._state
        match event:
            case RunnerStarted():
                state.runners.started(runner, event)
                self._jobs.entry.runner_started()
            case JobHostStarted():
                self._events.host_met(event.hosts[0], event.facts)
            case JobHostLost() if self._site.reserves:
                log.warning(f"{self._site.label}: in job {runner.job_id}, {event.detail}.")
                self._jobs.scaler.host_watch.note_lost(runner.job_id, event.hosts, event.detail)
            case RunnerLeft():
                state.runners.left(runner, event)
                only_verdicts_remain = state.runners.all_have_left() and not state.queues.with_orders()
                if only_verdicts_remain or event.cause not in _USUAL_REASONS_TO_LEAVE:
                    self._jobs.scaler.client.poll_soon()

    def _on_attempt_event(self, runner: RunnerLog, event: AttemptEvent, is_over: bool) -> None:
        attempt = self._state.lease.attempt(event.id, event.n)
        match event:
            case AttemptBegan():
                self._on_began(runner, event, is_over)
            case AttemptEnded() if attempt or (event.id, event.n) in self._state.taken.early:
                self._on_ended(runner, event)
            case OrderUnfit():
                self._on_unfit(runner, event, attempt)
            case AttemptSuspended() if attempt:
                advice = f"which its times include. `run --rerun {attempt.id}` measures it again"
                log.warning(f"{self._site.label}: a run was suspended for about {roughly(event.duration_s)}, {advice}.")
            case WarmupFailed() if attempt:
                self._attempts.warmup_failed(attempt, event.detail)

    def _on_began(self, runner: RunnerLog, began: AttemptBegan, is_over: bool) -> None:
        state = self._state
        key = began.id, began.n
        if not self._packed:
            self._release_held(runner)
        state.runners.began(runner)
        if order := state.queues.named(runner.queue).waiting.pop(key, None):
            state.last_wait_s = state.clock() - order.since
            state.empty_jobs.worked()
            state.queues.named(runner.queue).empty_jobs = 0
        if began.standing:
            self.note_taken(runner, began)
        attempt = state.lease.attempt(*key)
        if not attempt:
            return
        runner.open[key] = began.fresh
        if not self._warned_of_sharing and self._site.slots == 1:
            self._warn_of_sharing(runner, began)
        # Whether a checkpoint has moved on is told from when its attempt began.
        if not is_over or self._campaign.has_checkpoint(attempt):
            self._events.tell(Started(began.id, began.time, began.hosts, runner.job_id))

    def _release_held(self, runner: RunnerLog) -> None:
        """A spare job has gone on to another attempt, so its own end will say nothing about the earlier ones."""
        for key, ended in runner.held.items():
            runner.open.pop(key, None)
            self._results.add(ended)
        runner.held.clear()

    def note_taken(self, runner: RunnerLog, began: AttemptBegan) -> None:
        """Tell the controller of an attempt that it has not sent. If it is not due yet, it is kept as an early one."""
        state = self._state
        key = began.id, began.n
        state.taken.began[key] = began
        is_new = began.n > self._campaign.journal_state.of(began.id).n
        if not is_new and not state.lease.attempt(*key):
            return  # an earlier controller has dealt with it
        if began.standing:
            self._events.tell(Taken(state.lease.id, *key, began.standing.version, began.standing.basis))
        else:
            self._events.tell(Taken(state.lease.id, *key, version=0, basis=()))
        if not state.lease.attempt(*key):
            state.taken.early[key] = EarlyAttempt(began, runner.name, runner.job_id)
            runner.open[key] = began.fresh

    def pass_on_early_attempts(self) -> None:
        """Report those that the controller has come to. Those that it never will are cancelled."""
        state = self._state
        for key, early in list(state.taken.early.items()):
            began = early.began
            if state.lease.attempt(*key):
                del state.taken.early[key]
                self._events.tell(Started(began.id, began.time, began.hosts, early.job_id))
                if early.ended:
                    self._results.add(early.ended)
            elif self._may_cancel and not early.ended and not early.is_cancelled:
                run = self._campaign.run(began.id)
                if not run or self._campaign.is_settled(run):
                    early.is_cancelled = True
                    state.queues.tell_jobs({"do": "cancel", "id": began.id, "n": began.n})

    def _on_unfit(self, runner: RunnerLog, unfit: OrderUnfit, attempt: Attempt | None) -> None:
        key = unfit.id, unfit.n
        runner.has_worked = True
        self._state.queues.named(runner.queue).waiting.pop(key, None)
        if attempt:
            runner.open.pop(key, None)
            self._events.tell(OrdersRefused(self._state.lease.id, [key], unfit.detail))

    def _warn_of_sharing(self, runner: RunnerLog, began: AttemptBegan) -> None:
        """Warn that runs share a host, unless the user has chosen that by giving CPUs or slots."""
        run_settings = self._campaign.settings_of(began.id)
        if not run_settings or run_settings.resources.cpus or run_settings.resources.exclusive:
            return
        host = began.hosts[0]
        others = (other for other in self._state.runners.logs.values() if other is not runner and not other.left)
        if any(host in other.hosts and other.open for other in others):
            self._warned_of_sharing = True
            advice = "For steadier timings set `resources: {exclusive: true}`, or if that is fine, `{cpus: 1}`."
            log.warning(f"{self._site.label}: the scheduler has put several runs on {host}. {advice}")

    def _on_ended(self, runner: RunnerLog, event: AttemptEnded) -> None:
        key = event.id, event.n
        ended = multi_node.merge(event.parts, event.hosts) if event.parts else event
        ended = replace(ended, hosts=event.hosts, sizes=event.sizes, interrupted=event.interrupted, job=runner.job_id)
        if ended.cause == "full" and not self._state.caught_up.is_set():
            ended = ended.as_stopped_by_full_disk()  # that was before our time, and room may have been made since
        if ended.interrupted or not self._packed:
            runner.held[key] = ended
            return
        runner.open.pop(key, None)
        self._results.add(ended)
        self._share_pace(ended)

    def _share_pace(self, ended: AttemptEnded) -> None:
        took_s = (ended.ended or 0) - (ended.started or 0)
        if took_s <= _SHORTEST_PACE_S:
            return
        plan = self._campaign.plan
        run = self._campaign.run(ended.id)
        task = plan.tasks[plan.points[run.point].task].name if run else ""
        if took_s > _CLEARLY_LONGER * self._state.longest_run_s.get(task, 0):
            self._state.longest_run_s[task] = took_s
            self._state.queues.tell_jobs({"do": "pace", "kind": task, "took_s": took_s})
