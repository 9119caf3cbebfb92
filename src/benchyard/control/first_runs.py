"""The runs of a campaign that begins from nothing."""

import bisect
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import overload

from benchyard.control.runs import Run
from benchyard.model.plan import Plan, Point


@dataclass(slots=True)
class PointGroup:
    """Points of one task and site, with the same number of runs."""

    site: str
    task: int
    repeats: int
    size: int = 0
    # Their positions in the plan. A million neighbours are one `range`, which takes no room.
    slices: list[Sequence[int]] = field(default_factory=list)

    def points(self) -> Iterator[int]:
        return itertools.chain.from_iterable(self.slices)


class FirstRuns(Sequence[Run]):
    """The runs that some points always have, in the plan's order. Each is made when it is first asked for.

    To make a million would hold up the first. Reading the sequence makes them all, but nothing else here does.
    """

    def __init__(self, plan: Plan, positions: Sequence[int]) -> None:
        """`positions` are those of the points, in order."""
        self._plan = plan
        self.groups = _find_groups(plan, positions)
        # By point and repeat, until all runs are in `_all`.
        self._made: dict[tuple[int, int], Run] = {}
        self._all: list[Run] = []

    def run(self, point: int, repeat: int) -> Run:
        """Always the same object, which is also the one in the sequence."""
        if self._all:
            first = bisect.bisect_left(self._all, point, key=attrgetter("point"))
            return self._all[first + repeat - 1]
        if (point, repeat) not in self._made:
            self._made[point, repeat] = Run(self._plan.points[point], point, repeat)
        return self._made[point, repeat]

    def counts_by_task(self) -> Counter[int]:
        counts: Counter[int] = Counter()
        for group in self.groups:
            counts[group.task] += group.repeats * group.size
        return counts

    def __len__(self) -> int:
        return sum(group.repeats * group.size for group in self.groups)

    def __iter__(self) -> Iterator[Run]:
        return iter(self._listed())

    def __reversed__(self) -> Iterator[Run]:
        return reversed(self._listed())

    @overload
    def __getitem__(self, index: int) -> Run: ...

    @overload
    def __getitem__(self, index: slice) -> Sequence[Run]: ...

    def __getitem__(self, index: int | slice) -> Run | Sequence[Run]:
        return self._listed()[index]

    def _listed(self) -> list[Run]:
        if not self._all:
            points = self._plan.points
            for group in self.groups:
                for point in group.points():
                    for repeat in range(1, group.repeats + 1):
                        made = self._made.pop((point, repeat), None)
                        self._all.append(made or Run(points[point], point, repeat))
            self._all.sort(key=attrgetter("point"))
        return self._all


def _find_groups(plan: Plan, positions: Sequence[int]) -> list[PointGroup]:
    is_whole_plan = len(positions) == len(plan.points)
    points = plan.points if is_whole_plan else [plan.points[position] for position in positions]
    groups: dict[tuple[str, int, int], PointGroup] = {}
    for start, end in itertools.pairwise([*_changes(points), len(points)]):
        point = points[start]
        key = (point.site, point.task, plan.settings_of(point).repeat)
        if key not in groups:
            groups[key] = PointGroup(*key)
        groups[key].slices.append(positions[start:end])
        groups[key].size += end - start
    return list(groups.values())


def _changes(points: list[Point]) -> Iterator[int]:
    """The index of the first point, and of each whose task, site or settings differ from those of the one before."""
    if not points:
        return
    yield 0
    last = points[0]
    for index, point in enumerate(points):
        if point.run_settings != last.run_settings or point.site != last.site or point.task != last.task:
            yield index
            last = point
