"""A worker's children: starting them, waiting for them, and ending all that they started."""

from __future__ import annotations

import os
import resource
import select
import shutil
import signal
import sys
import time
from typing import Callable, Collection, Mapping, NamedTuple, Sequence

from ..protocol.wire import Channel, Message
from ..rules.quoting import plain_words
from ..system import leftovers, processes, shells
from .launcher import Command, Launcher

GRACE_S = 3.0
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Exit(NamedTuple):
    """`code` is negative for a signal. `exact` is false when `max_rss_bytes` is only an upper bound."""

    code: int
    began: float
    ended: float
    user_s: float
    sys_s: float
    max_rss_bytes: int
    exact: bool


class Orphans:
    """Adds up what was used by a run's processes that outlived their parents, and so came to us."""

    def __init__(self, spare: Collection[int] = ()) -> None:
        self.spare = spare  # the processes and groups that are no part of the run
        self.user_s = 0.0
        self.sys_s = 0.0
        self.max_rss_bytes = 0

    def add(self, usage: resource.struct_rusage) -> None:
        self.user_s += usage.ru_utime
        self.sys_s += usage.ru_stime
        self.max_rss_bytes = max(self.max_rss_bytes, usage.ru_maxrss * _RSS_UNIT)


class Supervisor:
    """`cancelled` is set by the agent's word, by a signal, or by the agent's death, which also sets `orphaned`."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.inbox: list[Message] = []
        self.cancelled = False
        self.orphaned = False
        self.exits: dict[int, Exit] = {}
        self.orphans = Orphans()
        self._launcher = Launcher()
        self._running: dict[int, tuple[float, bool]] = {}
        self._groups: set[int] = set()
        self._programs: set[tuple[str, ...]] = set()
        self._bash: dict[str, list[str]] = {}
        self._wakeup = processes.wake_on_signals()
        signal.signal(signal.SIGTERM, self._on_term)

    def _on_term(self, *_: object) -> None:
        self.cancelled = True

    def get_ready(self, base: Mapping[str, str], count: int) -> list[int]:
        """Do now what would otherwise come between the starts of `count` commands.

        Returns the processes that will become those commands, where they are made beforehand.
        """
        return self._launcher.stock(base, count)[::-1][:count]

    def start(self, command: Command) -> int:
        pid, began = self._launcher.start(command)
        self._running[pid] = began, self._launcher.exact
        self._groups.add(pid)
        return pid

    def pause(self, timeout_s: float | None, also: Sequence[int] = ()) -> bool:
        """Sleep until a child ends, the agent speaks or the time is up; or, returning true, `also` can be read."""
        sources = [self._wakeup, *also] if self.orphaned else [self._wakeup, self.channel.reader, *also]
        readable = select.select(sources, [], [], timeout_s)[0]
        if self._wakeup in readable:
            os.read(self._wakeup, 4096)
            self._reap()
        if self.channel.reader in readable:
            messages = self.channel.receive()
            if messages is None:
                self.cancelled = True
                self.orphaned = True
            for message in messages or ():
                if message["do"] == "cancel":
                    self.cancelled = True
                else:
                    # A cancel that comes before an order was meant for the one before.
                    self.cancelled = self.cancelled and message["do"] not in ("run", "prepare", "contain")
                    self.inbox.append(message)
        return any(source in readable for source in also)

    def wait(self, pids: Collection[int], limit_s: float | None, *, heed_cancel: bool = True) -> str | None:
        """Wait until all have ended or one has failed. Otherwise say why not: "timeout" or "cancelled"."""
        deadline = None if limit_s is None else time.monotonic() + limit_s
        while True:
            codes = [self.exits[pid].code for pid in pids if pid in self.exits]
            if self.cancelled and heed_cancel and (any(codes) or len(codes) < len(pids)):
                return "cancelled"
            if len(codes) == len(pids) or any(codes):
                return None
            left = None if deadline is None else deadline - time.monotonic()
            if left is not None and left <= 0:
                return "timeout"
            self.pause(left if left is None else min(left, 3600))

    def descendants(self) -> set[int]:
        return processes.with_descendants(processes.table(), [os.getpid()])

    def alive(self) -> set[int]:
        """The children and the groups that exist now, to be spared later."""
        return self._strays(self._launcher.parked).members() | self._groups

    def count_orphans(self, spare: Collection[int]) -> None:
        """Start `orphans` again from zero. What is under `spare` will not count."""
        self.orphans = Orphans(spare)

    def end_all(self, spare: Collection[int] = (), notice: Callable[[set[int]], None] | None = None) -> None:
        """End every descendant, apart from those under `spare`.

        With `notice`, they get a moment to end by themselves, and it is then called with those that have not.
        """
        keep = self._launcher.parked.union(spare)
        if processes.HAS_PROC:
            children = processes.children(os.getpid())
            suspect = children is None or not children <= keep
        else:  # asking `ps` would take longer than a quick run does
            suspect = bool(self._running) or any(map(_has_members, self._groups - keep))
        if suspect:
            if notice:
                notice(self._outlasting(keep))
            self._strays(keep).end(0.2 if self.orphaned else GRACE_S)
            self._reap()
        self._groups.intersection_update(spare)

    def _outlasting(self, keep: set[int]) -> set[int]:
        deadline = time.monotonic() + leftovers.LINGER_S
        while (found := self._strays(keep).members()) and time.monotonic() < deadline:
            self.pause(max(0, deadline - time.monotonic()))
        return found

    def _strays(self, keep: set[int]) -> processes.ProcessTree:
        def roots(table: processes.ProcessTable) -> list[int]:
            self._reap()
            me = os.getpid()
            # Where orphans do not come to us, the group is all that ties them to their run.
            by_group = () if processes.HAS_PROC else self._groups
            tops = [pid for pid, process in table.items() if process.parent == me or process.group in by_group]
            return [pid for pid in tops if pid not in keep and table[pid].group not in keep]

        return processes.ProcessTree(roots)

    def _reap(self) -> None:
        while True:
            try:
                wanted, group = _next_ended() if self.orphans.spare and processes.HAS_PROC else (-1, None)
                pid, status, usage = os.wait4(wanted, os.WNOHANG)
            except ChildProcessError:
                return
            now = time.monotonic()
            if not pid:
                return
            self._launcher.reaped(pid)
            if pid in self._running:
                began, exact = self._running.pop(pid)
                code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
                exact = exact or usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
                peak = usage.ru_maxrss * _RSS_UNIT
                self.exits[pid] = Exit(code, began, now, usage.ru_utime, usage.ru_stime, peak, exact)
            elif pid not in self.orphans.spare and group not in self.orphans.spare:
                self.orphans.add(usage)

    def argv(self, script: str, shell: list[str] | None, workdir: str, environment: Mapping[str, str]) -> list[str]:
        """How to start a script. The default shell is left out when it would only start one program."""
        if shell is None:
            path = environment.get("PATH", os.defpath)
            words = plain_words(script)
            # An exported function or a start-up file could give the first word another meaning.
            plain = words and "BASH_ENV" not in environment and f"BASH_FUNC_{words[0]}%%" not in environment
            if words and plain and self._is_program(words[0], workdir, path):
                return words
            if path not in self._bash:
                self._bash[path] = shells.default_shell(path)
            shell = self._bash[path]
        return shells.script_argv(shell, script)

    def _is_program(self, word: str, workdir: str, path: str) -> bool:
        """False for a script with no #! line too, which is for bash to read."""
        key = (word, workdir if "/" in word else path)
        if key not in self._programs:
            found = os.path.join(workdir, word) if "/" in word else shutil.which(word, path=path)
            try:
                with open(found or "", "rb") as file:
                    head = file.read(80)
            except OSError:
                return False
            if not (head.startswith(b"#!") or b"\0" in head):
                return False
            if len(self._programs) > 10_000:
                self._programs.clear()
            self._programs.add(key)
        return True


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
