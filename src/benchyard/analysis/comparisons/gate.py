"""The gate of `compare --fail-if-worse`. It passes only what the runs show to be sound."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from benchyard.analysis.comparisons import matching
from benchyard.analysis.comparisons.comparison import Comparison, failed_more
from benchyard.analysis.data.labels import group_name, varying_names
from benchyard.analysis.data.samples import SampleGroup
from benchyard.analysis.data.view import ResultsView
from benchyard.errors import InputError, Place
from benchyard.text.units import counted

# A point passes once a loss of the limit plus this share is ruled out. Ruling out the limit itself would take endless
# repeats for a point that is just within it.
TOLERANCE = 0.05
_RISK = 0.1  # of a two-sided interval, so 5% on the one side that matters
_ROUNDING = 1e-12
_REPEATS_TO_BEGIN_WITH = 5
_MOST_REPEATS = 10_000
_MOST_NAMED = 10

# `new` is a point that has nothing to be worse than, and `absent` one that neither side was meant to measure.
GateState = Literal["passed", "failed", "unsure", "new", "absent"]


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
            return f"a result is lost or worse by more than {percent}"
        if self.because_of_failed_runs:
            return f"the baseline's failed runs leave open whether {percent} is lost"
        return f"it cannot tell whether {percent} is lost"


@dataclass(frozen=True)
class RegressionGate:
    """The rulings on all comparisons, for a loss of at most the share `limit`."""

    rulings: Sequence[GateCheck]
    limit: float
    sets_baseline: bool = False

    def having(self, state: GateState) -> list[GateCheck]:
        return [each for each in self.rulings if each.state == state]

    @property
    def passes(self) -> bool:
        return bool(self.having("passed")) and not self.having("failed") and not self.having("unsure")

    def lines(self) -> list[str]:
        """The outcome, and then the comparisons that caused it."""
        percent = f"{self.limit * 100:g}%"
        failed = self.having("failed")
        unsure = self.having("unsure")
        if self.passes and self.sets_baseline:
            return ["The gate passes: these results have just been tagged as the baseline, so nothing can be worse."]
        if self.passes:
            ruled_out = f"a loss of {(self.limit + TOLERANCE) * 100:g}% is ruled out"
            text = f"The gate passes: nothing measured worse by more than {percent}, and {ruled_out}."
            if new := self.having("new"):
                text += f" Left out: {counted(len(new), 'new result')} with nothing to compare."
            return [text]
        if not failed and not unsure:
            return ["The gate fails: no point has a result on both sides, so nothing was compared."]
        counts = Counter(each.reason(percent) for each in (*failed, *unsure))
        reasons = [f"in {counted(count, 'comparison')}, {reason}" for reason, count in counts.items()]
        lines = [f"The gate fails: {'; '.join(reasons)}.", *self._details([*failed, *unsure])]
        troubled = {each.comparison.group.metric for each in (*failed, *unsure)}
        others = {each.comparison.group.metric for each in self.having("passed")} - troubled
        if troubled == {"wall_s"} and others and not failed:
            lines.append("Only wall_s is in doubt. If it does not matter here, name the metrics that do with --metric.")
        return lines

    def _details(self, rulings: Sequence[GateCheck]) -> list[str]:
        names = varying_names([each.comparison.group for each in self.rulings])
        lines = []
        for ruling in rulings[:_MOST_NAMED]:
            each = ruling.comparison
            subject = f"{group_name(each.group, {*names, *each.match.axes})} {each.group.metric}".lstrip()
            lines.append(f"  {subject}: {each.sentence}. {ruling.advice}".rstrip())
        if len(rulings) > _MOST_NAMED:
            lines.append(f"  ... and {len(rulings) - _MOST_NAMED:,} more")
        return lines


def check(comparisons: Sequence[Comparison], limit: float, sets_baseline: bool = False) -> RegressionGate:
    for each in comparisons:
        if each.group.run_count and not each.group.info.better:
            advice = "Give it `better: lower` or `better: higher`, and run again: nothing is measured anew."
            raise InputError(f"the metric {each.group.metric} has no direction. {advice}", Place("--fail-if-worse"))
    rulings = [
        GateCheck(each, "passed") if sets_baseline and each.no_interval == "reused" else _rule(each, limit)
        for each in comparisons
    ]
    return RegressionGate(rulings, limit, sets_baseline)


def is_new_baseline(old: ResultsView, new: ResultsView) -> bool:
    """Whether the last `run` measured nothing, and only gave the old side its tag, as on a gate's first night."""
    journal_state = new.journal_state
    if journal_state.snapshots[-1] != old.journal_state.snapshots[-1]:
        return False
    return all(run.ordered_at < journal_state.opened_at[-1] for run in journal_state.runs.values())


def _rule(each: Comparison, limit: float) -> GateCheck:
    if each.difference is None or not each.base:
        return _rule_without_figures(each)
    if each.verdict == "worse" and each.worse_by > limit + _ROUNDING:
        return GateCheck(each, "failed")
    if failed_more(each.group, each.base):
        return GateCheck(each, "failed", "The runs that failed may be the worst ones.", because_of_failed_runs=True)
    if each.bound not in (None, "lower" if each.group.info.better == "higher" else "upper"):
        return GateCheck(each, "unsure", "A bound may hide a loss: measure it again, or leave it out with --metric.")
    if each.no_interval != "few" and _rules_out_a_loss(each, limit):
        return GateCheck(each, "passed")
    if each.winner_failed_more:
        advice = "Those may be its worst ones: measure a baseline whose runs pass."
        return GateCheck(each, "unsure", advice, because_of_failed_runs=True)
    return GateCheck(each, "unsure", _repeats_needed(each, limit))


def _rule_without_figures(each: Comparison) -> GateCheck:
    if each.no_interval in ("lost", "units"):
        return GateCheck(each, "failed")
    if each.no_interval == "reused":
        return GateCheck(each, "unsure", "Measure it again with --fresh.")
    has_no_base = each.match.why == matching.ONLY_NEW or (each.base and _was_not_to_be_measured(each.base))
    if has_no_base and each.group.samples:
        return GateCheck(each, "new")
    if has_no_base and _was_not_to_be_measured(each.group):
        return GateCheck(each, "absent")
    return GateCheck(each, "unsure", "Give both sides a result, or leave it out with --where.")


def _was_not_to_be_measured(group: SampleGroup) -> bool:
    """Whether it has no value though nothing went wrong: the metric is optional, or the site is too small."""
    infeasible = sum(run.cause == "infeasible" for run in group.unpassed)
    return not group.samples and len(group.passed) + infeasible == group.run_count


def _rules_out_a_loss(each: Comparison, limit: float, growth: float = 1) -> bool:
    """`growth` asks what the answer would be with so many times the runs."""
    margin = each.estimate.margin_at(_RISK, growth) if each.estimate else 0.0
    return each.worse_by <= limit + _ROUNDING and each.worse_by_at_most(margin) <= limit + TOLERANCE


def _would_tell(each: Comparison, limit: float, growth: float) -> bool:
    assert each.estimate
    if each.worse_by > limit:
        return each.estimate.margin_at(each.estimate.risk, growth) < abs(each.estimate.centre)
    return _rules_out_a_loss(each, limit, growth)


def _rounded_up(count: int) -> int:
    """To 1, 2, ... 10, 15, 20, 30, ... 100, 150, 200 and so on. The noise of a few runs is known no better."""
    step: int = 10 ** (len(str(count)) - 1)
    if 10 <= count < 2 * step:
        step //= 2
    return math.ceil(count / step) * step


def _repeats_needed(each: Comparison, limit: float) -> str:
    """How many more repeats would settle it, if the figures stay as they are."""
    assert each.base
    has = min(len(each.group.samples), len(each.base.samples))
    if not each.estimate:
        wanted = max(_REPEATS_TO_BEGIN_WITH, has + 1)
        return f"It needs at least {counted(wanted - has, 'more repeat')}: measure both sides with --repeat {wanted}."
    wanted = has + 1
    while wanted <= _MOST_REPEATS:
        if _would_tell(each, limit, wanted / has):
            more = _rounded_up(wanted - has)
            return f"It needs about {counted(more, 'more repeat')}: measure both sides with --repeat {has + more}."
        wanted = math.ceil(wanted * 1.1)
    if each.estimate.movement:
        return "More repeats cannot tell that from the machine's own movement: measure both sides in one call of `run`."
    return f"It needs over {_MOST_REPEATS:,} repeats: reduce the noise, or leave it out with --metric or --where."
