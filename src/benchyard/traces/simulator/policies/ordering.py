"""The policies that only put jobs in an order: by arrival, size, time left, past jobs, or in turns."""

import itertools
import math

from benchyard.traces.model import Trace, micros
from benchyard.traces.simulator.history import PastJobs
from benchyard.traces.simulator.placements import Placement
from benchyard.traces.simulator.policies.base import Policy, Preemptive, TurnEstimate, by_key
from benchyard.traces.simulator.state import UNSET, RankKey, SimulatedJob, SimulationSettings


class FirstFit(Policy):
    """`fjf`: in order of arrival, stepping over jobs that do not fit."""

    overtakes = True


class Smallest(Preemptive):
    """`sjf`: fewest devices first."""

    def key_of(self, job: SimulatedJob) -> RankKey:
        return job.size, job.index


class Shortest(Preemptive):
    """`shortest`: least time left first.

    A key is the weighted time left, a tie-breaker, and a sequence number. Jobs that tie keep their earlier order: one
    that waits comes before one that runs, which has only just caught up with it, and one that arrives comes last.
    The tie-breaker of a running job is its weight, as a heavier job catches up faster and so was further behind.
    """

    _WAITING = 0
    _ARRIVING = math.inf

    def __init__(self, placement: Placement, trace: Trace, settings: SimulationSettings) -> None:
        super().__init__(placement, trace, settings)
        self._sequence = itertools.count()
        self._just_arrived: list[SimulatedJob] = []

    def weight(self, job: SimulatedJob) -> int:
        return 1

    def key_of(self, job: SimulatedJob) -> RankKey:
        self._just_arrived.append(job)
        return job.duration_us * self.weight(job), self._ARRIVING, next(self._sequence)

    def update_running_keys(self) -> None:
        now_us = self.now_us
        for job in self.running:
            if job.held is not None:
                weight = self.weight(job)
                _, _, sequence = job.key
                job.key = (job.duration_us - job.progress_us(now_us)) * weight, weight, sequence
        self.running.sort(key=by_key)

    def after_schedule(self, moved: list[SimulatedJob]) -> None:
        for job in sorted({*moved, *self._just_arrived}, key=by_key):
            if job.held is None:
                weighted_time_left, _, _ = job.key
                self.change_key(job, (weighted_time_left, self._WAITING, next(self._sequence)))
        self._just_arrived.clear()


class LeastService(Shortest):
    """`shortest-gpu`: least time left times devices first."""

    def weight(self, job: SimulatedJob) -> int:
        return job.size


class _FromPastJobs(Preemptive):
    """Durations are not looked at: a job is judged by how far it has come, and by how past jobs went on from there."""

    keys_follow_progress = True

    def __init__(self, placement: Placement, trace: Trace, settings: SimulationSettings) -> None:
        super().__init__(placement, trace, settings)
        self.past = PastJobs(trace, settings)


class ShortestExpected(_FromPastJobs):
    """`shortest-expected`: least expected service left first."""

    def key_of(self, job: SimulatedJob) -> RankKey:
        return self.past.expected_rest(job.progress_us(self.now_us) * job.size), job.index


class Gittins(_FromPastJobs):
    """`gittins`: highest Gittins index first. It decides again whenever a job has had another quantum."""

    def key_of(self, job: SimulatedJob) -> RankKey:
        return -self.past.gittins_index(job.progress_us(self.now_us) * job.size), job.index

    def on_new_speed(self, job: SimulatedJob) -> None:
        # Progress is rounded down under a slowdown, so a step of 1 might not lie in the future.
        step_us = max(2, self.past.quantum // job.size)
        self.set_timer(job, job.time_of_us(job.progress_us(self.now_us) + step_us))

    def on_timer(self, job: SimulatedJob) -> None:
        self.on_new_speed(job)

    def estimate_turns(self, trace: Trace) -> TurnEstimate:
        service_s = sum(job.duration_s * job.size for job in trace.jobs)
        return TurnEstimate(service_s / self.settings.queue_limits[0], "--queue-limits")


class TimeSlices(Preemptive):
    """`time-slice`: round robin. A job that has had its slice goes to the back."""

    def __init__(self, placement: Placement, trace: Trace, settings: SimulationSettings) -> None:
        super().__init__(placement, trace, settings)
        self._sequence = itertools.count()
        self._slice_us = micros(settings.slice_s)

    def key_of(self, job: SimulatedJob) -> RankKey:
        return (next(self._sequence),)

    def on_new_speed(self, job: SimulatedJob) -> None:
        if job.timer_us == UNSET:
            self._begin_slice(job)

    def on_timer(self, job: SimulatedJob) -> None:
        self.change_key(job, self.key_of(job))
        self._begin_slice(job)

    def _begin_slice(self, job: SimulatedJob) -> None:
        self.set_timer(job, max(self.now_us, job.working_from_us) + self._slice_us)

    def estimate_turns(self, trace: Trace) -> TurnEstimate:
        longest_total_s = sum(job.duration_s for job in trace.jobs) * self.settings.span_slowdown
        return TurnEstimate(longest_total_s / self.settings.slice_s, "--slice")
