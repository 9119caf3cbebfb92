"""How alike the results of two points are expected to be: exp(-sum(weight * distance)).

Each parameter has a distance of 1 if the levels differ at all. An ordered one also has the gap between its levels,
scaled to 1, and the square of that gap. So the weights can say that a parameter acts erratically, roughly or smoothly.
"""

import enum
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from benchyard.analysis.optimiser.problem import ABSENT, Dimension

Floats = NDArray[np.float64]
# A row of levels for each point.
Points = NDArray[np.int64]

# Standard deviations of the prior on the weights' logarithms: the part that all terms share, that the terms of one
# parameter share, that the terms of one kind share, and that each has by itself.
_SPREAD_OF_ALL = 0.7
_SPREAD_OF_PARAMETER = 0.6
_SPREAD_OF_KIND = 0.3
_SPREAD_OF_TERM = 0.4
# The prior's sum of weights, over all parameters.
_TOTAL_WEIGHT = 3.0
_SQUARE_SHARE = 0.3
# Distances are looked up in a table where a parameter has no more levels than this.
_MAX_TABLE_LEVELS = 64


class Distance(enum.Enum):
    """A way to measure how far two levels are apart."""

    DIFFERS = enum.auto()
    GAP = enum.auto()
    SQUARED_GAP = enum.auto()


@dataclass(frozen=True)
class Term:
    """One distance in one dimension. It has one weight."""

    column: int
    distance: Distance
    # Its share of its parameter's weight, before there are any results.
    share: float


class Kernel:
    """The terms of a space, and the prior on their weights."""

    def __init__(self, dimensions: Sequence[Dimension]) -> None:
        self._dimensions = dimensions
        self.terms = [term for column, dimension in enumerate(dimensions) for term in _terms_of(column, dimension)]
        varying_count = sum(dimension.size > 1 for dimension in dimensions)
        shares = np.array([term.share for term in self.terms])
        self.prior_mean: Floats = np.log(shares * _TOTAL_WEIGHT / max(varying_count, 4))
        columns = np.array([term.column for term in self.terms])
        kinds = np.array([term.distance.value for term in self.terms])
        covariance = (
            _SPREAD_OF_ALL**2
            + _SPREAD_OF_PARAMETER**2 * np.equal.outer(columns, columns)
            + _SPREAD_OF_KIND**2 * np.equal.outer(kinds, kinds)
            + _SPREAD_OF_TERM**2 * np.eye(len(self.terms))
        )
        # The weights' logarithms are prior_mean + prior_factor @ z, for standard normal z.
        self.prior_factor: Floats = np.linalg.cholesky(covariance)

    def distances(self, first: Points, second: Points) -> Floats:
        """A row for each term, and a column for each pair of a row of `first` and the same row of `second`."""
        return np.array([self._distance(term, first[:, term.column], second[:, term.column]) for term in self.terms])

    def between(self, first: Points, second: Points, weights: Floats) -> Floats:
        """The correlation of each of `first` with each of `second`."""
        exponent = np.zeros((len(first), len(second)))
        for column, dimension in enumerate(self._dimensions):
            levels = first[:, column]
            if dimension.size <= _MAX_TABLE_LEVELS:
                all_levels = np.arange(ABSENT, dimension.size)
                exponent -= self._weighted(column, all_levels, second, weights)[levels - ABSENT]
            else:
                exponent -= self._weighted(column, levels, second, weights)
        return np.exp(exponent, out=exponent)

    def _weighted(self, column: int, levels: Points, points: Points, weights: Floats) -> Floats:
        total = np.zeros((len(levels), len(points)))
        for term, weight in zip(self.terms, weights, strict=True):
            if term.column == column:
                total += weight * self._distance(term, levels[:, None], points[:, column])
        return total

    def _distance(self, term: Term, first: Points, second: Points) -> Floats:
        if term.distance is Distance.DIFFERS:
            return np.not_equal(first, second).astype(np.float64)
        last_level = self._dimensions[term.column].size - 1
        gap = _position(first, last_level) - _position(second, last_level)
        if term.distance is Distance.GAP:
            return np.abs(gap)
        return gap * gap


def _terms_of(column: int, dimension: Dimension) -> list[Term]:
    if not dimension.is_ordered or dimension.size <= 2:
        return [Term(column, Distance.DIFFERS, 1.0)]
    # Of very many levels, two that are next to each other are hardly different.
    differs_share = 0.3 * min(1.0, max(20 / dimension.size, 0.02))
    return [
        Term(column, Distance.DIFFERS, differs_share),
        Term(column, Distance.GAP, 0.6),
        Term(column, Distance.SQUARED_GAP, _SQUARE_SHARE),
    ]


def _position(levels: Points, last_level: int) -> Floats:
    return np.where(levels == ABSENT, 0.5, levels / last_level)
