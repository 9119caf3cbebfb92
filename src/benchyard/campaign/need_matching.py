"""Which points of a needed task a point waits for: those that agree with it on the parameters that they share."""

from collections.abc import Mapping, Sequence
from typing import Any

from benchyard.campaign.settings import TaskSettings
from benchyard.campaign.sweep import Row
from benchyard.campaign.task import TaskDefinition
from benchyard.errors import InputError
from benchyard.model.plan import Need, Plan, digest
from benchyard.model.site import Site
from benchyard.text import values
from benchyard.text.values import Value

# The positions of points: by which of some columns they lack, then by their values in those columns.
_Index = dict[tuple[bool, ...], dict[tuple[Any, ...], list[int]]]


class NeedMatcher:
    """Fills in a plan's `needs`. Points that wait for the same points share one need."""

    def __init__(self, plan: Plan, tasks: Sequence[TaskDefinition]) -> None:
        self._plan = plan
        self._tasks = tasks
        self._task_numbers = {task.name: number for number, task in enumerate(tasks)}
        # For each task that has been planned, the position of its first point, and the rows of them all.
        self._planned: dict[int, tuple[int, Sequence[Row]]] = {}
        self._positions: dict[tuple[Any, ...], int] = {}
        self._indexes: dict[tuple[Any, ...], _Index] = {}
        # For each need, a digest of its runs' ids. It is part of the identity of the points that have the need.
        self.digests: list[str] = []

    def task_planned(self, number: int, first_position: int, rows: Sequence[Row]) -> None:
        self._planned[number] = first_position, rows

    def need(self, task: TaskDefinition, needed_name: str, row: Row, site: Site, settings: TaskSettings) -> int:
        """The position in the plan's needs of what one point of `task` needs of another task."""
        number = self._task_numbers[needed_name]
        needed = self._tasks[number]
        shared: dict[str, Value] = {}
        for name, value in zip(task.names, row, strict=True):
            if name in needed.names and value is not None:
                shared[name] = value
        # Tasks that --site has put on several sites need each other site by site.
        same_site = site.name if task.sites and needed.sites else None
        key = (number, task.needs[needed_name], same_site, tuple(shared), tuple(map(values.key, shared.values())))
        if key not in self._positions:
            self._positions[key] = self._add_need(task, number, shared, same_site)
        position = self._positions[key]
        if f"needs.{needed_name}.dir" in settings.order_reads:
            self._check_is_one_run(task, needed_name, self._plan.needs[position])
        return position

    def given(self, task: TaskDefinition, needed_name: str, need: Need, settings: TaskSettings) -> int:
        """Like `need`, where the needed task's points are not listed, and the caller has found them."""
        if f"needs.{needed_name}.dir" in settings.order_reads:
            self._check_is_one_run(task, needed_name, need)
        return self._register(task, need)

    def _add_need(self, task: TaskDefinition, number: int, shared: Mapping[str, Value], site: str | None) -> int:
        name = self._tasks[number].name
        points = self._matching(number, shared, site)
        if not points:
            advice = "Give it such a point, or leave this one out with `where`."
            raise InputError(f'the needed task "{name}" has no point with {values.label(shared)}. {advice}', task.place)
        return self._register(task, Need(number, points, task.needs[name]))

    def _register(self, task: TaskDefinition, need: Need) -> int:
        plan = self._plan
        name = self._tasks[need.task].name
        if any(plan.settings_of(plan.points[index]).adaptive for index in need.points):
            advice = f'Give "{name}" a count as `repeat`: the ids of needed runs must be known beforehand.'
            raise InputError(f'the needed task "{name}" has adaptive repeats. {advice}', task.place)
        plan.needs.append(need)
        self.digests.append(digest(" ".join(sorted(plan.needed_ids(need))).encode()))
        return len(plan.needs) - 1

    def _check_is_one_run(self, task: TaskDefinition, name: str, need: Need) -> None:
        if need.winners:
            if len(need.points) > 1:
                advice = f"Use needs.{name}.dirs for them all, or give this task the parameters that tell them apart."
                raise InputError(
                    f'"{name}" has several winners, so needs.{name}.dir is ambiguous. {advice}', task.place
                )
        elif len(need.points) > 1 or self._plan.settings_of(self._plan.points[need.points[0]]).repeat > 1:
            advice = f"Use needs.{name}.dirs for them all, or give that task `repeat: 1` and only shared parameters."
            raise InputError(f'several runs of "{name}" match, so needs.{name}.dir is ambiguous. {advice}', task.place)

    def _matching(self, number: int, shared: Mapping[str, Value], site: str | None) -> tuple[int, ...]:
        """The task's points that agree on every shared parameter that they have."""
        columns = [self._tasks[number].names.index(name) for name in shared]
        key = (number, site, *columns)
        if key not in self._indexes:
            self._indexes[key] = self._make_index(number, columns, site)
        wanted = [values.key(value) for value in shared.values()]
        matches: list[int] = []
        for lacking, points_by_values in self._indexes[key].items():
            found = tuple(None if is_lacking else value for is_lacking, value in zip(lacking, wanted, strict=True))
            matches += points_by_values.get(found, ())
        return tuple(sorted(matches))

    def _make_index(self, number: int, columns: list[int], site: str | None) -> _Index:
        index: _Index = {}
        first_position, rows = self._planned.get(number, (0, ()))
        for position, row in enumerate(rows, first_position):
            if site is None or site == self._plan.points[position].site:
                found = tuple(values.key(row[column]) for column in columns)
                lacking = tuple(value is None for value in found)
                index.setdefault(lacking, {}).setdefault(found, []).append(position)
        return index
