"""Decides when to stop waiting for room in a queue that refuses even a single job."""

import time

from benchyard.providers.abilities import SubmitLimits
from benchyard.providers.base import JobRequest, Scheduler, SubmitRejectedError, not_started
from benchyard.providers.front_end import FrontEnd
from benchyard.providers.jobs.tracker import Clock


class NoRoomError(SubmitRejectedError):
    """The queue has been full for too long, or will never have room for a job of this user."""


class Refusals:
    """Counts the refusals in a row, since a job was last accepted."""

    def __init__(self, scheduler: Scheduler, front: FrontEnd, clock: Clock = time.monotonic) -> None:
        self.count = 0
        self.advice = ""  # a sentence for the user, if there is any
        self._scheduler = scheduler
        self._front = front
        self._clock = clock
        self._last_refusal = ""
        self._first_refused_at = 0.0
        self._allowed_no_job = False

    @property
    def last(self) -> str:
        """In the scheduler's words. Empty if a job has been accepted since."""
        return self._last_refusal if self.count else ""

    def clear(self) -> None:
        self.count = 0
        self._allowed_no_job = False

    def restart_clock(self) -> None:
        self._first_refused_at = self._clock()

    async def add(self, refusal: str, request: JobRequest) -> None:
        """Raises NoRoomError if waiting cannot help."""
        scheduler = self._scheduler
        allows_no_job = isinstance(scheduler, SubmitLimits) and await scheduler.allows_no_job(self._front, refusal)
        self._last_refusal = refusal.rstrip(".")
        self.advice = "" if request.account else "If jobs here must name a project, set the site's `account`."
        # Once is not enough: the user's last job may have ended between the refusal and the look at the queue.
        if allows_no_job and self._allowed_no_job:
            advice = self.advice or f'Check that the `account` "{request.account}" may submit to this `queue`.'
            raise NoRoomError(f"a job is refused although you have no other ({self._last_refusal}). {advice}")
        self._allowed_no_job = allows_no_job
        if not self.count:
            self.restart_clock()
        self.count += 1

    def check_deadline(self) -> None:
        """Raises NoRoomError once jobs have been refused for the site's `start_within`."""
        limit_s = self._scheduler.settings.start_within
        if self.count and self._clock() - self._first_refused_at > limit_s:
            problem = not_started(f"none is accepted ({self._last_refusal})", limit_s)
            raise NoRoomError(f"{problem} {self.advice}".strip())
