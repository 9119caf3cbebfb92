"""Adaptive repeats: how many runs a point needs, judged by those that it has. Pure."""

import math
from collections.abc import Sequence

from benchyard.analysis.stats.summary import median
from benchyard.model.plan import Adaptive

_FEW = 10  # values, at which an interval must be half as wide as the goal allows
_FEWEST = 6  # values that give a 95% interval of their median
_MOST_GROWTH = 3


def relative_margin(values: Sequence[float]) -> float:
    """Half the width of the median's interval, as a share of the median."""
    if len(values) < 2:
        return math.inf
    middle = median(values)
    if middle.low == middle.high:
        return 0.0
    return (middle.high / 2 - middle.low / 2) / abs(middle.value) if middle.value else math.inf


def values_lacking(values: Sequence[float], goal: Adaptive) -> int:
    """How many more values the goal should take."""
    count = len(values)
    if count < 2:
        return 2
    share = relative_margin(values)
    if not share or (count >= _FEWEST and _is_precise(share, count, goal)):
        return 0
    excess = min(share / goal.precision, goal.max)
    return max(1, _FEWEST - count, math.ceil(count * excess**2) - count)


def _is_precise(share: float, count: int, goal: Adaptive) -> bool:
    """The fewer its values, the further inside the goal a point's interval must be.

    It would otherwise stop just when its spread happens to look small, and its interval would miss the truth too often.
    """
    return share * (1 + (_FEW / count) ** 2) <= goal.precision


def batch_size(made: int, lack: int, goal: Adaptive, slots: int = 0) -> int:
    """How many runs to add at once: enough to be worth a wait in a queue, yet not all that a rough estimate asks for.

    `slots` are those that the point could have to itself.
    """
    most = min(max(made, slots), _MOST_GROWTH * made)
    return lack and min(max(2, made // 4, min(lack, most)), goal.max - made)
