"""Reads a results folder to find the runs that a `run` begins with. The rules are in `control.resume`."""

from collections.abc import Sequence
from pathlib import Path

from benchyard.analysis.data import failures
from benchyard.analysis.data.view import ResultsView
from benchyard.control.resume.selection import Selection, select_runs
from benchyard.control.runs import Run
from benchyard.errors import InputError, Place
from benchyard.model.plan import Plan
from benchyard.model.records import Ended, Record, Reset
from benchyard.reuse.rejudge import rejudge
from benchyard.store.state import JournalState


def choose(
    plan: Plan, journal_state: JournalState, selection: Selection, results: Path, cancel_request: Path | None = None
) -> tuple[Sequence[Run], list[Record]]:
    """The runs for the controller, and the records to write first. `journal_state` has those records already.

    Reading stored output again can take long. It raises KeyboardInterrupt once the file `cancel_request` exists.
    """

    def has_folder(result: Ended) -> bool:
        return bool(result.dir and (results / result.dir).is_dir())

    records = rejudge(plan, journal_state, results, selection.restarted_points(), cancel_request)
    for record in records:
        journal_state.apply(record)
    named = _named_runs(plan, journal_state, selection, results) if selection.rerun else {}
    if selection.retry_failed and not selection.rerun:
        named = _missed_runs(plan, journal_state, selection, results)
    runs, to_reset = select_runs(plan, journal_state, selection, named, has_folder)
    if to_reset:
        records.append(Reset(to_reset))
        journal_state.apply(records[-1])
    return runs, records


def _missed_runs(plan: Plan, journal_state: JournalState, selection: Selection, results: Path) -> dict[str, int]:
    """The id and the point of each selected run that has failed by an expectation. The journal has those as passed."""
    misses = ResultsView(results, plan, journal_state, plan.points).misses()
    if not misses:
        return {}
    missed = {}
    for index in selection.points:
        for run_id in journal_state.run_ids(plan, plan.points[index]):
            if run_id in misses:
                missed[run_id] = index
    return missed


def _named_runs(plan: Plan, journal_state: JournalState, selection: Selection, results: Path) -> dict[str, int]:
    """The id and the point of each run that --rerun names, by the start of its id or by its failure group."""
    view = ResultsView(results, plan, journal_state, [plan.points[index] for index in selection.points])
    groups = {group.id: [row["id"] for row in group.rows] for group in failures.groups(view)}
    point_of = {}
    for index in selection.points:
        for run_id in journal_state.run_ids(plan, plan.points[index]):
            point_of[run_id] = index
    named = {}
    for text in selection.rerun:
        if text in groups:
            ids = groups[text]
        else:
            ids = [run_id for run_id in point_of if text and run_id.startswith(text)]
            if len(ids) != 1:
                problem = "begins several run ids" if ids else "is the id of no current run or failure group"
                raise InputError(f'"{text}" {problem}. `benchyard status` lists the failures.', Place("--rerun"))
        for run_id in ids:
            named[run_id] = point_of[run_id]
    return named
