"""EASY backfilling."""

import heapq
from collections.abc import Hashable
from dataclasses import dataclass

from benchyard.traces.model import Trace, micros
from benchyard.traces.simulator.placements import Placement
from benchyard.traces.simulator.policies.base import Policy, by_key
from benchyard.traces.simulator.state import DeviceMasks, SimulatedJob, SimulationSettings


@dataclass(slots=True)
class _PromisedStart:
    """The start that is promised to the first job in the queue."""

    job: SimulatedJob
    within_us: int  # from now, until it is sure to fit
    ended_by_then: list[SimulatedJob]
    spare_devices: int  # those that will be free beside its own


class Easy(Policy):
    """`easy`: like `fifo`, but later jobs may start if, going by walltimes, that does not delay the first."""

    def __init__(self, placement: Placement, trace: Trace, settings: SimulationSettings) -> None:
        super().__init__(placement, trace, settings)
        self._walltimes_us = [micros(job.walltime_s or job.duration_s) for job in trace.jobs]

    def schedule(self) -> list[SimulatedJob]:
        moved = super().schedule()
        queues = [queue for queue in self.waiting.values() if queue[0].size <= self.placement.free]
        if queues:
            first = min((queue[0] for queue in self.waiting.values()), key=by_key)
            moved += self._backfill(queues, self._promise_start(first))
        return moved

    def _backfill(self, queues: list[list[SimulatedJob]], promise: _PromisedStart) -> list[SimulatedJob]:
        placement = self.placement
        started = []
        shapes_without_room: set[Hashable] = {promise.job.shape}
        shapes_in_the_way: set[Hashable] = set()  # if they are still running at the promised start
        candidates = [self._candidates(queue, promise) for queue in queues]
        for job in heapq.merge(*candidates, key=by_key):
            if job.size > placement.free or job.shape in shapes_without_room:
                continue
            ends_in_time = self._walltimes_us[job.index] <= promise.within_us
            if not ends_in_time and job.shape in shapes_in_the_way:
                continue
            devices = placement.find(job)
            if devices is None:
                shapes_without_room.add(job.shape)
                continue
            if ends_in_time:
                promise.ended_by_then.append(job)
            elif self._leaves_room(job, devices, promise):
                promise.spare_devices -= job.size
            else:
                shapes_in_the_way.add(job.shape)
                continue
            self.grant(job, devices)
            started.append(job)
            shapes_in_the_way.clear()  # such a job would now be placed elsewhere
            if not placement.free:
                break
        return started

    def _candidates(self, queue: list[SimulatedJob], promise: _PromisedStart) -> list[SimulatedJob]:
        """Jobs that are bound to delay the first are left out at once: in a long queue they are nearly all."""
        if queue[0].size <= promise.spare_devices or self.placement.shares_devices:
            return list(queue)
        walltimes_us = self._walltimes_us
        within_us = promise.within_us
        return [job for job in queue if walltimes_us[job.index] <= within_us]

    def _promise_start(self, first: SimulatedJob) -> _PromisedStart:
        """Release running jobs in the order of their latest ends until the first fits, and then put them back."""
        placement = self.placement
        now_us = self.now_us
        ends = []
        for job in self.running:
            started_us = now_us if job.held is None else job.since_us
            # A job that has outrun its walltime may end at any moment.
            latest_end_us = max(now_us, started_us + self._walltimes_us[job.index])
            ends.append((latest_end_us, job.size, job.index, job))
        ends.sort()
        start_us = now_us
        released = []
        for latest_end_us, _, _, job in ends:
            placement.release(job, job.granted or {})
            released.append(job)
            start_us = latest_end_us
            if first.size <= placement.free and (placement.uses_any_devices or placement.find(first) is not None):
                break
        spare_devices = placement.free - first.size
        for job in released:
            placement.take(job, job.granted or {})
        return _PromisedStart(first, start_us - now_us, released, spare_devices)

    def _leaves_room(self, job: SimulatedJob, devices: DeviceMasks, promise: _PromisedStart) -> bool:
        """Whether the first still fits at its promised start, if this job is then running on these devices."""
        placement = self.placement
        if placement.uses_any_devices:
            return job.size <= promise.spare_devices
        placement.take(job, devices)
        for other in promise.ended_by_then:
            placement.release(other, other.granted or {})
        fits = placement.find(promise.job) is not None
        for other in promise.ended_by_then:
            placement.take(other, other.granted or {})
        placement.release(job, devices)
        return fits
