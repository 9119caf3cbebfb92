"""Finds the attempts that may have read a changed input while no controller was running.

A controller stops the campaign when an input changes. Without one, attempts go on, so they are checked afterwards.
"""

import logging
from pathlib import Path

from benchyard.campaign.files import Files
from benchyard.errors import shorten
from benchyard.model.plan import Plan
from benchyard.model.records import Attempt
from benchyard.model.site import ON_DEMAND_HOST
from benchyard.reuse import survey
from benchyard.store.folder import Folder
from benchyard.store.state import JournalState
from benchyard.text.units import counted

log = logging.getLogger("benchyard")


def spoiled(folder: Folder, plan: Plan, journal_state: JournalState, base: Path | None = None) -> list[str]:
    """The open and delegated runs that may have read other content than their ids say. `plan` is the one last run.

    An input that was changed and then put back counts, as there is no telling when it held what.
    """
    exposed = {attempt.id for attempt in journal_state.open_attempts() if _reads_in_place(journal_state, attempt)}
    for run_id in journal_state.delegated_ids():
        delegated = journal_state.delegation(run_id)
        if (
            delegated
            and delegated.lease in journal_state.leases
            and journal_state.leases[delegated.lease].target.in_place
        ):
            exposed.add(run_id)
    if not exposed or not plan.inputs:
        return []
    written = _written_inputs(folder, plan, journal_state, base)
    ids = [
        run_id
        for point in plan.points
        if not written.isdisjoint(plan.settings_of(point).inputs)
        for run_id in plan.possible_ids(point)
        if run_id in exposed
    ]
    if ids:
        log.info(
            f"The input {shorten(', '.join(sorted(written)), 200)} was written while no controller was running. "
            f"{counted(len(ids), 'run')} may have read other content, and will not count."
        )
    return ids


def _reads_in_place(journal_state: JournalState, attempt: Attempt) -> bool:
    """Whether an attempt reads the campaign's own folder, and no copy of it."""
    targets = [journal_state.leases[lease].target for lease in attempt.leases if lease in journal_state.leases]
    return any(target.in_place and target.provider != ON_DEMAND_HOST for target in targets)


def _written_inputs(folder: Folder, plan: Plan, journal_state: JournalState, base: Path | None) -> set[str]:
    opened = journal_state.snapshots[-1]
    if then := survey.load(folder, opened.survey):
        files = Files(Path(then.base), map(Path, then.campaign_files))
        return {name for name in plan.inputs if files.stamp(name) != then.inputs.get(name)}
    if base is None:
        return set()
    return {name for name in plan.inputs if Files(base).last_written(name) > opened.time}
