"""The processes of one site, as this machine sees them. No other is ever signalled."""

import contextlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from benchyard.agent.protocol.layout import PROGRAM


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int
    name: str
    words: tuple

    @property
    def is_relay(self):
        return self.name.startswith("python") and any("-ready" in word and "SHIPPED" in word for word in self.words)

    @property
    def is_agent(self):
        """Workers and job runners count too."""
        return self.name.startswith("python") and any(word.endswith(PROGRAM) for word in self.words)

    @property
    def token(self):
        """That of the start whose measured work this is."""
        return self.words[0].removeprefix("working-") if self.words[0].startswith("working-") else None

    @property
    def is_of_campaign(self):
        return self.is_relay or self.is_agent or bool(self.token) or self.words[0] == "straggler"


def _status(pid):
    """The name and the parent of a process that lives."""
    with contextlib.suppress(OSError):
        found = re.match(r"\d+ \((.*)\) ([^ZX]) (\d+)", Path(f"/proc/{pid}/stat").read_text(), re.DOTALL)
        return found and (found[1], int(found[3]))


def lives(pid):
    return bool(_status(pid))


def below(*tops):
    """The descendants of these processes, by id."""
    children, found, pending = {}, {}, list(tops)
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        if status := _status(pid):
            children.setdefault(status[1], []).append((pid, status[0]))
    while pending:
        parent = pending.pop()
        for pid, name in children.pop(parent, ()):
            pending.append(pid)
            with contextlib.suppress(OSError):
                words = Path(f"/proc/{pid}/cmdline").read_text(errors="replace").split("\0")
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
