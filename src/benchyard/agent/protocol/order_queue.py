"""An order queue: the log of those orders of a batch lease that need the same shape of job.

It is on the disk that the front end shares with the nodes. Any of its jobs may take any order, by making a link named
for the order's `claim`. That is atomic on NFS too, so an order is carried out at most once, however often a job is
submitted or restarted. Each job writes a log of its own, and all read the lease's control log.
"""

from __future__ import annotations

import collections
import contextlib
import os
from typing import TYPE_CHECKING, Iterable, NamedTuple

from ..system import small_files
from . import folders, layout, wire

if TYPE_CHECKING:
    from .orders import QueuedOrder

REVOKED = "revoked"  # the owner of an order that the controller has taken back


def claim(queue_folder: str, name: str, owner: str) -> bool:
    """Returns whether the order is now this owner's."""
    path = os.path.join(queue_folder, layout.CLAIMS, name)
    try:
        os.symlink(owner, path)
    except FileExistsError:
        with contextlib.suppress(OSError):
            return os.readlink(path) == owner  # NFS repeats a request whose answer was lost
        return False
    return True


def owners(queue_folder: str, claims: Iterable[str]) -> dict[str, str]:
    """The owner of each of these claims that has been made."""
    folder = os.path.join(queue_folder, layout.CLAIMS)
    if not os.path.isdir(folder):
        return {}
    made = set(os.listdir(folder)).intersection(claims)
    return {name: os.readlink(os.path.join(folder, name)) for name in made}


class _Line(NamedTuple):
    """A line of an order queue that a job has not passed yet."""

    offset: int
    data: bytes


class QueueReader:
    """One job's way through an order queue. `peek` shows the next order, and the other methods act on that one."""

    def __init__(self, queue_folder: str, owner: str) -> None:
        self._folder = queue_folder
        self._owner = owner
        # All orders before the bookmark are claimed. Any job may move it, and an older one is merely slower.
        bookmark = small_files.read(os.path.join(queue_folder, layout.BOOKMARK))
        self._bookmark = int(bookmark) if bookmark.isdigit() else 0
        self._tail = wire.Tail(os.path.join(queue_folder, layout.ORDERS), self._bookmark, shared=True)
        self._lines: collections.deque[_Line] = collections.deque()
        self._aside: dict[str, collections.deque[_Line]] = {}  # by group
        self._group: str | None = None  # from which `_next` is. None for the queue itself
        self._next: QueuedOrder | None = None
        self._first_skipped: int | None = None  # the offset of the first order that it has left to other jobs

    @property
    def has_skipped(self) -> bool:
        return self._first_skipped is not None

    def peek(self, group: str | None = None) -> QueuedOrder | None:
        """With one of `groups_aside`, the first order that was set aside under it."""
        if group != self._group:
            self._group = group
            self._next = None
        lines = self._current_lines()
        while not self._next:
            if not lines and group is None:
                self._read()
            if not lines:
                return None
            decoded = wire.decode(lines[0].data)
            if decoded and decoded[0]:
                self._next = decoded[0]
            else:
                self._advance()
        return self._next

    def _current_lines(self) -> collections.deque[_Line]:
        return self._lines if self._group is None else self._aside[self._group]

    def _read(self) -> None:
        offset = self._tail.offset
        for data in self._tail.read().splitlines(keepends=True):
            self._lines.append(_Line(offset, data))
            offset += len(data)

    def groups_aside(self) -> list[str]:
        return list(self._aside)

    def set_aside(self, group: str) -> None:
        """Move on without a claim, and keep the order for later."""
        self._aside.setdefault(group, collections.deque()).append(self._advance())

    def is_unclaimed(self) -> bool:
        """Whether nobody has claimed the order. If someone has, the reader moves on."""
        assert self._next
        if not os.path.lexists(os.path.join(self._folder, layout.CLAIMS, self._next["claim"])):
            return True
        self._advance()
        return False

    def take(self) -> bool:
        """Try to claim the order, and move on."""
        assert self._next
        is_ours = claim(self._folder, self._next["claim"], self._owner)
        self._advance()
        return is_ours

    def drop(self) -> None:
        """Move on without a claim, as a job has made the attempt from a standing order."""
        self._advance()

    def skip(self) -> None:
        if self.is_unclaimed():
            offset = self._advance().offset
            if self._first_skipped is None or offset < self._first_skipped:
                self._first_skipped = offset

    def _advance(self) -> _Line:
        lines = self._current_lines()
        line = lines.popleft()
        self._next = None
        if self._group is not None and not lines:
            del self._aside[self._group]
            self._group = None
        return line

    def move_bookmark(self) -> None:
        not_passed = [lines[0].offset for lines in (self._lines, *self._aside.values()) if lines]
        if self._first_skipped is not None:
            not_passed.append(self._first_skipped)
        claimed_up_to = min(not_passed, default=self._tail.offset)
        if claimed_up_to > self._bookmark:
            self._bookmark = claimed_up_to
            with contextlib.suppress(OSError):
                folders.write(os.path.join(self._folder, layout.BOOKMARK), b"%d" % self._bookmark)
