"""x"""

import bisect

from benchyard.store.state import JournalState


def snapshot_of(journal_state: JournalState, run_id: str) -> int:
    """Which call of `run` made this run, as a position in `history.snapshots`."""
    return max(0, bisect.bisect(journal_state.opened_at, journal_state.of(run_id).ordered_at) - 1)
