"""How a job that has left the queue ended, from its own notes and from what the scheduler says. Either may lag."""

from benchyard.providers.base import Job
from benchyard.traces.replay.clock import TraceClock
from benchyard.traces.replay.journal import DONE, LOST, STOPPED, JobOver, ReplayJournal
from benchyard.traces.replay.sleep_job import JobNotes

# On a network file system, the notes of a job that ended well may show this late.
_NOTES_SHOW_WITHIN_S = 120
# A scheduler may submit a job anew, under the same name, if it could not launch it on its nodes.
_RESUBMITTED_WITHIN_S = 10


def wait_for_more_s(job: Job | None, notes: JobNotes | None, is_halting: bool, lost_after_s: float) -> float:
    """For how long after its end more may be learnt of a job whose notes do not say that it is done.

    `job` is None if the scheduler has forgotten it.
    """
    if job and job.verdict == "node" and not notes:
        return _RESUBMITTED_WITHIN_S
    may_have_ended_well = job.verdict == "done" if job else not is_halting
    return min(_NOTES_SHOW_WITHIN_S, lost_after_s) if may_have_ended_well else 0


def ending_of(
    position: int, job_id: str, job: Job | None, notes: JobNotes | None, journal: ReplayJournal, clock: TraceClock
) -> JobOver:
    """The record of a job's end."""
    assert journal.begun
    start_s = clock.time_s(notes.start) if notes else None
    end_s = _end_s(job, notes, journal.begun.jobs[position].duration_s, clock)
    shares = notes.shares if notes else {}
    if notes and notes.done:
        return JobOver(position, DONE, end_s, start_s, job_id, shares)
    if journal.halting:
        halted_s = journal.halting.time_s
        ended_by_itself = job is not None and job.verdict not in ("cancelled", "unknown") and end_s < halted_s
        if not ended_by_itself:
            if start_s is not None and start_s >= halted_s:
                start_s = None  # it began only after the clock had stopped
            return JobOver(position, STOPPED, min(end_s, halted_s), start_s, job_id, shares)
    if not job:
        return JobOver(position, LOST, end_s, start_s, job_id, shares, f"job {job_id} has vanished")
    if job.verdict in ("done", "unknown"):
        return JobOver(position, LOST, end_s, start_s, job_id, shares, f"{job}, but left no times")
    return JobOver(position, job.verdict, end_s, start_s, job_id, shares, str(job))


def _end_s(job: Job | None, notes: JobNotes | None, duration_s: float, clock: TraceClock) -> float:
    if not notes:
        return clock.now_s()
    if notes.end:
        return clock.time_s(notes.end)
    # It was killed outright. Only the scheduler knows when, and only to the second.
    lasted_s = duration_s
    if job and "wall_s" in job.usage:
        lasted_s = min(lasted_s, job.usage["wall_s"] * clock.speedup)
    return min(clock.now_s(), clock.time_s(notes.start) + lasted_s)
