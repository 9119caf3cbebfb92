"""x"""

import dataclasses
import math
from collections.abc import Sequence

from benchyard.analysis.comparisons.comparison import Comparison
from benchyard.analysis.comparisons.matching import Match
from benchyard.analysis.data import bounds
from benchyard.analysis.data.samples import Sample, SampleGroup
from benchyard.analysis.data.snapshots import snapshot_of
from benchyard.analysis.stats import estimates
from benchyard.analysis.stats.estimates import Movement
from benchyard.analysis.stats.summary import mean
from benchyard.store.state import JournalState

_ROUNDING = 1e-12


_WIDEST = 1e6  # of an interval's ends to each other, past which it says nothing


def is_testable(match: Match) -> bool:
    """Whether chance could make this comparison come out wrong, so that it takes a share of the risk."""
    sides = [side.values for side in (match.group, match.base) if side]
    return len(sides) == 2 and min(map(len, sides)) > 1 and any(min(side) < max(side) for side in sides)


def compare_pair(
    match: Match, journal_state: JournalState | None, risk: float, movement: Movement | None = None
) -> Comparison:
    """`journal_state` is that of both points, if they are of one campaign. `movement` counts unless runs are paired."""
    group = match.group
    base = match.base
    if not base:
        return Comparison(match, no_interval="unmatched")
    if not group.samples or not base.samples:
        return Comparison(match, no_interval="lost" if base.samples else "empty")
    if group.info.unit and base.info.unit and group.info.unit != base.info.unit:
        return Comparison(match, no_interval="units")
    if not journal_state and _origins(group) == _origins(base):
        return Comparison(match, no_interval="reused")
    pairs = _pairs(group, base, journal_state) if journal_state else []
    new = group.values
    old = base.values
    if pairs:
        new = [ours.value for ours, _ in pairs]
        old = [theirs.value for _, theirs in pairs]
    if not math.isfinite(4 * (max(*new, *old) - min(*new, *old))):
        return Comparison(match, no_interval="empty")
    ratio = _finite(mean(new) / mean(old)) if min(*new, *old) >= 0 and mean(old) else None
    bound = bounds.combined([group.bound, bounds.opposite(base.bound)])
    found = Comparison(match, ratio, difference=mean(new) - mean(old), no_interval="few", bound=bound)
    if min(len(new), len(old)) < 2:
        return found
    if min(new) < max(new) or min(old) < max(old):
        found = _with_interval(found, new, old, pairs, risk, movement)
    elif not is_testable(match):
        found = dataclasses.replace(found, sign=_sign(new[0] - old[0], _ROUNDING * abs(old[0])), no_interval="steady")
    if not bound or found.no_interval == "few":
        return found
    # The truth lies beyond a bound, so a difference holds only if that would make it larger.
    holds = bound == ("lower" if found.sign > 0 else "upper")
    return dataclasses.replace(
        found, ratio_low=None, ratio_high=None, sign=found.sign if holds else 0, no_interval="bounds"
    )


def _with_interval(
    plain: Comparison,
    new: Sequence[float],
    old: Sequence[float],
    pairs: Sequence[tuple[Sample, Sample]],
    risk: float,
    movement: Movement | None,
) -> Comparison:
    """`plain` has the figures as measured. It is returned as it is where the runs are too few for an interval."""
    paired = bool(pairs)
    positive = min(*new, *old) > 0
    scale = _logs if positive else list
    shift = estimates.shift(scale(new), scale(old), paired, risk)
    if len(new) < 3 and shift.margin < _ROUNDING * (1 if positive else abs(plain.difference or 0)):
        return plain
    if paired:
        starts = [(ours.run.started or 0, theirs.run.started or 0) for ours, theirs in pairs]
        shift = shift._replace(bias=estimates.unbalanced(scale(new), scale(old), starts))
    elif movement and positive:
        shift = shift._replace(movement=movement)
    elif movement:
        shift = shift._replace(movement=movement._replace(deviation=movement.deviation * abs(mean(old))))
    sign = _sign(shift.centre, max(shift.margin, _ROUNDING) if positive else shift.margin)
    found = dataclasses.replace(plain, sign=sign, paired=paired, no_interval=None, estimate=shift)
    if shift.trimmed:
        found = dataclasses.replace(found, difference=estimates.centre(new, old, paired, True))
    if not positive:
        return dataclasses.replace(found, margin=shift.margin)
    low, ratio, high = (_exp(shift.centre + side * shift.margin) for side in (-1, 0, 1))
    if not (low and high and (sign or high / low < _WIDEST)):
        return dataclasses.replace(plain, ratio=ratio, estimate=shift)
    return dataclasses.replace(found, ratio=ratio, ratio_low=low, ratio_high=high)


def _sign(change: float, margin: float) -> int:
    if abs(change) <= margin:
        return 0
    return 1 if change > 0 else -1


def _logs(values: Sequence[float]) -> list[float]:
    return [math.log(value) for value in values]


def _exp(power: float) -> float | None:
    return math.exp(power) if abs(power) < 700 else None


def _finite(ratio: float) -> float | None:
    return ratio if not ratio or 1e-300 < ratio < 1e300 else None


def _origins(group: SampleGroup) -> list[tuple[str, int, float | None, float]]:
    return [(sample.run.id, sample.run.n, sample.run.started, sample.value) for sample in group.samples]


def _pairs(group: SampleGroup, base: SampleGroup, journal_state: JournalState) -> list[tuple[Sample, Sample]]:
    """The runs of the rounds that both were in; none where all runs taken apart say more. Sites share no rounds."""
    short, long = sorted((group.values, base.values), key=len)
    if group.site != base.site or len(short) < 2:
        return []
    ours, theirs = (
        {(snapshot_of(journal_state, s.run.id), s.repeat): s for s in side.samples} for side in (group, base)
    )
    pairs = [(sample, theirs[key]) for key, sample in ours.items() if key in theirs]
    if len(pairs) < max(2, len(short) / 2):
        return []
    if len(long) > 2 * len(short) and not estimates.trend([long], 0.1):
        scale = _logs if min(*short, *long) > 0 else list
        if estimates.is_quieter(scale(short), scale(long)):  # what adaptive repeats leave: the extra runs must count
            return []
    return pairs
