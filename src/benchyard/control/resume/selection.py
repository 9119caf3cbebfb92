"""Which runs a `run` is to bring to an end, and which of their stored attempts no longer count."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from benchyard.analysis.judge import matched_fail_pattern
from benchyard.control.first_runs import FirstRuns
from benchyard.control.needs.graph import NeedsGraph
from benchyard.control.runs import Run
from benchyard.model.plan import Plan, Point
from benchyard.model.records import Ended
from benchyard.store.state import JournalState, RunState


@dataclass(frozen=True)
class Selection:
    """What the user has asked to be run."""

    # The positions of the points that --task and --where leave.
    points: Sequence[int]
    fresh: bool = False
    retry_failed: bool = False
    # Ids of runs or of failure groups.
    rerun: Collection[str] = ()

    def restarted_points(self) -> set[int]:
        """The points that begin again from nothing."""
        return set(self.points) if self.fresh and not self.rerun else set()


class SelectedRuns(NamedTuple):
    """The answer of `select_runs`."""

    # In the plan's order, with all that they need.
    runs: Sequence[Run]
    # The ids of the runs whose attempts so far no longer count.
    to_reset: list[str]


def select_runs(
    plan: Plan,
    journal_state: JournalState,
    selection: Selection,
    named: Mapping[str, int],
    has_folder: Callable[[Ended], bool],
) -> SelectedRuns:
    """`named` has the id and the point of each run that --rerun names. `has_folder` says whether a result's is left."""
    graph = NeedsGraph(plan)
    if journal_state.knows_no_run and not selection.rerun:
        is_whole_plan = len(selection.points) == len(plan.points)
        positions = range(len(plan.points)) if is_whole_plan else graph.closure(selection.points)
        return SelectedRuns(FirstRuns(plan, positions), [])
    asked = set(selection.points)
    # Of these points, only the named runs are wanted.
    partly_wanted: set[int] = set()
    if selection.rerun:
        dependents = graph.dependents(named.values())
        asked = dependents.union(named.values())
        partly_wanted = asked - dependents
    needed = graph.needed_by(asked)
    partly_wanted -= needed
    restarted = selection.restarted_points()

    def must_reset(run: Run, past: RunState) -> bool:
        if selection.fresh and run.point in asked:
            return True
        result = past.result
        if result and result.status == "failed":
            # A checkpoint is judged on all its attempts, so after a fail pattern only a new start can pass.
            is_checkpoint = plan.settings_of(plan.points[run.point]).checkpoint
            return run.redo and is_checkpoint and matched_fail_pattern(result)
        if run.id in named:
            return True
        return run.point in needed and result is not None and not has_folder(result)

    runs = []
    to_reset = []
    for index in sorted(asked | needed):
        point = plan.points[index]
        if index in restarted and plan.settings_of(point).adaptive:
            ids = plan.run_ids(point)
            to_reset += _adaptive_ids(plan, journal_state, point)
        else:
            ids = journal_state.run_ids(plan, point)
        for repeat, run_id in enumerate(ids, 1):
            if index in partly_wanted and run_id not in named:
                continue
            run = Run(run_id, index, repeat)
            runs.append(run)
            past = journal_state.of(run_id)
            if past.n < past.first and not journal_state.delegation(run_id):
                continue  # it has no attempt that counts
            if selection.retry_failed or run_id in named:
                run.redo = past.result is not None and past.result.status == "failed"
            may_be_reset = selection.fresh or run.redo or run_id in named or index in needed
            if may_be_reset and must_reset(run, past):
                to_reset.append(run_id)
    return SelectedRuns(runs, to_reset)


def with_delegated(plan: Plan, journal_state: JournalState, runs: Sequence[Run]) -> Sequence[Run]:
    """The runs, with those that jobs may have made by themselves, and all that those need.

    Like an attempt under way, a delegated run is seen through whatever the selection, or its result would be lost.
    """
    delegated = journal_state.delegated_ids()
    if not delegated:
        return runs
    by_id = {run.id: run for run in runs}
    points = set()
    for index, point in enumerate(plan.points):
        for repeat, run_id in enumerate(plan.possible_ids(point), 1):
            if run_id in delegated:
                # If it has a result, it was delegated for --retry-failed, or will be reset for its needs.
                result = journal_state.result(run_id)
                run = by_id.setdefault(run_id, Run(run_id, index, repeat))
                run.redo = run.redo or (result is not None and result.status == "failed")
                points.add(index)
    for index in NeedsGraph(plan).needed_by(points):
        for repeat, run_id in enumerate(plan.run_ids(plan.points[index]), 1):
            by_id.setdefault(run_id, Run(run_id, index, repeat))
    return sorted(by_id.values(), key=lambda run: (run.point, run.repeat))


def _adaptive_ids(plan: Plan, journal_state: JournalState, point: Point) -> list[str]:
    """The runs that adaptive repeats have added to a point, also under a larger `max`."""
    settings = plan.settings_of(point)
    ids = plan.possible_ids(point)[settings.repeat :]
    for repeat in itertools.count(settings.most_runs + 1):
        run_id = point.run_id(repeat)
        if not journal_state.knows(run_id):
            break
        ids.append(run_id)
    return [run_id for run_id in ids if journal_state.of(run_id).is_touched]
