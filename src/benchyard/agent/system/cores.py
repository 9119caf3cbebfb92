"""Choosing the CPUs that a run is pinned to."""

from __future__ import annotations

import collections
import os
import time
from typing import Collection, Mapping, NamedTuple

from . import kernel, small_files

# Which CPUs are busy is told from two readings of their counters.
_SAMPLE_S = 0.05  # between the two, when both must be taken now
_FRESH_S = 1.0  # an answer this recent is used again
_STALE_S = 5.0  # an older reading cannot serve as the first of the two


class Core(NamedTuple):
    """The physical core on which a CPU is. A core's hardware threads are CPUs of their own."""

    package: int
    first_thread: int  # not `core_id`, which may repeat within a package


def choose(count: int, cores: Mapping[int, Core], taken: Collection[int], busy: Collection[int] = ()) -> list[int]:
    """`count` of the CPUs in `cores` that are not `taken`, or none if there are too few.

    It prefers those that are not `busy` with other work, then whole cores, and then a single package.
    """
    free = [cpu for cpu in cores if cpu not in taken]
    if len(free) < count:
        return []
    used_cores = {cores[cpu] for cpu in (*taken, *busy) if cpu in cores}
    room_in_package = collections.Counter(cores[cpu].package for cpu in free if cores[cpu] not in used_cores)

    def preference(cpu: int) -> tuple[bool, bool, bool, Core, int]:
        core = cores[cpu]
        return cpu in busy, core in used_cores, room_in_package[core.package] < count, core, cpu

    return sorted(sorted(free, key=preference)[:count])


def allowed() -> set[int]:
    """The CPUs that this process may use; none where the system cannot pin."""
    return set(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else set()


class Cores:
    """Gives out the agent's CPUs. It avoids those that others keep busy, since their work may be pinned too."""

    def __init__(self) -> None:
        self._cores = {cpu: _core_of(cpu) for cpu in allowed()}
        self._counters: dict[int, list[int]] = {}
        self._read_at = time.monotonic() - 2 * _STALE_S
        self._busy: set[int] = set()
        self._ours: set[int] = set()  # the CPUs that our own runs have had since the last reading

    def pick(self, count: int, taken: Collection[int]) -> list[int]:
        """The CPUs for one run. A run that asks for them all is not pinned, and gets an empty list."""
        if count >= len(self._cores):
            return []
        self._find_busy(taken)
        chosen = choose(count, self._cores, taken, self._busy)
        self._ours.update(chosen, taken)
        return chosen

    def _find_busy(self, taken: Collection[int]) -> None:
        age_s = time.monotonic() - self._read_at
        if age_s < _FRESH_S:
            return
        if age_s > _STALE_S:
            self._counters = _read_counters()
            self._ours = set(taken)
            time.sleep(_SAMPLE_S)
        before = self._counters
        self._counters = _read_counters()
        self._read_at = time.monotonic()
        self._busy = set()
        for cpu in (self._counters.keys() & before.keys()) - self._ours:
            ticks = kernel.ticks_between(before[cpu], self._counters[cpu])
            if ticks.idle + ticks.iowait < sum(ticks) / 2:
                self._busy.add(cpu)
        self._ours = set()


def _core_of(cpu: int) -> Core:
    folder = f"/sys/devices/system/cpu/cpu{cpu}/topology"
    package = kernel.number(f"{folder}/physical_package_id") or 0
    first_thread = kernel.read(f"{folder}/thread_siblings_list").replace(b"-", b",").split(b",")[0].strip()
    return Core(package, int(first_thread) if first_thread.isdigit() else cpu)


def _read_counters() -> dict[int, list[int]]:
    """Not through `kernel.cpu_counters`, which keeps a descriptor that the agent's forks would close."""
    by_name = kernel.parse_cpu_counters(small_files.read("/proc/stat"))
    return {int(name[3:]): counters for name, counters in by_name.items() if name[3:].isdigit()}
