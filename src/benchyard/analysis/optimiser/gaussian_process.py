"""A Gaussian process: fitting its weights and its noise to results, and predicting from it."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, cho_solve, lapack
from scipy.optimize import minimize

from benchyard.analysis.optimiser.kernel import Floats, Kernel, Points

# The prior on the noise's variance, as a share of the function's: its median, and the spread of its logarithm.
_NOISE_MEDIAN = 0.01
_NOISE_SPREAD = 1.5
# Keeps the matrix invertible when points are nearly the same.
_NOISE_FLOOR = 1e-5
_MAX_LIKELIHOOD_CALLS = 15
# In standard deviations of the prior.
_MAX_DEPARTURE = 5.0


@dataclass(frozen=True)
class Hyperparameters:
    """What is fitted to the results."""

    # One for each term of the kernel.
    weights: Floats
    # The noise's variance, as a share of the function's.
    noise: float


class Prediction(NamedTuple):
    """The mean and the standard deviation of the function at some points."""

    mean: Floats
    deviation: Floats


class _Solution(NamedTuple):
    """The constant mean, the variance that fits best, and the residuals times the inverse of the correlations."""

    mean: float
    variance: float
    coefficients: Floats


def fit(kernel: Kernel, points: Points, values: Floats) -> Hyperparameters:
    """The most probable hyperparameters."""
    posterior = _Posterior(kernel, points, values)
    start = np.zeros(len(kernel.terms) + 1)
    if np.ptp(values) == 0:
        return posterior.hyperparameters(start)
    bounds = [(-_MAX_DEPARTURE, _MAX_DEPARTURE)] * len(start)
    options = {"maxfun": _MAX_LIKELIHOOD_CALLS, "ftol": 1e-3}
    result = minimize(posterior.loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return posterior.hyperparameters(result.x)


class _Posterior:
    """The posterior of the hyperparameters, over coordinates in which their prior is standard normal."""

    def __init__(self, kernel: Kernel, points: Points, values: Floats) -> None:
        self._kernel = kernel
        self._values = values
        self._pairs = np.tril_indices(len(points), -1)
        self._distances = kernel.distances(points[self._pairs[0]], points[self._pairs[1]])

    def hyperparameters(self, coordinates: Floats) -> Hyperparameters:
        weights = np.exp(self._kernel.prior_mean + self._kernel.prior_factor @ coordinates[:-1])
        return Hyperparameters(weights, _NOISE_FLOOR + _NOISE_MEDIAN * math.exp(_NOISE_SPREAD * coordinates[-1]))

    def loss(self, coordinates: Floats) -> tuple[float, Floats]:
        """Minus the logarithm of the density, and its gradient."""
        count = len(self._values)
        hyperparameters = self.hyperparameters(coordinates)
        correlations = np.exp(-hyperparameters.weights @ self._distances)
        matrix = np.eye(count) * (1 + hyperparameters.noise)
        matrix[self._pairs] = correlations
        factor = _cholesky(matrix)
        solution = _solve(factor, self._values)
        loss = count / 2 * math.log(solution.variance) + np.log(factor.diagonal()).sum() + coordinates @ coordinates / 2

        inverse, _ = lapack.dpotri(factor, lower=True)
        # Twice the loss's derivative by each element of the matrix, in the lower triangle.
        slopes = inverse - np.outer(solution.coefficients, solution.coefficients) / solution.variance
        by_log_weight = -hyperparameters.weights * (self._distances @ (slopes[self._pairs] * correlations))
        by_noise = slopes.trace() / 2 * (hyperparameters.noise - _NOISE_FLOOR) * _NOISE_SPREAD
        return float(loss), np.append(by_log_weight @ self._kernel.prior_factor, by_noise) + coordinates


class GaussianProcess:
    """Predicts a function from its values at some points.

    `pending` are points whose values will be known soon. They are taken to come out as predicted, which leaves the mean
    as it is and shrinks the deviation around them.
    """

    def __init__(
        self, kernel: Kernel, hyperparameters: Hyperparameters, points: Points, values: Floats, pending: Points
    ) -> None:
        self._kernel = kernel
        self._weights = hyperparameters.weights
        self._known_count = len(points)
        self._points = np.concatenate([points, pending])
        matrix = kernel.between(self._points, self._points, self._weights)
        self._factor = _cholesky(matrix + hyperparameters.noise * np.eye(len(matrix)))
        self._solution = _solve(self._factor[: len(points), : len(points)], values)
        means = self._mean(matrix)
        # The mean at each of the points, which is their value without its noise.
        self.fitted = means[: len(points)]
        self.mean_at_pending = means[len(points) :]

    def predict(self, points: Points) -> Prediction:
        correlations = self._kernel.between(points, self._points, self._weights)
        whitened = blas.dtrsm(1.0, self._factor, correlations.T, lower=True)
        unexplained = np.maximum(1 - np.einsum("ij,ij->j", whitened, whitened), 1e-12)
        return Prediction(self._mean(correlations), np.sqrt(self._solution.variance * unexplained))

    def leave_one_out_errors(self) -> Floats:
        """For each point, its value less what the other points predict for it."""
        inverse, _ = lapack.dpotri(self._factor[: self._known_count, : self._known_count], lower=True)
        errors: Floats = self._solution.coefficients / inverse.diagonal()
        return errors

    def _mean(self, correlations: Floats) -> Floats:
        return self._solution.mean + correlations[:, : self._known_count] @ self._solution.coefficients


def _cholesky(matrix: Floats) -> Floats:
    """Reads only the lower triangle."""
    factor: Floats
    factor, status = lapack.dpotrf(matrix, lower=True)
    assert status == 0, "the noise keeps the matrix positive definite"
    return factor


def _solve(factor: Floats, values: Floats) -> _Solution:
    # The plain mean leans to the good results, of which a search has many. So distant points are not written off early.
    mean = values.mean()
    coefficients = cho_solve((factor, True), values - mean, check_finite=False)
    # With equal values the variance would be zero, and no point would seem worth trying.
    variance = max((values - mean) @ coefficients / len(values), 1e-6)
    return _Solution(float(mean), float(variance), coefficients)
