"""`summary` and `export`."""

import os
import sys

import click

from benchyard.cli.arguments import deliver, format_option, or_only_campaign, output_option, results_argument
from benchyard.errors import InputError

_BY_SUFFIX = {".json": "json", ".jsonl": "jsonl", ".csv": "csv", ".parquet": "parquet", ".xml": "junit"}


def _suffix_format(output: str | None) -> str | None:
    return _BY_SUFFIX.get(os.path.splitext(output or "")[1].lower())


@click.command()
@results_argument
@click.option("--metric", "metrics", multiple=True, metavar="NAME", help="Only this metric.")
@format_option("table", "json", "csv", default=None, shown="by the name after -o, or else table")
@output_option
def summary(results: str | None, metrics: tuple[str, ...], form: str | None, output: str | None) -> None:
    """Print each point's mean and 95% interval.

    RESULTS is a campaign file or a results folder, with @TAG for a tagged state.
    """
    from benchyard.api.results import open_results

    opened = open_results(or_only_campaign(results))
    form = form or _suffix_format(output)
    if form in ("json", "csv"):
        from benchyard.analysis.export import FORMATS

        deliver(FORMATS[form](opened.summary(metrics)), output)
    else:
        from benchyard.cli.tables import summary_text

        deliver(summary_text(opened._view, metrics, for_terminal=output is None).encode(), output)


@click.command()
@results_argument
@format_option(*_BY_SUFFIX.values(), default=None, shown="by the name after -o, or else json")
@output_option
def export(results: str | None, form: str | None, output: str | None) -> None:
    """Write every current run, with its parameters, status and metrics.

    RESULTS is a campaign file or a results folder, with @TAG for a tagged state.
    """
    from benchyard.api.results import open_results

    form = form or _suffix_format(output) or "json"
    if form == "parquet" and output is None and sys.stdout.isatty():
        raise InputError("Parquet is not text. Name a file for it with -o.")
    deliver(open_results(or_only_campaign(results)).export(form), output)
