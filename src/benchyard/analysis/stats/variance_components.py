"""How far a machine's own speed moves between snapshots, estimated from the level of each snapshot.

This is the between-group component of a one-way analysis of variance.
"""

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from benchyard.analysis.stats.outliers import usual_range

# Fewer snapshots of one program say too little about their spread.
FEWEST_SNAPSHOTS = 6


class Movement(NamedTuple):
    """The machine's own movement between snapshots."""

    deviation: float  # a standard deviation
    degrees: float = math.inf  # of freedom, where it is estimated; a fixed allowance has infinitely many


class SnapshotLevel(NamedTuple):
    """Where the values of a point lay in one snapshot."""

    mean_log: float
    noise_variance: float  # the variance that the noise of single runs gives `mean_log`


def snapshot_level(values: Sequence[float]) -> SnapshotLevel:
    """The level of two or more values, all above zero."""
    logs = [math.log(value) for value in values]
    variance = _sum_of_squares(logs) / (len(logs) - 1)
    return SnapshotLevel(statistics.fmean(logs), variance / len(logs))


def estimate_movement(levels_by_program: Iterable[Sequence[SnapshotLevel]]) -> Movement | None:
    """The pooled variance of each program's levels, less what the noise of runs explains. None from too few snapshots.

    A level that is an outlier is taken for a change in the program, and left out.
    """
    squares = 0.0
    degrees = 0
    noise_variances = []
    for levels in levels_by_program:
        usual = usual_range([level.mean_log for level in levels])
        kept = [level for level in levels if usual.contains(level.mean_log)]
        if len(kept) > 1:
            squares += _sum_of_squares([level.mean_log for level in kept])
            degrees += len(kept) - 1
            noise_variances += [level.noise_variance for level in kept]
    if degrees < FEWEST_SNAPSHOTS - 1:
        return None
    variance = squares / degrees - statistics.fmean(noise_variances)
    return Movement(math.sqrt(max(0.0, variance)), degrees)


def _sum_of_squares(values: Sequence[float]) -> float:
    mean = statistics.fmean(values)
    return sum((value - mean) ** 2 for value in values)
