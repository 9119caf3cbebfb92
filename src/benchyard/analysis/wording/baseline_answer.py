"""The answer against a baseline or older results. What got worse comes first."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from enum import Enum

from benchyard.analysis.comparisons.comparison import Comparison, failed_more, failures_text
from benchyard.analysis.comparisons.matching import ONLY_NEW, ONLY_OLD
from benchyard.analysis.data.labels import varying_names
from benchyard.analysis.wording.phrases import (
    MEDIANS_NOTE,
    difference_text,
    disagrees_with_medians,
    listed,
    point_name,
    value_text,
)
from benchyard.text.units import counted

OLD_RESULTS = "the old results"
_FEW_COMPARISONS = 3  # so few are all spelled out


class _Outcome(Enum):
    """What a comparison shows, in the order of the lines. The value begins the line."""

    WORSE = "Worse"
    LOST = "Missing"
    MORE_FAILURES = "More runs failed"
    PERHAPS_WORSE = "Perhaps worse"  # the baseline leads, but more of its runs failed
    BETTER = "Better"
    CHANGED = "Changed"  # the metric has no direction
    TOO_FEW = "Too few runs to tell"
    UNCLEAR = "No clear difference"
    SAME = "Exactly the same"
    NOT_COMPARED = "Not compared"


_BAD_NEWS = (_Outcome.WORSE, _Outcome.LOST, _Outcome.MORE_FAILURES, _Outcome.PERHAPS_WORSE)
# How many comparisons get a line of their own. The others are counted.
_MOST_SPELLED_OUT = {
    _Outcome.WORSE: 5,
    _Outcome.LOST: 2,
    _Outcome.MORE_FAILURES: 2,
    _Outcome.PERHAPS_WORSE: 2,
    _Outcome.BETTER: 3,
    _Outcome.CHANGED: 3,
    _Outcome.TOO_FEW: 1,
}


def baseline_answer(comparisons: Sequence[Comparison], baseline: str) -> list[str]:
    """A line for each of the largest changes, and counts of the rest. `baseline` stands for one that has no name."""
    by_outcome = defaultdict(list)
    for comparison in worst_first(comparisons):
        by_outcome[_outcome(comparison)].append(comparison)
    lines = _on_no_bad_news(by_outcome, baseline) + _on_nothing_in_common(comparisons)
    speller = _Speller(comparisons, baseline)
    spelled_out = []
    for outcome, found in by_outcome.items():
        most = len(found) if len(comparisons) <= _FEW_COMPARISONS else _MOST_SPELLED_OUT.get(outcome, 0)
        lines += [f"{outcome.value}: {speller.sentences(comparison)}" for comparison in found[:most]]
        spelled_out += found[:most]
        if rest := found[most:]:
            named_metrics = {comparison.group.metric for comparison in found[:most]}
            title = f"{outcome.value} too" if most and outcome is not _Outcome.TOO_FEW else outcome.value
            lines.append(f"{title}: {_counts_by_metric(rest, named_metrics)}{_shared_reason(rest)}.")
    with_ratio_named = [comparison for comparison in spelled_out if comparison.sign or comparison.no_interval]
    if any(map(disagrees_with_medians, with_ratio_named)):
        lines.append(MEDIANS_NOTE)
    return lines


def _on_nothing_in_common(comparisons: Sequence[Comparison]) -> list[str]:
    """Explains a comparison of old and new results in which each side has only points of its own."""
    if {comparison.match.why_absent for comparison in comparisons} != {ONLY_NEW, ONLY_OLD}:
        return []
    return [
        "Nothing could be compared, because old and new have no point and metric in common. "
        "To compare two values of a parameter, measure both in one campaign, and name one with --baseline."
    ]


def worst_first(comparisons: Sequence[Comparison]) -> list[Comparison]:
    """The bad news first, with the largest loss at the top. Gains follow, the largest first, and then the rest."""
    positions = {outcome: position for position, outcome in enumerate(_Outcome)}

    def order(comparison: Comparison) -> tuple[int, float]:
        outcome = _outcome(comparison)
        if outcome in (_Outcome.BETTER, _Outcome.CHANGED):
            return positions[outcome], -_size(comparison)
        if outcome in (_Outcome.WORSE, _Outcome.PERHAPS_WORSE, _Outcome.TOO_FEW):
            return positions[outcome], -_size(comparison) if comparison.worse_by > 0 else _size(comparison)
        return positions[outcome], 0

    return sorted(comparisons, key=order)


def _size(comparison: Comparison) -> float:
    """How large a change is, such that a halving counts as much as a doubling."""
    if comparison.ratio:
        return max(comparison.ratio, 1 / comparison.ratio) - 1
    return abs(comparison.worse_by)


def _outcome(comparison: Comparison) -> _Outcome:
    if comparison.difference is None or not comparison.base:
        return _Outcome.LOST if comparison.no_interval == "lost" else _Outcome.NOT_COMPARED
    if comparison.is_surely_worse:
        return _Outcome.PERHAPS_WORSE if comparison.winner_failed_more else _Outcome.WORSE
    if failed_more(comparison.group, comparison.base):
        return _Outcome.MORE_FAILURES
    if comparison.sign:
        return _Outcome.BETTER if comparison.group.info.better else _Outcome.CHANGED
    if comparison.no_interval == "few":
        return _Outcome.TOO_FEW
    return _Outcome.SAME if comparison.no_interval == "steady" else _Outcome.UNCLEAR


def _on_no_bad_news(by_outcome: dict[_Outcome, list[Comparison]], baseline: str) -> list[str]:
    """Says that nothing is worse, but only where the runs could have shown it."""
    if any(outcome in by_outcome for outcome in _BAD_NEWS):
        return []
    judged = [
        comparison
        for outcome in (_Outcome.BETTER, _Outcome.UNCLEAR, _Outcome.SAME)
        for comparison in by_outcome.get(outcome, ())
        if comparison.group.info.better
    ]
    if not judged:
        return []
    base = "the baseline" if judged[0].match.axes else baseline
    if _Outcome.TOO_FEW in by_outcome:
        return [f"Where there are enough runs, nothing is clearly worse than {base}."]
    return [f"Nothing is clearly worse than {base}."]


def _counts_by_metric(comparisons: Sequence[Comparison], named_metrics: Collection[str]) -> str:
    """Such as `wall_s and bytes at 29 points; energy_j at 3 points`. `named_metrics` have had a point spelled out."""
    metrics_by_points = defaultdict(list)
    for metric, count in Counter(comparison.group.metric for comparison in comparisons).items():
        metrics_by_points[counted(count, "other point" if metric in named_metrics else "point")].append(metric)
    return "; ".join(f"{listed(metrics)} at {points}" for points, metrics in metrics_by_points.items())


def _shared_reason(comparisons: Sequence[Comparison]) -> str:
    """Why these have no figures, in brackets, if the reason is the same for all."""
    if any(comparison.difference is not None for comparison in comparisons):
        return ""
    reasons = {comparison.sentence for comparison in comparisons}
    return f" ({reasons.pop()})" if len(reasons) == 1 else ""


class _Speller:
    """Words one comparison, with names that tell it from the others."""

    def __init__(self, comparisons: Sequence[Comparison], baseline: str) -> None:
        self._groups = [side for comparison in comparisons for side in comparison.match.sides]
        self._names = varying_names([comparison.group for comparison in comparisons])
        self._baseline = baseline

    def sentences(self, comparison: Comparison) -> str:
        group = comparison.group
        base = comparison.base
        axes = comparison.match.axes
        point = point_name(group, {*self._names, *axes}, self._groups)
        subject = f"{group.metric} of {point}" if point else group.metric
        if comparison.difference is None or not base:
            return f"{subject} ({comparison.sentence})."

        other = point_name(base, axes, self._groups) or self._baseline
        sentences = [f"{subject} is {difference_text(comparison, other)}."]
        if comparison.no_interval == "few":
            sentences = [f"as measured, {sentences[0]}"]
        sentences.append(f"It is {value_text(group)}, against {value_text(base)}.")
        if group.failed:
            sentences.append(f"{failures_text(group, 'its')}.")
        if base.failed:
            sentences.append(failures_text(base, "the baseline's") + ".")
        return " ".join(sentences)
