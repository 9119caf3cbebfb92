"""The searches in some results: the points that each has tried, its finalists and its winners. Pure.

A finalist is a tried point that has been given further runs, its *final runs*. They are its last repeats.
"""

import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from benchyard.analysis.data.samples import single_value
from benchyard.analysis.optimiser.finalists import best_first, pareto_front
from benchyard.analysis.optimiser.problem import Levels, Observation
from benchyard.analysis.stats.summary import median
from benchyard.errors import InputError, Place
from benchyard.model.plan import Plan, Point
from benchyard.model.search import SearchSettings
from benchyard.store.state import JournalState
from benchyard.text.expressions import Expression
from benchyard.text.values import Value, from_json, label

# For a constraint that is broken by an amount too small to tell, as `a < b` is where both are equal.
_SMALLEST_EXCESS = 1e-12


@dataclass
class Search:
    """One search. A task has one for each value of its `for_each` parameters, and perhaps for each site."""

    task: int  # its position in the plan
    settings: SearchSettings
    site: str | None  # None unless each site has searches of its own
    fixed: dict[str, Any]  # the values of the `for_each` parameters
    tried: list[Point] = field(default_factory=list)  # in the order in which they were chosen
    finalists: list[Point] = field(default_factory=list)  # some of `tried`, in the same order


def searches(plan: Plan, points: Iterable[Point] | None = None) -> list[Search]:
    """Those that have any of these points, or of the plan's. Each has only the given points."""
    if not any(task.search for task in plan.tasks):
        return []
    found: dict[tuple[int, str | None, str], Search] = {}
    if points is None:
        points = plan.points
    for point in points:
        settings = plan.tasks[point.task].search
        if not settings:
            continue
        params = plan.params(point)
        fixed = {name: params.get(name) for name in settings.for_each}
        site = point.site if settings.per_site else None
        key = (point.task, site, label(fixed))
        if key not in found:
            found[key] = Search(point.task, settings, site, fixed)
        found[key].tried.append(point)
        if plan.settings_of(point).final_runs:
            found[key].finalists.append(point)
    return list(found.values())


def search_ids(plan: Plan, point: Point) -> list[str]:
    """The runs by which the search judged the point."""
    settings = plan.settings_of(point)
    return plan.run_ids(point)[: settings.repeat - settings.final_runs]


def final_ids(plan: Plan, point: Point) -> list[str]:
    """The runs that measure a finalist again. Any other point has none."""
    settings = plan.settings_of(point)
    return plan.run_ids(point)[settings.repeat - settings.final_runs :]


def have_ended(journal_state: JournalState, run_ids: Iterable[str]) -> bool:
    return all(journal_state.status(run_id) in ("passed", "failed", "skipped") for run_id in run_ids)


def medians(journal_state: JournalState, run_ids: Sequence[str]) -> dict[str, float] | None:
    """Of each metric that all these runs have. None unless they have all passed."""
    values: dict[str, list[float]] = {}
    for run_id in run_ids:
        outcome = journal_state.outcome(run_id)
        if not outcome or outcome.status != "passed":
            return None
        for metric, stored in outcome.metrics.items():
            value = single_value(stored)
            if value is not None:
                values.setdefault(metric, []).append(value)
    return {metric: median(found).value for metric, found in values.items() if len(found) == len(run_ids)}


def observe(
    plan: Plan, journal_state: JournalState, point: Point, run_ids: Sequence[str], levels: Levels = ()
) -> Observation:
    """What these runs of a searched point come to. It has no objectives unless all passed and have the metrics."""
    settings = plan.tasks[point.task].search
    assert settings
    figures = medians(journal_state, run_ids)
    if figures is None or any(objective.metric not in figures for objective in settings.objectives):
        return Observation(levels, None)
    objectives = []
    for objective in settings.objectives:
        figure = figures[objective.metric]
        objectives.append(figure if objective.better == "lower" else -figure)
    if not settings.constraints:
        return Observation(levels, tuple(objectives))
    params = dict(zip(plan.tasks[point.task].names, point.values, strict=True))
    scope = {name: from_json(value) for name, value in (settings.values | params | figures).items()}
    try:
        excesses = tuple(_excess(source, scope) for source in settings.constraints)
    except InputError:  # a metric is missing, or the like
        return Observation(levels, None)
    return Observation(levels, tuple(objectives), excesses)


def winners(plan: Plan, journal_state: JournalState, search: Search) -> list[Point]:
    """The best finalist by its final runs alone; or with several objectives, the front of the finalists.

    It is empty while any final run has not ended, and if every finalist has failed or broken a constraint.
    """
    run_ids = [final_ids(plan, point) for point in search.finalists]
    if not all(have_ended(journal_state, ids) for ids in run_ids):
        return []
    observations = [
        observe(plan, journal_state, point, ids) for point, ids in zip(search.finalists, run_ids, strict=True)
    ]
    positions = best_first(observations)[:1] if len(search.settings.objectives) == 1 else pareto_front(observations)
    return [search.finalists[position] for position in positions]


def has_failed(plan: Plan, journal_state: JournalState, points: Sequence[Point], missed_ids: Collection[str]) -> bool:
    """Whether the search of any of these points has no winner, or a follower was skipped for want of a build.

    A winner fails it too if any of its final runs is among those that have missed an expectation.
    """
    digests = {point.digest for point in points}
    for search in searches(plan):
        if not any(point.digest in digests for point in search.tried):
            continue
        found = winners(plan, journal_state, search)
        if not found or any(run_id in missed_ids for point in found for run_id in final_ids(plan, point)):
            return True
    for point in points:
        if plan.tasks[point.task].origin == "follower":
            outcomes = map(journal_state.outcome, plan.run_ids(point))
            if any(outcome and outcome.cause == "dependency" for outcome in outcomes):
                return True
    return False


def _excess(source: str, scope: Mapping[str, Value]) -> float:
    """By how much a constraint is broken. It is zero or less if it holds."""
    constraint = _parsed(source)
    holds = bool(constraint.evaluate(scope))
    differences = []
    for lesser, greater in _inequalities(source):
        low = lesser.evaluate(scope)
        high = greater.evaluate(scope)
        if isinstance(low, int | float) and isinstance(high, int | float):
            differences.append(float(low - high))
    if not differences:
        return -1.0 if holds else 1.0
    return min(max(differences), 0.0) if holds else max(*differences, _SMALLEST_EXCESS)


@functools.lru_cache(256)
def _parsed(source: str) -> Expression:
    return Expression(source, Place("subject_to"))


@functools.lru_cache(256)
def _inequalities(source: str) -> list[tuple[Expression, Expression]]:
    return _parsed(source).inequalities()
