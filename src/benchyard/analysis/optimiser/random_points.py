"""The allowed points of a space, in a random order that depends only on a seed."""

import bisect
import math
import random
from collections.abc import Iterator

from benchyard.analysis.optimiser.problem import Dimension, Levels, Space

# A grid of up to this many points is gone through without repeats, so that its last allowed point is found.
MAX_SHUFFLED = 2_000_000
# A larger space is given up after so many draws in a row without a new point, which take some seconds.
MAX_MISSES = 300_000
# After so many, every other draw is mixed with a known point, since allowed points are often near each other.
_MISSES_BEFORE_MIXING = 30
# A range with more levels than this often has its interesting values among the first few.
_LONG_RANGE = 32


class RandomPoints:
    """A sequence of distinct allowed points, which is drawn only as far as it is read."""

    def __init__(self, space: Space, seed: int) -> None:
        self._space = space
        self._random = random.Random(seed)
        self._found: list[Levels] = []
        self._found_set: set[Levels] = set()
        # The number of the draw that gave each found point, from 1.
        self._found_at: list[int] = []
        self._draw_count = 0
        grid_size = math.prod(dimension.size for dimension in space.dimensions)
        # Whether the sequence has every allowed point.
        self.is_exhaustive = True
        self._draws: Iterator[Levels]
        if space.listed is not None:
            self._draws = map(space.listed.__getitem__, self._shuffled(len(space.listed)))
        elif space.draw is None and grid_size <= MAX_SHUFFLED:
            self._draws = map(self._grid_point, self._shuffled(grid_size))
        else:
            self._draws = self._sampled()
            self.is_exhaustive = False

    def first(self, count: int, max_draws: int) -> list[Levels]:
        """The first `count` points, or as many as the first `max_draws` draws gave."""
        while len(self._found) < count and self._draw_count < max_draws:
            if not self._draw():
                break
        return self._found[: min(count, bisect.bisect_right(self._found_at, max_draws))]

    def first_not_in(self, tried: set[Levels]) -> Levels | None:
        position = 0
        while True:
            if position == len(self._found):
                if not self._draw():
                    return None
            elif self._found[position] in tried:
                position += 1
            else:
                return self._found[position]

    def _draw(self) -> bool:
        """Make one draw, and keep it if it is a new point. False if there are no more."""
        levels = next(self._draws, None)
        if levels is None:
            return False
        self._draw_count += 1
        if levels not in self._found_set and self._space.allows(levels):
            self._found.append(levels)
            self._found_set.add(levels)
            self._found_at.append(self._draw_count)
        return True

    def _shuffled(self, count: int) -> Iterator[int]:
        """The numbers below `count`, by a Fisher-Yates shuffle that stores only those that it has moved."""
        moved: dict[int, int] = {}
        for position in range(count):
            other = self._random.randrange(position, count)
            number = moved.get(other, other)
            moved[other] = moved.pop(position, position)
            yield number

    def _grid_point(self, number: int) -> Levels:
        levels = []
        for dimension in self._space.dimensions:
            number, level = divmod(number, dimension.size)
            levels.append(level)
        return tuple(levels)

    def _sampled(self) -> Iterator[Levels]:
        while True:
            last_find = self._found_at[-1] if self._found_at else 0
            misses = self._draw_count - last_find
            if misses >= MAX_MISSES:
                return
            levels = self._random_levels()
            if self._found and misses >= _MISSES_BEFORE_MIXING and misses % 2:
                known = self._random.choice(self._found)
                levels = tuple(self._random.choice(pair) for pair in zip(levels, known, strict=True))
            yield levels

    def _random_levels(self) -> Levels:
        if self._space.draw:
            return self._space.draw(self._random)
        prefers_low = self._random.random() < 0.25
        return tuple(self._random_level(dimension, prefers_low) for dimension in self._space.dimensions)

    def _random_level(self, dimension: Dimension, prefers_low: bool) -> int:
        if prefers_low and dimension.is_ordered and dimension.size > _LONG_RANGE:
            return min(int((dimension.size + 1) ** self._random.random()), dimension.size) - 1
        return self._random.randrange(dimension.size)
