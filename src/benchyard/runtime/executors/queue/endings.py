"""What follows from the end of a job runner or of a job: for its attempts, for its queue, and for the site."""

import logging
import time
from collections.abc import Callable

from msgspec.structs import replace

from benchyard.agent.protocol import requests
from benchyard.providers.base import Job, SubmitRejectedError
from benchyard.providers.jobs.scaler import describe_end
from benchyard.providers.jobs.tracker import Role, TrackedJob
from benchyard.runtime import job_ends
from benchyard.runtime.context import SessionContext
from benchyard.runtime.executors.queue.lease_jobs import LeaseJobs
from benchyard.runtime.executors.queue.order_queues import AttemptKey
from benchyard.runtime.executors.queue.pending_results import PendingResults
from benchyard.runtime.executors.queue.runner_events import RunnerEvents
from benchyard.runtime.executors.queue.runner_logs import JobEnd, RunnerEnd, RunnerLog
from benchyard.runtime.executors.queue.state import MOST_EMPTY_JOBS_AFTER_WORK, BatchState
from benchyard.transport.events import AttemptBegan, AttemptEnded

log = logging.getLogger("benchyard")

_MOST_EMPTY_PINNED_JOBS = 2
_GOOD_REASONS_TO_DO_NOTHING = ("idle", "stop", "time")


def end_of_attempt(end: RunnerEnd, key: AttemptKey, *, packed: bool, checkpoint: bool) -> AttemptEnded:
    """How an attempt ended that was still open when its job runner ended.

    The end that the runner reported is used, unless the scheduler says that the run's own job ran out of memory.
    """
    runner = end.log
    verdict = end.job.verdict
    ended = runner.held.get(key)
    if ended and not ended.interrupted and (packed or verdict != "oom"):
        return ended
    if not ended:
        ended = AttemptEnded(*key, kept=True, hosts=runner.hosts, job=runner.job_id)
    ended = replace(ended, exit_code=None, rank=None)
    if not packed and not ended.metrics and not checkpoint:
        ended = replace(ended, metrics=dict(end.job.usage), bounds=tuple(end.job.usage))
    detail = describe_end(end.job, runner.reason_to_leave)
    if verdict == "cancelled":
        return replace(ended.as_cancelled(detail), dropped=not end.cancelled)
    if end.cancelled:
        return ended.as_lost(detail)
    alone = len(runner.open) == 1
    cause, advice = job_ends.blame(verdict, alone=alone, had_its_time=runner.open[key], checkpoint=checkpoint)
    return replace(ended, cause=cause, detail=detail + advice)


class Endings:
    """Deals with the runners and jobs that are over."""

    def __init__(
        self,
        state: BatchState,
        context: SessionContext,
        jobs: LeaseJobs,
        runner_events: RunnerEvents,
        results: PendingResults,
        on_fault: Callable[[Exception], None],
    ) -> None:
        self._state = state
        self._site = state.site
        self._campaign = context.campaign
        self._scaler = jobs.scaler
        self._standby = jobs.standby
        self._pinned = jobs.pinned
        self._runner_events = runner_events
        self._results = results
        self._on_fault = on_fault
        # Of jobs that are over. They may go once their results are safely in the journal.
        self._logs_to_remove: list[str] = []
        self._outputs_to_remove: list[str] = []

    async def settle(self) -> None:
        runners = self._state.runners
        ends: list[RunnerEnd | JobEnd] = [*runners.take_ended_runners(), *runners.take_ended_jobs()]
        for end in ends:
            try:
                if isinstance(end, RunnerEnd):
                    await self._on_runner_end(end)
                else:
                    await self._on_job_end(end)
            except SubmitRejectedError as error:  # the other jobs' results must still be taken in
                self._on_fault(error)

    @property
    def has_files_to_remove(self) -> bool:
        return bool(self._outputs_to_remove)

    async def remove_files(self) -> None:
        in_use = self._state.taken.logs_in_use()
        logs = [name for name in self._logs_to_remove if name not in in_use]
        outputs = self._outputs_to_remove
        self._logs_to_remove = [name for name in self._logs_to_remove if name in in_use]
        self._outputs_to_remove = []
        lease = self._state.lease
        await lease.relay.ask(requests.remove_job_files, lease=lease.id, logs=logs, files=outputs)

    async def _on_runner_end(self, end: RunnerEnd) -> None:
        state = self._state
        runner = end.log
        queue = state.queues.named(runner.queue)
        # A runner that was killed may have claimed orders in its last moment. A log that names no job has lost its
        # first lines: its job was given up and the log removed, while the runner went on.
        if not runner.left or not runner.job_id:
            for key in await state.queues.take_claimed(queue, runner.name):
                runner.open[key] = False
            await self._find_unreported(runner)
        for key in runner.open:
            self._end_attempt(end, key)
        cause = runner.left.cause if runner.left else None
        if cause == "time" and self._site.settings.job and state.takes_orders:
            raise SubmitRejectedError(f"job {runner.job_id} has too little time left for the remaining runs")
        was_taken_away = end.cancelled or end.job.verdict in ("preempted", "cancelled")
        is_excused = was_taken_away or cause in _GOOD_REASONS_TO_DO_NOTHING
        if queue.waiting and not (runner.has_worked or runner.open or is_excused):
            await self._on_empty_job(end.job, runner.queue, runner.reason_to_leave)

    async def _find_unreported(self, runner: RunnerLog) -> None:
        """No other job can make an attempt whose link this runner has made, even if its log does not tell of it."""
        state = self._state
        lease = state.lease
        journal_state = self._campaign.journal_state
        for run_id, n in await lease.relay.ask(requests.attempts_begun_by, lease=lease.id, log=runner.name):
            key = run_id, n
            if state.queues.named(runner.queue).waiting.pop(key, None):
                runner.open[key] = False
            elif key not in state.taken.began and n > journal_state.of(run_id).n:
                self._runner_events.note_taken(runner, AttemptBegan(run_id, n, time.time(), runner.hosts))
                runner.open[key] = False

    def _end_attempt(self, end: RunnerEnd, key: AttemptKey) -> None:
        taken = self._state.taken
        run_id, n = key
        if not self._state.lease.attempt(*key) and key not in taken.early:
            return
        settings = self._campaign.settings_of(run_id)
        ended = end_of_attempt(end, key, packed=self._site.packed, checkpoint=bool(settings and settings.checkpoint))
        if ended.dropped and (run_id, n + 1) in taken.began:  # another job has gone on with the run all the same
            ended = replace(ended.as_lost(ended.detail or ""), dropped=False)
        if ended.cause == "lost" and self._state.stopping.is_set() and end.job.verdict == "unknown":
            ended = ended.as_cancelled("cancelled")
        self._results.add(ended)

    async def _on_job_end(self, end: JobEnd) -> None:
        tracked = end.tracked
        is_standby = self._state.tracker.role_of(tracked) is not Role.ORDINARY
        is_explained = (tracked.cancelled and (tracked.has_started or is_standby)) or self._site.settings.job
        if not is_explained:
            await self._act_on_verdict(tracked)
        self._logs_to_remove += end.log_names
        self._outputs_to_remove.append(self._scaler.output_file(tracked.job.id))

    async def _act_on_verdict(self, tracked: TrackedJob) -> None:
        job = tracked.job
        had_a_chance = job.hosts or job.elsewhere or not tracked.cancelled
        if job.verdict == "cancelled" and not tracked.cancelled and self._state.takes_orders:
            await self._accept_cancellation(tracked)
        elif job.verdict == "oom" and self._site.packed:
            log.warning(f"{self._site.label}: {describe_end(job)}. A run that passed may have lost a process.")
        elif not tracked.has_started and had_a_chance and job.verdict != "preempted":
            await self._on_empty_job(job, tracked.group, None)

    async def _accept_cancellation(self, tracked: TrackedJob) -> None:
        """Someone else has cancelled a job of ours. It is not replaced, as that would undo their choice."""
        state = self._state
        detail = describe_end(tracked.job)
        queue = state.queues.named(tracked.group)
        role = state.tracker.role_of(tracked)
        if role is Role.NEEDLESS:
            return  # some schedulers delete a job along with those that it waits for
        if self._site.packed or role is not Role.ORDINARY:
            self._standby.give_up(detail)
        if role is Role.HELD:
            return
        if self._site.packed:
            self._scaler.accept_cancellation(tracked.job)
        elif tracked.takes_work and queue.waiting:
            newest = next(reversed(queue.waiting))
            for key in await state.queues.revoke(queue, [newest]):
                self._results.add(AttemptEnded(*key, cause="cancelled", detail=detail, dropped=True))

    async def _on_empty_job(self, job: Job, queue_name: str, own_reason: str | None) -> None:
        """Count a job that did no work, and give up after too many. Broken nodes would otherwise get jobs for ever."""
        state = self._state
        queue = state.queues.named(queue_name)
        if queue.is_pinned:  # it is the fault of those hosts, and the others go on
            queue.empty_jobs += 1
            if queue.empty_jobs >= _MOST_EMPTY_PINNED_JOBS:
                await self._pinned.refuse(queue, await self._scaler.explain_empty_job(job, own_reason))
            return
        too_many = state.empty_jobs.add()
        self._scaler.hold_back(state.empty_jobs.count)
        if not too_many or not state.takes_orders:
            return
        problem = await self._scaler.explain_empty_job(job, own_reason)
        if not state.runners.any_attempt_open():
            raise SubmitRejectedError(problem)
        if state.empty_jobs.count == MOST_EMPTY_JOBS_AFTER_WORK:
            log.warning(f"{self._site.label}: {problem}.")
