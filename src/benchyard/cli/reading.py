"""`summary` and `export`."""

import os
import sys

import click

from benchyard.cli.arguments import deliver, format_option, or_only_results, output_option, results_argument
from benchyard.cli.terminal import emit, width
from benchyard.errors import InputError

_BY_SUFFIX = {".json": "json", ".jsonl": "jsonl", ".csv": "csv", ".parquet": "parquet", ".xml": "junit"}
_SUMMARY_FORMATS = ("json", "jsonl", "csv", "parquet")


def _format(form: str | None, output: str | None) -> str | None:
    if form == "parquet" and output in (None, "-") and sys.stdout.isatty():
        raise InputError("Parquet is not text. Name a file for it with -o.")
    return form or _BY_SUFFIX.get(os.path.splitext(output or "")[1].lower())


@click.command()
@results_argument
@click.option("--metric", "metrics", multiple=True, metavar="NAME", help="Only this metric.")
@format_option("table", *_SUMMARY_FORMATS, default=None, shown="by the name after -o, or else table")
@output_option
def summary(results: str | None, metrics: tuple[str, ...], form: str | None, output: str | None) -> None:
    """Print each point's mean and 95% interval.

    RESULTS is a campaign file or a results folder, with @TAG for a tagged state.
    """
    from benchyard.api.results import open_results

    opened = open_results(or_only_results(results))
    form = _format(form, output)
    if form in _SUMMARY_FORMATS:
        from benchyard.analysis.export import FORMATS

        deliver(FORMATS[form](opened.summary(metrics)), output)
    else:
        from benchyard.cli.summaries import summary_text

        if output in (None, "-"):
            emit(summary_text(opened._view, metrics, fit=width()))
        else:
            deliver(summary_text(opened._view, metrics).encode(), output)


@click.command()
@results_argument
@format_option(*_BY_SUFFIX.values(), default=None, shown="by the name after -o, or else json")
@output_option
def export(results: str | None, form: str | None, output: str | None) -> None:
    """Write every current run, with its parameters, status and metrics.

    RESULTS is a campaign file or a results folder, with @TAG for a tagged state.
    """
    from benchyard.api.results import open_results

    form = _format(form, output) or "json"
    deliver(open_results(or_only_results(results)).export(form), output)
