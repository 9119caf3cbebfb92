"""`benchyard plan`."""

from typing import Any

import click

from benchyard.cli.arguments import format_option
from benchyard.cli.campaign_options import campaign_options, read_campaign
from benchyard.cli.terminal import emit, say_all, width
from benchyard.errors import InputError, Place


@click.command()
@campaign_options
@click.option("--count", is_flag=True, help="Print only the number of points.")
@click.option("--scripts", is_flag=True, help="Show each point's commands, and the jobs that would be submitted.")
@click.option("--forecast", metavar="HOSTS,...", help="Estimate how long what is left would take on this many hosts.")
@format_option("table", "json", default="table")
def plan(count: bool, scripts: bool, forecast: str | None, form: str, **options: Any) -> None:
    """List a campaign's points, and what would run or be reused. Runs nothing."""
    from benchyard.api import planning

    source, run_options = read_campaign(**options)
    if forecast is not None:
        if count or scripts:
            problem = "it replaces the list of points, as --count and --scripts do. Give one."
            raise InputError(problem, Place("--forecast"))
        printout = planning.forecast(source, run_options, forecast, form, width())
        emit(printout.data)
        say_all(printout.messages)
    elif count:
        emit(f"{planning.count_points(source, run_options)}\n")
    elif form == "json":
        emit(planning.points_as_json(source, run_options))
    elif scripts:
        for text in planning.scripts(source, run_options):
            emit(text)
    else:
        printout = planning.points_table(source, run_options, width())
        emit(printout.data)
        say_all(printout.messages)
