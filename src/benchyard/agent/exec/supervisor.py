"""A worker's children: starting them, waiting for them, and ending all that they started."""

from __future__ import annotations

import os
import resource
import select
import signal
import sys
import time
from typing import TYPE_CHECKING, Callable, Collection, Literal, Mapping, NamedTuple, Sequence

from ..system import leftovers, processes
from .launcher import Invocation, Launched, Launcher
from .script_argv import ScriptArgv

if TYPE_CHECKING:
    from ..protocol.wire import Channel
    from ..protocol.worker_messages import FromWorker, ToWorker

GRACE_S = 3.0  # between TERM and KILL
_ORPHANED_GRACE_S = 0.2  # the next agent may be waiting for the host
_LONGEST_PAUSE_S = 3600  # `select` refuses a huge timeout
_RSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024

# Why a wait was given up. It is also the attempt's cause.
Interruption = Literal["timeout", "cancelled"]


class Exit(NamedTuple):
    """How a process that we started has ended, and what it used, with the descendants that it waited for."""

    code: int  # negative for a signal
    began: float  # by the monotonic clock
    ended: float
    user_s: float
    sys_s: float
    max_rss_bytes: int
    exact: bool  # false when `max_rss_bytes` is only an upper bound


def together(one: Exit, other: Exit) -> Exit:
    """Two processes of a command as one. The peak of memory is that of the larger."""
    return Exit(
        code=one.code or other.code,
        began=min(one.began, other.began),
        ended=max(one.ended, other.ended),
        user_s=one.user_s + other.user_s,
        sys_s=one.sys_s + other.sys_s,
        max_rss_bytes=max(one.max_rss_bytes, other.max_rss_bytes),
        exact=one.exact and other.exact,
    )


class OrphanUsage:
    """Adds up what was used by a run's processes that outlived their parents, and so came to us."""

    def __init__(self, spare: Collection[int] = ()) -> None:
        self.spare = spare  # the processes and groups that are no part of the run
        self.user_s = 0.0
        self.sys_s = 0.0
        self.max_rss_bytes = 0

    def add(self, usage: resource.struct_rusage) -> None:
        self.user_s += usage.ru_utime
        self.sys_s += usage.ru_stime
        self.max_rss_bytes = max(self.max_rss_bytes, usage.ru_maxrss * _RSS_UNIT_BYTES)


class Supervisor:
    """The one place where a worker waits: for its children, and meanwhile for messages from the agent."""

    def __init__(self, channel: Channel[FromWorker, ToWorker]) -> None:
        self.channel = channel
        self.inbox: list[ToWorker] = []  # the agent's messages that nobody has dealt with yet
        self.cancelled = False  # by the agent's order, by a signal, or by the agent's death
        self.orphaned = False  # the agent has died
        self.exits: dict[int, Exit] = {}  # by process id, in the order in which they ended
        self.orphans = OrphanUsage()
        self.script_argv = ScriptArgv()
        self._launcher = Launcher()
        self._running: dict[int, Launched] = {}
        self._groups: set[int] = set()  # of the commands that may have left something running
        self._mpi_helpers: Sequence[str] = ()  # of the job that the last run was in
        self._wakeup = processes.wake_on_signals()
        signal.signal(signal.SIGTERM, self._on_term)

    def _on_term(self, *_: object) -> None:
        self.cancelled = True

    def get_ready(self, base: Mapping[str, str], count: int) -> list[int]:
        """Do now what would otherwise come between the starts of `count` commands.

        Returns the processes that will become those commands, where they are made beforehand.
        """
        return self._launcher.park_for(base, count)

    def start(self, command: Invocation) -> int:
        launched = self._launcher.start(command)
        self._running[launched.pid] = launched
        self._groups.add(launched.pid)
        return launched.pid

    def pause(self, timeout_s: float | None, also: Sequence[int] = ()) -> bool:
        """Sleep until a child ends, a message comes, the time is up, or one of `also` can be read.

        Returns whether one of `also` can be read.
        """
        sources = [self._wakeup, *also]
        if not self.orphaned:
            sources.append(self.channel.reader)
        readable = select.select(sources, [], [], timeout_s)[0]
        if self._wakeup in readable:
            os.read(self._wakeup, 4096)
            self._reap()
        if self.channel.reader in readable:
            self._receive()
        return not set(also).isdisjoint(readable)

    def _receive(self) -> None:
        messages = self.channel.receive()
        if messages is None:
            self.cancelled = True
            self.orphaned = True
            return
        for message in messages:
            if message["do"] == "cancel":
                self.cancelled = True
                continue
            if message["do"] in ("run", "prepare", "contain", "serve"):
                self.cancelled = False  # a cancel that came before this order was meant for the one before
            if message["do"] == "run" and "job_part" in message:
                self._mpi_helpers = message["job_part"]["mpi_helpers"]
            self.inbox.append(message)

    def wait(self, pids: Collection[int], limit_s: float | None, *, cancellable: bool = True) -> Interruption | None:
        """Wait until all have ended or one has failed. Otherwise return why not."""
        deadline = None if limit_s is None else time.monotonic() + limit_s
        while True:
            codes = [self.exits[pid].code for pid in pids if pid in self.exits]
            has_failed = any(codes)
            if len(codes) == len(pids) and not has_failed:
                return None
            if self.cancelled and cancellable:  # which may be why one has failed
                return "cancelled"
            if has_failed:
                return None
            if deadline is None:
                self.pause(None)
                continue
            left_s = deadline - time.monotonic()
            if left_s <= 0:
                return "timeout"
            self.pause(min(left_s, _LONGEST_PAUSE_S))

    def descendants(self) -> set[int]:
        """This process, and all that are below it."""
        return processes.with_descendants(processes.table(), [os.getpid()])

    def started_processes(self) -> set[int]:
        """The processes that commands have started, and that still run."""
        return self._tree_without(self._launcher.parked).members()

    def background(self) -> set[int]:
        """The processes and groups that earlier commands have left running, to be spared later."""
        return self.started_processes() | self._groups

    def count_orphans(self, spare: Collection[int]) -> None:
        """Start `orphans` again from zero. What is under `spare` will not count."""
        self.orphans = OrphanUsage(spare)

    def end_all(
        self,
        spare: Collection[int] = (),
        on_leftovers: Callable[[set[int]], None] | None = None,
        grace_s: float = GRACE_S,
    ) -> None:
        """End every descendant, apart from those under `spare`.

        With `on_leftovers`, they get a moment to end by themselves, and it is then called with those that have not.
        """
        keep = self._launcher.parked
        keep.update(spare)
        if self._may_have_others(keep):
            tree = self._tree_without(keep)
            if on_leftovers:
                on_leftovers(self._after_lingering(tree))
            tree.end(_ORPHANED_GRACE_S if self.orphaned else grace_s, helpers=self._mpi_helpers)
            self._reap()
        self._groups.intersection_update(spare)

    def close(self) -> None:
        """End every descendant, and start no more."""
        self.end_all()
        self._launcher.close()

    def _may_have_others(self, keep: set[int]) -> bool:
        """A quick test, since reading the table of processes would take longer than a quick run does."""
        if processes.HAS_PROC:
            children = processes.children(os.getpid())
            return children is None or not children <= keep
        return bool(self._running) or any(map(_has_members, self._groups - keep))

    def _after_lingering(self, tree: processes.ProcessTree) -> set[int]:
        deadline = time.monotonic() + leftovers.LINGER_S
        while True:
            members = tree.members()
            left_s = deadline - time.monotonic()
            if not members or left_s <= 0:
                return members
            self.pause(left_s)

    def _tree_without(self, keep: set[int]) -> processes.ProcessTree:
        """Our descendants, without these processes and groups."""

        def roots(table: processes.ProcessTable) -> list[int]:
            self._reap()  # at each look, so that a command which is being ended gets its true time
            me = os.getpid()
            # Where orphans do not come to us, the group is all that ties them to their run.
            our_groups = () if processes.HAS_PROC else self._groups
            ours = [pid for pid, process in table.items() if process.parent == me or process.group in our_groups]
            return [pid for pid in ours if pid not in keep and table[pid].group not in keep]

        return processes.ProcessTree(roots)

    def _reap(self) -> None:
        """Collect every child that has ended."""
        needs_group = bool(self.orphans.spare) and processes.HAS_PROC
        while True:
            try:
                wanted, group = _next_ended() if needs_group else (-1, None)
                pid, status, usage = os.wait4(wanted, os.WNOHANG)
            except ChildProcessError:
                return
            now = time.monotonic()
            if not pid:
                return
            self._launcher.forget(pid)
            if pid in self._running:
                self.exits[pid] = _exit_of(self._running.pop(pid), now, status, usage)
            elif pid not in self.orphans.spare and group not in self.orphans.spare:
                self.orphans.add(usage)


def _exit_of(launched: Launched, ended: float, status: int, usage: resource.struct_rusage) -> Exit:
    code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
    # A peak above our own cannot have been inherited from us.
    exact = launched.was_parked or usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return Exit(code, launched.began, ended, usage.ru_utime, usage.ru_stime, usage.ru_maxrss * _RSS_UNIT_BYTES, exact)


def _next_ended() -> tuple[int, int | None]:
    """A child that has ended, or else -1; and its group, which cannot be asked once it is reaped."""
    ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    if ended is None:
        return -1, None
    return ended.si_pid, os.getpgid(ended.si_pid)


def _has_members(group: int) -> bool:
    try:
        os.killpg(group, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True
