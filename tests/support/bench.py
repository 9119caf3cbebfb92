"""The workspace of `benchyard.testing`, with what only our own tests need."""

import contextlib
import itertools
import os
import signal
from pathlib import Path

import benchyard
from benchyard.testing import workspace
from benchyard.testing.workspace import finish, kill, wait_for

__all__ = [
    "BENCHYARD",
    "CHECKOUT",
    "SHARED",
    "Bench",
    "finish",
    "kill",
    "most_at_once",
    "send",
    "until_started",
    "wait_for",
]

CHECKOUT = Path(__file__).resolve().parents[2]
SHARED = CHECKOUT.parent / "shared"
BENCHYARD = list(workspace.BENCHYARD)


class Bench(workspace.Workspace):
    """A workspace that can also run a campaign in this process."""

    def lines(self, name="log"):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def run(self, text=None, **options):
        """Run c.yaml in this process, which is quicker than the command line, and return its rows."""
        if text is not None:
            self.write(text)
        return benchyard.load("c.yaml").run(**options).rows()

    def crash(self):
        """Kill all that the test has started. It is stopped first, so that no process sees another die."""
        stopped = set()
        # A process may have started another before it was stopped.
        while running := self.processes().keys() - stopped:
            send(running, signal.SIGSTOP)
            stopped |= running
        # Children first, since the death of its parent wakes a stopped process group.
        kill(sorted(stopped, reverse=True))


def send(pids, signal_number):
    """Signal those of the processes that have not ended meanwhile."""
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal_number)


def until_started(count, log="log"):
    """A command that waits until so many runs have started. The log is that of `most_at_once`."""
    return f"until [ $(grep -c ^+ {log}) -ge {count} ]; do sleep 0.02; done"


def most_at_once(lines):
    """From a log in which each run writes a line that begins with + as it starts, and with - as it ends."""
    return max(itertools.accumulate(1 if line.startswith("+") else -1 for line in lines))
