"""The order in which ready runs are taken."""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping

from benchyard.control.needs.graph import NeedsGraph
from benchyard.control.placement.service_order import turn_of
from benchyard.control.runs import Run
from benchyard.model.plan import Plan, Resources

# A run behind its sort key: its round, its task's priority, and its place in the random order. The least is first.
_Entry = tuple[int, int, int, Run]
# A round of more runs is put in order part by part, which saves time and memory before its first run.
_LARGEST_WHOLE_ROUND = 10_000
# The runs of a part have the same priority, and their places differ only in so many low bits.
_PART_BITS = 56


class _Rounds:
    """Runs in order of their round, which is their `repeat`. A round is put in order only when its turn comes."""

    def __init__(self) -> None:
        # The runs of all rounds up to `current`.
        self.heap: list[_Entry] = []
        self.current = 0
        self.later: dict[int, list[Run]] = {}
        # A heap of the keys of `later`.
        self.later_rounds: list[int] = []
        # The runs of the current round that are not in `heap` yet, behind their least possible key. The least is last.
        self.parts: list[tuple[tuple[int, int, int], list[Run]]] = []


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

    def push_all(self, runs: Iterable[Run]) -> list[str]:
        """A quicker `push` of many runs that have no service. Returns their sites."""
        points = self._plan.points
        groups: defaultdict[tuple[str, int, int], list[Run]] = defaultdict(list)
        for run in runs:
            point = points[run.point]
            groups[point.site, point.task, run.repeat].append(run)
        for (_, _, number), group in groups.items():
            rounds = self._rounds_of(group[0])
            if number <= rounds.current:
                for run in group:
                    self.push(run)
            elif number in rounds.later:
                rounds.later[number] += group
            else:
                rounds.later[number] = group
                heapq.heappush(rounds.later_rounds, number)
        return list(dict.fromkeys(site for site, _, _ in groups))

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
        return self._rounds[point.site, point.task if self._has_weights else 0]

    def _heads_of_sites(self) -> list[Run]:
        candidates = []
        for (site, task), rounds in self._rounds.items():
            if not rounds.heap and not rounds.parts and rounds.later:
                self._begin_next_round(rounds)
            while rounds.parts and (not rounds.heap or rounds.heap[0][:3] >= rounds.parts[-1][0]):
                _, part = rounds.parts.pop()
                rounds.heap += self._entries(part)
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
        rounds.current = heapq.heappop(rounds.later_rounds)
        runs = rounds.later.pop(rounds.current)
        if len(runs) <= _LARGEST_WHOLE_ROUND or self._has_services:
            rounds.heap = self._entries(runs)
            heapq.heapify(rounds.heap)
            return
        points = self._plan.points
        priorities = self._priorities
        seed = self._plan.seed
        parts: defaultdict[tuple[int, int], list[Run]] = defaultdict(list)
        for run in runs:
            place = hash((run.point, run.repeat, seed, 0))  # as in `_entries`
            parts[priorities[points[run.point].task], place >> _PART_BITS].append(run)
        for priority, high_bits in sorted(parts, reverse=True):
            rounds.parts.append(((rounds.current, priority, high_bits << _PART_BITS), parts[priority, high_bits]))

    def _on_demand_queue_of(self, run: Run) -> deque[Run]:
        point = self._plan.points[run.point]
        return self._on_demand[point.site].setdefault(self._plan.resources_of(point), deque())

    def _entries(self, runs: list[Run]) -> list[_Entry]:
        """A run's place in its round is a hash, so that it is the same whichever other runs are left to do."""
        points = self._plan.points
        priorities = self._priorities
        if self._has_services:
            turns = [(turn_of(self._plan, run), run) for run in runs]
            return [(turn.round, priorities[points[run.point].task], turn.place, run) for turn, run in turns]
        seed = self._plan.seed
        return [
            (run.repeat, priorities[points[run.point].task], hash((run.point, run.repeat, seed, 0)), run)
            for run in runs
        ]

    def _share(self, task: int) -> float:
        """The attempts under way for each unit of weight. The half makes the heavier of two idle tasks come first."""
        return (self._under_way[task] + 0.5) / (self._plan.tasks[task].weight or 1)
