"""`benchyard summary`."""

import click

from benchyard.cli.arguments import (
    COUNT,
    DATA_FORMATS,
    chosen_format,
    format_option,
    output_option,
    where_option,
)
from benchyard.cli.terminal import deliver, emit, is_stdout, say_all, width

_FORMATS = ("table", *DATA_FORMATS, "markdown", "latex")


@click.command()
@click.argument("results", nargs=-1, type=click.Path())
@click.option("--metric", "metrics", multiple=True, metavar="NAME", help="Only this metric.")
@where_option
@click.option("--by", multiple=True, metavar="NAME", help="Pool the runs that agree on this parameter, site or host.")
@click.option(
    "--sort", metavar="METRIC", help="The best median first. METRIC:lower or METRIC:higher says which that is."
)
@click.option("--top", type=COUNT, metavar="N", help="With --sort, only the best N points of each task.")
@click.option(
    "--pareto", multiple=True, metavar="A,B", help="Only the points that no other beats in all these metrics."
)
@format_option(*_FORMATS, default=None, shown="by the name after -o, or else table")
@output_option
def summary(
    results: tuple[str, ...],
    metrics: tuple[str, ...],
    where: str | None,
    by: tuple[str, ...],
    sort: str | None,
    top: int | None,
    pareto: tuple[str, ...],
    form: str | None,
    output: str | None,
) -> None:
    """Print each point's median and its interval.

    RESULTS is a campaign file or a results folder, with @TAG for a tagged state.

    Several RESULTS, as in mine=results/c theirs=other/c, are told apart by `source`.
    """
    from benchyard.api import summarising

    form = chosen_format(form, output, _FORMATS)
    choice = summarising.SummaryChoice(metrics, where, by, sort, top, pareto)
    if form in DATA_FORMATS:
        printout = summarising.summary_data(results, choice, form)
        deliver(printout.data, output)
        say_all(printout.messages)
    elif form == "table" and is_stdout(output):
        emit(summarising.summary_text(results, choice, form, fit=width()))
    else:
        deliver(summarising.summary_text(results, choice, form, fit=None).encode(), output)
