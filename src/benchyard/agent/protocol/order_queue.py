"""A batch lease's folder, on the disk that the front end shares with the nodes.

A lane is the log of orders that need the same kind of job. Any job of the lane may take any order, by making a link
named for its `claim`: that is atomic on NFS too, so an order is carried out at most once, however often a job is
submitted or restarted. Each job writes a log of its own, and all read the controller's log of words.
"""

from __future__ import annotations

import collections
import contextlib
import os

from ..system.small_files import read
from . import folders, wire
from .wire import Message

LANES = "lanes"
LOGS = "logs"
OUTPUT = "output"
WORDS = "words.jsonl"
CLAIMS = "claims"
SCRIPT = "job.sh"
TERMS = "terms.json"
REVOKED = "revoked"
_BOOKMARK = "bookmark"


def append(path: str, data: bytes) -> None:
    """Closed each time, since NFS shows other hosts a write only then."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    try:
        wire.write_all(descriptor, data)
    finally:
        os.close(descriptor)


def claim(lane: str, name: str, owner: str) -> bool:
    path = os.path.join(lane, CLAIMS, name)
    try:
        os.symlink(owner, path)
    except FileExistsError:
        with contextlib.suppress(OSError):
            return os.readlink(path) == owner  # NFS repeats a request whose answer was lost
        return False
    return True


class Reader:
    """One job's way through a lane. `passed_over` is set once it has left an order to others."""

    def __init__(self, lane: str, owner: str) -> None:
        self._lane = lane
        self._owner = owner
        # All orders before the bookmark are claimed. Any job may move it, and an older one is merely slower.
        start = read(os.path.join(lane, _BOOKMARK))
        self._done = self._marked = int(start) if start.isdigit() else 0
        self._tail = wire.Tail(os.path.join(lane, wire.ORDERS), self._done, shared=True)
        self._lines: collections.deque[bytes] = collections.deque()
        self._next: Message | None = None
        self.passed_over = False

    def peek(self) -> Message | None:
        while not self._next:
            if not self._lines:
                self._lines.extend(self._tail.read().splitlines(keepends=True))
            if not self._lines:
                return None
            self._next = next(iter(wire.decode(self._lines[0])), None)
            if not self._next:
                self._advance()
        return self._next

    def is_free(self) -> bool:
        """Whether nobody has claimed the next order. If someone has, it is left behind."""
        assert self._next
        if not os.path.lexists(os.path.join(self._lane, CLAIMS, self._next["claim"])):
            return True
        self._advance()
        return False

    def take(self) -> bool:
        assert self._next
        ours = claim(self._lane, self._next["claim"], self._owner)
        self._advance()
        return ours

    def pass_over(self) -> None:
        if self.is_free():
            self.passed_over = True
            self._advance()

    def _advance(self) -> None:
        length = len(self._lines.popleft())
        self._next = None
        self._done += 0 if self.passed_over else length

    def move_bookmark(self) -> None:
        if self._done > self._marked:
            self._marked = self._done
            with contextlib.suppress(OSError):
                folders.write(os.path.join(self._lane, _BOOKMARK), b"%d" % self._done)
