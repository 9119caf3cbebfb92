"""Telling values that lie far out from the usual ones."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from benchyard.analysis.stats.student import t_quantile

# Between logarithms. However quiet the other values are, one that is within 25% of them is no outlier.
FAR = math.log(1.25)
_FAR_DEVIATIONS = 10


class UsualRange(NamedTuple):
    """The values within `radius` of the median."""

    median: float
    radius: float

    def contains(self, value: float) -> bool:
        return abs(value - self.median) <= self.radius


def median_absolute_deviation(values: Sequence[float]) -> float:
    middle = statistics.median(values)
    return statistics.median(abs(value - middle) for value in values)


def usual_range(logs: Sequence[float]) -> UsualRange:
    """A logarithm is outside it if it is both `FAR` and ten median absolute deviations from the median."""
    radius = max(FAR, _FAR_DEVIATIONS * median_absolute_deviation(logs))
    return UsualRange(statistics.median(logs), radius)


def stands_out(value: float, others: Sequence[float], risk: float) -> bool:
    """Whether a value lies outside Student's prediction interval, which the others give for one more value."""
    mean = statistics.fmean(others)
    count = len(others)
    root_of_squares = math.hypot(*(other - mean for other in others))
    prediction_error = root_of_squares * math.sqrt((1 + 1 / count) / (count - 1))
    return abs(value - mean) > prediction_error * t_quantile(count - 1, risk)
