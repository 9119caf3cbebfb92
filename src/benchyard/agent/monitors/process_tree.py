"""The monitor `process`: the memory, CPU time and I/O of all the processes of a run."""

from __future__ import annotations

import contextlib
import os
import time
from typing import Sequence

from ..protocol.wire import Message
from ..system import kernel, processes, small_files
from ..system.cgroups import Groups
from .recording import TOO_SHORT, Column, Counting, Monitor, Recording

_TICK_S = 1 / os.sysconf("SC_CLK_TCK")
_MEMORY_EVERY_S = 0.1
_MOST_BUSY = 0.02  # of a CPU, for reading the memory: the kernel has to walk each process's page tables
_MEMORY: Column = ("process_memory_bytes", None, "B")
_CPU: Column = ("process_cpu_percent", None, "%")
_IO: tuple[Column, ...] = (("process_read_bytes_per_s", None, "B/s"), ("process_write_bytes_per_s", None, "B/s"))


def describe_worker(shells: Sequence[int]) -> Message:
    """What a worker tells its steward of itself, and of the `shells` that are about to become the command."""
    birth = processes.birth(os.getpid()) if processes.HAS_PROC else None
    return {"pid": os.getpid(), "birth": birth, "space": _pid_space("self"), "shells": shells}


class Tree:
    """The processes of a run: the worker's descendants, apart from those that were there before it began."""

    def __init__(self, worker: Message) -> None:
        self.worker = _find_worker(worker)
        children = _children(self.worker)
        shells = [pid for pid in children if _own_pid(pid) in worker["shells"]]
        self._earlier = set(children).difference(shells)
        self._earlier_groups = {_group(pid) for pid in self._earlier}
        self.groups = Groups(shells)

    def members(self) -> list[int]:
        """Parents come before their children, so a child that is reaped meanwhile is never counted twice."""
        tops = set(_children(self.worker)) - self._earlier
        found = [pid for pid in tops if _group(pid) not in self._earlier_groups]
        pending = list(found)
        while pending:
            children = _children(pending.pop())
            found += children
            pending += children
        return list(dict.fromkeys(found))

    def io_bytes(self) -> list[float] | None:
        """What has been read from storage and written to it so far; None if this user may not know."""
        counts = [small_files.read(f"/proc/{pid}/io") for pid in (self.worker, *self.members())]
        if not counts[0]:
            return None
        return [sum(kernel.field(text, name) or 0 for text in counts) for name in (b"read_bytes:", b"write_bytes:")]


def monitors(settings: Message, recording: Recording, tree: Tree) -> list[Monitor]:
    return [Memory(settings, recording, tree), Cpu(settings, recording, tree), Io(settings, recording, tree)]


class Memory(Monitor):
    """Anonymous and shared memory. Each page counts once, however many of the processes map it."""

    def __init__(self, settings: Message, recording: Recording, tree: Tree) -> None:
        super().__init__({"name": settings["name"], "every_s": settings.get("every_s") or _MEMORY_EVERY_S}, recording)
        self._tree = tree
        self._before = tree.groups.memory()
        self._io_bytes = tree.io_bytes()
        self._highest: int | None = None
        self.source = "cgroup" if self._before else "/proc"

    def tick(self, now_s: float) -> None:
        began_s = time.process_time()
        self._record(now_s, self._from_group() if self._before else self._from_proc())
        self.due_s = max(self.due_s, now_s + (time.process_time() - began_s) / _MOST_BUSY)

    def end(self, now_s: float) -> None:
        if self._before:
            last = self._from_group()
            if self._highest is None or last > self._highest:
                self._record(now_s, last)
        elif self._highest is None:
            self.fault(TOO_SHORT)

    def _record(self, now_s: float, held: int) -> None:
        self._highest = max(held, self._highest or 0)
        self.recording.samples(self, (_MEMORY,), now_s, 0, [held])

    def _from_group(self) -> int:
        """If the kernel has seen a new peak since the last reading, that is the sample.

        The kernel's peak includes the page cache. That can have grown by no more than was read and written meanwhile.
        """
        before = self._before
        io_before = self._io_bytes
        now = self._tree.groups.memory()
        self._io_bytes = self._tree.io_bytes()
        if not now or not before:
            raise ValueError("the run's group is gone")
        self._before = now
        if now.peak is None or now.peak == before.peak or not io_before or not self._io_bytes:
            return now.held
        most_cached = before.other + int(sum(self._io_bytes) - sum(io_before))
        return max(now.held, now.peak - max(most_cached, now.other))

    def _from_proc(self) -> int:
        pids = self._tree.members()
        return 1024 * sum(_memory_kib(pid, may_share=len(pids) > 1) for pid in pids)


class _Totals(Counting):
    """Rates from totals that only grow. One that seems to fall has missed a process, and makes up for it next time."""

    columns: tuple[Column, ...] = ()

    def __init__(self, settings: Message, recording: Recording, tree: Tree) -> None:
        super().__init__(settings, recording)
        self._tree = tree
        self._before: list[float] = []

    def totals(self) -> list[float]:
        raise NotImplementedError

    def rates(self, span_s: float) -> dict[Column, float | None]:
        totals = self.totals()
        before = self._before or totals
        self._before = [max(old, new) for old, new in zip(before, totals)]
        return {column: round((new - old) / span_s, 3) for column, old, new in zip(self.columns, before, self._before)}


class Cpu(_Totals):
    """100% is one CPU."""

    columns = (_CPU,)

    def __init__(self, settings: Message, recording: Recording, tree: Tree) -> None:
        super().__init__(settings, recording, tree)
        self.source = "/proc" if tree.groups.cpu_s() is None else "cgroup"

    def totals(self) -> list[float]:
        used_s = self._tree.groups.cpu_s()
        if used_s is None:
            pids = self._tree.members()
            # A process's own user and system time, and then those of the children that it has reaped.
            ticks = _stat(self._tree.worker)[13:15] + [field for pid in pids for field in _stat(pid)[11:15]]
            used_s = _TICK_S * sum(map(int, ticks))
        return [100 * used_s]


class Io(_Totals):
    """Always from /proc, since a control group counts a write only once it has left the page cache."""

    columns = _IO
    source = "/proc"

    def totals(self) -> list[float]:
        totals = self._tree.io_bytes()
        if totals is None:
            raise ValueError("it does not show the run's I/O to this user")
        return totals


def _memory_kib(pid: int, may_share: bool) -> int:
    """A page that several processes map is divided among them, which is slow to find out."""
    if may_share and (rollup := small_files.read(f"/proc/{pid}/smaps_rollup")):
        names = (b"Pss_Anon:", b"Pss_Shmem:") if b"Pss_Anon:" in rollup else (b"Pss:",)  # before Linux 5.3
        return sum(kernel.field(rollup, name) or 0 for name in names)
    status = _status(pid)
    return sum(kernel.field(status, name) or 0 for name in (b"RssAnon:", b"RssShmem:"))


def _status(pid: int) -> bytes:
    return small_files.read(f"/proc/{pid}/status").replace(b"\t", b" ")


def _stat(pid: int) -> list[bytes]:
    """The fields after the program's name; none for a process that is gone."""
    return small_files.read(f"/proc/{pid}/stat").rpartition(b")")[2].split()


def _group(pid: int) -> bytes:
    return b"".join(_stat(pid)[2:3])


def _children(pid: int) -> list[int]:
    """Each thread has a list of its own."""
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    if not os.path.exists(f"/proc/self/task/{os.getpid()}/children"):  # a kernel may be built without these lists
        return [child for child, process in processes.table().items() if process.parent == pid]
    return [
        int(child) for thread in threads for child in small_files.read(f"/proc/{pid}/task/{thread}/children").split()
    ]


def _own_pid(pid: int) -> int:
    """What a process calls itself, which differs in a container."""
    numbers = _status(pid).partition(b"\nNSpid:")[2].partition(b"\n")[0].split()
    return int(numbers[-1]) if numbers else pid


def _pid_space(pid: int | str) -> str | None:
    with contextlib.suppress(OSError):
        return os.readlink(f"/proc/{pid}/ns/pid")
    return None


def _find_worker(worker: Message) -> int:
    """Its process id on the host. Raises ValueError if it cannot be seen from here."""
    if worker["space"] == _pid_space("self"):
        return int(worker["pid"])
    found = [
        pid
        for pid, process in processes.table().items()
        if process.birth == worker["birth"] and _own_pid(pid) == worker["pid"]
        if _pid_space(pid) in (worker["space"], None)
    ]
    if len(found) != 1:
        raise ValueError("the processes in the container cannot be seen from the host")
    return found[0]
