"""Tests on ranks. They assume no shape of the noise, and can pool series that lie at different levels."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import NormalDist

from benchyard.analysis.stats.student import t_quantile

# With fewer, Student's t is a poor approximation for a rank correlation.
_FEWEST_DEGREES = 5


def centred_ranks(values: Sequence[float]) -> list[float]:
    """The rank of each value, centred on zero and within ±0.5. Equal values share their mean rank."""
    first: dict[float, int] = {}
    last: dict[float, int] = {}
    for position, value in enumerate(sorted(values), 1):
        first.setdefault(value, position)
        last[value] = position
    return [(first[value] + last[value]) / (2 * len(values) + 2) - 0.5 for value in values]


def trend(series: Iterable[Sequence[float]], risk: float) -> int:
    """1 if the series rise together, -1 if they fall, and otherwise 0. This is Spearman's test, pooled."""
    products = 0.0
    time_squares = 0.0
    rank_squares = 0.0
    degrees = -1
    for values in series:
        degrees += len(values) - 1
        for position, rank in enumerate(centred_ranks(values), 1):
            time = position / (len(values) + 1) - 0.5
            products += time * rank
            time_squares += time * time
            rank_squares += rank * rank
    if degrees < _FEWEST_DEGREES or not rank_squares:
        return 0
    r_squared = products * products / (time_squares * rank_squares)
    # The test's statistic is t² = r² * degrees / (1 - r²). It is compared without dividing, as r may be 1.
    if r_squared * degrees <= t_quantile(degrees, risk) ** 2 * (1 - r_squared):
        return 0
    return 1 if products > 0 else -1


def high_labels(strata: Iterable[Sequence[tuple[str, float]]], risk: float) -> list[str]:
    """The labels whose values rank higher than chance allows. This is van Elteren's test, one-sided.

    A stratum is two or more comparable values, each with its label. Values are ranked within their stratum, and the
    ranks are summed by label. The risk is divided among the labels.
    """
    rank_sums = defaultdict[str, float](float)
    variances = defaultdict[str, float](float)
    for stratum in strata:
        size = len(stratum)
        ranks = centred_ranks([value for _, value in stratum])
        spread = sum(rank * rank for rank in ranks) / (size * (size - 1))
        by_label = defaultdict(list)
        for (label, _), rank in zip(stratum, ranks, strict=True):
            by_label[label].append(rank)
        for label, own_ranks in by_label.items():
            rank_sums[label] += sum(own_ranks)
            variances[label] += spread * len(own_ranks) * (size - len(own_ranks))
    critical_z = NormalDist().inv_cdf(1 - risk / max(1, len(rank_sums)))
    return [label for label, total in rank_sums.items() if total > critical_z * math.sqrt(variances[label])]
