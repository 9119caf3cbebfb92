"""Telling a node that cannot start a kind of pod from a kind of pod that no node can start. Pure.

A node on which pods fail is empty, so the scheduler would send every new pod there. New Jobs therefore avoid it, with
a back-off, since many such faults pass: a new node's network or GPU driver may just be late.
"""

from collections.abc import Collection
from dataclasses import dataclass

from benchyard.agent.rules.backoff import Backoff

_BACKOFF = Backoff(30.0, 3600.0)
# With failures on this many nodes, pods of other kinds that do run are no reason to keep trying.
_MANY_NODES = 3


@dataclass(frozen=True)
class _Avoidance:
    """For how long a node is avoided."""

    failures: int
    until: float


class StartFailures:
    """Where one kind of pod has failed to start, and since when. `limit_s` is the site's `start_within`."""

    def __init__(self, limit_s: float) -> None:
        self._limit_s = limit_s
        self._avoidances: dict[str, _Avoidance] = {}
        self.has_run = False
        # These two are about the failures since a pod of this kind last ran.
        self._since: float | None = None
        self._failed_on: set[str] = set()

    def started(self, nodes: Collection[str]) -> None:
        """A Job of this kind has begun to run on these nodes."""
        self.has_run = True
        for node in nodes:
            self._avoidances.pop(node, None)

    def reset(self) -> None:
        """A Job of this kind runs, or its failure has healed."""
        self._since = None
        self._failed_on.clear()

    def failed(self, node: str | None, now: float) -> None:
        if self._since is None:
            self._since = now
        if node:
            self._failed_on.add(node)

    def excuse(self, held: Collection[Collection[str]], now: float) -> None:
        """`held` has the nodes of each of our healthy Jobs. Those may be the good ones, so the time starts anew."""
        if self._since is None or not 0 < len(self._failed_on) < _MANY_NODES:
            return
        if any(not self._failed_on.issuperset(nodes) for nodes in held):
            self._since = now

    def postpone(self, by_s: float) -> None:
        """Time in which no pod could be tried does not count."""
        if self._since is not None:
            self._since += by_s

    def is_overdue(self, now: float) -> bool:
        return self._since is not None and now - self._since >= self._limit_s

    def avoid(self, node: str, now: float) -> None:
        """Jobs that were made before the back-off began may fail there too, and do not lengthen it."""
        last = self._avoidances.get(node)
        if last and now < last.until:
            return
        failures = last.failures + 1 if last else 1
        self._avoidances[node] = _Avoidance(failures, now + _BACKOFF.pause_s(failures))

    def avoided(self, now: float) -> set[str]:
        """No node once the time is up, so that one last try decides."""
        if self.is_overdue(now):
            return set()
        return {node for node, avoidance in self._avoidances.items() if now < avoidance.until}
