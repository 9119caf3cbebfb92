"""Stopping a campaign from outside, whether or not its controller is alive."""

import time

from benchyard.api.opening import locate
from benchyard.control.controller import Controller
from benchyard.control.resume.selection import with_delegated
from benchyard.errors import ResultsError
from benchyard.model.records import Reset
from benchyard.reuse import unattended
from benchyard.runtime.session import Session
from benchyard.runtime.watcher import Watcher
from benchyard.store import unmasked
from benchyard.store.folder import Folder, explained
from benchyard.store.journal import Journal
from benchyard.store.lock import BusyError
from benchyard.store.state import JournalState


def cancel_path(path: str) -> bool:
    """Cancel without reading the plan first, which a campaign that is just starting has not written yet."""
    folder, _ = locate(path)
    return cancel(folder)


def cancel(folder: Folder) -> bool:
    """Returns whether anything was running."""

    running = False
    while True:
        while folder.controller():
            running = True
            with explained(folder.path):
                folder.cancel_request.touch()
            time.sleep(0.05)
        try:
            with folder.locked() as journal:
                journal_state, _ = folder.journal_state()
                if not journal_state.leases:
                    with explained(folder.path):
                        unmasked.mask_again(folder.path, {})
                    return running
                controller = collecting_controller(folder, journal, journal_state)
                Session(folder, journal, controller, None, Watcher()).run()
                folder.relink_failures(controller.plan, journal_state)
                if journal_state.leases:
                    raise ResultsError(f"some of the work in {folder.path} could not be reached. Cancel again later.")
                return True
        except BusyError:
            continue


def collecting_controller(folder: Folder, journal: Journal, journal_state: JournalState) -> Controller:
    """One that takes in what has gone on without a controller. It needs no campaign file, and orders nothing."""
    plan = folder.plan(journal_state)
    if spoiled := unattended.spoiled(folder, plan, journal_state):
        journal_state.apply(Reset(spoiled))
        with explained(folder.path):
            journal.append([Reset(spoiled)])
    return Controller(plan, journal_state, with_delegated(plan, journal_state, []), adapt=False)
