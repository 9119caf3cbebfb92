"""The gate of `compare --fail-if-worse`. It passes only where the runs rule out a loss."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from benchyard.analysis.comparisons import matching
from benchyard.analysis.comparisons.comparison import Comparison, failed_more
from benchyard.analysis.comparisons.pair import ROUNDING
from benchyard.analysis.data.labels import group_name, varying_names
from benchyard.analysis.data.samples import SampleGroup
from benchyard.analysis.data.view import ResultsView
from benchyard.errors import InputError, Place
from benchyard.text.units import counted

# A point passes once a loss of the limit plus this share is ruled out. Ruling out the limit itself would take endless
# repeats for a point that is just within it.
TOLERANCE = 0.05
_RISK = 0.1  # of a two-sided interval, so 5% on the one side that matters
_REPEATS_TO_BEGIN_WITH = 5
_MOST_REPEATS = 10_000
_MOST_NAMED = 10

GateState = Literal[
    "passed",
    "failed",
    "unsure",  # the runs cannot tell, which also fails the gate
    "new",  # the point has nothing to be worse than
    "absent",  # neither side was meant to measure it
]


@dataclass(frozen=True)
class GateCheck:
    """What the gate makes of one comparison."""

    comparison: Comparison
    state: GateState
    advice: str = ""
    because_of_failed_runs: bool = False

    def reason(self, percent: str) -> str:
        """Why it does not pass, for the gate's first line."""
        if self.state == "failed" and self.because_of_failed_runs:
            return "a larger share of runs failed than in the baseline"
        if self.state == "failed":
            return f"the result is worse by more than {percent}, or is missing"
        if self.because_of_failed_runs:
            return f"the baseline's failed runs leave open whether the result is more than {percent} worse"
        return f"it cannot tell whether the result is more than {percent} worse"


@dataclass(frozen=True)
class RegressionGate:
    """Says whether some comparisons pass, and why not."""

    checks: Sequence[GateCheck]
    limit: float  # the largest loss that is allowed, as a share
    sets_baseline: bool = False  # whether the new results have only just been tagged as the old ones

    def having(self, state: GateState) -> list[GateCheck]:
        return [checked for checked in self.checks if checked.state == state]

    @property
    def passes(self) -> bool:
        return bool(self.having("passed")) and not self.having("failed") and not self.having("unsure")

    def lines(self) -> list[str]:
        """The outcome, and then the comparisons that caused it."""
        percent = f"{self.limit * 100:g}%"
        if self.passes:
            return [self._passing_line(percent)]
        blocking = self.having("failed") + self.having("unsure")
        if not blocking:
            return ["The gate fails: no point has a result on both sides, so nothing was compared."]
        counts = Counter(checked.reason(percent) for checked in blocking)
        reasons = [f"in {counted(count, 'comparison')}, {reason}" for reason, count in counts.items()]
        lines = [f"The gate fails: {'; '.join(reasons)}.", *self._details(blocking)]
        blocking_metrics = {checked.comparison.group.metric for checked in blocking}
        other_metrics = {checked.comparison.group.metric for checked in self.having("passed")} - blocking_metrics
        if blocking_metrics == {"wall_s"} and other_metrics and not self.having("failed"):
            lines.append("Only wall_s is in doubt. If it does not matter here, name the metrics that do with --metric.")
        return lines

    def _passing_line(self, percent: str) -> str:
        if self.sets_baseline:
            return "The gate passes: these results have just been tagged as the baseline, so nothing can be worse."
        ruled_out = f"The runs rule out that anything is {(self.limit + TOLERANCE) * 100:g}% worse"
        text = f"The gate passes: nothing measured worse by more than {percent}. {ruled_out}."
        if new := self.having("new"):
            text += f" Left out: {counted(len(new), 'new result')} with nothing to compare."
        return text

    def _details(self, blocking: Sequence[GateCheck]) -> list[str]:
        names = varying_names([checked.comparison.group for checked in self.checks])
        lines = []
        for checked in blocking[:_MOST_NAMED]:
            comparison = checked.comparison
            point = group_name(comparison.group, {*names, *comparison.match.axes})
            subject = f"{point} {comparison.group.metric}".lstrip()
            lines.append(f"  {subject}: {comparison.sentence}. {checked.advice}".rstrip())
        if len(blocking) > _MOST_NAMED:
            lines.append(f"  ... and {len(blocking) - _MOST_NAMED:,} more")
        return lines


def check(
    comparisons: Sequence[Comparison], limit: float, sets_baseline: bool = False, advice_on_noise: str = ""
) -> RegressionGate:
    """Checks each comparison for a loss of more than the share `limit`.

    `advice_on_noise` takes the place of a number of repeats, where the values are not from a campaign's runs.
    """
    checks = []
    for comparison in comparisons:
        group = comparison.group
        if group.run_count and not group.info.better:
            advice = "Give it `better: lower` or `better: higher`, and run again: nothing is measured anew."
            raise InputError(f"the metric {group.metric} has no direction. {advice}", Place("--fail-if-worse"))
        if sets_baseline and comparison.no_interval == "reused":
            checks.append(GateCheck(comparison, "passed"))
        else:
            checks.append(_check_one(comparison, limit, advice_on_noise))
    return RegressionGate(checks, limit, sets_baseline)


def is_new_baseline(old: ResultsView, new: ResultsView) -> bool:
    """Whether the last `run` measured nothing, and only gave the old side its tag, as on a gate's first night."""
    journal_state = new.journal_state
    if journal_state.snapshots[-1] != old.journal_state.snapshots[-1]:
        return False
    return all(run.ordered_at < journal_state.opened_at[-1] for _, run in journal_state.known_runs())


def _check_one(comparison: Comparison, limit: float, advice_on_noise: str) -> GateCheck:
    if comparison.difference is None or not comparison.base:
        return _check_without_figures(comparison)
    if comparison.verdict == "worse" and comparison.worse_by > limit + ROUNDING:
        return GateCheck(comparison, "failed")
    if failed_more(comparison.group, comparison.base):
        advice = "The runs that failed may be the worst ones."
        return GateCheck(comparison, "failed", advice, because_of_failed_runs=True)
    harmless_bound = "lower" if comparison.group.info.better == "higher" else "upper"  # the truth can only be better
    if comparison.bound not in (None, harmless_bound):
        advice = "A value is only a bound, so the truth may be worse: measure it again, or leave it out with --metric."
        return GateCheck(comparison, "unsure", advice)
    if comparison.no_interval != "few" and _rules_out_a_loss(comparison, limit):
        return GateCheck(comparison, "passed")
    if comparison.winner_failed_more:
        advice = "Those may be its worst ones: measure a baseline whose runs pass."
        return GateCheck(comparison, "unsure", advice, because_of_failed_runs=True)
    return GateCheck(comparison, "unsure", advice_on_noise or _advice_on_repeats(comparison, limit))


def _check_without_figures(comparison: Comparison) -> GateCheck:
    if comparison.no_interval in ("lost", "units"):
        return GateCheck(comparison, "failed")
    if comparison.no_interval == "reused":
        return GateCheck(comparison, "unsure", "Measure it again with --fresh.")
    base = comparison.base
    has_no_base = comparison.match.why_absent == matching.ONLY_NEW or (base and _was_not_to_be_measured(base))
    if has_no_base and comparison.group.samples:
        return GateCheck(comparison, "new")
    if has_no_base and _was_not_to_be_measured(comparison.group):
        return GateCheck(comparison, "absent")
    return GateCheck(comparison, "unsure", "Give both sides a result, or leave it out with --where.")


def _was_not_to_be_measured(group: SampleGroup) -> bool:
    """Whether it has no value though nothing went wrong: the metric is optional, or the site is too small."""
    infeasible = sum(run.cause == "infeasible" for run in group.unpassed)
    return not group.samples and len(group.passed) + infeasible == group.run_count


def _rules_out_a_loss(comparison: Comparison, limit: float, growth: float = 1) -> bool:
    """A one-sided test of non-inferiority. `growth` asks what its answer would be with so many times the runs."""
    margin = comparison.estimate.margin_at(_RISK, growth) if comparison.estimate else 0.0
    return comparison.worse_by <= limit + ROUNDING and comparison.worse_by_at_most(margin) <= limit + TOLERANCE


def _would_be_sure(comparison: Comparison, limit: float, growth: float) -> bool:
    """Whether `growth` times the runs would either prove the loss or rule it out."""
    estimate = comparison.estimate
    assert estimate
    if comparison.worse_by > limit:
        return estimate.margin_at(estimate.risk, growth) < abs(estimate.centre)
    return _rules_out_a_loss(comparison, limit, growth)


def _advice_on_repeats(comparison: Comparison, limit: float) -> str:
    """How many more repeats would settle it, if the figures stay as they are."""
    made = min(len(side.samples) for side in comparison.match.sides)
    if not comparison.estimate:
        wanted = max(_REPEATS_TO_BEGIN_WITH, made + 1)
        return f"It needs at least {counted(wanted - made, 'more repeat')}: measure both sides with --repeat {wanted}."
    wanted = made + 1
    while wanted <= _MOST_REPEATS:
        if _would_be_sure(comparison, limit, wanted / made):
            more = _rounded_up(wanted - made)
            return f"It needs about {counted(more, 'more repeat')}: measure both sides with --repeat {made + more}."
        wanted = math.ceil(wanted * 1.1)
    if comparison.estimate.movement:
        return "The machine's speed varies too much between calls: measure both sides in one call of `run`."
    return f"It needs over {_MOST_REPEATS:,} repeats: reduce the noise, or leave it out with --metric or --where."


def _rounded_up(count: int) -> int:
    """To 1, 2, ... 10, 15, 20, 30, ... 100, 150, 200 and so on. The noise of a few runs is known no better."""
    step: int = 10 ** (len(str(count)) - 1)
    if 10 <= count < 2 * step:
        step //= 2
    return math.ceil(count / step) * step
