"""What a replay tells the user while it runs."""

import logging
import time
from collections.abc import Sequence

from benchyard.errors import shorten
from benchyard.providers.base import Job, SchedulerUnreachableError
from benchyard.providers.jobs.client import JobListener
from benchyard.traces.replay.journal import DONE, REFUSED, STOPPED, JobOver, ReplayBegun

log = logging.getLogger("benchyard")

# A trace may have thousands of jobs that fail alike.
_MOST_WARNINGS = 20
_PROGRESS_EVERY_S = 10


class ReplayMessages(JobListener):
    """Logs a replay's waits, its progress and the jobs that fail, without repeating itself."""

    def __init__(self, begun: ReplayBegun) -> None:
        self._begun = begun
        self._last_status = ""
        self._warnings = 0
        self._progress_shown_at = time.monotonic()

    def silent(self, error: SchedulerUnreachableError) -> None:
        self._status(f"waiting for the scheduler to answer: {error}")

    def queue_is_full(self, refusal: str) -> None:
        self._status(f"waiting to submit: {refusal}")

    def in_doubt(self, error: SchedulerUnreachableError) -> None:
        self._status(f"a submission is in doubt, and will be looked for: {error}")

    def job_over(self, record: JobOver) -> None:
        if record.status in (DONE, STOPPED) or self._warnings >= _MOST_WARNINGS:
            return
        self._warnings += 1
        job = self._begun.jobs[record.job]
        what = "is refused" if record.status == REFUSED else "did not finish"
        warning = f"{self._begun.source}:{job.line}: job {shorten(job.id)} {what}: {record.reason.rstrip('.')}."
        if self._warnings == _MOST_WARNINGS:
            warning += " job.csv will list any more such jobs."
        log.warning(warning)

    @property
    def is_progress_due(self) -> bool:
        return time.monotonic() - self._progress_shown_at > _PROGRESS_EVERY_S

    def progress(self, to_come: int, in_queue: Sequence[Job], over: int) -> None:
        self._progress_shown_at = time.monotonic()
        waiting = len([job for job in in_queue if job.state == "waiting"])
        running = len(in_queue) - waiting
        self._status(f"{to_come:,} to come, {waiting:,} waiting, {running:,} running, {over:,} over.")

    def _status(self, text: str) -> None:
        if text != self._last_status:
            self._last_status = text
            log.info(f"{self._begun.site}: {text}")
