"""`benchyard export`."""

import click

from benchyard.cli.arguments import (
    DATA_FORMATS,
    chosen_format,
    format_option,
    output_option,
    tick_option,
    where_option,
)
from benchyard.cli.terminal import deliver
from benchyard.errors import InputError, Place

_FORMATS = (*DATA_FORMATS, "junit", "flagperf", "trace", "cluster-logs")


@click.command()
@click.argument("results", nargs=-1, type=click.Path())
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
    results: tuple[str, ...], rows: str, where: str | None, form: str | None, output: str | None, tick: float | None
) -> None:
    """Write every current run, with its parameters, status and metrics; or what monitors recorded.

    RESULTS is a campaign file or a results folder, with @TAG for a tagged state.

    Several RESULTS, as in mine=results/c theirs=other/c, are told apart by `source`.
    """
    from benchyard.api import reading

    form = chosen_format(form, output, _FORMATS)
    if tick and form != "cluster-logs":
        raise InputError("it spaces the rows of cluster logs. Add --format cluster-logs.", Place("--tick"))
    if rows != "runs" and form == "cluster-logs":
        raise InputError("the cluster logs have rows of their own. Leave it out.", Place("--rows"))
    if form == "cluster-logs":
        reading.write_cluster_logs(results, where, output, tick)
    else:
        deliver(reading.export_data(results, form, rows, where), output)
