"""The sentences with which results open: in the terminal, the report, a notebook and a pull request's comment."""

import dataclasses
from collections.abc import Sequence

from benchyard.analysis.comparisons.comparison import Comparison
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.data.where import Where
from benchyard.analysis.wording.answer import answer, answer_of_comparisons
from benchyard.analysis.wording.feature_answer import FeatureAnswer


def opening(
    view: ResultsView, metrics: Sequence[str] = (), where: Where | None = None, also_shown: Sequence[str] = ()
) -> list[str]:
    """The answer, as lines of plain text. `metrics` are those that the user asked for.

    `where` picks rows of tables. The metrics `also_shown` are named, though they are not ranked.
    """
    lines, other_tasks = _lines_of_features(view, metrics)
    return lines + answer(other_tasks, metrics, where, also_shown)


def opening_of_comparisons(view: ResultsView, metrics: Sequence[str], comparisons: Sequence[Comparison]) -> list[str]:
    """The answer above a table that compares variants with the best of them."""
    lines, other_tasks = _lines_of_features(view, metrics)
    tasks = {view.plan.tasks[point.task].name for point in other_tasks.points}
    of_other_tasks = [comparison for comparison in comparisons if comparison.group.task in tasks]
    return lines + answer_of_comparisons(other_tasks, of_other_tasks)


def _lines_of_features(view: ResultsView, metrics: Sequence[str]) -> tuple[list[str], ResultsView]:
    """The features' own lines, and a view of the tasks that are left for the general answer."""
    lines: list[str] = []
    replaced_tasks: set[str] = set()
    for feature_answer in _feature_answers(view, metrics):
        lines += feature_answer.lines
        replaced_tasks.update(feature_answer.replaced_tasks)
    points = [point for point in view.points if view.plan.tasks[point.task].name not in replaced_tasks]
    if len(points) < len(view.points):
        view = dataclasses.replace(view, points=points)
    return lines, view


def _feature_answers(view: ResultsView, metrics: Sequence[str]) -> list[FeatureAnswer]:
    """The sentences of the features that this campaign uses. Each is imported only if it is used."""
    found: list[FeatureAnswer] = []
    if view.may_test_hosts:
        from benchyard.analysis.wording.hosts_answer import hosts_answer

        found.append(hosts_answer(view))
    if view.has_searches:
        from benchyard.analysis.wording.search_answer import search_answer

        found.append(search_answer(view))
    return found
