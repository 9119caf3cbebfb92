"""Starting commands so that the kernel's figure for their peak memory is their own.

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

_MOST_PARKED_AT_ONCE = 32
_MOST_POOLS = 4
_PARKING_TIMEOUT_S = 30
_PID_LIMIT = 1 << 22  # Linux's highest
# Python or a login may have had these ignored, and a command would inherit that.
_DEFAULT_SIGNALS = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP)


class Invocation(NamedTuple):
    """All that is needed to start one process."""

    argv: Sequence[str]
    workdir: str
    base: Mapping[str, str]  # a whole environment, which many commands share as one object
    extra: Mapping[str, str]  # is added to it
    stdout: str
    stderr: str
    limits: Sequence[Sequence[int]] = ()  # each a resource's number, its soft limit and its hard limit
    cores: Sequence[int] = ()  # the CPUs to pin it to


class Launched(NamedTuple):
    """A process that has been started. It leads a group of its own."""

    pid: int
    began: float  # by the monotonic clock
    was_parked: bool  # or else it was started from this large process


class _Pool(NamedTuple):
    """The shells that are parked with one environment."""

    environment: Mapping[str, str]  # kept alive, so that no other object gets its `id`
    pids: list[int]  # the last is used first


def exec_line(command: Invocation) -> str:
    """Shell code that turns the shell which reads it into the command."""
    exports = " ".join([f"{name}={quote(value)}" for name, value in command.extra.items()])
    return (
        f"exec </dev/null >>{quote(command.stdout)} 2>>{quote(command.stderr)}; "
        f"cd {quote(command.workdir)} && export {exports} && exec {' '.join(map(quote, command.argv))}; exit 126\n"
    )


class Launcher:
    """Starts commands from parked shells. Where parking does not work, it starts a shell for each."""

    def __init__(self) -> None:
        self._can_park = processes.HAS_PROC and processes.adopt_orphans()
        self._pools: dict[int, _Pool] = {}  # by the `id` of the environment, oldest first
        self._pipes: dict[int, tuple[int, int]] = {}  # the reading and the writing end, for each parked shell
        # The reading end, for each shell that has become a command. It opens the pipe through our descriptor, so that
        # stays open until the process has ended.
        self._readers: dict[int, int] = {}
        self._started_count = 0

    @property
    def parked(self) -> set[int]:
        return set(self._pipes)

    def start(self, command: Invocation) -> Launched:
        line = os.fsencode(exec_line(command))
        shells = self._fill_pool(command.base, 1)
        was_parked = bool(shells)
        self._started_count += 1
        if was_parked:
            pid = shells.pop()
            self._readers[pid], writer = self._pipes.pop(pid)
            with contextlib.suppress(OSError):
                os.setpgid(pid, pid)
        else:
            reader, writer = os.pipe()
            pid = _spawn_shell(["-s"], command.base, descriptor=reader, as_descriptor=0)
            os.close(reader)
        for number, soft, hard in command.limits:
            resource.prlimit(pid, number, (soft, hard))
        if command.cores:
            os.sched_setaffinity(pid, command.cores)
        began = time.monotonic()
        with contextlib.suppress(BrokenPipeError):
            write_all(writer, line)
        os.close(writer)
        return Launched(pid, began, was_parked)

    def park_for(self, base: Mapping[str, str], count: int) -> list[int]:
        """Park the shells for the next `count` commands with this environment, and return them in order of use."""
        return self._fill_pool(base, count)[::-1][:count]

    def forget(self, pid: int) -> None:
        """Close what we hold for a process that has ended."""
        if pid in self._readers:
            os.close(self._readers.pop(pid))
        for descriptor in self._pipes.pop(pid, ()):
            os.close(descriptor)

    def close(self) -> None:
        """End the parked shells. Whoever inherited them would have to search all processes to be sure of that."""
        while self._pools:
            self._drop_oldest_pool()

    def _fill_pool(self, base: Mapping[str, str], count: int) -> list[int]:
        """The shells parked with this environment: at least `count`, where parking works and descriptors suffice."""
        if id(base) not in self._pools:
            if len(self._pools) >= _MOST_POOLS:
                self._drop_oldest_pool()
            self._pools[id(base)] = _Pool(base, [])
        shells = self._pools[id(base)].pids
        while shells and shells[-1] not in self._pipes:  # it has been killed
            shells.pop()
        while self._can_park and len(shells) < count and len(shells) <= 4 * _batch_allowance():
            # Few at first, as a slot with long runs would only keep the rest waiting.
            wanted = count + self._started_count
            shells += self._park(base, min(wanted, _MOST_PARKED_AT_ONCE, 2 + _batch_allowance()))
        return shells

    def _drop_oldest_pool(self) -> None:
        oldest = self._pools.pop(next(iter(self._pools)))
        for pid in oldest.pids:
            if pid in self._pipes:
                self.forget(pid)
                _kill_and_reap(pid)

    def _park(self, base: Mapping[str, str], count: int) -> list[int]:
        """Make this many parked shells. If that fails, it makes none, and parking is given up."""
        pipes = [os.pipe() for _ in range(count)]
        paths = [f"/proc/{os.getpid()}/fd/{reader}" for reader, _ in pipes]
        # The last member prints an empty line once all the others exist, and only if they can reach our descriptors.
        members = [f". {path}" for path in paths]
        members.append(f"{{ test -r {paths[0]} && echo >&2 || echo no >&2; }}")
        reader, writer = os.pipe()
        parent = _spawn_shell(["-c", " | ".join(members), "benchyard"], base, descriptor=writer, as_descriptor=2)
        os.close(writer)
        has_answered = bool(select.select([reader], [], [], _PARKING_TIMEOUT_S)[0])
        is_ready = has_answered and os.read(reader, 4096) == b"\n"
        os.close(reader)
        pids = _adopt_forks(parent, count)
        if not is_ready or len(pids) < count:
            self._can_park = False
            for reader, writer in pipes:
                os.close(reader)
                os.close(writer)
            return []
        self._pipes.update(zip(pids, pipes))
        return pids


def _adopt_forks(parent: int, count: int) -> list[int]:
    """Kill a pipeline's shell, which makes its members our children. Returns the first `count`, and ends the rest."""
    forks = processes.children(parent)
    if forks is None:
        forks = {pid for pid, process in processes.table().items() if process.parent == parent}
    os.kill(parent, signal.SIGKILL)
    os.waitpid(parent, 0)
    # In the order of their birth, also where process ids have wrapped around.
    pids = sorted(forks, key=lambda pid: (pid - parent) % _PID_LIMIT)
    for pid in pids[count:]:
        _kill_and_reap(pid)
    return pids[:count]


def _kill_and_reap(pid: int) -> None:
    """End a shell of ours now, so that it is not taken for a process of the next run."""
    with contextlib.suppress(ChildProcessError):
        if not os.waitpid(pid, os.WNOHANG)[0]:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def _batch_allowance() -> int:
    """About how many shells to park at once, so that all pools' pipes stay below the descriptors `select` can watch."""
    spare_descriptors = min(1024, os.sysconf("SC_OPEN_MAX")) - 64
    return max(0, spare_descriptors) // 16


def _spawn_shell(arguments: list[str], environment: Mapping[str, str], descriptor: int, as_descriptor: int) -> int:
    """The shell is named sh, so that even bash reads no start-up file."""
    return os.posix_spawn(
        smallest_shell(environment),
        ["sh", *arguments],
        environment,
        file_actions=[(os.POSIX_SPAWN_DUP2, descriptor, as_descriptor)],
        setpgroup=0,
        setsigdef=_DEFAULT_SIGNALS,
    )
