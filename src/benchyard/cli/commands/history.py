"""`benchyard history`."""

import click

from benchyard.cli import exit_status
from benchyard.cli.arguments import (
    compared_metrics_option,
    format_option,
    results_argument,
    share_of,
    table_outputs,
    where_option,
)
from benchyard.cli.terminal import deliver, is_stdout, say, say_all, width

_FORMATS = ("table", "json", "jsonl", "csv")


@click.command()
@results_argument
@click.option("--over", metavar="NAME", help="Go along this parameter, and not over snapshots.")
@compared_metrics_option
@where_option
@click.option("--fail-if-worse", metavar="PERCENT", help="Exit 1 while a level is that much worse than an earlier one.")
@click.option("--accept", is_flag=True, help="Remember that what is worse now is intended.")
@format_option(*_FORMATS, default=None, shown="by the name after -o, or else table")
@click.option(
    "-o", "--output", type=click.Path(), metavar="FILE", help="Write to this file, or draw a .png, .svg or .pdf."
)
def history(
    results: str | None,
    over: str | None,
    metrics: tuple[str, ...],
    where: str | None,
    fail_if_worse: str | None,
    accept: bool,
    form: str | None,
    output: str | None,
) -> int:
    """Follow each point's metrics over time, and find where they changed.

    RESULTS is a campaign file or a results folder, with @TAG to stop at a tagged state.
    """
    from benchyard.api.defaults import or_only_results
    from benchyard.api.history import HistoryReport, SeriesChoice

    limit = None if fail_if_worse is None else share_of(fail_if_worse)
    form, output, picture = table_outputs(form, output, _FORMATS)

    report = HistoryReport.of_path(or_only_results(results), SeriesChoice(metrics, where, over))
    printout = report.printout(form, width() if is_stdout(output) else None)
    deliver(printout.data, output)
    say_all(printout.messages)
    if picture:
        deliver(report.picture(picture), picture)
        say(f"Wrote {picture}")
    if limit is None and not accept:
        return exit_status.OK
    outcome = report.gate(limit, accept)
    say_all(outcome.messages)
    return exit_status.FAILED if outcome.has_failed else exit_status.OK
