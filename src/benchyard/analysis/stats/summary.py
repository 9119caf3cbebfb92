"""The mean and the median of some values, each with its interval."""

import functools
import math
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from benchyard.analysis.stats.student import RISK, t_quantile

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


def mean(values: Sequence[float]) -> float:
    """The arithmetic mean. That of equal values is exactly their value, and that of huge ones does not overflow."""
    if len(values) == 1 or min(values) == max(values):
        return values[0]
    try:
        return statistics.fmean(values)
    except OverflowError:
        return statistics.mean(values)


def median(values: Sequence[float]) -> Median:
    """The median of one value or more, with the interval of the sign test.

    The interval's ends are two of the values, so it assumes no shape of the noise.
    """
    ordered = sorted(values)
    count = len(ordered)
    middle = mean([ordered[(count - 1) // 2], ordered[count // 2]])
    outside = _values_outside(count)
    return Median(middle, ordered[outside], ordered[-1 - outside], count)


@functools.lru_cache(1024)
def _values_outside(count: int) -> int:
    """How many values a 95% interval of the median can leave out at each end.

    The number of values below the true median is binomial. An end misses when that is at most the number left out.
    """
    chance_of_miss = 0.0
    for below in range(count):
        log_of_ways = math.lgamma(count + 1) - math.lgamma(below + 1) - math.lgamma(count - below + 1)
        chance_of_miss += math.exp(log_of_ways - count * math.log(2))
        if 2 * chance_of_miss > RISK:
            return max(0, below - 1)
    return 0


def legend(medians: Iterable[Median]) -> str:
    """What these figures are, in words that are true of all of them. It is empty if each is of one run."""
    run_counts = {middle.runs for middle in medians if middle.runs > 1}
    if not run_counts:
        return ""
    if max(run_counts) < FEWEST_FOR_INTERVAL:
        return f"Each figure is a median, with the range of its runs. An interval needs {FEWEST_FOR_INTERVAL} runs."
    if max(run_counts) == FEWEST_FOR_INTERVAL:
        text = "Each figure is a median, with its 93.75% confidence interval"
    elif FEWEST_FOR_INTERVAL in run_counts:
        text = f"Each figure is a median, with its 95% confidence interval (93.75% for {FEWEST_FOR_INTERVAL} runs)"
    else:
        text = "Each figure is a median, with its 95% confidence interval"
    if min(run_counts) < FEWEST_FOR_INTERVAL:
        text += f". With fewer than {FEWEST_FOR_INTERVAL} runs, their range is shown"
    return f"{text}."


def describe(values: Sequence[float]) -> dict[str, float | None]:
    """The figures of `benchyard summary`. One that takes more values, or is not finite, is None.

    `ci_low` and `ci_high` are Student's 95% interval of the mean.
    """
    figures: dict[str, float | None] = dict.fromkeys(_FIELDS)
    if not values:
        return figures
    count = len(values)
    average = mean(values)
    middle = median(values)
    figures.update(mean=average, median=middle.value, min=min(values), max=max(values))
    if not middle.is_range:
        figures.update(median_low=middle.low, median_high=middle.high)
    if count > 1:
        stdev = math.hypot(*(value - average for value in values)) / math.sqrt(count - 1)
        # Values with no spread need no quantile, which saves importing SciPy.
        margin = t_quantile(count - 1, RISK) * stdev / math.sqrt(count) if stdev else 0.0
        figures.update(stdev=stdev, ci_low=average - margin, ci_high=average + margin)
    return {name: value if value is None or math.isfinite(value) else None for name, value in figures.items()}
