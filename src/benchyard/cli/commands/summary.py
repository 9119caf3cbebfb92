"""`benchyard summary`."""

import click

from benchyard.cli.arguments import (
    DATA_FORMATS,
    chosen_format,
    format_option,
    output_option,
    where_option,
)
from benchyard.cli.terminal import deliver, emit, is_stdout, width

_FORMATS = ("table", *DATA_FORMATS, "markdown", "latex")


@click.command()
@click.argument("results", nargs=-1, type=click.Path())
@click.option("--metric", "metrics", multiple=True, metavar="NAME", help="Only this metric.")
@where_option
@click.option("--by", multiple=True, metavar="NAME", help="Pool the runs that agree on this parameter, site or host.")
@format_option(*_FORMATS, default=None, shown="by the name after -o, or else table")
@output_option
def summary(
    results: tuple[str, ...],
    metrics: tuple[str, ...],
    where: str | None,
    by: tuple[str, ...],
    form: str | None,
    output: str | None,
) -> None:
    """Print each point's median and its interval.

    RESULTS is a campaign file or a results folder, with @TAG for a tagged state.

    Several RESULTS, as in mine=results/c theirs=other/c, are told apart by `source`.
    """
    from benchyard.api import reading

    form = chosen_format(form, output, _FORMATS)
    if form in DATA_FORMATS:
        deliver(reading.summary_data(results, metrics, where, by, form), output)
    elif form == "table" and is_stdout(output):
        emit(reading.summary_text(results, metrics, where, by, form, fit=width()))
    else:
        deliver(reading.summary_text(results, metrics, where, by, form, fit=None).encode(), output)
