"""Chooses the next point of a search, by Bayesian optimisation."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchyard.analysis.optimiser import candidates, scores
from benchyard.analysis.optimiser.acquisition import Acquisition, undominated
from benchyard.analysis.optimiser.blas_threads import one_blas_thread
from benchyard.analysis.optimiser.gaussian_process import GaussianProcess, Hyperparameters, fit
from benchyard.analysis.optimiser.kernel import Floats, Kernel, Points
from benchyard.analysis.optimiser.problem import Levels, Observation, Space
from benchyard.analysis.optimiser.random_points import RandomPoints

# The first points are random, and so are those that are chosen before a few results are in.
RANDOM_POINTS = 10
_MIN_RESULTS = 4
# A model's cost grows with the cube of its points, so a long search is modelled by a part of them.
_MAX_MODELLED = 450
_MAX_FITTED = 150
_MAX_PENDING = 300
# The hyperparameters are fitted again whenever the results have grown by this factor.
_REFIT_GROWTH = 1.1
# How many points are rated for one choice, besides the neighbours of the best.
_RANDOM_CANDIDATES = 600
_MIXTURES = 300
_STEPS = 100
_CENTRES = 3
_CENTRES_ON_A_FRONT = 6
# How often the best candidate's own neighbours are rated in turn.
_CLIMBS = 2

Indices = NDArray[np.intp]
Scoring = Callable[[Floats], Floats]


class _Rated(NamedTuple):
    levels: Levels
    gain: float


class _Fit(NamedTuple):
    """Hyperparameters, with the points and values that they were fitted to."""

    data: bytes
    hyperparameters: Hyperparameters


class _Results:
    """Observations as arrays. A failed point has NaN."""

    def __init__(self, observations: Sequence[Observation]) -> None:
        self.points: Points = np.array([observation.levels for observation in observations], dtype=np.int64)
        self.is_feasible = np.array([observation.is_feasible for observation in observations])
        passed = {
            position: observation.objectives + observation.excesses
            for position, observation in enumerate(observations)
            if observation.objectives is not None
        }
        example = observations[next(iter(passed), 0)]
        self.objective_count = len(example.objectives or (math.nan,))
        excess_count = len(example.excesses) if passed else 0
        # A column for each objective, and then one for each constraint.
        self.values = np.full((len(observations), self.objective_count + excess_count), np.nan)
        if passed:
            self.values[list(passed)] = list(passed.values())

    def scoring(self, column: int) -> Scoring:
        if column >= self.objective_count:
            return scores.excess_scores
        return scores.normal_scores if self.objective_count == 1 else scores.standard_scores

    def best_first(self, generator: np.random.Generator) -> Indices:
        """Feasible points, then those that break the constraints least, then failed ones. A front is shuffled."""
        breach = np.zeros(len(self.points))
        for excesses in self.values.T[self.objective_count :]:
            breach += np.maximum(scores.excess_scores(excesses), 0)
        merit = self.values[:, 0]
        if self.objective_count > 1:
            merit = generator.random(len(self.points))
            feasible = np.flatnonzero(self.is_feasible)
            merit[feasible[undominated(self.values[feasible, : self.objective_count])]] -= 1
        return np.lexsort((merit, breach, np.isnan(self.values[:, 0])))


class Chooser:
    """Chooses the points of one search.

    A choice depends only on the space, the seed and its arguments, so a resumed search goes on as it would have. The
    object only caches work, and is for one thread at a time.
    """

    def __init__(self, space: Space, seed: int) -> None:
        self._space = space
        self._seed = seed % 2**64
        self._random_points = RandomPoints(space, self._seed)
        with one_blas_thread():
            self._kernel = Kernel(space.dimensions)
        self._pool: Points = np.empty((0, len(space.dimensions)), dtype=np.int64)
        self._fits: dict[int, _Fit] = {}

    @property
    def is_exhaustive(self) -> bool:
        """Whether None from `next_point` proves that every point has been tried."""
        return self._random_points.is_exhaustive

    def next_point(self, observations: Sequence[Observation], pending: Sequence[Levels] = ()) -> Levels | None:
        """An allowed point that is neither observed nor pending, or None if none was found."""
        tried = {observation.levels for observation in observations}.union(pending)
        if len(tried) >= RANDOM_POINTS and len(observations) >= _MIN_RESULTS:
            with one_blas_thread():
                best = self._most_promising(_Results(observations), pending, tried)
            if best is not None:
                return best.levels
        return self._random_points.first_not_in(tried)

    def _most_promising(self, results: _Results, pending: Sequence[Levels], tried: set[Levels]) -> _Rated | None:
        generator = np.random.default_rng([self._seed, len(tried)])
        ranking = results.best_first(generator)
        acquisition = self._acquisition(results, ranking, pending, generator)
        centre_count = _CENTRES if results.objective_count == 1 else _CENTRES_ON_A_FRONT
        centres = results.points[ranking[:centre_count]]
        random_points = self._random_candidates(len(tried), generator)
        dimensions = self._space.dimensions
        groups = [
            random_points,
            candidates.neighbours(centres, dimensions, generator),
            candidates.mixtures(centres, np.concatenate([random_points, results.points]), _MIXTURES, generator),
            candidates.steps(centres, dimensions, _STEPS, generator),
        ]
        covered = {candidates.rounded(levels, dimensions) for levels in tried}
        best = self._best_of(np.concatenate(groups), acquisition, covered, -math.inf)
        if best is None:
            return None
        for _ in range(_CLIMBS):
            around = candidates.neighbours(np.array([best.levels]), dimensions, generator)
            better = self._best_of(around, acquisition, covered, best.gain * 1.001)
            if better is None:
                break
            best = better
        return best

    def _best_of(self, points: Points, acquisition: Acquisition, covered: set[Levels], floor: float) -> _Rated | None:
        """The allowed point with the highest gain above `floor`. `covered` has the tried points, rounded."""
        if not len(points):
            return None
        gains = acquisition.gain(points)
        for index in np.argsort(-gains, kind="stable"):
            if gains[index] <= floor:
                break
            levels = tuple(points[index].tolist())
            if candidates.rounded(levels, self._space.dimensions) not in covered and self._space.allows(levels):
                return _Rated(levels, gains[index])
        return None

    def _random_candidates(self, tried_count: int, generator: np.random.Generator) -> Points:
        """Some of a pool of allowed points. It grows with the search, so that no one choice pays for all of it."""
        pool = self._random_points.first(400 + 25 * min(tried_count, 200) + tried_count, 200 * min(tried_count, 200))
        if len(pool) > len(self._pool):
            self._pool = np.concatenate([self._pool, np.array(pool[len(self._pool) :], dtype=np.int64)])
        return self._pool[generator.permutation(len(pool))[:_RANDOM_CANDIDATES]]

    def _acquisition(
        self, results: _Results, ranking: Indices, pending: Sequence[Levels], generator: np.random.Generator
    ) -> Acquisition:
        modelled = _modelled(ranking)
        pending_points = np.array(pending[-_MAX_PENDING:], dtype=np.int64).reshape(-1, results.points.shape[1])
        models = []
        for column in range(results.values.shape[1]):
            values = results.scoring(column)(results.values[modelled, column])
            hyperparameters = self._hyperparameters(results, column)
            models.append(
                GaussianProcess(self._kernel, hyperparameters, results.points[modelled], values, pending_points)
            )
        count = results.objective_count
        return Acquisition(models[:count], models[count:], results.is_feasible[modelled], generator)

    def _hyperparameters(self, results: _Results, column: int) -> Hyperparameters:
        fitted = _evenly(np.arange(_fitted_count(len(results.points))), _MAX_FITTED)
        points = results.points[fitted]
        values = results.scoring(column)(results.values[fitted, column])
        data = points.tobytes() + values.tobytes()
        if column not in self._fits or self._fits[column].data != data:
            self._fits[column] = _Fit(data, fit(self._kernel, points, values))
        return self._fits[column].hyperparameters


def _fitted_count(result_count: int) -> int:
    """How many results there were when the hyperparameters were last due to be fitted."""
    count = _MIN_RESULTS
    while math.ceil(count * _REFIT_GROWTH) <= result_count:
        count = math.ceil(count * _REFIT_GROWTH)
    return count


def _modelled(ranking: Indices) -> Indices:
    """All results, or in a long search equal parts of the best, the latest, and others from its whole course."""
    everything = np.arange(len(ranking))
    if len(ranking) <= _MAX_MODELLED:
        return everything
    part = _MAX_MODELLED // 3
    return np.unique(np.concatenate([ranking[:part], everything[-part:], _evenly(everything, part)]))


def _evenly(indices: Indices, most: int) -> Indices:
    if len(indices) <= most:
        return indices
    return indices[np.linspace(0, len(indices) - 1, most).astype(np.intp)]
