"""`status --refresh`: collecting what batch jobs have finished, without starting or stopping anything."""

import contextlib

from benchyard.analysis.data.view import ResultsView
from benchyard.api.cancelling import collecting_controller
from benchyard.api.opening import locate
from benchyard.runtime.context import Purpose
from benchyard.runtime.session import Session
from benchyard.runtime.watcher import Watcher
from benchyard.store.folder import Folder
from benchyard.store.lock import BusyError


def refresh_path(path: str) -> None:
    folder, _ = locate(path)
    refresh(folder)


def refresh(folder: Folder) -> None:
    """With a live controller there is nothing to do, since that collects all the time."""
    with contextlib.suppress(BusyError), folder.locked() as journal:
        journal_state, _ = folder.journal_state()
        if not journal_state.leases:
            return
        controller = collecting_controller(folder, journal, journal_state)
        session = Session(folder, journal, controller, None, Watcher(), purpose=Purpose.COLLECT)
        session.run()
        folder.relink_failures(controller.plan, journal_state)
        for miss in ResultsView(folder.path, controller.plan, journal_state, ()).misses().values():
            folder.link_failure(miss)
        if session.interrupted:
            raise KeyboardInterrupt
