"""The gate of `compare --fail-if-worse`. It passes only what the runs show to be sound."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from benchyard.analysis.data.rows import View
from benchyard.analysis.data.samples import Group
from benchyard.analysis.stats import matching
from benchyard.analysis.stats.ratio import Comparison, failed_more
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
State = Literal["passed", "failed", "unsure", "new", "absent"]


@dataclass(frozen=True)
class Ruling:
    """What the gate makes of one comparison."""

    comparison: Comparison
    state: State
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
class Gate:
    """The rulings on all comparisons, for a loss of at most the share `limit`."""

    rulings: Sequence[Ruling]
    limit: float
    sets_baseline: bool = False

    def having(self, state: State) -> list[Ruling]:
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

    def _details(self, rulings: Sequence[Ruling]) -> list[str]:
        names = matching.varying([each.comparison.group for each in self.rulings])
        lines = []
        for ruling in rulings[:_MOST_NAMED]:
            each = ruling.comparison
            subject = f"{matching.named(each.group, {*names, *each.match.axes})} {each.group.metric}".lstrip()
            lines.append(f"  {subject}: {each.sentence}. {ruling.advice}".rstrip())
        if len(rulings) > _MOST_NAMED:
            lines.append(f"  ... and {len(rulings) - _MOST_NAMED:,} more")
        return lines


def judge(comparisons: Sequence[Comparison], limit: float, sets_baseline: bool = False) -> Gate:
    for each in comparisons:
        if each.group.of and not each.group.kind.better:
            advice = "Give it `better: lower` or `better: higher`, and run again: nothing is measured anew."
            raise InputError(f"the metric {each.group.metric} has no direction. {advice}", Place("--fail-if-worse"))
    rulings = [
        Ruling(each, "passed") if sets_baseline and each.gap == "reused" else _rule(each, limit) for each in comparisons
    ]
    return Gate(rulings, limit, sets_baseline)


def is_new_baseline(old: View, new: View) -> bool:
    """Whether the last `run` measured nothing, and only gave the old side its tag, as on a gate's first night."""
    journal_state = new.journal_state
    if journal_state.snapshots[-1] != old.journal_state.snapshots[-1]:
        return False
    return all(run.ordered_at < journal_state.opened_at[-1] for run in journal_state.runs.values())


def _rule(each: Comparison, limit: float) -> Ruling:
    if each.difference is None or not each.base:
        return _rule_without_figures(each)
    if each.verdict == "worse" and each.worse_by > limit + _ROUNDING:
        return Ruling(each, "failed")
    if failed_more(each.group, each.base):
        return Ruling(each, "failed", "The runs that failed may be the worst ones.", because_of_failed_runs=True)
    if each.bound not in (None, "lower" if each.group.kind.better == "higher" else "upper"):
        return Ruling(each, "unsure", "A bound may hide a loss: measure it again, or leave it out with --metric.")
    if each.gap != "few" and _rules_out_a_loss(each, limit):
        return Ruling(each, "passed")
    if each.winner_failed_more:
        advice = "Those may be its worst ones: measure a baseline whose runs pass."
        return Ruling(each, "unsure", advice, because_of_failed_runs=True)
    return Ruling(each, "unsure", _repeats_needed(each, limit))


def _rule_without_figures(each: Comparison) -> Ruling:
    if each.gap in ("lost", "units"):
        return Ruling(each, "failed")
    if each.gap == "reused":
        return Ruling(each, "unsure", "Measure it again with --fresh.")
    has_no_base = each.match.why == matching.ONLY_NEW or (each.base and _was_not_to_be_measured(each.base))
    if has_no_base and each.group.samples:
        return Ruling(each, "new")
    if has_no_base and _was_not_to_be_measured(each.group):
        return Ruling(each, "absent")
    return Ruling(each, "unsure", "Give both sides a result, or leave it out with --where.")


def _was_not_to_be_measured(group: Group) -> bool:
    """Whether it has no value though nothing went wrong: the metric is optional, or the site is too small."""
    infeasible = sum(run.cause == "infeasible" for run in group.unpassed)
    return not group.samples and len(group.passed) + infeasible == group.of


def _rules_out_a_loss(each: Comparison, limit: float, growth: float = 1) -> bool:
    """`growth` asks what the answer would be with so many times the runs."""
    margin = each.shift.margin_at(_RISK, growth) if each.shift else 0.0
    return each.worse_by <= limit + _ROUNDING and each.worse_by_at_most(margin) <= limit + TOLERANCE


def _would_tell(each: Comparison, limit: float, growth: float) -> bool:
    assert each.shift
    if each.worse_by > limit:
        return each.shift.margin_at(each.shift.risk, growth) < abs(each.shift.centre)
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
    if not each.shift:
        wanted = max(_REPEATS_TO_BEGIN_WITH, has + 1)
        return f"It needs at least {counted(wanted - has, 'more repeat')}: measure both sides with --repeat {wanted}."
    wanted = has + 1
    while wanted <= _MOST_REPEATS:
        if _would_tell(each, limit, wanted / has):
            more = _rounded_up(wanted - has)
            return f"It needs about {counted(more, 'more repeat')}: measure both sides with --repeat {has + more}."
        wanted = math.ceil(wanted * 1.1)
    if each.shift.movement:
        return "More repeats cannot tell that from the machine's own movement: measure both sides in one call of `run`."
    return f"It needs over {_MOST_REPEATS:,} repeats: reduce the noise, or leave it out with --metric or --where."
