"""What is better, by how much, and how sure that is. The intervals of one call all hold together, 95 times in 100."""

import math
import re
from collections.abc import Collection, Iterable, Sequence

from benchyard.analysis.comparisons import matching, rankings
from benchyard.analysis.comparisons.comparison import Comparison
from benchyard.analysis.comparisons.matching import Match
from benchyard.analysis.comparisons.movement import Movements
from benchyard.analysis.comparisons.pair import compare_pair, is_testable
from benchyard.analysis.comparisons.rankings import Ranking
from benchyard.analysis.data import grouping, metric_info
from benchyard.analysis.data.samples import SampleGroup
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.data.where import Where
from benchyard.analysis.stats.estimates import RISK
from benchyard.analysis.stats.summary import mean
from benchyard.errors import InputError, Place, unknown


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
    asked = list(dict.fromkeys([metric] if isinstance(metric, str) else metric))
    if old and baseline is not None:
        raise InputError("give either two results or a baseline, not both.", Place("--baseline"))
    known = metric_info.metric_infos(view.plan) | (metric_info.metric_infos(old.plan) if old else {})
    for name in asked:
        if name not in known:
            raise InputError(unknown("metric", name, known), Place("--metric"))
    metrics = asked or _directed(view, old)
    chosen = None if where is None else Where(view.plan, where)
    groups = groups_of(view, metrics)
    if chosen and not old and not any(chosen(group.task, group.site, group.params) for group in groups):
        raise chosen.unmet()
    unasked_tasks = chores(view, old) - _quoted(where, baseline)

    if baseline is None and not old:
        groups = [group for group in groups if not chosen or chosen(group.task, group.site, group.params)]
        contests = rankings.rankings(worth_comparing(groups, asked, unasked_tasks), view.plan)
        if not asked:
            contests = [each for each in contests if not all(map(_lacks_an_optional_metric, each.matches()))]
        contests.sort(key=lambda contest: metrics.index(contest.groups[0].metric))
        return [each for results in settled(contests, view) for each in results]

    if old:
        matches = matching.to_old(groups, groups_of(old, metrics), (view.plan, old.plan), chosen)
        if chosen and not matches:
            raise chosen.unmet()
    else:
        matches = matching.to_baseline(groups, Where(view.plan, baseline or "", "--baseline"), chosen)
    kept = {id(group) for group in worth_comparing([match.group for match in matches], asked, unasked_tasks)}
    matches = [match for match in matches if id(match.group) in kept]
    if not asked:
        matches = [match for match in matches if not _lacks_an_optional_metric(match)]
    matches.sort(key=lambda match: metrics.index(match.group.metric))
    risk = RISK / max(1, sum(map(is_testable, matches)))
    return contrasts(matches, view, old, risk, Movements(matches, view, old))


def contrasts(
    matches: Iterable[Match], view: ResultsView, old: ResultsView | None, risk: float, movements: Movements
) -> list[Comparison]:
    found = []
    for match in matches:
        movement = movements.between(match.group, match.base) if match.base and is_testable(match) else None
        found.append(compare_pair(match, None if old else view.journal_state, risk, movement))
    return found


def geometric_mean(comparisons: Iterable[Comparison]) -> float | None:
    """Of the ratios that are above zero."""
    logs = [math.log(each.ratio) for each in comparisons if each.ratio]
    return math.exp(mean(logs)) if logs else None


def groups_of(view: ResultsView, metrics: Sequence[str]) -> list[SampleGroup]:
    """Of those of the metrics that the campaign has."""
    known = metric_info.metric_infos(view.plan)
    names = [name for name in metrics if name in known]
    return list(grouping.groups(view, names)) if names else []


def _directed(view: ResultsView, old: ResultsView | None) -> list[str]:
    """A metric that only the old results have is among them, so that its loss is seen."""
    names = metric_info.directed(view.plan)
    if old:
        known = metric_info.metric_infos(view.plan)
        names += [name for name in metric_info.directed(old.plan) if name not in known]
    return names


def _quoted(*expressions: str | None) -> set[str]:
    """The texts in these expressions, such as the name in `task == "build"`."""
    return {text for source in expressions for _, text in re.findall(r"""(["'])(.*?)\1""", source or "")}


def chores(view: ResultsView, old: ResultsView | None = None) -> set[str]:
    """Tasks that run once beside others that are repeated, as builds and merges do. They can give no verdict.

    One that stands alone and has a metric with a direction is a benchmark, so a gate must not pass without it.
    """
    benchmarks: set[str] = set()
    tasks: set[str] = set()
    repeated: set[str] = set()
    for side in filter(None, (view, old)):
        plan = side.plan
        tasks.update(task.name for task in plan.tasks)
        needed = {need.task for need in plan.needs}
        directed = [any(metric.better for metric in run_settings.rules.metrics) for run_settings in plan.run_settings]
        for point in side.points:
            if plan.settings_of(point).most_runs > 1:
                repeated.add(plan.tasks[point.task].name)
            elif directed[point.run_settings] and not point.needs and point.task not in needed:
                benchmarks.add(plan.tasks[point.task].name)
    return tasks - repeated - benchmarks if repeated else set()


def worth_comparing(
    groups: Sequence[SampleGroup], asked: Collection[str], unasked_tasks: Collection[str]
) -> list[SampleGroup]:
    """Without what has no direction, and without `unasked_tasks`, unless only they have a metric that was asked for."""
    if not asked:
        groups = [group for group in groups if group.info.better]
    elsewhere = {group.metric for group in groups if group.task not in unasked_tasks}
    if not elsewhere:
        return list(groups)
    only_theirs = {name for name in asked if name not in elsewhere}
    return [group for group in groups if group.task not in unasked_tasks or group.metric in only_theirs]


def _lacks_an_optional_metric(match: Match) -> bool:
    """Whether runs passed, and none on either side gave a value."""
    sides = [side for side in (match.group, match.base) if side]
    return not any(side.samples for side in sides) and all(side.passed or not side.run_count for side in sides)


def settled(contests: Sequence[Ranking], view: ResultsView) -> list[list[Comparison]]:
    """For each contest, its points against the best one.

    The best was picked by the data, so any pair could have been shown, and each takes a share of the risk.
    """
    sizes = (sum(len(g.samples) > 1 for g in each.groups) for each in contests if any(map(is_testable, each.matches())))
    risk = RISK / max(1, sum(math.comb(size, 2) for size in sizes))
    movements = Movements([match for contest in contests for match in contest.matches()], view)
    found = []
    for contest in contests:
        results = contrasts(contest.matches(), view, None, risk, movements)
        # Outliers, or rounds that only one was in, can put a point first that loses round by round.
        if winners := [each for each in results if each.verdict == "better"]:
            best = min(winners, key=lambda each: each.worse_by).group
            again = Ranking(contest.axes, [best, *(group for group in contest.groups if group is not best)])
            results = contrasts(again.matches(), view, None, risk, movements)
        found.append(results)
    return found
