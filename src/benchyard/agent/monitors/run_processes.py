"""Finding a run's processes from outside its worker, which may be in a container, and reading what they use."""

from __future__ import annotations

import contextlib
import os
from typing import TYPE_CHECKING, NamedTuple

from ..system import kernel, processes
from ..system.cgroups import RunGroups
from ..system.small_files import read

if TYPE_CHECKING:
    from ..protocol.worker_messages import WorkerIdentity


class IoBytes(NamedTuple):
    """What has been read from storage and written to it."""

    read: int
    written: int


def describe_worker(shells: list[int]) -> WorkerIdentity:
    """What a worker tells the monitor process of itself, and of the `shells` that are about to become the command."""
    birth = processes.birth(os.getpid()) if processes.HAS_PROC else None
    return {"pid": os.getpid(), "birth": birth, "space": _pid_namespace("self"), "shells": shells}


class RunProcesses:
    """The processes of a run: the worker's descendants, apart from those that were there before it began.

    Raises ValueError if the worker cannot be seen from here.
    """

    def __init__(self, worker: WorkerIdentity, has_started: bool = False) -> None:
        """Processes that have started already, as a service's have, cannot all be put in a control group."""
        self._worker = _host_pid_of(worker)
        children = _children(self._worker)
        shells = [pid for pid in children if _own_pid(pid) in worker["shells"]]
        self._earlier = set() if has_started else set(children).difference(shells)
        self._earlier_groups = {processes.group_of(pid) for pid in self._earlier}
        self.groups = RunGroups([] if has_started else shells)

    def _members(self) -> list[int]:
        """Parents come before their children, so a child that is reaped meanwhile is never counted twice."""
        new_children = set(_children(self._worker)) - self._earlier
        found = [pid for pid in new_children if processes.group_of(pid) not in self._earlier_groups]
        pending = list(found)
        while pending:
            children = _children(pending.pop())
            found += children
            pending += children
        return list(dict.fromkeys(found))

    def cpu_s(self) -> float:
        """A total that grows by the CPU time which the run uses."""
        members = self._members()
        return processes.reaped_cpu_s(self._worker) + processes.cpu_s(members)

    def memory_bytes(self) -> int:
        """The anonymous and shared memory that they hold now."""
        members = self._members()
        return 1024 * sum(_memory_kib(pid, may_share=len(members) > 1) for pid in members)

    def io_bytes(self) -> IoBytes | None:
        """Totals that grow by the run's I/O; None if this user may not know."""
        texts = [read(f"/proc/{pid}/io") for pid in (self._worker, *self._members())]
        if not texts[0]:
            return None
        return IoBytes(
            read=sum(kernel.field(text, b"read_bytes:") or 0 for text in texts),
            written=sum(kernel.field(text, b"write_bytes:") or 0 for text in texts),
        )


def _memory_kib(pid: int, may_share: bool) -> int:
    """A page that several processes map is divided among them, which is slow to find out."""
    text = read(f"/proc/{pid}/smaps_rollup") if may_share else b""
    if b"Pss_Anon:" in text:
        fields = [b"Pss_Anon:", b"Pss_Shmem:"]
    elif text:
        fields = [b"Pss:"]  # before Linux 5.3
    else:
        text = _status(pid)
        fields = [b"RssAnon:", b"RssShmem:"]
    return sum(kernel.field(text, name) or 0 for name in fields)


def _status(pid: int) -> bytes:
    return read(f"/proc/{pid}/status").replace(b"\t", b" ")


def _children(pid: int) -> list[int]:
    """The children of all of a process's threads. Each thread has a list of its own."""
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    if not os.path.exists(f"/proc/self/task/{os.getpid()}/children"):  # a kernel may be built without these lists
        return [child for child, process in processes.table().items() if process.parent == pid]
    children: list[int] = []
    for thread in threads:
        children += map(int, read(f"/proc/{pid}/task/{thread}/children").split())
    return children


def _own_pid(pid: int) -> int:
    """What a process calls itself, which differs in a container."""
    numbers = _status(pid).partition(b"\nNSpid:")[2].partition(b"\n")[0].split()
    return int(numbers[-1]) if numbers else pid


def _pid_namespace(pid: int | str) -> str | None:
    with contextlib.suppress(OSError):
        return os.readlink(f"/proc/{pid}/ns/pid")
    return None


def _host_pid_of(worker: WorkerIdentity) -> int:
    if worker["space"] == _pid_namespace("self"):
        return worker["pid"]
    found = []
    for pid, process in processes.table().items():
        is_alike = process.birth == worker["birth"] and _own_pid(pid) == worker["pid"]
        if is_alike and _pid_namespace(pid) in (worker["space"], None):  # another user's cannot be read
            found.append(pid)
    if len(found) != 1:
        raise ValueError("the processes in the container cannot be seen from the host")
    return found[0]
