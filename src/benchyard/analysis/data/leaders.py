"""The best points by a metric, with their runs. They are all that `summary --sort --top` needs of a large sweep."""

import functools
import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from benchyard.analysis.data.metric_info import Goal, metric_infos_of
from benchyard.analysis.data.ordering import LineCounts
from benchyard.analysis.data.samples import single_value
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.stats.summary import median
from benchyard.model.plan import Plan, Point
from benchyard.model.records import Ended
from benchyard.store.state import JournalState

# Each task has as many leaders as have this many runs between them, but within the next two limits.
_RUNS_PER_TASK = 2000
_FEWEST_PER_TASK = 10
_MOST_PER_TASK = 100


class Leaders(msgspec.Struct, frozen=True):
    """Each task's best points by one goal."""

    # In the plan's order.
    points: list[Point]
    # By the point's digest.
    outcomes: dict[str, list[Ended | None]]
    # Those of their runs that have missed an expectation, by their ids.
    misses: dict[str, Ended]
    # Of all the points, the leaders and the others.
    line_counts: LineCounts


@dataclass(frozen=True)
class LeadersView(ResultsView):
    """A view of leaders, for a table of summaries. It has no journal, and so knows only how their runs ended."""

    leaders: Leaders

    @classmethod
    def of(cls, path: Path, plan: Plan, leaders: Leaders) -> "LeadersView":
        return cls(path, plan, JournalState(), leaders.points, leaders)

    def outcomes(self, point: Point) -> list[Ended | None]:
        return self.leaders.outcomes[point.digest]

    def misses(self) -> Mapping[str, Ended]:
        return self.leaders.misses


def leaders_per_task(plan: Plan, metric: str) -> int:
    """0 where a line of the table is not simply a point: with a search, or if the metric is a table."""
    if any(task.search for task in plan.tasks):
        return 0
    if any(own.name == metric and own.by for settings in plan.run_settings for own in settings.rules.metrics):
        return 0
    most_runs = max((settings.most_runs for settings in plan.run_settings), default=1)
    return min(_MOST_PER_TASK, max(_FEWEST_PER_TASK, _RUNS_PER_TASK // most_runs))


class LeaderFinder:
    """Finds the leaders of a view, for one goal after another."""

    def __init__(self, view: ResultsView) -> None:
        self._view = view

    @functools.cached_property
    def _passed(self) -> list[list[Ended]]:
        """For each point of the view."""
        outcomes = map(self._view.counted_outcomes, self._view.points)
        return [[run for run in of_point if run and run.status == "passed"] for of_point in outcomes]

    def find(self, goal: Goal) -> Leaders:
        view = self._view
        has_metric = [goal.metric in metric_infos_of(settings) for settings in view.plan.run_settings]
        sign = goal.info.worse_sign
        # By task, and then by the position of the point.
        losses: defaultdict[int, dict[int, float]] = defaultdict(dict)
        valueless = 0
        for position, (point, passed) in enumerate(zip(view.points, self._passed, strict=True)):
            if not has_metric[point.run_settings]:
                continue
            value = _median_of(goal.metric, passed)
            if value is None:
                valueless += 1
            else:
                losses[point.task][position] = sign * value
        count = leaders_per_task(view.plan, goal.metric)
        positions = []
        for of_task in losses.values():
            positions += heapq.nsmallest(count, of_task, key=of_task.__getitem__)
        points = [view.points[position] for position in sorted(positions)]
        outcomes = {point.digest: view.outcomes(point) for point in points}
        ids = {run.id for of_point in outcomes.values() for run in of_point if run}
        misses = {run_id: run for run_id, run in view.misses().items() if run_id in ids}
        return Leaders(points, outcomes, misses, LineCounts(valueless + sum(map(len, losses.values())), valueless))


def _median_of(metric: str, passed: Sequence[Ended]) -> float | None:
    if len(passed) == 1:
        return single_value(passed[0].metrics.get(metric))
    values = [single_value(run.metrics.get(metric)) for run in passed]
    known = [value for value in values if value is not None]
    return median(known).value if known else None
