"""`summary` and `export`."""

import sys
from collections.abc import Sequence

import click

from benchyard.cli.arguments import (
    deliver,
    format_by_name,
    format_option,
    or_only_results,
    output_option,
    results_argument,
    tick_option,
    where_option,
)
from benchyard.cli.terminal import emit, width
from benchyard.errors import InputError, Place

_DATA = ("json", "jsonl", "csv", "parquet")
_SUMMARY_FORMATS = ("table", *_DATA, "markdown", "latex")
_EXPORT_FORMATS = (*_DATA, "junit", "flagperf", "trace", "cluster-logs")


def _format(form: str | None, output: str | None, known: Sequence[str]) -> str:
    if form == "parquet" and output in (None, "-") and sys.stdout.isatty():
        raise InputError("Parquet is not text. Name a file for it with -o.")
    return form or format_by_name(output, known)


@click.command()
@results_argument
@click.option("--metric", "metrics", multiple=True, metavar="NAME", help="Only this metric.")
@where_option
@click.option("--by", multiple=True, metavar="NAME", help="Pool the runs that agree on this parameter, site or host.")
@format_option(*_SUMMARY_FORMATS, default=None, shown="by the name after -o, or else table")
@output_option
def summary(
    results: str | None,
    metrics: tuple[str, ...],
    where: str | None,
    by: tuple[str, ...],
    form: str | None,
    output: str | None,
) -> None:
    """Print each point's median and its interval.

    RESULTS is a campaign file or a results folder, with @TAG for a tagged state.
    """
    from benchyard.api.results import open_results

    opened = open_results(or_only_results(results))
    form = _format(form, output, _SUMMARY_FORMATS)
    if form in _DATA:
        from benchyard.analysis.export.formats import FORMATS

        deliver(FORMATS[form](opened.summary(metrics, where=where, by=by)), output)
        return
    from benchyard.analysis.data.grouping import select
    from benchyard.cli import summaries

    view, groups = select(opened._view, metrics or summaries.shown(opened._view), where, by)
    if form != "table":
        deliver(summaries.marked_up(view, groups, form, asked=metrics).encode(), output)
    elif output in (None, "-"):
        emit(summaries.text(view, groups, fit=width(), asked=metrics))
    else:
        deliver(summaries.text(view, groups, asked=metrics).encode(), output)


@click.command()
@results_argument
@click.option(
    "--rows",
    type=click.Choice(["runs", "samples", "series"], case_sensitive=False),
    default="runs",
    help="A row for each run (default), for each sample of a monitor, or with the figures of each series.",
)
@where_option
@format_option(*_EXPORT_FORMATS, default=None, shown="by the name after -o, or else json")
@output_option
@tick_option
def export(
    results: str | None, rows: str, where: str | None, form: str | None, output: str | None, tick: float | None
) -> None:
    """Write every current run, with its parameters, status and metrics; or what monitors recorded.

    RESULTS is a campaign file or a results folder, with @TAG for a tagged state.
    """
    from benchyard.api.results import open_results

    form = _format(form, output, _EXPORT_FORMATS)
    if tick and form != "cluster-logs":
        raise InputError("it spaces the rows of cluster logs. Add --format cluster-logs.", Place("--tick"))
    if rows != "runs" and form == "cluster-logs":
        raise InputError("the cluster logs have rows of their own. Leave it out.", Place("--rows"))
    opened = open_results(or_only_results(results))
    if form == "cluster-logs":
        from benchyard.traces.campaigns import write_logs

        write_logs(opened._narrowed(where), output, tick)
    else:
        deliver(opened.export(form, rows=rows, where=where), output)
