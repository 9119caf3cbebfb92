"""Finding and ending processes. Linux has /proc; elsewhere `ps` stands in."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from typing import Callable, Collection, NamedTuple

HAS_PROC = os.path.exists("/proc/self/stat")
LEASE_VARIABLE = "BENCHYARD_LEASE"
_PR_SET_CHILD_SUBREAPER = 36


class Process(NamedTuple):
    parent: int
    group: int
    session: int
    birth: str


def _read(path: str) -> bytes | None:
    """With bare system calls, since this happens after every run."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        data = b""
        try:
            while block := os.read(descriptor, 1 << 14):
                data += block
        finally:
            os.close(descriptor)
    except OSError:
        return None
    return data


def read(path: str) -> bytes:
    """A small file's content, or nothing."""
    return _read(path) or b""


def _from_proc(pid: int) -> Process | None:
    fields = read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    # A process whose first thread has ended shows as a zombie while its other threads run on.
    if not fields or (fields[0] in b"ZX" and int(fields[17]) <= 1):
        return None
    return Process(int(fields[1]), int(fields[2]), int(fields[3]), fields[19].decode())


def table() -> dict[int, Process]:
    """Every live process."""
    if HAS_PROC:
        found = ((int(name), _from_proc(int(name))) for name in os.listdir("/proc") if name.isdigit())
        return {pid: process for pid, process in found if process}
    rows = ((pid, line.decode().split(None, 3)) for pid, line in _ps("ax", "ppid", "pgid", "state", "lstart").items())
    return {pid: Process(int(row[0]), int(row[1]), 0, row[3].strip()) for pid, row in rows if row[2][0] != "Z"}


def _ps(options: str, *columns: str) -> dict[int, bytes]:
    """In no locale or zone of the user's, since a time of birth is compared with what another terminal saw."""
    import subprocess

    argv = ["ps", options, *(word for name in ("pid", *columns) for word in ("-o", f"{name}="))]
    environment = {"PATH": os.pathsep.join([os.defpath, *os.get_exec_path()]), "LC_ALL": "C", "TZ": "UTC0"}
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, env=environment) as ps:
        rows = [line.strip().partition(b" ") for line in ps.communicate()[0].split(b"\n")]
    return {int(pid): rest for pid, _, rest in rows if pid.isdigit() and int(pid) != ps.pid}


def mentioning(words: str, pids: Collection[int]) -> set[int]:
    """Those whose command line holds these words."""
    lines = {pid: read(f"/proc/{pid}/cmdline") for pid in pids} if HAS_PROC else _ps("axww", "command")
    return {pid for pid in pids if os.fsencode(words) in lines.get(pid, b"").replace(b"\0", b" ")}


def arguments(pids: Collection[int]) -> dict[int, list[str]]:
    """The command line of each that is still alive. `ps` does not keep an argument with spaces in one piece."""
    if HAS_PROC:
        lines = {pid: read(f"/proc/{pid}/cmdline").replace(b"\n", b" ").split(b"\0") for pid in pids}
    else:
        lines = {pid: line.split() for pid, line in _ps("axww", "command").items() if pid in pids}
    return {pid: [word.decode(errors="replace") for word in words if word] for pid, words in lines.items()}


def birth(pid: int) -> str | None:
    """When a live process started, which tells it from a later one with the same id."""
    process = _from_proc(pid) if HAS_PROC else table().get(pid)
    return process.birth if process else None


def adopt_orphans() -> bool:
    """Become the parent of every descendant whose own parent ends, so that none escapes."""
    try:
        import ctypes

        return bool(ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0)
    except (ImportError, OSError, AttributeError):
        return False


def children(pid: int) -> set[int] | None:
    """The children of a process with one thread, where the kernel lists them."""
    listed = _read(f"/proc/{pid}/task/{pid}/children")
    return None if listed is None else set(map(int, listed.split()))


def family(processes: dict[int, Process], roots: Collection[int]) -> set[int]:
    """`roots` and all their descendants."""
    below: dict[int, list[int]] = {}
    for pid, process in processes.items():
        below.setdefault(process.parent, []).append(pid)
    found = set()
    pending = list(roots)
    while pending:
        pid = pending.pop()
        if pid not in found:
            found.add(pid)
            pending += below.get(pid, ())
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


def end(find: Callable[[], Collection[int]], grace_s: float) -> None:
    """TERM what `find` returns, KILL it after `grace_s`, and return once it finds nothing."""
    deadline = time.monotonic() + grace_s
    pause = 0.001
    asked: set[int] = set()
    while True:
        pids = find()
        late = time.monotonic() >= deadline
        # Not for ever: a process stuck in the kernel, or another user's through sudo, may be beyond us.
        if not pids or time.monotonic() > deadline + 30:
            return
        for pid in pids:
            with contextlib.suppress(OSError):
                if late:
                    os.kill(pid, signal.SIGKILL)
                elif pid not in asked:
                    os.kill(pid, signal.SIGTERM)
                    os.kill(pid, signal.SIGCONT)
        asked.update(pids)
        time.sleep(pause)
        pause = min(pause * 2, 0.05)


def marked(variable: str) -> set[int]:
    """The processes that started with `variable`, given as NAME=VALUE, in their environment."""
    if not HAS_PROC:
        return {pid for pid, line in _ps("axeww", "command").items() if os.fsencode(f" {variable} ") in line + b" "}
    mark = b"\0%s\0" % os.fsencode(variable)
    return {pid for pid in table() if mark in b"\0" + read(f"/proc/{pid}/environ")}


def of_lease(lease: str, session: int, root: str) -> set[int]:
    """What a dead agent left: processes with its mark, or in its session and writing under `root`."""
    processes = table()
    found = marked(f"{LEASE_VARIABLE}={lease}")
    for pid, process in processes.items():
        with contextlib.suppress(OSError):
            if process.session == session and os.readlink(f"/proc/{pid}/fd/2").startswith(root + "/"):
                found.add(pid)
    return family(processes, found) - {os.getpid()}
