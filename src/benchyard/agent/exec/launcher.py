"""Starts commands so that the kernel's figure for their peak memory is their own.

A process's `ru_maxrss` starts at the size of the process that it was forked from, so all that Python starts looks
as large as Python. Instead we keep a few forks of a small `sh` parked, each reading a pipe of ours. They are made
as one pipeline, whose shell is then killed, which makes them our children. To start a command we write an `exec`
line to one of them: no process stands between us and the command, and the fork is outside the timing.
"""

from __future__ import annotations

import contextlib
import os
import resource
import select
import signal
import time
from typing import Mapping, NamedTuple, Sequence

from ..protocol.wire import write_all
from ..rules.quoting import quote
from ..system import processes
from ..system.shells import smallest_shell

_MOST_PARKED = 32
_PID_LIMIT = 1 << 22
_DEFAULT_SIGNALS = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP)


class Command(NamedTuple):
    """`base` is the whole environment, which many commands share; `extra` is added to it."""

    argv: Sequence[str]
    workdir: str
    base: Mapping[str, str]
    extra: Mapping[str, str]
    stdout: str
    stderr: str
    limits: Sequence[Sequence[int]] = ()
    cores: Sequence[int] = ()  # the CPUs to pin it to


def exec_line(command: Command) -> str:
    """Shell code that turns the shell which reads it into the command."""
    exports = " ".join([f"{name}={quote(value)}" for name, value in command.extra.items()])
    return (
        f"exec </dev/null >>{quote(command.stdout)} 2>>{quote(command.stderr)}; "
        f"cd {quote(command.workdir)} && export {exports} && exec {' '.join(map(quote, command.argv))}; exit 126\n"
    )


class Launcher:
    """`exact` says whether the last command started from a parked shell, or else from this large process."""

    def __init__(self) -> None:
        self._can_park = processes.HAS_PROC and processes.adopt_orphans()
        self._pools: dict[int, tuple[Mapping[str, str], list[int]]] = {}
        self._pipes: dict[int, tuple[int, int]] = {}
        self._reading: dict[int, int] = {}
        self._started = 0
        self.exact = False

    @property
    def parked(self) -> set[int]:
        return set(self._pipes)

    def start(self, command: Command) -> tuple[int, float]:
        """The command's process, which leads a group of its own, and the monotonic time of its start."""
        line = os.fsencode(exec_line(command))
        pool = self.stock(command.base, 1)
        pid = pool.pop() if pool else None
        self._started += 1
        self.exact = pid is not None
        if pid is None:
            reader, writer = os.pipe()
            pid = _spawn([smallest_shell(command.base), "-s"], command.base, reader, 0)
            os.close(reader)
        else:
            # The shell opens the pipe through our descriptor, so that stays open until the process has ended.
            self._reading[pid], writer = self._pipes.pop(pid)
            with contextlib.suppress(OSError):
                os.setpgid(pid, pid)
        for number, soft, hard in command.limits:
            resource.prlimit(pid, number, (soft, hard))
        if command.cores:
            os.sched_setaffinity(pid, command.cores)
        began = time.monotonic()
        with contextlib.suppress(BrokenPipeError):
            write_all(writer, line)
        os.close(writer)
        return pid, began

    def reaped(self, pid: int) -> None:
        if pid in self._reading:
            os.close(self._reading.pop(pid))
        for descriptor in self._pipes.pop(pid, ()):
            os.close(descriptor)

    def stock(self, base: Mapping[str, str], count: int) -> list[int]:
        """The shells parked with this environment: at least `count`, where parking works."""
        if id(base) not in self._pools and len(self._pools) >= 4:
            for pid in self._pools.pop(next(iter(self._pools)))[1]:
                if pid in self._pipes:
                    self.reaped(pid)
                    _remove(pid)
        pool = self._pools.setdefault(id(base), (base, []))[1]
        while pool and pool[-1] not in self._pipes:
            pool.pop()
        while self._can_park and len(pool) < count and len(pool) <= 4 * _descriptors_to_spare():
            # Few at first, as a slot with long runs would only keep the rest waiting.
            pool += self._park(base, min(_MOST_PARKED, 1 + count + self._started // 2, 2 + _descriptors_to_spare()))
        return pool

    def _park(self, base: Mapping[str, str], count: int) -> list[int]:
        pipes = [os.pipe() for _ in range(count)]
        paths = [f"/proc/{os.getpid()}/fd/{pipe[0]}" for pipe in pipes]
        # The last member speaks once all the others exist, and only if they can reach our descriptors.
        script = "".join(f". {path} | " for path in paths) + f"{{ test -r {paths[0]} && echo >&2 || echo no >&2; }}"
        reader, writer = os.pipe()
        parent = _spawn([smallest_shell(base), "-c", script, "benchyard"], base, writer, 2)
        os.close(writer)
        ready = bool(select.select([reader], [], [], 30)[0]) and os.read(reader, 4096) == b"\n"
        os.close(reader)
        forks = processes.children(parent)
        if forks is None:
            forks = {pid for pid, process in processes.table().items() if process.parent == parent}
        os.kill(parent, signal.SIGKILL)
        os.waitpid(parent, 0)
        # In the order of their birth, also where process ids have wrapped around.
        pids = sorted(forks, key=lambda pid: (pid - parent) % _PID_LIMIT)[:count]
        for pid in forks.difference(pids):
            _remove(pid)
        self._can_park = ready and len(pids) == count
        if not self._can_park:
            for descriptor in (end for pipe in pipes for end in pipe):
                os.close(descriptor)
            return []
        self._pipes.update(zip(pids, pipes))
        return pids


def _remove(pid: int) -> None:
    """End a shell of ours now, so that it is not taken for a process of the next run."""
    with contextlib.suppress(ChildProcessError):
        if not os.waitpid(pid, os.WNOHANG)[0]:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def _descriptors_to_spare() -> int:
    return max(0, min(1024, os.sysconf("SC_OPEN_MAX")) - 64) // 16


def _spawn(argv: list[str], environment: Mapping[str, str], descriptor: int, target: int) -> int:
    """The shell is named sh, so that even bash reads no start-up file."""
    actions = [(os.POSIX_SPAWN_DUP2, descriptor, target)]
    return os.posix_spawn(
        argv[0], ["sh", *argv[1:]], environment, file_actions=actions, setpgroup=0, setsigdef=_DEFAULT_SIGNALS
    )
