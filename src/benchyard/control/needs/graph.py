"""The questions that take a walk through a plan's needs: closure, depth and staleness."""

import math
from collections.abc import Collection, Iterable, Sequence

from benchyard.control.runs import Run
from benchyard.model.plan import Plan
from benchyard.store.state import JournalState, RunState


def is_stale(past: RunState, needs_ended_at: float) -> bool:
    """Whether a run's last outcome rests on needed runs that have since been redone.

    `needs_ended_at` is the position in the journal of the newest outcome among the runs that it needs.
    """
    if not past.last:
        return False
    was_skipped = past.last.n == 0
    decided_at = past.ended_at if was_skipped else past.ordered_at
    return needs_ended_at > decided_at


class NeedsGraph:
    """The needs among a plan's points, which are given by their positions. It keeps no state, so the plan may grow.

    Many points share one need, and a need may have many points. So each walk visits a need only once.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def needed_by(self, points: Iterable[int]) -> set[int]:
        """The points that any of these needs, however indirectly."""
        plan = self._plan
        needed: set[int] = set()
        if not plan.needs:
            return needed
        seen_needs: set[int] = set()
        to_visit = list(points)
        while to_visit:
            for need in plan.points[to_visit.pop()].needs:
                if need not in seen_needs:
                    seen_needs.add(need)
                    to_visit += set(plan.needs[need].points) - needed
                    needed.update(plan.needs[need].points)
        return needed

    def closure(self, points: Collection[int]) -> list[int]:
        """The points and all that they need, in the plan's order."""
        needed = self.needed_by(points)
        return sorted(needed.union(points) if needed else points)

    def dependents(self, points: Iterable[int]) -> set[int]:
        """The points that need any of these, however indirectly."""
        plan = self._plan
        found: set[int] = set()
        reached = set(points)
        is_reached: dict[int, bool] = {}
        for index, point in enumerate(plan.points):
            for need in point.needs:
                if need not in is_reached:
                    is_reached[need] = not reached.isdisjoint(plan.needs[need].points)
                if is_reached[need]:
                    found.add(index)
                    reached.add(index)
        return found

    def depths(self) -> list[int]:
        """For each point, the length of the longest chain of points that must run before it."""
        plan = self._plan
        depths: list[int] = []
        depth_after: dict[int, int] = {}
        for point in plan.points:
            depth = 0
            for need in point.needs:
                if need not in depth_after:
                    depth_after[need] = 1 + max(depths[index] for index in plan.needs[need].points)
                depth = max(depth, depth_after[need])
            depths.append(depth)
        return depths

    def task_heights(self) -> list[int]:
        """For each task, the length of the longest chain of tasks that wait for it."""
        plan = self._plan
        heights = [0] * len(plan.tasks)
        if not plan.needs:
            return heights
        edges = {(point.task, plan.needs[need].task) for point in plan.points for need in point.needs}
        # A task comes after all that it needs, so going backwards its own height is final when it is used.
        for task, needed in sorted(edges, reverse=True):
            heights[needed] = max(heights[needed], heights[task] + 1)
        return heights

    def reusable(self, journal_state: JournalState, runs: Sequence[Run]) -> list[Run]:
        """Of a closure's runs, those whose stored results will stand, as far as is known before anything runs."""
        if journal_state.knows_no_run:
            return []
        with_result = [run for run in runs if journal_state.result(run.id) and not run.redo]
        if not self._plan.needs:
            return with_result
        to_be_made = set()
        for run in runs:
            last = journal_state.of(run.id).last
            if run.redo or (last and last.again):
                to_be_made.add(run.id)
        stale = set(self._stale(journal_state, runs, to_be_made))
        return [run for run in with_result if run.id not in stale]

    def outdated(self, journal_state: JournalState) -> list[str]:
        """The ids of all the plan's stale runs, such as those outside a selection whose needs it has redone."""
        plan = self._plan
        if not plan.needs:
            return []
        needed = {index for need in plan.needs for index in need.points}
        runs = []
        for index, point in enumerate(plan.points):
            if point.needs or index in needed:
                for repeat, run_id in enumerate(journal_state.run_ids(plan, point), 1):
                    runs.append(Run(run_id, index, repeat))
        return self._stale(journal_state, runs, to_be_made=())

    def _stale(self, journal_state: JournalState, runs: Iterable[Run], to_be_made: Collection[str]) -> list[str]:
        """The ids of the stale ones among `runs`, which are in the plan's order and include all that they need."""
        plan = self._plan
        stale = []
        # The position of the newest outcome. One that is yet to come is newer than any.
        newest_of_point: dict[int, float] = {}
        newest_of_need: dict[int, float] = {}
        for run in runs:
            needs_ended_at = 0.0
            for need in plan.points[run.point].needs:
                if need not in newest_of_need:
                    newest_of_need[need] = max(newest_of_point[index] for index in plan.needs[need].points)
                needs_ended_at = max(needs_ended_at, newest_of_need[need])
            past = journal_state.of(run.id)
            ended_at = math.inf
            if is_stale(past, needs_ended_at):
                stale.append(run.id)
            elif past.last and run.id not in to_be_made:
                ended_at = past.ended_at
            newest_of_point[run.point] = max(newest_of_point.get(run.point, 0), ended_at)
        return stale
