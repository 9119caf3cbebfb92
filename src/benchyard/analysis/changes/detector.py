"""Finds the levels of a series, the changes between them, and how large each change is.

The fit with steps and the estimate of the noise depend on each other, so they are made in turns until they agree.
Positive series are fitted as logarithms, since their noise mostly grows with their level.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from benchyard.analysis.changes.findings import ChangeFindings, Level, LevelChange, Ratio
from benchyard.analysis.changes.noise import (
    FEWEST_VALUES,
    NOISE_FACTOR,
    Floats,
    Noise,
    NoiseEstimator,
    robust_deviation,
)
from benchyard.analysis.changes.ramps import Ramp, find_ramps, steady_drift
from benchyard.analysis.changes.steps import Loss, Position, centre, fit_steps, fitted_values, locate
from benchyard.analysis.stats.student import RISK, t_quantile

# This many far values at the end make a change, even if they are too far from each other to make a level.
_FEWEST_FAR_VALUES = 3
# The fit and the noise nearly always agree after two or three turns.
_MOST_TURNS = 6
# In a series without noise, a value that comes and goes lasts at least this long.
_SHORTEST_EXACT_LEVEL = 3
# The exponent of the largest ratio that a float holds.
_LARGEST_EXPONENT = 700.0


def detect(series: Sequence[float | None], *, trust_last: bool = False) -> ChangeFindings:
    """The changes in a series, in which None is a gap.

    With `trust_last`, the last value is known to be no outlier, so it makes a change by itself if it stands out.
    """
    given = np.array(series, dtype=np.float64)
    indexes = np.flatnonzero(np.isfinite(given))
    values = given[indexes]
    if len(values) < FEWEST_VALUES:
        return ChangeFindings()
    scale = _FitScale.of(values)
    scaled = scale.apply(values)
    if _has_no_noise(scaled):
        return _exact_findings(values, indexes)
    return _NoisySeries(scaled, indexes, scale).findings(trust_last)


def _has_no_noise(values: Floats) -> bool:
    """Whether most values repeat the one before, and none goes away and soon comes back, as with a file's size."""
    differences = np.diff(values)
    steps = np.flatnonzero(differences)
    if len(steps) > len(differences) / 2:
        return False
    turns_back = np.diff(np.sign(differences[steps])) != 0
    return not np.any(turns_back & (np.diff(steps) < _SHORTEST_EXACT_LEVEL))


def _exact_findings(values: Floats, indexes: NDArray[np.intp]) -> ChangeFindings:
    borders = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1), len(values)]
    levels = [
        Level(int(indexes[start]), int(indexes[stop - 1]), float(values[start]), 0.0, 0.0)
        for start, stop in pairwise(borders)
    ]
    changes = []
    for before, after in pairwise(levels):
        ratio = _plain_ratio(before.value, 0.0, after.value, 0.0)
        changes.append(LevelChange(after.first, before.last + 1, after.first, False, before, after, ratio))
    return ChangeFindings(tuple(levels), tuple(changes))


@dataclass(frozen=True)
class _FitScale:
    """The scale of the fit: logarithms, or else shares of the largest value, which cannot overflow."""

    is_logarithmic: bool
    largest: float

    @classmethod
    def of(cls, values: Floats) -> "_FitScale":
        return cls(bool(values.min() > 0), float(np.abs(values).max()) or 1.0)

    def apply(self, values: Floats) -> Floats:
        return np.log(values) if self.is_logarithmic else values / self.largest

    def value(self, scaled: float) -> float:
        return math.exp(scaled) if self.is_logarithmic else scaled * self.largest

    def distance(self, scaled_distance: float, from_value: float) -> float:
        return scaled_distance * (from_value if self.is_logarithmic else self.largest)


@dataclass(frozen=True)
class _Stretch:
    """A level in the terms of the fit: without gaps, and on its scale."""

    start: int
    stop: int
    centre: float
    deviation: float

    @property
    def standard_error(self) -> float:
        return self.deviation / math.sqrt(self.stop - self.start)


class _NoisySeries:
    """Fits one series, and turns the fit into findings."""

    def __init__(self, values: Floats, indexes: NDArray[np.intp], scale: _FitScale) -> None:
        self._values = values
        self._indexes = indexes
        self._scale = scale
        estimator = NoiseEstimator(values)
        borders, self._noise = _fit(values, estimator)
        fitted = fitted_values(values, borders, self._noise)
        self._moves: list[Position | Ramp]
        if drift := steady_drift(values, fitted, estimator):
            ramp, self._noise = drift
            self._loss = Loss.of(values, self._noise)
            self._moves = [ramp]
        else:
            self._loss = Loss.of(values, self._noise)
            self._moves = _moves(self._loss, fitted, borders)

    def findings(self, trust_last: bool) -> ChangeFindings:
        count = len(self._values)
        moves = list(self._moves)
        last = self._stretches(moves)[-1]
        threshold = math.sqrt(self._loss.penalty) * last.deviation
        far = _far_at_end(self._values[last.start + 1 :] - last.centre, threshold)
        is_change = far >= (1 if trust_last else _FEWEST_FAR_VALUES)
        if is_change:
            moves.append(Position(count - far, count - far, count - far))

        stretches = self._stretches(moves)
        levels = [self._level(stretch) for stretch in stretches]
        changes = [self._change(move, *pair) for move, pair in zip(moves, pairwise(stretches), strict=True)]
        # A step is easiest to find in the middle, where each level has half of the values.
        resolution = self._scale.distance(2 * threshold / math.sqrt(count), levels[-1].value)
        return ChangeFindings(tuple(levels), tuple(changes), far > 0 and not is_change, resolution)

    def _stretches(self, moves: list[Position | Ramp]) -> list[_Stretch]:
        starts = [0]
        stops = []
        for move in moves:
            stops.append(move.start if isinstance(move, Ramp) else move.likeliest)
            starts.append(move.stop if isinstance(move, Ramp) else move.likeliest)
        stops.append(len(self._values))
        return [self._stretch(start, stop) for start, stop in zip(starts, stops, strict=True)]

    def _stretch(self, start: int, stop: int) -> _Stretch:
        """A level that is clearly noisier than the series has a deviation of its own."""
        values = self._values[start:stop]
        deviations = self._noise.deviations[start:stop]
        own = robust_deviation(values - np.median(values))
        factor = own / float(deviations.mean())
        if factor < NOISE_FACTOR:
            factor = 1.0
        deviation = factor * float(self._loss.scales[start:stop].mean())
        return _Stretch(start, stop, centre(values, factor * deviations), deviation)

    def _level(self, stretch: _Stretch) -> Level:
        value = self._scale.value(stretch.centre)
        first = int(self._indexes[stretch.start])
        last = int(self._indexes[stretch.stop - 1])
        noise = self._scale.distance(stretch.deviation, value)
        return Level(first, last, value, noise, self._scale.distance(stretch.standard_error, value))

    def _change(self, move: Position | Ramp, before: _Stretch, after: _Stretch) -> LevelChange:
        position = Position(move.start, move.start, move.stop) if isinstance(move, Ramp) else move
        return LevelChange(
            index=int(self._indexes[position.likeliest]),
            # The change may lie in a gap just before the earliest value.
            earliest=int(self._indexes[position.earliest - 1]) + 1,
            latest=int(self._indexes[position.latest]),
            is_gradual=isinstance(move, Ramp),
            before=self._level(before),
            after=self._level(after),
            ratio=self._ratio(before, after),
        )

    def _ratio(self, before: _Stretch, after: _Stretch) -> Ratio | None:
        critical = t_quantile(self._noise.freedom, RISK)
        before_margin = critical * before.standard_error
        after_margin = critical * after.standard_error
        if not self._scale.is_logarithmic:
            return _plain_ratio(before.centre, before_margin, after.centre, after_margin)
        difference = after.centre - before.centre
        margin = math.hypot(before_margin, after_margin)
        if abs(difference) + margin > _LARGEST_EXPONENT:
            return None
        return Ratio(math.exp(difference), math.exp(difference - margin), math.exp(difference + margin))


def _fit(values: Floats, estimator: NoiseEstimator) -> tuple[list[int], Noise]:
    """The borders of the levels, and the noise around them."""
    noise = estimator.from_differences()
    borders: list[int] = []
    for _ in range(_MOST_TURNS):
        refitted = fit_steps(Loss.of(values, noise))
        is_settled = len(refitted) == len(borders)
        borders = refitted
        noise = estimator.from_residuals(values - fitted_values(values, borders, noise), len(borders) - 2)
        if is_settled or len(borders) == 2:
            break
    return borders, noise


def _moves(loss: Loss, fitted: Floats, borders: list[int]) -> list[Position | Ramp]:
    """The ramps, and the steps that are no part of one, in order."""
    ramps = find_ramps(loss, fitted, borders)
    moves: list[Position | Ramp] = []
    start = 0
    for border, next_border in pairwise(borders[1:]):
        if ramps and ramps[0].start <= border:
            moves.append(ramps[0])
            start = ramps.pop(0).stop
        if border <= start:
            continue
        stop = min(next_border, ramps[0].start) if ramps else next_border
        position = locate(loss, start, stop, fitted[border - 1], fitted[border])
        moves.append(position)
        start = position.likeliest
    return moves


def _far_at_end(residuals: Floats, threshold: float) -> int:
    """How many of the last residuals in a row are beyond the threshold, on the same side."""
    if not len(residuals):
        return 0
    is_far = residuals[::-1] * np.sign(residuals[-1]) > threshold
    return len(is_far) if is_far.all() else int(is_far.argmin())


def _plain_ratio(before: float, before_margin: float, after: float, after_margin: float) -> Ratio | None:
    """With Fieller's interval, from half the width of each level's own."""
    if not before:
        return None
    ratio = after / before
    if not 0 <= ratio < math.inf:
        return None
    doubt = (before_margin / before) ** 2
    if doubt >= 1:
        return Ratio(abs(ratio), None, None)
    root = math.hypot(ratio * math.sqrt(doubt), after_margin / before * math.sqrt(1 - doubt))
    return Ratio(abs(ratio), (ratio - root) / (1 - doubt), (ratio + root) / (1 - doubt))
