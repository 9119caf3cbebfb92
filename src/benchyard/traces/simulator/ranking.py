"""What all policies share: they rank jobs, and the cluster is handed out in that order."""

import heapq
from bisect import bisect_left, insort
from collections.abc import Hashable, Iterator
from operator import attrgetter
from typing import Any

from benchyard.traces.model import Trace
from benchyard.traces.simulator.placements import Pool
from benchyard.traces.simulator.state import Active, SimulationSettings, Spot

Key = tuple[Any, ...]
by_key = attrgetter("key")


class Policy:
    """As it stands, `fifo`. Jobs with lower keys come first, and no two have the same.

    The outcome is that of going through all jobs in order at every event. The work is far less: only the best waiting
    job of each shape is tried, and it pushes out the worst running jobs if they are behind it.
    """

    preempts = False
    overtakes = False  # a job that does not fit is stepped over
    ages = False  # `first_key` changes as a job runs

    def __init__(self, pool: Pool, trace: Trace, settings: SimulationSettings) -> None:
        self.pool = pool
        self.settings = settings
        self.now = 0
        self.waiting: dict[Hashable, list[Active]] = {}
        self.running: list[Active] = []
        self.alarms: list[tuple[int, int, int, Active]] = []
        self.wake = -1  # a time at which to be asked again, whatever happens
        self._alarms_set = 0
        self._reranked = False

    def first_key(self, job: Active) -> Key:
        return (job.index,)

    def rerank(self) -> None:
        """Bring the keys of running jobs up to date, since one of them may have to go."""
        if self.ages:
            for job in self.running:
                job.key = self.first_key(job)
            self.running.sort(key=by_key)

    def paced(self, job: Active) -> None:
        """The job has started, or its speed has changed."""

    def started(self, job: Active, waited: int) -> None:
        """The job has started, after this long in the queue."""

    def stopped(self, job: Active) -> None:
        """The job has been preempted."""

    def ring(self, job: Active) -> None:
        """Its alarm is due."""

    def settle(self, moved: list[Active]) -> None:
        """The decisions of `hand_out` have been carried out."""

    def turns(self, trace: Trace) -> tuple[float, str]:
        """About how many alarms the trace will take, and the option that sets that."""
        return 0, ""

    def arrive(self, job: Active) -> None:
        job.key = self.first_key(job)
        self.enter(job)

    def set_alarm(self, job: Active, time: int) -> None:
        job.alarm = time
        self._alarms_set += 1
        heapq.heappush(self.alarms, (time, job.index, self._alarms_set, job))

    def enter(self, job: Active) -> None:
        insort(self.running if job.spot is not None else self.waiting.setdefault(job.shape, []), job, key=by_key)

    def leave(self, job: Active) -> None:
        line = self.running if job.spot is not None else self.waiting[job.shape]
        del line[bisect_left(line, job.key, key=by_key)]
        if not line and job.spot is None:
            del self.waiting[job.shape]

    def rekey(self, job: Active, key: Key) -> None:
        self.leave(job)
        job.key = key
        self.enter(job)

    def everyone(self) -> Iterator[Active]:
        yield from self.running
        for line in self.waiting.values():
            yield from line

    def resort(self) -> None:
        for line in (self.running, *self.waiting.values()):
            line.sort(key=by_key)

    def grant(self, job: Active, spot: Spot) -> None:
        self.leave(job)
        self.pool.take(job, spot)
        job.spot = spot
        self.enter(job)

    def hand_out(self) -> list[Active]:
        """Change jobs' `spot`, and return those jobs. Some may be there twice, or be back where they were."""
        moved: list[Active] = []
        waiting = self.waiting
        pool = self.pool
        if not waiting or not (pool.free or self.preempts):
            return moved
        self._reranked = False
        heads = [(line[0].key, shape) for shape, line in waiting.items()]
        heapq.heapify(heads)
        full = set()
        while heads:
            key, shape = heapq.heappop(heads)
            line = waiting.get(shape)
            if not line or line[0].key != key or shape in full:
                continue
            job = line[0]
            if (spot := self._find(job)) is not None:
                self.grant(job, spot)
            elif self.preempts and (evicted := self._push_in(job)):
                moved += evicted
                for other in evicted:
                    heapq.heappush(heads, (other.key, other.shape))
            elif self.overtakes:
                full.add(shape)
                continue
            else:
                break
            moved.append(job)
            if line := waiting.get(shape):
                heapq.heappush(heads, (line[0].key, shape))
        return moved

    def _find(self, job: Active) -> Spot | None:
        return job.held if job.held is not None and self.pool.is_free(job, job.held) else self.pool.find(job)

    def _push_in(self, job: Active) -> list[Active]:
        """Start the job in the place of running jobs that are behind it, and return them. With none, it waits."""
        pool = self.pool
        running = self.running
        if not self._reranked:
            self._reranked = True
            self.rerank()
        behind = bisect_left(running, job.key, key=by_key)
        cut = len(running)
        lacking = job.size - pool.free
        while lacking > 0 and cut > behind:
            cut -= 1
            lacking -= running[cut].size
        if lacking > 0:
            return []
        for other in running[cut:]:
            pool.release(other, other.spot or {})
        while (spot := self._find(job)) is None and cut > behind:
            cut -= 1
            pool.release(running[cut], running[cut].spot or {})
        released = running[cut:]
        if spot is not None:
            self.grant(job, spot)
        evicted = []
        for other in released:
            if spot is None or pool.is_free(other, other.spot or {}):
                pool.take(other, other.spot or {})
            else:
                self.leave(other)
                other.spot = None
                self.enter(other)
                evicted.append(other)
        return evicted
