"""The order in which ready runs are taken."""

import heapq
import itertools
from array import array
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from operator import attrgetter
from typing import NamedTuple

from benchyard.control.first_runs import FirstRuns, PointGroup
from benchyard.control.needs.graph import NeedsGraph
from benchyard.control.placement import round_parts
from benchyard.control.placement.service_order import turn_of
from benchyard.control.runs import Run
from benchyard.model.plan import Plan, Resources

# A run behind its sort key: its round, its task's priority, and its place in the random order. The least is first.
_Entry = tuple[int, int, int, Run]
# A round of more runs is put in order part by part, which saves time and memory before its first run.
_LARGEST_WHOLE_ROUND = 10_000


class _Part(NamedTuple):
    """Some runs of a large round, with the same priority."""

    # None of them has a smaller sort key.
    least_key: tuple[int, int, int]
    runs: Iterable[Run]


class _Rounds:
    """Runs in order of their round, which is their `repeat`. A round is put in order only when its turn comes."""

    def __init__(self) -> None:
        # The runs of all rounds up to `current`.
        self.heap: list[_Entry] = []
        self.current = 0
        self.later: dict[int, list[Run]] = {}
        # A heap of the keys of `later`.
        self.later_rounds: list[int] = []
        # Points from `push_all`. Each has a run in the next round, which is not in `later`.
        self.groups: list[PointGroup] = []
        # The runs of the current round that are not in `heap` yet. The part with the least key is last.
        self.parts: list[_Part] = []


class RunQueue:
    """The runs that wait for hosts.

    They are taken round by round. Within a round, tasks that others need come first, and the rest in a seeded random
    order. Where tasks have weights, the one furthest below its share of the attempts under way comes before all that.

    Where a site makes hosts on demand, its runs then move to a queue for each kind of host, and no kind waits for
    another.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._priorities = [-height for height in NeedsGraph(plan).task_heights()]
        self._has_services = any(task.has_service for task in plan.tasks)
        self._has_weights = any(task.weight for task in plan.tasks)
        # By site and task. Without weights, all of a site's tasks are filed under the first.
        self._rounds: defaultdict[tuple[str, int], _Rounds] = defaultdict(_Rounds)
        self._first_runs: FirstRuns | None = None
        self._on_demand: dict[str, dict[Resources, deque[Run]]] = {}
        # With weights, the task of each run that is under way, and how many each task has.
        self._task_of: dict[str, int] = {}
        self._under_way: Counter[int] = Counter()

    def set_on_demand(self, site: str) -> None:
        self._on_demand.setdefault(site, {})

    def is_on_demand(self, site: str) -> bool:
        return site in self._on_demand

    def on_demand_queues(self, site: str) -> Mapping[Resources, deque[Run]]:
        return self._on_demand.get(site, {})

    def push(self, run: Run) -> None:
        rounds = self._rounds_of(run)
        number = turn_of(self._plan, run).round if self._has_services else run.repeat
        if number <= rounds.current:
            heapq.heappush(rounds.heap, self._entries([run])[0])
        elif number in rounds.later:
            rounds.later[number].append(run)
        else:
            rounds.later[number] = [run]
            heapq.heappush(rounds.later_rounds, number)

    def push_all(self, runs: FirstRuns) -> None:
        """A quicker `push` of runs that have no service. It is for one call, before any run is taken."""
        self._first_runs = runs
        for group in runs.groups:
            self._rounds_at(group.site, group.task).groups.append(group)

    def heads(self) -> list[Run]:
        """The runs that may be taken next: one for each site, the most urgent first, then one for each kind of host."""
        heads = self._heads_of_sites()
        for queues in self._on_demand.values():
            heads += [queue[0] for queue in queues.values() if queue]
        return heads

    def pop(self, head: Run) -> None:
        if not self._on_demand or self.is_in_rounds(head):
            heapq.heappop(self._rounds_of(head).heap)
        else:
            queue = self._on_demand_queue_of(head)
            queue.popleft()
            if not queue:  # pinned runs may have a kind for every pair of hosts
                point = self._plan.points[head.point]
                self.pop_kind(point.site, self._plan.resources_of(point))

    def pop_kind(self, site: str, resources: Resources) -> deque[Run]:
        """All the runs that wait for this kind of host."""
        return self._on_demand[site].pop(resources)

    def is_in_rounds(self, head: Run) -> bool:
        """Whether a head has not moved to the queue of its kind of host."""
        heap = self._rounds_of(head).heap
        return bool(heap) and heap[0][-1] is head

    def push_on_demand(self, run: Run) -> None:
        """Put the run last in the queue of its kind of host."""
        self._on_demand_queue_of(run).append(run)

    def count_under_way(self, run_id: str, task: int) -> None:
        """Safe to repeat."""
        if self._has_weights and run_id not in self._task_of:
            self._task_of[run_id] = task
            self._under_way[task] += 1

    def count_over(self, run_id: str) -> None:
        if run_id in self._task_of:
            self._under_way[self._task_of.pop(run_id)] -= 1

    def _rounds_of(self, run: Run) -> _Rounds:
        point = self._plan.points[run.point]
        return self._rounds_at(point.site, point.task)

    def _rounds_at(self, site: str, task: int) -> _Rounds:
        return self._rounds[site, task if self._has_weights else 0]

    def _heads_of_sites(self) -> list[Run]:
        candidates = []
        for (site, task), rounds in self._rounds.items():
            if not rounds.heap and not rounds.parts and (rounds.later or rounds.groups):
                self._begin_next_round(rounds)
            while rounds.parts and (not rounds.heap or rounds.heap[0][:3] >= rounds.parts[-1].least_key):
                rounds.heap += self._entries(rounds.parts.pop().runs)
                heapq.heapify(rounds.heap)
            if rounds.heap:
                share = self._share(task) if self._has_weights else 0
                candidates.append((share, rounds.heap[0], site))
        if len(candidates) == 1:  # as in most campaigns, and this is asked twice for each run
            _, entry, _ = candidates[0]
            return [entry[-1]]
        candidates.sort()
        heads: dict[str, Run] = {}
        for _, entry, site in candidates:
            heads.setdefault(site, entry[-1])
        return list(heads.values())

    def _begin_next_round(self, rounds: _Rounds) -> None:
        groups = rounds.groups
        number = rounds.current + 1 if groups else rounds.later_rounds[0]
        rounds.current = number
        rounds.groups = [group for group in groups if group.repeats > number]
        runs = []
        if number in rounds.later:
            heapq.heappop(rounds.later_rounds)
            runs = rounds.later.pop(number)
        size = len(runs) + sum(group.size for group in groups)
        if size <= _LARGEST_WHOLE_ROUND or self._has_services:
            for group in groups:
                runs += self._runs_in_round(group.points(), number)
            rounds.heap = self._entries(runs)
            heapq.heapify(rounds.heap)
            return
        parts = [*self._parts_of_runs(runs, number), *self._parts_of_groups(groups, number)]
        rounds.parts = sorted(parts, key=attrgetter("least_key"), reverse=True)

    def _parts_of_runs(self, runs: list[Run], number: int) -> Iterator[_Part]:
        points = self._plan.points
        by_priority: defaultdict[int, list[Run]] = defaultdict(list)
        for run in runs:
            by_priority[self._priorities[points[run.point].task]].append(run)
        for priority, own_runs in by_priority.items():
            places = round_parts.places_of(map(attrgetter("point"), own_runs), number, self._plan.seed)
            for least_place, part in round_parts.split(own_runs, places):
                yield _Part((number, priority, least_place), part)

    def _parts_of_groups(self, groups: list[PointGroup], number: int) -> Iterator[_Part]:
        """The runs of such a part are made only when it is read."""
        by_priority: dict[int, array[int]] = {}  # an array takes a fifth of the memory of a list of numbers
        for group in groups:
            by_priority.setdefault(self._priorities[group.task], array("L")).extend(group.points())
        for priority, points in by_priority.items():
            places = round_parts.places_of(points, number, self._plan.seed)
            for least_place, part in round_parts.split(points, places):
                yield _Part((number, priority, least_place), self._runs_in_round(part, number))

    def _runs_in_round(self, points: Iterable[int], number: int) -> Iterator[Run]:
        assert self._first_runs is not None
        return map(self._first_runs.run, points, itertools.repeat(number))

    def _on_demand_queue_of(self, run: Run) -> deque[Run]:
        point = self._plan.points[run.point]
        return self._on_demand[point.site].setdefault(self._plan.resources_of(point), deque())

    def _entries(self, runs: Iterable[Run]) -> list[_Entry]:
        points = self._plan.points
        priorities = self._priorities
        if self._has_services:
            turns = [(turn_of(self._plan, run), run) for run in runs]
            return [(turn.round, priorities[points[run.point].task], turn.place, run) for turn, run in turns]
        seed = self._plan.seed
        return [
            (run.repeat, priorities[points[run.point].task], round_parts.place_of(run.point, run.repeat, seed), run)
            for run in runs
        ]

    def _share(self, task: int) -> float:
        """The attempts under way for each unit of weight. The half makes the heavier of two idle tasks come first."""
        return (self._under_way[task] + 0.5) / (self._plan.tasks[task].weight or 1)
