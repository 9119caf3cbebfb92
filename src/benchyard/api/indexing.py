"""Keeps the index up to date across a `run`, so that the commands which follow need not read the journal."""

import logging
import time
from dataclasses import dataclass

from benchyard.analysis.data.view import ResultsView
from benchyard.control.resume.report import describe_reuse
from benchyard.model.plan import Plan
from benchyard.model.records import Opened
from benchyard.reuse.finished import Finished, finished
from benchyard.store.folder import Folder, explained
from benchyard.store.index import Index
from benchyard.store.journal import Journal
from benchyard.store.outline import OUTLINE_ENTRY, LazyJournalState, Outline

log = logging.getLogger("benchyard")

_FINISHED_ENTRY = "finished"


@dataclass(frozen=True)
class FinishedCampaign:
    """A results folder whose index says that its last definition has nothing left to run."""

    index: Index
    journal_state: LazyJournalState
    finished: Finished


def finished_campaign(folder: Folder) -> FinishedCampaign | None:
    index = Index.current(folder.journal)
    if not index:
        return None
    found = index.get(_FINISHED_ENTRY, Finished)
    outline = index.get(OUTLINE_ENTRY, Outline)
    if not found or not outline:
        return None
    return FinishedCampaign(index, LazyJournalState(outline, folder), found)


def fill(view: ResultsView) -> None:
    """After a `run` of all points: work out what `run`, `status` and `summary --top` will ask for."""
    from benchyard.api import summarising
    from benchyard.display.failures import failure_report

    if not view.index:
        return
    view.index.put(OUTLINE_ENTRY, Outline.of(view.journal_state, view.plan))
    if found := finished(view):
        view.index.put(_FINISHED_ENTRY, found)
    failure_report(view)
    summarising.fill_index(view)


def record_idle_run(
    folder: Folder, journal: Journal, stored: FinishedCampaign, plan: Plan, opened: Opened
) -> ResultsView:
    """Do what a `run` does when all results stand. Its one record changes no entry of the index but the outline."""
    journal_state = stored.journal_state
    reused = stored.finished.reused
    for line in describe_reuse(plan, journal_state, reused.run_count, reused, time.time()):
        log.info(line)
    journal_state.apply(opened)
    is_undisturbed = stored.index.is_current()
    with explained(folder.path):
        journal.append([opened])
        journal.sync()
    index = Index.current(folder.journal) if is_undisturbed else None
    if index:
        index.take_over(stored.index, but=[OUTLINE_ENTRY])
        index.put(OUTLINE_ENTRY, Outline.of(journal_state, plan))
    folder.unlink_failures()
    for failure in stored.finished.failures:
        folder.link_failure(failure)
    folder.remove_trees()
    return ResultsView.of_whole(folder.path, plan, journal_state, index)
