"""The runs that a results folder has something of, and when the campaign's runs were under way."""

import bisect
import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from benchyard.analysis.data.snapshots import snapshot_of
from benchyard.model.plan import Plan
from benchyard.model.records import Ended
from benchyard.store.state import JournalState


class StoredRun(NamedTuple):
    """A run with a result, an attempt under way, or a checkpoint, or one that a job may have made by itself."""

    id: str
    point: int
    snapshot: int
    """The number of the `benchyard run` that ordered it."""
    last: Ended | None
    """The end of its last attempt. None while it is under way."""
    is_checkpoint: bool
    """Whether it has not passed yet, and a further attempt would go on from its folder."""

    def started_before(self, moment: float) -> bool:
        return self.last is None or self.last.started is None or self.last.started <= moment


class Change(NamedTuple):
    """A difference between what a run was measured with and what it would be measured with today."""

    text: str
    """What changed, for the user."""
    is_certain: bool
    """Whether the run surely depends on it."""
    identity: tuple[str, str, str]
    """What changed, from which version, to which. `--reuse` stores this in `Survey.accepted`."""


class StoredRuns:
    """What the journal says of a plan's stored runs, and of when runs were under way."""

    def __init__(self, plan: Plan, journal_state: JournalState, snapshots_in_use: set[int] | None = None) -> None:
        """`snapshots_in_use` may be known from the index, which saves a look at every run."""
        self._plan = plan
        self._journal_state = journal_state
        if snapshots_in_use is not None:
            self.snapshots_in_use = snapshots_in_use

    @cached_property
    def snapshots_in_use(self) -> set[int]:
        """The snapshots that ordered a run which still counts."""
        journal_state = self._journal_state
        one_for_each_order = {
            run.ordered_at: run_id for run_id, run in journal_state.known_runs() if run.n >= run.first
        }
        ordered = {snapshot_of(journal_state, run_id) for run_id in one_for_each_order.values()}
        return ordered | set(map(self._delegated_in, journal_state.delegated_ids()))

    def _delegated_in(self, run_id: str) -> int:
        """The snapshot since which jobs may have made a delegated run."""
        delegated = self._journal_state.delegation(run_id)
        assert delegated
        return max(0, bisect.bisect(self._journal_state.opened_at, delegated.position) - 1)

    @cached_property
    def runs(self) -> list[StoredRun]:
        return list(self._runs())

    def _runs(self) -> Iterator[StoredRun]:
        plan = self._plan
        journal_state = self._journal_state
        for index, point in enumerate(plan.points):
            has_checkpoints = plan.settings_of(point).checkpoint
            for run_id in journal_state.run_ids(plan, point):
                past = journal_state.of(run_id)
                if journal_state.is_open(run_id) and past.n >= past.first:
                    yield StoredRun(run_id, index, snapshot_of(journal_state, run_id), None, has_checkpoints)
                elif journal_state.delegation(run_id):
                    yield StoredRun(run_id, index, self._delegated_in(run_id), None, has_checkpoints)
                elif past.result or (has_checkpoints and past.last and past.last.n):
                    has_passed = bool(past.last and past.last.status == "passed")
                    is_checkpoint = has_checkpoints and not has_passed
                    yield StoredRun(run_id, index, snapshot_of(journal_state, run_id), past.last, is_checkpoint)

    @cached_property
    def _busy_times(self) -> list[tuple[float, float]]:
        """For each snapshot: its start, and the end of the last attempt that it ordered."""
        journal_state = self._journal_state
        ends = list(journal_state.busy_until)
        for run_id, past in journal_state.known_runs():
            if journal_state.is_open(run_id):
                ends[snapshot_of(journal_state, run_id)] = math.inf
            elif past.last and past.last.ended:
                snapshot = snapshot_of(journal_state, run_id)
                ends[snapshot] = max(ends[snapshot], past.last.ended)
        for run_id in journal_state.delegated_ids():
            ends[self._delegated_in(run_id)] = math.inf
        return [(opened.time, end) for opened, end in zip(journal_state.snapshots, ends, strict=True)]

    def began(self, snapshot: int) -> float:
        return self._journal_state.snapshots[snapshot].time

    def was_busy(self, moment: float) -> bool:
        """Whether runs may have been under way then."""
        return any(start <= moment <= end for start, end in self._busy_times)

    def was_surely_busy(self, moment: float) -> bool:
        """Like `was_busy`, but without the snapshots that have open attempts, as those may have ended long ago."""
        return any(start <= moment <= end < math.inf for start, end in self._busy_times)
