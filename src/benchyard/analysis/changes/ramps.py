"""Tells slow drift from steps. A fit with constant levels turns drift into a staircase, which a ramp fits better."""

from dataclasses import dataclass
from itertools import groupby, pairwise

import numpy as np

from benchyard.analysis.changes.noise import FEWEST_VALUES, OUTLIER_DEVIATIONS, Floats, Noise, NoiseEstimator
from benchyard.analysis.changes.steps import Loss

# A ramp must beat one step by this much loss. Each further step that it replaces counts this much in its favour.
_MARGIN = 5.0
_CREDIT_PER_STEP = 9.0
# The ends of a ramp are tried at this many places.
_KNOTS = 21
# This many values stay on either side, so that both levels have values of their own.
_MIN_FLAT = 3
# A shorter ramp is a step with a value or two in between.
_MIN_LENGTH = 6
# A line replaces the whole fit if it leaves at most this share of that fit's squared residuals.
_LINE_SHARE = 0.6


@dataclass(frozen=True)
class Ramp:
    """A level, a straight rise or fall, and another level."""

    start: int
    """The first index that is off the first level."""
    stop: int
    """The first index on the second level."""


def find_ramps(loss: Loss, fitted: Floats, borders: list[int]) -> list[Ramp]:
    """The ramps that explain steps of a fit better, in order. `fitted` has each value's level."""
    # Outliers are put on their levels, so that plain least squares can follow.
    is_outlier = np.abs(loss.values - fitted) > OUTLIER_DEVIATIONS * loss.scales
    values = np.where(is_outlier, fitted, loss.values)
    rises = {border: fitted[border] - fitted[border - 1] for border in borders[1:-1]}
    before = {later: earlier for earlier, later in pairwise(borders)}
    after = dict(pairwise(borders))

    ramps: list[Ramp] = []
    # Staircases that are still to be tried, with the earliest on top.
    waiting = [list(steps) for _, steps in groupby(rises, key=lambda border: rises[border] > 0)][::-1]
    while waiting:
        steps = waiting.pop()
        start = max(before[steps[0]], ramps[-1].stop if ramps else 0)
        span = slice(start, after[steps[-1]])
        ramp = _fit_ramp(values[span], loss.scales[span], fitted[span], len(steps))
        if ramp and start + ramp.start <= steps[0] and steps[-1] <= start + ramp.stop:
            ramps.append(Ramp(start + ramp.start, start + ramp.stop))
        else:
            # The largest step is taken to be real. There may be drift on either side of it.
            largest = int(np.argmax([abs(rises[border]) for border in steps]))
            waiting += filter(None, [steps[largest + 1 :], steps[:largest]])
    return ramps


def steady_drift(values: Floats, fitted: Floats, estimator: NoiseEstimator) -> tuple[Ramp, Noise] | None:
    """A ramp over the whole series and the noise around it, if a sloping line fits it far better than `fitted`.

    Drift that is fast beside its noise looks like noise itself to a fit with steps, which then finds too little.
    """
    count = len(values)
    places = np.arange(count) - (count - 1) / 2
    spread = float(places @ places)
    slope = float(places @ values) / spread
    residuals = values - values.mean() - slope * places
    if residuals @ residuals > _LINE_SHARE * np.sum((values - fitted) ** 2):
        return None
    noise = estimator.from_residuals(residuals, changes=1)
    loss = Loss.of(values, noise)
    if slope**2 * spread < loss.penalty * np.mean(loss.scales**2):
        return None
    flat = min(_MIN_FLAT, count // FEWEST_VALUES)
    return Ramp(flat, count - flat), noise


def _fit_ramp(values: Floats, scales: Floats, staircase: Floats, steps: int) -> Ramp | None:
    """The best ramp through `values`, if it explains them better than `staircase`, their fit with that many steps."""
    count = len(values)
    if count < _MIN_LENGTH + 2 * _MIN_FLAT:
        return None
    knots = np.unique(np.linspace(_MIN_FLAT, count - _MIN_FLAT, _KNOTS).round().astype(int))
    first, second = np.nonzero(knots[np.newaxis, :] - knots[:, np.newaxis] >= _MIN_LENGTH)
    starts = knots[first, np.newaxis]
    stops = knots[second, np.newaxis]
    # One row for each ramp, which goes from 0 to 1.
    shapes = np.clip((np.arange(count) - starts + 1) / (stops - starts + 1), 0, 1)

    weights = scales**-2
    total_weight = weights.sum()
    mean = float(values @ weights / total_weight)
    shape_means = shapes @ weights / total_weight
    spreads = shapes**2 @ weights - total_weight * shape_means**2
    rises = shapes @ (weights * (values - mean)) / spreads
    best = int(np.argmax(rises**2 * spreads))

    ramp_loss = (values - mean) ** 2 @ weights - rises[best] ** 2 * spreads[best]
    staircase_loss = (values - staircase) ** 2 @ weights
    if ramp_loss + _MARGIN > staircase_loss + _CREDIT_PER_STEP * (steps - 1):
        return None
    return Ramp(int(knots[first[best]]), int(knots[second[best]]))
