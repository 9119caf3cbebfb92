"""x"""

from collections.abc import Sequence

from msgspec.structs import replace

from benchyard.analysis.data import grouping, samples
from benchyard.analysis.data.snapshots import snapshot_of
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.stats.precision import _is_precise, batch_size, values_lacking
from benchyard.analysis.stats.summary import describe
from benchyard.model.plan import Adaptive, Point

_DRY_RUNS = 5


def _stopped_by_its_mean(view: ResultsView, run_id: str, group: samples.SampleGroup, goal: Adaptive) -> bool:
    """Whether the point's last run was made by a call whose goal was for the mean, and reached that goal."""
    snapshots = view.journal_state.snapshots
    if not snapshots or snapshots[snapshot_of(view.journal_state, run_id)].precision_of != "mean":
        return False
    figures = describe(group.values)
    mean = figures["mean"]
    high = figures["ci_high"]
    if not mean or high is None:
        return False
    return _is_precise((high - mean) / abs(mean), len(group.samples), goal)


def wanted_runs(view: ResultsView, point: Point, slots: int = 0) -> int:
    """The number of runs that the point has; or, once those are over and not enough, with its next batch."""
    goal = view.plan.settings_of(point).adaptive
    ids = view.journal_state.run_ids(view.plan, point)
    if not goal or len(ids) >= goal.max or not _are_over(view, ids):
        return len(ids)
    groups = filter(_yields_values, _groups(view, point, ids, goal))
    return len(ids) + batch_size(
        len(ids), max((values_lacking(group.values, goal) for group in groups), default=0), goal, slots
    )


def _are_over(view: ResultsView, ids: Sequence[str]) -> bool:
    return all(view.journal_state.status(run_id) in ("passed", "failed", "skipped") for run_id in ids)


def _groups(view: ResultsView, point: Point, ids: Sequence[str], goal: Adaptive) -> list[samples.SampleGroup]:
    """The values to judge. They are read through a plan with a fixed count, as a view of the real one would ask us."""
    run_settings = replace(view.plan.settings_of(point), repeat=len(ids), adaptive=None)
    plan = replace(view.plan, run_settings=[run_settings], points=[replace(point, run_settings=0)])
    groups = grouping.groups(ResultsView(view.path, plan, view.journal_state, plan.points), [goal.metric])
    return [group for group in groups if not _stopped_by_its_mean(view, ids[-1], group, goal)]


def _yields_values(group: samples.SampleGroup) -> bool:
    """Whether more runs can be expected to give more values."""
    return 2 * len(group.samples) >= group.run_count and group.samples[-1].repeat > group.run_count - _DRY_RUNS
