"""One point's metric against another's: the figures, the verdict, and both in words."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from benchyard.analysis import estimates
from benchyard.analysis.matching import Match
from benchyard.analysis.rows import Row, snapshot_of
from benchyard.analysis.samples import Group, Sample, mean
from benchyard.analysis.units import counted, readable
from benchyard.store.history import History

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
    trimmed: bool = False
    gap: Gap | None = None

    @property
    def group(self) -> Group:
        return self.match.group

    @property
    def base(self) -> Group | None:
        return self.match.base

    @property
    def verdict(self) -> Verdict:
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
        if self.gap != "steady" and not self.sign:
            return "not told apart"
        judged = "higher" if (self.sign or self.difference) > 0 else "lower"
        if better := self.group.kind.better:
            judged = "better" if judged == better else "worse"
        return judged if self.sign else f"{judged if self.difference else 'the same'} in every run"

    @property
    def is_behind(self) -> bool:
        """Surely worse; or worse in every run, where values never vary."""
        return self.verdict == "worse" or (self.gap == "steady" and self.worse_by > 0)

    @property
    def worse_by(self) -> float:
        """As a share of the baseline; below zero for a gain."""
        change = self.difference or 0.0
        if self.ratio is not None:
            change = self.ratio - 1
        elif change and self.base:
            level = abs(mean(self.base.values))
            change = change / level if level else math.copysign(math.inf, change)
        return -change if self.group.kind.better == "higher" else change

    def row(self) -> Row:
        group, base = self.group, self.base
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
        }

    @property
    def sentence(self) -> str:
        """Such as `1.31 times faster, 95% interval 1.27 to 1.35`. It does not name the points."""
        if self.difference is None:
            return self._absence()
        if self.gap == "steady":
            return f"{self.size()} in every run, with no spread to give an interval"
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
        if not self.ratio or self.margin is not None:  # a size is of the same kind as its interval
            change = self.difference or 0.0
            return f"{readable(abs(change), self.group.kind.unit)} {self._word((change > 0) != turned, False)}"
        return f"{factor(self.ratio, self._digits())} times {self._word((self.ratio > 1) != turned)}"

    def interval(self) -> str:
        """That of `size`, where there is a `sign`."""
        if self.ratio_low and self.ratio_high:
            ends = sorted((self.ratio_low, self.ratio_high), key=lambda end: abs(math.log(end)))
            return " to ".join(factor(end, self._digits()) for end in ends)
        size, margin = abs(self.difference or 0), self.margin or 0
        return " to ".join(readable(end, self.group.kind.unit) for end in (size - margin, size + margin))

    def reach(self, brief: bool = False) -> str:
        """What the interval still allows, where there is no `sign`."""
        if self.ratio_low and self.ratio_high:
            ends = enumerate((self.ratio_low, self.ratio_high))
            low, high = (
                f"{factor(end, self._digits())}{' times' * (not brief)} {self._word(bool(up))}" for up, end in ends
            )
        else:
            change, margin, unit = self.difference or 0, self.margin or 0, self.group.kind.unit
            low, high = f"{readable(margin - change, unit)} lower", f"{readable(margin + change, unit)} higher"
        return f"{low} to {high}" if brief else f"between {low} and {high}"

    def _word(self, higher: bool, ratio: bool = True) -> str:
        return word(self.group.metric if ratio else "", higher)

    def _digits(self) -> int:
        """Enough that a real difference does not read as 1.00."""
        ends = [abs(math.log(end)) for end in (self.ratio_low, self.ratio_high, self.ratio) if end and end != 1]
        gap = (min if self.sign else max)(ends, default=1)
        return max(2, min(6, math.ceil(-math.log10(gap))))

    def _absence(self) -> str:
        group, base = self.group, self.base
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


def contrast(match: Match, history: History | None, risk: float) -> Comparison:
    """`history` is that of both points, if they are of one campaign."""
    group, base = match.group, match.base
    if not base:
        return Comparison(match, gap="unmatched")
    if not group.samples or not base.samples:
        return Comparison(match, gap="lost" if base.samples else "empty")
    if group.kind.unit and base.kind.unit and group.kind.unit != base.kind.unit:
        return Comparison(match, gap="units")
    if not history and _origins(group) == _origins(base):
        return Comparison(match, gap="reused")
    pairs = _pairs(group, base, history) if history else None
    new, old = ([pair[side].value for pair in pairs] for side in (0, 1)) if pairs else (group.values, base.values)
    difference = mean(new) - mean(old)
    if not math.isfinite(4 * (max(*new, *old) - min(*new, *old))):
        return Comparison(match, gap="empty")
    ratio = _finite(mean(new) / mean(old)) if min(*new, *old) >= 0 and mean(old) else None
    if min(len(new), len(old)) < 2:
        return Comparison(match, ratio, difference=difference, gap="few")
    if min(new) == max(new) and min(old) == max(old):
        gap: Gap = "bounds" if _bound(group) or _bound(base) else "few" if testable(match) else "steady"
        return Comparison(match, ratio, difference=difference, gap=gap)

    paired, positive = bool(pairs), min(*new, *old) > 0
    scale = _logs if positive else list
    found = estimates.shift(scale(new), scale(old), paired, risk)
    if found.margin < _ROUNDING * (positive or abs(difference)) and len(new) < 3:
        return Comparison(match, ratio, difference=difference, gap="few")
    if pairs:
        starts = [(ours.run.started or 0, theirs.run.started or 0) for ours, theirs in pairs]
        found = found._replace(margin=found.margin + estimates.unbalanced(scale(new), scale(old), starts))
    sign = (1 if found.centre > 0 else -1) * (abs(found.centre) > max(found.margin, _ROUNDING * positive))
    if found.trimmed:
        difference = estimates.centre(new, old, paired, True)
    low, high, margin = None, None, None if positive else found.margin
    if positive:
        low, ratio, high = (_exp(found.centre + side * found.margin) for side in (-1, 0, 1))
    if leans := {_bound(group), -_bound(base)} - {0}:
        # The truth lies beyond a bound, so a difference holds only if that would make it larger.
        return Comparison(match, ratio, None, None, difference, None, sign * (leans == {sign}), paired, gap="bounds")
    if positive and not (low and high and (sign or high / low < _WIDEST)):
        return Comparison(match, ratio, difference=difference, gap="few")
    return Comparison(match, ratio, low, high, difference, margin, sign, paired, found.trimmed)


def _logs(values: Sequence[float]) -> list[float]:
    return [math.log(value) for value in values]


def _exp(power: float) -> float | None:
    return math.exp(power) if abs(power) < 700 else None


def _finite(ratio: float) -> float | None:
    return ratio if not ratio or 1e-300 < ratio < 1e300 else None


def _origins(group: Group) -> list[tuple[str, int, float | None, float]]:
    return [(sample.run.id, sample.run.n, sample.run.started, sample.value) for sample in group.samples]


def _bound(group: Group) -> int:
    """1 if the truth may lie above the values, as for a time; -1 if below, as for memory."""
    return {"≥": 1, "≤": -1, "": 0}[group.bound]


def _pairs(group: Group, base: Group, history: History) -> list[tuple[Sample, Sample]]:
    """The runs of the rounds that both were in; none where all runs taken apart say more. Sites share no rounds."""
    short, long = sorted((group.values, base.values), key=len)
    if group.site != base.site or len(short) < 2:
        return []
    ours, theirs = ({(snapshot_of(history, s.run.id), s.repeat): s for s in side.samples} for side in (group, base))
    pairs = [(sample, theirs[key]) for key, sample in ours.items() if key in theirs]
    if len(pairs) < max(2, len(short) / 2):
        return []
    if len(long) > 2 * len(short) and not estimates.trend([long], 0.1):
        scale = _logs if min(*short, *long) > 0 else list
        if estimates.is_quieter(scale(short), scale(long)):  # what adaptive repeats leave: the extra runs must count
            return []
    return pairs
