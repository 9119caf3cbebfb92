"""Estimates how much a series varies where nothing changes."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# Fewer values cannot show both their noise and a change.
FEWEST_VALUES = 6
# The median and the 90th percentile of the size of a standard normal value.
_NORMAL_MEDIAN = 0.6745
_NORMAL_90TH = 1.645
# A value this many deviations from its level is an outlier.
OUTLIER_DEVIATIONS = 3.5
# Above this, wandering noise would explain away any change.
_MAX_CORRELATION = 0.7
# Correlation is measured poorly in a short series. At this length, half of what is measured is believed.
_CORRELATION_HALF_TRUST = 15
# How many values the local noise is measured on.
_LOCAL_WINDOW = 40
# The noise of a stretch counts as different if it is this many times more or less than that of the whole series.
NOISE_FACTOR = 1.6


@dataclass(frozen=True)
class Noise:
    """The variation of a series around its levels."""

    deviations: Floats
    """The standard deviation at each value, without outliers."""
    correlation: float
    """Between one value's noise and the next one's."""
    freedom: float
    """The degrees of freedom of the estimate."""

    @property
    def long_run(self) -> Floats:
        """The deviations of independent values whose mean would be as uncertain as the mean of these."""
        return self.deviations * float(np.sqrt((1 + self.correlation) / (1 - self.correlation)))


class NoiseEstimator:
    """Estimates one series' noise: first with no levels known, then around each better guess at them."""

    def __init__(self, values: Floats) -> None:
        """`values` must not be all the same."""
        self._differences = np.diff(values)
        sizes = np.abs(self._differences)
        # Rounded values that mostly repeat still have noise, of about half the rounding step.
        self._floor = float(sizes[sizes > 0].min()) / 2 if np.mean(sizes == 0) > 0.2 else 0.0
        self._floor = max(self._floor, float(sizes.max()) * 1e-9)
        self._profile = _profile(sizes, self._floor)

    def from_differences(self) -> Noise:
        """A step spoils only one of the differences between neighbours."""
        scaled = self._differences / self._profile[1:] / np.sqrt(2)
        return self._noise(robust_deviation(scaled), 0.0, len(scaled))

    def from_residuals(self, residuals: Floats, changes: int) -> Noise:
        """`residuals` are the values less their levels, of which there are `changes + 1`."""
        count = len(residuals)
        fitted = 2 * changes + 1
        freedom = max(count - fitted, 1)
        scaled = residuals / self._profile
        deviation = robust_deviation(scaled)

        kept = np.where(np.abs(scaled) <= OUTLIER_DEVIATIONS * deviation, scaled, 0.0)
        squares = float(kept @ kept)
        correlation = float(kept[1:] @ kept[:-1]) / squares if squares else 0.0
        # Each fitted level and position takes some correlation out of the residuals.
        correlation += (1 + 3 * max(correlation, 0.0)) * fitted / count
        correlation *= count / (count + _CORRELATION_HALF_TRUST)
        correlation = min(max(correlation, 0.0), _MAX_CORRELATION)
        return self._noise(deviation * float(np.sqrt(count / freedom)), correlation, freedom)

    def _noise(self, deviation: float, correlation: float, freedom: float) -> Noise:
        return Noise(np.maximum(deviation * self._profile, self._floor), correlation, freedom)


def robust_deviation(residuals: Floats) -> float:
    """The root mean square without outliers. What happens more often than one time in ten is no outlier."""
    sizes = np.sort(np.abs(residuals))
    median = sizes[len(sizes) // 2]
    ninetieth = sizes[int(0.9 * (len(sizes) - 1))]
    rough = max(median / _NORMAL_MEDIAN, ninetieth / _NORMAL_90TH)
    kept = sizes[sizes <= OUTLIER_DEVIATIONS * rough]
    return float(np.sqrt(np.mean(kept**2)))


def _profile(sizes: Floats, floor: float) -> Floats:
    """The noise at each value relative to the whole series', from the `sizes` of the differences between neighbours.

    It is 1 unless a stretch is clearly noisier or quieter, as after a move to another machine.
    """
    count = len(sizes) + 1
    if count < 2 * _LOCAL_WINDOW:
        return np.ones(count)
    windows = np.maximum(np.sort(sliding_window_view(sizes, _LOCAL_WINDOW), axis=1), floor)
    # Both the typical and the large differences must differ. In a series with two modes, either may do so by chance.
    typical = _relative(windows[:, _LOCAL_WINDOW // 2])
    large = _relative(windows[:, -3])
    noisier = np.minimum(typical, large)
    quieter = np.maximum(typical, large)
    return np.select([noisier > NOISE_FACTOR, quieter < 1 / NOISE_FACTOR], [noisier, quieter], 1.0)


def _relative(by_window: Floats) -> Floats:
    """A figure of each window as one of each value, over its median. Of a value's two windows, the larger counts."""
    before = np.pad(by_window, (_LOCAL_WINDOW, 0), mode="edge")
    after = np.pad(by_window, (0, _LOCAL_WINDOW), mode="edge")
    return np.asarray(np.maximum(before, after) / np.median(by_window))
