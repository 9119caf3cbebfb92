"""What past jobs say about one whose duration is not known. Service is run time times devices."""

import itertools
from bisect import bisect_right
from pathlib import Path

from benchyard.errors import InputError, Place
from benchyard.traces.model import Trace, micros
from benchyard.traces.simulator.state import SimulationSettings
from benchyard.traces.tables.files import load_text
from benchyard.traces.tables.numbers import required_number
from benchyard.traces.tables.reading import find_table


def read_history(path: Path) -> tuple[float, ...]:
    """The service of past jobs, from the file of `--history`."""
    table = find_table(load_text(path), str(path), {"duration": ()})
    services: tuple[float, ...] = ()
    if table:
        services = tuple(required_number(cells["duration"], "duration", place) for place, cells in table.rows())
    if not services:
        raise InputError("a history needs a column duration, with the GPU-seconds of past jobs.", Place(str(path)))
    return services


class PastJobs:
    """The distribution of past jobs' service. All amounts are device-microseconds."""

    def __init__(self, trace: Trace, settings: SimulationSettings) -> None:
        services_s = settings.history or [job.duration_s * job.size for job in trace.jobs]
        self._services = sorted(map(micros, services_s))
        self._sums = [0, *itertools.accumulate(self._services)]  # of the services before each position
        self.quantum = micros(settings.queue_limits[0])

    def expected_rest(self, service: int) -> float:
        """The mean service left to past jobs that came this far. If none did, it is taken to be as much again."""
        first_longer = bisect_right(self._services, service)
        longer = len(self._services) - first_longer
        if not longer:
            return service
        return (self._sums[-1] - self._sums[first_longer]) / longer - service

    def gittins_index(self, service: int) -> float:
        """The chance of ending within the next quantum, over the service that trying is expected to cost."""
        first_ending = bisect_right(self._services, service)
        first_going_on = bisect_right(self._services, service + self.quantum)
        ending = first_going_on - first_ending
        if not ending:
            return 0
        going_on = len(self._services) - first_going_on
        cost_of_ending = self._sums[first_going_on] - self._sums[first_ending] - ending * service
        return ending / (cost_of_ending + going_on * self.quantum)
