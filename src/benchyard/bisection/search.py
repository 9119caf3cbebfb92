"""The search itself. Commits are positions: 0 is the good end, and the last is the bad one.

1. The two ends are compared at all points and in all metrics. The search follows the clearest change.
2. A commit in the middle is measured in turn with the two ends, until it surely differs from one of them.
3. The commit that is left is compared with the one before it, in new runs.

A commit is named only if the last comparison shows the change. So however the earlier steps went, one that is equal to
its parent is named with a chance of at most `STEP_RISK`.

It keeps no record of its own. The same results lead to the same steps, and that is how it resumes.
"""

import enum
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from benchyard.analysis.data.metric_info import MetricInfo
from benchyard.bisection.evidence import CommitDifference, Effort, Rounds, differences


@dataclass(frozen=True)
class CommitSeries:
    """One metric at one point, or at one row of that point's table, over all commits."""

    task: str
    site: str
    # The names and the spelt values of the other parameters, and of a row's key.
    spelt_params: tuple[tuple[str, str], ...]
    metric: str
    info: MetricInfo
    params: Mapping[str, Any] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class BisectStep:
    """Commits that are measured in turn. No two steps share a run, but for builds."""

    commits: tuple[int, ...]
    # None to measure all.
    series: CommitSeries | None = None


@dataclass(frozen=True)
class Measured:
    """The results of a step so far."""

    # By series, and then by commit.
    values: Mapping[CommitSeries, Mapping[int, Rounds]]
    # For each commit with a failed run, what failed.
    failures: Mapping[int, str] = field(default_factory=dict)


class Side(enum.Enum):
    """Which end a commit is like."""

    GOOD = "good"
    BAD = "bad"


class BisectEnding(enum.Enum):
    """How a search ended."""

    FOUND = "found"
    HIDDEN = "hidden"  # among commits that give no result
    ENDS_EQUAL = "no difference"
    ENDS_UNSURE = "too noisy"
    UNCONFIRMED = "unconfirmed"
    NO_RESULT = "no result"  # of an end


@dataclass(frozen=True)
class Bisection:
    """The answer of a search."""

    outcome: BisectEnding
    # The one that was followed. Where the ends do not differ, the one in which they may differ most.
    series: CommitSeries | None = None
    ends: CommitDifference | None = None
    # The change is in one of these, which follow each other.
    candidates: Sequence[int] = ()
    # From the commit before the candidates to the last of them.
    change: CommitDifference | None = None
    # Why each commit was passed over.
    skipped: Mapping[int, str] = field(default_factory=dict)


class Driver(Protocol):
    """Measures for a search, and is told how it goes."""

    def measure(self, step: BisectStep, rounds: int) -> Measured:
        """Bring the step to so many rounds. Those that it has are kept."""

    def ends_differ(self, series: CommitSeries, difference: CommitDifference) -> None: ...

    def judged(self, commit: int, side: Side, rounds: int, is_sure: bool) -> None: ...

    def passed_over(self, commit: int, reason: str) -> None: ...


class CommitSearch:
    """One bisection of the commits from 0 to `last`."""

    def __init__(self, driver: Driver, last: int, effort: Effort) -> None:
        self._driver = driver
        self._last = last
        self._effort = effort
        self._skipped: dict[int, str] = {}

    def run(self) -> Bisection:
        at_ends = self._compare_ends()
        if isinstance(at_ends, Bisection):
            return at_ends
        series, ends = at_ends
        self._driver.ends_differ(series, ends)
        good = 0
        bad = self._last
        while (commit := self._next_commit(good, bad)) is not None:
            side = self._judge(commit, series, ends.sign)
            if side is Side.GOOD:
                good = commit
            elif side is Side.BAD:
                bad = commit
        change = ends if (good, bad) == (0, self._last) else self._confirm(good, bad, series)
        candidates = range(good + 1, bad + 1)
        outcome = BisectEnding.FOUND if len(candidates) == 1 else BisectEnding.HIDDEN
        if not change or change.sign != ends.sign:
            outcome = BisectEnding.UNCONFIRMED
        return Bisection(outcome, series, ends, candidates, change, self._skipped)

    def _compare_ends(self) -> tuple[CommitSeries, CommitDifference] | Bisection:
        """The series to follow, or the answer if there is none."""
        step = BisectStep((0, self._last))
        found: dict[CommitSeries, CommitDifference] = {}
        for rounds in self._effort.looks:
            measured = self._driver.measure(step, rounds)
            found = {}
            for series in measured.values:
                if pair := _differences(measured, step, series, self._effort.risk_per_look / len(measured.values)):
                    found[series] = pair[0]
            if not found:
                reasons = {commit: _why_no_result(measured, commit) for commit in step.commits}
                failed = {commit: reasons[commit] for commit in step.commits if commit in measured.failures}
                return Bisection(BisectEnding.NO_RESULT, skipped=failed or reasons)
            if chosen := self._clearest(found, is_last_look=rounds == self._effort.looks[-1]):
                return chosen, found[chosen]
            if all(map(self._is_negligible, found.values())):
                break
        widest = max(found, key=lambda series: found[series].most)
        outcome = BisectEnding.ENDS_EQUAL if self._is_negligible(found[widest]) else BisectEnding.ENDS_UNSURE
        return Bisection(outcome, widest, found[widest])

    def _clearest(self, found: Mapping[CommitSeries, CommitDifference], is_last_look: bool) -> CommitSeries | None:
        """A change for the worse comes first. One for the better waits while another series may yet prove worse."""
        sure = [series for series, difference in found.items() if difference.sign]
        worse = [series for series in sure if found[series].sign == series.info.worse_sign]
        losses = [difference.size * series.info.worse_sign for series, difference in found.items()]
        if not worse and not is_last_look and max(losses) > self._effort.min_change:
            return None
        return max(worse or sure, key=lambda series: found[series].least, default=None)

    def _is_negligible(self, difference: CommitDifference) -> bool:
        return difference.most <= self._effort.min_change

    def _next_commit(self, good: int, bad: int) -> int | None:
        """The middle of the longest stretch that is untried, since commits that do not build tend to be neighbours."""
        tried = [good, *sorted(commit for commit in self._skipped if good < commit < bad), bad]
        before, after = max(itertools.pairwise(tried), key=lambda pair: pair[1] - pair[0])
        return (before + after) // 2 if after - before > 1 else None

    def _judge(self, commit: int, series: CommitSeries, direction: int) -> Side | None:
        """The end that the commit is nearer to, once it surely differs from the other. None if it gives no result."""
        step = BisectStep((0, commit, self._last), series)
        for rounds in self._effort.looks:
            measured = self._driver.measure(step, rounds)
            pairs = _differences(measured, step, series, self._effort.risk_per_look)
            if not pairs:
                self._skipped[commit] = _why_no_result(measured, commit)
                self._driver.passed_over(commit, self._skipped[commit])
                return None
            from_good, to_bad = pairs
            side = Side.BAD if from_good.size * direction >= to_bad.size * direction else Side.GOOD
            is_sure = (from_good if side is Side.BAD else to_bad).sign == direction
            if is_sure:
                break
        self._driver.judged(commit, side, rounds, is_sure)
        return side

    def _confirm(self, good: int, bad: int, series: CommitSeries) -> CommitDifference | None:
        step = BisectStep((good, bad), series)
        for rounds in self._effort.looks:
            pair = _differences(self._driver.measure(step, rounds), step, series, self._effort.risk_per_look)
            if not pair:
                return None
            (difference,) = pair
            if difference.sign:
                break
        return difference


def _differences(
    measured: Measured, step: BisectStep, series: CommitSeries, risk: float
) -> list[CommitDifference] | None:
    by_commit = measured.values.get(series, {})
    return differences([by_commit.get(commit, {}) for commit in step.commits], risk)


def _why_no_result(measured: Measured, commit: int) -> str:
    return measured.failures.get(commit, "too few of its rounds gave a value")
