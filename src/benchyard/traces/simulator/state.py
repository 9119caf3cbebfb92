"""What a simulation is told, and what it keeps of each job. Times that end in `_us` are whole microseconds."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from benchyard.traces.model import TraceJob, micros

# For each of a job's nodes, a bit for each device that it has there. Empty under the placement `count`.
DeviceMasks = Mapping[int, int]
# A job's rank under a policy. Lower keys come first, and no two jobs have the same.
RankKey = tuple[Any, ...]
# In place of a time that is not set. No real time is negative.
UNSET = -1


@dataclass(frozen=True)
class SimulationSettings:
    """The options of `benchyard simulate` for one policy and one placement."""

    policy: str = "fifo"
    placement: str = "count"
    seed: int = 0
    queue_limits: tuple[float, ...] = (3250, 7200)
    promote: float | None = None
    slice_s: float = 100
    history: tuple[float, ...] | None = None  # device-seconds of past jobs; by default, of the trace's own
    preemption_cost_s: float = 0
    span_slowdown: float = 1


class SimulatedJob:
    """A job between its arrival and its end."""

    __slots__ = (
        "done_at_promotion_us",
        "done_us",
        "duration_us",
        "end_us",
        "first_start_us",
        "granted",
        "held",
        "held_for_us",
        "index",
        "key",
        "level",
        "preemptions",
        "shape",
        "since_us",
        "size",
        "slowdown",
        "timer_us",
        "trace_job",
        "waited_since_promotion_us",
        "working_from_us",
    )

    def __init__(self, trace_job: TraceJob, index: int, now_us: int, shape: Hashable) -> None:
        self.trace_job = trace_job
        self.index = index  # its position in the trace
        self.size = trace_job.size
        self.shape = shape  # jobs of one shape fit in the same places
        self.duration_us = micros(trace_job.duration_s)
        self.since_us = now_us  # when it last arrived, started or stopped
        self.first_start_us = UNSET
        self.end_us = UNSET  # when it will end, if it runs on at its present speed
        self.timer_us = UNSET  # when its policy wants to look at it again
        self.preemptions = 0
        self.held_for_us = 0  # how long it has held devices, up to its last stop
        # Where it runs, and where the policy wants it. They differ only until the engine has carried out a decision.
        self.held: DeviceMasks | None = None
        self.granted: DeviceMasks | None = None
        # It had done this much of its duration at `working_from_us`, which is after `since_us` while it is restored.
        self.done_us = 0
        self.working_from_us = 0
        self.slowdown = 1.0
        self.key: RankKey = ()
        # For the dlas policies: its queue, and its state since it last entered the top one.
        self.level = 0
        self.done_at_promotion_us = 0
        self.waited_since_promotion_us = 0

    def progress_us(self, now_us: int) -> int:
        """How much of its duration is done."""
        if self.held is None or now_us <= self.working_from_us:
            return self.done_us
        spent_us = now_us - self.working_from_us
        if self.slowdown == 1:
            return self.done_us + spent_us
        return self.done_us + int(spent_us / self.slowdown)

    def time_of_us(self, progress_us: int) -> int:
        """The time at which a running job will have come this far."""
        work_us = max(0, progress_us - self.done_us)
        if self.slowdown == 1:
            return self.working_from_us + work_us
        return self.working_from_us + math.ceil(work_us * self.slowdown)
