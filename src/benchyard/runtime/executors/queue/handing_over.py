"""How a batch lease is left to go on by itself, after `run --submit` or `status --refresh`."""

import asyncio
from collections.abc import Callable

from benchyard.errors import SiteError
from benchyard.providers.base import SchedulerUnreachableError
from benchyard.providers.jobs.tracker import POLLS_TO_BE_SURE, Role
from benchyard.runtime.context import HandOver, SessionContext
from benchyard.runtime.executors.queue.follower import JobFollower
from benchyard.runtime.executors.queue.lease_jobs import LeaseJobs
from benchyard.runtime.executors.queue.standing_orders import StandingWriter
from benchyard.runtime.executors.queue.state import BatchState
from benchyard.runtime.interfaces import EventSink

_PAUSE_S = 0.2
_VERDICTS_WITHIN_S = 5.0  # for the last lines of jobs that have ended to show. The rest is left for the next time


class HandingOver:
    """Finds the moment at which a lease needs nothing more of this controller."""

    def __init__(
        self,
        state: BatchState,
        context: SessionContext,
        events: EventSink,
        jobs: LeaseJobs,
        follower: JobFollower,
        standing: StandingWriter,
        has_unsent_orders: Callable[[], bool],
    ) -> None:
        self._state = state
        self._tracker = state.tracker
        self._context = context
        self._events = events
        self._jobs = jobs
        self._client = jobs.scaler.client
        self._follower = follower
        self._standing = standing
        self._has_unsent_orders = has_unsent_orders
        self._checked: tuple[int, int] | None = None  # the submissions, and the polls, when the last was made

    async def collect(self) -> HandOver:
        """Take in all that has finished."""
        clock = self._context.clock
        for _ in range(POLLS_TO_BE_SURE):
            try:
                await self._client.poll()
            except SchedulerUnreachableError as error:
                raise SiteError(
                    f"{self._state.site.label}: the scheduler does not answer ({error}). Try again later."
                ) from None
            await self._follower.finish()
        deadline = clock.monotonic() + _VERDICTS_WITHIN_S
        while self._tracker.ended() and clock.monotonic() < deadline:
            await asyncio.sleep(_PAUSE_S)
            await self._follower.finish()
        lease = self._state.lease
        is_finished = not self._tracker.jobs and not lease.attempts()
        return self._hand_over(is_finished=is_finished and not self._state.queues.with_orders())

    async def after_submitting(self) -> HandOver | None:
        """None while there is more to do."""
        try:
            if not await self._has_submitted_all():
                return None
        except SchedulerUnreachableError:
            return None
        jobs = self._jobs
        standby = jobs.standby
        delegable = self._context.campaign.delegable(self._state.site.name, self._state.lease.id)
        reason = standby.refusal or self._client.refusals.last
        return self._hand_over(
            runs_left=standby.runs_without_jobs() + len(delegable.left_out),
            reason=reason or "they wait for attempts that an earlier `run` has left, or for jobs that cannot be queued",
            lacks_spares=bool(reason),
        )

    async def _has_submitted_all(self) -> bool:
        client = self._client
        standby = self._jobs.standby
        await self._follower.finish()
        self._events.sync()  # so that every run which is ready has been ordered
        is_busy = self._has_unsent_orders() or not self._follower.all_handed_over or not self._standing.is_current
        if is_busy or client.is_silent:
            return False
        if not client.refusals.count:  # else the queue is full, and nothing more fits
            # A job that can never start would keep all later ones waiting, so that is looked for first.
            if await self._jobs.scaler.has_more_to_submit() or not await self._are_all_jobs_sound():
                return False
            if not await standby.arrange() or standby.has_jobs_to_remove:
                return False
        return await self._are_all_jobs_sound()

    async def _are_all_jobs_sound(self) -> bool:
        """Whether a poll since the last submission has found nothing wrong."""
        tracker = self._tracker
        if not self._checked or self._checked[0] != len(tracker.submissions):
            self._checked = len(tracker.submissions), tracker.polls_begun
        if not tracker.polls_since(self._checked[1]):
            await self._client.poll()
        return not tracker.in_doubt and not any(tracked.hopeless_polls for tracked in tracker.live())

    def _hand_over(
        self, is_finished: bool = False, runs_left: int = 0, reason: str = "", lacks_spares: bool = False
    ) -> HandOver:
        self._jobs.standby.update_roles()
        live = self._tracker.live()
        spare_names = {
            record.name
            for record in self._context.campaign.journal_state.submissions_of(self._state.lease.id)
            if record.standby and record.standby.spare
        }
        self._context.folder.note_jobs(self._state.lease.id, self._jobs.scaler.summary())
        return HandOver(
            self._state.site.label,
            jobs=len(live),
            held_jobs=sum(self._tracker.role_of(tracked) is Role.HELD for tracked in live),
            spare_jobs=sum(tracked.job.name in spare_names for tracked in live),
            is_finished=is_finished,
            runs_left=runs_left,
            reason=reason,
            lacks_spares=lacks_spares,
        )
