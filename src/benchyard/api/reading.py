"""Stored results in the forms that only the command line has. `Results` has the others.

Each function imports what it needs, as charts and statistics take long to load.
"""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from benchyard.analysis.data.view import ResultsView
from benchyard.api.defaults import or_only_results
from benchyard.api.opening import narrowed_view, open_lazily
from benchyard.api.results import Results
from benchyard.api.sources import has_name, open_arguments
from benchyard.errors import InputError, Place


class NamedFile(NamedTuple):
    """What a command has made, and where it is to go."""

    content: bytes
    path: str


def status_text(path: str, fit: int | None, was_refreshed: bool = False) -> str:
    from benchyard.display import status

    folder, view = open_lazily(path)
    return status.status_text(view, Results(folder, view).status(), fit, was_refreshed)


def status_data(path: str) -> dict[str, Any]:
    return Results(*open_lazily(path)).status()


def export_data(paths: Sequence[str], form: str, rows: str, where: str | None) -> bytes:
    return Results(*open_arguments(paths)).export(form, rows=rows, where=where)


def write_cluster_logs(paths: Sequence[str], where: str | None, output: str | None, tick_s: float | None) -> None:
    from benchyard.traces.campaigns import write_logs

    _, view = open_arguments(paths)
    write_logs(narrowed_view(view, where), output, tick_s)


def refuse_picture_as_report(output: str | None) -> None:
    from benchyard.analysis.charts import pictures

    if output and output.lower().endswith(tuple(f".{form}" for form in pictures.FORMATS)):
        raise InputError("a report is HTML. Print it from a browser, or draw a chart with `plot`.", Place("-o"))


def report_file(
    paths: Sequence[str], baseline: str | None, metrics: Sequence[str], where: str | None, output: str | None
) -> NamedFile:
    """Two results with no names are old and new, unless a baseline says what to compare."""
    from benchyard.api import comparing, reporting

    options = reporting.ReportOptions(baseline, metrics, where, reporting.folder_of_output(output))
    if len(paths) == 2 and baseline is None and not any(map(has_name, paths)):
        old, new = map(or_only_results, paths)
        findings = comparing.find(old, new, None, metrics, where, None)
        page = reporting.comparison_report(findings, old, new, options)
        default_name = _named_after_campaign(findings.view, ".html") if findings.view else "comparison.html"
    else:
        folder, view = open_arguments(paths)
        page = reporting.report(folder, view, options)
        default_name = _named_after_campaign(view, ".html")
    return NamedFile(page.encode(errors="replace"), output or default_name)


def picture_file(
    paths: Sequence[str],
    x: str | None,
    y: str | None,
    color: str | None,
    facet: str | None,
    where: str | None,
    output: str | None,
) -> NamedFile:
    from benchyard.analysis.charts import pictures

    if output is not None:
        pictures.format_of(output)  # a wrong name is refused before the work
    folder, view = open_arguments(paths)
    output = output or _named_after_campaign(view, ".png")
    chart = Results(folder, view).plot(x, y, color=color, facet=facet, where=where)
    return NamedFile(pictures.render(chart, output), output)


def _named_after_campaign(view: ResultsView, suffix: str) -> str:
    return view.plan.name.replace(os.sep, "-") + suffix
