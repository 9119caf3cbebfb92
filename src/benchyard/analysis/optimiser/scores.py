"""Turns results into numbers that a Gaussian process can model. NaN stands for a failed point, which scores worst."""

import numpy as np
from scipy.special import ndtri

from benchyard.analysis.optimiser.kernel import Floats

# Worse values than this count as this one. A few settings are often so bad that a model would see nothing else.
_WORST_QUANTILE = 0.95


def normal_scores(values: Floats) -> Floats:
    """The normal quantiles of the values' ranks, so that neither their unit nor a few extreme ones matter."""
    filled = np.where(np.isnan(values), np.inf, values)
    ordered = np.sort(filled)
    middle_ranks = (np.searchsorted(ordered, filled, "left") + np.searchsorted(ordered, filled, "right")) / 2
    scores: Floats = ndtri(middle_ranks / len(values))
    return scores


def excess_scores(excesses: Floats) -> Floats:
    """Normal scores, shifted so that the constraint's limit is at zero."""
    scores = normal_scores(np.append(excesses, np.finfo(np.float64).tiny))
    shifted: Floats = scores[:-1] - scores[-1]
    return shifted


def standard_scores(values: Floats) -> Floats:
    """Standardised values, by their ratios where all have one sign. Ranks would hide the gaps in a front."""
    known = values[~np.isnan(values)]
    if not len(known):
        return np.zeros(len(values))
    worst = np.quantile(known, _WORST_QUANTILE, method="lower")
    values = np.fmin(values, worst)
    if known.min() > 0:
        values = np.log(values)
    elif worst < 0:
        values = -np.log(-values)
    else:
        values = values / (np.abs(values).max() or 1)
    scores: Floats = (values - values.mean()) / (values.std() or 1)
    return scores
