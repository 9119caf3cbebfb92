"""What `compare` takes of a search. Most tried points ran once, and those that look best were partly lucky."""

import dataclasses
from collections.abc import Sequence

from benchyard.analysis.comparisons.matching import Match
from benchyard.analysis.comparisons.rankings import Ranking, ranked
from benchyard.analysis.data.labels import varying_names
from benchyard.analysis.data.samples import SampleGroup
from benchyard.analysis.data.search_shortlist import shortlist
from benchyard.analysis.data.searches import searches, winners
from benchyard.analysis.data.view import ResultsView
from benchyard.model.plan import Point
from benchyard.text.values import label


def rankings_of_finalists(view: ResultsView, groups: Sequence[SampleGroup]) -> list[Ranking]:
    """For each search and metric, a ranking of those of these groups that are its finalists'."""
    found = []
    for search in searches(view.plan, view.points):
        digests = {point.digest for point in search.finalists}
        by_metric: dict[tuple[str, str], list[SampleGroup]] = {}
        for group in groups:
            if group.point.digest in digests:
                by_metric.setdefault(_metric_and_row(group), []).append(group)
        found += [ranked(tuple(varying_names(part)), part) for part in by_metric.values() if len(part) > 1]
    return found


class WinnerPairs:
    """Sets the winner of each search against that of the old results, which may be another point.

    A front has no one winner, so its finalists are left to meet the same points.
    """

    def __init__(self, view: ResultsView, old: ResultsView) -> None:
        new_winners = _winners(view)
        old_winners = _winners(old)
        shared = [key for key in new_winners if key in old_winners]
        self._old_digests = {new_winners[key].digest: old_winners[key].digest for key in shared}
        # The points that are left to be matched with the same points.
        self.other_new = _without_searches_of(view, [new_winners[key] for key in shared])
        self.other_old = _without_searches_of(old, [old_winners[key] for key in shared])

    def matches(self, new_groups: Sequence[SampleGroup], old_groups: Sequence[SampleGroup]) -> list[Match]:
        bases = {(group.point.digest, _metric_and_row(group)): group for group in old_groups}
        matches = []
        for group in new_groups:
            if group.point.digest in self._old_digests:
                base = bases.get((self._old_digests[group.point.digest], _metric_and_row(group)))
                if base:
                    axes = [name for name in varying_names([group, base]) if name not in ("task", "site")]
                    matches.append(Match(group, base, tuple(axes)))
        return matches


def _metric_and_row(group: SampleGroup) -> tuple[str, str]:
    return group.metric, repr(group.params.get(group.info.by or ""))


def _winners(view: ResultsView) -> dict[tuple[str, str | None, str], Point]:
    """Of the searches with one objective. A lone task is named after its file, so its name is left out."""
    found = {}
    for search in searches(view.plan, view.points):
        if len(search.settings.objectives) == 1:
            task = view.plan.tasks[search.task].name if len(view.plan.tasks) > 1 else ""
            for winner in winners(view.plan, view.journal_state, search):
                found[task, search.site, label(search.fixed)] = winner
    return found


def _without_searches_of(view: ResultsView, points: Sequence[Point]) -> ResultsView:
    dropped: set[str] = set()
    for search in searches(view.plan, view.points):
        if any(point in search.finalists for point in points):
            dropped.update(point.digest for point in search.tried)
    return shortlist(dataclasses.replace(view, points=[point for point in view.points if point.digest not in dropped]))
