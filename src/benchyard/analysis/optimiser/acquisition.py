"""What trying a point is expected to gain, given the models of the objectives and of the constraints."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from benchyard.analysis.optimiser.gaussian_process import GaussianProcess, Prediction
from benchyard.analysis.optimiser.kernel import Floats, Points

# A front's gain is integrated over this many targets, which are the first undominated ones of those drawn.
_TARGETS = 128
_DRAWN_TARGETS = 1000
# How far past the front's ends the targets reach, as a share of its width.
_MARGIN = 0.25


class Acquisition:
    """The expected improvement, times the chance that the constraints hold.

    With several objectives, the improvement is the volume that the point would add to what the front dominates.
    """

    def __init__(
        self,
        objectives: Sequence[GaussianProcess],
        constraints: Sequence[GaussianProcess],
        is_feasible: NDArray[np.bool_],
        generator: np.random.Generator,
    ) -> None:
        """`is_feasible` is about the points that the models were given."""
        self._objectives = objectives
        self._constraints = constraints
        pending_is_feasible = np.ones(len(objectives[0].mean_at_pending), dtype=bool)
        for model in constraints:
            pending_is_feasible &= model.mean_at_pending <= 0
        columns = [
            np.append(model.fitted[is_feasible], model.mean_at_pending[pending_is_feasible]) for model in objectives
        ]
        # A row of objectives for each feasible point, without the noise.
        self._reached = np.column_stack(columns)
        self._targets = np.empty((0, len(objectives)))
        if len(objectives) > 1 and len(self._reached):
            self._targets = _undominated_targets(self._reached, generator)

    def gain(self, points: Points) -> Floats:
        gain = self._improvement(points)
        for model in self._constraints:
            excess = model.predict(points)
            gain *= ndtr(-excess.mean / excess.deviation)
        return gain

    def _improvement(self, points: Points) -> Floats:
        if not len(self._reached):
            # Any feasible point would be the best so far. If all have failed, a distant one has the best chance.
            return self._objectives[0].predict(points).deviation
        if len(self._objectives) == 1:
            return _expected_improvement(self._objectives[0].predict(points), self._reached.min())
        chances = np.ones((len(self._targets), len(points)))
        for model, targets in zip(self._objectives, self._targets.T, strict=True):
            prediction = model.predict(points)
            chances *= ndtr((targets[:, None] - prediction.mean) / prediction.deviation)
        volume: Floats = chances.sum(axis=0)
        return volume


def undominated(rows: Floats) -> NDArray[np.bool_]:
    """Which rows no other row beats: none is as low in every column, and lower in one."""
    is_member = np.ones(len(rows), dtype=bool)
    for index in np.argsort(rows.sum(axis=1), kind="stable"):
        if is_member[index]:
            is_member &= ~((rows >= rows[index]).all(axis=1) & (rows > rows[index]).any(axis=1))
    return is_member


def _expected_improvement(prediction: Prediction, best: float) -> Floats:
    lead = (best - prediction.mean) / prediction.deviation
    density = np.exp(-lead * lead / 2) / math.sqrt(2 * math.pi)
    improvement: Floats = prediction.deviation * (lead * ndtr(lead) + density)
    return improvement


def _undominated_targets(reached: Floats, generator: np.random.Generator) -> Floats:
    """Random values of the objectives around the front, which no point has reached yet."""
    front = reached[undominated(reached)]
    margin = _MARGIN * np.maximum(np.ptp(front, axis=0), 1.0)
    size = (_DRAWN_TARGETS, front.shape[1])
    targets = generator.uniform(front.min(axis=0) - margin, front.max(axis=0) + margin, size)
    is_reached = (front[:, None] <= targets).all(axis=2).any(axis=0)
    return targets[~is_reached][:_TARGETS]
