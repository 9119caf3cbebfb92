"""Attempts that a scheduler's jobs have started by themselves, from standing orders."""

from collections import Counter
from collections.abc import Callable

from benchyard.control.delegation import Delegation
from benchyard.control.events import Cancel, Taken
from benchyard.control.placement.placer import Placer
from benchyard.control.runs import Run, RunTable
from benchyard.model.plan import Plan
from benchyard.model.records import Attempt, Ordered, Record, Reset
from benchyard.store.layout import attempt_dir
from benchyard.store.state import JournalState


class TakenAttempts:
    """Orders such an attempt in the journal once it is due, and cancels it if we would not have ordered the same."""

    def __init__(
        self,
        plan: Plan,
        journal_state: JournalState,
        runs: RunTable,
        delegation: Delegation,
        placer: Placer,
        write: Callable[[Record], None],
        cancel: Callable[[Cancel], None],
    ) -> None:
        self._plan = plan
        self._journal_state = journal_state
        self._runs = runs
        self._delegation = delegation
        self._placer = placer
        self._write = write
        self._cancel = cancel
        # Attempts that jobs have begun and that are not due yet, by run id and number.
        self.early: dict[tuple[str, int], Taken] = {}
        # How often each run is still in the placer's queue, although a job has taken that attempt.
        self.still_queued: Counter[str] = Counter()

    def note(self, taken: Taken) -> None:
        run = self._runs.by_id.get(taken.id)
        attempt = self._journal_state.open_attempt(taken.id)
        if not run:
            return
        if attempt and attempt.n == taken.n:
            if taken.lease in attempt.leases and not run.unmet_needs:
                self._check(run, attempt, taken)
            return
        self.early[taken.id, taken.n] = taken
        is_queued = not (attempt or run.unmet_needs or self._runs.is_settled(run))
        if is_queued and self.order(run):
            self.still_queued[run.id] += 1

    def order(self, run: Run) -> bool:
        """If a job has begun the run's next attempt, order that in the journal, and return True."""
        past = self._journal_state.of(run.id)
        n = past.n + 1
        taken = self.early.pop((run.id, n), None)
        if not taken or taken.lease not in self._journal_state.leases:
            return False
        point = self._plan.points[run.point]
        folder_n = past.first if self._plan.settings_of(point).checkpoint else n
        attempt = Attempt(run.id, n, attempt_dir(self._plan, point, run.repeat, run.id, folder_n), (taken.lease,))
        self._write(Ordered([attempt]))
        self._placer.occupy(attempt, run)
        self._check(run, attempt, taken)
        return True

    def drop_from_queue(self, run: Run) -> bool:
        """The run has come off the placer's queue. Returns whether a job has taken that attempt already."""
        if run.id not in self.still_queued:
            return False
        self.still_queued[run.id] -= 1
        if not self.still_queued[run.id]:
            del self.still_queued[run.id]
        return True

    def _check(self, run: Run, attempt: Attempt, taken: Taken) -> None:
        still_counts = attempt.n >= self._journal_state.of(run.id).first
        if still_counts and not self._delegation.accepts(run, taken):
            self._write(Reset([run.id]))
            self._cancel(Cancel(attempt))
