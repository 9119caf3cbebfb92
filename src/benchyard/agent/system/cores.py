"""Choosing the CPUs that a run is pinned to."""

from __future__ import annotations

import collections
import os
import time
from typing import Collection, Mapping, NamedTuple

from . import kernel, small_files

_SAMPLE_S = 0.05
_FRESH_S = 1.0
_STALE_S = 5.0


class Place(NamedTuple):
    """Where a CPU is. The hardware threads of one core have the same place."""

    package: int
    core: int


def choose(count: int, places: Mapping[int, Place], taken: Collection[int], busy: Collection[int] = ()) -> list[int]:
    """`count` of the CPUs in `places` that are not `taken`, or none if there are too few.

    It prefers those that are not `busy` with other work, then whole cores, and then a single package.
    """
    free = [cpu for cpu in places if cpu not in taken]
    if len(free) < count:
        return []
    used_cores = {places[cpu] for cpu in (*taken, *busy) if cpu in places}
    room = collections.Counter(places[cpu].package for cpu in free if places[cpu] not in used_cores)

    def preference(cpu: int) -> tuple[bool, bool, bool, Place, int]:
        place = places[cpu]
        return cpu in busy, place in used_cores, room[place.package] < count, place, cpu

    return sorted(sorted(free, key=preference)[:count])


def allowed() -> set[int]:
    """The CPUs that this process may use; none where the system cannot pin."""
    return set(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else set()


class Cores:
    """Gives out the agent's CPUs. It avoids those that others keep busy, since their work may be pinned too."""

    def __init__(self) -> None:
        self._places = {cpu: _place(cpu) for cpu in allowed()}
        self._ticks: dict[int, tuple[int, int]] = {}
        self._read_at = time.monotonic() - 2 * _STALE_S
        self._busy: set[int] = set()
        self._ours: set[int] = set()  # the CPUs that our own runs have had since the last reading

    def pick(self, count: int, taken: Collection[int]) -> list[int]:
        """None for a run that asks for them all."""
        if count >= len(self._places):
            return []
        self._find_busy(taken)
        chosen = choose(count, self._places, taken, self._busy)
        self._ours.update(chosen, taken)
        return chosen

    def _find_busy(self, taken: Collection[int]) -> None:
        age_s = time.monotonic() - self._read_at
        if age_s < _FRESH_S:
            return
        if age_s > _STALE_S:
            self._ticks = _idle_and_total_ticks()
            self._ours = set(taken)
            time.sleep(_SAMPLE_S)
        before = self._ticks
        self._ticks = _idle_and_total_ticks()
        self._read_at = time.monotonic()
        self._busy = set()
        for cpu in (self._ticks.keys() & before.keys()) - self._ours:
            idle = self._ticks[cpu][0] - before[cpu][0]
            total = self._ticks[cpu][1] - before[cpu][1]
            if idle < total / 2:
                self._busy.add(cpu)
        self._ours = set()


def _place(cpu: int) -> Place:
    folder = f"/sys/devices/system/cpu/cpu{cpu}/topology"
    # A core is named by its first thread, since `core_id` may repeat within a package.
    first_thread = kernel.read(f"{folder}/thread_siblings_list").replace(b"-", b",").split(b",")[0].strip()
    core = int(first_thread) if first_thread.isdigit() else cpu
    return Place(kernel.number(f"{folder}/physical_package_id") or 0, core)


def _idle_and_total_ticks() -> dict[int, tuple[int, int]]:
    """Not through `system.cpu_ticks`, which keeps a descriptor that the agent's forks would close."""
    found = {}
    for line in small_files.read("/proc/stat").splitlines():
        name, *words = line.split()
        if name.startswith(b"cpu") and name[3:].isdigit():
            ticks = [int(word) for word in words[:8]]
            found[int(name[3:])] = ticks[3] + ticks[4], sum(ticks)
    return found
