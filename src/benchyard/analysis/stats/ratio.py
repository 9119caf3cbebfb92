"""One point's metric against another's: the figures, the verdict, and both in words."""

import dataclasses
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from benchyard.analysis.data import bounds
from benchyard.analysis.data.bounds import Bound
from benchyard.analysis.data.rows import Row, snapshot_of
from benchyard.analysis.data.samples import Group, Sample, mean
from benchyard.analysis.stats import estimates
from benchyard.analysis.stats.estimates import Movement, Shift
from benchyard.analysis.stats.matching import Match
from benchyard.store.state import JournalState
from benchyard.text.units import counted, readable

Verdict = Literal["better", "worse", "inconclusive"]
# Why there is no interval.
Gap = Literal["unmatched", "lost", "empty", "units", "reused", "few", "steady", "bounds"]
_ROUNDING = 1e-12
_WIDEST = 1e6  # of an interval's ends to each other, past which it says nothing


@dataclass(frozen=True, slots=True)
class Comparison:
    """`ratio` and `difference` are of `group` over `base`. `sign` is 1 or -1 where it is surely higher or lower.

    A metric that is not always above zero has an interval only for its difference: `margin` on either side.
    """

    match: Match
    ratio: float | None = None
    ratio_low: float | None = None
    ratio_high: float | None = None
    difference: float | None = None
    margin: float | None = None
    sign: int = 0
    paired: bool = False
    gap: Gap | None = None
    # What the interval is made of: in logarithms where there is an interval for the ratio.
    shift: Shift | None = None
    # Set where `ratio` and `difference` are only bounds.
    bound: Bound | None = None

    @property
    def group(self) -> Group:
        return self.match.group

    @property
    def base(self) -> Group | None:
        return self.match.base

    @property
    def verdict(self) -> Verdict:
        return "inconclusive" if self.winner_failed_more else self.verdict_of_passed_runs

    @property
    def winner_failed_more(self) -> bool:
        """Whether the side that is ahead has the larger share of failed runs. Those may have been its worst."""
        if not self.base:
            return False
        if self.verdict_of_passed_runs == "better":
            return failed_more(self.group, self.base)
        return self.is_behind and failed_more(self.base, self.group)

    @property
    def verdict_of_passed_runs(self) -> Verdict:
        better = self.group.kind.better
        if not self.sign or not better:
            return "inconclusive"
        return "better" if (self.sign < 0) == (better == "lower") else "worse"

    @property
    def outcome(self) -> str:
        """The verdict, or why there is none, as it reads after a count."""
        if self.difference is None:
            return "lost" if self.gap == "lost" else "with nothing to compare"
        if self.gap == "few":
            return "with too few runs to tell"
        if not self.sign:
            return "the same in every run" if self.gap == "steady" else "not told apart"
        if self.winner_failed_more:
            return "inconclusive because of failed runs"
        judged: str = self.verdict
        if not self.group.kind.better:
            judged = "higher" if self.sign > 0 else "lower"
        return f"{judged} in every run" if self.gap == "steady" else judged

    @property
    def is_behind(self) -> bool:
        """Whether it is surely worse in the runs that passed."""
        return self.verdict_of_passed_runs == "worse"

    @property
    def worse_by(self) -> float:
        """As a share of the baseline; below zero for a gain."""
        return self.worse_by_at_most(0)

    def worse_by_at_most(self, margin: float) -> float:
        """The loss at the worse end of an interval with this margin, which is in the scale of `shift`."""
        turn = -1 if self.group.kind.better == "higher" else 1
        if self.ratio is not None and self.margin is None:
            return turn * (self.ratio * math.exp(min(700, turn * margin)) - 1)
        loss = turn * (self.difference or 0.0) + margin
        if not loss or not self.base:
            return loss
        level = abs(mean(self.base.values))
        return loss / level if level else math.copysign(math.inf, loss)

    def row(self) -> Row:
        group = self.group
        base = self.base
        return {
            "task": group.task,
            "site": group.site,
            "params": group.params,
            "metric": group.metric,
            "ratio": self.ratio,
            "ratio_low": self.ratio_low,
            "ratio_high": self.ratio_high,
            "difference": self.difference,
            "verdict": self.verdict,
            "baseline": self.match.base_name or None,
            "n": len(group.samples),
            "of": group.of,
            "baseline_n": len(base.samples) if base else 0,
            "baseline_of": base.of if base else 0,
            "paired": self.paired,
            "message": self.sentence,
            "bound": self.bound,
        }

    @property
    def sentence(self) -> str:
        """Such as `1.31 times faster, 95% interval 1.27 to 1.35`. It does not name the points."""
        if self.difference is None:
            return self._absence()
        failed = []
        if self.group.failed:
            failed.append(failures(self.group, "its"))
        if self.base and self.base.failed:
            failed.append(failures(self.base, "the baseline's"))
        return f"{self._finding()}, but {' and '.join(failed)}" if failed else self._finding()

    def _finding(self) -> str:
        if self.gap == "steady":
            return f"{self.size()} in every run"
        if self.gap == "bounds":
            return f"at least {self.size()}" if self.sign else "cannot be told apart: some values are only bounds"
        if self.gap:
            return f"{self.size()} as measured, but the runs are too few to tell"
        if self.sign:
            return f"{self.size()}, 95% interval {self.interval()}"
        return f"cannot be told apart: {self.reach()}"

    def size(self, turned: bool = False) -> str:
        """Such as `1.31 times faster`. When `turned`, it is said of the baseline."""
        if not self.difference and self.ratio in (1, None):
            return "the same"
        rounds_to_one = self.ratio and factor(self.ratio, self._digits()) == factor(1, self._digits())
        if rounds_to_one and not self.sign:
            return "about the same"
        if not self.ratio or rounds_to_one or self.margin is not None:  # a size is of the same kind as its interval
            change = self.difference or 0.0
            return f"{readable(abs(change), self.group.kind.unit)} {self._word((change > 0) != turned, False)}"
        return f"{factor(self.ratio, self._digits())} times {self._word((self.ratio > 1) != turned)}"

    def interval(self) -> str:
        """That of `size`, where there is a `sign`."""
        if self.ratio_low and self.ratio_high:
            ends = sorted((self.ratio_low, self.ratio_high), key=lambda end: abs(math.log(end)))
            return " to ".join(factor(end, self._digits()) for end in ends)
        size = abs(self.difference or 0)
        margin = self.margin or 0
        return " to ".join(readable(end, self.group.kind.unit) for end in (size - margin, size + margin))

    def reach(self, brief: bool = False) -> str:
        """What the interval still allows, where there is no `sign`."""
        if self.ratio_low and self.ratio_high:
            ends = enumerate((self.ratio_low, self.ratio_high))
            low, high = (
                f"{factor(end, self._digits())}{' times' * (not brief)} {self._word(bool(up))}" for up, end in ends
            )
        else:
            change = self.difference or 0
            margin = self.margin or 0
            unit = self.group.kind.unit
            low = f"{readable(margin - change, unit)} lower"
            high = f"{readable(margin + change, unit)} higher"
        return f"{low} to {high}" if brief else f"between {low} and {high}"

    def _word(self, higher: bool, ratio: bool = True) -> str:
        return word(self.group.metric if ratio else "", higher)

    def _digits(self) -> int:
        """Enough that a real difference does not read as 1.00."""
        ends = [abs(math.log(end)) for end in (self.ratio_low, self.ratio_high, self.ratio) if end and end != 1]
        gap = (min if self.sign else max)(ends, default=1)
        return max(2, min(6, math.ceil(-math.log10(gap))))

    def _absence(self) -> str:
        group = self.group
        base = self.base
        if self.gap == "reused":
            return "the very same runs, reused"
        if not base:
            return self.match.why
        if self.gap == "units":
            return f"not comparable: the unit is {group.kind.unit}, and {base.kind.unit} in the baseline"
        if group.samples and base.samples:
            return "not comparable: the values are too large"
        empty, whose = (base, "the baseline has ") if group.samples else (group, "")
        return f"{whose}no result: 0 of {counted(empty.of, 'run')} gave one" if empty.of else self.match.why


def failed_more(group: Group, other: Group) -> bool:
    """Whether `group` has the larger share of failed runs."""
    return _failure_rate(group) > _failure_rate(other)


def _failure_rate(group: Group) -> float:
    return len(group.failed) / max(1, len(group.failed) + len(group.passed))


def failures(group: Group, whose: str = "the", of: str = "") -> str:
    """Such as `5 of its 8 runs failed (timeout)`, or with `of`, `5 of the 8 runs of v=a failed (timeout)`."""
    causes = Counter(run.cause for run in group.failed if run.cause)
    text = f"{len(group.failed):,} of {whose} {counted(group.of, 'run')}{f' of {of}' if of else ''} failed"
    return f"{text} ({', '.join(cause for cause, _ in causes.most_common())})" if causes else text


def word(metric: str, higher: bool) -> str:
    return (("faster", "slower") if metric == "wall_s" else ("lower", "higher"))[higher]


def factor(ratio: float, digits: int = 2) -> str:
    """The ratio or its inverse, whichever is above one."""
    size = max(ratio, 1 / ratio)
    return f"{size:.{digits}f}" if size < 10 else f"{size:.1f}" if size < 100 else readable(float(f"{size:.3g}"))


def testable(match: Match) -> bool:
    """Whether chance could make this comparison come out wrong, so that it takes a share of the risk."""
    sides = [side.values for side in (match.group, match.base) if side]
    return len(sides) == 2 and min(map(len, sides)) > 1 and any(min(side) < max(side) for side in sides)


def contrast(
    match: Match, journal_state: JournalState | None, risk: float, movement: Movement | None = None
) -> Comparison:
    """`journal_state` is that of both points, if they are of one campaign. `movement` counts unless runs are paired."""
    group = match.group
    base = match.base
    if not base:
        return Comparison(match, gap="unmatched")
    if not group.samples or not base.samples:
        return Comparison(match, gap="lost" if base.samples else "empty")
    if group.kind.unit and base.kind.unit and group.kind.unit != base.kind.unit:
        return Comparison(match, gap="units")
    if not journal_state and _origins(group) == _origins(base):
        return Comparison(match, gap="reused")
    pairs = _pairs(group, base, journal_state) if journal_state else []
    new = group.values
    old = base.values
    if pairs:
        new = [ours.value for ours, _ in pairs]
        old = [theirs.value for _, theirs in pairs]
    if not math.isfinite(4 * (max(*new, *old) - min(*new, *old))):
        return Comparison(match, gap="empty")
    ratio = _finite(mean(new) / mean(old)) if min(*new, *old) >= 0 and mean(old) else None
    bound = bounds.combined([group.bound, bounds.opposite(base.bound)])
    found = Comparison(match, ratio, difference=mean(new) - mean(old), gap="few", bound=bound)
    if min(len(new), len(old)) < 2:
        return found
    if min(new) < max(new) or min(old) < max(old):
        found = _with_interval(found, new, old, pairs, risk, movement)
    elif not testable(match):
        found = dataclasses.replace(found, sign=_sign(new[0] - old[0], _ROUNDING * abs(old[0])), gap="steady")
    if not bound or found.gap == "few":
        return found
    # The truth lies beyond a bound, so a difference holds only if that would make it larger.
    holds = bound == ("lower" if found.sign > 0 else "upper")
    return dataclasses.replace(found, ratio_low=None, ratio_high=None, sign=found.sign if holds else 0, gap="bounds")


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
    found = dataclasses.replace(plain, sign=sign, paired=paired, gap=None, shift=shift)
    if shift.trimmed:
        found = dataclasses.replace(found, difference=estimates.centre(new, old, paired, True))
    if not positive:
        return dataclasses.replace(found, margin=shift.margin)
    low, ratio, high = (_exp(shift.centre + side * shift.margin) for side in (-1, 0, 1))
    if not (low and high and (sign or high / low < _WIDEST)):
        return dataclasses.replace(plain, ratio=ratio, shift=shift)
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


def _origins(group: Group) -> list[tuple[str, int, float | None, float]]:
    return [(sample.run.id, sample.run.n, sample.run.started, sample.value) for sample in group.samples]


def _pairs(group: Group, base: Group, journal_state: JournalState) -> list[tuple[Sample, Sample]]:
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
