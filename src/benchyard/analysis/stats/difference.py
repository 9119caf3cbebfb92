"""How far one series of numbers lies above another, with a confidence interval.

Up to three intervals are made, and the narrowest is taken:

1. Student's interval for the mean of the differences, if the values are paired; Welch's interval if they are not.
2. Welch's interval for paired values too, which is narrower when there are only a few pairs.
3. Yuen's interval for means without the highest and lowest fifth, which is narrower when there are outliers.

Sums divide each term first, and use `math.hypot`, so that very large values do not overflow.
"""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from benchyard.analysis.stats.outliers import median_absolute_deviation
from benchyard.analysis.stats.student import RISK, t_quantile
from benchyard.analysis.stats.variance_components import Movement

# The three intervals' shares of the risk add up to one, so that choosing by the data cannot make a miss more likely
# than the risk.
_MAIN_SHARE = 0.8
_OTHER_SHARE = 0.1
_TRIM_ONE_IN = 5
# For normal noise, this turns a median absolute deviation into a standard deviation.
_MAD_TO_STDEV = 1.4826
_FEWEST_TO_SHOW_SPREAD = 5
_QUIETER_FACTOR = 3
# A trimmed error that is this share of the plain one, or less, only shows that the middle values are all equal.
_NEGLIGIBLE_ERROR = 1e-9


class DifferenceEstimate(NamedTuple):
    """How far one series lies above another, with all that its interval is made of."""

    centre: float
    standard_error: float
    degrees: float  # of freedom
    risk: float
    risk_share: float  # the share of the risk that this way of estimating has
    trimmed: bool = False  # whether the highest and lowest fifth were left out of the means
    bias: float = 0.0  # what a steady drift may have added to paired differences
    movement: Movement | None = None  # what the machine adds, between snapshots

    @property
    def margin(self) -> float:
        """Half the width of the interval."""
        return self.margin_at(self.risk)

    def margin_at(self, risk: float, growth: float = 1) -> float:
        """The margin at another risk, or as it would be with `growth` times the runs.

        Noise and movement each take their own quantile, which is Banerjee's interval. It holds whichever is larger.
        """
        degrees = (self.degrees + 1) * growth - 1
        margin = self.standard_error / math.sqrt(growth) * t_quantile(degrees, risk * self.risk_share)
        if self.movement:
            movement_margin = self.movement.deviation * t_quantile(self.movement.degrees, risk * _MAIN_SHARE)
            margin = math.hypot(margin, movement_margin)
        return margin + self.bias / growth


class MeanEstimate(NamedTuple):
    """A mean, or a difference of means, with its uncertainty."""

    value: float
    standard_error: float
    degrees: float


def estimate_difference(
    new: Sequence[float], old: Sequence[float], paired: bool, risk: float = RISK
) -> DifferenceEstimate:
    """How far `new` lies above `old`. Each needs two values or more; if `paired`, they are in the same order."""
    plain = _difference(new, old, paired=paired, trimmed=False)
    narrowest = DifferenceEstimate(plain.value, plain.standard_error, plain.degrees, risk, _MAIN_SHARE)

    if paired:
        # With few rounds, pairing costs more in degrees of freedom than it removes in drift.
        apart = _difference(new, old, paired=False, trimmed=False)
        unpaired = DifferenceEstimate(plain.value, apart.standard_error, apart.degrees, risk, _OTHER_SHARE)
        if unpaired.margin < narrowest.margin:
            narrowest = unpaired

    if min(len(new), len(old)) >= _TRIM_ONE_IN:
        middle = _difference(new, old, paired=paired, trimmed=True)
        robust = DifferenceEstimate(
            middle.value, middle.standard_error, middle.degrees, risk, _OTHER_SHARE, trimmed=True
        )
        # Where the tails move the mean by more than chance would, they are part of the answer.
        agrees = abs(robust.centre - plain.value) <= narrowest.margin
        has_spread = robust.standard_error > plain.standard_error * _NEGLIGIBLE_ERROR
        if agrees and has_spread and robust.margin < narrowest.margin:
            return robust
    return narrowest


def difference_of_estimates(new: MeanEstimate, old: MeanEstimate, risk: float) -> DifferenceEstimate:
    """Welch's interval, for two means that are known only with their errors."""
    difference = _welch(new, old)
    return DifferenceEstimate(difference.value, difference.standard_error, difference.degrees, risk, _MAIN_SHARE)


def trimmed_difference(new: Sequence[float], old: Sequence[float], paired: bool) -> float:
    """How far `new` lies above `old`, without the highest and lowest fifth."""
    return _difference(new, old, paired=paired, trimmed=True).value


def is_quieter(few: Sequence[float], many: Sequence[float]) -> bool:
    """Whether `few` plainly spread less than the bulk of `many`."""
    if len(few) < _FEWEST_TO_SHOW_SPREAD:
        return False
    bulk_stdev = _MAD_TO_STDEV * median_absolute_deviation(many)
    return _QUIETER_FACTOR * estimate_mean(few).standard_error * math.sqrt(len(few)) < bulk_stdev


def drift_bias(new: Sequence[float], old: Sequence[float], starts: Sequence[tuple[float, float]]) -> float:
    """What a steady drift adds to paired differences, because one side came later more often than the other.

    It is the slope of the pairs' levels over time, by least squares, times the mean time by which the new side lags.
    `starts` has the start of the new and of the old run of each pair.
    """
    origin = starts[0][0]
    times = [(new_start + old_start) / 2 - origin for new_start, old_start in starts]
    if min(times) == max(times):
        return 0
    mean_time = statistics.fmean(times)
    time_squares = sum((time - mean_time) ** 2 for time in times)
    mean_lag = statistics.fmean(new_start - old_start for new_start, old_start in starts)
    terms = []
    for time, new_value, old_value in zip(times, new, old, strict=True):
        level = new_value / 2 + old_value / 2 - new[0] / 2 - old[0] / 2  # the pair's mean, above the first pair's
        terms.append((time - mean_time) * mean_lag / time_squares * level)
    return abs(sum(terms))


def _difference(new: Sequence[float], old: Sequence[float], *, paired: bool, trimmed: bool) -> MeanEstimate:
    if paired:
        return estimate_mean([new_value - old_value for new_value, old_value in zip(new, old, strict=True)], trimmed)
    new_mean = estimate_mean(new, trimmed)
    old_mean = estimate_mean(old, trimmed)
    # A few runs often miss the outliers that many show, and adaptive repeats stop where that has happened. So the side
    # with fewer runs is taken to spread as much as the other, unless it is plainly quieter.
    if len(new) < len(old) and not is_quieter(new, old):
        new_mean = _with_error_of_at_least(new_mean, old_mean.standard_error * math.sqrt(len(old) / len(new)))
    elif len(old) < len(new) and not is_quieter(old, new):
        old_mean = _with_error_of_at_least(old_mean, new_mean.standard_error * math.sqrt(len(new) / len(old)))
    return _welch(new_mean, old_mean)


def _with_error_of_at_least(mean: MeanEstimate, standard_error: float) -> MeanEstimate:
    return mean._replace(standard_error=max(mean.standard_error, standard_error))


def estimate_mean(values: Sequence[float], trimmed: bool = False) -> MeanEstimate:
    """The mean with its standard error. A trimmed mean has Yuen's, which comes from the winsorised values."""
    cut = len(values) // _TRIM_ONE_IN if trimmed else 0
    kept = sorted(values)[cut:-cut] if cut else values
    # Winsorising replaces each value that was cut off by the nearest that was kept.
    winsorised = [kept[0]] * cut + list(kept) + [kept[-1]] * cut
    winsorised_mean = sum(value / len(values) for value in winsorised)
    root_of_squares = math.hypot(*(value - winsorised_mean for value in winsorised))
    standard_error = root_of_squares / math.sqrt(len(kept) * (len(kept) - 1))
    return MeanEstimate(sum(value / len(kept) for value in kept), standard_error, len(kept) - 1)


def _welch(new: MeanEstimate, old: MeanEstimate) -> MeanEstimate:
    """The difference of independent means, with the degrees of freedom of Welch and Satterthwaite."""
    standard_error = math.hypot(new.standard_error, old.standard_error)
    degrees = 1.0
    if standard_error:
        degrees = 1 / sum((side.standard_error / standard_error) ** 4 / side.degrees for side in (new, old))
    return MeanEstimate(new.value - old.value, standard_error, degrees)
