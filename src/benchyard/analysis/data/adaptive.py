"""Adaptive repeats: how many runs a point should have, judged by those in the journal. Pure."""

from collections.abc import Sequence

from benchyard.analysis.data.metric_info import metric_infos_of
from benchyard.analysis.data.samples import SampleGroup, groups_of_point
from benchyard.analysis.data.snapshots import snapshot_of
from benchyard.analysis.stats.precision import batch_size, is_precise, values_lacking
from benchyard.analysis.stats.summary import describe
from benchyard.model.plan import Adaptive, Plan, Point
from benchyard.store.state import JournalState

# A point is given up after so many runs in a row have given no value.
_MOST_RUNS_WITHOUT_VALUE = 5


def wanted_runs(plan: Plan, journal_state: JournalState, point: Point, slots: int = 0) -> int:
    """The number of runs that the point has; or, once those have ended and are not enough, with its next batch."""
    goal = plan.settings_of(point).adaptive
    run_ids = journal_state.run_ids(plan, point)
    made = len(run_ids)
    if not goal or made >= goal.max or not have_ended(journal_state, run_ids):
        return made
    groups = goal_groups(plan, journal_state, point, run_ids, goal)
    lacking = max((values_lacking(group.values, goal) for group in groups if yields_values(group)), default=0)
    return made + batch_size(made, lacking, goal, slots)


def have_ended(journal_state: JournalState, run_ids: Sequence[str]) -> bool:
    return all(journal_state.status(run_id) in ("passed", "failed", "skipped") for run_id in run_ids)


def goal_groups(
    plan: Plan, journal_state: JournalState, point: Point, run_ids: Sequence[str], goal: Adaptive
) -> list[SampleGroup]:
    """The samples of these runs that must reach the goal. A metric that is a table has a group for each row."""
    info = metric_infos_of(plan.settings_of(point))[goal.metric]
    outcomes = [journal_state.outcome(run_id) for run_id in run_ids]
    groups = groups_of_point(plan, point, outcomes, {goal.metric: info})
    return [group for group in groups if not _was_stopped_by_its_mean(journal_state, run_ids[-1], group, goal)]


def yields_values(group: SampleGroup) -> bool:
    """Whether more runs can be expected to give more values: half have given one, and so has a recent run."""
    if 2 * len(group.samples) < group.run_count:
        return False
    return group.samples[-1].repeat > group.run_count - _MOST_RUNS_WITHOUT_VALUE


def _was_stopped_by_its_mean(journal_state: JournalState, last_run_id: str, group: SampleGroup, goal: Adaptive) -> bool:
    """Whether the point's last run was made in a snapshot whose goal was for the mean, and reached that goal."""
    snapshots = journal_state.snapshots
    if not snapshots or snapshots[snapshot_of(journal_state, last_run_id)].precision_of != "mean":
        return False
    figures = describe(group.values)
    mean = figures["mean"]
    high = figures["ci_high"]
    if not mean or high is None:
        return False
    return is_precise((high - mean) / abs(mean), len(group.samples), goal)
