"""The result of comparing one point's metric with another's: the figures, the verdict, and both in words."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Literal

from benchyard.analysis.comparisons.matching import Match
from benchyard.analysis.data.bounds import Bound
from benchyard.analysis.data.metric_info import direction_word
from benchyard.analysis.data.samples import SampleGroup
from benchyard.analysis.data.view import Row
from benchyard.analysis.stats.difference import DifferenceEstimate
from benchyard.analysis.stats.summary import mean
from benchyard.text.units import counted, factor, readable

Verdict = Literal["better", "worse", "inconclusive"]

# Why a comparison has no interval.
NoInterval = Literal[
    "unmatched",  # the point has no baseline
    "lost",  # the baseline has values, and the point has none
    "empty",  # the baseline has no values, or the values are too large to compute with
    "units",  # the two sides have different units
    "reused",  # both sides are the very same runs
    "few",  # the runs are too few
    "steady",  # neither side has any spread
    "bounds",  # some values are only bounds
]

# `math.exp` overflows a little above this.
LARGEST_EXPONENT = 700


@dataclass(frozen=True, slots=True)
class Comparison:
    """How a group of samples differs from its baseline, and how sure that is."""

    match: Match
    ratio: float | None = None  # of the group over the baseline
    ratio_low: float | None = None
    ratio_high: float | None = None
    difference: float | None = None  # the group less the baseline
    # A metric that is not always above zero has an interval only for its difference: this much on either side.
    margin: float | None = None
    sign: int = 0  # 1 where the group is surely higher, and -1 where it is surely lower
    paired: bool = False
    no_interval: NoInterval | None = None
    # What the interval is made of: in logarithms where there is an interval for the ratio.
    estimate: DifferenceEstimate | None = None
    bound: Bound | None = None  # set where `ratio` and `difference` are only bounds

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
    def verdict_of_passed_runs(self) -> Verdict:
        if not self.sign or not self.group.info.better:
            return "inconclusive"
        return "worse" if self.sign == self.group.info.worse_sign else "better"

    @property
    def is_surely_worse(self) -> bool:
        """Whether the group is surely worse in the runs that passed."""
        return self.verdict_of_passed_runs == "worse"

    @property
    def winner_failed_more(self) -> bool:
        """Whether the side that is ahead has the larger share of failed runs. Those may have been its worst."""
        if not self.base:
            return False
        if self.verdict_of_passed_runs == "better":
            return failed_more(self.group, self.base)
        return self.is_surely_worse and failed_more(self.base, self.group)

    @property
    def worse_by(self) -> float:
        """The loss, as a share of the baseline. It is below zero for a gain."""
        return self.worse_by_at_most(0)

    def worse_by_at_most(self, margin: float) -> float:
        """The loss at the worse end of an interval with this margin, which is in the scale of `estimate`."""
        worse_sign = self.group.info.worse_sign
        if self.ratio is not None and self.margin is None:
            worst_ratio = self.ratio * math.exp(min(LARGEST_EXPONENT, worse_sign * margin))
            return worse_sign * (worst_ratio - 1)
        difference = self.difference or 0.0
        loss = worse_sign * difference + margin
        if not loss or not self.base:
            return loss
        base_level = abs(mean(self.base.values))
        return loss / base_level if base_level else math.copysign(math.inf, loss)

    def row(self) -> Row:
        """The comparison as `benchyard compare --format json` gives it."""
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
            return self._why_no_figures()
        failed = []
        if self.group.failed:
            failed.append(failures_text(self.group, "its"))
        if self.base and self.base.failed:
            failed.append(failures_text(self.base, "the baseline's"))
        if failed:
            return f"{self._figures_text()}, but {' and '.join(failed)}"
        return self._figures_text()

    def size(self, of_baseline: bool = False) -> str:
        """Such as `1.31 times faster`. It is said of the group, or else of the baseline."""
        if not self.difference and self.ratio in (1, None):
            return "the same"
        rounds_to_one = self.ratio and self._factor(self.ratio) == self._factor(1)
        if rounds_to_one and not self.sign:
            return "about the same"
        # Where the interval is of the difference, so is the size.
        if not self.ratio or rounds_to_one or self.margin is not None:
            difference = self.difference or 0.0
            direction = "higher" if (difference > 0) != of_baseline else "lower"
            return f"{readable(abs(difference), self.group.info.unit)} {direction}"
        is_higher = (self.ratio > 1) != of_baseline
        return f"{self._factor(self.ratio)} times {direction_word(self.group.metric, is_higher)}"

    def interval(self) -> str:
        """The interval of `size`, for a comparison that has a `sign`. The end nearer to no change comes first."""
        if self.ratio_low and self.ratio_high:
            near, far = sorted((self.ratio_low, self.ratio_high), key=lambda end: abs(math.log(end)))
            return f"{self._factor(near)} to {self._factor(far)}"
        size = abs(self.difference or 0)
        margin = self.margin or 0
        unit = self.group.info.unit
        return f"{readable(size - margin, unit)} to {readable(size + margin, unit)}"

    def allowed_range(self, brief: bool = False) -> str:
        """The differences that the interval still allows, for a comparison that has no `sign`."""
        if self.ratio_low and self.ratio_high:
            times = "" if brief else " times"
            low = f"{self._factor(self.ratio_low)}{times} {direction_word(self.group.metric, higher=False)}"
            high = f"{self._factor(self.ratio_high)}{times} {direction_word(self.group.metric, higher=True)}"
        else:
            difference = self.difference or 0
            margin = self.margin or 0
            unit = self.group.info.unit
            low = f"{readable(margin - difference, unit)} lower"
            high = f"{readable(margin + difference, unit)} higher"
        return f"{low} to {high}" if brief else f"between {low} and {high}"

    def _figures_text(self) -> str:
        if self.no_interval == "steady":
            return f"{self.size()} in every run"
        if self.no_interval == "bounds":
            return f"at least {self.size()}" if self.sign else "cannot be told apart: some values are only bounds"
        if self.no_interval:
            return f"{self.size()} as measured, but the runs are too few to tell"
        if self.sign:
            return f"{self.size()}, 95% interval {self.interval()}"
        return f"cannot be told apart: {self.allowed_range()}"

    def _factor(self, ratio: float) -> str:
        """A ratio, with enough decimal places that this comparison's real difference does not read as 1.00."""
        ratios = (self.ratio_low, self.ratio_high, self.ratio)
        distances_from_one = [abs(math.log(figure)) for figure in ratios if figure and figure != 1]
        distance = min(distances_from_one, default=1) if self.sign else max(distances_from_one, default=1)
        places = max(2, min(6, math.ceil(-math.log10(distance))))
        return factor(ratio, places)

    def _why_no_figures(self) -> str:
        group = self.group
        base = self.base
        if self.no_interval == "reused":
            return "the very same runs, reused"
        if not base:
            return self.match.why_absent
        if self.no_interval == "units":
            return f"not comparable: the unit is {group.info.unit}, and {base.info.unit} in the baseline"
        if group.samples and base.samples:
            return "not comparable: the values are too large"
        empty_side = base if group.samples else group
        if not empty_side.run_count:
            return self.match.why_absent
        subject = "the baseline has " if group.samples else ""
        return f"{subject}no result: 0 of {counted(empty_side.run_count, 'run')} gave one"


def failed_more(group: SampleGroup, other: SampleGroup) -> bool:
    """Whether `group` has the larger share of failed runs."""
    return _failure_rate(group) > _failure_rate(other)


def _failure_rate(group: SampleGroup) -> float:
    return len(group.failed) / max(1, len(group.failed) + len(group.passed))


def failures_text(group: SampleGroup, whose: str = "the", name: str = "") -> str:
    """Such as `5 of its 8 runs failed (timeout)`, or with a `name`, `5 of the 8 runs of v=a failed (timeout)`."""
    runs = f"{whose} {counted(group.run_count, 'run')}"
    if name:
        runs += f" of {name}"
    text = f"{len(group.failed):,} of {runs} failed"
    causes = Counter(run.cause for run in group.failed if run.cause)
    if causes:
        text += f" ({', '.join(cause for cause, _ in causes.most_common())})"
    return text
