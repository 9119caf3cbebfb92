"""What is known of our submissions and their jobs. Pure: it is told what happened, and asks nobody.

A scheduler may be slow to list a job, and may forget one. So no single poll is taken as proof that a job is not there.
"""

import collections
import enum
import math
import time
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, replace

from benchyard.providers.base import Job
from benchyard.providers.jobs.phases import TRANSITIONS, Phase, PhaseEvent

Clock = Callable[[], float]

_DOUBT_S = 10.0  # for a submission that got no answer, or a job that is not listed, to show
POLLS_TO_BE_SURE = 2


class SubmissionState(enum.Enum):
    """Whether a submission has reached the scheduler."""

    SENDING = enum.auto()
    IN_DOUBT = enum.auto()  # there was no answer. It counts as if it had gone through, until the polls tell
    ACCEPTED = enum.auto()
    NEVER_ARRIVED = enum.auto()


class Role(enum.Enum):
    """What a submission's jobs are there for. All but the first are for jobs that were queued ahead."""

    ORDINARY = enum.auto()  # runs that wait
    HELD = enum.auto()  # they wait for other jobs, and so count for nothing yet
    STANDBY = enum.auto()  # they wait no longer, and take runs like any other job
    NEEDLESS = enum.auto()  # they will take no run, and are to be cancelled


@dataclass(eq=False)
class TrackedSubmission:
    """One request for `count` jobs, which all bear its name."""

    name: str
    count: int
    throttle: int  # how many of them may run at once, or 0 for all
    group: str  # the owner's label for jobs that can stand in for each other
    state: SubmissionState
    adopted: bool = False  # made before this tracker was
    role: Role = Role.ORDINARY
    doubted_at: float = 0.0
    doubted_after_poll: int = 0


@dataclass(eq=False)
class TrackedJob:
    """One job: what the scheduler last said of it, and what we have seen and done ourselves."""

    job: Job
    group: str
    changed_at: float  # when the scheduler last gave it another state
    phase: Phase = Phase.NEW
    cancelled: bool = False  # by us
    was_listed: bool = False
    misses: int = 0  # polls in a row that did not have it
    hopeless_polls: int = 0  # polls in a row that said that it can never start
    unsettled: int = 0  # pieces of the owner's work in it whose outcome is open, and may depend on how it ends

    @property
    def has_ended(self) -> bool:
        return self.job.state == "ended"

    @property
    def is_live(self) -> bool:
        return self.job.state != "ended" and not self.cancelled

    @property
    def may_be_running(self) -> bool:
        """A scheduler may still call a job starting when its script is at work."""
        return self.job.state == "running" or (self.job.state == "waiting" and self.job.is_starting)

    @property
    def vanished(self) -> bool:
        """Whether it counts as ended only because the scheduler no longer knows it."""
        return self.job.state == "ended" and self.misses > 0

    @property
    def is_hopeless(self) -> bool:
        return self.hopeless_polls >= POLLS_TO_BE_SURE and self.job.state == "waiting"

    @property
    def has_started(self) -> bool:
        return self.phase is not Phase.NEW

    @property
    def takes_work(self) -> bool:
        """Whether it takes work now, or will once it starts."""
        return self.phase in (Phase.NEW, Phase.WORKING)

    @property
    def script_has_ended(self) -> bool:
        return self.phase in (Phase.SIGNALLED, Phase.FINISHED)

    @property
    def is_given_up(self) -> bool:
        """Whether nothing more is expected of it, so that another job may take its place."""
        return self.cancelled or self.phase in (Phase.FINISHED, Phase.SILENT)

    @property
    def should_end(self) -> bool:
        return self.is_given_up or self.script_has_ended


class JobTracker:
    """Follows submissions and jobs from poll to poll. A job that has ended stays until its owner removes it."""

    def __init__(self, lost_after_s: float, clock: Clock = time.monotonic, keeps_ended: bool = False) -> None:
        self.jobs: dict[str, TrackedJob] = {}
        self.submissions: dict[str, TrackedSubmission] = {}
        # Whether the scheduler keeps a job that has ended, and what it holds, until it is cancelled.
        self.keeps_ended = keeps_ended
        self.polls_begun = 0
        self._clock = clock
        self._doubt_s = min(_DOUBT_S, lost_after_s)
        self._doubtful: dict[str, TrackedSubmission] = {}
        self._answered_polls: collections.deque[int] = collections.deque(maxlen=POLLS_TO_BE_SURE)
        self._submitted_at: dict[str, float] = {}
        self._progress_at = clock()

    @property
    def now(self) -> float:
        return self._clock()

    # Submissions

    def sending(self, name: str, count: int = 1, throttle: int = 0, group: str = "") -> None:
        """A submission begins. One of `accepted`, `unanswered` and `refused` follows."""
        self._doubtful.pop(name, None)
        self.submissions[name] = TrackedSubmission(name, count, throttle, group, SubmissionState.SENDING)

    def accepted(self, name: str, ids: Iterable[str]) -> None:
        submission = self.submissions[name]
        submission.state = SubmissionState.ACCEPTED
        self._submitted_at[submission.group] = self.now
        for job_id in ids:
            self.track(job_id, submission.group, name)

    def unanswered(self, name: str) -> None:
        submission = self.submissions[name]
        submission.state = SubmissionState.IN_DOUBT
        submission.doubted_at = self.now
        submission.doubted_after_poll = self.polls_begun
        self._submitted_at[submission.group] = self.now
        self._doubtful[name] = submission

    def refused(self, name: str) -> None:
        self.submissions.pop(name, None)

    def adopt(self, name: str, count: int, throttle: int, group: str, in_doubt: bool) -> None:
        """Take over an earlier submission whose ids are not known. Those of its jobs that have ended are left out."""
        self.sending(name, count, throttle, group)
        self.submissions[name].adopted = True
        if in_doubt:
            self.unanswered(name)
        else:
            self.accepted(name, ())

    @property
    def in_doubt(self) -> Sequence[TrackedSubmission]:
        return list(self._doubtful.values())

    def submitted_at(self, group: str) -> float:
        """When jobs of a group last went out."""
        return self._submitted_at.get(group, -math.inf)

    def forget(self, names: Set[str]) -> None:
        """Drop these submissions and their jobs. Any of those that the scheduler still runs will show again."""
        for name in names:
            self.submissions.pop(name, None)
            self._doubtful.pop(name, None)
        for tracked in [tracked for tracked in self.jobs.values() if tracked.job.name in names]:
            self.remove(tracked.job.id)

    # What the owner has seen

    def track(self, job_id: str, group: str = "", name: str = "") -> TrackedJob:
        """The job of this id. One that is new to us is taken to be waiting."""
        if job_id not in self.jobs:
            self.jobs[job_id] = TrackedJob(Job(job_id, name, "waiting"), group, self.now)
        return self.jobs[job_id]

    def advance(self, tracked: TrackedJob, event: PhaseEvent) -> None:
        tracked.phase = TRANSITIONS[tracked.phase].get(event, tracked.phase)

    def seen_running(self, tracked: TrackedJob, hosts: tuple[str, ...]) -> None:
        """A job has shown by itself that it runs, perhaps before the scheduler says so."""
        self.advance(tracked, PhaseEvent.STARTED)
        if tracked.job.state == "waiting":
            tracked.job = replace(tracked.job, state="running", reason="", hopeless=None, hosts=hosts)

    def note_activity(self) -> None:
        """Some job has done something, so the queue is not stuck."""
        self._progress_at = self.now

    def remove(self, job_id: str) -> None:
        del self.jobs[job_id]

    def end_all(self) -> None:
        """Count every job as ended, without waiting for the scheduler to say so."""
        for tracked in self.jobs.values():
            if not tracked.has_ended:
                tracked.job = replace(tracked.job, state="ended", reason="")
                tracked.cancelled = True

    # What the scheduler has said

    def begin_poll(self) -> int:
        """Returns the poll's number, for `polled`."""
        self.polls_begun += 1
        return self.polls_begun

    def polls_since(self, polls_begun: int) -> int:
        """How many polls have both begun and been answered since `polls_begun` had this value, up to two."""
        return sum(number > polls_begun for number in self._answered_polls)

    def worth_looking_up(self) -> list[str]:
        """The jobs to ask for by id if a poll does not list them, because it matters how they ended."""
        return [
            job_id
            for job_id, tracked in self.jobs.items()
            if not tracked.has_ended and (tracked.unsettled or not tracked.cancelled)
        ]

    def polled(self, number: int, found: Sequence[Job]) -> None:
        """`found` is everything that the scheduler knows of our jobs."""
        self._answered_polls.append(number)
        self.learn(found)
        self._resolve_doubts({job.name for job in found})
        self._count_misses({job.id for job in found})

    def learn(self, found: Iterable[Job]) -> None:
        """Take in news of some jobs. Nothing follows for the others."""
        for job in found:
            submission = self.submissions.get(job.name)
            if job.id in self.jobs or self._is_news(job, submission):
                self._update(self.track(job.id, submission.group if submission else ""), job)

    def _is_news(self, job: Job, submission: TrackedSubmission | None) -> bool:
        """Whether to follow a job that is not tracked. A scheduler goes on listing those that we have dealt with."""
        if self.keeps_ended or (job.state != "ended" and not job.elsewhere):
            return True
        return submission is not None and submission.state is SubmissionState.IN_DOUBT and not submission.adopted

    def _update(self, tracked: TrackedJob, job: Job) -> None:
        before = tracked.job
        if job.elsewhere and tracked.should_end:
            job = replace(job, state="ended")
        if job.state == "ended" and job.verdict == "unknown":
            # A scheduler may keep no verdict on an array's elements that were cancelled while they waited.
            never_started = tracked.was_listed and before.state == "waiting" and not job.hosts
            if never_started or before.verdict == "cancelled":
                job = replace(job, verdict="cancelled", reason="")
        if job.state != before.state:
            tracked.changed_at = self.now
            self.note_activity()
        tracked.job = job if job.name else replace(job, name=before.name)
        tracked.misses = 0
        tracked.was_listed = True
        tracked.hopeless_polls = tracked.hopeless_polls + 1 if job.hopeless else 0

    def _resolve_doubts(self, listed_names: set[str]) -> None:
        for name in listed_names & self.submissions.keys():
            if self.submissions[name].state is not SubmissionState.SENDING:
                self.submissions[name].state = SubmissionState.ACCEPTED
                self._doubtful.pop(name, None)
        for submission in self.in_doubt:
            polled_enough = self.polls_since(submission.doubted_after_poll) >= POLLS_TO_BE_SURE
            if polled_enough and self.now - submission.doubted_at > self._doubt_s:
                submission.state = SubmissionState.NEVER_ARRIVED
                del self._doubtful[submission.name]

    def _count_misses(self, listed_ids: set[str]) -> None:
        for job_id, tracked in self.jobs.items():
            if job_id in listed_ids or tracked.has_ended:
                continue
            misses = tracked.misses + 1
            missed_for_long = misses >= POLLS_TO_BE_SURE and self.now - tracked.changed_at > self._doubt_s
            if tracked.should_end or missed_for_long:
                self._update(tracked, replace(tracked.job, state="ended", reason="the scheduler no longer knows it"))
            tracked.misses = misses

    # Questions

    def role_of(self, tracked: TrackedJob) -> Role:
        submission = self.submissions.get(tracked.job.name)
        return submission.role if submission else Role.ORDINARY

    def live(self) -> list[TrackedJob]:
        return [tracked for tracked in self.jobs.values() if tracked.is_live]

    def ended(self) -> list[TrackedJob]:
        return [tracked for tracked in self.jobs.values() if tracked.has_ended]

    def in_queue(self) -> list[TrackedJob]:
        """The jobs that the scheduler still has, as far as we know."""
        return [
            tracked
            for tracked in self.jobs.values()
            if not tracked.has_ended or (self.keeps_ended and not tracked.cancelled)
        ]

    def by_name(self) -> dict[str, list[TrackedJob]]:
        """The jobs of each name, in the order in which we learnt of them."""
        named: dict[str, list[TrackedJob]] = {}
        for tracked in self.jobs.values():
            named.setdefault(tracked.job.name, []).append(tracked)
        return named

    def duplicates(self) -> list[TrackedJob]:
        """The live jobs that a submission has too many, because it seemed lost, was made again, and then arrived.

        Those that have started are kept first, and then those that we knew of first.
        """
        duplicates = []
        for name, jobs in self.by_name().items():
            if name in self.submissions:
                live = [tracked for tracked in jobs if tracked.is_live]
                live.sort(key=lambda tracked: not tracked.has_started)
                duplicates += live[self.submissions[name].count :]
        return duplicates

    def stuck_for(self, limit_s: float) -> Job | None:
        """The job that has waited longest, if all jobs have only waited for at least this long."""
        live = self.live()
        if not live or any(tracked.job.state != "waiting" for tracked in live):
            return None
        first = min(live, key=lambda tracked: tracked.changed_at)
        if self.now - max(first.changed_at, self._progress_at) > limit_s:
            return first.job
        return None
