"""The points that each of a task's searches may try."""

import contextlib
import itertools
import math
import random
from collections.abc import Iterator, Sequence

from benchyard.campaign.search.grid import Grid, LongRange, Params, Product, Table, grid_of, key_of
from benchyard.campaign.search.levels import GridLevels
from benchyard.campaign.task import TaskDefinition
from benchyard.errors import InputError
from benchyard.model.plan import digest
from benchyard.model.search import SearchSettings
from benchyard.model.site import Site
from benchyard.text import values
from benchyard.text.expressions import Expression

MAX_SEARCHES = 1000
# A space of up to this many points is gone through where that is the only way to an exact answer.
MAX_LISTED = 200_000
# In a larger space, this many random points are tried against `where` before it is given up. That takes seconds.
_MOST_DRAWS = 100_000
# A `where` that none of so many random points satisfies is applied to the parameters that it reads beforehand.
_TRIAL_DRAWS = 100
# The most combinations of values that are gone through for that.
_MOST_FILTERED = 1_500_000


class SearchSpace:
    """The points of one search: those of its grid that satisfy `where`. It may be read by any thread."""

    def __init__(self, task: TaskDefinition, grid: Grid, fixed: Params, site: Site | None, seed: int) -> None:
        """`fixed` has the values of `for_each`. `site` is None if each point names its own."""
        self.task = task
        self.grid = grid
        self.fixed = fixed
        self.site = site
        self._sites = [site] if site else []
        self.seed = seed
        if fixed:
            self.seed += int(digest(values.label(fixed).encode()), 16)
        self.levels = GridLevels(grid, task.revisions, task.sweep.place)
        self._has_long_range = any(isinstance(parameter, LongRange) for parameter in self.levels.parameters)
        # Whether every combination of levels is a point of the grid.
        self.is_full_grid = _has_independent_parameters(grid)

    def site_of(self, params: Params) -> Site | None:
        """Where a point of the grid runs. None if `where` leaves it out."""
        row = tuple(map(params.get, self.task.names))
        sites = [site for _, site in self.task.points_among([row], self._sites)]
        return sites[0] if sites else None

    def allows(self, levels: Sequence[int]) -> bool:
        params = self.levels.params(levels)
        if self.grid.find(params) is None:
            return False
        if self._has_long_range and self.levels.of(params) != tuple(levels):
            return False  # rounding has given two levels the same value
        return self.site_of(params) is not None

    def count(self) -> int:
        """Its points. If they are too many to go through, `where` is not applied to them all."""
        if self.grid.size > MAX_LISTED:
            return self.grid.size
        return len({key_of(self.task.names, params) for params in self.grid.points() if self.site_of(params)})

    def has_point_besides(self, tried: Sequence[Params]) -> bool:
        """It may go through all points, so it is for a grid of up to `MAX_LISTED`."""
        keys = {key_of(self.task.names, params) for params in tried}
        untried = (params for params in self.grid.points() if key_of(self.task.names, params) not in keys)
        return any(map(self.site_of, untried))

    def examples(self, most_draws: int) -> Iterator[Params]:
        """Random points, of which there is at least one unless the space is empty."""
        generator = random.Random(0)
        is_found = False
        for _ in range(most_draws):
            params = self.grid.draw(generator)
            if self.site_of(params):
                is_found = True
                yield params
        if not is_found:
            yield from itertools.islice(filter(self.site_of, self._all_or_many(generator)), 1)

    def _all_or_many(self, generator: random.Random) -> Iterator[Params]:
        if self.grid.size <= MAX_LISTED:
            yield from self.grid.points()
            return
        for _ in range(_MOST_DRAWS):
            yield self.grid.draw(generator)
        among = f" with {values.label(self.fixed)}" if self.fixed else ""
        problem = f"none of {_MOST_DRAWS:,} random points{among} satisfies `where`, so a search cannot find any"
        advice = "Work out one parameter from the others under `vars`, or list the points in `params_file`."
        raise InputError(f"{problem}. {advice}", self.task.plain.tree["where"].place)


def spaces_of(task: TaskDefinition, settings: SearchSettings) -> list[SearchSpace]:
    """One for each value of `for_each`, and for each site. Some may have no point that satisfies `where`."""
    grid = _narrowed_by_where(task, grid_of(task.sweep), settings.for_each)
    if not grid.size:
        return []
    sites: Sequence[Site | None] = task.fixed_sites() or [None]
    spaces = []
    for fixed in _combinations(task, grid, settings.for_each):
        own = grid.matching(fixed)
        assert own
        spaces += [SearchSpace(task, own, fixed, site, settings.seed) for site in sites]
    return spaces


def _combinations(task: TaskDefinition, grid: Grid, names: Sequence[str]) -> list[Params]:
    place = task.plain.table.entries["search"].place
    projection = grid.projection(names)
    found = {}
    if projection.size <= MAX_LISTED:
        found = {key_of(names, params): params for params in projection.points()}
    if not 0 < len(found) <= MAX_SEARCHES:
        raise InputError(f"`for_each` gives more than {MAX_SEARCHES:,} searches, the limit. Use fewer values.", place)
    for name in names:
        if any(name not in params for params in found.values()):
            raise InputError(f'some points lack "{name}", so it cannot be in `for_each`. Give it to them all.', place)
    return [{name: params[name] for name in names} for params in found.values()]


def _has_independent_parameters(grid: Grid) -> bool:
    factors = grid.factors if isinstance(grid, Product) else [grid]
    return all(isinstance(factor, Table | LongRange) and _is_one_parameter(factor) for factor in factors)


def _is_one_parameter(leaf: Table | LongRange) -> bool:
    return isinstance(leaf, LongRange) or (len(leaf.names) == 1 and all(leaf.points()))


def _narrowed_by_where(task: TaskDefinition, grid: Grid, for_each: Sequence[str]) -> Grid:
    """The same points after `where`, from fewer before it.

    Random points seldom satisfy `a * b == 4096 and c == d`. But each condition reads few parameters, so those
    combinations of their values that satisfy it can be listed.
    """
    conditions = _conditions_on_parameters(task)
    generator = random.Random(0)
    trials = (grid.draw(generator) for _ in range(_TRIAL_DRAWS))
    if not conditions or any(_satisfies(task, conditions, params) for params in trials):
        conditions = [condition for condition in conditions if _parameters_read(task, condition) <= set(for_each)]
    factors = Product([grid]).factors
    work_left = _MOST_FILTERED
    while conditions:
        costs = [math.prod(factor.size for factor in _read_by(task, condition, factors)) for condition in conditions]
        if min(costs) > work_left:
            break
        work_left -= min(costs)
        condition = conditions.pop(costs.index(min(costs)))
        read = _read_by(task, condition, factors)
        joint = Product(read)
        table = Table(joint.names, (params for params in joint.points() if _satisfies(task, [condition], params)))
        factors = [*(factor for factor in factors if factor not in read), table]
    return Product(factors)


def _read_by(task: TaskDefinition, condition: Expression, factors: Sequence[Grid]) -> list[Grid]:
    names = _parameters_read(task, condition)
    return [factor for factor in factors if not names.isdisjoint(factor.names)]


def _parameters_read(task: TaskDefinition, condition: Expression) -> set[str]:
    return task.plain.reads(condition).intersection(task.names)


def _conditions_on_parameters(task: TaskDefinition) -> list[Expression]:
    """The parts of `where` that no site and no override can change."""
    where: Expression | None = task.plain.tree.get("where")
    if where is None:
        return []
    names = set(task.names)
    sites = task.fixed_sites()
    if sites and "overrides" not in task.plain.tree:
        names.update(task.plain.vars.keys() - {name for site in sites for name in site.vars})
    return [condition for condition in where.conjuncts() if task.plain.reads(condition) <= names]


def _satisfies(task: TaskDefinition, conditions: Sequence[Expression], params: Params) -> bool:
    """One that cannot be worked out by itself counts as satisfied: an earlier condition may guard it."""
    scope = task.plain.scope(params)
    for condition in conditions:
        with contextlib.suppress(InputError):
            if not condition.evaluate(scope):
                return False
    return True
