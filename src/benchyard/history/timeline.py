"""Every result in a journal, gathered in the one pass that also gives the journal's state."""

from typing import Any

from msgspec import Struct, structs

from benchyard.analysis.data.snapshots import snapshot_of
from benchyard.model.records import Ended, Record, Reset
from benchyard.store.state import JournalState


class PastResult(Struct, gc=False):
    """A result that counted at some time."""

    run: Ended
    # The call of `run` that ordered it, as a position in `JournalState.snapshots`.
    call: int
    # The facts of its hosts, as they were then.
    facts: tuple[dict[str, Any], ...]
    # The positions in the journal at which it ended, and at which it was reset.
    ended_at: int
    reset_at: int | None = None


class Timeline(JournalState):
    """A journal's state that also remembers the results which later ones have replaced."""

    def __init__(self) -> None:
        super().__init__()
        # By run id, oldest first.
        self.results: dict[str, list[PastResult]] = {}

    def apply(self, record: Record) -> None:
        super().apply(record)
        if isinstance(record, Ended):
            if self.snapshots and not record.again and self.of(record.id).last is record:
                self._remember(record)
        elif isinstance(record, Reset):
            for run_id in record.ids:
                if latest := self.current(run_id):
                    latest.reset_at = self.position

    def current(self, run_id: str) -> PastResult | None:
        """The run's last result, unless it was reset."""
        known = self.results.get(run_id)
        return known[-1] if known and known[-1].reset_at is None else None

    def _remember(self, record: Ended) -> None:
        # Years of results stay in memory, so they lose their bulk.
        run = structs.replace(record, command=None, env={}, dir=None)
        latest = self.current(record.id)
        if latest and latest.run.n == record.n:
            latest.run = run  # a new verdict on the same attempt, or the same skip again
            return
        # A skipped run was never ordered.
        call = snapshot_of(self, record.id) if record.n else len(self.snapshots) - 1
        facts = tuple(self.hosts[host] for host in record.hosts if host in self.hosts)
        self.results.setdefault(record.id, []).append(PastResult(run, call, facts, self.position))
