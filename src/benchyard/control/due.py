"""Deciding whether a run is reused, skipped or made."""

from collections.abc import Callable, Iterable, Sequence

from benchyard.control.delegation import reset_for_needs
from benchyard.control.needs.graph import is_stale
from benchyard.control.needs.tracker import NeedsTracker
from benchyard.control.runs import Run, RunTable
from benchyard.model.plan import Plan
from benchyard.model.records import Ended, Record, Status
from benchyard.store.state import JournalState


class DueRuns:
    """Settles each run that needs no attempt, and passes on the others to be made.

    A run is *due* once all that it needs has settled, and again after each of its attempts.
    """

    def __init__(
        self,
        plan: Plan,
        journal_state: JournalState,
        runs: RunTable,
        write: Callable[[Record], None],
        make: Callable[[Run], None],
        on_settled: Callable[[Run], None],
    ) -> None:
        self._plan = plan
        self._journal_state = journal_state
        self._runs = runs
        self._needs = NeedsTracker(plan, journal_state, runs)
        self._write = write
        self._make = make
        self._on_settled = on_settled
        # The last is considered first.
        self._stack: list[Run] = []

    def __len__(self) -> int:
        return len(self._stack)

    def hold_together(self, runs: Sequence[Run]) -> None:
        """See `NeedsTracker.hold_together`."""
        self._needs.hold_together(runs)

    def add_new(self, runs: Sequence[Run]) -> None:
        """Runs that have just joined the table. Those that must wait for their needs become due later."""
        running = self._journal_state.running()
        if running:
            for run in runs:
                if run.id in running:
                    self._runs.set_status(run, "running")
        if self._plan.needs:
            for run in runs:
                self._needs.add(run)
        self._stack += [run for run in reversed(runs) if not run.unmet_needs]

    def add_again(self, runs: Iterable[Run]) -> None:
        """Runs whose attempts have ended or were withdrawn."""
        self._stack += runs

    def consider_all(self) -> None:
        """Also those that become due meanwhile."""
        while self._stack:
            run = self._stack.pop()
            if not run.unmet_needs and not self._journal_state.is_open(run.id):
                self._consider(run)

    def _consider(self, run: Run) -> None:
        """The one place that decides whether a run is reused, skipped or made. Its needs have all settled."""
        result = self._journal_state.result(run.id)
        blocker = None
        if self._plan.points[run.point].needs:
            blocker = self._needs.blocker(run)
            past = self._journal_state.of(run.id)
            was_attempted = past.last and past.last.n
            if was_attempted and (blocker or is_stale(past, self._needs.ended_at(run))):
                for record in reset_for_needs(self._journal_state, [run.id]):
                    self._write(record)
                result = None
        if result and not run.redo:
            self.settle(run, result.status)
        elif blocker:
            self.skip(run, "dependency", blocker)
        else:
            run.redo = False
            self._make(run)

    def skip(self, run: Run, cause: str, message: str, untested: dict[str, str] | None = None) -> None:
        record = Ended(run.id, 0, "skipped", cause, message, untested=untested or {})
        if self._journal_state.of(run.id).last != record:
            self._write(record)
        self.settle(run, "skipped")

    def fail_without_attempt(self, run: Run, cause: str, reason: str) -> None:
        n = self._journal_state.of(run.id).n + 1
        rules = self._plan.settings_of(self._plan.points[run.point]).rules.version()
        self._write(Ended(run.id, n, "failed", cause, reason, fault=cause, detail=reason, rules=rules))
        self.settle(run, "failed")

    def settle(self, run: Run, status: Status) -> None:
        self._runs.settle(run, status)
        if self._plan.needs:
            self._stack += self._needs.settle(run)
        self._on_settled(run)
