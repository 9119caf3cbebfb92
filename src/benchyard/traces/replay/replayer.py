"""Plays a replay over one connection to the front end, and keeps its journal up to date with the job tracker."""

import time
from collections.abc import Collection, Sequence

from benchyard.errors import SiteError
from benchyard.providers.base import Scheduler
from benchyard.providers.front_end import FrontEnd
from benchyard.providers.jobs.client import JobClient
from benchyard.providers.jobs.tracker import Clock, SubmissionState, TrackedJob
from benchyard.traces.replay import endings, sleep_job
from benchyard.traces.replay.clock import TraceClock
from benchyard.traces.replay.journal import (
    REFUSED,
    STOPPED,
    JobOver,
    JobSubmitted,
    ReplayHalted,
    ReplayHalting,
    ReplayJournal,
)
from benchyard.traces.replay.messages import ReplayMessages
from benchyard.traces.replay.sleep_job import JobNotes
from benchyard.traces.replay.submitter import Submitter, UnusableSiteError, failure_counter, name_prefix
from benchyard.transport.stopping import first_to_finish

# Only a poll shows that the last job is over, so the pause before it adds this share to a replay's length at most.
_PAUSE_SHARE = 1 / 20


class Replayer:
    """Has a trace's jobs submitted, and records how they end. Always call `close`.

    It starts from the journal alone, so to reconnect is to resume.
    A submission that was in doubt may lead to several *copies* of a job, which have the same name. Only one can run.
    """

    def __init__(
        self,
        journal: ReplayJournal,
        scheduler: Scheduler,
        front: FrontEnd,
        front_end_time: Clock,
        clock: Clock = time.monotonic,
    ) -> None:
        assert journal.begun
        self._journal = journal
        self._begun = journal.begun
        self._site = scheduler.site
        self._clock = TraceClock(journal, front_end_time)
        self._messages = ReplayMessages(journal.begun)
        self._client = JobClient(
            scheduler,
            front,
            scheduler.site,
            name_prefix(journal.begun),
            listener=self._messages,
            clock=clock,
            pause_share=_PAUSE_SHARE,
        )
        self._tracker = self._client.tracker
        self._submitter = Submitter(journal, self._client, self._clock, self._messages)
        self._any_started = any(end.start_s is not None for job in journal.jobs for end in job.ends)
        self._empty_starts = failure_counter(journal.begun)
        for position in journal.in_queue:
            self._track_as_in_journal(position)

    async def play(self) -> None:
        """Until every job is over. If this is cancelled, the submissions under way go on until `halt` or `close`."""
        self._clock.start()
        following = self._client.wait(until=self._is_finished, after_poll=self._review, give_up=True)
        await first_to_finish(self._submitter.run(), following)
        self._journal.write(ReplayHalted())

    async def halt(self) -> None:
        """Take every job out of the queue, and stop the clock."""
        journal = self._journal
        if not journal.clock:
            return
        if not journal.halting:
            journal.write(ReplayHalting(self._clock.now_s()))
        await self._submitter.finish()
        still_there = await self._client.retry(lambda: self._client.cancel_all(self._site.lost_after), give_up=True)
        if still_there:
            raise SiteError(f"{self._site.name}: job {still_there[0].job.id} is cancelled, but is still in the queue.")
        self._client.poll_soon()
        await self._client.wait(until=self._is_queue_empty, after_poll=self._review, give_up=True)
        journal.write(ReplayHalted())

    async def close(self) -> None:
        await self._submitter.abandon()

    def _is_finished(self) -> bool:
        return not self._submitter.jobs_to_come and self._is_queue_empty()

    def _is_queue_empty(self) -> bool:
        return not self._journal.in_queue and not self._tracker.in_queue()

    def _name(self, position: int) -> str:
        return name_prefix(self._begun) + self._journal.key(position)

    def _track_as_in_journal(self, position: int) -> None:
        name = self._name(position)
        job_id = self._journal.jobs[position].id
        self._tracker.sending(name)
        if job_id:
            self._tracker.accepted(name, [job_id])
        else:
            self._tracker.unanswered(name)

    async def _review(self) -> None:
        """After a poll: journal what it showed, and cancel the jobs that are not wanted."""
        by_name = self._tracker.by_name()
        positions = sorted(self._journal.in_queue.difference(self._submitter.under_way))
        copies = {position: by_name.get(self._name(position), []) for position in positions}
        # Notes are read after the queue, so that a job that ends in between is seen in one or the other.
        notes = await self._read_notes([position for position in positions if len(_listed(copies[position])) != 1])
        if notes:
            self._any_started = True
        duplicates = []
        for position in positions:
            duplicates += self._review_job(position, copies[position], notes.get(position))
        self._check_that_jobs_run()
        await self._client.cancel(duplicates)
        await self._clear_away_jobs_that_are_over()
        self._show_progress()

    async def _read_notes(self, positions: Collection[int]) -> dict[int, JobNotes]:
        """Those that are there."""
        if not positions:
            return {}
        folder = self._begun.folder
        position_of = {sleep_job.notes_path(folder, self._journal.key(position)): position for position in positions}
        found = {}
        for path, text in (await self._client.front.read(position_of)).items():
            if notes := sleep_job.parse_notes(text):
                found[position_of[path]] = notes
        return found

    def _review_job(self, position: int, copies: Sequence[TrackedJob], notes: JobNotes | None) -> list[TrackedJob]:
        """Returns the copies of the job to cancel."""
        self._update_id(position, copies, notes)
        job_id = self._journal.jobs[position].id
        if not job_id:
            self._submit_again_if_lost(position)
            return []
        listed = _listed(copies)
        if not listed:
            self._conclude(position, job_id, notes)
        elif listed[-1].is_hopeless:
            job = listed[-1].job
            reason = f"it can never start: {job.reason}"
            self._record_end(JobOver(position, REFUSED, self._clock.now_s(), id=job.id, reason=reason))
        elif notes:
            return [tracked for tracked in listed if tracked.job.id != notes.id and not tracked.cancelled]
        return []

    def _update_id(self, position: int, copies: Sequence[TrackedJob], notes: JobNotes | None) -> None:
        """Journal which copy is the job: the one that wrote its notes, or else the only one in the queue."""
        replayed = self._journal.jobs[position]
        listed = _listed(copies)
        if notes:
            job_id = notes.id
        elif len(listed) == 1:
            job_id = listed[0].job.id
        elif copies and not replayed.id:
            job_id = (listed or copies)[-1].job.id
        else:
            return
        if job_id != replayed.id:
            self._journal.write(JobSubmitted(position, replayed.submitting_s, job_id))
            self._track_as_in_journal(position)

    def _submit_again_if_lost(self, position: int) -> None:
        """For a job of which neither the scheduler nor any notes tell."""
        submission = self._tracker.submissions.get(self._name(position))
        if submission and submission.state is SubmissionState.IN_DOUBT:
            return
        if self._journal.halting:
            self._record_end(JobOver(position, STOPPED, self._journal.halting.time_s))
        else:
            self._submitter.start(position)

    def _conclude(self, position: int, job_id: str, notes: JobNotes | None) -> None:
        """Record the end of a job that is not in the queue, unless more may still be learnt of it."""
        tracked = self._tracker.track(job_id, name=self._name(position))
        job = None if tracked.vanished else tracked.job
        if not (notes and notes.done):
            wait_s = endings.wait_for_more_s(job, notes, bool(self._journal.halting), self._site.lost_after)
            if not tracked.has_ended or self._tracker.now - tracked.changed_at < wait_s:
                return
        self._record_end(endings.ending_of(position, job_id, job, notes, self._journal, self._clock))
        if not notes and job and job.verdict in ("done", "failed"):
            self._empty_starts.add()

    def _record_end(self, record: JobOver) -> None:
        self._journal.write(record)
        self._messages.job_over(record)

    def _check_that_jobs_run(self) -> None:
        if self._empty_starts.too_many and not self._any_started and not self._journal.halting:
            advice = f"The nodes must see {self._begun.folder}: if they do not, set a shared `root`."
            raise UnusableSiteError(f"{self._site.name}: jobs end without a sign of having run. {advice}")

    async def _clear_away_jobs_that_are_over(self) -> None:
        """Cancel those that the scheduler still has, such as a late copy, and stop tracking the others."""
        wanted = {self._name(position) for position in self._journal.in_queue}
        to_cancel = []
        over = set()
        for name, copies in self._tracker.by_name().items():
            if name in wanted:
                continue
            if listed := _listed(copies):
                to_cancel += [tracked for tracked in listed if not tracked.cancelled]
            else:
                over.add(name)
        self._tracker.forget(over)
        await self._client.cancel(to_cancel)

    def _show_progress(self) -> None:
        if self._messages.is_progress_due and not self._journal.halting and not self._is_finished():
            in_queue = [tracked.job for tracked in self._tracker.in_queue()]
            over = len([job for job in self._journal.jobs if job.is_over])
            self._messages.progress(self._submitter.jobs_to_come, in_queue, over)


def _listed(copies: Sequence[TrackedJob]) -> list[TrackedJob]:
    """Those that the last poll showed to be in the queue."""
    return [tracked for tracked in copies if tracked.was_listed and not tracked.misses and not tracked.has_ended]
