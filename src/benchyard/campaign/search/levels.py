"""A point as numbers: for each parameter, the position of its value among all that the parameter can have."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from benchyard.campaign.search.grid import Grid, LongRange, Params, Table
from benchyard.errors import InputError, Place
from benchyard.model.plan import Revisions
from benchyard.text import quantities, values
from benchyard.text.values import Value

# The level of a parameter that a point lacks.
_ABSENT = -1
# The optimiser computes with 64-bit integers.
_MOST_LEVELS = 10**18
# Different ranges of one parameter are listed, to be merged.
_MOST_MERGED_LEVELS = 200_000


class ListedLevels:
    """The values of one parameter. Numbers, sizes and durations are put in order, and words stay as they are."""

    def __init__(self, found: Iterable[Value], is_in_order: bool) -> None:
        distinct = list({values.key(value): value for value in found}.values())
        in_order = _sorted_if_possible(distinct)
        self.is_ordered = is_in_order or in_order is not None
        self._values = distinct if is_in_order or in_order is None else in_order
        self._positions = {values.key(value): position for position, value in enumerate(self._values)}
        self.size = len(distinct)

    def number_at(self, position: int) -> Value:
        return self._values[position]

    def position(self, value: Value) -> int | None:
        return self._positions.get(values.key(value))


class GridLevels:
    """Translates between the points of a grid and their levels."""

    def __init__(self, grid: Grid, revisions: Revisions, place: Place) -> None:
        self._names = grid.names
        leaves = list(grid.leaves())
        self.parameters = [_levels_of(name, leaves, revisions, place) for name in grid.names]

    def of(self, params: Mapping[str, Value]) -> tuple[int, ...]:
        """The point must be one of the grid."""
        levels = []
        for name, parameter in zip(self._names, self.parameters, strict=True):
            position = parameter.position(params.get(name))
            levels.append(_ABSENT if position is None else position)
        return tuple(levels)

    def params(self, levels: Sequence[int]) -> Params:
        triples = zip(self._names, self.parameters, levels, strict=True)
        return {name: parameter.number_at(level) for name, parameter, level in triples if level != _ABSENT}


def _levels_of(
    name: str, all_leaves: Sequence[Table | LongRange], revisions: Revisions, place: Place
) -> ListedLevels | LongRange:
    leaves = [leaf for leaf in all_leaves if name in leaf.names]
    ranges = [leaf for leaf in leaves if isinstance(leaf, LongRange)]
    if len(ranges) == len(leaves) and len(set(map(_outline, ranges))) == 1:
        if ranges[0].size > _MOST_LEVELS:
            raise InputError(f'"{name}" has more than 10^18 values, the limit. Give it a larger `step`.', place)
        return ranges[0]
    if sum(leaf.size for leaf in ranges) > _MOST_MERGED_LEVELS:
        problem = f'"{name}" has different ranges in different cases, with more than {_MOST_MERGED_LEVELS:,} values'
        raise InputError(f"{problem}. Give it one range, and narrow that with `where`.", place)
    found = [point[name] for leaf in leaves for point in leaf.points() if name in point]
    is_range_of_commits = name in revisions and all(revision.in_range for revision in revisions[name].values())
    return ListedLevels(found, is_in_order=is_range_of_commits)


def _outline(numbers: LongRange) -> tuple[Value, ...]:
    """Equal for equal ranges."""
    return numbers.size, numbers.number_at(0), numbers.number_at(1), numbers.number_at(numbers.size - 1)


def _sorted_if_possible(found: list[Value]) -> list[Value] | None:
    readers: tuple[Callable[[Value], float], ...] = (_as_number, _as_size, quantities.duration)
    for reader in readers:
        try:
            return sorted(found, key=reader)
        except ValueError:
            continue
    return None


def _as_number(value: Value) -> float:
    number = values.read(value) if isinstance(value, str) else value
    if isinstance(number, bool) or not isinstance(number, int | float):
        raise ValueError(value)
    return number


def _as_size(value: Value) -> float:
    """A list of sizes often begins with plain bytes, as in [512, 4K, 1M]."""
    return value if isinstance(value, int) and not isinstance(value, bool) else quantities.size(value)
