"""The work of `benchyard report`, of `Results.report`, and of `benchyard compare -o FILE.html`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.report import page
from benchyard.analysis.report.compared import Compared
from benchyard.analysis.report.section import ReportSubject, Section
from benchyard.api.comparing import Findings
from benchyard.api.opening import is_live
from benchyard.api.printout import Printout
from benchyard.store.folder import Folder
from benchyard.store.state import JournalState

FEWEST_FOR_HISTORY = 3  # snapshots, or commits. Two are a comparison


class ReportOptions(NamedTuple):
    """What a report is to show, and where it will lie."""

    baseline: str | None
    metrics: Sequence[str]
    where: str | None
    links_from: Path  # the folder from which its links to runs' files must work


def folder_of_output(output: str | None) -> Path:
    """The folder that a file of this name lies in. For standard output, it is the current one."""
    if output is None or (os.path.exists(output) and not os.path.isfile(output)):
        return Path()
    return Path(output).parent


def report(
    folder: Folder,
    view: ResultsView,
    options: ReportOptions,
    comparison: Compared | None = None,
    old: ResultsView | None = None,
) -> str:
    return page.report(
        view,
        baseline=options.baseline,
        metric=options.metrics,
        where=options.where,
        live=is_live(folder, view),
        comparison=comparison,
        old=old,
        more_sections=lambda subject: _history_sections(folder, subject),
        links_from=options.links_from,
    )


def comparison_report(findings: Findings, old_name: str | None, new_name: str, options: ReportOptions) -> str:
    """The report that leads with what `compare` has found."""
    gate = findings.outcome
    comparison = Compared(
        findings.comparisons,
        findings.answer,
        findings.notes,
        options.baseline,
        old_name,
        gate_lines=gate.lines() if gate else (),
        has_gate_failed=gate is not None and not gate.passes,
    )
    if findings.view is None:
        return page.comparison_report(new_name, comparison)
    return report(Folder(findings.view.path), findings.view, options, comparison, findings.old)


def comparison_printout(findings: Findings, old_name: str | None, new_name: str, options: ReportOptions) -> Printout:
    """The same page, with the gate's verdict for the terminal."""
    content = comparison_report(findings, old_name, new_name, options).encode(errors="replace")
    gate = findings.outcome
    return Printout(content, gate.lines(), not gate.passes) if gate else Printout(content)


def _history_sections(folder: Folder, subject: ReportSubject) -> list[Section]:
    """The history along a range of commits, if the campaign has one, or else that over its snapshots."""
    view = subject.view
    if view.has_sources:
        return []
    over = _range_parameter(view)
    if over is None and not _may_have_measured_again(view.journal_state):
        return []
    from benchyard.display.history_section import history_section  # late, as finding changes needs numpy

    section = history_section(folder, subject, over, FEWEST_FOR_HISTORY)
    return [section] if section else []


def _range_parameter(view: ResultsView) -> str | None:
    for name, by_value in view.plan.revisions().items():
        if sum(revision.in_range for revision in by_value.values()) >= FEWEST_FOR_HISTORY:
            return name
    return None


def _may_have_measured_again(journal_state: JournalState) -> bool:
    """A campaign that was only resumed has several snapshots, but no history."""
    if len(journal_state.snapshots) < FEWEST_FOR_HISTORY:
        return False
    definitions = {opened.definition for opened in journal_state.snapshots}
    return len(definitions) > 1 or any(run.first > 1 for _, run in journal_state.known_runs())
