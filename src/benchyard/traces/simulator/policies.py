"""The policies that need no queues of attained service."""

import heapq
import itertools
from collections.abc import Hashable

from benchyard.traces.model import Trace, micros
from benchyard.traces.simulator.history import PastJobs
from benchyard.traces.simulator.placements import Pool
from benchyard.traces.simulator.ranking import Key, Policy, by_key
from benchyard.traces.simulator.state import Active, SimulationSettings, Spot


class FitFirst(Policy):
    overtakes = True


class Preemptive(Policy):
    preempts = True
    overtakes = True


class Smallest(Preemptive):
    def first_key(self, job: Active) -> Key:
        return job.size, job.index


class Shortest(Preemptive):
    """Jobs that tie keep their order. So one that waits comes first, as the other has only just caught up with it."""

    _WAITING = 0
    _ARRIVING = float("inf")

    def __init__(self, pool: Pool, trace: Trace, settings: SimulationSettings) -> None:
        super().__init__(pool, trace, settings)
        self._stamps = itertools.count()
        self._arrived: list[Active] = []

    def weight(self, job: Active) -> int:
        return 1

    def first_key(self, job: Active) -> Key:
        self._arrived.append(job)
        return job.duration * self.weight(job), self._ARRIVING, next(self._stamps)

    def rerank(self) -> None:
        now = self.now
        weigh = self.weight
        for job in self.running:
            if job.held is not None:
                weight = weigh(job)
                job.key = (job.duration - job.progress(now)) * weight, weight, job.key[2]
        self.running.sort(key=by_key)

    def settle(self, moved: list[Active]) -> None:
        for job in sorted({*moved, *self._arrived}, key=by_key):
            if job.held is None:
                self.rekey(job, (job.key[0], self._WAITING, next(self._stamps)))
        self._arrived.clear()


class LeastService(Shortest):
    def weight(self, job: Active) -> int:
        return job.size


class Guessing(Preemptive):
    """Durations are not looked at: a job is judged by how far it has come, and by how past jobs went on from there."""

    ages = True

    def __init__(self, pool: Pool, trace: Trace, settings: SimulationSettings) -> None:
        super().__init__(pool, trace, settings)
        self.past = PastJobs(trace, settings)


class ShortestExpected(Guessing):
    def first_key(self, job: Active) -> Key:
        return self.past.expected_rest(job.progress(self.now) * job.size), job.index


class Gittins(Guessing):
    """Looks again whenever a job has had another quantum."""

    def first_key(self, job: Active) -> Key:
        return -self.past.gittins_index(job.progress(self.now) * job.size), job.index

    def paced(self, job: Active) -> None:
        self.set_alarm(job, job.when(job.progress(self.now) + max(2, self.past.quantum // job.size)))

    ring = paced

    def turns(self, trace: Trace) -> tuple[float, str]:
        return sum(job.duration_s * job.size for job in trace.jobs) / self.settings.queue_limits[0], "--queue-limits"


class TimeSlices(Preemptive):
    """Round robin: a job that has had its slice goes to the back."""

    def __init__(self, pool: Pool, trace: Trace, settings: SimulationSettings) -> None:
        super().__init__(pool, trace, settings)
        self._stamps = itertools.count()
        self._slice = micros(settings.slice_s)

    def first_key(self, job: Active) -> Key:
        return (next(self._stamps),)

    def paced(self, job: Active) -> None:
        if job.alarm < 0:
            self.set_alarm(job, max(self.now, job.working_from) + self._slice)

    def ring(self, job: Active) -> None:
        self.rekey(job, self.first_key(job))
        self.paced(job)

    def turns(self, trace: Trace) -> tuple[float, str]:
        slowdown = self.settings.span_slowdown
        return sum(job.duration_s for job in trace.jobs) * slowdown / self.settings.slice_s, "--slice"


class Easy(Policy):
    """`fifo`, but later jobs may start if, going by walltimes, that does not delay the first in the queue."""

    def __init__(self, pool: Pool, trace: Trace, settings: SimulationSettings) -> None:
        super().__init__(pool, trace, settings)
        self._estimates = [micros(job.walltime_s or job.duration_s) for job in trace.jobs]

    def hand_out(self) -> list[Active]:
        moved = super().hand_out()
        pool = self.pool
        lines = [line for line in self.waiting.values() if line[0].size <= pool.free]
        if not lines:
            return moved
        head = min((line[0] for line in self.waiting.values()), key=by_key)
        reserved, ending, spare = self._reserve(head)
        horizon = reserved - self.now
        estimates = self._estimates
        full: set[Hashable] = {head.shape}
        too_long: set[Hashable] = set()
        # Jobs that are bound to delay the first are left out at once: in a long queue they are nearly all.
        hopeful = [
            list(line)
            if line[0].size <= spare or pool.shares
            else [job for job in line if estimates[job.index] <= horizon]
            for line in lines
        ]
        for job in heapq.merge(*hopeful, key=by_key):
            short = estimates[job.index] <= horizon
            if job.size > pool.free or job.shape in full or (not short and job.shape in too_long):
                continue
            if (spot := pool.find(job)) is None:
                full.add(job.shape)
            elif short or (job.size <= spare if pool.loose else self._leaves_room(job, spot, head, ending)):
                self.grant(job, spot)
                moved.append(job)
                too_long.clear()
                if short:
                    ending.append(job)
                else:
                    spare -= job.size
                if not pool.free:
                    break
            else:
                too_long.add(job.shape)
        return moved

    def _reserve(self, head: Active) -> tuple[int, list[Active], int]:
        """When the job is sure to fit, the jobs that will have ended by then, and how many devices will be spare."""
        pool = self.pool
        now = self.now
        estimates = self._estimates
        # A job that has outrun its walltime may end at any moment.
        ends = sorted(
            (max(now, (now if job.held is None else job.since) + estimates[job.index]), job.size, job.index, job)
            for job in self.running
        )
        reserved = now
        ending = []
        for end, _, _, job in ends:
            pool.release(job, job.spot or {})
            reserved = end
            ending.append(job)
            if head.size <= pool.free and (pool.loose or pool.find(head) is not None):
                break
        spare = pool.free - head.size
        for job in ending:
            pool.take(job, job.spot or {})
        return reserved, ending, spare

    def _leaves_room(self, job: Active, spot: Spot, head: Active, ending: list[Active]) -> bool:
        pool = self.pool
        pool.take(job, spot)
        for other in ending:
            pool.release(other, other.spot or {})
        fits = pool.find(head) is not None
        for other in ending:
            pool.take(other, other.spot or {})
        pool.release(job, spot)
        return fits
