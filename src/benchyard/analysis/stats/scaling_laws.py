"""Fits a law to a cost at several sizes, and predicts the cost at other sizes.

1. Each kind of scaling has a usual law. That of strong scaling is Amdahl's, fitted to all sizes. That of weak scaling
   is a power of the size, fitted mostly to the largest sizes.
2. The rivals are a power of the size, and sums of shared work, a constant and one overhead, with no negative term.
3. Among so many rivals, one always fits a few noisy sizes better, and then predicts worse. So the best rival replaces
   the usual law only on strong evidence.
4. A prediction's interval comes from how well the same method predicts each measured size from those below it.

All fits are by least squares of the relative errors.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from benchyard.analysis.stats.student import t_quantile

FEWEST_SIZES = 4
# The chance that a prediction's interval misses. One of 95% would mostly be too wide to plan with.
PREDICTION_RISK = 0.1

# The powers of the size that an overhead may have.
_WEAK_POWERS = (1 / 3, 1 / 2, 2 / 3, 1, 3 / 2, 2, 3)
# In strong scaling an overhead may also shrink, as the faces of a cut-up volume do.
# One steeper than linear would mostly fit one slow size.
_STRONG_POWERS = (-2 / 3, -1 / 2, -1 / 3, 1 / 3, 1 / 2, 2 / 3, 1)
# How many times likelier a rival must make the measurements. Each term beyond two doubles it.
_ODDS_TO_REPLACE = 30.0
# In the usual law of weak scaling, a size weighs this much less than one twice as large.
_WEIGHT_PER_HALVING = 1 / 16
_ROUNDING = 1e-9
# The share of the variance at one doubling that is there at any distance, as noise is.
_NEAR_VARIANCE = 0.2
# Few sizes say little about the error of a prediction. So this error over one doubling counts as one more seen.
_USUAL_ERROR = 0.1
_MOST_TRIALS = 6  # the largest sizes say most about the next, and each trial is a fit
# These keep wild measurements from overflowing a float.
_STEEPEST_POWER = 5.0
_LARGEST_EXPONENT = 100.0


class Term(NamedTuple):
    """`size ** power`; or, with no power, the doublings since the smallest size."""

    power: float | None
    coefficient: float = 1.0


@dataclass(frozen=True)
class Law:
    """A cost as a sum of terms."""

    terms: tuple[Term, ...]
    smallest: float  # the size at which the logarithmic term is zero

    def cost(self, size: float) -> float:
        total = 0.0
        for power, coefficient in self.terms:
            total += coefficient * (math.log2(size / self.smallest) if power is None else size**power)
        return total


class PredictedValue(NamedTuple):
    """A cost at a size that was not measured, with its interval."""

    cost: float
    low: float
    high: float


@dataclass(frozen=True)
class LawFit:
    """The law that suits some measured sizes, and how far it can be trusted."""

    law: Law
    sizes: Sequence[float]
    worst_error: float  # of the law at a measured size, as a share of the cost there
    margin: float  # half the interval one doubling beyond the largest size, in natural logarithms

    def predict(self, size: float) -> PredictedValue:
        """`size` must not be under the smallest that was measured."""
        cost = self.law.cost(size)
        margin = self.margin * _error_growth(min(abs(math.log2(size / known)) for known in self.sizes))
        if size < self.sizes[-1]:
            margin += math.log1p(self.worst_error)
        factor = math.exp(min(margin, _LARGEST_EXPONENT))
        return PredictedValue(cost, cost / factor, cost * factor)


def fit_law(sizes: Sequence[float], costs: Sequence[float], shares_work: bool) -> LawFit:
    """`sizes` ascend, and are at least `FEWEST_SIZES`. All numbers are above zero."""
    law = _best_law(sizes, costs, shares_work)
    squares = [_USUAL_ERROR**2]
    for count in range(2, len(sizes))[-_MOST_TRIALS:]:
        predicted = _best_law(sizes[:count], costs[:count], shares_work).cost(sizes[count])
        growth = _error_growth(math.log2(sizes[count] / sizes[count - 1]))
        squares.append((math.log(predicted / costs[count]) / growth) ** 2)
    margin = t_quantile(len(squares), PREDICTION_RISK) * math.sqrt(sum(squares) / len(squares))
    worst_error = max(abs(law.cost(size) / cost - 1) for size, cost in zip(sizes, costs, strict=True))
    return LawFit(law, sizes, worst_error, margin)


def _error_growth(doublings: float) -> float:
    """The error so far from a measured size, over that at one doubling. A wrong slope makes it grow in proportion."""
    return math.sqrt(_NEAR_VARIANCE + (1 - _NEAR_VARIANCE) * doublings**2)


def _best_law(sizes: Sequence[float], costs: Sequence[float], shares_work: bool) -> Law:
    power_law = _power_law(sizes, costs, weight_per_halving=1)
    if shares_work:
        usual = _amdahl(sizes, costs)
        usual_misfit = _misfit(usual, sizes, costs)
    else:
        usual = _power_law(sizes, costs, _WEIGHT_PER_HALVING)
        usual_misfit = _misfit(power_law, sizes, costs)  # it is not meant to fit the small sizes

    best = usual
    best_log_odds = math.log(_ODDS_TO_REPLACE)
    sums = (_sum_of_terms(sizes, costs, powers) for powers in _rival_powers(shares_work))
    for rival in (power_law, *filter(None, sums)):
        extra_terms = max(0, len(rival.terms) - 2)
        spare_sizes = len(sizes) - 2 - extra_terms
        if spare_sizes < 1:
            continue
        log_odds = spare_sizes * math.log(usual_misfit / _misfit(rival, sizes, costs)) - extra_terms * math.log(2)
        if log_odds > best_log_odds:
            best = rival
            best_log_odds = log_odds
    return best


def _rival_powers(shares_work: bool) -> list[tuple[float | None, ...]]:
    if not shares_work:
        return [(0, overhead) for overhead in (None, *_WEAK_POWERS)]
    overheads = (None, *_STRONG_POWERS)
    return [(*basics, overhead) for basics in ((-1,), (-1, 0)) for overhead in overheads]


def _misfit(law: Law, sizes: Sequence[float], costs: Sequence[float]) -> float:
    errors = [math.log(law.cost(size) / cost) for size, cost in zip(sizes, costs, strict=True)]
    return max(math.hypot(*errors), _ROUNDING)


def _amdahl(sizes: Sequence[float], costs: Sequence[float]) -> Law:
    """Shared work and a constant; or the better of the two alone, where the other would be negative."""
    laws = (_sum_of_terms(sizes, costs, powers) for powers in ((-1,), (0,), (-1, 0)))
    return min(filter(None, laws), key=lambda law: _misfit(law, sizes, costs))


def _power_law(sizes: Sequence[float], costs: Sequence[float], weight_per_halving: float) -> Law:
    halvings = np.log2(sizes[-1] / np.array(sizes))
    weights = weight_per_halving**halvings
    weights[-2] = max(weights[-2], weight_per_halving)  # a slope takes two sizes, however far apart
    log_sizes = np.log(sizes)
    log_costs = np.log(costs)
    middle_size = np.average(log_sizes, weights=weights)
    middle_cost = np.average(log_costs, weights=weights)
    offsets = log_sizes - middle_size
    slope = float((weights * offsets) @ (log_costs - middle_cost) / (weights @ offsets**2))
    power = round(min(max(slope, -_STEEPEST_POWER), _STEEPEST_POWER), 9)
    return Law((Term(power, math.exp(middle_cost - power * middle_size)),), sizes[0])


def _sum_of_terms(sizes: Sequence[float], costs: Sequence[float], powers: Sequence[float | None]) -> Law | None:
    """None if a term would be negative."""
    columns = np.array([[Law((Term(power),), sizes[0]).cost(size) for power in powers] for size in sizes])
    relative = columns / np.array(costs)[:, np.newaxis]
    scales = relative.max(axis=0)  # columns of unlike magnitude would lose digits
    coefficients = np.linalg.lstsq(relative / scales, np.ones(len(sizes)), rcond=None)[0] / scales
    if coefficients.min() <= 0:
        return None
    return Law(tuple(map(Term, powers, coefficients.tolist())), sizes[0])
