"""Tiresias's own policies: queues by attained service, so that long jobs sink without their durations being known."""

import itertools
import math
from collections import Counter

from benchyard.traces.model import SECOND, Trace, micros
from benchyard.traces.simulator.history import PastJobs
from benchyard.traces.simulator.placements import Pool
from benchyard.traces.simulator.policies import Preemptive
from benchyard.traces.simulator.ranking import Key, by_key
from benchyard.traces.simulator.state import Active, SimulationSettings

_FRONT = 0
_BACK = 1


class Dlas(Preemptive):
    """A key ends with the queue, the part of it and the place there. Between events the front part is what runs."""

    def __init__(self, pool: Pool, trace: Trace, settings: SimulationSettings) -> None:
        super().__init__(pool, trace, settings)
        self._limits = [micros(limit) for limit in settings.queue_limits]
        self._stamps = itertools.count(1)
        self._requeued: list[Active] = []
        # A trace in whole seconds keeps to whole seconds, as in Tiresias.
        whole = not any(job.submit_s % 1 or job.duration_s % 1 for job in trace.jobs)
        self._grain = SECOND if whole and not any(limit % 1 for limit in settings.queue_limits) else 1

    def weight(self, size: int) -> int:
        return 1

    def first_key(self, job: Active) -> Key:
        return job.level, _BACK, next(self._stamps)

    def paced(self, job: Active) -> None:
        if job.level < len(self._limits):
            step = self._grain * self.weight(job.size)
            due = job.base - (-self._limits[job.level] // step) * self._grain
            if due < job.duration:
                self.set_alarm(job, max(self.now, job.when(due)))

    def started(self, job: Active, waited: int) -> None:
        if job.done > job.base:
            job.waited += waited

    def stopped(self, job: Active) -> None:
        if self.settings.promote and job.level:
            due = math.ceil((job.done - job.base) * self.settings.promote / self._grain) * self._grain
            self.set_alarm(job, self.now + due - job.waited)

    def ring(self, job: Active) -> None:
        if job.held is None:
            job.level = 0
            job.base = job.done
            job.waited = 0
        else:
            # Rounding up to a whole second can carry a wide job past several limits.
            service = (job.progress(self.now) - job.base) * self.weight(job.size)
            job.level = max(job.level + 1, sum(service >= limit for limit in self._limits))
            self._requeued.append(job)
            self.paced(job)
        self.rekey(job, self.first_key(job))

    def settle(self, moved: list[Active]) -> None:
        if self._requeued:
            moved = moved + self._requeued
            self._requeued = []
        changed = sorted(set(moved), key=by_key) if len(moved) > 1 else moved
        for job in changed:
            if job.held is not None and job.key[-2] == _BACK:
                self.rekey(job, (*job.key[:-2], _FRONT, next(self._stamps)))
        for job in reversed(changed):
            if job.held is None and job.key[-2] == _FRONT:
                self.rekey(job, (*job.key[:-2], _BACK, -next(self._stamps)))

    def turns(self, trace: Trace) -> tuple[float, str]:
        if not self.settings.promote:
            return 0, ""
        least = max(self.settings.queue_limits[0], self._grain / SECOND)
        return sum(job.duration_s * self.weight(job.size) for job in trace.jobs) / least, "--queue-limits"


class DlasGpu(Dlas):
    def weight(self, size: int) -> int:
        return size


class DlasGittins(DlasGpu):
    """Each queue in order of Gittins index, and then of arrival."""

    ages = True

    def __init__(self, pool: Pool, trace: Trace, settings: SimulationSettings) -> None:
        super().__init__(pool, trace, settings)
        self._past = PastJobs(trace, settings)

    def first_key(self, job: Active) -> Key:
        return job.level, -self._past.gittins_index((job.progress(self.now) - job.base) * job.size), job.index

    def settle(self, moved: list[Active]) -> None:
        self._requeued.clear()


class MultiDlas(DlasGpu):
    """Each size of job has a share of the cluster in proportion to its demand. What a size leaves goes to the rest."""

    def first_key(self, job: Active) -> Key:
        return False, *super().first_key(job)

    def hand_out(self) -> list[Active]:
        if self.waiting:
            jobs = sorted(self.everyone(), key=lambda job: job.key[1:])
            counts = Counter(job.size for job in jobs)
            demand = sum(size * count for size, count in counts.items())
            shares = {}
            room = self.pool.largest
            for size, count in sorted(counts.items(), reverse=True):
                shares[size] = max(int(size <= room), count * room // demand)
                room = room - shares[size] * size
                demand = demand - count * size
            for job in jobs:
                shares[job.size] -= 1
                job.key = shares[job.size] < 0, *job.key[1:]
            self.resort()
        return super().hand_out()
