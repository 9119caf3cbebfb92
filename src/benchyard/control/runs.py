"""The controller's view of a run, and the order in which ready runs are taken."""

import heapq
from collections import Counter, defaultdict

from msgspec import Struct

from benchyard.model.plan import Plan
from benchyard.model.records import Status


class Run(Struct, eq=False, gc=False):
    """A warm-up has a `repeat` of 0 or less. `waits` counts its unsettled needs; `redo` is --retry-failed."""

    id: str
    point: int
    repeat: int
    waits: int = 0
    redo: bool = False
    state: Status = "pending"


_Entry = tuple[int, int, int, Run]


class _Lane:
    """Rounds up to `opened` are in the heap. A later one is put in order only when its turn comes."""

    def __init__(self) -> None:
        self.heap: list[_Entry] = []
        self.opened = 0
        self.later: dict[int, list[Run]] = {}
        self.rounds: list[int] = []


class Queue:
    """Round by round; within a round, tasks that others need come first, and the rest in a seeded random order.

    Where tasks have weights, the one furthest below its share of the attempts under way comes before all that.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._lanes: defaultdict[tuple[str, int], _Lane] = defaultdict(_Lane)
        self._weighted = any(task.weight for task in plan.tasks)
        self._depths = [0] * len(plan.tasks)
        points = plan.points if plan.needs else ()
        edges = {(point.task, plan.needs[need].task) for point in points for need in point.needs}
        for task, needed in sorted(edges, reverse=True):
            self._depths[needed] = min(self._depths[needed], self._depths[task] - 1)
        self.under_way: Counter[int] = Counter()

    def push(self, run: Run) -> None:
        point = self._plan.points[run.point]
        lane = self._lanes[point.site, point.task * self._weighted]
        if run.repeat <= lane.opened:
            heapq.heappush(lane.heap, *self._entries([run]))
        elif run.repeat in lane.later:
            lane.later[run.repeat].append(run)
        else:
            lane.later[run.repeat] = [run]
            heapq.heappush(lane.rounds, run.repeat)

    def heads(self) -> list[Run]:
        """The next run of each site, the most urgent first."""
        lanes = []
        for (site, task), lane in self._lanes.items():
            if not lane.heap and lane.later:
                lane.opened = heapq.heappop(lane.rounds)
                lane.heap = self._entries(lane.later.pop(lane.opened))
                heapq.heapify(lane.heap)
            if lane.heap:
                lanes.append((self._share(task), lane.heap[0], site))
        heads: dict[str, Run] = {}
        for _, entry, site in sorted(lanes):
            heads.setdefault(site, entry[-1])
        return list(heads.values())

    def pop(self, head: Run) -> None:
        point = self._plan.points[head.point]
        heapq.heappop(self._lanes[point.site, point.task * self._weighted].heap)

    def _entries(self, runs: list[Run]) -> list[_Entry]:
        """A run's place in its round is a hash, so that it is the same whichever other runs are left to do."""
        points = self._plan.points
        depths = self._depths
        seed = self._plan.seed
        return [
            (run.repeat, depths[points[run.point].task], hash((run.point, run.repeat, seed, 0)), run) for run in runs
        ]

    def _share(self, task: int) -> float:
        return (self.under_way[task] + 0.5) / (self._plan.tasks[task].weight or 1) if self._weighted else 0
