"""What a search has come to: its winners, and how each finalist stands against them. Only final runs count."""

import dataclasses
import enum
import math
from collections.abc import Iterator
from dataclasses import dataclass

from benchyard.analysis.comparisons.compare_results import compare_matches
from benchyard.analysis.comparisons.comparison import Comparison
from benchyard.analysis.comparisons.matching import Match
from benchyard.analysis.data.metric_info import MetricInfo
from benchyard.analysis.data.samples import SampleGroup, groups_of_point
from benchyard.analysis.data.search_shortlist import final_observations, search_metrics, search_observations
from benchyard.analysis.data.searches import Search, final_ids, have_ended, searches, winners
from benchyard.analysis.data.view import SOURCE, ResultsView, Row
from benchyard.analysis.optimiser.finalists import best_first, is_no_worse
from benchyard.analysis.optimiser.problem import Observation
from benchyard.analysis.stats.student import RISK
from benchyard.analysis.stats.summary import median
from benchyard.model.plan import Point


class Standing(enum.StrEnum):
    """Where a point stands in its search."""

    WINNER = "winner"  # or on the front
    TIED = "tied"  # the final runs cannot tell it from a winner
    BEHIND = "behind"
    INFEASIBLE = "infeasible"  # its final runs break a constraint
    FAILED = "failed"  # a final run failed, or lacks a metric
    PENDING = "pending"  # final runs of the search are still to come
    TRIED = "tried"  # no finalist


@dataclass(frozen=True)
class Finalist:
    """A point that was measured again."""

    point: Point
    standing: Standing
    # Of the final runs, for each metric of the search.
    groups: dict[str, SampleGroup]
    # In each objective, against each winner that is no worse in any.
    comparisons: list[Comparison]


@dataclass(frozen=True)
class SearchOutcome:
    """One search, with all its points, whichever of them were asked for."""

    source: str | None  # the name of its results, if several were opened
    view: ResultsView  # of those results alone
    search: Search
    metrics: dict[str, MetricInfo]  # the objectives first
    observations: list[Observation]  # of `search.tried`, during the search
    finalists: list[Finalist]  # best first

    @property
    def task(self) -> str:
        return self.view.plan.tasks[self.search.task].name

    @property
    def objectives(self) -> list[str]:
        return [objective.metric for objective in self.search.settings.objectives]

    @property
    def is_over(self) -> bool:
        """Whether all the searches of its task have ended."""
        return self.view.journal_state.searched(self.task).is_over

    def with_standing(self, standing: Standing) -> list[Finalist]:
        return [finalist for finalist in self.finalists if finalist.standing is standing]


def search_outcomes(view: ResultsView) -> Iterator[SearchOutcome]:
    """Of each search that has a point in the view."""
    sources: dict[str | None, ResultsView] = dict(view.sources().items()) if view.has_sources else {None: view}
    for source, own in sources.items():
        digests = {point.digest for point in own.points}
        whole = dataclasses.replace(own, points=own.plan.points)
        for search in searches(own.plan):
            if any(point.digest in digests for point in search.tried):
                metrics = search_metrics(whole, search.settings)
                observations = search_observations(whole, search)
                yield SearchOutcome(source, whole, search, metrics, observations, _finalists(whole, search, metrics))


def standings(view: ResultsView) -> dict[str, Standing]:
    """Of each searched point, by the digest that it has in this view."""
    found: dict[str, Standing] = {}
    for outcome in search_outcomes(view):
        prefix = "" if outcome.source is None else f"{outcome.source}:"
        found |= {prefix + point.digest: Standing.TRIED for point in outcome.search.tried}
        found |= {prefix + finalist.point.digest: finalist.standing for finalist in outcome.finalists}
    return found


def winner_rows(outcome: SearchOutcome) -> Iterator[Row]:
    """The rows of `Results.winners`."""
    plan = outcome.view.plan
    for winner in outcome.with_standing(Standing.WINNER):
        medians = {name: median(group.values) for name, group in winner.groups.items() if group.samples}
        tied = [
            plan.params(finalist.point)
            for finalist in outcome.with_standing(Standing.TIED)
            if any(comparison.base and comparison.base.point == winner.point for comparison in finalist.comparisons)
        ]
        row = {
            "task": outcome.task,
            "site": winner.point.site,
            "params": plan.params(winner.point),
            "metrics": {name: middle.value for name, middle in medians.items()},
            "intervals": {
                name: None if middle.is_range else [middle.low, middle.high] for name, middle in medians.items()
            },
            "n": len(final_ids(plan, winner.point)),
            "tied": tied,
        }
        yield row if outcome.source is None else {SOURCE: outcome.source, **row}


def _finalists(view: ResultsView, search: Search, metrics: dict[str, MetricInfo]) -> list[Finalist]:
    observations = final_observations(view, search)
    groups = [_final_groups(view, point, metrics) for point in search.finalists]
    is_complete = all(have_ended(view.journal_state, final_ids(view.plan, point)) for point in search.finalists)
    winning = [search.finalists.index(point) for point in winners(view.plan, view.journal_state, search)]
    ranked = best_first(observations)
    # The winner was picked by these runs, so any pair could have been shown, and each takes a share of the risk.
    risk = RISK / max(1, math.comb(len(ranked), 2) * len(search.settings.objectives))
    finalists = []
    for position in dict.fromkeys([*ranked, *range(len(observations))]):
        objectives = observations[position].objectives
        comparisons = []
        if not is_complete:
            standing = Standing.PENDING
        elif position in winning:
            standing = Standing.WINNER
        elif objectives is None:
            standing = Standing.FAILED
        elif position not in ranked:
            standing = Standing.INFEASIBLE
        else:
            matches = [
                Match(groups[position][objective.metric], groups[winner][objective.metric])
                for winner in winning
                if is_no_worse(observations[winner].objectives or (), objectives)
                for objective in search.settings.objectives
            ]
            comparisons = compare_matches(matches, view, risk)
            is_beaten = any(comparison.is_surely_worse for comparison in comparisons)
            standing = Standing.BEHIND if is_beaten else Standing.TIED
        finalists.append(Finalist(search.finalists[position], standing, groups[position], comparisons))
    return finalists


def _final_groups(view: ResultsView, point: Point, metrics: dict[str, MetricInfo]) -> dict[str, SampleGroup]:
    return {group.metric: group for group in groups_of_point(view.plan, point, view.outcomes(point), metrics)}
