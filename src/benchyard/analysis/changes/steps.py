"""Fits a series with constant levels, by least squares in which one value's loss is capped and each step has a penalty.

The cap makes the fit ignore outliers (Fearnhead and Rigaill, "Changepoint detection in the presence of outliers").
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from benchyard.analysis.changes.noise import OUTLIER_DEVIATIONS, Floats, Noise
from benchyard.analysis.stats.student import t_quantile

# The detector's one setting: about the chance that a series of plain noise gets a step.
FALSE_ALARM_RATE = 0.04
# The cap on a value's loss, as a share of the penalty. So one value never pays for a step, two far values pay for the
# one step at the end of a series, and four pay for the two steps around a passing level.
_CAP_SHARE = 0.6
# Levels are tried this many to a deviation, and at most this many in all, which bounds the time for each value.
_LEVELS_PER_DEVIATION = 4
_MAX_LEVELS = 1000
# Losses are computed for this many values at a time, which bounds the memory.
_BLOCK = 1000
# The degrees of freedom of the noise that is assumed when a step is located.
_TAIL_DEGREES = 8


@dataclass(frozen=True)
class Loss:
    """What a fit pays for values that are off their level, and for steps."""

    values: Floats
    scales: Floats
    """The distance from its level at which each value's loss is 1."""
    penalty: float
    """For each step."""

    @classmethod
    def of(cls, values: Floats, noise: Noise) -> "Loss":
        """The penalty is the square of the t that noise reaches, at one place or another, at the false alarm rate."""
        return cls(values, noise.long_run, t_quantile(noise.freedom, FALSE_ALARM_RATE / len(values)) ** 2)

    def around(self, level: float | Floats, start: int, stop: int) -> Floats:
        """The loss of each value from `start` to `stop`. A column of levels gives a row for each."""
        distances = (self.values[start:stop] - level) / self.scales[start:stop]
        return np.minimum(distances**2, _CAP_SHARE * self.penalty)


def fit_steps(loss: Loss) -> list[int]:
    """The borders of the levels with the least total loss: 0, the first index after each step, and the length."""
    count = len(loss.values)
    levels = _candidate_levels(loss)
    # For each candidate, the least loss of the values so far, if the last of them is at that level.
    totals = np.zeros(len(levels))
    # For each number of values, the least loss with a step after them, and the level that they then end at.
    with_step = [0.0]
    last_level = [0]
    for start in range(0, count, _BLOCK):
        for losses in loss.around(levels[:, np.newaxis], start, start + _BLOCK).T:
            np.minimum(totals, with_step[-1], out=totals)
            totals += losses
            best = int(totals.argmin())
            with_step.append(totals.item(best) + loss.penalty)
            last_level.append(best)

    borders = [count]
    before_level = np.array(with_step)
    while borders[-1] > 0:
        stop = borders[-1]
        losses = loss.around(levels[last_level[stop]], 0, stop)
        from_each_start = np.cumsum(losses[::-1])[::-1]
        borders.append(int(np.argmin(before_level[:stop] + from_each_start)))
    return borders[::-1]


def _candidate_levels(loss: Loss) -> Floats:
    """A fine grid, kept only within a deviation of some value."""
    spacing = float(loss.scales.min()) / _LEVELS_PER_DEVIATION
    occupied = np.unique(np.round(loss.values / spacing))
    nearby = np.arange(-_LEVELS_PER_DEVIATION, _LEVELS_PER_DEVIATION + 1)
    grid = np.unique(occupied[:, np.newaxis] + nearby)
    if len(grid) > _MAX_LEVELS:
        grid = occupied[:: len(occupied) // _MAX_LEVELS + 1]
    return np.asarray(grid * spacing, dtype=np.float64)


def centre(values: Floats, deviations: Floats) -> float:
    """The mean of the values that are no outliers."""
    # The median is one of the values, so that some value is always kept.
    median = np.sort(values)[len(values) // 2]
    kept = np.abs(values - median) <= OUTLIER_DEVIATIONS * deviations
    return float(values[kept].mean())


def fitted_values(values: Floats, borders: list[int], noise: Noise) -> Floats:
    """Each value's level."""
    levels = [centre(values[start:stop], noise.deviations[start:stop]) for start, stop in pairwise(borders)]
    return np.repeat(levels, np.diff(borders))


@dataclass(frozen=True)
class Position:
    """Where a step is. Each field is an index of the first value after it."""

    likeliest: int
    earliest: int
    latest: int


def locate(loss: Loss, start: int, stop: int, before: float, after: float) -> Position:
    """The median and the 95% range of the position of the one step between `start` and `stop`, by its likelihood."""
    values = loss.values[start:stop]
    scales = loss.scales[start:stop]
    gains = _log_density((values - before) / scales) - _log_density((values - after) / scales)
    log_likelihoods = np.cumsum(gains)[:-1]
    shares = np.cumsum(np.exp(log_likelihoods - log_likelihoods.max()))
    likeliest, earliest, latest = start + 1 + np.searchsorted(shares / shares[-1], [0.5, 0.025, 0.975])
    return Position(int(likeliest), int(earliest), int(latest))


def _log_density(distances: Floats) -> Floats:
    """Of Student's t, but for a constant. Its tails allow for outliers, yet still prefer the nearer level."""
    return -(_TAIL_DEGREES + 1) / 2 * np.log1p(distances**2 / _TAIL_DEGREES)
