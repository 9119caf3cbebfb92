"""`benchyard export`."""

import click

from benchyard.cli.arguments import (
    DATA_FORMATS,
    chosen_format,
    format_option,
    output_option,
    results_argument,
    tick_option,
    where_option,
)
from benchyard.cli.terminal import deliver
from benchyard.errors import InputError, Place

_FORMATS = (*DATA_FORMATS, "junit", "flagperf", "trace", "cluster-logs")


@click.command()
@results_argument
@click.option(
    "--rows",
    type=click.Choice(["runs", "samples", "series"], case_sensitive=False),
    default="runs",
    help="A row for each run (default), for each sample of a monitor, or with the figures of each series.",
)
@where_option
@format_option(*_FORMATS, default=None, shown="by the name after -o, or else json")
@output_option
@tick_option
def export(
    results: str | None, rows: str, where: str | None, form: str | None, output: str | None, tick: float | None
) -> None:
    """Write every current run, with its parameters, status and metrics; or what monitors recorded.

    RESULTS is a campaign file or a results folder, with @TAG for a tagged state.
    """
    from benchyard.api.defaults import or_only_results
    from benchyard.api.reading import write_cluster_logs
    from benchyard.api.results import open_results

    form = chosen_format(form, output, _FORMATS)
    if tick and form != "cluster-logs":
        raise InputError("it spaces the rows of cluster logs. Add --format cluster-logs.", Place("--tick"))
    if rows != "runs" and form == "cluster-logs":
        raise InputError("the cluster logs have rows of their own. Leave it out.", Place("--rows"))
    path = or_only_results(results)
    if form == "cluster-logs":
        write_cluster_logs(path, where, output, tick)
    else:
        deliver(open_results(path).export(form, rows=rows, where=where), output)
