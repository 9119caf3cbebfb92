"""Noticing what else happened on the host during a run, and makes its figures doubtful."""

from __future__ import annotations

import resource
import time
from typing import NamedTuple

from . import cgroups, cores, kernel
from .processes import TICK_S

_SHORTEST_RUN_S = 0.5  # the kernel counts in hundredths of a second, so of a shorter run it says little
_STALE_S = 0.1  # a reading this recent serves for the next run too
# Below these, nothing is said:
_LEAST_SWAPPED_BYTES = 1 << 20
_LEAST_STOLEN_SHARE = 0.05
_LEAST_THROTTLED_SHARE = 0.02
_LEAST_BUSY_CPUS = 0.5
_LEAST_BUSY_SHARE = 0.1


class _HostCounters(NamedTuple):
    """One reading of the host's counters. Files are parsed only when a run was long enough to need it."""

    at: float
    reaped_cpu_s: float  # used by the children that this process has waited for
    cpus: dict[bytes, list[int]]
    vmstat: bytes
    overheatings: int
    cpu_stat: bytes  # of our control group

    def swapped_bytes(self) -> int:
        pages = sum(kernel.field(self.vmstat, name) or 0 for name in (b"pswpin", b"pswpout"))
        return pages * kernel.PAGE_BYTES

    def throttled_s(self) -> float:
        microseconds = kernel.field(self.cpu_stat, b"throttled_usec") or 0  # version 2
        nanoseconds = kernel.field(self.cpu_stat, b"throttled_time") or 0  # version 1
        return microseconds / 1e6 + nanoseconds / 1e9


class Disturbances:
    """Compares the host's counters before and after a run. Quick runs share a reading, and pay next to nothing."""

    def __init__(self) -> None:
        self._heat_files = kernel.matching("/sys/devices/system/cpu/cpu*/thermal_throttle/*_throttle_count")
        self._throttling_file = cgroups.own_throttling_file()
        self._before = self._read()

    def _read(self) -> _HostCounters:
        return _HostCounters(
            at=time.monotonic(),
            reaped_cpu_s=sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]),
            cpus=kernel.cpu_counters(),
            vmstat=kernel.read("/proc/vmstat"),
            overheatings=sum([kernel.number(name) or 0 for name in self._heat_files]),
            cpu_stat=kernel.read(self._throttling_file),
        )

    def mark(self) -> None:
        """Call it just before a run."""
        if time.monotonic() - self._before.at > _STALE_S:
            self._before = self._read()

    def since_mark(self, background_cpu_s: float | None) -> list[str]:
        """The warnings for the run that has just ended.

        The run's own work is that of the children which we have reaped, and `background_cpu_s` of processes that still
        run. With None, its work cannot be told from others', and nothing is said of load.
        """
        before = self._before
        if time.monotonic() - before.at < _SHORTEST_RUN_S:
            return []
        now = self._read()
        self._before = now
        span_s = now.at - before.at
        our_cpus = _ticks_of_our_cpus(before, now)
        worked_s = TICK_S * sum(ticks.user + ticks.system for ticks in our_cpus)
        stolen_s = TICK_S * sum(ticks.steal for ticks in our_cpus)
        swapped_bytes = now.swapped_bytes() - before.swapped_bytes()
        throttled_s = now.throttled_s() - before.throttled_s()

        warnings = []
        if swapped_bytes >= _LEAST_SWAPPED_BYTES:
            warnings.append(f"swapping: {swapped_bytes / 1e6:,.0f} MB went to or from swap")
        if stolen_s > _LEAST_STOLEN_SHARE * max(worked_s + stolen_s, span_s):
            warnings.append(f"steal: the hypervisor took {stolen_s / (worked_s + stolen_s):.0%} of the CPU time")
        if now.overheatings > before.overheatings:
            warnings.append("throttling: the CPU was slowed for its heat")
        elif throttled_s > _LEAST_THROTTLED_SHARE * span_s:
            warnings.append(f"throttling: a CPU limit held processes back for {throttled_s:.2f} s")
        if our_cpus and background_cpu_s is not None:
            own_s = background_cpu_s + now.reaped_cpu_s - before.reaped_cpu_s
            busy_cpus = min((worked_s - own_s) / span_s, len(our_cpus))
            if busy_cpus >= max(_LEAST_BUSY_CPUS, _LEAST_BUSY_SHARE * len(our_cpus)):
                warnings.append(f"load: other processes kept {busy_cpus:.1f} of {len(our_cpus)} CPUs busy")
        return warnings


def _ticks_of_our_cpus(before: _HostCounters, now: _HostCounters) -> list[kernel.CpuTicks]:
    names = {b"cpu%d" % number for number in cores.allowed()} & before.cpus.keys() & now.cpus.keys()
    return [kernel.ticks_between(before.cpus[name], now.cpus[name]) for name in names]
