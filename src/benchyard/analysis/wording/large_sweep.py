"""The answer for a very large sweep in which each point ran once. It reads the runs directly, which is quicker."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from benchyard.analysis.data import bounds
from benchyard.analysis.data.labels import title
from benchyard.analysis.data.metric_info import metric_infos
from benchyard.analysis.data.samples import single_value
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.wording.phrases import best_title, listed
from benchyard.errors import shorten
from benchyard.model.plan import Point
from benchyard.model.records import Ended
from benchyard.text.units import counted, readable

# The full answer takes about a quarter of a second for this many points.
_MOST_POINTS_RANKED = 10_000
_LONGEST_NAME = 200


class _PassedRun(NamedTuple):
    """A point, and how its one run ended."""

    point: Point
    outcome: Ended


def is_large_sweep(view: ResultsView) -> bool:
    has_repeats = any(run_settings.most_runs > 1 for run_settings in view.plan.run_settings)
    return len(view.points) > _MOST_POINTS_RANKED and not has_repeats and not view.has_sources


def large_sweep_lines(view: ResultsView, metrics: Sequence[str]) -> list[str]:
    """The best point of each task in each metric that has a direction. The other metrics are named."""
    runs_by_task: dict[int, list[_PassedRun]] = defaultdict(list)
    for point in view.points:
        run = view.journal_state.outcome(point.run_id(1))
        if run and run.status == "passed":
            runs_by_task[point.task].append(_PassedRun(point, run))
    passed_count = sum(map(len, runs_by_task.values()))
    if not passed_count:
        return []

    lines = []
    not_covered = []
    for metric in metrics:
        of_metric = [line for runs in runs_by_task.values() for line in _on_best(view, runs, metric)]
        lines += of_metric
        if not of_metric:
            not_covered.append(metric)
    lines.append("Each point ran once, so a lead may be chance. To be sure, raise `repeat`.")
    if not_covered:
        lines.append(f"Not covered here: {listed(not_covered)}.")
    if passed_count < len(view.points):
        lines.append(f"Only {passed_count:,} of the {len(view.points):,} points have a result.")
    return lines


def _on_best(view: ResultsView, runs: Sequence[_PassedRun], metric: str) -> list[str]:
    """One line, or none if the metric has no direction or no single values."""
    info = metric_infos(view.plan)[metric]
    if not info.better:
        return []
    values = {}
    for position, run in enumerate(runs):
        value = single_value(run.outcome.metrics.get(metric))
        if value is not None:
            values[position] = value
    if not values:
        return []
    pick = max if info.better == "higher" else min
    best = pick(values, key=values.__getitem__)
    bound = bounds.of_run(view.plan, runs[best].point, runs[best].outcome).get(metric)
    value_text = bounds.marked(readable(values[best], info.unit), bound)
    name = shorten(title(view.plan, runs[best].point), _LONGEST_NAME)
    line = f"{best_title(metric, info)}, as measured: {name} ({value_text})."
    if equals := list(values.values()).count(values[best]) - 1:
        line += f" It ties with {counted(equals, 'other point')}."
    return [line]
