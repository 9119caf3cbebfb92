"""What past jobs say about one whose duration is not known. Service is run time times devices."""

import itertools
from bisect import bisect_right
from pathlib import Path

from benchyard.errors import InputError, Place
from benchyard.traces import tables
from benchyard.traces.model import Trace, micros
from benchyard.traces.simulator.state import SimulationSettings


def read_history(path: Path) -> tuple[float, ...]:
    table = tables.find_table(tables.load(path), str(path), {"duration": ()})
    sample = tuple(tables.required(row["duration"], "duration", at) for at, row in (table.rows() if table else ()))
    if not sample:
        raise InputError("a history needs a column duration, with the GPU-seconds of past jobs.", Place(str(path)))
    return sample


class PastJobs:
    def __init__(self, trace: Trace, settings: SimulationSettings) -> None:
        self._sample = sorted(map(micros, settings.history or (job.duration_s * job.size for job in trace.jobs)))
        self._sums = [0, *itertools.accumulate(self._sample)]
        self.quantum = micros(settings.queue_limits[0])

    def expected_rest(self, service: int) -> float:
        """A job that has outlasted them all is taken to need as much again."""
        first = bisect_right(self._sample, service)
        count = len(self._sample) - first
        return (self._sums[-1] - self._sums[first]) / count - service if count else service

    def gittins_index(self, service: int) -> float:
        """The chance of ending within the next quantum, over the service that trying is expected to cost."""
        first = bisect_right(self._sample, service)
        last = bisect_right(self._sample, service + self.quantum)
        ending = last - first
        going_on = len(self._sample) - last
        cost = self._sums[last] - self._sums[first] - ending * service + going_on * self.quantum
        return ending / cost if ending else 0
