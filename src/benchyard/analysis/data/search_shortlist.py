"""The few points of each search that tables show unasked, and the metrics that a search is about."""

import dataclasses

from benchyard.analysis.data.metric_info import MetricInfo, metric_infos
from benchyard.analysis.data.searches import Search, final_ids, observe, search_ids, searches
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.optimiser.finalists import best_first, choose_finalists
from benchyard.analysis.optimiser.problem import Observation
from benchyard.errors import Place
from benchyard.model.plan import Point
from benchyard.model.search import SearchSettings
from benchyard.text.expressions import Expression

# How many points are shown of a search that has no feasible one.
_MOST_INFEASIBLE = 5


def shortlist(view: ResultsView) -> ResultsView:
    """Of each search only the finalists, best first, and what they need. Other tasks keep all their points."""
    if view.has_sources:
        by_digest = {point.digest: point for point in view.points}
        kept = [f"{source}:{point.digest}" for source, own in view.sources().items() for point in shortlist(own).points]
        return dataclasses.replace(view, points=[by_digest[digest] for digest in kept])
    plan = view.plan
    shown = [point for search in searches(plan, view.points) for point in _shortlisted(view, search)]
    shown += [point for point in view.points if plan.tasks[point.task].origin not in ("searched", "needed")]
    needed: set[int] = set()
    waiting = list(shown)
    while waiting:
        for need in waiting.pop().needs:
            new = set(plan.needs[need].points) - needed
            needed |= new
            waiting += [plan.points[index] for index in new]
    digests = {plan.points[index].digest for index in needed}
    shown += [point for point in view.points if plan.tasks[point.task].origin == "needed" and point.digest in digests]
    return dataclasses.replace(view, points=shown)


def search_observations(view: ResultsView, search: Search) -> list[Observation]:
    """What each tried point gave during the search."""
    return [observe(view.plan, view.journal_state, point, search_ids(view.plan, point)) for point in search.tried]


def final_observations(view: ResultsView, search: Search) -> list[Observation]:
    """What each finalist gave in its final runs."""
    return [observe(view.plan, view.journal_state, point, final_ids(view.plan, point)) for point in search.finalists]


def nearest_first(observations: list[Observation]) -> list[int]:
    """The positions of the points that have figures: first those that break the fewest constraints, by least."""

    def breach(position: int) -> tuple[int, list[float]]:
        broken = [excess for excess in observations[position].excesses if excess > 0]
        return len(broken), broken

    measured = [position for position, observation in enumerate(observations) if observation.objectives is not None]
    return sorted(measured, key=breach)


def search_metrics(view: ResultsView, settings: SearchSettings) -> dict[str, MetricInfo]:
    """The objectives, each with the search's direction, and then the other metrics that the constraints read."""
    known = metric_infos(view.plan)
    infos = {}
    for objective in settings.objectives:
        infos[objective.metric] = dataclasses.replace(
            known.get(objective.metric, MetricInfo()), better=objective.better
        )
    for source in settings.constraints:
        for name in sorted(Expression(source, Place("subject_to")).names & known.keys()):
            infos.setdefault(name, known[name])
    return infos


def _shortlisted(view: ResultsView, search: Search) -> list[Point]:
    """Until a search has finalists, the points that would be."""
    if search.finalists:
        ranked = best_first(final_observations(view, search))
        positions = dict.fromkeys([*ranked, *range(len(search.finalists))])
        return [search.finalists[position] for position in positions]
    observations = search_observations(view, search)
    leaders = (
        choose_finalists(observations, search.settings.finalists) or nearest_first(observations)[:_MOST_INFEASIBLE]
    )
    return [search.tried[position] for position in leaders] or search.tried[:_MOST_INFEASIBLE]
