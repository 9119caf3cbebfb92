"""The processes of one site, as this machine sees them. No other is ever signalled."""

import contextlib
import os
from dataclasses import dataclass
from typing import NamedTuple

from benchyard.agent.protocol.layout import PROGRAM


@dataclass(frozen=True)
class Process:
    """A process, and what part it has in a campaign."""

    pid: int
    parent: int
    name: str
    words: tuple

    @property
    def is_relay(self):
        return self.name.startswith("python") and any("-ready" in word and "SHIPPED" in word for word in self.words)

    @property
    def is_channel(self):
        """On a host with no Python, a bare `sh` stands in for the relay. Its subshells count too."""
        return self.words == ("sh",)

    @property
    def program(self):
        """The path of the agent's program, which names the lease. In a container, the dynamic loader starts Python."""
        if not self.name.startswith(("python", "ld-")):
            return None
        return next((word for word in self.words if word.endswith(PROGRAM)), None)

    @property
    def is_attempt_script(self):
        """That of a host with no Python. Its subshells count too."""
        return "/work/leases/" in self.words[-1] and self.words[-1].endswith("/script")

    @property
    def token(self):
        """That of the start whose measured work this is."""
        return self.words[0].removeprefix("working-") if self.words[0].startswith("working-") else None

    @property
    def instance(self):
        """That of the server which this is."""
        match self.words:
            case [_, _, "server.py", _, instance, _]:
                return instance
        return None

    @property
    def is_users(self):
        """Whether a command of the campaign has started it."""
        return bool(self.token or self.instance) or self.words[0] == "straggler"

    @property
    def is_of_campaign(self):
        return self.is_users or self.is_relay or self.is_channel or self.is_attempt_script or bool(self.program)


class _Status(NamedTuple):
    name: str
    parent: int


def _read(pid, name):
    """This is most of the fault campaign's own work, and Python's buffered files would triple it."""
    try:
        descriptor = os.open(f"/proc/{pid}/{name}", os.O_RDONLY)
    except OSError:
        return ""
    try:
        return os.read(descriptor, 1 << 16).decode(errors="replace")
    except OSError:
        return ""
    finally:
        os.close(descriptor)


def _status(pid):
    """None unless the process lives."""
    head, _, tail = _read(pid, "stat").rpartition(") ")
    if not head:
        return None
    state, parent, _ = tail.split(" ", 2)
    return None if state in "ZX" else _Status(head.partition("(")[2], int(parent))


def lives(pid):
    return _status(pid) is not None


def below(*tops):
    """The descendants of these processes, by id."""
    children = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        if status := _status(pid):
            children.setdefault(status.parent, {})[pid] = status.name
    found = {}
    pending = list(tops)
    while pending:
        parent = pending.pop()
        for pid, name in children.pop(parent, {}).items():
            pending.append(pid)
            words = _read(pid, "cmdline").removesuffix("\0").split("\0")
            found[pid] = Process(pid, parent, name, tuple(words))
    return found


def ancestors(process, table):
    """The nearest first."""
    while process := table.get(process.parent):
        yield process


def send(pids, number):
    """Returns whether every one was there to get the signal."""
    reached = 0
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)
            reached += 1
    return reached == len(pids) > 0


def reap_orphans(own):
    """Orphans become our children. `own` are the Popen objects, whose exit statuses must not be taken from them."""
    own_by_pid = {process.pid: process for process in own if process.returncode is None}
    with contextlib.suppress(ChildProcessError):
        while dead := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if dead.si_pid in own_by_pid:
                own_by_pid.pop(dead.si_pid).wait()
            else:
                os.waitpid(dead.si_pid, 0)
