"""One point's metric against another's: the figures, the verdict, and both in words."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Literal

from benchyard.analysis.comparisons.matching import Match
from benchyard.analysis.data.bounds import Bound
from benchyard.analysis.data.metric_info import direction_word
from benchyard.analysis.data.samples import SampleGroup
from benchyard.analysis.data.view import Row
from benchyard.analysis.stats.estimates import DifferenceEstimate
from benchyard.analysis.stats.summary import mean
from benchyard.text.units import counted, factor, readable

Verdict = Literal["better", "worse", "inconclusive"]
# Why there is no interval.
Gap = Literal["unmatched", "lost", "empty", "units", "reused", "few", "steady", "bounds"]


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
    no_interval: Gap | None = None
    # What the interval is made of: in logarithms where there is an interval for the ratio.
    estimate: DifferenceEstimate | None = None
    # Set where `ratio` and `difference` are only bounds.
    bound: Bound | None = None

    @property
    def group(self) -> SampleGroup:
        return self.match.group

    @property
    def base(self) -> SampleGroup | None:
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
        return self.is_surely_worse and failed_more(self.base, self.group)

    @property
    def verdict_of_passed_runs(self) -> Verdict:
        better = self.group.info.better
        if not self.sign or not better:
            return "inconclusive"
        return "better" if (self.sign < 0) == (better == "lower") else "worse"

    @property
    def outcome(self) -> str:
        """The verdict, or why there is none, as it reads after a count."""
        if self.difference is None:
            return "lost" if self.no_interval == "lost" else "with nothing to compare"
        if self.no_interval == "few":
            return "with too few runs to tell"
        if not self.sign:
            return "the same in every run" if self.no_interval == "steady" else "not told apart"
        if self.winner_failed_more:
            return "inconclusive because of failed runs"
        judged: str = self.verdict
        if not self.group.info.better:
            judged = "higher" if self.sign > 0 else "lower"
        return f"{judged} in every run" if self.no_interval == "steady" else judged

    @property
    def is_surely_worse(self) -> bool:
        """Whether it is surely worse in the runs that passed."""
        return self.verdict_of_passed_runs == "worse"

    @property
    def worse_by(self) -> float:
        """As a share of the baseline; below zero for a gain."""
        return self.worse_by_at_most(0)

    def worse_by_at_most(self, margin: float) -> float:
        """The loss at the worse end of an interval with this margin, which is in the scale of `shift`."""
        turn = -1 if self.group.info.better == "higher" else 1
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
            "of": group.run_count,
            "baseline_n": len(base.samples) if base else 0,
            "baseline_of": base.run_count if base else 0,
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
        if self.no_interval == "steady":
            return f"{self.size()} in every run"
        if self.no_interval == "bounds":
            return f"at least {self.size()}" if self.sign else "cannot be told apart: some values are only bounds"
        if self.no_interval:
            return f"{self.size()} as measured, but the runs are too few to tell"
        if self.sign:
            return f"{self.size()}, 95% interval {self.interval()}"
        return f"cannot be told apart: {self.allowed_range()}"

    def size(self, turned: bool = False) -> str:
        """Such as `1.31 times faster`. When `turned`, it is said of the baseline."""
        if not self.difference and self.ratio in (1, None):
            return "the same"
        rounds_to_one = self.ratio and factor(self.ratio, self._digits()) == factor(1, self._digits())
        if rounds_to_one and not self.sign:
            return "about the same"
        if not self.ratio or rounds_to_one or self.margin is not None:  # a size is of the same kind as its interval
            change = self.difference or 0.0
            return f"{readable(abs(change), self.group.info.unit)} {self._word((change > 0) != turned, False)}"
        return f"{factor(self.ratio, self._digits())} times {self._word((self.ratio > 1) != turned)}"

    def interval(self) -> str:
        """That of `size`, where there is a `sign`."""
        if self.ratio_low and self.ratio_high:
            ends = sorted((self.ratio_low, self.ratio_high), key=lambda end: abs(math.log(end)))
            return " to ".join(factor(end, self._digits()) for end in ends)
        size = abs(self.difference or 0)
        margin = self.margin or 0
        return " to ".join(readable(end, self.group.info.unit) for end in (size - margin, size + margin))

    def allowed_range(self, brief: bool = False) -> str:
        """What the interval still allows, where there is no `sign`."""
        if self.ratio_low and self.ratio_high:
            ends = enumerate((self.ratio_low, self.ratio_high))
            low, high = (
                f"{factor(end, self._digits())}{' times' * (not brief)} {self._word(bool(up))}" for up, end in ends
            )
        else:
            change = self.difference or 0
            margin = self.margin or 0
            unit = self.group.info.unit
            low = f"{readable(margin - change, unit)} lower"
            high = f"{readable(margin + change, unit)} higher"
        return f"{low} to {high}" if brief else f"between {low} and {high}"

    def _word(self, higher: bool, ratio: bool = True) -> str:
        return direction_word(self.group.metric if ratio else "", higher)

    def _digits(self) -> int:
        """Enough that a real difference does not read as 1.00."""
        ends = [abs(math.log(end)) for end in (self.ratio_low, self.ratio_high, self.ratio) if end and end != 1]
        gap = (min if self.sign else max)(ends, default=1)
        return max(2, min(6, math.ceil(-math.log10(gap))))

    def _absence(self) -> str:
        group = self.group
        base = self.base
        if self.no_interval == "reused":
            return "the very same runs, reused"
        if not base:
            return self.match.why
        if self.no_interval == "units":
            return f"not comparable: the unit is {group.info.unit}, and {base.info.unit} in the baseline"
        if group.samples and base.samples:
            return "not comparable: the values are too large"
        empty, whose = (base, "the baseline has ") if group.samples else (group, "")
        return (
            f"{whose}no result: 0 of {counted(empty.run_count, 'run')} gave one" if empty.run_count else self.match.why
        )


def failed_more(group: SampleGroup, other: SampleGroup) -> bool:
    """Whether `group` has the larger share of failed runs."""
    return _failure_rate(group) > _failure_rate(other)


def _failure_rate(group: SampleGroup) -> float:
    return len(group.failed) / max(1, len(group.failed) + len(group.passed))


def failures(group: SampleGroup, whose: str = "the", of: str = "") -> str:
    """Such as `5 of its 8 runs failed (timeout)`, or with `of`, `5 of the 8 runs of v=a failed (timeout)`."""
    causes = Counter(run.cause for run in group.failed if run.cause)
    text = f"{len(group.failed):,} of {whose} {counted(group.run_count, 'run')}{f' of {of}' if of else ''} failed"
    return f"{text} ({', '.join(cause for cause, _ in causes.most_common())})" if causes else text
