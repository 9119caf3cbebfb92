"""Finds the results to measure again because a git revision that they are compared with has moved.

Peers are points that differ only in their revisions. If a campaign lists `main` and `topic`, and `topic` gets a new
commit, `main` is measured again too. A machine's speed varies from day to day, and that cancels only among runs that
are interleaved.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable

from benchyard.analysis.data.snapshots import snapshot_of
from benchyard.errors import ResultsError
from benchyard.model.plan import Plan, Point, Task
from benchyard.store.folder import Folder
from benchyard.store.state import JournalState

# The revisions that a task lists by name: each parameter and value, with its tree.
_Listed = frozenset[tuple[str, str, str]]


def to_measure_again(plan: Plan, journal_state: JournalState, folder: Folder, selected: Iterable[int]) -> list[str]:
    """The ids of the runs to reset, among those of the selected points."""
    if not any(map(_listed, plan.tasks)):
        return []
    needed_tasks = {need.task for need in plan.needs}
    peers: defaultdict[str | None, list[Point]] = defaultdict(list)
    for index in selected:
        point = plan.points[index]
        is_build = point.task in needed_tasks and plan.settings_of(point).most_runs == 1
        if not is_build and any(not revision.in_range for revision in plan.revisions_of(point).values()):
            peers[plan.peer_key(point)].append(point)

    @functools.cache
    def listed_in(definition: str) -> dict[str, _Listed] | None:
        """What each task of an earlier definition listed. None if its plan cannot be read."""
        try:
            return {task.name: _listed(task) for task in folder.plan(journal_state, definition).tasks}
        except ResultsError:
            return None

    def has_moved_since(run_id: str, task: Task) -> bool:
        """Whether a revision has moved since the run was made. To add one, or to remove one, is not a move."""
        then = listed_in(journal_state.snapshots[snapshot_of(journal_state, run_id)].definition)
        if then is None:
            return True
        now = _listed(task)
        before = then.get(task.name, now)
        return bool(now - before and before - now)

    outdated = []
    for points in peers.values():
        outdated += _outdated(plan, journal_state, points, has_moved_since)
    return outdated


def _outdated(
    plan: Plan, journal_state: JournalState, peers: list[Point], has_moved_since: Callable[[str, Task], bool]
) -> list[str]:
    """The runs of these peers that were made before a revision moved.

    It is empty if every peer has runs already, since there is then no new run to interleave them with.
    """
    made_by_point = []
    for point in peers:
        ids = journal_state.run_ids(plan, point)
        made_by_point.append([run_id for run_id in ids if journal_state.of(run_id).is_touched])
    if all(made_by_point):
        return []
    task = plan.tasks[peers[0].task]
    was_ordered = [run_id for made in made_by_point for run_id in made if journal_state.of(run_id).ordered_at]
    return [run_id for run_id in was_ordered if has_moved_since(run_id, task)]


def _listed(task: Task) -> _Listed:
    return frozenset(
        (name, value, revision.tree)
        for name, by_value in task.revisions.items()
        for value, revision in by_value.items()
        if not revision.in_range
    )
