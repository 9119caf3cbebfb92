"""One job's way through its lease's standing orders. See `protocol.standing`."""

from __future__ import annotations

import collections
import json
import os
import time
from typing import TYPE_CHECKING

from ..protocol import folders, layout
from ..protocol.attempt_links import AttemptLinks
from ..rules.standing import DueAttempt, due_attempts
from ..system import small_files

if TYPE_CHECKING:
    from ..protocol.events import SelfOrdered
    from ..protocol.job_config import JobConfig
    from ..protocol.standing import StandbyTerms, StandingOrders

_LOOK_EVERY_S = 1.0  # at what other jobs have finished
_PAUSE_PER_LOOK = 20  # so that looking takes a small share of the time, however many runs there are


class StandingReader:
    """Finds the attempts that this job may start by itself. `peek` shows the next, and `advance` moves on."""

    def __init__(self, queue_folder: str, config: JobConfig, standby: StandbyTerms | None, owner: str) -> None:
        lease_folder = os.path.dirname(os.path.dirname(queue_folder))
        self.links = AttemptLinks(lease_folder)
        self.standby = standby
        self._path = os.path.join(lease_folder, layout.STANDING_ORDERS)
        self._queue = os.path.basename(queue_folder)
        self._config = config
        self._orders: StandingOrders | None = None
        # An unpacked job that was submitted for an order takes that, and nothing else.
        self._takes_any = bool(standby) or config["packed"]
        self._is_outdated = bool(standby)
        self._due: collections.deque[DueAttempt] = collections.deque()
        self._next_look_at = 0.0
        self._owner = owner
        self._taken: set[tuple[str, int]] = set()

    def take(self, run_id: str, n: int) -> bool:
        """Try to make an attempt ours. It may be offered twice: by a standing order, and by the order queue."""
        if (run_id, n) in self._taken or not self.links.take(run_id, n, self._owner):
            return False
        self._taken.add((run_id, n))
        return True

    def give_back(self, run_id: str, n: int) -> None:
        self._taken.discard((run_id, n))
        self.links.give_back(run_id, n)

    def reload(self) -> None:
        """The controller has written the file anew."""
        self._is_outdated = self._takes_any
        self._due.clear()
        self.look_soon()

    def look_soon(self) -> None:
        self._next_look_at = 0.0

    @property
    def is_unattended(self) -> bool:
        orders = self._read()
        return bool(orders and orders["unattended"])

    def _read(self) -> StandingOrders | None:
        if self._is_outdated:
            self._is_outdated = False
            content = small_files.read(self._path)
            self._orders = json.loads(content) if content else None
        return self._orders

    def peek(self) -> DueAttempt | None:
        if not self._due and time.monotonic() >= self._next_look_at:
            began_at = time.monotonic()
            self._look()
            now = time.monotonic()
            self._next_look_at = now + max(_LOOK_EVERY_S, _PAUSE_PER_LOOK * (now - began_at))
        return self._due[0] if self._due else None

    def advance(self) -> None:
        self._due.popleft()

    def describe(self, due: DueAttempt, folder: str) -> SelfOrdered:
        """What the controller needs in order to accept an attempt that is about to begin in this folder."""
        assert self._orders
        described: SelfOrdered = {"version": self._orders["version"], "basis": due.basis(), "dir": folder}
        if due.is_retry and due.standing["order"].get("checkpoint"):
            described["written"] = folders.newest_change(os.path.join(self._config["root"], folder))
        return described

    def _look(self) -> None:
        orders = self._read()
        if not orders or not orders["runs"]:
            return
        self._due.extend(filter(self._is_ours, due_attempts(orders, self.links.read())))

    def note_losses(self) -> None:
        """Give a verdict to the attempts of the jobs before this one. A job that is killed outright leaves none."""
        if not self.standby:
            return
        ended_jobs = set(self.standby["ended_jobs"])
        for (run_id, n), owner in self.links.unfinished().items():
            if owner.partition(" ")[2] in ended_jobs:
                self.links.end(run_id, n, "lost")

    def _is_ours(self, due: DueAttempt) -> bool:
        """Runs further on are left to the jobs that wait for them, which would otherwise start late and find none."""
        if due.standing["queue"] != self._queue:
            return False
        if self._config["reserved"]:
            return True
        if self.standby:
            return due.standing["order"]["tracking"]["depth"] <= self.standby["depth"]
        return due.is_retry or not due.needs
