"""The monitor `process`: the memory, CPU time and I/O of all the processes of a run.

It reads the run's control groups where it could make some, and otherwise /proc.
"""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Sequence

from .recording import Readings, Recording, SeriesKey
from .run_processes import RunProcesses
from .sampler import TOO_SHORT, FileSampler, Sampler

if TYPE_CHECKING:
    from ..protocol.orders import MonitorSettings

_MOST_CPU_SHARE = 0.02  # for reading the memory, for which the kernel has to walk each process's page tables


def samplers(settings: MonitorSettings, recording: Recording, run: RunProcesses) -> list[Sampler]:
    return [
        ProcessMemorySampler(settings, recording, run),
        ProcessCpuSampler(settings, recording, run),
        ProcessIoSampler(settings, recording, run),
    ]


def service_samplers(settings: MonitorSettings, recording: Recording, service: RunProcesses) -> list[Sampler]:
    return [ServiceMemorySampler(settings, recording, service), ServiceCpuSampler(settings, recording, service)]


class ProcessMemorySampler(Sampler):
    """Anonymous and shared memory. Each page counts once, however many of the processes map it."""

    default_every_s = 0.1
    column = SeriesKey("process_memory_bytes", None, "B")

    def __init__(self, settings: MonitorSettings, recording: Recording, run: RunProcesses) -> None:
        super().__init__(settings, recording)
        self._run = run
        self._group_memory = run.groups.memory()  # at the last reading. None if no group counts it
        self._io_bytes = run.io_bytes()
        self._highest_bytes: int | None = None
        self.source = "cgroup" if self._group_memory else "/proc"

    def tick(self, now_s: float) -> None:
        began_s = time.process_time()
        self._record_bytes(now_s, self._read_group() if self._group_memory else self._run.memory_bytes())
        cost_s = time.process_time() - began_s
        self.due_s = max(self.due_s, now_s + cost_s / _MOST_CPU_SHARE)

    def end(self, now_s: float) -> None:
        if self._group_memory:
            last_bytes = self._read_group()
            if self._highest_bytes is None or last_bytes > self._highest_bytes:
                self._record_bytes(now_s, last_bytes)
        elif self._highest_bytes is None:
            self.fault(TOO_SHORT)

    def _record_bytes(self, now_s: float, held_bytes: int) -> None:
        self._highest_bytes = max(held_bytes, self._highest_bytes or 0)
        self.record({self.column: held_bytes}, now_s)

    def _read_group(self) -> int:
        """If the kernel has seen a new peak since the last reading, that is the sample.

        The kernel's peak includes the page cache. That can have grown by no more than was read and written meanwhile.
        """
        before = self._group_memory
        io_before = self._io_bytes
        now = self._run.groups.memory()
        io_now = self._run.io_bytes()
        if not now or not before:
            raise ValueError("the run's group is gone")
        self._group_memory = now
        self._io_bytes = io_now
        if now.peak is None or now.peak == before.peak or not io_before or not io_now:
            return now.held
        most_cached = before.other + sum(io_now) - sum(io_before)
        return max(now.held, now.peak - max(most_cached, now.other))


class _TotalsSampler(FileSampler):
    """Rates from totals that only grow. One that seems to fall has missed a process, and makes up for it next time."""

    columns: tuple[SeriesKey, ...] = ()  # one for each total

    def __init__(self, settings: MonitorSettings, recording: Recording, run: RunProcesses) -> None:
        super().__init__(settings, recording)
        self._run = run
        self._highest: Sequence[float] = []

    def totals(self) -> Sequence[float]:
        raise NotImplementedError

    def rates(self, span_s: float) -> Readings:
        totals = self.totals()
        before = self._highest or totals
        self._highest = [max(old, new) for old, new in zip(before, totals)]
        return {column: round((new - old) / span_s, 3) for column, old, new in zip(self.columns, before, self._highest)}


class ProcessCpuSampler(_TotalsSampler):
    """The use of CPUs, where 100% is one CPU."""

    columns = (SeriesKey("process_cpu_percent", None, "%"),)

    def __init__(self, settings: MonitorSettings, recording: Recording, run: RunProcesses) -> None:
        super().__init__(settings, recording, run)
        self.source = "/proc" if run.groups.cpu_s() is None else "cgroup"

    def totals(self) -> Sequence[float]:
        used_s = self._run.groups.cpu_s()
        if used_s is None:
            used_s = self._run.cpu_s()
        return [100 * used_s]


class ServiceMemorySampler(ProcessMemorySampler):
    """The memory of the run's service."""

    column = SeriesKey("service_memory_bytes", None, "B")

    def end(self, now_s: float) -> None:
        """A service outlives the run, so even the shortest run gets a reading."""
        if self._highest_bytes is None and not self._group_memory and (held_bytes := self._run.memory_bytes()):
            self._record_bytes(now_s, held_bytes)
        super().end(now_s)


class ServiceCpuSampler(ProcessCpuSampler):
    """The CPUs that the run's service uses."""

    columns = (SeriesKey("service_cpu_percent", None, "%"),)


class ProcessIoSampler(_TotalsSampler):
    """Reads and writes. Always from /proc, since a control group counts a write only once it has left the cache."""

    columns = (SeriesKey("process_read_bytes_per_s", None, "B/s"), SeriesKey("process_write_bytes_per_s", None, "B/s"))
    source = "/proc"

    def totals(self) -> Sequence[float]:
        totals = self._run.io_bytes()
        if totals is None:
            raise ValueError("it does not show the run's I/O to this user")
        return totals
