"""All the comparisons of one command: what is better, by how much, and how sure that is.

The risk is divided among them (Bonferroni's correction), so their intervals all hold together, 95 times in 100.
"""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from benchyard.analysis.comparisons import matching
from benchyard.analysis.comparisons.comparison import Comparison
from benchyard.analysis.comparisons.matching import Match
from benchyard.analysis.comparisons.movement import MovementEstimator
from benchyard.analysis.comparisons.pair import compare_pair, is_testable
from benchyard.analysis.comparisons.rankings import Ranking, rankings
from benchyard.analysis.data import grouping
from benchyard.analysis.data.metric_info import directed, metric_infos
from benchyard.analysis.data.samples import SampleGroup
from benchyard.analysis.data.view import SOURCE, ResultsView
from benchyard.analysis.data.where import Where
from benchyard.analysis.stats.student import RISK
from benchyard.analysis.stats.summary import mean
from benchyard.errors import InputError, Place, unknown


class _CompareRequest(NamedTuple):
    """What a command is to compare."""

    asked: list[str]  # the metrics that the user named
    metrics: list[str]  # those, or else the default ones
    where: Where | None
    tasks_left_out: set[str]


def compare(
    view: ResultsView,
    metric: str | Sequence[str] = (),
    baseline: str | None = None,
    *,
    old: ResultsView | None = None,
    where: str | None = None,
) -> list[Comparison]:
    """Each point against the one that the expression `baseline` picks, or against the same point of `old`.

    With neither, variants are compared with the best of them, and the list is empty if there are none. With no
    `metric`, all that have a direction are compared.
    """
    if old and baseline is not None:
        raise InputError("give either two results or a baseline, not both.", Place("--baseline"))
    if old and (old.has_sources or view.has_sources):
        raise InputError("old and new are one results folder each. Compare several by a baseline that names a source.")
    asked = _checked_metrics(metric, view, old)
    metrics = asked or _default_metrics(view, old)
    condition = None if where is None else Where(view.plan, where, sees_metrics=True)
    groups = groups_of(view, metrics)
    if condition and not old and not any(map(condition.holds_for, groups)):
        raise condition.no_match_error()
    request = _CompareRequest(asked, metrics, condition, auxiliary_tasks(view, old) - _quoted_texts(where, baseline))

    if old:
        if (view.has_searches or old.has_searches) and not _selects_among_tried_points(view, condition):
            matches = _searches_to_old(view, old, metrics, condition)
        else:
            matches = matching.to_old(groups, groups_of(old, metrics), view.plan, old.plan, condition)
        if condition and not matches:
            raise condition.no_match_error()
    elif baseline is not None:
        matches = matching.to_baseline(groups, Where(view.plan, baseline or "", "--baseline"), condition)
    else:
        return _against_the_best(view, groups, request)

    matches = _requested_matches(matches, request)
    risk = RISK / max(1, sum(map(is_testable, matches)))
    return compare_matches(matches, view, risk, old)


def compare_matches(
    matches: Sequence[Match], view: ResultsView, risk: float, old: ResultsView | None = None
) -> list[Comparison]:
    """Compares each match at this risk. `old` holds the baselines, if `view` does not."""
    return _compare_each(matches, view, old, risk, MovementEstimator(matches, view, old))


def compare_rankings(ranked: Sequence[Ranking], view: ResultsView) -> list[list[Comparison]]:
    """For each ranking, its points against the best one.

    The best was picked by the data, so any pair could have been shown, and each takes a share of the risk.
    """
    risk = RISK / max(1, sum(map(_testable_pairs, ranked)))
    movements = MovementEstimator([match for ranking in ranked for match in ranking.matches()], view)
    found = []
    for ranking in ranked:
        comparisons = _compare_each(ranking.matches(), view, None, risk, movements)
        # Outliers, or rounds that only one was in, can put a point first that loses round by round.
        winners = [comparison for comparison in comparisons if comparison.verdict == "better"]
        if winners:
            best = min(winners, key=lambda comparison: comparison.worse_by).group
            comparisons = _compare_each(ranking.led_by(best).matches(), view, None, risk, movements)
        found.append(comparisons)
    return found


def is_between_sources(match: Match, view: ResultsView) -> bool:
    """Whether the two sides are from different results, in a view of several."""
    if not view.has_sources or not match.base:
        return False
    return match.group.params.get(SOURCE) != match.base.params.get(SOURCE)


def geometric_mean(comparisons: Iterable[Comparison]) -> float | None:
    """The geometric mean of the ratios that are above zero."""
    logs = [math.log(comparison.ratio) for comparison in comparisons if comparison.ratio]
    return math.exp(mean(logs)) if logs else None


def groups_of(view: ResultsView, metrics: Sequence[str]) -> list[SampleGroup]:
    """The groups of these metrics. One that the campaign does not have is passed over."""
    known = metric_infos(view.plan)
    names = [name for name in metrics if name in known]
    return list(grouping.groups(view, names)) if names else []


def auxiliary_tasks(view: ResultsView, old: ResultsView | None = None) -> set[str]:
    """Tasks that run once beside others that are repeated, as builds and merges do. They can give no verdict.

    One that stands alone and has a metric with a direction is a benchmark, so a gate must not pass without it.
    """
    tasks: set[str] = set()
    repeated: set[str] = set()
    benchmarks: set[str] = set()
    for side in filter(None, (view, old)):
        plan = side.plan
        tasks.update(task.name for task in plan.tasks)
        needed = {need.task for need in plan.needs}
        has_direction = [any(metric.better for metric in settings.rules.metrics) for settings in plan.run_settings]
        for point in side.points:
            if plan.settings_of(point).most_runs > 1:
                repeated.add(plan.tasks[point.task].name)
            elif has_direction[point.run_settings] and not point.needs and point.task not in needed:
                benchmarks.add(plan.tasks[point.task].name)
    return tasks - repeated - benchmarks if repeated else set()


def worth_comparing(
    groups: Sequence[SampleGroup], asked: Collection[str], tasks_left_out: Collection[str]
) -> list[SampleGroup]:
    """Drops the groups of `tasks_left_out`, and if no metric was asked for, those with no direction.

    Those tasks stay if there are no others, and so does a metric that was asked for and that only they have.
    """
    if not asked:
        groups = [group for group in groups if group.info.better]
    metrics_of_other_tasks = {group.metric for group in groups if group.task not in tasks_left_out}
    if not metrics_of_other_tasks:
        return list(groups)
    only_theirs = set(asked) - metrics_of_other_tasks
    return [group for group in groups if group.task not in tasks_left_out or group.metric in only_theirs]


def _checked_metrics(metric: str | Sequence[str], view: ResultsView, old: ResultsView | None) -> list[str]:
    asked = list(dict.fromkeys([metric] if isinstance(metric, str) else metric))
    known = metric_infos(view.plan)
    if old:
        known |= metric_infos(old.plan)
    for name in asked:
        if name not in known:
            raise InputError(unknown("metric", name, known), Place("--metric"))
    return asked


def _default_metrics(view: ResultsView, old: ResultsView | None) -> list[str]:
    """Those with a direction. One that only the old results have is among them, so that its loss is seen."""
    names = directed(view.plan)
    if old:
        known = metric_infos(view.plan)
        names += [name for name in directed(old.plan) if name not in known]
    return names


def _quoted_texts(*expressions: str | None) -> set[str]:
    """The texts in these expressions, such as the name in `task == "build"`."""
    return {text for source in expressions for _, text in re.findall(r"""(["'])(.*?)\1""", source or "")}


def _against_the_best(view: ResultsView, groups: Sequence[SampleGroup], request: _CompareRequest) -> list[Comparison]:
    if request.where:
        groups = list(filter(request.where.holds_for, groups))
    groups = worth_comparing(groups, request.asked, request.tasks_left_out)
    ranked = _rankings_with_searches(view, groups) if view.has_searches else rankings(groups, view.plan)
    if not request.asked:
        ranked = [ranking for ranking in ranked if not all(map(_lacks_an_optional_metric, ranking.matches()))]
    ranked.sort(key=lambda ranking: request.metrics.index(ranking.groups[0].metric))
    return [comparison for comparisons in compare_rankings(ranked, view) for comparison in comparisons]


def _rankings_with_searches(view: ResultsView, groups: Sequence[SampleGroup]) -> list[Ranking]:
    from benchyard.analysis.comparisons.search_matches import rankings_of_finalists

    origins = [task.origin for task in view.plan.tasks]
    others = [group for group in groups if origins[group.point.task] not in ("searched", "needed")]
    return [*rankings_of_finalists(view, groups), *rankings(others, view.plan)]


def _selects_among_tried_points(view: ResultsView, condition: Where | None) -> bool:
    """One that reads only tasks, sites and `for_each` parameters selects whole searches."""
    if not condition:
        return False
    searched = {name for task in view.plan.tasks if task.search for name in {*task.names} - {*task.search.for_each}}
    return bool(condition.metrics) or not searched.isdisjoint(condition.names)


def _searches_to_old(view: ResultsView, old: ResultsView, metrics: Sequence[str], where: Where | None) -> list[Match]:
    from benchyard.analysis.comparisons.search_matches import WinnerPairs

    pairs = WinnerPairs(view, old)
    matches = pairs.matches(groups_of(view, metrics), groups_of(old, metrics))
    if where:
        matches = [match for match in matches if where.holds_for(match.group)]
    other_new = groups_of(pairs.other_new, metrics)
    other_old = groups_of(pairs.other_old, metrics)
    return matches + matching.to_old(other_new, other_old, view.plan, old.plan, where)


def _requested_matches(matches: Sequence[Match], request: _CompareRequest) -> list[Match]:
    """The matches that are worth comparing, metric by metric."""
    groups = worth_comparing([match.group for match in matches], request.asked, request.tasks_left_out)
    group_ids = set(map(id, groups))
    kept = [match for match in matches if id(match.group) in group_ids]
    if not request.asked:
        kept = [match for match in kept if not _lacks_an_optional_metric(match)]
    return sorted(kept, key=lambda match: request.metrics.index(match.group.metric))


def _lacks_an_optional_metric(match: Match) -> bool:
    """Whether runs passed, and none on either side gave a value."""
    if any(side.samples for side in match.sides):
        return False
    return all(side.passed or not side.run_count for side in match.sides)


def _testable_pairs(ranking: Ranking) -> int:
    if not any(map(is_testable, ranking.matches())):
        return 0
    repeated = sum(len(group.samples) > 1 for group in ranking.groups)
    return math.comb(repeated, 2)


def _compare_each(
    matches: Iterable[Match], view: ResultsView, old: ResultsView | None, risk: float, movements: MovementEstimator
) -> list[Comparison]:
    comparisons = []
    for match in matches:
        shared_journal = None if old or is_between_sources(match, view) else view.journal_state
        movement = movements.between(match.group, match.base) if match.base and is_testable(match) else None
        comparisons.append(compare_pair(match, shared_journal, risk, movement))
    return comparisons
