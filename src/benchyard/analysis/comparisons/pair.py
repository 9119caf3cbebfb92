"""Comparing the samples of two groups. It needs no results folder.

1. Runs of the same round are paired, where that says more than all runs taken apart.
2. Values that are all above zero are compared in logarithms, which gives a ratio. Others give a difference.
3. `stats/difference.py` makes the interval. Drift widens a paired one, and the machine's movement an unpaired one.
4. If some values are only bounds, a difference holds only where the true values would make it larger.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from benchyard.analysis.comparisons.comparison import LARGEST_EXPONENT, Comparison
from benchyard.analysis.comparisons.matching import Match
from benchyard.analysis.data import bounds
from benchyard.analysis.data.samples import Sample, SampleGroup
from benchyard.analysis.data.snapshots import snapshot_of
from benchyard.analysis.stats.difference import (
    DifferenceEstimate,
    drift_bias,
    estimate_difference,
    is_quieter,
    trimmed_difference,
)
from benchyard.analysis.stats.ranks import trend
from benchyard.analysis.stats.summary import mean
from benchyard.analysis.stats.variance_components import Movement
from benchyard.store.state import JournalState

ROUNDING = 1e-12  # a relative difference that rounding alone can give
_WIDEST_INTERVAL = 1e6  # the ratio of an interval's ends, past which it says nothing
_DRIFT_RISK = 0.1  # lenient, since a drift that is missed does more harm than pairing without need


class _PairedRuns(NamedTuple):
    """The two runs of one round."""

    new: Sample
    old: Sample


def is_testable(match: Match) -> bool:
    """Whether chance could make this comparison come out wrong, so that it takes a share of the risk."""
    if not match.base:
        return False
    new = match.group.values
    old = match.base.values
    return len(new) > 1 and len(old) > 1 and (_varies(new) or _varies(old))


def compare_pair(
    match: Match, journal_state: JournalState | None, risk: float, movement: Movement | None = None
) -> Comparison:
    """Compares a group with its baseline.

    `journal_state` is that of both, if they are of the same results; without it, no runs are paired. `movement` counts
    only if none are.
    """
    group = match.group
    base = match.base
    if not base:
        return Comparison(match, no_interval="unmatched")
    if not group.samples or not base.samples:
        return Comparison(match, no_interval="lost" if base.samples else "empty")
    if group.info.unit and base.info.unit and group.info.unit != base.info.unit:
        return Comparison(match, no_interval="units")
    if not journal_state and _run_identities(group) == _run_identities(base):
        return Comparison(match, no_interval="reused")

    rounds = _rounds_to_pair(group, base, journal_state) if journal_state else []
    new = [pair.new.value for pair in rounds] or group.values
    old = [pair.old.value for pair in rounds] or base.values
    extent = max(*new, *old) - min(*new, *old)
    if not math.isfinite(4 * extent):  # leaves room for differences of differences
        return Comparison(match, no_interval="empty")

    bound = bounds.combined([group.bound, bounds.opposite(base.bound)])
    difference = mean(new) - mean(old)
    comparison = Comparison(match, _ratio_of_means(new, old), difference=difference, no_interval="few", bound=bound)
    if min(len(new), len(old)) < 2:
        return comparison
    if _varies(new) or _varies(old):
        comparison = _with_interval(comparison, new, old, rounds, risk, movement)
    elif not is_testable(match):
        sign = _sign(new[0] - old[0], ROUNDING * abs(old[0]))
        comparison = replace(comparison, sign=sign, no_interval="steady")
    if bound and comparison.no_interval != "few":
        return _as_bound(comparison)
    return comparison


def _with_interval(
    as_measured: Comparison,
    new: Sequence[float],
    old: Sequence[float],
    rounds: Sequence[_PairedRuns],
    risk: float,
    movement: Movement | None,
) -> Comparison:
    """Adds an interval to the figures as measured, unless the runs are too few for one."""
    paired = bool(rounds)
    in_logs = min(*new, *old) > 0
    scaled_new = _logs(new) if in_logs else new
    scaled_old = _logs(old) if in_logs else old
    estimate = estimate_difference(scaled_new, scaled_old, paired, risk)

    # Two runs can agree exactly by chance, so an interval of no width from them proves nothing.
    no_width = ROUNDING if in_logs else ROUNDING * abs(as_measured.difference or 0)
    if len(new) < 3 and estimate.margin < no_width:
        return as_measured

    if paired:
        starts = [(pair.new.run.started or 0, pair.old.run.started or 0) for pair in rounds]
        estimate = estimate._replace(bias=drift_bias(scaled_new, scaled_old, starts))
    elif movement:
        if not in_logs:  # the movement is a share of the level
            movement = movement._replace(deviation=movement.deviation * abs(mean(old)))
        estimate = estimate._replace(movement=movement)

    if in_logs:
        comparison = with_ratio_interval(as_measured, estimate)
    else:
        margin = estimate.margin
        sign = _sign(estimate.centre, margin)
        comparison = replace(as_measured, sign=sign, no_interval=None, estimate=estimate, margin=margin)
    if comparison.no_interval:
        return comparison
    if estimate.trimmed:
        comparison = replace(comparison, difference=trimmed_difference(new, old, paired))
    return replace(comparison, paired=paired)


def with_ratio_interval(as_measured: Comparison, estimate: DifferenceEstimate) -> Comparison:
    """Adds the ratio that an estimate in logarithms gives, with its interval unless that says nothing."""
    margin = estimate.margin
    sign = _sign(estimate.centre, max(margin, ROUNDING))
    comparison = replace(as_measured, ratio=_exp(estimate.centre), estimate=estimate)
    low = _exp(estimate.centre - margin)
    high = _exp(estimate.centre + margin)
    if not low or not high or (not sign and high / low >= _WIDEST_INTERVAL):
        return comparison
    return replace(comparison, ratio_low=low, ratio_high=high, sign=sign, no_interval=None)


def _as_bound(comparison: Comparison) -> Comparison:
    """The truth lies beyond a bound, so a difference holds only if that would make it larger."""
    holds = comparison.bound == ("lower" if comparison.sign > 0 else "upper")
    sign = comparison.sign if holds else 0
    return replace(comparison, ratio_low=None, ratio_high=None, sign=sign, no_interval="bounds")


def _rounds_to_pair(group: SampleGroup, base: SampleGroup, journal_state: JournalState) -> list[_PairedRuns]:
    """The rounds that both were in; none where all runs taken apart say more. Sites share no rounds."""
    fewer, more = sorted((group.values, base.values), key=len)
    if group.site != base.site or len(fewer) < 2:
        return []
    new = _by_round(group, journal_state)
    old = _by_round(base, journal_state)
    rounds = [_PairedRuns(sample, old[key]) for key, sample in new.items() if key in old]
    if len(rounds) < max(2, len(fewer) / 2) or _needs_its_extra_runs(more, fewer):
        return []
    return rounds


def _by_round(group: SampleGroup, journal_state: JournalState) -> dict[tuple[int, int], Sample]:
    """A round is one repeat in one snapshot."""
    return {(snapshot_of(journal_state, sample.run.id), sample.repeat): sample for sample in group.samples}


def _needs_its_extra_runs(more: Sequence[float], fewer: Sequence[float]) -> bool:
    """Whether one side is noisy, has over twice the runs and shows no drift, as adaptive repeats leave it."""
    if len(more) <= 2 * len(fewer) or trend([more], _DRIFT_RISK):
        return False
    if min(*fewer, *more) > 0:
        return is_quieter(_logs(fewer), _logs(more))
    return is_quieter(fewer, more)


def _run_identities(group: SampleGroup) -> list[tuple[str, int, float | None, float]]:
    """Where several results are one view, a run's id has its source and a colon before it."""
    return [
        (sample.run.id.rpartition(":")[2], sample.run.n, sample.run.started, sample.value) for sample in group.samples
    ]


def _ratio_of_means(new: Sequence[float], old: Sequence[float]) -> float | None:
    """None where it has no meaning, or is so extreme that its inverse could overflow."""
    if min(*new, *old) < 0 or not mean(old):
        return None
    ratio = mean(new) / mean(old)
    return ratio if not ratio or 1e-300 < ratio < 1e300 else None


def _varies(values: Sequence[float]) -> bool:
    return min(values) < max(values)


def _sign(change: float, margin: float) -> int:
    if abs(change) <= margin:
        return 0
    return 1 if change > 0 else -1


def _logs(values: Sequence[float]) -> list[float]:
    return [math.log(value) for value in values]


def _exp(power: float) -> float | None:
    return math.exp(power) if abs(power) < LARGEST_EXPONENT else None
