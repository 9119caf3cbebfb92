"""The controller's view of a run, and the order in which ready runs are taken."""

import heapq
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from benchyard.plan import Plan
from benchyard.store.records import Status

_MASK = 2**64 - 1


@dataclass(slots=True, eq=False)
class Run:
    """A warm-up has a `repeat` of 0 or less. `waits` counts its unsettled needs; `redo` is --retry-failed."""

    id: str
    point: int
    repeat: int
    waits: int = 0
    losses: int = 0
    redo: bool = False
    state: Status = "pending"


def _shuffled(seed: int, round_number: int, point: int) -> int:
    """A run's place in its round: splitmix64, so that it is the same whichever other runs are left to do."""
    mixed = (seed * 0x9E3779B97F4A7C15 + round_number * 0xD1B54A32D192ED03 + point * 0x8CB92BA72F3D8DD7) & _MASK
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ mixed >> shift) * factor & _MASK
    return mixed ^ mixed >> 31


class Queue:
    """Round by round; within a round, tasks that others need come first, and the rest in a seeded random order.

    Where tasks have weights, the one furthest below its share of the attempts under way comes before all that.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._lanes: dict[tuple[str, int], list[tuple[int, int, int, int, Run]]] = {}
        self._weighted = any(task.weight for task in plan.tasks)
        self._heights = [0] * len(plan.tasks)
        edges = {(point.task, plan.needs[need].task) for point in plan.points for need in point.needs}
        for task, needed in sorted(edges, reverse=True):
            self._heights[needed] = max(self._heights[needed], self._heights[task] + 1)
        self.under_way: Counter[int] = Counter()

    def __bool__(self) -> bool:
        return any(self._lanes.values())

    def push(self, run: Run) -> None:
        point = self._plan.points[run.point]
        place = _shuffled(self._plan.seed, run.repeat, run.point)
        entry = (run.repeat, -self._heights[point.task], place, run.point, run)
        heapq.heappush(self._lanes.setdefault((point.site, point.task * self._weighted), []), entry)

    def heads(self) -> Iterator[Run]:
        """The next run of each site, the most urgent first."""
        lanes = [(self._share(task), lane[0], site) for (site, task), lane in self._lanes.items() if lane]
        seen = set()
        for _, entry, site in sorted(lanes):
            if site not in seen:
                seen.add(site)
                yield entry[-1]

    def pop(self, head: Run) -> None:
        point = self._plan.points[head.point]
        heapq.heappop(self._lanes[point.site, point.task * self._weighted])

    def _share(self, task: int) -> float:
        return (self.under_way[task] + 0.5) / (self._plan.tasks[task].weight or 1) if self._weighted else 0
