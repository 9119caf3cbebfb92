"""What `bisect` says while it works, and at its end."""

import math
from collections.abc import Sequence
from typing import Any

from benchyard.analysis.data.revisions import describe
from benchyard.bisection.evidence import CommitDifference
from benchyard.bisection.search import BisectEnding, Bisection, CommitSeries, Side
from benchyard.git.repository import Commit
from benchyard.model.plan import Revision
from benchyard.text.units import counted, readable
from benchyard.text.values import label

# A commit is said to explain only part of the change if it surely has less than this share of it.
_WHOLE_SHARE = 0.9
_LARGEST_EXPONENT = 700


def commit_text(commit: Commit) -> str:
    return f"{commit.short_id} {describe(Revision(commit.id, commit.subject, commit.time, commit.id))}"


def opening(line: Sequence[Commit]) -> str:
    commits = counted(len(line) - 1, "commit")
    return f"Bisecting {commits}.\n  good end: {commit_text(line[0])}\n  bad end:  {commit_text(line[-1])}"


def ends_differ(series: CommitSeries, difference: CommitDifference) -> str:
    return f"At the bad end, {_series_text(series)} is {_shift_text(series, difference)}."


def judged(commit: Commit, side: Side, rounds: int, is_sure: bool) -> str:
    verdict = side.value if is_sure else f"probably {side.value}"
    return f"  {commit_text(commit)}: {verdict}, after {rounds} rounds"


def passed_over(commit: Commit, reason: str) -> str:
    return f"  {commit_text(commit)}: passed over, as {reason}"


def conclusion(found: Bisection, line: Sequence[Commit]) -> list[str]:
    series = found.series
    ends = found.ends
    if not series or not ends:
        reasons = [f"  {commit_text(line[commit])}: {reason}" for commit, reason in found.skipped.items()]
        return ["The ends cannot be compared. Choose ends that build and run.", *reasons]
    name = _series_text(series)
    if found.outcome is BisectEnding.ENDS_EQUAL:
        ruled_out = f"A change of more than {_percent(ends.most, ends)} in {name} is ruled out"
        if not ends.most:
            ruled_out = f"Every run gave the same {name}"
        return [f"The ends do not differ. {ruled_out}, after {ends.rounds} rounds.", "There is nothing to bisect."]
    if found.outcome is BisectEnding.ENDS_UNSURE:
        return [
            f"The ends do not differ surely, after {ends.rounds} rounds. "
            f"The noise could hide a change of up to {_percent(ends.most, ends)} in {name}.",
            "Raise --max-repeat, or choose a quieter site, or a steadier --metric.",
        ]
    listed = [f"  {commit_text(line[commit])}" for commit in found.candidates]
    if found.outcome is BisectEnding.UNCONFIRMED or not found.change:
        return [
            "No commit is named. The search ended here, but new runs did not show the change:",
            *listed,
            "It may be spread over many commits, or noise may have misled a step. Raise --max-repeat, or try --fresh.",
        ]
    effect = f"{name} {_shift_text(series, found.change)}"
    if found.outcome is BisectEnding.HIDDEN:
        lines = [f"One of these {len(listed)} commits made {effect}. All but the last give no result.", *listed]
    else:
        lines = [f"This commit made {effect}:", *listed]
    return lines + _further_advice(found, ends, found.change, line)


def _further_advice(
    found: Bisection, ends: CommitDifference, change: CommitDifference, line: Sequence[Commit]
) -> list[str]:
    lines = []
    last = line[found.candidates[-1]]
    if change.most < _WHOLE_SHARE * ends.least:
        before = line[found.candidates[0] - 1]
        halves = [(line[0], before), (last, line[-1])]
        ranges = " and ".join(f"{old.short_id}..{new.short_id}" for old, new in halves if old != new)
        lines.append(f"That is only part of the change between the ends. For the rest, bisect {ranges}.")
    if found.outcome is BisectEnding.FOUND and len(last.parents) > 1:
        lines.append(f"It is a merge. To search the merged branch, bisect {last.short_id}^..{last.short_id}^2.")
    return lines


def row(found: Bisection, line: Sequence[Commit]) -> dict[str, Any]:
    """The answer as data. The ratio is the commit's over its parent, or where none is found, that of the ends."""
    is_located = found.outcome in (BisectEnding.FOUND, BisectEnding.HIDDEN)
    series = found.series
    difference = found.change if is_located else found.ends
    ratios: dict[str, float | None] = dict.fromkeys(("ratio", "ratio_low", "ratio_high"))
    if difference and difference.is_ratio:
        ratios["ratio"] = _exp(difference.size)
        ratios["ratio_low"] = _exp(difference.size - difference.margin)
        ratios["ratio_high"] = _exp(difference.size + difference.margin)
    return {
        "outcome": found.outcome.value,
        "commit": line[found.candidates[0]].id if found.outcome is BisectEnding.FOUND else None,
        "candidates": [line[commit].id for commit in found.candidates] if is_located else [],
        "skipped": [line[commit].id for commit in sorted(found.skipped)],
        "task": series.task if series else None,
        "site": series.site if series else None,
        "params": dict(series.params) if series else None,
        "metric": series.metric if series else None,
        **ratios,
        "message": "\n".join(conclusion(found, line)),
    }


def _series_text(series: CommitSeries) -> str:
    words = [f"{series.metric} of {series.task}", label(series.params)]
    if series.site != "local":
        words.append(f"on {series.site}")
    return " ".join(filter(None, words))


def _shift_text(series: CommitSeries, difference: CommitDifference) -> str:
    """Such as `10.2% higher (from 19 ms to 21 ms)`."""
    unit = series.info.unit
    medians = f"from {readable(difference.old_median, unit)} to {readable(difference.new_median, unit)}"
    word = "higher" if difference.size > 0 else "lower"
    if not difference.is_ratio:
        return f"{word} ({medians})"
    return f"{abs(_exp(difference.size) - 1):.1%} {word} ({medians})"


def _percent(size: float, difference: CommitDifference) -> str:
    return f"{_exp(size) - 1 if difference.is_ratio else size:.1%}"


def _exp(power: float) -> float:
    return math.exp(min(power, _LARGEST_EXPONENT))
