"""Which snapshot made a run. A snapshot is one `benchyard run`, which messages and the manual name a "call"."""

import bisect

from benchyard.store.state import JournalState


def snapshot_of(journal_state: JournalState, run_id: str) -> int:
    """The snapshot that made this run, as a position in `journal_state.snapshots`."""
    ordered_at = journal_state.of(run_id).ordered_at
    return max(0, bisect.bisect(journal_state.opened_at, ordered_at) - 1)
