"""Which parameters matter: the total-effect Sobol indices of a Gaussian process that is fitted to the results."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from benchyard.analysis.optimiser import scores
from benchyard.analysis.optimiser.blas_threads import one_blas_thread
from benchyard.analysis.optimiser.gaussian_process import GaussianProcess, fit
from benchyard.analysis.optimiser.kernel import Floats, Kernel, Points
from benchyard.analysis.optimiser.problem import Dimension, Levels

# With fewer results, a model can fit noise well enough to pass for sound.
FEWEST_RESULTS = 20
# A model that predicts less of the variance than this says little about any parameter.
LEAST_PREDICTED = 0.5
_MOST_RESULTS = 300
_SAMPLES = 1000


class Importance(NamedTuple):
    """How much each parameter matters, and how far that can be trusted."""

    # For each dimension, the share of the variance that involves it. With interactions they add up to more than one.
    shares: list[float]
    # The share of the results' variance that the model predicts, when each is left out in turn.
    predicted: float


def importance(dimensions: Sequence[Dimension], points: Sequence[Levels], values: Sequence[float]) -> Importance | None:
    """None if the results are too few, or all the same. Values of one sign are compared by their ratios."""
    if len(values) < FEWEST_RESULTS or min(values) == max(values):
        return None
    generator = np.random.default_rng(0)
    kept = generator.permutation(len(values))[:_MOST_RESULTS]
    known = np.array(points, dtype=np.int64)[kept]
    scaled = scores.standard_scores(np.array(values, dtype=np.float64)[kept])
    with one_blas_thread():
        kernel = Kernel(dimensions)
        model = GaussianProcess(kernel, fit(kernel, known, scaled), known, scaled, pending=known[:0])
        predicted = 1 - np.mean(model.leave_one_out_errors() ** 2) / (scaled.var() or 1)
        shares = _total_effects(model, _sampled(known, generator), _sampled(known, generator))
    return Importance(shares, float(predicted))


def _sampled(known: Points, generator: np.random.Generator) -> Points:
    """Each level that was tried counts once, so that the search's taste for good ones does not."""
    return np.column_stack([generator.choice(np.unique(column), _SAMPLES) for column in known.T])


def _total_effects(model: GaussianProcess, base: Points, other: Points) -> list[float]:
    """Jansen's estimator: half the mean squared change when only one parameter is drawn again."""
    at_base: Floats = model.predict(base).mean
    shares = []
    for column in range(base.shape[1]):
        changed = base.copy()
        changed[:, column] = other[:, column]
        change = model.predict(changed).mean - at_base
        shares.append(min(1.0, float(np.mean(change**2) / 2 / (at_base.var() or 1))))
    return shares
