"""How many jobs to submit for the runs that wait, and which jobs are no longer needed. Pure."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from benchyard.providers.jobs.shapes import JobShape, jobs_last, most_jobs
from benchyard.providers.jobs.tracker import JobTracker, Role, TrackedJob
from benchyard.providers.settings import SchedulerSite

CORES_GUESS = 8  # of a node that we have not seen yet
_TAKE_UP_S = 0.5  # for a job that runs already to find new work
_SURPLUS_S = 5.0  # for which a waiting job keeps its place without work, as results may release more runs


@dataclass(frozen=True)
class Demand:
    """The runs that wait for one group of jobs."""

    group: str
    shape: JobShape | None  # None if the group's jobs may stay for these runs, but no more are to be submitted
    runs: int
    since: float = -math.inf  # when the first of them began to wait, on the tracker's clock


class JobArray(NamedTuple):
    """Jobs to submit together. At most `throttle` run at once, where that is not 0."""

    shape: JobShape
    size: int
    throttle: int


@dataclass
class _Supply:
    """The jobs that there are already."""

    coming: Counter[str]  # by group: those that will take waiting runs
    working: Counter[str]  # by group: packed ones that take one run after another
    running_at_most: int  # how many count against the site's limit


class Scaling:
    """Compares the runs that wait with the jobs that a tracker has, within the site's `max_jobs`."""

    def __init__(self, site: SchedulerSite, tracker: JobTracker) -> None:
        self._site = site
        self._tracker = tracker
        self._most_jobs = most_jobs(site)
        self._began_at = tracker.now
        self._all_needed_at: dict[str, float] = {}  # by group: the last time at which all its waiting jobs had work

    def needed(self, demands: Sequence[Demand], array_size: int, throttles: bool, pause_s: float) -> list[JobArray]:
        """What to submit now. `throttles` is whether the scheduler can hold back part of an array.

        While some jobs of a group are on their way, more go out only every `pause_s`, and so together.
        """
        supply = self._supply()
        missing: list[tuple[JobShape, int]] = []
        for demand in demands:
            count = self._jobs_missing(demand, supply)
            is_due = self._tracker.now - self._tracker.submitted_at(demand.group) >= pause_s
            if demand.shape and count > 0 and (is_due or count >= array_size or not supply.coming[demand.group]):
                missing.append((demand.shape, count))
        missing.sort(key=lambda pair: pair[1])
        if not self._most_jobs:
            return [JobArray(shape, min(count, array_size), 0) for shape, count in missing]
        room = self._most_jobs - supply.running_at_most
        return self._share_out(missing, room, self._most_jobs, array_size, throttles and not self._site.packed)

    def _supply(self) -> _Supply:
        coming: Counter[str] = Counter()
        working: Counter[str] = Counter()
        places: Counter[str] = Counter()  # by submission
        for tracked in self._tracker.jobs.values():
            if not tracked.has_started and self._tracker.role_of(tracked) in (Role.HELD, Role.NEEDLESS):
                continue
            if tracked.takes_work and not tracked.cancelled:
                if not tracked.has_started:
                    coming[tracked.group] += 1  # even if it has ended, it may yet turn out to have taken a run
                elif not tracked.has_ended and self._site.packed:
                    working[tracked.group] += 1
                elif not tracked.has_ended:
                    coming[tracked.group] += 1  # it has started, and is yet to take its one run
            # The place of a job that someone else has cancelled is not filled until its owner has dealt with that.
            if not tracked.is_given_up and (not tracked.has_ended or tracked.job.verdict == "cancelled"):
                places[tracked.job.name] += 1
        for submission in self._tracker.in_doubt:
            coming[submission.group] += submission.count
            places[submission.name] += submission.count
        running_at_most = 0
        for name, count in places.items():
            known = self._tracker.submissions.get(name)
            running_at_most += min(count, known.throttle) if known and known.throttle else count
        return _Supply(coming, working, running_at_most)

    def _jobs_missing(self, demand: Demand, supply: _Supply) -> int:
        if not demand.runs or not demand.shape:
            return 0
        if not self._site.packed:
            return demand.runs - supply.coming[demand.group]
        if supply.working[demand.group] and self._tracker.now - demand.since < _TAKE_UP_S:
            return 0
        return math.ceil(demand.runs / (demand.shape.slots or CORES_GUESS)) - supply.coming[demand.group]

    @staticmethod
    def _share_out(
        missing: list[tuple[JobShape, int]], room: int, limit: int, array_size: int, throttles: bool
    ) -> list[JobArray]:
        """Divide the `room` under a `limit` on jobs evenly. What a small group leaves goes to the larger ones."""
        arrays = []
        total = sum(count for _, count in missing)
        for position, (shape, count) in enumerate(missing):
            groups_left = len(missing) - position
            share = min(count, array_size, math.ceil(min(room, total) / groups_left))
            if share <= 0:
                continue
            size = share
            if throttles:
                # An array with a third of the `limit` gets at most a third of the runs, so that all end together.
                size = max(share, min(count, array_size, math.ceil(total * share / limit)))
            arrays.append(JobArray(shape, size, share if size > share else 0))
            room -= share
        return arrays

    def surplus(self, demands: Sequence[Demand]) -> list[TrackedJob]:
        """The jobs to cancel: those that wait for no run, and those that run but do nothing for us."""
        jobs = self._tracker.jobs.values()
        if self._site.reserves and not any(tracked.job.state == "running" for tracked in jobs):
            return []  # a reservation that waits is never surplus: runs that are not ready yet may need it
        surplus = []
        waiting: dict[str, list[TrackedJob]] = {demand.group: [] for demand in demands}
        for tracked in jobs:
            if not tracked.is_live or tracked.unsettled:
                continue
            if tracked.job.state == "waiting":
                if self._tracker.role_of(tracked) is Role.ORDINARY:
                    waiting.setdefault(tracked.group, []).append(tracked)
            elif tracked.job.state == "running" and self._is_stuck(tracked):
                surplus.append(tracked)
        runs = {demand.group: demand.runs for demand in demands}
        for group, waiting_jobs in waiting.items():
            surplus += self._surplus_waiting(group, waiting_jobs, runs.get(group, 0))
        return surplus

    def _is_stuck(self, tracked: TrackedJob) -> bool:
        """Whether a job has gone silent, stays after its script has ended, or has never shown a sign of life."""
        never_started = not tracked.has_started and not jobs_last(self._site)
        if not (tracked.is_given_up or never_started) or tracked.misses:
            return False
        return self._tracker.now - tracked.changed_at > self._site.lost_after

    def _surplus_waiting(self, group: str, waiting: list[TrackedJob], runs: int) -> list[TrackedJob]:
        """Those of a group's waiting jobs that have had no run to wait for since `_SURPLUS_S` ago."""
        # Any packed job may be the first to start, and then take all the runs.
        extra = [] if self._site.packed and runs else waiting[runs:]
        now = self._tracker.now
        if not extra:
            self._all_needed_at[group] = now
        return extra if now - self._all_needed_at.get(group, self._began_at) > _SURPLUS_S else []

    def allow_one_job_fewer(self) -> None:
        self._most_jobs = max(1, (self._most_jobs or 1) - 1)


def expected_arrays(
    site: SchedulerSite, demands: Sequence[Demand], array_size: int, throttles: bool
) -> Iterator[JobArray]:
    """The submissions that these demands would lead to, before any of their jobs ends."""
    tracker = JobTracker(site.lost_after, clock=lambda: 0.0)
    scaling = Scaling(site, tracker)
    names = map(str, itertools.count())
    while arrays := scaling.needed(demands, array_size, throttles, pause_s=0):
        for array in arrays:
            tracker.adopt(next(names), array.size, array.throttle, array.shape.name, in_doubt=True)
            yield array
