"""The session's way of writing to the journal."""

from collections.abc import Callable
from pathlib import Path

from benchyard.model.records import Record
from benchyard.store.folder import unusable
from benchyard.store.journal import Journal


class Recorder:
    """Appends to the journal. After one failure nothing more is written, so that the journal never has a gap."""

    def __init__(self, journal: Journal, results: Path, on_failure: Callable[[BaseException], None]) -> None:
        self._journal = journal
        self._results = results
        self._on_failure = on_failure
        self._has_failed = False

    def write(self, records: list[Record], sync: bool = False) -> bool:
        """With `sync`, they and all before them go to the disk itself. Returns whether that worked."""
        if self._has_failed:
            return False
        try:
            self._journal.append(records)
            if sync:
                self._journal.sync()
        except OSError as error:
            self._has_failed = True
            self._on_failure(unusable(self._results, error))
            return False
        return True

    def was_moved(self) -> bool:
        return not self._has_failed and not self._journal.is_in_place()
