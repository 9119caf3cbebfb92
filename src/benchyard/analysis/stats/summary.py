"""Statistics per point, over the runs that passed."""

import functools
import math
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from benchyard.analysis.stats.estimates import RISK, t_quantile

# The range of five values holds the true median 93.75% of the time. That of four would do so only 87.5% of the time.
FEWEST_FOR_INTERVAL = 5
_FIELDS = ("mean", "median", "stdev", "min", "max", "ci_low", "ci_high", "median_low", "median_high")


class Median(NamedTuple):
    """The figure that tables and charts show for a point, with the two values that are shown beside it."""

    value: float
    low: float
    high: float
    runs: int

    @property
    def is_range(self) -> bool:
        """Whether the runs are too few for an interval, so that `low` and `high` are the lowest and highest value."""
        return self.runs < FEWEST_FOR_INTERVAL

    @property
    def span(self) -> str:
        """What `low` and `high` enclose, in words."""
        if self.is_range:
            return "the range of the runs"
        return "its 93.75% interval" if self.runs == FEWEST_FOR_INTERVAL else "its 95% interval"


def median(values: Sequence[float]) -> Median:
    """Of one value or more. The interval's ends are two of the values, so it assumes no shape of the noise."""
    ordered = sorted(values)
    middle = mean([ordered[(len(ordered) - 1) // 2], ordered[len(ordered) // 2]])
    outside = _values_outside(len(ordered))
    return Median(middle, ordered[outside], ordered[-1 - outside], len(ordered))


@functools.lru_cache(1024)
def _values_outside(count: int) -> int:
    """How many values a 95% interval of the median can leave out at each end.

    The number of values below the true median is binomial. An end misses when that is at most the number left out.
    """
    tail = 0.0
    for below in range(count):
        ways = math.lgamma(count + 1) - math.lgamma(below + 1) - math.lgamma(count - below + 1)
        tail += math.exp(ways - count * math.log(2))
        if 2 * tail > RISK:
            return max(0, below - 1)
    return 0


def legend(medians: Iterable[Median]) -> str:
    """What these figures are, in words that are true of all of them. It is empty if each is of one run."""
    counts = {each.runs for each in medians if each.runs > 1}
    if not counts:
        return ""
    if max(counts) < FEWEST_FOR_INTERVAL:
        return f"Medians, with the range of the runs: an interval takes {FEWEST_FOR_INTERVAL} runs."
    if max(counts) == FEWEST_FOR_INTERVAL:
        text = "Medians, with 93.75% intervals"
    elif FEWEST_FOR_INTERVAL in counts:
        text = f"Medians, with 95% intervals (93.75% from {FEWEST_FOR_INTERVAL} runs)"
    else:
        text = "Medians, with 95% intervals"
    if min(counts) < FEWEST_FOR_INTERVAL:
        text += f", or the range of fewer than {FEWEST_FOR_INTERVAL} runs"
    return f"{text}."


def describe(values: Sequence[float]) -> dict[str, float | None]:
    """`ci_low` and `ci_high` are Student's 95% interval of the mean. A figure that takes more values is None."""
    figures: dict[str, float | None] = dict.fromkeys(_FIELDS)
    if not values:
        return figures
    average = mean(values)
    middle = median(values)
    figures.update(mean=average, median=middle.value, min=min(values), max=max(values))
    if not middle.is_range:
        figures.update(median_low=middle.low, median_high=middle.high)
    if len(values) > 1:
        stdev = math.hypot(*(value - average for value in values)) / math.sqrt(len(values) - 1)
        margin = stdev and t_quantile(len(values) - 1, RISK) * stdev / math.sqrt(len(values))
        figures.update(stdev=stdev, ci_low=average - margin, ci_high=average + margin)
    return {name: value if value is None or math.isfinite(value) else None for name, value in figures.items()}


def mean(values: Sequence[float]) -> float:
    if len(values) == 1 or min(values) == max(values):
        return values[0]
    try:
        return statistics.fmean(values)
    except OverflowError:
        return statistics.mean(values)
