"""Finding and ending processes. Linux has /proc; other systems are asked through `ps`."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from typing import Callable, Collection, Dict, Iterable, NamedTuple

from .small_files import read, read_or_none

HAS_PROC = os.path.exists("/proc/self/stat")
TICK_S = 1 / os.sysconf("SC_CLK_TCK")  # the unit of the kernel's CPU times
LEASE_VARIABLE = "BENCHYARD_LEASE"
_PR_SET_CHILD_SUBREAPER = 36

# A process that is stuck in the kernel, or is another user's through sudo, may never end.
_GIVE_UP_AFTER_KILL_S = 30.0
_HELPERS_GRACE_S = 20.0  # a helper may still be starting its program on another host
_FIRST_POLL_S = 0.001
_LONGEST_POLL_S = 0.05
_MOST_KILL_ROUNDS = 20  # each round finds what was forked during the last

# Positions in the result of `_stat_fields`.
_STATE = 0
_PARENT = 1
_GROUP = 2
_SESSION = 3
_OWN_TICKS = slice(11, 13)  # in user mode, and in the kernel
_REAPED_TICKS = slice(13, 15)  # the same, of the children that it has waited for
_THREADS = 17
_START_TIME = 19


class Process(NamedTuple):
    """A live process's relations to others."""

    parent: int
    group: int
    session: int  # 0 where there is no /proc
    birth: str  # when it started, which tells it from a later process with the same id


ProcessTable = Dict[int, Process]


def _stat_fields(pid: int) -> list[bytes]:
    """The fields of /proc/PID/stat from the third on, or none. The second is the name, which may hold anything."""
    return read(f"/proc/{pid}/stat").rpartition(b")")[2].split()


def _from_proc(pid: int) -> Process | None:
    fields = _stat_fields(pid)
    if not fields:
        return None
    # A process whose first thread has ended shows as a zombie while its other threads run on.
    if fields[_STATE] in b"ZX" and int(fields[_THREADS]) <= 1:
        return None
    return Process(int(fields[_PARENT]), int(fields[_GROUP]), int(fields[_SESSION]), fields[_START_TIME].decode())


def _ps(options: str, *columns: str) -> dict[int, bytes]:
    """The text of these columns for each process."""
    import subprocess

    argv = ["ps", options]
    for name in ("pid", *columns):
        argv += ["-o", f"{name}="]
    # Not the user's locale or time zone, since a start time is compared with what another terminal saw.
    environment = {"PATH": os.pathsep.join([os.defpath, *os.get_exec_path()]), "LC_ALL": "C", "TZ": "UTC0"}
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, env=environment) as ps:
        rows = [line.strip().partition(b" ") for line in ps.communicate()[0].split(b"\n")]
    return {int(pid): rest for pid, _, rest in rows if pid.isdigit() and int(pid) != ps.pid}


def table() -> ProcessTable:
    """Every live process, by its id."""
    found = {}
    if HAS_PROC:
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            process = _from_proc(pid)
            if process:
                found[pid] = process
    else:
        for pid, line in _ps("ax", "ppid", "pgid", "state", "lstart").items():
            parent, group, state, started = line.decode().split(None, 3)
            if not state.startswith("Z"):
                found[pid] = Process(int(parent), int(group), 0, started.strip())
    return found


def mentioning(words: str, pids: Collection[int]) -> set[int]:
    """Those of `pids` whose command line holds these words."""
    lines = {pid: read(f"/proc/{pid}/cmdline") for pid in pids} if HAS_PROC else _ps("axww", "command")
    return {pid for pid in pids if os.fsencode(words) in lines.get(pid, b"").replace(b"\0", b" ")}


def arguments(pids: Collection[int]) -> dict[int, list[str]]:
    """The command line of each that is still alive. `ps` does not keep an argument with spaces in one piece."""
    if HAS_PROC:
        lines = {pid: read(f"/proc/{pid}/cmdline").replace(b"\n", b" ").split(b"\0") for pid in pids}
    else:
        lines = {pid: line.split() for pid, line in _ps("axww", "command").items() if pid in pids}
    return {pid: [word.decode(errors="replace") for word in words if word] for pid, words in lines.items()}


def marked(variable: str) -> set[int]:
    """The processes that started with `variable`, given as NAME=VALUE, in their environment."""
    if not HAS_PROC:
        return {pid for pid, line in _ps("axeww", "command").items() if os.fsencode(f" {variable} ") in line + b" "}
    mark = b"\0%s\0" % os.fsencode(variable)
    return {pid for pid in table() if mark in b"\0" + read(f"/proc/{pid}/environ")}


def birth(pid: int) -> str | None:
    """When a live process started, which tells it from a later one with the same id."""
    process = _from_proc(pid) if HAS_PROC else table().get(pid)
    return process.birth if process else None


def group_of(pid: int) -> int | None:
    """The process group, also of a process that has ended and is not yet reaped. It needs /proc."""
    fields = _stat_fields(pid)
    return int(fields[_GROUP]) if fields else None


def is_runnable(pid: int) -> bool:
    """Whether it is on a CPU, or waiting for one. It needs /proc."""
    fields = _stat_fields(pid)
    return bool(fields) and fields[_STATE] == b"R"


def cpu_s(pids: Iterable[int]) -> float:
    """What these processes, and the children that they have waited for, have used so far. It needs /proc."""
    ticks = 0
    for pid in pids:
        fields = _stat_fields(pid)
        ticks += sum(map(int, fields[_OWN_TICKS] + fields[_REAPED_TICKS]))
    return TICK_S * ticks


def reaped_cpu_s(pid: int) -> float:
    """What the children that a process has waited for have used. It needs /proc."""
    return TICK_S * sum(map(int, _stat_fields(pid)[_REAPED_TICKS]))


def children(pid: int) -> set[int] | None:
    """The children of a process with one thread. None where the kernel does not list them."""
    listed = read_or_none(f"/proc/{pid}/task/{pid}/children")
    return None if listed is None else set(map(int, listed.split()))


def with_descendants(processes: ProcessTable, roots: Iterable[int]) -> set[int]:
    """`roots` and all their descendants."""
    children_of: dict[int, list[int]] = {}
    for pid, process in processes.items():
        children_of.setdefault(process.parent, []).append(pid)
    found = set()
    pending = list(roots)
    while pending:
        pid = pending.pop()
        if pid not in found:
            found.add(pid)
            pending += children_of.get(pid, ())
    return found


def ancestors() -> set[int]:
    """Our parent, its parent, and so on."""
    known = table()
    found: set[int] = set()
    pid = os.getppid()
    while pid in known and pid not in found:
        found.add(pid)
        pid = known[pid].parent
    return found


def adopt_orphans() -> bool:
    """Become the parent of every descendant whose own parent ends, so that none escapes. False where we cannot."""
    try:
        import ctypes

        return bool(ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0)
    except (ImportError, OSError, AttributeError):
        return False


def wake_on_signals() -> int:
    """A descriptor that becomes readable when a child ends or a handled signal arrives."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    return reader


class ProcessTree:
    """Some processes with all their descendants, and the one way to end them.

    The roots are those that `roots` picks from a table, and those with `mark` (NAME=VALUE) in their environment.
    Never in the tree are this process, and those in `spare` with their descendants.
    """

    def __init__(
        self,
        roots: Callable[[ProcessTable], Iterable[int]] | None = None,
        mark: str | None = None,
        spare: Collection[int] = (),
    ) -> None:
        self._roots = roots
        self._mark = mark
        self._spare = spare
        # The birth of each member so far, so that a child stays in the tree when its parent dies first.
        self._births: dict[int, str] = {}

    def members(self) -> set[int]:
        """Look at the host's processes afresh."""
        processes = table()
        roots = {pid for pid, process in processes.items() if self._births.get(pid) == process.birth}
        if self._roots:
            roots.update(self._roots(processes))
        if self._mark:
            roots.update(marked(self._mark))
        found = with_descendants(processes, roots) - {os.getpid()}
        if self._spare:
            found -= with_descendants(processes, self._spare)
        self._births = {pid: processes[pid].birth for pid in found if pid in processes}
        return found

    def end(self, grace_s: float, helpers: Collection[str] = ()) -> None:
        """Send TERM, send KILL after `grace_s`, and return once no member is left.

        A member whose command line has any of `helpers` gets no TERM, and has longer to end by itself.
        """
        kill_at = time.monotonic() + grace_s
        poll_s = _FIRST_POLL_S
        terminated: set[int] = set()
        while pids := self.members():
            now = time.monotonic()
            if now > kill_at + _GIVE_UP_AFTER_KILL_S:
                return
            if now < kill_at + _HELPERS_GRACE_S:
                for helper in helpers:
                    pids = pids - mentioning(helper, pids)
            if now >= kill_at:
                _send(pids, signal.SIGKILL)
            else:
                # The oldest first, or a server would replace its workers. A stopped process cannot act on TERM.
                _send(sorted(pids - terminated), signal.SIGTERM, signal.SIGCONT)
                terminated |= pids
            time.sleep(poll_s)
            poll_s = min(poll_s * 2, _LONGEST_POLL_S)

    def kill(self) -> None:
        """Send KILL and do not wait, for processes that may be stuck in a driver."""
        killed: set[int] = set()
        for _ in range(_MOST_KILL_ROUNDS):
            pids = self.members() - killed
            if not pids:
                return
            _send(pids, signal.SIGKILL)
            killed |= pids


def _send(pids: Iterable[int], *signals: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            for number in signals:
                os.kill(pid, number)


def own_descendants(spare: Collection[int] = ()) -> ProcessTree:
    """All that is below this process, but for `spare` and what is below those."""
    return ProcessTree(lambda _: [os.getpid()], spare=spare)


def of_lease(lease: str, session: int, root: str) -> ProcessTree:
    """What a dead agent left: processes with its mark, and those in its session whose stderr is under `root`."""

    def writing_under_root(processes: ProcessTable) -> list[int]:
        found = []
        for pid, process in processes.items():
            with contextlib.suppress(OSError):
                if process.session == session and os.readlink(f"/proc/{pid}/fd/2").startswith(root + "/"):
                    found.append(pid)
        return found

    return ProcessTree(writing_under_root, mark=f"{LEASE_VARIABLE}={lease}")
