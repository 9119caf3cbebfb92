"""All that the page has about single runs: their table, the timeline, the failures, logs, files and monitors."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchyard.analysis.data import failures
from benchyard.analysis.data.view import SOURCE, ResultsView, Row
from benchyard.analysis.report import curves, failed_runs, logs, monitor_faults, run_files, tables, timeline
from benchyard.analysis.report.failed_runs import ShownGroup
from benchyard.analysis.report.script_data import PlacedChart, PlacedTable, ScriptData
from benchyard.analysis.report.section import SectionTable

_MOST_FIGURES = 600_000  # in the table of runs


@dataclass(frozen=True)
class RunSections:
    """What the template needs for the sections on failures, monitors and runs."""

    table: PlacedTable
    timeline: PlacedChart | None
    failures: Sequence[ShownGroup]
    more_failures: int  # the groups that are not shown
    monitor_faults: Sequence[str]
    curves: dict[str, Any] | None
    for_script: dict[str, Any]


def sections(
    view: ResultsView, metrics: Sequence[str], featured: Sequence[str], live: bool, links_from: Path, data: ScriptData
) -> RunSections:
    """The `featured` metrics are in the table, and the other `metrics` in a run that is opened."""
    listed = list(view.runs())
    rows = [view.row(*run) for run in listed]
    most_metrics = max(2, _MOST_FIGURES // max(1, len(listed)))
    columns = tables.runs(view, listed, rows, metrics[:most_metrics], featured, run_files.folder_text(view))
    runs_on_hosts = timeline.figure(view, listed, live)
    placed_timeline = data.add_figure(runs_on_hosts) if runs_on_hosts else None
    table = data.add_table(SectionTable("", columns, "Click on a run for its logs, files, command and curves."))

    groups = failures.groups(view)
    numbers_by_key = {_key(row): number for number, row in enumerate(rows)}
    row_numbers = {id(row): numbers_by_key[_key(row)] for group in groups for row in group.rows}
    excerpts = logs.of_failed_runs(view, groups)
    gathered = curves.gather(view, listed)
    for_script = {
        "runs": table.at,
        "logs": {row_numbers[row]: of_run for row, of_run in excerpts.items()},
        "files": run_files.listings(view, rows),
        "resultsFolders": run_files.results_folders(view, links_from),
        "monitors": gathered,
    }
    return RunSections(
        table,
        placed_timeline,
        failed_runs.shown_groups(view, groups, excerpts, row_numbers),
        len(groups[failed_runs.MOST_GROUPS :]),
        monitor_faults.lines(view),
        gathered,
        for_script,
    )


def _key(row: Row) -> tuple[str | None, str]:
    """Sources may have the same ids."""
    return row.get(SOURCE), row["id"]
