"""The workspace of `benchyard.testing`, with what only our own tests need."""

import itertools
from pathlib import Path

import benchyard
from benchyard.testing import workspace
from benchyard.testing.workspace import finish, kill, wait_for

__all__ = ["BENCHYARD", "CHECKOUT", "SHARED", "Bench", "finish", "kill", "most_at_once", "wait_for"]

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


def most_at_once(lines):
    """From a log in which each run writes a line that begins with + as it starts, and with - as it ends."""
    return max(itertools.accumulate(1 if line.startswith("+") else -1 for line in lines))
