"""What a simulation is told, and what it keeps of each job. Times without a unit are whole microseconds."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from benchyard.traces.model import TraceJob, micros

# For each of a job's nodes, a bit for each device that it holds there.
Spot = Mapping[int, int]


@dataclass(frozen=True)
class SimulationSettings:
    policy: str = "fifo"
    placement: str = "count"
    seed: int = 0
    queue_limits: tuple[float, ...] = (3250, 7200)
    promote: float | None = None
    slice_s: float = 100
    history: tuple[float, ...] | None = None  # device-seconds of past jobs; by default, of the trace's own
    preemption_cost_s: float = 0
    span_slowdown: float = 1


class Active:
    """A job between its arrival and its end."""

    __slots__ = (
        *("alarm", "base", "done", "duration", "end", "first_start", "held", "index", "job", "key", "level"),
        *("preemptions", "ran", "shape", "since", "size", "slowdown", "spot", "waited", "working_from"),
    )

    def __init__(self, job: TraceJob, index: int, now: int, shape: Hashable) -> None:
        self.job = job
        self.index = index
        self.size = job.size
        self.shape = shape
        self.duration = micros(job.duration_s)
        self.since = now  # when it last arrived, started or stopped
        self.first_start = self.end = self.alarm = -1
        self.preemptions = 0
        self.ran = 0
        # `held` is where it runs. `spot` differs from that only while a policy is making up its mind.
        self.held: Spot | None = None
        self.spot: Spot | None = None
        # It had `done` this much of its duration at `working_from`, which is later than `since` while it is restored.
        self.done = 0
        self.working_from = 0
        self.slowdown = 1.0
        # These are the policy's.
        self.key: tuple[Any, ...] = ()
        self.level = 0
        self.base = 0
        self.waited = 0

    def progress(self, now: int) -> int:
        if self.held is None or now <= self.working_from:
            return self.done
        spent = now - self.working_from
        return self.done + (spent if self.slowdown == 1 else int(spent / self.slowdown))

    def when(self, progress: int) -> int:
        """The time at which a running job will have come this far."""
        work = max(0, progress - self.done)
        return self.working_from + (work if self.slowdown == 1 else math.ceil(work * self.slowdown))
