"""Fixed repeats: the runs that a point has whatever their results."""

from collections.abc import Sequence

from benchyard.control.runs import Run, RunTable
from benchyard.control.sources.base import Additions, RunSource
from benchyard.model.plan import Plan
from benchyard.store.state import JournalState


class FixedRepeats(RunSource):
    """Gives the runs that were selected before the start, and then the repeats of each point that is added."""

    def __init__(self, plan: Plan, journal_state: JournalState, table: RunTable, selected: Sequence[Run]) -> None:
        self._plan = plan
        self._journal_state = journal_state
        self._table = table
        self._selected = selected

    def start(self) -> Additions:
        return Additions(self._selected)

    def point_added(self, index: int) -> Additions:
        ids = self._journal_state.run_ids(self._plan, self._plan.points[index])
        runs = [Run(run_id, index, repeat) for repeat, run_id in enumerate(ids, 1)]
        return Additions([run for run in runs if run.id not in self._table.by_id])
