"""Points near good ones, for the acquisition to rate. They need not be allowed, distinct or untried."""

from collections.abc import Sequence

import numpy as np

from benchyard.analysis.optimiser.kernel import Points
from benchyard.analysis.optimiser.problem import ABSENT, Dimension, Levels

# How many other levels of one parameter are rated.
_LEVELS = 32
_MAX_NEIGHBOURS = 600
# In a range with more levels than this, two count as the same if they agree in so many leading bits, which is to
# about 0.3%. Otherwise a search would creep along in tiny steps, each of which is a gain in rank.
_FINE_RANGE = 4096
_SIGNIFICANT_BITS = 9


def neighbours(centres: Points, dimensions: Sequence[Dimension], generator: np.random.Generator) -> Points:
    """Points that differ from one of `centres` in one parameter."""
    blocks = []
    for column, dimension in enumerate(dimensions):
        present = centres[centres[:, column] != ABSENT]
        block = np.repeat(present, min(dimension.size, _LEVELS), axis=0)
        if dimension.size <= _LEVELS:
            block[:, column] = np.tile(np.arange(dimension.size), len(present))
        else:
            block[:, column] = _moved(block[:, column], dimension, generator)
        blocks.append(block)
    points = np.concatenate(blocks)
    if len(points) > _MAX_NEIGHBOURS:
        return points[generator.choice(len(points), _MAX_NEIGHBOURS, replace=False)]
    return points


def mixtures(centres: Points, donors: Points, count: int, generator: np.random.Generator) -> Points:
    """Points that take a few parameters from one of `donors`, and the rest from one of `centres`.

    These reach what one change cannot, such as parameters that vary together.
    """
    bases = centres[generator.integers(len(centres), size=count)]
    others = donors[generator.integers(len(donors), size=count)]
    shares = generator.uniform(0.1, 0.6, (count, 1))
    return np.where(generator.random(bases.shape) < shares, others, bases)


def steps(centres: Points, dimensions: Sequence[Dimension], count: int, generator: np.random.Generator) -> Points:
    """Points that differ from one of `centres` by small steps in several ordered parameters at once."""
    points = centres[generator.integers(len(centres), size=count)]
    # As a share of each range.
    reaches = 10 ** generator.uniform(-2.5, -0.5, count)
    for column, dimension in enumerate(dimensions):
        if dimension.is_ordered:
            levels = points[:, column]
            offsets = np.rint(generator.normal(size=count) * reaches * dimension.size / 2).astype(np.int64)
            points[:, column] = np.where(levels == ABSENT, ABSENT, np.clip(levels + offsets, 0, dimension.size - 1))
    return points


def rounded(levels: Levels, dimensions: Sequence[Dimension]) -> Levels:
    """Equal for points that are too near each other for both to be worth trying."""
    coarse = []
    for level, dimension in zip(levels, dimensions, strict=True):
        if dimension.is_ordered and dimension.size > _FINE_RANGE:
            dropped_bits = max(0, level.bit_length() - _SIGNIFICANT_BITS)
            level = level >> dropped_bits << dropped_bits
        coarse.append(level)
    return tuple(coarse)


def _moved(levels: Points, dimension: Dimension, generator: np.random.Generator) -> Points:
    if not dimension.is_ordered:
        return generator.integers(dimension.size, size=len(levels))
    # Every order of magnitude of a step is as likely, from one level to the whole range.
    lengths = (float(dimension.size) ** generator.random(len(levels))).astype(np.int64)
    signs = generator.choice([-1, 1], len(levels))
    moved: Points = np.clip(levels + signs * lengths, 0, dimension.size - 1)
    return moved
