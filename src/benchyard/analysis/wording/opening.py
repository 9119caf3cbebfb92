"""The sentences with which results open: in the terminal, the report, a notebook and a pull request's comment."""

import dataclasses
from collections.abc import Sequence

from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.wording.answer import answer
from benchyard.analysis.wording.feature_answer import FeatureAnswer


def opening(view: ResultsView, metrics: Sequence[str] = ()) -> list[str]:
    """The answer, as lines of plain text. `metrics` are those that the user asked for."""
    lines: list[str] = []
    replaced_tasks: set[str] = set()
    for feature_answer in _feature_answers(view, metrics):
        lines += feature_answer.lines
        replaced_tasks.update(feature_answer.replaced_tasks)
    points = [point for point in view.points if view.plan.tasks[point.task].name not in replaced_tasks]
    if len(points) < len(view.points):
        view = dataclasses.replace(view, points=points)
    return lines + answer(view, metrics, every_metric=True)


def _feature_answers(view: ResultsView, metrics: Sequence[str]) -> list[FeatureAnswer]:
    """The sentences of the features that this campaign uses. Each is imported only if it is used."""
    found: list[FeatureAnswer] = []
    return found
