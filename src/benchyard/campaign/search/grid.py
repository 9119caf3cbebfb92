"""A task's `params` as a tree of products and alternatives. Its points can be counted, drawn and looked up."""

import bisect
import functools
import itertools
import math
import random
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from benchyard.campaign.sweep import Sweep
from benchyard.text import values
from benchyard.text.values import Value

# The parameters that a point has.
Params = dict[str, Value]

# A shorter range is listed. That also drops the values that `integer: true` repeats.
_LONGEST_LISTED_RANGE = 2000
# How many numbers of a longer one are cached.
_MOST_RECENT_POSITIONS = 10_000


class Grid(Protocol):
    """A set of points."""

    @property
    def names(self) -> tuple[str, ...]: ...

    @property
    def size(self) -> int:
        """At least the number of its points."""

    def points(self) -> Iterator[Params]:
        """All of them. Some may come twice."""

    def draw(self, generator: random.Random) -> Params: ...

    def find(self, params: Mapping[str, Value]) -> Params | None:
        """The point that has the same spelling for each of this grid's names, and lacks the same ones."""

    def matching(self, fixed: Mapping[str, Value]) -> "Grid | None":
        """The points that agree with `fixed` in each parameter that they have. None if there is none."""

    def projection(self, names: Collection[str]) -> "Grid":
        """The points with only these parameters."""

    def leaves(self) -> Iterator["Table | LongRange"]: ...


class Table:
    """Listed points."""

    def __init__(self, names: tuple[str, ...], points: Iterable[Params]) -> None:
        self.names = names
        self._by_key = {key_of(names, point): point for point in points}
        self._points = list(self._by_key.values())
        self.size = len(self._points)
        # For each set of names that `matching` has been asked about, the points by their keys for those names.
        self._indexes: dict[tuple[str, ...], dict[Any, Any]] = {}

    def points(self) -> Iterator[Params]:
        return iter(self._points)

    def draw(self, generator: random.Random) -> Params:
        return generator.choice(self._points)

    def find(self, params: Mapping[str, Value]) -> Params | None:
        return self._by_key.get(key_of(self.names, params))

    def matching(self, fixed: Mapping[str, Value]) -> Grid | None:
        names = tuple(name for name in self.names if name in fixed)
        if not names:
            return self
        wanted = key_of(names, fixed)
        index = self._index(names)
        found = list(index.get(wanted, ()))
        for key in index.get(None, ()):
            if all(own is None or own == other for own, other in zip(key, wanted, strict=True)):
                found += index[key]
        return Table(self.names, found) if found else None

    def _index(self, names: tuple[str, ...]) -> dict[Any, Any]:
        """Under None, it has the keys that lack some of the names."""
        if names not in self._indexes:
            index: dict[Any, Any] = {}
            for point in self._points:
                index.setdefault(key_of(names, point), []).append(point)
            index[None] = [key for key in index if None in key]
            self._indexes[names] = index
        return self._indexes[names]

    def projection(self, names: Collection[str]) -> Grid:
        own = tuple(name for name in self.names if name in names)
        if not own:
            return Product([])
        return Table(own, ({name: point[name] for name in own if name in point} for point in self._points))

    def leaves(self) -> Iterator["Table | LongRange"]:
        yield self


class LongRange:
    """One parameter whose numbers rise or fall steadily, and are worked out on request."""

    def __init__(self, name: str, size: int, number_at: Callable[[int], Value]) -> None:
        self.names: tuple[str, ...] = (name,)
        self.size = size
        self._compute = functools.lru_cache(_MOST_RECENT_POSITIONS)(number_at)
        # Where the latest numbers were found, by their keys. It saves a bisection, which is slow on a log scale.
        self._recent_positions: dict[Any, int] = {}
        self._sign = 1 if _number(number_at(0)) <= _number(number_at(size - 1)) else -1

    def number_at(self, position: int) -> Value:
        number = self._compute(position)
        if len(self._recent_positions) > _MOST_RECENT_POSITIONS:
            self._recent_positions.clear()
        self._recent_positions[values.key(number)] = position
        return number

    def position(self, value: Value) -> int | None:
        """The first at which it has this value."""
        key = values.key(value)
        recent = self._recent_positions.get(key)
        if recent is not None and (recent == 0 or values.key(self._compute(recent - 1)) != key):
            return recent
        number = values.read(values.spell(value))
        if not isinstance(number, int | float):
            return None
        found = bisect.bisect_left(range(self.size), self._sign * number, key=self._rising_number)
        if found < self.size and values.key(self.number_at(found)) == key:
            return found
        return None

    def _rising_number(self, position: int) -> float:
        return self._sign * _number(self._compute(position))

    def points(self) -> Iterator[Params]:
        return ({self.names[0]: self.number_at(position)} for position in range(self.size))

    def draw(self, generator: random.Random) -> Params:
        return {self.names[0]: self.number_at(generator.randrange(self.size))}

    def find(self, params: Mapping[str, Value]) -> Params | None:
        position = self.position(params.get(self.names[0]))
        return None if position is None else {self.names[0]: self.number_at(position)}

    def matching(self, fixed: Mapping[str, Value]) -> Grid | None:
        if self.names[0] not in fixed:
            return self
        point = self.find(fixed)
        return Table(self.names, [point]) if point else None

    def projection(self, names: Collection[str]) -> Grid:
        return self if self.names[0] in names else Product([])

    def leaves(self) -> Iterator["Table | LongRange"]:
        yield self


class Product:
    """Each combination of a point of every factor."""

    def __init__(self, factors: Iterable[Grid]) -> None:
        self.factors: list[Grid] = []
        for factor in factors:
            self.factors += factor.factors if isinstance(factor, Product) else [factor]
        self.names = tuple(name for factor in self.factors for name in factor.names)
        self.size = math.prod(factor.size for factor in self.factors)

    def points(self) -> Iterator[Params]:
        return map(_joined, itertools.product(*(factor.points() for factor in self.factors)))

    def draw(self, generator: random.Random) -> Params:
        return _joined([factor.draw(generator) for factor in self.factors])

    def find(self, params: Mapping[str, Value]) -> Params | None:
        point: Params = {}
        for factor in self.factors:
            part = factor.find(params)
            if part is None:
                return None
            point.update(part)
        return point

    def matching(self, fixed: Mapping[str, Value]) -> Grid | None:
        factors = []
        for factor in self.factors:
            narrowed = factor.matching(fixed)
            if narrowed is None:
                return None
            factors.append(narrowed)
        return Product(factors)

    def projection(self, names: Collection[str]) -> Grid:
        return Product(factor.projection(names) for factor in self.factors)

    def leaves(self) -> Iterator[Table | LongRange]:
        for factor in self.factors:
            yield from factor.leaves()


class Alternatives:
    """The points of several grids, as `cases` or a list under `params` gives them."""

    def __init__(self, grids: Sequence[Grid]) -> None:
        self._grids = grids
        self.names = tuple(dict.fromkeys(name for grid in grids for name in grid.names))
        self.size = sum(grid.size for grid in grids)

    def points(self) -> Iterator[Params]:
        for grid in self._grids:
            yield from grid.points()

    def draw(self, generator: random.Random) -> Params:
        """Each alternative is as likely, or one with few settings would never be tried beside one with millions."""
        return generator.choice(self._grids).draw(generator)

    def find(self, params: Mapping[str, Value]) -> Params | None:
        given = sum(params.get(name) is not None for name in self.names)
        for grid in self._grids:
            point = grid.find(params)
            if point is not None and len(point) == given:
                return point
        return None

    def matching(self, fixed: Mapping[str, Value]) -> Grid | None:
        grids = [narrowed for narrowed in (grid.matching(fixed) for grid in self._grids) if narrowed]
        if len(grids) > 1:
            return Alternatives(grids)
        return grids[0] if grids else None

    def projection(self, names: Collection[str]) -> Grid:
        if set(names).isdisjoint(self.names):
            return Product([])
        return Alternatives([grid.projection(names) for grid in self._grids])

    def leaves(self) -> Iterator[Table | LongRange]:
        for grid in self._grids:
            yield from grid.leaves()


def grid_of(sweep: Sweep) -> Grid:
    if sweep.factors:
        return Product(map(grid_of, sweep.factors))
    if sweep.alternatives:
        return Alternatives([grid_of(alternative) for alternative in sweep.alternatives])
    if sweep.number_at and sweep.size > _LONGEST_LISTED_RANGE:
        return LongRange(sweep.names[0], sweep.size, sweep.number_at)
    return Table(sweep.names, (params_of(sweep.names, row) for row in sweep.rows()))


def params_of(names: Sequence[str], row: Sequence[Value]) -> Params:
    return {name: value for name, value in zip(names, row, strict=True) if value is not None}


def key_of(names: Iterable[str], params: Mapping[str, Value]) -> tuple[Any, ...]:
    """Equal for points that are spelled alike in these parameters."""
    return tuple([values.key(params.get(name)) for name in names])


def _joined(parts: Iterable[Params]) -> Params:
    point: Params = {}
    for part in parts:
        point.update(part)
    return point


def _number(value: Value) -> float:
    assert isinstance(value, int | float)
    return value
