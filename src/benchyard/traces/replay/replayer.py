"""Submits a trace's jobs on time and hears how they end, over one connection to the front end."""

import asyncio
import contextlib
import logging
import time
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from benchyard.errors import SiteError, shorten
from benchyard.providers import base
from benchyard.providers.base import (
    QueueFullError,
    SchedulerUnreachableError,
    Submission,
    SubmitRejectedError,
    TooBigError,
)
from benchyard.providers.front_end import FrontEnd
from benchyard.traces.replay import sleep_job
from benchyard.traces.replay.journal import (
    DONE,
    LOST,
    REFUSED,
    STOPPED,
    Halted,
    Halting,
    Journal,
    Over,
    Started,
    Submitted,
    Submitting,
)

log = logging.getLogger("benchyard")

_MOST_SUBMITTING = 16
# Jobs that arrive together should reach the queue in order, so a submission gets this long before the next begins.
_HEAD_START_S = 0.05
_SUBMISSIONS_END_WITHIN_S = 10
_NOTES_SHOW_WITHIN_S = 120
# OAR submits a job anew, under the same name, if it could not launch it on its nodes.
_RESUBMITTED_WITHIN_S = 10
_MOST_FALSE_STARTS = 3
_MOST_WARNINGS = 20
_PROGRESS_EVERY_S = 10


class UnfitError(SiteError):
    """No job gets through, so the fault is the site's and not theirs."""


class Replayer:
    """It starts from the journal alone, so to reconnect is to resume. `ahead_s` is the front end's lead in time."""

    def __init__(self, journal: Journal, scheduler: Any, shell: FrontEnd, ahead_s: float) -> None:
        assert journal.begun
        self._journal = journal
        self._begun = journal.begun
        self._site = scheduler.site
        self._scheduler = scheduler
        self._shell = shell
        self._ahead_s = ahead_s
        self._prefix = f"benchyard-replay-{journal.begun.id}-"
        self._submitting: dict[int, asyncio.Task[None]] = {}
        self._slots = asyncio.Semaphore(_MOST_SUBMITTING)
        self._line = asyncio.Lock()
        self._due = 0
        self._wake = asyncio.Event()
        self._fault: BaseException | None = None
        self._missed_at: dict[int, float] = {}
        self._rejections = 0
        self._warnings = 0
        self._any_started = any(turn.start_s is not None for course in journal.courses for turn in course.turns)
        self._false_starts = 0
        self._enough = min(_MOST_FALSE_STARTS, len(journal.courses) or 1)
        self._heard = self._told = time.monotonic()
        self._said = ""

    async def play(self) -> None:
        """Until every job is over. If this is cancelled, submissions go on until `halt` or `leave`."""
        journal = self._journal
        if not journal.clock:
            journal.write(Started(time.time() + self._ahead_s, journal.latest_s))
        due = [at for at, course in enumerate(journal.courses) if not course.is_over and at not in journal.out]
        self._due = len(due)
        began = time.monotonic()
        if journal.out:
            with contextlib.suppress(SchedulerUnreachableError):
                await self._survey()
        arrivals = asyncio.create_task(self._arrivals(due))
        try:
            while True:
                # Jobs time themselves, so all that a long pause delays is our own end.
                with contextlib.suppress(TimeoutError):
                    pause_s = min(self._site.poll, max(1, (time.monotonic() - began) / 20))
                    await asyncio.wait_for(self._wake.wait(), pause_s)
                self._wake.clear()
                if self._fault:
                    raise self._fault
                try:
                    live = await self._survey()
                except SchedulerUnreachableError as error:
                    self._bear(error)
                    continue
                if not (self._due or journal.out or live):
                    journal.write(Halted())
                    return
                self._tell_progress(live)
        finally:
            arrivals.cancel()

    async def halt(self) -> None:
        """Take every job out of the queue, and stop the clock."""
        journal = self._journal
        if not journal.clock:
            return
        if not journal.halting:
            journal.write(Halting(self._now_s()))
        if self._submitting:
            await asyncio.wait(self._submitting.values(), timeout=_SUBMISSIONS_END_WITHIN_S)
        self.leave()
        pause_s = 0.2
        began = time.monotonic()
        while True:
            try:
                if not (live := await self._survey()) and not journal.out:
                    journal.write(Halted())
                    return
                await self._scheduler.cancel(self._shell, [job.id for job in live])
                if time.monotonic() - began > self._site.lost_after and live:
                    raise SiteError(f"{self._site.name}: job {live[0].id} is cancelled, but is still in the queue.")
            except SchedulerUnreachableError as error:
                self._bear(error)
            await asyncio.sleep(min(pause_s, self._site.poll))
            pause_s = min(pause_s * 1.5, 5)

    def leave(self) -> None:
        for task in self._submitting.values():
            task.cancel()
        self._submitting.clear()

    def _time_s(self, epoch: float) -> float:
        clock = self._journal.clock
        assert clock
        return clock.time_s + (epoch - clock.epoch) * self._begun.speedup

    def _now_s(self) -> float:
        return self._time_s(time.time() + self._ahead_s)

    def _key(self, at: int) -> str:
        return f"{at}-{len(self._journal.courses[at].turns)}"

    async def _arrivals(self, due: Sequence[int]) -> None:
        for at in due:
            while (early_s := (self._begun.jobs[at].submit_s - self._now_s()) / self._begun.speedup) > 0:
                await asyncio.sleep(min(early_s, 5))
            await asyncio.wait([self._start(at)], timeout=_HEAD_START_S)

    def _start(self, at: int, again: bool = False) -> asyncio.Task[None]:
        async def submit() -> None:
            try:
                async with self._slots:
                    if not self._journal.halting:
                        await self._submit(at)
            except Exception as error:
                self._fault = error
                self._wake.set()
            finally:
                self._due -= not again
                self._submitting.pop(at, None)

        self._submitting[at] = asyncio.create_task(submit())
        return self._submitting[at]

    async def _submit(self, at: int) -> None:
        if not self._line.locked() and await self._offer(at):
            return
        async with self._line:  # keeps their order while the queue is full
            pause_s = 0.25
            while not self._journal.halting and not await self._offer(at):
                await asyncio.sleep(min(pause_s, self._site.poll))
                pause_s = min(pause_s * 1.5, 5)

    async def _offer(self, at: int) -> bool:
        """False if the queue is full. A submission in doubt is left to the next survey."""
        begun = self._begun
        key = self._key(at)
        job = begun.jobs[at]
        left_s = max(0.0, begun.jobs[at].duration_s - self._journal.courses[at].ran_s)
        request = sleep_job.request(self._site, job, begun.unit, begun.speedup)
        script = f"{begun.folder}/{sleep_job.SCRIPT}"
        arguments = (key, f"{left_s / begun.speedup:.4f}")
        self._journal.write(Submitting(at, self._now_s()))
        try:
            submission = Submission(self._prefix + key, request, script, begun.folder, arguments=arguments)
            ids = await self._scheduler.submit(self._shell, submission, {})
        except QueueFullError as error:
            self._say(f"waiting to submit: {error}")
            return False
        except SchedulerUnreachableError as error:
            self._say(f"a submission is in doubt, and will be looked for: {error}")
        except (SubmitRejectedError, TooBigError) as error:
            self._end(Over(at, REFUSED, self._now_s(), reason=str(error)))
            self._rejections += isinstance(error, SubmitRejectedError)
            if not self._journal.any_submitted and self._rejections >= self._enough:
                advice = "Check the site's `queue`, `account` and `options`, or raise --speedup for shorter jobs."
                raise UnfitError(f"{self._site.name} has taken no job: {str(error).rstrip('.')}. {advice}") from None
        else:
            self._journal.write(Submitted(at, self._now_s(), ids[0]))
        return True

    async def _survey(self) -> list[base.Job]:
        """Bring the journal up to date, and return our jobs that are still in the queue."""
        journal = self._journal
        shell = self._shell
        watched = {at: self._prefix + self._key(at) for at in sorted(journal.out - self._submitting.keys())}
        listed = await self._scheduler.poll(shell, self._prefix)
        self._heard = time.monotonic()
        live = [job for job in listed if job.state != "ended"]
        named = {job.name: job for job in (*listed, *live)}
        copies = Counter(job.name for job in live)
        # After the queue, so that a job that ends in between is seen in one or the other.
        notes = await self._notes([at for at, name in watched.items() if copies[name] != 1])
        unwanted = []
        gone = []
        for at, name in watched.items():
            course = journal.courses[at]
            found = named.get(name)
            noted = notes.get(at)
            if not course.id and (known := noted or found):
                journal.write(Submitted(at, course.submitting_s, known.id))
            elif found and copies[name] == 1 and found.id != course.id:
                journal.write(Submitted(at, course.submitting_s, found.id))
            if copies[name]:
                self._missed_at.pop(at, None)
            if not course.id and journal.halting:
                journal.write(Over(at, STOPPED, journal.halting.time_s))
            elif not course.id:
                self._start(at, again=True)
            elif found and found.hopeless:
                self._end(Over(at, REFUSED, self._now_s(), id=found.id, reason=f"it can never start: {found.reason}"))
            elif not copies[name]:
                gone.append(at)
            elif noted:
                unwanted += [job.id for job in live if job.name == name and job.id != noted.id]
        await self._conclude(gone, notes, {job.id: job for job in listed})
        wanted = {self._prefix + self._key(at) for at in journal.out}
        await self._scheduler.cancel(shell, unwanted + [job.id for job in live if job.name not in wanted])
        return live

    async def _notes(self, jobs: Collection[int]) -> dict[int, sleep_job.Notes]:
        paths = {f"{self._begun.folder}/{self._key(at)}.notes": at for at in jobs}
        texts = await self._shell.read(paths) if paths else {}
        return {paths[path]: noted for path, text in texts.items() if (noted := sleep_job.notes(text))}

    async def _conclude(
        self, gone: Sequence[int], notes: dict[int, sleep_job.Notes], known: dict[str, base.Job]
    ) -> None:
        ids = {at: notes[at].id if at in notes else str(self._journal.courses[at].id) for at in gone}
        unclear = [ids[at] for at in gone if not (at in notes and notes[at].done) and ids[at] not in known]
        known = known | {job.id: job for job in await self._scheduler.look_up(self._shell, unclear)}
        self._any_started |= bool(notes)
        for at in gone:
            noted = notes.get(at)
            job = known.get(ids[at])
            if (noted and noted.done) or not self._may_yet_tell(at, job, bool(noted)):
                self._end(self._outcome(at, ids[at], noted, job))
                self._false_starts += bool(job and job.verdict in ("done", "failed"))
        if not (self._any_started or self._journal.halting) and self._false_starts >= self._enough:
            advice = f"The nodes must see {self._begun.folder}: if they do not, set a shared `root`."
            raise UnfitError(f"{self._site.name}: jobs end without a sign of having run. {advice}")

    def _may_yet_tell(self, at: int, job: base.Job | None, started: bool) -> bool:
        """On a network file system, the notes of a job that ended well may show late."""
        waited_s = time.monotonic() - self._missed_at.setdefault(at, time.monotonic())
        if job and job.state != "ended":
            del self._missed_at[at]
            return True
        if job and job.verdict == "node" and not started:
            return waited_s < _RESUBMITTED_WITHIN_S
        ended_well = job.verdict == "done" if job else not self._journal.halting
        return ended_well and waited_s < min(_NOTES_SHOW_WITHIN_S, self._site.lost_after)

    def _outcome(self, at: int, id: str, noted: sleep_job.Notes | None, job: base.Job | None) -> Over:
        halting = self._journal.halting
        shares = noted.shares if noted else {}
        start_s = self._time_s(noted.start) if noted else None
        end_s = self._now_s()
        if noted and noted.end:
            end_s = self._time_s(noted.end)
        elif start_s is not None:  # killed outright: only the scheduler knows when, and only to the second
            lasted_s = job.usage["wall_s"] * self._begun.speedup if job and "wall_s" in job.usage else end_s - start_s
            end_s = min(end_s, start_s + min(lasted_s, self._begun.jobs[at].duration_s))
        if noted and noted.done:
            return Over(at, DONE, end_s, start_s, id, shares)
        if halting and (not job or job.verdict in ("cancelled", "unknown") or end_s >= halting.time_s):
            began = start_s is not None and start_s < halting.time_s
            return Over(at, STOPPED, min(end_s, halting.time_s), start_s if began else None, id, shares)
        status = job.verdict if job and job.verdict not in ("done", "unknown") else LOST
        reason = str(job) + ", but left no times" * (status == LOST) if job else f"job {id} has vanished"
        return Over(at, status, end_s, start_s, id, shares, reason)

    def _end(self, over: Over) -> None:
        self._journal.write(over)
        self._missed_at.pop(over.job, None)
        if over.status not in (DONE, STOPPED):
            self._warnings += 1
            job = self._begun.jobs[over.job]
            fate = "is refused" if over.status == REFUSED else "did not finish"
            if self._warnings <= _MOST_WARNINGS:
                more = " job.csv will list any more such jobs." * (self._warnings == _MOST_WARNINGS)
                log.warning(
                    f"{self._begun.source}:{job.line}: job {shorten(job.id)} {fate}: {over.reason.rstrip('.')}.{more}"
                )

    def _bear(self, error: SchedulerUnreachableError) -> None:
        if time.monotonic() - self._heard > self._site.lost_after:
            raise SiteError(f"{self._site.name}: giving up on the scheduler: {error}") from None
        self._say(f"waiting for the scheduler to answer: {error}")

    def _say(self, text: str) -> None:
        if text != self._said:
            self._said = text
            log.info(f"{self._site.name}: {text}")

    def _tell_progress(self, live: Collection[base.Job]) -> None:
        if time.monotonic() - self._told > _PROGRESS_EVERY_S:
            self._told = time.monotonic()
            waiting = sum(job.state == "waiting" for job in live)
            over = sum(course.is_over for course in self._journal.courses)
            self._say(f"{self._due:,} to come, {waiting:,} waiting, {len(live) - waiting:,} running, {over:,} over.")
