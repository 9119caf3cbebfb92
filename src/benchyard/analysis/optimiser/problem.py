"""What a search is given: a space of levels, and the results of the points that were tried."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

# A point: the index of its level in each dimension.
Levels = tuple[int, ...]
# The level of a parameter that a point does not have.
ABSENT = -1


@dataclass(frozen=True)
class Dimension:
    """One parameter."""

    # How many levels it has, under 2**62.
    size: int
    # Whether neighbouring levels are alike, as sorted numbers are and words are not.
    is_ordered: bool


@dataclass(frozen=True)
class Space:
    """The points that may be tried. Without `draw` and `listed`, they are the allowed points of the full grid."""

    dimensions: Sequence[Dimension]
    # Whether these levels are a point of the space. Any level may be ABSENT.
    allows: Callable[[Levels], bool]
    # Gives random levels, which need not be allowed. For a large space that is not a grid.
    draw: Callable[[random.Random], Levels] | None = None
    # Every point, and perhaps some that are not allowed.
    listed: Sequence[Levels] | None = None


@dataclass(frozen=True)
class Observation:
    """The result of a point."""

    levels: Levels
    # Finite numbers, where lower is better. None if the point failed.
    objectives: tuple[float, ...] | None
    # By how much each constraint is broken. One that holds has zero or less.
    excesses: tuple[float, ...] = ()

    @property
    def is_feasible(self) -> bool:
        return self.objectives is not None and all(excess <= 0 for excess in self.excesses)
