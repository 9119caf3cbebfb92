"""The stopping rule of adaptive repeats: how precise some values are, and how many more they need."""

import math
from collections.abc import Sequence

from benchyard.analysis.stats.summary import median
from benchyard.model.plan import Adaptive

_FEW_VALUES = 10  # with so many, an interval must be half as wide as the goal allows
_FEWEST_VALUES = 6  # that give a 95% interval of their median
_MOST_GROWTH = 3  # a batch adds at most so many times the runs that have been made


def relative_margin(values: Sequence[float]) -> float:
    """Half the width of the median's interval, as a share of the median."""
    if len(values) < 2:
        return math.inf
    middle = median(values)
    if middle.low == middle.high:
        return 0.0
    if not middle.value:
        return math.inf
    return (middle.high / 2 - middle.low / 2) / abs(middle.value)


def is_precise(margin: float, count: int, goal: Adaptive) -> bool:
    """Whether a relative margin from `count` values meets the goal. The fewer they are, the narrower it must be.

    A point would otherwise stop just when its spread happens to look small, and its interval would miss the truth too
    often.
    """
    return margin * (1 + (_FEW_VALUES / count) ** 2) <= goal.precision


def values_lacking(values: Sequence[float], goal: Adaptive) -> int:
    """How many more values the goal should take. A margin shrinks with the square root of their number."""
    count = len(values)
    if count < 2:
        return 2
    margin = relative_margin(values)
    if not margin or (count >= _FEWEST_VALUES and is_precise(margin, count, goal)):
        return 0
    times_too_wide = min(margin / goal.precision, goal.max)  # the margin may be infinite
    needed = math.ceil(count * times_too_wide**2)
    return max(1, _FEWEST_VALUES - count, needed - count)


def batch_size(made: int, lacking: int, goal: Adaptive, slots: int = 0) -> int:
    """How many runs to add at once: enough to be worth a wait in a queue, yet not all that a rough estimate asks for.

    `slots` are those that the point could have to itself.
    """
    if not lacking:
        return 0
    fewest = max(2, made // 4)
    most = min(max(made, slots), _MOST_GROWTH * made)
    size = max(fewest, min(lacking, most))
    return min(size, goal.max - made)
