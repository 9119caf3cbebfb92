"""A batch lease's jobs: how many to submit, which to cancel, and when one is over. Pure.

Two witnesses are heard: the scheduler, and each job's own log. Either may be late, and neither is guessed for.
Times are on a clock that runs only while the logs are being read, so that our own absence is not held against a job.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from benchyard.campaign.sites import Site
from benchyard.model.records import Submitted
from benchyard.providers.base import Job
from benchyard.providers.jobs.shapes import JobShape, most_jobs
from benchyard.runtime.outcomes import AgentEvent

Key = tuple[str, int]

_CORES_GUESS = 8  # of a node that we have not seen yet
_TAKE_UP_S = 0.5  # for a job that runs already to find a new order
_SURPLUS_S = 5.0
_DOUBT_S = 10.0  # for a submission that got no answer, or a job that is not listed, to show
_LAG_S, _LONG_LAG_S = 3.0, 60.0  # for the shared disk to show a job's last lines


@dataclass(eq=False)
class OrderQueue:
    """`waiting` has the orders that no job is known to have taken, oldest first, with their claims and times."""

    name: str
    kind: JobShape | None = None
    waiting: dict[Key, tuple[str, float]] = field(default_factory=dict)
    wanted_at: float = 0.0
    submitted_at: float = -math.inf

    def want(self, kind: JobShape, count: int) -> None:
        """Have jobs made for this many runs whose orders do not go through the lane."""
        self.kind = kind
        self.waiting = dict.fromkeys((("", n) for n in range(count)), ("", -math.inf))


@dataclass(eq=False)
class TrackedJob:
    """A job is `spent` once it will take no more orders, and `dismissed` if we have cancelled it.

    It is `gone` once it has `left`, or been silent for too long. `news_at` is when its state last changed.
    """

    job: Job
    lane: str
    news_at: float
    spoke: bool = False
    spent: bool = False
    left: bool = False
    gone: bool = False
    dismissed: bool = False
    listed: bool = False
    misses: int = 0
    hopeless_polls: int = 0
    logs: list[str] = field(default_factory=list)


@dataclass(eq=False)
class RunnerLog:
    """One foreman's log. A job that is restarted, or entered again, has several.

    `open` has the attempts under way, and whether each had the job's whole wall time. `held` has reports that wait
    for the scheduler's verdict. `polls` counts those that began after its first or its last line was heard.
    """

    log: str
    heard_at: float
    job: str = ""
    hosts: tuple[str, ...] = ()
    open: dict[Key, bool] = field(default_factory=dict)
    held: dict[Key, AgentEvent] = field(default_factory=dict)
    left: AgentEvent | None = None
    locked: AgentEvent | None = None
    worked: bool = False
    polls: int = -1

    @property
    def lane(self) -> str:
        return self.log.partition(".")[0]


@dataclass(frozen=True)
class JobEnd:
    """The end of a shift, or with none, of the job itself."""

    job: Job
    lane: str
    shift: RunnerLog | None
    spoke: bool
    spent: bool
    dismissed: bool
    logs: Sequence[str] = ()


class JobTracker:
    """A `lasting` job outlives a foreman that had no more to do, and an `attached` one any. Each is entered again."""

    def __init__(self, site: Site) -> None:
        self._packed = site.packed
        self._most = most_jobs(site)
        self._lost_after_s = site.lost_after
        self._attached = bool(site.job)
        self._lasting = bool(site.job or site.keep or site.deploy or site.makes_pods)
        self._remains = site.makes_pods  # Kubernetes keeps a job that has ended until it is deleted
        self.lanes: dict[str, OrderQueue] = {}
        self.tracked: dict[str, TrackedJob] = {}
        self.shifts: dict[str, RunnerLog] = {}
        self.now = 0.0
        self._moved_at = 0.0
        self._doubt_s = min(_DOUBT_S, site.lost_after)
        self._submissions: dict[str, Submitted] = {}
        self._doubtful: dict[str, tuple[float, int]] = {}
        self._adopted: set[str] = set()

    def lane(self, name: str) -> OrderQueue:
        return self.lanes.get(name) or self.lanes.setdefault(name, OrderQueue(name))

    def shift(self, log: str) -> RunnerLog:
        return self.shifts.get(log) or self.shifts.setdefault(log, RunnerLog(log, self.now))

    def submitted(self, record: Submitted, ids: Sequence[str] | None) -> None:
        """With no `ids`, it may or may not have gone through, and counts as if it had until the polls tell."""
        self._submissions[record.name] = record
        self.lane(record.lane).submitted_at = self.now
        if ids is None:
            self._doubtful[record.name] = self.now, 0
        for job in ids or ():
            self._track(job, record.lane).job = Job(job, record.name, "waiting")

    def adopt(self, record: Submitted, in_flight: bool) -> None:
        """An earlier connection's submission. Those of its jobs that are over have been dealt with, or have a log."""
        self.submitted(record, None if in_flight else ())
        self._adopted.add(record.name)

    def _track(self, job: str, lane: str) -> TrackedJob:
        return self.tracked.get(job) or self.tracked.setdefault(
            job, TrackedJob(Job(job, "", "waiting"), lane, self.now)
        )

    def _manned(self) -> set[str]:
        """The jobs with a shift that is not settled."""
        return {shift.job for shift in self.shifts.values()}

    def hear(self, shift: RunnerLog, event: AgentEvent) -> None:
        self._moved_at = self.now
        if event.kind == "hello" and event.job:
            shift.job = event.job
            shift.hosts = event.hosts
            tracked = self._track(event.job, shift.lane)
            tracked.logs.append(shift.log)
            tracked.spoke = True
            tracked.spent = False
            tracked.left = False
            tracked.gone = False
            if tracked.job.state == "waiting":
                tracked.job = replace(tracked.job, state="running", reason="", hopeless=None, hosts=event.hosts)
        shift.locked = event if event.kind == "locked" else None
        known = self.tracked.get(shift.job)
        if event.kind in ("began", "unfit"):
            self.lane(shift.lane).waiting.pop((event.id, event.n), None)
            shift.worked = True
        if known and event.kind == "began":
            known.spent |= not self._packed
        if event.kind == "left":
            shift.left = event
            shift.polls = -1
            if known and not self._attached and not (self._lasting and event.cause in ("idle", "stop")):
                # After a signal its place is not filled until the verdict is in, as it may have been cancelled.
                known.spent = True
                known.left = True
                known.gone = event.cause != "signal"

    def begin_poll(self) -> None:
        for shift in self.shifts.values():
            shift.polls = max(0, shift.polls)

    def missing(self, listed: Iterable[Job]) -> list[str]:
        """The jobs to look up, because a poll did not list them and their fate matters."""
        unsettled = self._manned()
        absent = self.tracked.keys() - {job.id for job in listed}
        return [
            job
            for job in absent
            if (each := self.tracked[job]).job.state != "ended" and (job in unsettled or not each.dismissed)
        ]

    def polled(self, found: Sequence[Job]) -> None:
        """Everything that the scheduler knows of our jobs."""
        self.learn(found)
        names = {job.name for job in found}
        ids = {job.id for job in found}
        for name, (since, polls) in list(self._doubtful.items()):
            self._doubtful[name] = since, polls + 1
            if name in names or (polls and self.now - since > self._doubt_s):
                del self._doubtful[name]
        for each in (each for job, each in self.tracked.items() if job not in ids and each.job.state != "ended"):
            each.misses += 1
            if (
                each.gone
                or each.left
                or each.dismissed
                or (each.misses > 1 and self.now - each.news_at > self._doubt_s)
            ):
                self.learn([replace(each.job, state="ended", reason="the scheduler no longer knows it")])
        for shift in self.shifts.values():
            shift.polls += shift.polls >= 0

    def learn(self, found: Iterable[Job]) -> None:
        for job in found:
            record = self._submissions.get(job.name)
            unheard_of = job.name in self._doubtful and job.name not in self._adopted
            is_live = job.state != "ended" and not job.elsewhere
            if job.id in self.tracked or is_live or unheard_of or self._remains:
                each = self._track(job.id, record.lane if record else "")
                if job.elsewhere and (each.left or each.gone or each.dismissed):
                    job = replace(job, state="ended")
                # Slurm keeps no verdict on an array's elements that were cancelled while they waited.
                unstarted = each.listed and each.job.state == "waiting" and not job.hosts
                if job.state == "ended" and job.verdict == "unknown" and (unstarted or each.job.verdict == "cancelled"):
                    job = replace(job, verdict="cancelled", reason="")
                if each.job.state != job.state:
                    each.news_at = self._moved_at = self.now
                each.job = replace(job, name=job.name or each.job.name)
                each.misses = 0
                each.listed = True
                each.hopeless_polls = each.hopeless_polls + 1 if job.hopeless else 0

    def due(self) -> Iterator[JobEnd]:
        """Takes out what is over."""
        for shift in list(self.shifts.values()):
            each = self.tracked.get(shift.job) or TrackedJob(Job(shift.job, "", "running"), shift.lane, shift.heard_at)
            if job := self._fate(shift, each):
                del self.shifts[shift.log]
                yield JobEnd(job, shift.lane, shift, True, each.spent, each.dismissed)
        busy = self._manned()
        for each in [each for job, each in self.tracked.items() if job not in busy]:
            heard = not self._remains and (each.spoke or self._has_waited(each))
            if each.job.state == "ended" and (each.dismissed or heard):
                del self.tracked[each.job.id]
                yield JobEnd(each.job, each.lane, None, each.spoke, each.spent, each.dismissed, each.logs)

    def _fate(self, shift: RunnerLog, each: TrackedJob) -> Job | None:
        job = each.job
        if shift.left and not shift.open:
            return job
        if job.state == "ended":
            return job if shift.left or self._has_waited(each) else None
        if job.state == "waiting" and shift.polls > 0:
            each.spent = False
            each.left = False
            each.gone = False
            each.spoke = False
            return replace(job, verdict="preempted", reason="it was put back in the queue")
        if shift.left and shift.polls > 1 and self._lasting:
            return job
        if job.state == "running" and self.now - max(shift.heard_at, each.news_at) > self._lost_after_s:
            # Only while the scheduler answers: a job that has left may wait long for its verdict.
            if shift.left and (shift.polls < 2 or each.misses):
                return None
            each.spent = each.gone = not self._attached
            silence = f"it has written nothing for {self._lost_after_s:g} s"
            return job if shift.left else replace(job, verdict="node", reason=silence)
        return None

    def _has_waited(self, each: TrackedJob) -> bool:
        """A job that ended well must have written its last lines. Of one that was killed, few can be missing."""
        may_have_run = each.job.verdict == "done" or (each.job.verdict == "unknown" and each.job.hosts)
        patience_s = _LONG_LAG_S if may_have_run else _LAG_S
        return self.now - each.news_at >= min(patience_s, self._lost_after_s)

    def wanted(self, limit: int, throttles: bool, pause_s: float) -> list[tuple[OrderQueue, int, int]]:
        """For each lane that needs jobs now, how many and with what throttle. An array has at most `limit`."""
        coming: Counter[str] = Counter()
        working: Counter[str] = Counter()
        alive: Counter[str] = Counter()
        for each in self.tracked.values():
            # One that has ended unheard may yet turn out to have taken an order.
            if not each.spent and not each.dismissed and (each.job.state != "ended" or not each.spoke):
                (working if self._packed and each.spoke else coming)[each.lane] += 1
            holds = each.job.state != "ended" or each.job.verdict == "cancelled"
            alive[each.job.name] += holds and not each.gone and not each.dismissed
        for name in self._doubtful:
            coming[self._submissions[name].lane] += self._submissions[name].count
            alive[name] += self._submissions[name].count
        throttle = {name: record.throttle for name, record in self._submissions.items() if alive.get(name)}
        room = (self._most or math.inf) - sum(min(count, throttle.get(name) or count) for name, count in alive.items())
        needs = {lane: self._need(lane, coming[lane.name], working[lane.name]) for lane in self.lanes.values()}
        # While some jobs are on their way, more go out only now and then, and so together.
        needs = {
            lane: need
            for lane, need in sorted(needs.items(), key=lambda pair: pair[1])
            if need > 0 and (not coming[lane.name] or need >= limit or self.now - lane.submitted_at >= pause_s)
        }
        found = []
        total = sum(needs.values())
        for position, (lane, need) in enumerate(needs.items()):
            count = share = min(
                need, limit, math.ceil(min(room, total) / (len(needs) - position) if self._most else need)
            )
            if self._most and throttles and not self._packed:
                # No longer than it takes this share of the jobs to do their share of the work.
                count = min(need, limit, math.ceil(total * share / self._most))
                count = max(count, share)
            if share > 0:
                found.append((lane, count, share * (count > share)))
                room -= share
        return found

    def _need(self, lane: OrderQueue, coming: int, working: int) -> int:
        if not lane.waiting or not lane.kind:
            return 0
        if not self._packed:
            return len(lane.waiting) - coming
        if working and self.now - next(iter(lane.waiting.values()))[1] < _TAKE_UP_S:
            return 0
        return math.ceil(len(lane.waiting) / (lane.kind.slots or _CORES_GUESS)) - coming

    def surplus(self) -> list[TrackedJob]:
        """Jobs that wait for no order, have gone silent, or linger after their foreman has left."""
        found: list[TrackedJob] = []
        waiting: dict[str, list[TrackedJob]] = {name: [] for name in self.lanes}
        busy = self._manned()
        for each in self.tracked.values():
            if each.dismissed or each.job.state == "ended" or each.job.id in busy:
                continue
            if each.job.state == "waiting":
                waiting.setdefault(each.lane, []).append(each)
            elif each.job.state == "running" and (each.gone or not (each.spoke or self._lasting)):
                found += [each] * (self.now - each.news_at > self._lost_after_s and not each.misses)
        for name, some in waiting.items():
            lane = self.lane(name)
            extra = (0 if lane.waiting else len(some)) if self._packed else len(some) - len(lane.waiting)
            if extra <= 0:
                lane.wanted_at = self.now
            elif self.now - lane.wanted_at > _SURPLUS_S:
                found += some[-extra:]
        return found

    def stuck_for(self, limit_s: float) -> Job | None:
        """The job that has waited longest, once all have done nothing but wait for so long."""
        live = [each for each in self.tracked.values() if not each.dismissed and each.job.state != "ended"]
        if not live or any(each.job.state != "waiting" for each in live):
            return None
        first = min(live, key=lambda each: each.news_at)
        return first.job if self.now - max(first.news_at, self._moved_at) > limit_s else None

    def any_live(self) -> bool:
        return any(not each.dismissed and each.job.state != "ended" for each in self.tracked.values())

    def vacant(self) -> TrackedJob | None:
        """A job that runs, but has no foreman."""
        busy = self._manned()
        idle = (each for job, each in self.tracked.items() if job not in busy and not each.spent and not each.dismissed)
        return next((each for each in idle if each.job.state == "running"), None)

    def only_verdicts_remain(self) -> bool:
        waits = any(lane.waiting for lane in self.lanes.values())
        return not waits and bool(self.shifts) and all(shift.left for shift in self.shifts.values())

    def allow_one_fewer(self) -> bool:
        """Returns whether any job is still there to do the work."""
        self._most = max(1, (self._most or 1) - 1)
        return any(each.job.state != "ended" and not each.spent for each in self.tracked.values())

    def anyone_works(self) -> bool:
        states = {job: each.job.state for job, each in self.tracked.items()}
        return any(not shift.left and states.get(shift.job) == "running" for shift in self.shifts.values())

    def is_leaving(self, each: TrackedJob) -> bool:
        """Whether a job's script has come to its end, so that to cancel it would only spoil its record."""
        return each.left and not self._lasting

    def end_all(self) -> None:
        """Wait no longer for any word of any job."""
        self.now += self._lost_after_s + _LONG_LAG_S
        for each in self.tracked.values():
            if each.job.state != "ended":
                each.job = replace(each.job, state="ended", reason="")
                each.dismissed = True

    @property
    def in_doubt(self) -> bool:
        return bool(self._doubtful)
