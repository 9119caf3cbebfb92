"""What all policies share: they rank jobs, and devices are granted in that order."""

import heapq
from bisect import bisect_left, insort
from collections.abc import Hashable, Iterator
from operator import attrgetter
from typing import NamedTuple

from benchyard.traces.model import Trace
from benchyard.traces.simulator.placements import Placement
from benchyard.traces.simulator.state import UNSET, DeviceMasks, RankKey, SimulatedJob, SimulationSettings

# An entry of a heap: a time, the job's position, a sequence number that breaks ties, and the job.
# It is a bare tuple because one is made for every start.
JobTime = tuple[int, int, int, SimulatedJob]
by_key = attrgetter("key")


class TurnEstimate(NamedTuple):
    """About how many timers a trace will take, and the option that sets that."""

    turns: float
    option: str


class Policy:
    """Decides which jobs run. This class is `fifo`; the others override its ranking and its `on_` methods.

    The outcome is that of going through all jobs in order at every event. The work is far less: only the best waiting
    job of each shape is tried, and it preempts the worst running jobs if they rank behind it.
    """

    preempts = False
    overtakes = False  # a job that does not fit is stepped over
    keys_follow_progress = False  # `key_of` changes as a job runs

    def __init__(self, placement: Placement, trace: Trace, settings: SimulationSettings) -> None:
        self.placement = placement
        self.settings = settings
        self.now_us = 0
        # Each of these lists is in order of key. No list of waiting jobs is empty.
        self.waiting: dict[Hashable, list[SimulatedJob]] = {}  # by shape
        self.running: list[SimulatedJob] = []
        self.timers: list[JobTime] = []  # a heap; an entry is stale if its job's `timer_us` has changed
        self.next_decision_us = UNSET  # a time at which to be asked again, whatever happens
        self._timers_set = 0
        self._running_keys_are_current = False

    def key_of(self, job: SimulatedJob) -> RankKey:
        """The key of a job that joins the queue now."""
        return (job.index,)

    def update_running_keys(self) -> None:
        """Called at most once in a decision, when a running job may have to be preempted."""
        if self.keys_follow_progress:
            for job in self.running:
                job.key = self.key_of(job)
            self.running.sort(key=by_key)

    def on_start(self, job: SimulatedJob, waited_us: int) -> None:
        """The job has started, after this long in the queue."""

    def on_new_speed(self, job: SimulatedJob) -> None:
        """The job has started, or its slowdown has changed."""

    def on_preemption(self, job: SimulatedJob) -> None:
        """The job has been preempted."""

    def on_timer(self, job: SimulatedJob) -> None:
        """The time of `set_timer` has come."""

    def after_schedule(self, moved: list[SimulatedJob]) -> None:
        """The decisions of `schedule` have been carried out."""

    def estimate_turns(self, trace: Trace) -> TurnEstimate | None:
        """None if the number of timers is bounded by the number of jobs."""
        return None

    def arrive(self, job: SimulatedJob) -> None:
        job.key = self.key_of(job)
        self._insert(job)

    def set_timer(self, job: SimulatedJob, time_us: int) -> None:
        """A job has one timer. It is cleared when the job starts or stops."""
        job.timer_us = time_us
        self._timers_set += 1
        heapq.heappush(self.timers, (time_us, job.index, self._timers_set, job))

    def _insert(self, job: SimulatedJob) -> None:
        jobs = self.running if job.granted is not None else self.waiting.setdefault(job.shape, [])
        insort(jobs, job, key=by_key)

    def remove(self, job: SimulatedJob) -> None:
        jobs = self.running if job.granted is not None else self.waiting[job.shape]
        del jobs[bisect_left(jobs, job.key, key=by_key)]
        if not jobs and job.granted is None:
            del self.waiting[job.shape]

    def change_key(self, job: SimulatedJob, key: RankKey) -> None:
        self.remove(job)
        job.key = key
        self._insert(job)

    def waiting_jobs(self) -> Iterator[SimulatedJob]:
        for queue in self.waiting.values():
            yield from queue

    def all_jobs(self) -> list[SimulatedJob]:
        return [*self.running, *self.waiting_jobs()]

    def sort_again(self) -> None:
        """After many keys were changed directly."""
        self.running.sort(key=by_key)
        for queue in self.waiting.values():
            queue.sort(key=by_key)

    def grant(self, job: SimulatedJob, devices: DeviceMasks) -> None:
        self.remove(job)
        self.placement.take(job, devices)
        job.granted = devices
        self._insert(job)

    def schedule(self) -> list[SimulatedJob]:
        """Change what jobs are `granted`, and return those jobs. Some may be there twice, or back where they were."""
        moved: list[SimulatedJob] = []
        waiting = self.waiting
        if not waiting or not (self.placement.free or self.preempts):
            return moved
        self._running_keys_are_current = False
        candidates = [(queue[0].key, shape) for shape, queue in waiting.items()]
        heapq.heapify(candidates)
        shapes_without_room = set()
        while candidates:
            key, shape = heapq.heappop(candidates)
            queue = waiting.get(shape)
            if not queue or queue[0].key != key or shape in shapes_without_room:
                continue
            job = queue[0]
            devices = self._find_devices(job)
            if devices is not None:
                self.grant(job, devices)
            elif self.preempts and (preempted := self._grant_by_preempting(job)):
                moved += preempted
                for other in preempted:
                    heapq.heappush(candidates, (other.key, other.shape))
            elif self.overtakes:
                shapes_without_room.add(shape)
                continue
            else:
                break
            moved.append(job)
            if shape in waiting:
                heapq.heappush(candidates, (waiting[shape][0].key, shape))
        return moved

    def _find_devices(self, job: SimulatedJob) -> DeviceMasks | None:
        """A job that lost its grant earlier in this decision stays where it is if it can."""
        if job.held is not None and self.placement.is_free(job, job.held):
            return job.held
        return self.placement.find(job)

    def _grant_by_preempting(self, job: SimulatedJob) -> list[SimulatedJob]:
        """Start the job in the place of running jobs that rank behind it, and return them. With none, it waits."""
        placement = self.placement
        running = self.running
        if not self._running_keys_are_current:
            self._running_keys_are_current = True
            self.update_running_keys()
        first_behind = bisect_left(running, job.key, key=by_key)

        # Release the worst jobs until enough devices are free, and then until the placement can use them.
        first_released = len(running)
        lacking = job.size - placement.free
        while lacking > 0 and first_released > first_behind:
            first_released -= 1
            lacking -= running[first_released].size
        if lacking > 0:
            return []
        for other in running[first_released:]:
            placement.release(other, other.granted or {})
        devices = self._find_devices(job)
        while devices is None and first_released > first_behind:
            first_released -= 1
            other = running[first_released]
            placement.release(other, other.granted or {})
            devices = self._find_devices(job)

        released = running[first_released:]
        if devices is not None:
            self.grant(job, devices)
        preempted = []
        for other in released:
            if devices is None or placement.is_free(other, other.granted or {}):
                placement.take(other, other.granted or {})  # it was not in the way
            else:
                self.remove(other)
                other.granted = None
                self._insert(other)
                preempted.append(other)
        return preempted


class Preemptive(Policy):
    """The base of policies that grant the whole cluster anew in their order, stepping over jobs that do not fit."""

    preempts = True
    overtakes = True
