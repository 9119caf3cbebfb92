"""Submits the jobs of a replay at their arrival times."""

import asyncio
import contextlib
from collections.abc import Collection
from typing import NoReturn

from benchyard.errors import SiteError
from benchyard.providers.base import (
    QueueFullError,
    SchedulerUnreachableError,
    Submission,
    SubmitRejectedError,
    TooBigError,
)
from benchyard.providers.jobs.client import JobClient
from benchyard.providers.jobs.empty_starts import EmptyStarts
from benchyard.traces.replay import sleep_job
from benchyard.traces.replay.clock import TraceClock
from benchyard.traces.replay.journal import REFUSED, JobOver, JobSubmitted, JobSubmitting, ReplayBegun, ReplayJournal
from benchyard.traces.replay.messages import ReplayMessages

# So that a slow submission does not delay the next, and a burst does not flood the front end.
_MOST_AT_ONCE = 16
# Jobs that arrive together should reach the queue in order, so a submission gets this long before the next begins.
_HEAD_START_S = 0.05
# The time is read again this often, since a sleep does not count the time for which a laptop is suspended.
_LONGEST_SLEEP_S = 5
_FINISH_WITHIN_S = 10
_FAILURES_TO_BLAME_THE_SITE = 3


class UnusableSiteError(SiteError):
    """No job gets through, so the fault is the site's and not theirs."""


def name_prefix(begun: ReplayBegun) -> str:
    """A job's name is this and its key."""
    return f"benchyard-replay-{begun.id}-"


def failure_counter(begun: ReplayBegun) -> EmptyStarts:
    """Says when so many of the first jobs have failed in the same way that the site must be at fault."""
    return EmptyStarts(min(_FAILURES_TO_BLAME_THE_SITE, len(begun.jobs) or 1))


class Submitter:
    """Submits each job that is due, in a task of its own, and journals it first. It does not follow the jobs."""

    def __init__(self, journal: ReplayJournal, client: JobClient, clock: TraceClock, messages: ReplayMessages) -> None:
        assert journal.begun
        self._journal = journal
        self._begun = journal.begun
        self._client = client
        self._clock = clock
        self._messages = messages
        self._tasks: dict[int, asyncio.Task[None]] = {}  # by the job's position
        self._slots = asyncio.Semaphore(_MOST_AT_ONCE)
        self._waiting_for_room = asyncio.Lock()  # keeps the jobs in order while the queue is full
        self._errors: asyncio.Queue[Exception] = asyncio.Queue()
        self._rejections = failure_counter(journal.begun)
        self._to_come: set[int] = set()
        self._unanswered_since: dict[int, float] = {}  # by the job's position, while none of its tries is answered

    @property
    def jobs_to_come(self) -> int:
        """How many have not arrived yet, or are still being submitted."""
        return len(self._to_come)

    @property
    def under_way(self) -> Collection[int]:
        """The positions of the jobs that are being submitted."""
        return self._tasks.keys()

    async def run(self) -> NoReturn:
        """Start each submission on time, and raise the first error of any. If this is cancelled, they go on."""
        journal = self._journal
        due = [position for position, job in enumerate(journal.jobs) if not job.is_over]
        self._to_come = set(due) - journal.in_queue
        arrivals = asyncio.create_task(self._start_on_time(sorted(self._to_come)))
        try:
            raise await self._errors.get()
        finally:
            arrivals.cancel()

    def start(self, position: int) -> asyncio.Task[None]:
        """Begin to submit a job now."""
        task = asyncio.create_task(self._submit_in_background(position))
        self._tasks[position] = task
        return task

    async def finish(self) -> None:
        """Give the submissions under way a moment to end. The others are left in doubt."""
        if self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=_FINISH_WITHIN_S)
        await self.abandon()

    async def abandon(self) -> None:
        tasks = list(self._tasks.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        self._tasks.clear()

    async def _start_on_time(self, positions: list[int]) -> None:
        for position in positions:
            await self._sleep_until(self._begun.jobs[position].submit_s)
            await asyncio.wait([self.start(position)], timeout=_HEAD_START_S)

    async def _sleep_until(self, time_s: float) -> None:
        while True:
            early_s = (time_s - self._clock.now_s()) / self._begun.speedup
            if early_s <= 0:
                return
            await asyncio.sleep(min(early_s, _LONGEST_SLEEP_S))

    async def _submit_in_background(self, position: int) -> None:
        try:
            async with self._slots:
                await self._submit_in_order(position)
        except Exception as error:
            self._errors.put_nowait(error)
            return
        finally:
            del self._tasks[position]
        self._to_come.discard(position)
        if not self._to_come:
            self._client.poll_soon()  # the replay may be over soon

    async def _submit_in_order(self, position: int) -> None:
        if not self._waiting_for_room.locked():
            with contextlib.suppress(QueueFullError):
                await self._submit_once(position)
                return
        async with self._waiting_for_room:
            await self._client.retry_while_full(lambda: self._submit_once(position))

    async def _submit_once(self, position: int) -> None:
        """Raises QueueFullError. A submission in doubt is left to the polls."""
        if self._journal.halting:
            return
        submission = self._submission(position)
        self._journal.write(JobSubmitting(position, self._clock.now_s()))
        unanswered_since = self._unanswered_since.pop(position, None)
        try:
            ids = await self._client.submit(submission)
        except SchedulerUnreachableError as error:
            if unanswered_since is None:
                unanswered_since = self._client.tracker.now
            self._unanswered_since[position] = unanswered_since
            # Polls that are answered end the client's own count of the silence.
            self._client.give_up_if_lost(error, since=unanswered_since)
            self._messages.in_doubt(error)
            self._client.poll_soon()
        except TooBigError as error:
            self._record_refusal(position, error)
        except SubmitRejectedError as error:
            self._record_refusal(position, error)
            if self._rejections.add() and not self._journal.any_submitted:
                problem = f"{self._begun.site} has taken no job: {str(error).rstrip('.')}."
                advice = "Check the site's `queue`, `account` and `options`, or raise --speedup for shorter jobs."
                raise UnusableSiteError(f"{problem} {advice}") from None
        else:
            self._journal.write(JobSubmitted(position, self._clock.now_s(), ids[0]))

    def _submission(self, position: int) -> Submission:
        begun = self._begun
        job = begun.jobs[position]
        key = self._journal.key(position)
        left_s = max(0.0, job.duration_s - self._journal.jobs[position].ran_s)
        return Submission(
            name_prefix(begun) + key,
            sleep_job.request(self._client.scheduler.site, job, begun.unit, begun.speedup),
            script=f"{begun.folder}/{sleep_job.SCRIPT}",
            folder=begun.folder,
            arguments=(key, f"{left_s / begun.speedup:.4f}"),
        )

    def _record_refusal(self, position: int, error: SiteError) -> None:
        record = JobOver(position, REFUSED, self._clock.now_s(), reason=str(error))
        self._journal.write(record)
        self._messages.job_over(record)
