"""Control groups: the limits of our own, and new ones in which the kernel counts what one run uses.

A run's group is made below the one that it would have been in, so that every limit and every scheduler's claim on it
still holds. It has no limits of its own, and no controller is switched on for it.
"""

from __future__ import annotations

import contextlib
import os
import re
from typing import Iterator, NamedTuple, Sequence

from . import kernel, processes
from .small_files import read, read_number

_TOP = "/sys/fs/cgroup"
# Where each hierarchy may be mounted, by its name in /proc/PID/cgroup. Version 2 has no name. `cpuacct` is left alone
# where it is mounted together with `cpu`, since a group of its own would change the run's share of the CPUs.
_MOUNTS = {"": (_TOP, f"{_TOP}/unified"), "memory": (f"{_TOP}/memory",), "cpuacct": (f"{_TOP}/cpuacct",)}
_LIMIT_FILES = ("memory.max", "memory.high", "cpu.max", "memory.limit_in_bytes")
_NO_LIMIT = 1 << 62  # version 1 shows a number above this where there is none


class GroupMemory(NamedTuple):
    """A group's memory, in bytes."""

    held: int  # anonymous and shared memory
    other: int  # the page cache, and the kernel's own
    peak: int | None  # of both together, where the kernel keeps it


class RunGroups:
    """New groups for these processes of a run, one in each hierarchy in which we may make one. There may be none."""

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
        """The CPU time used so far. None if no group counts it."""
        for folder in self._folders:
            microseconds = kernel.field(read(f"{folder}/cpu.stat"), b"usage_usec")
            if microseconds is not None:
                return microseconds / 1e6
            nanoseconds = read_number(f"{folder}/cpuacct.usage")
            if nanoseconds is not None:
                return nanoseconds / 1e9
        return None

    def memory(self) -> GroupMemory | None:
        """None if no group counts memory."""
        for folder in self._folders:
            found = memory_of(folder)
            if found:
                return found
        return None

    def remove(self) -> None:
        while self._folders:
            _remove(self._folders.pop())


def memory_of(folder: str) -> GroupMemory | None:
    """None if the group does not count memory."""
    if os.path.exists(f"{folder}/memory.current"):  # version 2
        total_file = "memory.current"
        peak_file = "memory.peak"
        held_fields = (b"anon", b"shmem")
    else:
        total_file = "memory.usage_in_bytes"
        peak_file = "memory.max_usage_in_bytes"
        held_fields = (b"total_rss", b"total_shmem")
    # The peak comes first, so that whatever cache is in it is also in the figures that follow.
    peak = read_number(f"{folder}/{peak_file}")
    statistics = read(f"{folder}/memory.stat")
    total = read_number(f"{folder}/{total_file}")
    if total is None or not statistics:
        return None
    held = sum(kernel.field(statistics, name) or 0 for name in held_fields)
    return GroupMemory(held, max(0, total - held), peak)


def own_memory_limit_bytes() -> int | None:
    """The lowest limit of our group and of those above it, if that is less than the host has."""
    limits = []
    for controllers, group in _memberships(kernel.read("/proc/self/cgroup")):
        if not controllers:
            top = _TOP
            limit_file = "memory.max"
        elif "memory" in controllers.split(","):
            top = f"{_TOP}/memory"
            limit_file = "memory.limit_in_bytes"
        else:
            continue
        parts = group.rstrip("/").split("/")
        for depth in range(1, len(parts) + 1):
            limits.append(kernel.number(f"{top}{'/'.join(parts[:depth])}/{limit_file}"))
    return min((limit for limit in limits if limit and limit < kernel.memory_bytes()), default=None)


def own_throttling_file() -> str:
    """The name of the file that tells for how long a CPU limit has held our group back."""
    for controllers, group in _memberships(kernel.read("/proc/self/cgroup")):
        if controllers and "cpu" not in controllers.split(","):
            continue
        top = f"{_TOP}/{controllers}" if controllers else _TOP
        for folder in _possible_folders(top, group):
            if b"throttled" in kernel.read(f"{folder}/cpu.stat"):
                return f"{folder}/cpu.stat"
    return f"{_TOP}/cpu.stat"


def _memberships(proc_cgroup: bytes) -> Iterator[tuple[str, str]]:
    """From /proc/PID/cgroup: each hierarchy's controllers, of which version 2 names none, and the group in it."""
    for line in os.fsdecode(proc_cgroup).splitlines():
        _, controllers, group = line.split(":", 2)
        yield controllers, group


def _possible_folders(mount: str, group: str) -> list[str]:
    """In a container, our own group may be mounted as the top one."""
    return [mount + group, mount]


def _groups_of(pid: int) -> list[str]:
    """The folder of the process's group in each hierarchy that we use."""
    found = []
    for controllers, group in _memberships(read(f"/proc/{pid}/cgroup")):
        candidates = [name for mount in _MOUNTS.get(controllers, ()) for name in _possible_folders(mount, group)]
        for folder in map(kernel.path, candidates):
            if b"%d" % pid in read(f"{folder}/cgroup.procs").split():
                found.append(folder)
                break
    return found


def _is_limited(folder: str) -> bool:
    for name in _LIMIT_FILES:
        words = read(f"{folder}/{name}").split()
        if words and words[0].isdigit() and int(words[0]) < _NO_LIMIT:
            return True
    return False


def _remove_abandoned(parent: str) -> None:
    """Remove the groups whose maker was killed. The kernel refuses to remove one that is in use."""
    for name in os.listdir(parent):
        match = re.fullmatch(r"benchyard-([0-9]+)-[0-9a-f]{8}", name)
        if match and not processes.birth(int(match[1])):
            _remove(os.path.join(parent, name))


def _remove(folder: str) -> None:
    """Remove a group, with any groups that the run has made in it."""
    for inner, _, _ in os.walk(folder, topdown=False):
        with contextlib.suppress(OSError):
            os.rmdir(inner)
