"""Plans the points that are not listed beforehand, each with the points that it needs."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from benchyard.campaign.document import Node
from benchyard.campaign.plan_builder import PlanBuilder
from benchyard.campaign.point_rows import PointRows
from benchyard.campaign.search.grid import Grid, Params, grid_of, key_of, params_of
from benchyard.campaign.search.key import metric_names, search_of
from benchyard.campaign.search.space import MAX_LISTED, SearchSpace, spaces_of
from benchyard.campaign.sweep import Row
from benchyard.campaign.task import TaskDefinition
from benchyard.errors import InputError
from benchyard.model.plan import Need, NewPoint, Plan, RunSettings
from benchyard.model.search import SearchSettings
from benchyard.model.site import Site
from benchyard.text import values
from benchyard.text.values import Value

# A task's examples are those of so many random points that have a value which no earlier one had, up to a limit.
_EXAMPLE_DRAWS = 600
_MOST_EXAMPLES = 200
# The values of a parameter with more levels than this are too many to give each an example.
_MOST_COVERED_LEVELS = 200


class Outcome(NamedTuple):
    """A point that a follower can need: a search's winner, or the point of another follower."""

    params: Params
    site: str | None
    # In the plan. None stands for what is missing, because a search has no winner.
    position: int | None
    metrics: Mapping[str, float] = {}
    # Whether it is missing only because the search is not over.
    may_come: bool = False


class UnlistedPoints:
    """Plans points after the listed ones, and gives them the next positions.

    The caller must add each of `added` to the plan, in the same order, before it is used.
    """

    def __init__(
        self,
        tasks: Sequence[TaskDefinition],
        seed: int,
        chosen: Mapping[str, Node],
        points: PointRows,
        sites: dict[str, Site],
    ) -> None:
        """`chosen` has the values of --set. `points` and `sites` are the planner's own, and grow."""
        self._tasks = tasks
        self._chosen = chosen
        self._numbers = {task.name: number for number, task in enumerate(tasks)}
        self._points = points
        self._sites = sites
        self._builder: PlanBuilder | None = None
        self.listed_count = len(points)
        self.added: list[NewPoint] = []
        # The positions of those, by task, site and values.
        self._positions: dict[tuple[Any, ...], int] = {}
        # These four are by the task's position.
        self.settings: dict[int, SearchSettings] = {}
        self.spaces: dict[int, list[SearchSpace]] = {}
        self._grids: dict[int, Grid] = {}
        self._outcomes: dict[int, list[Outcome]] = {}
        # For each task, the searched tasks that must be over before any of its points can be planned.
        self.searches_before: list[set[int]] = []
        for number, task in enumerate(tasks):
            needed = [self._numbers[name] for name in task.needs]
            before = {other for other in needed if tasks[other].origin == "searched"}
            self.searches_before.append(before.union(*(self.searches_before[other] for other in needed)))
            if task.origin != "listed":
                self._prepare(number, task, seed)

    def _prepare(self, number: int, task: TaskDefinition, seed: int) -> None:
        self._sites.update({site.name: site for site in task.fixed_sites()})
        if task.winner_names:
            task.winner_values = lambda row, site: self._winner_values(number, row, site)
        if task.origin != "searched":
            self._grids[number] = grid_of(task.sweep)
            return
        self.settings[number] = search_of(task, seed, self._chosen)
        for other in self._needed_with_outcomes(number):
            self._check_shared(number, other)
        self.spaces[number] = spaces_of(task, self.settings[number])

    def _check_shared(self, number: int, needed_number: int) -> None:
        task = self._tasks[number]
        needed = self._tasks[needed_number]
        for name in task.names:
            if name in needed.names and name not in self.settings[number].for_each:
                problem = (
                    f'"{task.name}" searches over "{name}", and needs the search "{needed.name}", which has it too'
                )
                advice = f"Remove it, and read the winner's as ${{{{ needs.{needed.name}.params.{name} }}}}."
                raise InputError(f"{problem}. {advice}", task.sweep.place)

    # Before anything runs

    def foresee(self, builder: PlanBuilder, plan: Plan) -> None:
        """Plan examples of every task's points, and forget them again.

        That finds mistakes before the first run, and tells which files, sites, secrets and engines the runs will use.
        """
        self._builder = builder
        for number, task in enumerate(self._tasks):
            if task.origin == "searched":
                self._plan_examples(number)
            elif task.origin == "follower":
                self._plan_example_followers(number)
        needed_later = {name for task in self._tasks if task.origin != "listed" for name in task.needs}
        for number, task in enumerate(self._tasks):
            plan.tasks[number] = msgspec.structs.replace(
                plan.tasks[number],
                search=self.settings.get(number),
                origin=task.origin,
                foreseen=self._foreseen(number, plan),
                is_needed_later=task.name in needed_later,
            )
        for point in self.added:
            plan.inputs.update(point.inputs)
        self.forget_from(self.listed_count)

    def _plan_examples(self, number: int) -> None:
        task = self._tasks[number]
        spaces = []
        winners = []
        seen_levels: set[tuple[str, Any]] = set()
        count = 0
        for space in self.spaces[number]:
            for order, params in enumerate(space.examples(_EXAMPLE_DRAWS // len(self.spaces[number]))):
                levels = _levels_to_cover(space, params)
                if order and (levels <= seen_levels or count >= _MOST_EXAMPLES):
                    continue
                seen_levels |= levels
                count += 1
                position = self.add_tried(space, params)
                if not order:
                    spaces.append(space)
                    winners.append(self.outcome_at(position, dict.fromkeys(metric_names(task), 1.0)))
        if not spaces:
            raise InputError(f'no point of "{task.name}" satisfies `where`.', task.plain.tree["where"].place)
        self.spaces[number] = spaces
        size = float(min(sum(space.grid.size for space in spaces), 10**300))
        self.settings[number] = msgspec.structs.replace(
            self.settings[number], search_count=len(spaces), space_size=size
        )
        self.set_winners(number, winners)

    def _plan_example_followers(self, number: int) -> None:
        """The examples' metrics are made up, so a mistake that they lead to may be none."""
        self._outcomes[number] = []
        reads_metrics = any(".metrics." in name for name in self._tasks[number].names_read())
        try:
            self.add_followers(number)
        except InputError:
            if not reads_metrics:
                raise

    def _foreseen(self, number: int, plan: Plan) -> tuple[tuple[str, int], ...]:
        """Adds to the plan one example of each kind of run settings that the task has."""
        task = self._tasks[number]
        secrets = tuple(sorted({name for variant in task.variants() for name in variant.tree.get("secrets", ())}))
        kinds: dict[str, tuple[str, RunSettings]] = {}
        for point in self.added:
            if point.task == number:
                settings = point.settings
                metrics = [metric.name for metric in settings.rules.metrics]
                kind = repr([point.site, settings.engine, settings.monitors, bool(settings.tune), metrics])
                kinds.setdefault(kind, (point.site, msgspec.structs.replace(settings, secrets=secrets)))
        if not kinds and task.origin != "listed":  # no example has matched it, but a winner may
            kinds = {name: (name, RunSettings(secrets=secrets)) for name in self._sites_of(task)}
        first = len(plan.run_settings)
        plan.run_settings.extend(settings for _, settings in kinds.values())
        return tuple((site, position) for position, (site, _) in enumerate(kinds.values(), first))

    def _sites_of(self, task: TaskDefinition) -> list[str]:
        """Those that its points may have, as far as is known."""
        return [site.name for site in task.fixed_sites()] or list(self._sites)

    # Planning points

    def add_tried(self, space: SearchSpace, params: Params) -> int:
        """Plan a point that the space allows, unless that has been done. Returns its position."""
        site = space.site_of(params)
        assert site
        return self._add(self._numbers[space.task.name], tuple(map(params.get, space.task.names)), site)

    def add_needed(self, number: int, params: Mapping[str, Value], site_name: str) -> int | None:
        """Plan a point of a task that tried points need. None if the task has no such point."""
        task = self._tasks[number]
        found = self._grids[number].find(params)
        if found is None or not set(params) <= set(task.names):
            return None
        for row, site in task.points_among([tuple(map(found.get, task.names))], task.fixed_sites()):
            if site.name == site_name:
                return self._add(number, row, site)
        return None

    def add_followers(self, number: int) -> list[int]:
        """Plan the points of a follower that match the winners. Returns their positions."""
        task = self._tasks[number]
        outcomes = []
        for needed in self._needed_with_outcomes(number):
            for outcome in self._outcomes[needed]:
                if outcome.position is None:
                    shared = {name: value for name, value in outcome.params.items() if name in task.names}
                    site_name = outcome.site if self._go_site_by_site(number, needed) else None
                    outcomes.append(Outcome(shared, site_name, None, may_come=outcome.may_come))
        sites: list[Site | None] = [*task.fixed_sites()] or [None]
        positions = []
        for params in self._follower_candidates(number):
            row = tuple(map(params.get, task.names))
            for fixed_site in sites:
                if self.lacks_winner(number, params, fixed_site):
                    continue
                own_sites = [fixed_site] if fixed_site else []
                for _, site in task.points_among([row], own_sites):
                    positions.append(self._add(number, row, site))
                    outcomes.append(Outcome(params, site.name, positions[-1]))
        self._outcomes[number] = outcomes
        return positions

    def _follower_candidates(self, number: int) -> list[Params]:
        """The task's points that agree with a point of each search and follower that it needs."""
        task = self._tasks[number]
        grids = [self._grids[number]]
        for needed in self._needed_with_outcomes(number):
            present = [outcome.params for outcome in self._outcomes[needed] if outcome.position is not None]
            distinct = {key_of(task.names, params): params for params in present}
            narrowed = [grid.matching(params) for grid, params in itertools.product(grids, distinct.values())]
            grids = [grid for grid in narrowed if grid]
        return self._listed(task, grids)

    def _listed(self, task: TaskDefinition, grids: Sequence[Grid]) -> list[Params]:
        if sum(grid.size for grid in grids) > MAX_LISTED:
            problem = f'more than {MAX_LISTED:,} points of "{task.name}" match one of a search, which is the limit'
            raise InputError(f"{problem}. Give it fewer parameters that the search lacks.", task.sweep.place)
        return list({key_of(task.names, params): params for grid in grids for params in grid.points()}.values())

    def _add(self, number: int, row: Row, site: Site) -> int:
        assert self._builder, "the plan must be built first"
        key = (number, site.name, *map(values.key, row))
        if key not in self._positions:
            task = self._tasks[number]
            try:
                needs = self._needs_of(number, params_of(task.names, row), site)
            except InputError as error:
                raise task.blame(error, row) from None
            self.added.append(self._builder.add_point(number, row, site, needs))
            self._positions[key] = len(self._points)
            self._points.add(number, [(row, site)])
            self._sites.setdefault(site.name, site)
        return self._positions[key]

    def _needs_of(self, number: int, params: Params, site: Site) -> dict[str, Need]:
        """By the names of the needed tasks, but for the listed ones."""
        task = self._tasks[number]
        needs = {}
        for name, is_any in task.needs.items():
            needed = self._numbers[name]
            origin = self._tasks[needed].origin
            if origin == "listed":
                continue
            if origin == "needed":
                positions = self._add_matching(number, needed, self._with_winners(number, params, site), site)
            else:
                outcomes = self._matching_outcomes(number, needed, params, site)
                positions = [outcome.position for outcome in outcomes if outcome.position is not None]
            if not positions:
                shared = {key: value for key, value in params.items() if key in self._tasks[needed].names}
                advice = "Give it such a point, or leave this one out with `where`."
                problem = f'the needed task "{name}" has no point with {values.label(shared)}'
                raise InputError(f"{problem}. {advice}", task.place)
            needs[name] = Need(needed, tuple(positions), is_any, winners=origin == "searched")
        return needs

    def _add_matching(self, number: int, needed_number: int, params: Params, site: Site) -> list[int]:
        needed = self._tasks[needed_number]
        grid = self._grids[needed_number].matching(params)
        if grid is None:
            return []
        rows = [tuple(map(found.get, needed.names)) for found in self._listed(needed, [grid])]
        sites = [site] if self._go_site_by_site(number, needed_number) else needed.fixed_sites()
        return [self._add(needed_number, row, own_site) for row, own_site in needed.points_among(rows, sites)]

    def _go_site_by_site(self, number: int, other: int) -> bool:
        """Tasks that --site has put on several sites need each other site by site."""
        return bool(self._tasks[number].sites and self._tasks[other].sites)

    def forget_from(self, position: int) -> None:
        """Take back the points from this position on."""
        assert self._builder
        self._builder.forget_from(position)
        del self.added[position - self.listed_count :]
        self._points.forget_from(position)
        while self._positions and next(reversed(self._positions.values())) >= position:
            self._positions.popitem()

    # Winners

    def point_at(self, position: int) -> tuple[int, Row, Site]:
        return self._points[position]

    def params_at(self, position: int) -> Params:
        number, row, _ = self._points[position]
        return params_of(self._tasks[number].names, row)

    def outcome_at(self, position: int, metrics: Mapping[str, float]) -> Outcome:
        return Outcome(self.params_at(position), self._points.sites[position].name, position, metrics)

    def set_winners(self, number: int, winners: Iterable[Outcome]) -> None:
        """Those of all the task's searches. Points that need the task can be planned from now on."""
        self._outcomes[number] = list(winners)

    def lacks_winner(self, number: int, params: Params, site: Site | None) -> bool:
        """Whether a point with these parameters cannot be made, since a search that it needs has no winner."""
        for name, is_any in self._tasks[number].needs.items():
            needed = self._numbers[name]
            if self._tasks[needed].origin == "needed" and self.lacks_winner(needed, params, site):
                return True
            if self._tasks[needed].origin in ("searched", "follower"):
                outcomes = self._matching_outcomes(number, needed, params, site)
                missing = [outcome for outcome in outcomes if outcome.position is None]
                if len(missing) == len(outcomes) or any(outcome.may_come or not is_any for outcome in missing):
                    return True
        return False

    def _needed_with_outcomes(self, number: int) -> list[int]:
        needed = [self._numbers[name] for name in self._tasks[number].needs]
        return [other for other in needed if self._tasks[other].origin in ("searched", "follower")]

    def _matching_outcomes(self, number: int, needed: int, params: Params, site: Site | None) -> list[Outcome]:
        site_name = site.name if site and self._go_site_by_site(number, needed) else None
        found = []
        for outcome in self._outcomes[needed]:
            shared = params.keys() & outcome.params.keys()
            is_on_site = None in (site_name, outcome.site) or site_name == outcome.site
            if is_on_site and key_of(shared, params) == key_of(shared, outcome.params):
                found.append(outcome)
        return found

    def _winners_for(self, number: int, needed: int, params: Params, site: Site) -> list[Outcome]:
        outcomes = self._matching_outcomes(number, needed, params, site)
        return [outcome for outcome in outcomes if outcome.position is not None]

    def _with_winners(self, number: int, params: Params, site: Site) -> Params:
        """The point's parameters, and those of a single winner that it needs: it then gets that winner's build."""
        merged: Params = {}
        for needed in self._needed_with_outcomes(number):
            winners = self._winners_for(number, needed, params, site)
            if len(winners) == 1 and self._tasks[needed].origin == "searched":
                merged.update(winners[0].params)
        return merged | params

    def _winner_values(self, number: int, row: Row, site: Site) -> dict[str, Value]:
        """The values of `needs.TASK.params.NAME` and `needs.TASK.metrics.NAME`. Several winners give lists."""
        task = self._tasks[number]
        params = params_of(task.names, row)
        found: dict[str, Value] = {}
        for needed in self._needed_with_outcomes(number):
            winners = self._winners_for(number, needed, params, site)
            prefix = f"needs.{self._tasks[needed].name}"
            for name in self._tasks[needed].names:
                found[f"{prefix}.params.{name}"] = _one_or_all([winner.params.get(name) for winner in winners])
            for name in {name for winner in winners for name in winner.metrics}:
                figures = [_as_measured(winner.metrics.get(name)) for winner in winners]
                found[f"{prefix}.metrics.{name}"] = _one_or_all(figures)
        return found


def _levels_to_cover(space: SearchSpace, params: Params) -> set[tuple[str, Any]]:
    pairs = zip(space.grid.names, space.levels.parameters, strict=True)
    return {(name, values.key(params.get(name))) for name, levels in pairs if levels.size <= _MOST_COVERED_LEVELS}


def _one_or_all(found: Sequence[Value]) -> Value:
    return found[0] if len(found) == 1 else tuple(found)


def _as_measured(figure: float | None) -> Value:
    """A whole number has no `.0` in a command."""
    if isinstance(figure, float) and figure.is_integer() and abs(figure) < 2**53:
        return int(figure)
    return figure
