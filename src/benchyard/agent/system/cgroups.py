"""Control groups in which the kernel counts what one run uses.

A run's group is made below the one that it would have been in, so that every limit and every scheduler's claim on it
still holds. It has no limits of its own, and no controller is switched on for it.
"""

from __future__ import annotations

import contextlib
import os
import re
from typing import NamedTuple, Sequence

from . import kernel, processes, small_files

_TOP = "/sys/fs/cgroup"
# Where each hierarchy may be mounted, by its name in /proc/PID/cgroup. Version 2 has no name. `cpuacct` is left alone
# where it is mounted together with `cpu`, since a group of its own would change the run's share of the CPUs.
_MOUNTS = {"": (_TOP, f"{_TOP}/unified"), "memory": (f"{_TOP}/memory",), "cpuacct": (f"{_TOP}/cpuacct",)}
_LIMITS = ("memory.max", "memory.high", "cpu.max", "memory.limit_in_bytes")
_NO_LIMIT = 1 << 62


class Memory(NamedTuple):
    """A group's memory, in bytes."""

    held: int  # anonymous and shared memory
    other: int  # the page cache, and the kernel's own
    peak: int | None  # of both together, where the kernel keeps it


class Groups:
    """A run's new groups, one in each hierarchy in which we may make one. There may be none."""

    def __init__(self, pids: Sequence[int]) -> None:
        self._folders: list[str] = []
        if not pids:
            return
        for parent in _groups_of(pids[0]):
            # Runtimes such as Java's size themselves by the limits of their own group, and would miss a parent's.
            if not _is_limited(parent):
                self._make(parent, pids)

    def _make(self, parent: str, pids: Sequence[int]) -> None:
        folder = os.path.join(parent, f"benchyard-{os.getpid()}-{os.urandom(4).hex()}")
        try:
            _remove_abandoned(parent)
            os.mkdir(folder)
            for pid in pids:
                with open(os.path.join(folder, "cgroup.procs"), "w") as file:
                    file.write(str(pid))
        except OSError:
            _remove(folder)
        else:
            self._folders.append(folder)

    def cpu_s(self) -> float | None:
        for folder in self._folders:
            if (microseconds := kernel.field(small_files.read(f"{folder}/cpu.stat"), b"usage_usec")) is not None:
                return microseconds / 1e6
            if (nanoseconds := _number(f"{folder}/cpuacct.usage")) is not None:
                return nanoseconds / 1e9
        return None

    def memory(self) -> Memory | None:
        return next(filter(None, map(memory_of, self._folders)), None)

    def remove(self) -> None:
        while self._folders:
            _remove(self._folders.pop())


def memory_of(folder: str) -> Memory | None:
    """None if the group does not count memory."""
    if os.path.exists(f"{folder}/memory.current"):
        total_file = "memory.current"
        peak_file = "memory.peak"
        parts = (b"anon", b"shmem")
    else:
        total_file = "memory.usage_in_bytes"
        peak_file = "memory.max_usage_in_bytes"
        parts = (b"total_rss", b"total_shmem")
    # The peak comes first, so that whatever cache is in it is also in the figures that follow.
    peak = _number(f"{folder}/{peak_file}")
    statistics = small_files.read(f"{folder}/memory.stat")
    total = _number(f"{folder}/{total_file}")
    if total is None or not statistics:
        return None
    held = sum(kernel.field(statistics, name) or 0 for name in parts)
    return Memory(held, max(0, total - held), peak)


def _number(path: str) -> int | None:
    text = small_files.read(path).strip()
    return int(text) if text.isdigit() else None


def _groups_of(pid: int) -> list[str]:
    """In a container, our own group may be mounted as the top one."""
    found = []
    for line in os.fsdecode(small_files.read(f"/proc/{pid}/cgroup")).splitlines():
        _, hierarchy, group = line.split(":", 2)
        for folder in [kernel.path(top + below) for top in _MOUNTS.get(hierarchy, ()) for below in (group, "")]:
            if b"%d" % pid in small_files.read(f"{folder}/cgroup.procs").split():
                found.append(folder)
                break
    return found


def _is_limited(folder: str) -> bool:
    limits = [word for name in _LIMITS for word in small_files.read(f"{folder}/{name}").split()[:1]]
    return any(limit.isdigit() and int(limit) < _NO_LIMIT for limit in limits)


def _remove_abandoned(parent: str) -> None:
    """A process that was killed has left its group. The kernel refuses to remove one that is in use."""
    for name in os.listdir(parent):
        match = re.fullmatch(r"benchyard-([0-9]+)-[0-9a-f]{8}", name)
        if match and not processes.birth(int(match[1])):
            _remove(os.path.join(parent, name))


def _remove(folder: str) -> None:
    """With any groups that the run has made in it."""
    for inner, _, _ in os.walk(folder, topdown=False):
        with contextlib.suppress(OSError):
            os.rmdir(inner)
