"""Tiresias's own policies: queues by attained service, so that long jobs are demoted without their durations known."""

import itertools
import math
from collections import Counter

from benchyard.traces.model import SECOND, Trace, micros
from benchyard.traces.simulator.history import PastJobs
from benchyard.traces.simulator.placements import Placement
from benchyard.traces.simulator.policies.base import Preemptive, TurnEstimate, by_key
from benchyard.traces.simulator.state import RankKey, SimulatedJob, SimulationSettings

# Each queue has two parts. Between events, the jobs that run are in the front, and those that wait in the back.
_FRONT = 0
_BACK = 1
# Where a key has its part. It ends with the queue's level, the part, and the job's place in that part.
_PART = -2


class Dlas(Preemptive):
    """`dlas`: a job moves down a queue whenever its run time reaches a limit, and may be promoted after waiting."""

    def __init__(self, placement: Placement, trace: Trace, settings: SimulationSettings) -> None:
        super().__init__(placement, trace, settings)
        self._limits = [micros(limit) for limit in settings.queue_limits]
        self._sequence = itertools.count(1)
        self._just_demoted: list[SimulatedJob] = []
        # A trace in whole seconds keeps to whole seconds, as in Tiresias.
        has_fractions = any(job.submit_s % 1 or job.duration_s % 1 for job in trace.jobs)
        limits_have_fractions = any(limit % 1 for limit in settings.queue_limits)
        self._resolution_us = 1 if has_fractions or limits_have_fractions else SECOND

    def weight(self, size: int) -> int:
        """The service that a job of this size gets in a unit of run time."""
        return 1

    def key_of(self, job: SimulatedJob) -> RankKey:
        return job.level, _BACK, next(self._sequence)

    def on_start(self, job: SimulatedJob, waited_us: int) -> None:
        if job.done_us > job.done_at_promotion_us:
            job.waited_since_promotion_us += waited_us

    def on_new_speed(self, job: SimulatedJob) -> None:
        """Set the timer for the job's next demotion."""
        if job.level >= len(self._limits):
            return
        service_per_step = self._resolution_us * self.weight(job.size)
        steps = (self._limits[job.level] + service_per_step - 1) // service_per_step
        progress_at_limit_us = job.done_at_promotion_us + steps * self._resolution_us
        if progress_at_limit_us < job.duration_us:
            self.set_timer(job, max(self.now_us, job.time_of_us(progress_at_limit_us)))

    def on_preemption(self, job: SimulatedJob) -> None:
        """Set the timer for the job's promotion."""
        if self.settings.promote and job.level:
            ran_us = job.done_us - job.done_at_promotion_us
            wait_us = math.ceil(ran_us * self.settings.promote / self._resolution_us) * self._resolution_us
            self.set_timer(job, self.now_us + wait_us - job.waited_since_promotion_us)

    def on_timer(self, job: SimulatedJob) -> None:
        if job.held is None:
            self._promote(job)
        else:
            self._demote(job)
        self.change_key(job, self.key_of(job))

    def _promote(self, job: SimulatedJob) -> None:
        job.level = 0
        job.done_at_promotion_us = job.done_us
        job.waited_since_promotion_us = 0

    def _demote(self, job: SimulatedJob) -> None:
        # Rounding up to a whole second can carry a wide job past several limits.
        service = (job.progress_us(self.now_us) - job.done_at_promotion_us) * self.weight(job.size)
        limits_passed = len([limit for limit in self._limits if service >= limit])
        job.level = max(job.level + 1, limits_passed)
        self._just_demoted.append(job)
        self.on_new_speed(job)

    def after_schedule(self, moved: list[SimulatedJob]) -> None:
        """Jobs that now run go to the end of the front part, and those that now wait to the start of the back part."""
        changed = moved
        if self._just_demoted:
            changed = moved + self._just_demoted
            self._just_demoted = []
        if len(changed) > 1:
            changed = sorted(set(changed), key=by_key)
        for job in changed:
            if job.held is not None and job.key[_PART] == _BACK:
                self.change_key(job, (*job.key[:_PART], _FRONT, next(self._sequence)))
        for job in reversed(changed):
            if job.held is None and job.key[_PART] == _FRONT:
                self.change_key(job, (*job.key[:_PART], _BACK, -next(self._sequence)))

    def estimate_turns(self, trace: Trace) -> TurnEstimate | None:
        if not self.settings.promote:
            return None
        service_s = sum(job.duration_s * self.weight(job.size) for job in trace.jobs)
        least_per_turn_s = max(self.settings.queue_limits[0], self._resolution_us / SECOND)
        return TurnEstimate(service_s / least_per_turn_s, "--queue-limits")


class DlasGpu(Dlas):
    """`dlas-gpu`: service is run time times devices."""

    def weight(self, size: int) -> int:
        return size


class DlasGittins(DlasGpu):
    """`dlas-gpu-gittins`: each queue is in order of Gittins index, and then of arrival."""

    keys_follow_progress = True

    def __init__(self, placement: Placement, trace: Trace, settings: SimulationSettings) -> None:
        super().__init__(placement, trace, settings)
        self._past = PastJobs(trace, settings)

    def key_of(self, job: SimulatedJob) -> RankKey:
        service = (job.progress_us(self.now_us) - job.done_at_promotion_us) * job.size
        return job.level, -self._past.gittins_index(service), job.index

    def after_schedule(self, moved: list[SimulatedJob]) -> None:
        self._just_demoted.clear()  # these queues have no front and back


class MultiDlas(DlasGpu):
    """`multi-dlas-gpu`: each size of job has a share of the cluster. What a size leaves goes to the rest.

    A key is that of `dlas-gpu`, after one more item: whether the job is beyond the share of its size.
    """

    def key_of(self, job: SimulatedJob) -> RankKey:
        return False, *super().key_of(job)

    def schedule(self) -> list[SimulatedJob]:
        if self.waiting:
            jobs = sorted(self.all_jobs(), key=lambda job: job.key[1:])
            shares = self._shares(Counter(job.size for job in jobs))
            for job in jobs:
                shares[job.size] -= 1
                is_beyond_share = shares[job.size] < 0
                job.key = is_beyond_share, *job.key[1:]
            self.sort_again()
        return super().schedule()

    def _shares(self, jobs_by_size: Counter[int]) -> dict[int, int]:
        """How many jobs of each size may run: in proportion to its demand, and at least one where that fits."""
        demand = sum(size * count for size, count in jobs_by_size.items())
        room = self.placement.largest
        shares = {}
        for size, count in sorted(jobs_by_size.items(), reverse=True):
            least = 1 if size <= room else 0
            shares[size] = max(least, count * room // demand)
            room -= shares[size] * size
            demand -= count * size
        return shares
