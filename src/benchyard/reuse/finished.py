"""What a `run` finds in results that leave it nothing to do. The index keeps that, for the next `run`."""

from pathlib import Path

import msgspec

from benchyard.analysis.data.view import ResultsView
from benchyard.control.needs.graph import NeedsGraph
from benchyard.control.resume.report import ReusedResults
from benchyard.control.resume.selection import Selection, select_runs
from benchyard.control.sources.adaptive import foresee_repeats
from benchyard.model.records import Ended
from benchyard.reuse.rejudge import outdated_verdicts
from benchyard.reuse.stored import StoredRuns


class Finished(msgspec.Struct, frozen=True):
    """Says that every run of the last definition has a result. `Review` must still find that those results hold."""

    reused: ReusedResults
    snapshots_in_use: set[int]
    # Of the results that other runs need. One whose folder has gone is made again.
    needed_dirs: list[str]
    failures: list[Ended]

    def has_needed_folders(self, results: Path) -> bool:
        return all((results / name).is_dir() for name in self.needed_dirs)


def finished(view: ResultsView) -> Finished | None:
    """None if a plain `run` of the view's plan would order, judge, reset or collect anything."""
    plan = view.plan
    journal_state = view.journal_state
    if journal_state.leases or journal_state.open_count or journal_state.delegated_ids():
        return None
    if any(outdated_verdicts(plan, journal_state, left_out=())):
        return None
    needed_dirs = []

    def note_folder(result: Ended) -> bool:
        if result.dir:
            needed_dirs.append(result.dir)
        return bool(result.dir)

    runs, to_reset = select_runs(plan, journal_state, Selection(range(len(plan.points))), {}, note_folder)
    kept = NeedsGraph(plan).reusable(journal_state, runs)
    if to_reset or len(kept) < len(runs) or foresee_repeats(plan, journal_state, runs, kept).runs:
        return None
    failures = []
    if view.has("failed"):
        outcomes = (view.outcome(plan.points[run.point], run.id) for run in runs)
        failures = [outcome for outcome in outcomes if outcome and outcome.status == "failed"]
    snapshots_in_use = StoredRuns(plan, journal_state).snapshots_in_use
    return Finished(ReusedResults.of(journal_state, kept), snapshots_in_use, needed_dirs, failures)
