"""Warm-ups: unrecorded runs that come before a point's others on each host that measures it. Pure."""

from collections import Counter
from dataclasses import dataclass

from benchyard.control.runs import Run
from benchyard.model.plan import digest
from benchyard.model.records import Attempt

# A point, and the machines that it runs on.
Spot = tuple[int, tuple[str, ...]]


@dataclass(frozen=True, slots=True)
class Warmup:
    """`then` is a run that takes over the same hosts afterwards."""

    run: Run
    attempt: Attempt
    spot: Spot
    then: Run | None


class Warmups:
    """`salt` keeps their ids apart from those of an earlier controller, whose warm-ups may still be running."""

    def __init__(self, salt: int) -> None:
        self._salt = salt
        self.under_way: dict[str, Warmup] = {}
        self.done: Counter[Spot] = Counter()
        self._queued: set[int] = set()
        self._made = 0

    def rounds(self, point: int, count: int) -> list[Run]:
        """The warm-ups for the rounds before the first, unless they have been asked for already."""
        if point in self._queued:
            return []
        self._queued.add(point)
        return [self.new(point, repeat) for repeat in range(1 - count, 1)]

    def new(self, point: int, repeat: int = 0) -> Run:
        self._made += 1
        return Run(digest(f"{self._salt}:{self._made}".encode()), point, repeat)

    def busy(self, spot: Spot) -> bool:
        return any(warmup.spot == spot for warmup in self.under_way.values())
