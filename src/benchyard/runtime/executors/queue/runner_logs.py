"""Decides when a job runner, and then its job, is over. Pure.

A job's state comes from the scheduler and from its runner's log, and either may lag. So each is given time to catch
up with the other. Times are on a `ReadingClock`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from benchyard.providers.base import Job
from benchyard.providers.jobs.phases import PhaseEvent
from benchyard.providers.jobs.shapes import jobs_last
from benchyard.providers.jobs.tracker import POLLS_TO_BE_SURE, JobTracker, TrackedJob
from benchyard.providers.settings import SchedulerSite
from benchyard.runtime.executors.queue.order_queues import AttemptKey
from benchyard.transport.events import AttemptEnded, RunnerLeft, RunnerStarted, SecretsWanted

# For the shared disk to show a job's last lines: where few can be missing, and where it must have written some.
_LAG_S = 3.0
_LONG_LAG_S = 60.0
_LONGEST_TICK_S = 10.0  # a longer gap between two readings is our own pause


class ReadingClock:
    """A clock that runs only while we read the logs. So a job never seems silent because we were disconnected."""

    def __init__(self, real_now: float) -> None:
        self._now = 0.0
        self._ticked_at = real_now

    def __call__(self) -> float:
        return self._now

    def tick(self, real_now: float) -> None:
        """All logs have been read once more."""
        self._now += min(real_now - self._ticked_at, _LONGEST_TICK_S)
        self._ticked_at = real_now

    def skip(self, duration_s: float) -> None:
        self._now += duration_s


@dataclass(eq=False)
class RunnerLog:
    """What one job runner's log has said. A job that is restarted, or entered again, has several."""

    name: str
    written_at: float
    # The tracker's count when its first line was read, and again at its last. An older poll may not know of that line.
    polls_begun: int
    job_id: str = ""  # empty if only its claims have shown so far
    hosts: tuple[str, ...] = ()
    # The attempts under way, and whether each had the job's whole wall time.
    open: dict[AttemptKey, bool] = field(default_factory=dict)
    held: dict[AttemptKey, AttemptEnded] = field(default_factory=dict)  # ends that wait for the scheduler's verdict
    left: RunnerLeft | None = None
    wants_secrets: SecretsWanted | None = None
    has_worked: bool = False

    @property
    def queue(self) -> str:
        return self.name.partition(".")[0]

    @property
    def reason_to_leave(self) -> str | None:
        """In the runner's own words, if it gave any."""
        return self.left.detail if self.left else None


@dataclass(frozen=True)
class RunnerEnd:
    """A job runner is over."""

    log: RunnerLog
    job: Job  # with the verdict that explains the runner's end
    cancelled: bool  # by us


@dataclass(frozen=True)
class JobEnd:
    """A job is over, and so are all its runners."""

    tracked: TrackedJob
    log_names: Sequence[str]


class RunnerLogs:
    """The logs of a lease's job runners that are not yet over. It keeps the phases of their jobs up to date."""

    def __init__(self, site: SchedulerSite, tracker: JobTracker, clock: ReadingClock) -> None:
        self.logs: dict[str, RunnerLog] = {}
        self._tracker = tracker
        self._clock = clock
        self._packed = site.packed
        self._lost_after_s = site.lost_after
        self._attached = bool(site.settings.job)  # the job is the user's, and outlives any runner
        self._jobs_last = jobs_last(site)  # a job outlives a runner that had no more to do
        self._written: set[RunnerLog] = set()
        self._log_names: dict[str, list[str]] = {}  # by job

    def named(self, name: str) -> RunnerLog:
        if name not in self.logs:
            self.logs[name] = RunnerLog(name, self._clock(), self._tracker.polls_begun)
        return self.logs[name]

    # What the logs say

    def written(self, log: RunnerLog) -> None:
        """The log has gained lines. An empty line counts, as it is the runner's heartbeat."""
        self._written.add(log)

    def all_read(self, real_now: float) -> None:
        self._clock.tick(real_now)
        while self._written:
            self._written.pop().written_at = self._clock()

    def started(self, log: RunnerLog, event: RunnerStarted) -> None:
        if not event.job or log.job_id:
            return
        log.job_id = event.job
        log.hosts = event.hosts
        self._log_names.setdefault(event.job, []).append(log.name)
        tracked = self._tracker.track(event.job, log.queue)
        tracked.unsettled += 1
        self._tracker.seen_running(tracked, event.hosts)

    def began(self, log: RunnerLog) -> None:
        log.has_worked = True
        if not self._packed:
            self._tracker.advance(self._job_of(log), PhaseEvent.FILLED)

    def left(self, log: RunnerLog, event: RunnerLeft) -> None:
        log.left = event
        log.polls_begun = self._tracker.polls_begun
        job_stays = self._attached or (self._jobs_last and event.cause in ("idle", "stop"))
        if not job_stays:
            phase_event = PhaseEvent.SIGNALLED if event.cause == "signal" else PhaseEvent.FINISHED
            self._tracker.advance(self._job_of(log), phase_event)

    def _job_of(self, log: RunnerLog) -> TrackedJob:
        """The job that a log belongs to. Until the log names it, that is a stand-in which counts as running."""
        tracked = self._tracker.jobs.get(log.job_id)
        return tracked or TrackedJob(Job(log.job_id, "", "running"), log.queue, log.written_at)

    # What is over

    def take_ended_runners(self) -> list[RunnerEnd]:
        ends = []
        for log in list(self.logs.values()):
            tracked = self._job_of(log)
            if job := self._end_of(log, tracked):
                del self.logs[log.name]
                tracked.unsettled -= 1
                ends.append(RunnerEnd(log, job, tracked.cancelled))
        return ends

    def take_ended_jobs(self) -> list[JobEnd]:
        ends = []
        for tracked in self._tracker.ended():
            no_log_to_come = tracked.cancelled or tracked.has_started or self._has_had_time_to_show(tracked)
            if no_log_to_come and not tracked.unsettled:
                self._tracker.remove(tracked.job.id)
                ends.append(JobEnd(tracked, self._log_names.pop(tracked.job.id, [])))
        return ends

    def _end_of(self, log: RunnerLog, tracked: TrackedJob) -> Job | None:
        """The job as it explains a runner's end. None while the runner is not over, or the verdict is yet to come."""
        job = tracked.job
        if log.left and not log.open:
            return job
        if job.state == "ended":
            return job if log.left or self._has_had_time_to_show(tracked) else None
        polls = self._tracker.polls_since(log.polls_begun)
        if job.state == "waiting" and polls and not job.is_starting:
            self._tracker.advance(tracked, PhaseEvent.REQUEUED)
            return replace(job, verdict="preempted", reason="it was put back in the queue")
        if log.left and self._jobs_last and polls >= POLLS_TO_BE_SURE:
            return job
        if job.state == "running" and self._clock() - max(log.written_at, tracked.changed_at) > self._lost_after_s:
            return self._end_of_silent(log, tracked, polls)
        return None

    def _end_of_silent(self, log: RunnerLog, tracked: TrackedJob, polls: int) -> Job | None:
        # A runner that has left may wait long for its verdict, so it is given up only while the scheduler answers.
        if log.left and (polls < POLLS_TO_BE_SURE or tracked.misses):
            return None
        if not self._attached:
            self._tracker.advance(tracked, PhaseEvent.WENT_SILENT)
        if log.left:
            return tracked.job
        return replace(tracked.job, verdict="node", reason=f"it has written nothing for {self._lost_after_s:g} s")

    def _has_had_time_to_show(self, tracked: TrackedJob) -> bool:
        """Whether to stop waiting for the log of a job that has ended, which a shared disk may show late.

        A job that ended well has surely written more, so it gets longer than one that was killed.
        """
        job = tracked.job
        may_have_run = job.verdict == "done" or (job.verdict == "unknown" and job.hosts)
        lag_s = _LONG_LAG_S if may_have_run else _LAG_S
        return self._clock() - tracked.changed_at >= min(lag_s, self._lost_after_s)

    def end_all(self) -> None:
        """Wait no longer for the scheduler, or for any log."""
        self._clock.skip(self._lost_after_s + _LONG_LAG_S)
        self._tracker.end_all()

    # Questions

    def all_have_left(self) -> bool:
        return bool(self.logs) and all(log.left for log in self.logs.values())

    def any_at_work(self) -> bool:
        return any(log.job_id and not log.left and self._job_of(log).may_be_running for log in self.logs.values())

    def any_attempt_open(self) -> bool:
        return any(log.open for log in self.logs.values())
