"""Holds runs back until all the runs that they need have settled."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from benchyard.control.runs import Run, RunTable
from benchyard.model.plan import Plan
from benchyard.store.state import JournalState
from benchyard.text.values import label


@dataclass(slots=True)
class _NeedState:
    """How far the runs of one need have come."""

    unsettled: int = 0
    passed: int = 0
    # The position in the journal of the newest of their outcomes.
    ended_at: int = 0
    # Of those that did not pass, the first in the plan's order.
    first_not_passed: Run | None = None
    waiting: list[Run] = field(default_factory=list)

    def hold(self, run: Run) -> None:
        """Have the run wait, unless all has settled."""
        if self.unsettled:
            self.waiting.append(run)
            run.unmet_needs += 1

    def count(self, run: Run, ended_at: int) -> None:
        """One of its runs has settled."""
        self.unsettled -= 1
        self.ended_at = max(self.ended_at, ended_at)
        first = self.first_not_passed
        if run.status == "passed":
            self.passed += 1
        elif first is None or (run.point, run.repeat) < (first.point, first.repeat):
            self.first_not_passed = run


class NeedsTracker:
    """Counts each run's unmet needs down, and says what the outcomes of the needed runs mean for it."""

    def __init__(self, plan: Plan, journal_state: JournalState, runs: RunTable) -> None:
        self._plan = plan
        self._journal_state = journal_state
        self._runs = runs
        # By position in the plan's needs.
        self._states: dict[int, _NeedState] = {}
        # The needs that each point is part of.
        self._states_by_point: dict[int, list[_NeedState]] = {}
        # For a point with revisions, the state of all that it and its peers need.
        self._states_of_peers: dict[int, _NeedState] = {}

    def hold_together(self, runs: Iterable[Run]) -> None:
        """Have points that differ only in their revisions wait for each other's needs too. Call it before `add`.

        Otherwise the revision that is built first would be measured while the others are built, and not in turn with
        them. `runs` must include all that they need.
        """
        plan = self._plan
        peers: defaultdict[str, list[int]] = defaultdict(list)
        for index in {run.point for run in runs}:
            point = plan.points[index]
            if point.needs and (key := plan.peer_key(point)):
                peers[key].append(index)
        for indexes in peers.values():
            needs = {need for index in indexes for need in plan.points[index].needs}
            state = self._follow({needed for need in needs for needed in plan.needs[need].points})
            self._states_of_peers.update(dict.fromkeys(indexes, state))

    def add(self, run: Run) -> None:
        """Set the run's `unmet_needs`. All the runs that it needs must be in the table."""
        run.unmet_needs = 0
        for need in self._plan.points[run.point].needs:
            (self._states.get(need) or self._track(need)).hold(run)
        if run.point in self._states_of_peers:
            self._states_of_peers[run.point].hold(run)

    def settle(self, run: Run) -> list[Run]:
        """The run has settled. Returns the runs that wait no longer."""
        ready = []
        for state in self._states_by_point.get(run.point, ()):
            state.count(run, self._journal_state.of(run.id).ended_at)
            if state.unsettled:
                continue
            for waiting in state.waiting:
                waiting.unmet_needs -= 1
                if not waiting.unmet_needs:
                    ready.append(waiting)
        return ready

    def ended_at(self, run: Run) -> int:
        """The position in the journal of the newest outcome among the runs that this one needs."""
        return max(self._states[need].ended_at for need in self._plan.points[run.point].needs)

    def blocker(self, run: Run) -> str | None:
        """Why a run whose needs have all settled cannot be made."""
        plan = self._plan
        for position in plan.points[run.point].needs:
            need = plan.needs[position]
            state = self._states[position]
            task = plan.tasks[need.task].name
            if need.any and not state.passed:
                return f"needs a run of {task}, and none passed"
            if not need.any and state.first_not_passed:
                other = state.first_not_passed
                name = f"{task} {label(plan.params(plan.points[other.point]))}".strip()
                fate = "failed" if other.status == "failed" else "was skipped"
                return f"needs {name}, which {fate}"
        return None

    def _follow(self, points: Collection[int]) -> _NeedState:
        """A state that is told when runs of these points settle."""
        plan = self._plan
        state = _NeedState()
        for index in points:
            state.unsettled += plan.settings_of(plan.points[index]).repeat
            self._states_by_point.setdefault(index, []).append(state)
        return state

    def _track(self, position: int) -> _NeedState:
        plan = self._plan
        need = plan.needs[position]
        state = self._follow(need.points)
        self._states[position] = state
        # A point that is added to a running plan may need runs that have settled already.
        if self._runs.unsettled < len(self._runs.by_id):
            run_ids = [run_id for index in need.points for run_id in plan.run_ids(plan.points[index])]
            for run_id in run_ids:
                run = self._runs.by_id[run_id]
                if self._runs.is_settled(run):
                    state.count(run, self._journal_state.of(run_id).ended_at)
        return state
