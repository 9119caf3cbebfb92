"""The jobs of a batch lease: keeps them in step with the order queues, and removes them at the end."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Callable, Sequence

from benchyard.control.events import OrdersRefused
from benchyard.model.plan import Point, Resources
from benchyard.model.records import Record
from benchyard.providers.base import BatchScheduler, Job, JobRequest, SchedulerUnreachableError, SubmitRejectedError
from benchyard.providers.front_end import FrontEnd
from benchyard.providers.jobs.scaler import JobScaler
from benchyard.providers.jobs.scaling import Demand
from benchyard.providers.jobs.scripts import JobScripts
from benchyard.providers.jobs.shapes import JobShape, jobs_last, shape_of
from benchyard.providers.jobs.tracker import TrackedJob
from benchyard.runtime.context import SessionContext
from benchyard.runtime.executors.queue.entry import JobEntry
from benchyard.runtime.executors.queue.inbox import Inbox
from benchyard.runtime.executors.queue.pinned_orders import PinnedOrders
from benchyard.runtime.executors.queue.standby_jobs import StandbyJobs
from benchyard.runtime.executors.queue.state import BatchState
from benchyard.runtime.interfaces import EventSink

_CHECK_EVERY_S = 0.05  # whether the runners have left
_LOG_SHOWS_WITHIN_S = 5.0  # a job in a long prologue has no log, and must not hold up Ctrl-C for longer


class LeaseJobs:
    """Owns the jobs that take a lease's orders. It gives a `JobScaler` the demand, and what the jobs must run."""

    def __init__(
        self,
        state: BatchState,
        context: SessionContext,
        events: EventSink,
        inbox: Inbox,
        scheduler: BatchScheduler,
        front: FrontEnd,
        shape_of_point: Callable[[Point], JobShape],
    ) -> None:
        lease = state.lease
        self._state = state
        self._site = state.site
        self._queues = state.queues
        self._tracker = state.tracker
        self._context = context
        self._events = events
        self._inbox = inbox
        self._scripts = JobScripts(
            state.site,
            context.campaign.plan.name,
            lease.root,
            lease.id,
            context.secrets.keys(),
            state.most_runs_per_job,
        )
        self._told_deadline: set[str] = set()  # jobs
        self.scaler = JobScaler(
            self,
            scheduler,
            front,
            self._scripts,
            context.secrets,
            state.tracker,
            context.campaign.journal_state,
            context.clock.monotonic,
            context.clock.time,
            context.campaign.plan,
        )
        self.pinned = PinnedOrders(state, context, events, self.scaler)
        self.entry = JobEntry(self.scaler.client, self._scripts, state.queues, context.secrets)
        self.standby = StandbyJobs(state, context, self.scaler, scheduler, shape_of_point)
        self.scaler.adopt(context.campaign.journal_state.submissions_of(lease.id))

    async def step(self) -> None:
        await self.pinned.step()
        await self.scaler.step(self._state.takes_orders)
        await self.entry.bring_secrets(self._state.runners.logs.values())
        if jobs_last(self._site) and self._state.takes_orders and self.scaler.may_submit:
            shape = next((queue.shape for queue in self._queues.with_orders() if queue.shape), None)
            if shape:
                await self.entry.start_runner(shape)

    def may_take_orders(self, queue_name: str) -> bool:
        """Whether any job that there is now may still take an order from this queue, with no help from us."""
        if self.scaler.client.is_silent or any(doubted.group == queue_name for doubted in self._tracker.in_doubt):
            return True
        return any(
            tracked.group == queue_name and tracked.takes_work and (tracked.unsettled or not tracked.has_started)
            for tracked in self._tracker.jobs.values()
            if not tracked.cancelled
        )

    async def remove_all(self) -> None:
        """The jobs have been told to stop. They get time for `teardown`, and then whatever is left is cancelled."""
        runners = self._state.runners
        forced = self._context.shutdown.forced
        with contextlib.suppress(SchedulerUnreachableError):
            if self._waiting_jobs() and not forced.is_set():
                # One may have started a run since the last poll. A job that starts after this one finds the stop.
                await self.scaler.client.poll()
            # The last go first, so that none is released by the end of one that it waits for.
            await self.scaler.client.cancel(self._waiting_jobs()[::-1])
        await self._wait_while(self._is_any_log_awaited, _LOG_SHOWS_WITHIN_S)
        await self._wait_while(runners.any_at_work, self._context.timeouts.job_teardown_s)
        await self.scaler.cancel_all(hurry=forced.is_set)
        runners.end_all()

    async def _wait_while(self, condition: Callable[[], bool], limit_s: float) -> None:
        """A second Ctrl-C ends the wait."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(limit_s):
                while condition() and not self._context.shutdown.forced.is_set():
                    await asyncio.sleep(_CHECK_EVERY_S)

    def _is_any_log_awaited(self) -> bool:
        """Whether a job runs whose log has not been seen. It may have begun a run."""
        running = [tracked for tracked in self._tracker.live() if tracked.may_be_running]
        return any(not tracked.has_started and not self.scaler.stays(tracked) for tracked in running)

    def _waiting_jobs(self) -> list[TrackedJob]:
        """Without those that are starting, or are to stay in the queue."""
        waiting = [tracked for tracked in self._tracker.live() if tracked.job.state == "waiting"]
        return [tracked for tracked in waiting if not tracked.may_be_running and not self.scaler.stays(tracked)]

    # What the scaler asks of its owner

    def demands(self) -> list[Demand]:
        self.standby.update_roles()  # which say what jobs count against the demand
        return [queue.demand() for queue in self._queues.all()]

    async def prepare(self, shape: JobShape, request: JobRequest) -> None:
        await self._queues.write_files(shape, self._scripts.to_submit(shape, request))

    def record(self, record: Record) -> bool:
        return self._events.record(record)

    def excuses(self, job: Job) -> bool:
        return False

    async def impossible(self, group: str, reason: str, setup: bool) -> None:
        """Skip the runs that ask for too much. If the site itself asks for too much, fail the site."""
        queue = self._queues.named(group)
        if queue.is_pinned:
            await self.pinned.refuse(queue, reason)
            return
        least = shape_of(self._site, Resources()).request
        is_least = queue.shape and dataclasses.replace(queue.shape.request, walltime_s=least.walltime_s) == least
        if self._site.reserves or is_least:
            raise SubmitRejectedError(reason)
        self._events.tell(OrdersRefused(self._state.lease.id, await self._queues.revoke_all([queue]), reason))

    async def catch_up(self) -> None:
        await self._inbox.catch_up()

    def polled(self, jobs: Sequence[Job], took_s: float) -> None:
        """Tell each packed job when the scheduler will end it, so that it starts no run that it cannot finish."""
        if not self._site.packed:
            return
        asked_at = self._context.clock.time() - took_s + self._state.lease.facts["clock_offset_s"]
        for job in jobs:
            if job.state == "running" and job.left_s and job.id not in self._told_deadline:
                self._told_deadline.add(job.id)
                self._queues.tell_jobs({"do": "deadline", "job": job.id, "time": asked_at + job.left_s})

    def cancelled(self, jobs: Sequence[TrackedJob]) -> None:
        """Tell the jobs to take no order. A scheduler may still start one just before it kills it."""
        if unstarted := [tracked.job.id for tracked in jobs if not tracked.has_started]:
            self._queues.tell_jobs({"do": "leave", "jobs": unstarted})
