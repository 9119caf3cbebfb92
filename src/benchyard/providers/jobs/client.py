"""Talks to a scheduler: submits, polls and cancels, waits out its silences, and keeps a tracker up to date."""

import asyncio
import contextlib
import dataclasses
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TypeVar

from benchyard.agent.rules.backoff import Backoff
from benchyard.errors import SiteError
from benchyard.providers.abilities import Arrays, EndReports
from benchyard.providers.base import (
    DEFAULT_ARRAY_LIMIT,
    ArrayLimitError,
    Job,
    QueueFullError,
    Scheduler,
    SchedulerUnreachableError,
    Submission,
    SubmitRejectedError,
    TooBigError,
)
from benchyard.providers.front_end import FrontEnd
from benchyard.providers.jobs.refusals import Refusals
from benchyard.providers.jobs.tracker import Clock, JobTracker, SubmissionState, TrackedJob
from benchyard.providers.queries import checked
from benchyard.providers.settings import SchedulerSite
from benchyard.transport.stopping import sleep_unless_stopped

T = TypeVar("T")

_SHORTEST_PAUSE_S = 1.0
LONGEST_BACKOFF_POLLS = 4  # the longest pause after failures, as a multiple of the site's `poll`
_WHILE_JOBS_GO = Backoff(0.25, 2.0)
_WHILE_QUEUE_DRAINS = Backoff(0.25, 5.0, factor=1.5)
_NOTHING_SUBMITTED = (ArrayLimitError, QueueFullError, SubmitRejectedError, TooBigError)


class JobListener:
    """Gets a call for each thing that happens to a `JobClient`. This base class ignores them all."""

    def silent(self, error: SchedulerUnreachableError) -> None:
        """A question got no answer."""

    def answers_again(self) -> None: ...

    def queue_is_full(self, refusal: str) -> None:
        """A submission was refused for now, and will be made again after a pause."""

    def submitting(self, submission: Submission) -> None:
        """It is about to be sent."""

    def accepted(self, submission: Submission, ids: Sequence[str]) -> None: ...

    async def catch_up(self) -> None:
        """Read what other sources, such as job logs, say of the jobs. The scheduler's answer is applied next."""

    def polled(self, jobs: Sequence[Job], took_s: float) -> None:
        """A poll that was made `took_s` ago has found these jobs."""

    def ends_reported(self, jobs: Sequence[Job]) -> None:
        """The files of these jobs show them to have ended."""

    def cancelled(self, jobs: Sequence[TrackedJob]) -> None: ...


def _no_job(tracked: TrackedJob) -> bool:
    return False


class JobClient:
    """Submits, polls and cancels the jobs whose names begin with `prefix`.

    Given the id of an `attached` job, which is the user's own, it follows only that one. Any method that asks the
    scheduler may raise SchedulerUnreachableError, except those that say that they wait.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        front: FrontEnd,
        site: SchedulerSite,
        prefix: str,
        *,
        tracker: JobTracker | None = None,
        listener: JobListener | None = None,
        attached: str | None = None,
        secrets: Mapping[str, str] | None = None,
        clock: Clock = time.monotonic,
        pause_share: float = 1.0,
    ) -> None:
        self.scheduler = scheduler
        self.front = front
        self.attached = attached
        self.tracker = tracker or JobTracker(site.lost_after, clock)
        self.refusals = Refusals(scheduler, front, clock)
        self._site = site
        self._prefix = prefix
        self._listener = listener or JobListener()
        self._secrets = secrets or {}
        self._clock = clock
        self._pause_share = pause_share  # of the time since a change was last expected, as the next pause between polls
        self._polled_at = clock()
        self._change_expected_at = clock()
        self._pause_shortened = asyncio.Event()
        self._silences = 0  # questions in a row that got no answer
        self._silent_since = 0.0
        self._array_limit = site.settings.array_limit
        self._array_room: int | None = None  # how many jobs are likely to fit, once the queue has been full
        self._last_try: asyncio.Task[list[str]] | None = None  # of `submit_when_room`

    # Silence

    @property
    def is_silent(self) -> bool:
        """Whether the scheduler has failed to answer, and no poll has worked since."""
        return self._silences > 0

    async def ask(self, question: Awaitable[T]) -> T:
        """Put a question to the scheduler, and note if it gets no answer."""
        asked_at = self._clock()
        try:
            return await question
        except SchedulerUnreachableError as error:
            if not self._silences:
                self._silent_since = asked_at
            self._silences += 1
            self._polled_at = self._clock()
            self._listener.silent(error)
            raise

    async def retry(self, question: Callable[[], Awaitable[T]], give_up: bool = False) -> T:
        """Wait until a question is answered. With `give_up`, raise SiteError after `lost_after` of silence."""
        while True:
            try:
                answer = await self.ask(question())
            except SchedulerUnreachableError as error:
                if give_up:
                    self.give_up_if_lost(error)
                await asyncio.sleep(self.pause_s())
            else:
                self._end_silence()
                return answer

    def give_up_if_lost(self, error: SchedulerUnreachableError, since: float | None = None) -> None:
        """Raise SiteError if the scheduler has been silent for the site's `lost_after`."""
        silent_s = self._clock() - (self._silent_since if since is None else since)
        if silent_s > self._site.lost_after:
            raise SiteError(f"{self._site.name}: giving up on the scheduler: {error}") from None

    def _end_silence(self) -> None:
        if self._silences:
            self._silences = 0
            self._listener.answers_again()

    # Submitting

    async def array_size(self) -> int:
        """The most jobs to ask for at once. It shrinks when the scheduler refuses an array, or its queue is full."""
        if not isinstance(self.scheduler, Arrays):
            return 1
        if not self._array_limit and not self._site.packed:
            self._array_limit = await self.ask(checked(self.scheduler.array_limit(self.front), int))
        limit = self._array_limit or DEFAULT_ARRAY_LIMIT
        return min(limit, self._array_room or limit)

    async def submit(self, submission: Submission, group: str = "") -> list[str]:
        """Try once, and return the jobs' ids. Without an answer, or if this is cancelled, the name is in doubt."""
        name = submission.name
        self.tracker.sending(name, submission.count, submission.throttle, group)
        self._listener.submitting(submission)
        submission = dataclasses.replace(submission, secrets=self._secrets)
        try:
            ids = await self.ask(checked(self.scheduler.submit(self.front, submission), list[str]))
        except _NOTHING_SUBMITTED as error:
            self.tracker.refused(name)
            self._shrink_arrays(error, submission.count)
            raise
        except BaseException:
            self.tracker.unanswered(name)
            raise
        self.tracker.accepted(name, ids)
        self._listener.accepted(submission, ids)
        self.refusals.clear()
        if self._array_room:  # after a full queue, arrays grow again step by step
            self._array_room = max(self._array_room, 2 * submission.count)
        return ids

    def _shrink_arrays(self, refusal: SiteError, count: int) -> None:
        if isinstance(refusal, QueueFullError):
            self._array_room = max(1, count // 2)
        elif isinstance(refusal, ArrayLimitError):
            if count == 1:
                raise SubmitRejectedError(str(refusal)) from None
            self._array_limit = count // 2

    async def submit_when_room(self, submission: Submission) -> list[str]:
        """Wait until a submission is accepted, and return its jobs' ids.

        A full queue is waited for until the site's `start_within`, and silence until its `lost_after`. A submission
        that got no answer is looked for before it is made again. If this is cancelled, a try that is under way goes on:
        see `finish_submission`.
        """
        pauses = Backoff(_SHORTEST_PAUSE_S, self._site.settings.poll).pauses()
        answered_at = self._clock()
        while True:
            self._last_try = asyncio.create_task(self.submit(submission))
            try:
                return await asyncio.shield(self._last_try)
            except QueueFullError as error:
                await self._count_refusal(str(error), submission)
                await asyncio.sleep(next(pauses))
                answered_at = self._clock()
            except SchedulerUnreachableError as error:
                self.give_up_if_lost(error, since=answered_at)
                if ids := await self._look_for(submission.name):
                    return ids

    async def finish_submission(self) -> list[str]:
        """Wait for the last try of `submit_when_room`, and return the ids of any jobs that it was told of.

        The submit command runs on after a Ctrl-C, and a slow one may queue its job after the polls have given it up.
        """
        if self._last_try:
            with contextlib.suppress(Exception):  # the tracker knows what a failure means
                return await self._last_try
        return []

    async def retry_while_full(self, submit: Callable[[], Awaitable[T]]) -> T:
        """Call `submit` until it raises no QueueFullError. There is no deadline: this is for a queue that we fill."""
        pauses = _WHILE_QUEUE_DRAINS.pauses()
        while True:
            try:
                return await submit()
            except QueueFullError as error:
                self._listener.queue_is_full(str(error))
            await asyncio.sleep(min(next(pauses), self._site.settings.poll))

    async def _count_refusal(self, refusal: str, submission: Submission) -> None:
        await self.retry(lambda: self.refusals.add(refusal, submission.request), give_up=True)
        self.refusals.check_deadline()
        self._listener.queue_is_full(refusal)

    async def _look_for(self, name: str) -> list[str]:
        """The jobs of a submission in doubt, once the polls have told."""
        submission = self.tracker.submissions[name]
        self.poll_soon()
        await self.wait(lambda: submission.state is not SubmissionState.IN_DOUBT, give_up=True)
        return [tracked.job.id for tracked in self.tracker.by_name().get(name, [])]

    # Polling

    def poll_soon(self) -> None:
        """Something is about to change, so the pauses between polls start short again."""
        self._change_expected_at = max(self._polled_at, self._clock() - _SHORTEST_PAUSE_S)
        self._pause_shortened.set()

    def pause_s(self) -> float:
        """From the last poll to the next. By default it is as long as all pauses before, up to the site's `poll`."""
        if self._silences:
            backoff = Backoff(2 * _SHORTEST_PAUSE_S, LONGEST_BACKOFF_POLLS * self._site.settings.poll)
            return backoff.pause_s(self._silences)
        quiet_s = self._polled_at - self._change_expected_at
        return min(max(_SHORTEST_PAUSE_S, self._pause_share * quiet_s), self._site.settings.poll)

    async def poll(self) -> list[Job]:
        """Bring the tracker up to date. Returns what the scheduler said."""
        number = self.tracker.begin_poll()
        asked_at = self._clock()
        found = await self.ask(checked(self._query(), list[Job]))
        self._end_silence()
        self._polled_at = self._clock()
        await self._listener.catch_up()
        self.tracker.polled(number, found)
        if any(tracked.hopeless_polls == 1 for tracked in self.tracker.jobs.values()):
            self.poll_soon()  # it is believed only when it is said twice
        self._listener.polled(found, self._clock() - asked_at)
        return found

    async def _query(self) -> list[Job]:
        if self.attached:
            return await self.scheduler.poll(self.front, None, [self.attached])
        return await self.scheduler.poll(self.front, self._prefix, self.tracker.worth_looking_up())

    def pause_with_end_reports_s(self) -> float:
        """For a caller that also calls `read_end_reports`, and so needs fewer polls to see jobs end."""
        if isinstance(self.scheduler, EndReports) and not self._silences:
            return self.pause_s() * self.scheduler.poll_pause_factor()
        return self.pause_s()

    async def poll_if_due(self) -> None:
        has_questions = self.tracker.jobs or self.tracker.in_doubt or self._silences
        if has_questions and self._clock() - self._polled_at >= self.pause_with_end_reports_s():
            await self.poll()

    async def poll_if_older(self, age_s: float) -> None:
        if not self._silences and self._clock() - self._polled_at >= age_s:
            await self.poll()

    async def read_end_reports(self, folder: str) -> None:
        """Learn of jobs that the files in their `folder` show to have ended. The scheduler is asked nothing."""
        begun = [tracked.job for tracked in self.tracker.jobs.values() if tracked.job.state in ("running", "suspended")]
        if not begun or self.attached or not isinstance(self.scheduler, EndReports):
            return
        if found := await checked(self.scheduler.read_ends(self.front, folder, begun), list[Job]):
            await self._listener.catch_up()
            self.tracker.learn(found)
            self._listener.ends_reported(found)

    async def wait(
        self,
        until: Callable[[], object],
        give_up: bool = False,
        after_poll: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """Poll, now and then after growing pauses, until `until()` is true. `give_up` is as for `retry`.

        `after_poll` acts on each poll's news first. It may ask the scheduler more, and silence is waited out there too.
        """
        if self._silences:
            await self._sleep_until_next_poll()
        while True:
            try:
                await self.poll()
                if after_poll:
                    await after_poll()
                if until():
                    return
            except SchedulerUnreachableError as error:
                if give_up:
                    self.give_up_if_lost(error)
            await self._sleep_until_next_poll()

    async def _sleep_until_next_poll(self) -> None:
        """`poll_soon` can bring the end of this pause forward."""
        due_at = self._clock() + self.pause_s()
        self._pause_shortened.clear()
        while await sleep_unless_stopped(self._pause_shortened, due_at - self._clock()):
            self._pause_shortened.clear()
            due_at = min(due_at, self._polled_at + self.pause_s())

    # Cancelling

    async def cancel(self, jobs: Sequence[TrackedJob]) -> None:
        if not jobs:
            return
        await self.ask(self.scheduler.cancel(self.front, [tracked.job.id for tracked in jobs]))
        for tracked in jobs:
            tracked.cancelled = True
        self._listener.cancelled(jobs)

    async def cancel_duplicates(self) -> None:
        """A submission that seemed lost may land late, and its job would take the nodes that ours waits for."""
        await self.cancel(self.tracker.duplicates())

    async def cancel_all(
        self,
        within_s: float,
        *,
        spare: Callable[[TrackedJob], bool] = _no_job,
        ends_by_itself: Callable[[TrackedJob], bool] = _no_job,
        hurry: Callable[[], bool] = lambda: False,
    ) -> list[TrackedJob]:
        """Cancel all jobs but those to `spare`, and wait until they have gone and no submission is in doubt.

        A job that `ends_by_itself` is cancelled only when the time is up, as that would spoil its record. The time is
        up after `within_s`, or once `hurry()` is true. Then this returns the jobs that are still in the queue, or
        raises SchedulerUnreachableError.
        """

        def to_go() -> list[TrackedJob]:
            return [tracked for tracked in self.tracker.in_queue() if not spare(tracked)]

        def uncancelled() -> list[TrackedJob]:
            return [tracked for tracked in to_go() if not tracked.cancelled]

        deadline = self._clock() + within_s
        pauses = _WHILE_JOBS_GO.pauses()
        while not hurry() and self._clock() <= deadline:
            with contextlib.suppress(SchedulerUnreachableError):
                await self.poll()
                all_gone = not to_go() and not self.tracker.in_doubt
                if all_gone:
                    return []
                await self.cancel([tracked for tracked in uncancelled() if not ends_by_itself(tracked)])
            await asyncio.sleep(next(pauses))
        if hurry():
            await self.cancel(uncancelled())  # before the poll, which may be cut short
        await self.poll()
        await self.cancel(uncancelled())
        return to_go()
